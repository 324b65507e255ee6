//! Threads for the blocking work of operators.
//!
//! Unlike a work-stealing pool, it never starts one job inside another, so a job may wait on files and child processes.

use anyhow::{Context, Result};
use crossbeam_channel::{Sender, unbounded};

type PoolJob = Box<dyn FnOnce() + Send>;

/// Starts jobs in the order of submission. The threads exit once every clone is dropped and the queue is empty.
#[derive(Clone)]
pub struct ThreadPool(Sender<PoolJob>);

impl ThreadPool {
    /// Spawns `thread_count` threads, at least one, named `name-0`, `name-1` and so on.
    pub fn new(name: &str, thread_count: usize) -> Result<Self> {
        let (sender, queue) = unbounded::<PoolJob>();
        for thread_index in 0..thread_count.max(1) {
            let queue = queue.clone();
            std::thread::Builder::new()
                .name(format!("{name}-{thread_index}"))
                .spawn(move || queue.into_iter().for_each(|job| job()))
                .with_context(|| format!("cannot spawn thread {thread_index} of the {name} pool"))?;
        }
        Ok(Self(sender))
    }

    /// Queues `job`, which must not panic. The queue is unbounded: callers limit their own jobs in flight.
    pub(super) fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job)).expect("pool threads outlive their queue");
    }
}
