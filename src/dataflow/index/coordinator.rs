//! Worker 0's state machine: it decides which tasks start, when an epoch closes and when the run ends.
//!
//! Invariant: the run ends only when no task is in flight and every finished task is committed, or cannot be.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};

use super::config::Index;
use super::messages::{DedupDecision, EpochChanges, VideoTask, WorkerCommand, WorkerRegistration, WorkerReport};
use super::plan::PlanReason;
use super::plan_state::PlanState;
use super::run_record::{EpochCommit, RunRecord};
use super::scheduler::Scheduler;
use super::summary::{Progress, RunSummary, TaskOutcome};
use crate::extract::scan::Position;
use crate::telemetry;

/// How often the clock and the stop flag are checked.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often workers report their positions in the files that they decode.
const POSITION_INTERVAL: Duration = Duration::from_millis(500);
/// How long a stopping job waits for tasks that cannot be cancelled.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// The length of an epoch doubles from the minimum to the maximum, for early rows and then few files.
const MIN_EPOCH_DURATION: Duration = Duration::from_secs(1);
const MAX_EPOCH_DURATION: Duration = Duration::from_secs(60);

/// The coordinator, as the schedule and commit operators and the progress display share it.
pub type SharedCoordinator = Rc<RefCell<Coordinator>>;

pub enum CoordinatorAction {
    /// Send each command to the worker with its index.
    Send(Vec<(usize, WorkerCommand)>),
    /// Advance to the next epoch, which causes the current one to be committed.
    CloseEpoch,
    /// Close the dataflow.
    Finish,
}

/// The number of tasks and their total cost.
#[derive(Default)]
struct TaskTotals {
    count: usize,
    cost: f64,
}

pub struct Coordinator {
    index: Index,
    plan: PlanState,
    run_record: RunRecord,
    scheduler: Scheduler,
    summary: RunSummary,
    first_error: Option<Error>,
    stop_requested_at: Option<Instant>,

    open_epoch: u64,
    epoch_started_at: Instant,
    epoch_duration: Duration,
    /// Whether the open epoch has anything to commit.
    is_dirty: bool,
    committed_epoch_count: u64,
    lake_version: u64,
    /// The next crash may come at once, so no task starts until new crash counts are committed.
    has_uncommitted_crashes: bool,
    /// The epoch that removes the pruned videos.
    prune_epoch: Option<u64>,

    indexed_steps: HashSet<usize>,
    /// The step of the original for each copy that waits for its rows.
    deferred_copies: BTreeMap<usize, usize>,
    dedup_decisions: BTreeMap<usize, DedupDecision>,

    planned: TaskTotals,
    finished: TaskTotals,
    positions: BTreeMap<usize, Position>,
    positions_requested_at: Instant,
    stage_seconds_by_worker: BTreeMap<usize, Vec<(String, f64)>>,
}

impl Coordinator {
    pub fn new(
        index: &Index,
        mut plan: PlanState,
        run_record: RunRecord,
        mut registrations: Vec<WorkerRegistration>,
        prefetch_count: usize,
    ) -> Self {
        registrations.sort_by_key(|registration| registration.worker_index);
        let crashed_video_ids: Vec<_> = registrations.iter().flat_map(|worker| &worker.crashed_video_ids).collect();
        for &video_id in &crashed_video_ids {
            tracing::warn!("a process crashed while it processed {video_id}");
            *plan.crash_counts.entry(video_id.clone()).or_default() += 1;
        }
        let entries = plan.build_queue();
        let planned =
            TaskTotals { count: entries.len(), cost: entries.iter().map(|entry| entry.estimate_cost()).sum() };
        let concurrencies: Vec<_> = registrations.iter().map(|worker| worker.concurrency).collect();
        Self {
            index: index.clone(),
            run_record,
            scheduler: Scheduler::new(entries, &concurrencies, prefetch_count, index.deadline.is_some()),
            summary: plan.build_initial_summary(),
            first_error: None,
            stop_requested_at: None,
            open_epoch: 0,
            epoch_started_at: Instant::now(),
            epoch_duration: MIN_EPOCH_DURATION / 2,
            is_dirty: false,
            committed_epoch_count: 0,
            lake_version: 0,
            has_uncommitted_crashes: !crashed_video_ids.is_empty(),
            prune_epoch: None,
            indexed_steps: HashSet::new(),
            deferred_copies: BTreeMap::new(),
            dedup_decisions: BTreeMap::new(),
            planned,
            finished: TaskTotals::default(),
            positions: BTreeMap::new(),
            positions_requested_at: Instant::now(),
            stage_seconds_by_worker: BTreeMap::new(),
            plan,
        }
    }

