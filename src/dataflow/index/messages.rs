//! The records that cross between worker 0 and the other workers.

use serde::{Deserialize, Serialize};

use super::summary::TaskOutcome;
use crate::corpus::{MediaLocation, VideoDetails};
use crate::extract::scan::Position;
use crate::job::Stage;
use crate::lake::StagedChanges;
use crate::lake::rows::Video;

/// The work on one video. Every task yields exactly one [`WorkerReport::TaskFinished`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VideoTask {
    /// Its index in the plan.
    pub step_index: usize,
    pub video_id: String,
    /// The file, if the task must read it.
    pub location: Option<MediaLocation>,
    pub is_missing: bool,
    pub details: VideoDetails,
    /// The video's current row in the lake.
    pub record: Option<Video>,
    /// The stages that the plan expects to run.
    pub stages: Vec<Stage>,
    /// The number of processes that crashed while they worked on this video.
    pub crash_count: u32,
    /// Set when a deferred copy is scheduled again.
    pub dedup_decision: Option<DedupDecision>,
}

/// Where the rows for a content hash come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DedupDecision {
    /// No other video has this content, so the task runs the models.
    Compute,
    /// `video_id` has the rows in `lake_version` and later.
    CopyFrom { video_id: String, lake_version: u64 },
    /// Another task of this run computes the rows, and they are not committed yet.
    Defer { original_step: usize },
}

/// From the scheduler to one worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkerCommand {
    /// Uses one credit: one task that reads a file, or several that need only stored rows.
    RunTasks(Vec<VideoTask>),
    /// Requests a [`WorkerReport::Positions`].
    ReportPositions,
    /// Cancels the tasks in flight.
    Stop,
}

/// What a worker tells worker 0 before the dataflow starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerRegistration {
    pub worker_index: usize,
    /// The number of videos that it processes at once.
    pub concurrency: usize,
    /// The videos that were in flight when a process last crashed on its host.
    pub crashed_video_ids: Vec<String>,
}

/// The lake's version after a commit, or the error message.
pub type CommitResult = Result<u64, String>;

/// To the scheduler, on the feedback edge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkerReport {
    /// The task's rows are staged in this record's epoch. The last task of a command returns its credit.
    TaskFinished {
        step_index: usize,
        outcome: TaskOutcome,
    },
    /// How far each file that is being decoded has been read, by step index.
    Positions(Vec<(usize, Position)>),
    Committed(CommitResult),
}

/// What one worker has staged in one epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EpochChanges {
    pub worker_index: usize,
    pub changes: Result<StagedChanges, String>,
    /// The worker's total time so far, by stage.
    pub stage_seconds: Vec<(String, f64)>,
}
