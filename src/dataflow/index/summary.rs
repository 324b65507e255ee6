//! The counts and times of a run, for its output and for the `runs` table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::plan::PlanReason;
use crate::dataflow::airings::AiringsSummary;
use crate::metrics::EvaluationScores;
use crate::telemetry;

/// Maximum length of [`RunSummary::failures`]. The `videos` table has every failure.
const MAX_LISTED_FAILURE_COUNT: usize = 100;

/// The state of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// It has not ended.
    #[default]
    Running,
    /// It was a dry run.
    Planned,
    /// It completed its plan.
    Done,
    /// It reached its deadline.
    Deadline,
    /// It was cancelled.
    Stopped,
    /// A model, a device or the lake failed.
    Failed,
}

/// A video that produced no rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedVideo {
    /// The video's id.
    pub video_id: String,
    /// `unreadable`, `over_limit`, `crashed` or `storage`.
    pub kind: String,
    /// The error message.
    pub error: String,
}

/// What `--dry-run` would do to a video.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedVideo {
    /// The video's id.
    pub video_id: String,
    /// Why it is in the plan.
    pub reason: PlanReason,
    /// The stages that would run.
    pub stages: Vec<String>,
}

/// How a task ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskOutcome {
    /// The video has new rows. `corruption` says why only part of it could be decoded.
    Indexed {
        origin: RowOrigin,
        duration_s: f64,
        corruption: Option<String>,
    },
    /// Only its row in `videos` was rewritten.
    RecordUpdated,
    Failed(FailedVideo),
    /// The file changed while it was read.
    FileChanged,
    /// It is scheduled again once the rows of the same content are committed.
    Deferred {
        original_step: usize,
    },
    Cancelled,
    /// A model, a device or the lake failed, which ends the job.
    Fatal(String),
}

/// Where a video's new rows came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RowOrigin {
    Decoded,
    Copied,
    Stored,
}

/// Video counts and times. The field names are the keys of `--json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunSummary {
    /// Videos that got new rows.
    pub indexed: usize,
    /// Videos in the corpus that needed no work.
    pub unchanged: usize,
    /// Videos that were pruned.
    pub removed: usize,
    /// Videos that failed in this run.
    pub failed: usize,
    /// Of `indexed`, those read from their file.
    pub decoded: usize,
    /// Of `indexed`, copies and renames.
    pub copied: usize,
    /// Of `indexed`, those that are partly corrupt.
    pub partial: usize,
    /// Of `unchanged`, those that failed in an earlier run.
    pub failed_before: usize,
    /// Videos that are kept although their file is no longer in the corpus.
    pub missing: usize,
    /// Videos that are left for the next run.
    pub backlog: usize,
    /// Of `backlog`, those that changed while they were read.
    pub changing: usize,
    /// The state of the run.
    pub status: RunStatus,
    /// The `run_id` of its rows.
    pub run_id: String,
    /// Wall time.
    pub seconds: f64,
    /// Total duration of the indexed videos.
    pub video_s: f64,
    /// Seconds in each stage, summed over threads.
    pub stage_seconds: BTreeMap<String, f64>,
    /// The result of the search for airings.
    pub airings: AiringsSummary,
    /// The first failures.
    pub failures: Vec<FailedVideo>,
    /// In a dry run, the plan.
    pub plan: Vec<PlannedVideo>,
}

impl RunSummary {
    /// Counts a finished task. `is_missing` says that its video is already counted in `missing`.
    pub(super) fn count_outcome(&mut self, video_id: &str, outcome: TaskOutcome, is_missing: bool) {
        let status = match outcome {
            TaskOutcome::Deferred { .. } | TaskOutcome::Cancelled | TaskOutcome::Fatal(_) => return,
            TaskOutcome::FileChanged => {
                tracing::warn!("{video_id} changed while it was read, so it is left for the next run");
                self.changing += 1;
                return;
            }
            TaskOutcome::RecordUpdated => {
                self.unchanged += usize::from(!is_missing);
                "unchanged"
            }
            TaskOutcome::Indexed { origin, duration_s, corruption } => {
                self.indexed += 1;
                self.decoded += usize::from(origin == RowOrigin::Decoded);
                self.copied += usize::from(origin == RowOrigin::Copied);
                self.video_s += duration_s;
                if let Some(corruption) = corruption {
                    tracing::warn!("{video_id} was read in part: {corruption}");
                    self.partial += 1;
                }
                "indexed"
            }
            TaskOutcome::Failed(failure) => {
                tracing::warn!("{video_id} failed: {}", failure.error);
                self.failed += 1;
                self.failures.extend((self.failed <= MAX_LISTED_FAILURE_COUNT).then_some(failure));
                "failed"
            }
        };
        self.backlog -= 1;
        telemetry::count_videos(status, 1);
    }
}

/// The progress of a run.
pub struct Progress<'a> {
    /// The number of finished tasks.
    pub finished_count: usize,
    /// The number of tasks in the plan.
    pub total_count: usize,
    /// The finished fraction of the work, by bytes read.
    pub fraction: f64,
    /// Total duration of the indexed videos and of the decoded part of those in flight.
    pub video_s: f64,
    /// The score of the videos so far, if there is ground truth.
    pub score: Option<EvaluationScores>,
    /// The counts so far.
    pub summary: &'a RunSummary,
}