    /// Returns what to do now, or `None` to wait for a report or the next [`POLL_INTERVAL`].
    pub fn poll_action(&mut self) -> Option<CoordinatorAction> {
        // Epoch 0 has no tasks: it records that the run has started.
        if self.open_epoch == 0 && self.planned.count > 0 {
            return Some(self.close_epoch());
        }
        if self.stop_requested_at.is_none() && (self.index.poll_stop() || self.first_error.is_some()) {
            self.stop_requested_at = Some(Instant::now());
            self.scheduler.clear_queue();
            return Some(self.broadcast_command(WorkerCommand::Stop));
        }
        let is_committing = self.committed_epoch_count < self.open_epoch;
        if self.has_uncommitted_crashes && is_committing {
            return None;
        }
        self.has_uncommitted_crashes = false;
        if let Some((worker_index, step_indices)) = self.scheduler.assign_batch() {
            let tasks = step_indices.into_iter().map(|step_index| self.build_task(step_index)).collect();
            return Some(CoordinatorAction::Send(vec![(worker_index, WorkerCommand::RunTasks(tasks))]));
        }
        if self.positions_requested_at.elapsed() >= POSITION_INTERVAL {
            self.positions_requested_at = Instant::now();
            return Some(self.broadcast_command(WorkerCommand::ReportPositions));
        }
        if is_committing {
            return None;
        }

        let is_stopping = self.stop_requested_at.is_some();
        let is_idle = self.scheduler.in_flight_count() == 0
            || self.stop_requested_at.is_some_and(|time| time.elapsed() > STOP_TIMEOUT);
        if self.is_dirty && (is_idle || is_stopping || self.epoch_started_at.elapsed() >= self.epoch_duration) {
            Some(self.close_epoch())
        } else if !is_idle {
            None
        } else if !is_stopping && !self.deferred_copies.is_empty() {
            self.enqueue_deferred_copies();
            self.poll_action()
        } else if !is_stopping && self.prune_epoch.is_none() && self.plan.list_pruned_ids().next().is_some() {
            // Pruning comes last, because a renamed video's rows are copied from its old id.
            self.prune_epoch = Some(self.open_epoch);
            Some(self.close_epoch())
        } else {
            Some(CoordinatorAction::Finish)
        }
    }

    /// Takes a report that was sent in `epoch`.
    pub fn handle_report(&mut self, epoch: u64, report: WorkerReport) {
        match report {
            WorkerReport::TaskFinished { step_index, outcome } => self.finish_task(epoch, step_index, outcome),
            WorkerReport::Positions(positions) => {
                // A position may arrive after its task has finished.
                let in_flight =
                    positions.into_iter().filter(|(step_index, _)| self.scheduler.is_in_flight(*step_index));
                self.positions.extend(in_flight);
            }
            WorkerReport::Committed(result) => {
                self.committed_epoch_count += 1;
                match result {
                    Ok(lake_version) => self.lake_version = lake_version,
                    Err(message) => self.record_error(anyhow!(message)),
                }
            }
        }
    }

    /// Builds the commit of `epoch` from the changes of all workers, or returns `None` if it was never closed.
    pub fn prepare_commit(&mut self, epoch: u64, worker_changes: Vec<EpochChanges>) -> Option<EpochCommit> {
        if epoch >= self.open_epoch {
            return None;
        }
        let mut changes = Vec::new();
        for worker in worker_changes {
            self.stage_seconds_by_worker.insert(worker.worker_index, worker.stage_seconds);
            changes.push(worker.changes);
        }
        self.summary.stage_seconds.clear();
        for (stage, seconds) in self.stage_seconds_by_worker.values().flatten() {
            *self.summary.stage_seconds.entry(stage.clone()).or_default() += seconds;
        }
        let pruned_video_ids = if self.prune_epoch == Some(epoch) { self.list_removed_ids() } else { Vec::new() };
        self.summary.removed += pruned_video_ids.len();
        let crash_counts = serde_json::Value::from_iter(self.plan.crash_counts.clone()).to_string();
        Some(EpochCommit { changes, pruned_video_ids, crash_counts, run_row: self.run_record.build_row(&self.summary) })
    }

    /// The videos that this run has pruned.
    pub fn list_removed_ids(&self) -> Vec<String> {
        self.plan.list_pruned_ids().filter(|_| self.prune_epoch.is_some()).map(String::from).collect()
    }

