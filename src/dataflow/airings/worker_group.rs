//! Collective operations for code that runs the same sequence of steps on every worker.
//!
//! Each operation returns an error on all workers or on none, so they all leave the sequence at the same step. Every
//! fallible local step must therefore pass its result through one of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use timely::ExchangeData;
use timely::dataflow::StreamVec;
use timely::dataflow::operators::vec::Broadcast;
use timely::worker::Worker;

use crate::dataflow::collective::collect_outputs;
use crate::dataflow::map_async::MapAsync;
use crate::dataflow::thread_pool::ThreadPool;

/// Tasks per thread into which work is split, so that threads finish at about the same time.
const TASKS_PER_THREAD: usize = 4;

/// The error of a collective operation, in a form that can be sent to other workers.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum CollectiveError {
    #[error("the stop flag is set")]
    Stopped,
    #[error("worker {worker_index}: {message}")]
    Failed { worker_index: usize, message: String },
}

impl CollectiveError {
    fn from_error(worker_index: usize, error: &anyhow::Error) -> Self {
        Self::Failed { worker_index, message: format!("{error:#}") }
    }
}

/// One worker's handle to all workers and their threads.
pub struct WorkerGroup<'a> {
    worker: &'a mut Worker,
    /// Runs the tasks of [`WorkerGroup::map_sharded`], which may block on storage.
    task_pool: ThreadPool,
    /// Runs the data-parallel steps between those tasks, so the two pools are never busy at the same time.
    rayon_pool: rayon::ThreadPool,
    /// The worker of each thread in the cluster, interleaved so that a few tasks also spread over the workers.
    worker_by_thread: Vec<usize>,
    stop_flag: Arc<AtomicBool>,
}

impl<'a> WorkerGroup<'a> {
    /// Starts `thread_count` threads. Fails with [`CollectiveError::Stopped`] if any worker's `stop_flag` is set.
    pub fn new(worker: &'a mut Worker, thread_count: usize, stop_flag: &Arc<AtomicBool>) -> Result<Self> {
        let thread_count = thread_count.max(1);
        let rayon_builder = rayon::ThreadPoolBuilder::new().num_threads(thread_count);
        let pools = ThreadPool::new("airings", thread_count).and_then(|pool| Ok((pool, rayon_builder.build()?)));
        let (task_pool, rayon_pool) = check_all(worker, pools)?;
        let thread_counts = all_gather(worker, (!stop_flag.load(Ordering::Relaxed)).then_some(thread_count));
        let thread_counts = thread_counts.into_iter().collect::<Option<Vec<_>>>().ok_or(CollectiveError::Stopped)?;

        let mut worker_by_thread = Vec::new();
        for thread_index in 0..thread_counts.iter().copied().max().unwrap_or(1) {
            worker_by_thread.extend((0..thread_counts.len()).filter(|&index| thread_index < thread_counts[index]));
        }
        Ok(Self { worker, task_pool, rayon_pool, worker_by_thread, stop_flag: stop_flag.clone() })
    }

    /// The number of inputs that keeps all threads of [`WorkerGroup::map_sharded`] busy.
    pub fn target_task_count(&self) -> usize {
        TASKS_PER_THREAD * self.worker_by_thread.len()
    }

    /// Applies `function` to each of `inputs` on one thread of the cluster, and returns all outputs on every worker, in
    /// input order. `inputs` must be equal on all workers. Fails with [`CollectiveError::Stopped`] on a stop flag.
    pub fn map_sharded<Input: Send + 'static, Output: ExchangeData + Clone>(
        &mut self,
        name: &str,
        inputs: Vec<Input>,
        function: impl Fn(Input) -> Result<Output> + Send + Sync + 'static,
    ) -> Result<Vec<Output>> {
        let (worker_index, stop_flag) = (self.worker.index(), self.stop_flag.clone());
        let owners = self.worker_by_thread.iter().cycle();
        let tasks = inputs.into_iter().enumerate().zip(owners);
        let own_tasks: Vec<_> = tasks.filter_map(|(task, &owner)| (owner == worker_index).then_some(task)).collect();
        let run_task = move |(task_index, input): (usize, Input)| match stop_flag.load(Ordering::Relaxed) {
            true => (task_index, Err(CollectiveError::Stopped)),
            false => (task_index, function(input).map_err(|error| CollectiveError::from_error(worker_index, &error))),
        };
        let results = gather_stream(self.worker, own_tasks, |tasks| tasks.map_async(name, &self.task_pool, run_task));
        Ok(results.into_iter().collect::<Result<_, _>>()?)
    }

    /// Runs `function` with this worker's threads as the current rayon pool. It involves no other worker.
    pub fn run_on_local_threads<T: Send>(&self, function: impl FnOnce() -> T + Send) -> T {
        self.rayon_pool.install(function)
    }

    /// Returns `local_result` if it is `Ok` on every worker.
    pub fn check_all<T>(&mut self, local_result: Result<T>) -> Result<T> {
        check_all(self.worker, local_result)
    }

    /// Returns every worker's `local_result` in worker order, if all are `Ok`.
    pub fn all_gather<T: ExchangeData + Clone>(&mut self, local_result: Result<T>) -> Result<Vec<T>> {
        let value = self.check_all(local_result)?;
        Ok(all_gather(self.worker, value))
    }
}

fn check_all<T>(worker: &mut Worker, local_result: Result<T>) -> Result<T> {
    let local_error = local_result.as_ref().err().map(|error| CollectiveError::from_error(worker.index(), error));
    let first_error = all_gather(worker, local_error).into_iter().flatten().next();
    local_result.and_then(|value| first_error.map_or(Ok(value), |error| Err(error.into())))
}

fn all_gather<T: ExchangeData + Clone>(worker: &mut Worker, value: T) -> Vec<T> {
    gather_stream(worker, vec![(worker.index(), value)], |values| values)
}

/// Passes each worker's `records` through `transform`, and returns the outputs of all workers, ordered by their key.
fn gather_stream<Input: 'static, Output: ExchangeData + Clone>(
    worker: &mut Worker,
    records: Vec<Input>,
    transform: impl for<'scope> FnOnce(StreamVec<'scope, u64, Input>) -> StreamVec<'scope, u64, (usize, Output)>,
) -> Vec<Output> {
    let mut outputs = collect_outputs(worker, "airings", records, |records| transform(records).broadcast());
    outputs.sort_unstable_by_key(|(key, _)| *key);
    outputs.into_iter().map(|(_, output)| output).collect()
}
