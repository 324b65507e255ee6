//! The per-process thread pool for model work. Its bounded queue applies backpressure to the decoders.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::StageTimings;

type PoolTask = Box<dyn FnOnce() + Send>;

/// Runs short tasks from all videos in FIFO order.
pub struct ComputePool {
    tasks: Sender<PoolTask>,
    worker_count: usize,
    timings: Arc<StageTimings>,
}

/// The result of a task that may still be running.
pub struct PendingResult<T>(Receiver<Result<T>>);

impl<T> PendingResult<T> {
    /// Creates a pending result and the sender that completes it.
    pub(super) fn channel() -> (Sender<Result<T>>, Self) {
        let (sender, receiver) = bounded(1);
        (sender, Self(receiver))
    }

    /// Whether [`PendingResult::wait`] would return without blocking.
    pub fn is_ready(&self) -> bool {
        !self.0.is_empty()
    }

    /// Blocks until the task completes.
    pub fn wait(self) -> Result<T> {
        self.0.recv().map_err(|_| anyhow!("a model task panicked"))?
    }
}

impl ComputePool {
    /// Starts `worker_count` threads, which exit when the pool is dropped.
    pub fn new(worker_count: usize) -> Result<Self> {
        let (tasks, queue) = bounded::<PoolTask>(2 * worker_count);
        for index in 0..worker_count {
            let queue = queue.clone();
            spawn_inference_thread(format!("pool-{index}"), move || {
                for task in queue {
                    // A panic drops the result sender, which the waiting thread reports as an error.
                    let _ = catch_unwind(AssertUnwindSafe(task));
                }
            })?;
        }
        Ok(Self { tasks, worker_count, timings: Arc::default() })
    }

    /// The number of tasks that run concurrently.
    pub fn worker_count(&self) -> usize {
        self.worker_count
    }

    /// The accumulated CPU time of each stage.
    pub fn timings(&self) -> &Arc<StageTimings> {
        &self.timings
    }

    /// Queues `task`, blocking while the queue is full. A task must not spawn or wait for another task.
    pub fn spawn<T: Send + 'static>(
        &self,
        stage: &'static str,
        task: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> PendingResult<T> {
        let ((sender, pending), timings) = (PendingResult::channel(), self.timings.clone());
        let timed_task = move || drop(sender.send(timings.measure_cpu_time(stage, task)));
        self.tasks.send(Box::new(timed_task)).expect("pool threads exit only after the pool is dropped");
        pending
    }
}

/// Starts a thread for inference: gradients disabled and no intra-op parallelism.
pub(super) fn spawn_inference_thread(name: String, body: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name).spawn(move || {
        // Intra-op threads would make results depend on the core count.
        tch::set_num_threads(1);
        tch::no_grad(body);
    })?;
    Ok(())
}