    /// Ends the job with `error`, unless an earlier error already has.
    pub fn record_error(&mut self, error: Error) {
        self.first_error.get_or_insert(error);
    }

    /// Updates the queue metrics, and returns the progress if the plan has any task.
    pub fn measure_progress(&self) -> Option<Progress<'_>> {
        let queue_depths = [
            ("planned", self.scheduler.queued_count()),
            ("in_hand", self.scheduler.in_flight_count()),
            ("commits", (self.open_epoch - self.committed_epoch_count) as usize),
        ];
        queue_depths.into_iter().for_each(|(queue, depth)| telemetry::set_queue_depth(queue, depth));
        let partial_costs = (self.positions.iter())
            .map(|(&step_index, position)| position.share * self.plan.build_queue_entry(step_index).estimate_cost());
        (self.planned.count > 0).then(|| Progress {
            finished_count: self.finished.count,
            total_count: self.planned.count,
            fraction: (self.finished.cost + partial_costs.sum::<f64>()) / self.planned.cost,
            video_s: self.summary.video_s + self.positions.values().map(|position| position.seconds).sum::<f64>(),
            score: None,
            summary: &self.summary,
        })
    }

    /// Returns the summary and the first error, after the dataflow has ended.
    pub fn take_result(&mut self) -> (RunSummary, Result<()>) {
        self.summary.backlog += self.plan.list_pruned_ids().count() - self.summary.removed;
        (std::mem::take(&mut self.summary), self.first_error.take().map_or(Ok(()), Err))
    }

    fn close_epoch(&mut self) -> CoordinatorAction {
        (self.open_epoch, self.is_dirty) = (self.open_epoch + 1, false);
        self.epoch_started_at = Instant::now();
        self.epoch_duration = (2 * self.epoch_duration).min(MAX_EPOCH_DURATION);
        CoordinatorAction::CloseEpoch
    }

    fn broadcast_command(&self, command: WorkerCommand) -> CoordinatorAction {
        CoordinatorAction::Send((0..self.scheduler.worker_count()).map(|index| (index, command.clone())).collect())
    }

    fn build_task(&mut self, step_index: usize) -> VideoTask {
        // Imported features are looked up by video id, so with them a copy has different rows.
        let has_imports = !self.index.job.features.imports.is_empty();
        let dedup_decision = self.dedup_decisions.remove(&step_index).or(has_imports.then_some(DedupDecision::Compute));
        VideoTask { dedup_decision, ..self.plan.build_task(step_index) }
    }

    /// Must be called when every original is committed. The copies of one that produced no rows are each computed.
    fn enqueue_deferred_copies(&mut self) {
        for (step_index, original_step) in std::mem::take(&mut self.deferred_copies) {
            let video_id = self.plan.get_video_id(original_step).into();
            let decision = match self.indexed_steps.contains(&original_step) {
                true => DedupDecision::CopyFrom { video_id, lake_version: self.lake_version },
                false => DedupDecision::Compute,
            };
            self.dedup_decisions.insert(step_index, decision);
            self.scheduler.enqueue_task(self.plan.build_queue_entry(step_index));
        }
    }

    fn finish_task(&mut self, epoch: u64, step_index: usize, outcome: TaskOutcome) {
        let worker_index = self.scheduler.finish_task(step_index);
        self.positions.remove(&step_index);
        match outcome {
            TaskOutcome::Deferred { original_step } => _ = self.deferred_copies.insert(step_index, original_step),
            // A signal to any process stops all of them.
            TaskOutcome::Cancelled => self.index.stop.store(true, Ordering::Relaxed),
            TaskOutcome::Fatal(message) if self.scheduler.worker_count() == 1 => self.record_error(anyhow!(message)),
            TaskOutcome::Fatal(message) => self.record_error(anyhow!("process {worker_index}: {message}")),
            outcome => {
                let (video_id, entry) =
                    (self.plan.get_video_id(step_index).to_owned(), self.plan.build_queue_entry(step_index));
                // A stale video keeps its rows when it fails, so only its crash count stops it from crashing the next run.
                if !matches!((&outcome, entry.reason), (TaskOutcome::Failed(_), PlanReason::Stale)) {
                    self.is_dirty |= self.plan.crash_counts.remove(&video_id).is_some();
                }
                self.indexed_steps.extend(matches!(outcome, TaskOutcome::Indexed { .. }).then_some(step_index));
                self.finished.count += 1;
                self.finished.cost += entry.estimate_cost();
                self.is_dirty |= epoch == self.open_epoch;
                self.summary.count_outcome(&video_id, outcome, self.plan.is_missing(step_index));
            }
        }
    }
}
