//! The record that carries one video through the stages. It never leaves its worker.

use std::sync::Arc;

use super::cache_keys::StageUpdate;
use super::messages::VideoTask;
use crate::lake::rows::{Video, VideoRows};

/// A task and its result so far. After an error, later stages pass it on unchanged, so that its credit is returned.
#[derive(Clone)]
pub struct VideoState {
    pub task: Arc<VideoTask>,
    /// The URI, size, date, ETag and hash of the file, as far as they were read.
    pub file_record: Option<Video>,
    pub result: Result<PendingRows, TaskError>,
}

/// A video's rows before they are staged.
#[derive(Clone)]
pub struct PendingRows {
    pub base: BaseRows,
    /// Copied on write, which happens only while a user's operator holds a reference.
    pub rows: Arc<VideoRows>,
    pub update: StageUpdate,
}

impl PendingRows {
    pub fn new(task: &VideoTask, base: BaseRows, rows: VideoRows, update: StageUpdate) -> Self {
        Self { base, rows: Arc::new(VideoRows { video_id: task.video_id.clone(), ..rows }), update }
    }
}

/// The stored rows that a task starts from.
#[derive(Clone)]
pub enum BaseRows {
    /// The video's own.
    Own,
    /// Those of a video with the same content. The field has the tables of disabled stages, which no stage may read.
    Copied(Arc<VideoRows>),
    Empty,
}

/// Why a task produces no new rows.
#[derive(Clone)]
pub enum TaskError {
    /// The video failed. `kind` is the value of `videos.error_kind`.
    Failed {
        kind: &'static str,
        message: String,
    },
    /// The file changed while it was read.
    FileChanged,
    /// The task at `original_step` computes the same content.
    Deferred {
        original_step: usize,
    },
    Cancelled,
    /// A model, a device or the lake failed, which ends the job.
    Fatal(String),
}

impl TaskError {
    pub const STORAGE_KIND: &str = "storage";
    pub const CRASHED_KIND: &str = "crashed";

    pub fn from_storage_error(error: impl std::fmt::Display) -> Self {
        Self::Failed { kind: Self::STORAGE_KIND, message: format!("{error:#}") }
    }
}
