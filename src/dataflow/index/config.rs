//! The parameters of an indexing run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use super::plan::PlanPolicy;
use super::work::Work;
use crate::job::Job;
use crate::lake::Address;

/// The parameters of an indexing run. They are the same on every worker, except for `work`, `workers` and `stop`.
#[derive(Clone)]
pub struct Index {
    /// A directory, a file or a manifest.
    pub corpus: Address,
    /// The lake to create or update.
    pub lake: Address,
    /// Stages and settings.
    pub job: Arc<Job>,
    /// The implementation of the stages.
    pub work: Arc<dyn Work>,
    /// Whether to prune and to retry.
    pub policy: PlanPolicy,
    /// A directory of known spots.
    pub spots: Option<Address>,
    /// The number of threads with which this process decodes spots and searches for airings.
    pub workers: usize,
    /// Compute the plan and change nothing.
    pub dry_run: bool,
    /// Skip the guards against an empty or different corpus.
    pub force: bool,
    /// When to stop and leave the backlog to the next run.
    pub deadline: Option<SystemTime>,
    /// When set on any worker, the job commits the finished videos and ends.
    pub stop: Arc<AtomicBool>,
    /// Install handlers for fault signals, so that a video that repeatedly crashes the process is marked as failed.
    pub handles_fault_signals: bool,
}

impl Index {
    /// A run with no pruning, no deadline and no spots.
    pub fn new(corpus: Address, lake: Address, job: Arc<Job>, work: Arc<dyn Work>) -> Self {
        Self {
            corpus,
            lake,
            job,
            work,
            policy: PlanPolicy::default(),
            spots: None,
            workers: 1,
            dry_run: false,
            force: false,
            deadline: None,
            stop: Arc::default(),
            handles_fault_signals: false,
        }
    }

    /// Sets `stop` if `deadline` has passed, and returns `stop`.
    pub(super) fn poll_stop(&self) -> bool {
        let is_past_deadline = self.is_past_deadline();
        self.stop.fetch_or(is_past_deadline, Ordering::Relaxed) || is_past_deadline
    }

    pub(super) fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| SystemTime::now() >= deadline)
    }
}
