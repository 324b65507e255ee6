//! The threads on which one worker's operators run their blocking work.

use std::sync::Arc;

use anyhow::Result;

use crate::dataflow::index::task_runner::TaskRunner;
use crate::dataflow::thread_pool::ThreadPool;

/// One pool for each kind of work, so that a long decode never delays a download or a commit.
pub struct Executor {
    pub(super) runner: Arc<TaskRunner>,
    pub(super) run_id: String,
    /// Downloads and hashes files, and reads stored rows.
    pub(super) input_pool: ThreadPool,
    pub(super) extraction_pool: ThreadPool,
    pub(super) analysis_pool: ThreadPool,
    /// A single thread, so that an epoch is flushed after its last video.
    pub(super) staging_pool: ThreadPool,
    /// A single thread, so that epochs are committed in order.
    pub(super) commit_pool: ThreadPool,
}

impl Executor {
    /// Spawns threads for `concurrency` videos at once, and for `download_count` further downloads.
    pub fn new(runner: TaskRunner, run_id: String, concurrency: usize, download_count: usize) -> Result<Self> {
        Ok(Self {
            runner: Arc::new(runner),
            run_id,
            input_pool: ThreadPool::new("input", concurrency + download_count)?,
            extraction_pool: ThreadPool::new("extract", concurrency)?,
            analysis_pool: ThreadPool::new("analyze", concurrency)?,
            staging_pool: ThreadPool::new("stage", 1)?,
            commit_pool: ThreadPool::new("commit", 1)?,
        })
    }
}
