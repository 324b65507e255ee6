//! What a model implements to be run by a [`ModelRunner`](super::ModelRunner).

use std::time::Duration;

use anyhow::{Result, ensure};

/// A model that maps each input of a batch to one output.
///
/// The cost of a batch is its input count times the area of the smallest shape that contains every input's bucket.
pub trait BatchModel: Send + 'static {
    /// One frame, text line or audio window.
    type Input: Send + 'static;
    /// The result for one input.
    type Output: Send + 'static;
    /// The stage that the model's CPU time is attributed to.
    const STAGE: &'static str;
    /// The `model` label of its metrics.
    const NAME: &'static str;
    /// Maximum cost of a batch on a device with enough memory.
    const MAX_BATCH_COST: usize;
    /// How long an idle device thread waits for a batch to fill. Launching a batch takes the same CPU time at any size.
    const MAX_QUEUE_DELAY: Duration = Duration::ZERO;
    /// With two threads, one builds or post-processes a batch while the device computes the other's.
    const THREADS_PER_DEVICE: usize = 2;

    /// Returns the height and width that `input` occupies in a batch.
    fn get_shape_bucket(_input: &Self::Input) -> [usize; 2] {
        [1, 1]
    }

    /// Estimates the peak device memory of a batch, divided by its cost.
    fn estimate_bytes_per_cost_unit(&self) -> usize;

    /// Returns one output per input, in the same order.
    fn run_batch(&self, inputs: &[&Self::Input]) -> Result<Vec<Self::Output>>;

    /// Creates the state of one device thread. By default, each step completes its inputs with [`Self::run_batch`].
    fn start_session(&self, _max_batch_cost: usize) -> Result<Box<dyn BatchSession<Self::Input, Self::Output> + '_>> {
        Ok(Box::new(SingleStepSession(self)))
    }
}

/// A batch that inputs join and leave between steps, as in autoregressive decoding.
pub trait BatchSession<I, O> {
    /// Adds `admitted`, advances every input in flight by one step, and returns the outputs of those that completed.
    ///
    /// Inputs and outputs are paired with their request ids. After an error or a panic, the session is dropped.
    fn step(&mut self, admitted: &[(u64, &I)]) -> Result<Vec<(u64, O)>>;
}

struct SingleStepSession<'a, M: ?Sized>(&'a M);

impl<M: BatchModel + ?Sized> BatchSession<M::Input, M::Output> for SingleStepSession<'_, M> {
    fn step(&mut self, admitted: &[(u64, &M::Input)]) -> Result<Vec<(u64, M::Output)>> {
        let (ids, inputs): (Vec<u64>, Vec<&M::Input>) = admitted.iter().copied().unzip();
        let outputs = self.0.run_batch(&inputs)?;
        ensure!(outputs.len() == ids.len(), "{} returned {} outputs for {} inputs", M::NAME, outputs.len(), ids.len());
        Ok(ids.into_iter().zip(outputs).collect())
    }
}
