//! Writes the result of a task to the staging area.
//!
//! Invariant: a failure never removes rows that the lake holds for the same content.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::context::TaskRunner;
use crate::dataflow::index::cache_keys::list_tables;
use crate::dataflow::index::messages::VideoTask;
use crate::dataflow::index::plan::hash_details;
use crate::dataflow::index::stage_streams::Finished;
use crate::dataflow::index::summary::{FailedVideo, RowOrigin, TaskOutcome};
use crate::dataflow::index::video_state::{BaseRows, PendingRows, TaskError, VideoState};
use crate::job::Stage;
use crate::lake::rows::{Airing, Video, VideoRows};
use crate::lake::table::Row;
use crate::lake::{StagedChanges, Stager};

/// The result of staging one task.
#[derive(Clone)]
pub struct StagedVideo {
    pub outcome: TaskOutcome,
    /// Present if rows other than the video's record were replaced.
    pub finished: Option<Finished>,
}

impl From<TaskOutcome> for StagedVideo {
    fn from(outcome: TaskOutcome) -> Self {
        Self { outcome, finished: None }
    }
}

/// One stager for each open epoch, so that a commit holds exactly the videos of its epoch.
pub struct EpochStagers {
    runner: Arc<TaskRunner>,
    run_id: String,
    /// The error message after a failed write, which may have left part of a video in a stager.
    stagers: Result<BTreeMap<u64, Stager>, String>,
}

impl EpochStagers {
    pub fn new(runner: Arc<TaskRunner>, run_id: String) -> Self {
        Self { runner, run_id, stagers: Ok(BTreeMap::new()) }
    }

    pub fn stage_video(&mut self, epoch: u64, VideoState { task, file_record, result }: VideoState) -> StagedVideo {
        let staged = match result {
            Ok(pending) => {
                self.write_epoch(epoch, |runner, stager| runner.stage_rows(stager, &task, file_record, pending))
            }
            Err(TaskError::Failed { kind, message }) => {
                let failure = FailedVideo { video_id: task.video_id.clone(), kind: kind.into(), error: message };
                self.write_epoch(epoch, |runner, stager| runner.stage_failure(stager, &task, file_record, failure))
            }
            Err(TaskError::FileChanged) => Ok(TaskOutcome::FileChanged.into()),
            Err(TaskError::Deferred { original_step }) => Ok(TaskOutcome::Deferred { original_step }.into()),
            Err(TaskError::Cancelled) => Ok(TaskOutcome::Cancelled.into()),
            Err(TaskError::Fatal(message)) => Ok(TaskOutcome::Fatal(message).into()),
        };
        staged.unwrap_or_else(|error| TaskOutcome::Fatal(format!("{error:#}")).into())
    }

    /// Closes the files of `epoch`, after its last video.
    pub fn flush_epoch(&mut self, epoch: u64) -> Result<StagedChanges> {
        let changes = self.write_epoch(epoch, |_, stager| stager.flush())?;
        self.stagers.iter_mut().for_each(|stagers| _ = stagers.remove(&epoch));
        Ok(changes)
    }

    fn write_epoch<T>(&mut self, epoch: u64, write: impl FnOnce(&TaskRunner, &mut Stager) -> Result<T>) -> Result<T> {
        let (runner, stagers) = (&*self.runner, self.stagers.as_mut().map_err(|message| anyhow!("{message}"))?);
        let stager = stagers.entry(epoch).or_insert_with(|| Stager::new(&runner.lake, &self.run_id));
        runner.timings.measure_wall_time("writing", || write(runner, stager)).inspect_err(|error| {
            runner.request_stop();
            self.stagers = Err(format!("{error:#}"));
        })
    }
}

impl TaskRunner {
    fn stage_rows(
        &self,
        stager: &mut Stager,
        task: &VideoTask,
        file_record: Option<Video>,
        PendingRows { base, rows, update }: PendingRows,
    ) -> Result<StagedVideo> {
        let mut rows = Arc::unwrap_or_clone(rows);
        if let Some(Video { uri, size_bytes, modified_at, etag, content_hash, .. }) = file_record {
            rows.video = Video { uri, size_bytes, modified_at, etag, content_hash, ..rows.video };
        }
        if !update.stale.is_empty() {
            rows.video.stages = update.fingerprints;
        }
        let rows = add_corpus_details(task, rows);
        let (origin, replaced) = match base {
            BaseRows::Own => (RowOrigin::Stored, [&update.stale[..], &update.dropped[..]].concat()),
            _ => (RowOrigin::Copied, Stage::ALL.to_vec()),
        };
        let is_decoded = update.stale.first().is_some_and(|stage| stage.requires_decoding());
        let origin = if is_decoded { RowOrigin::Decoded } else { origin };

        let (reused, computed): (Vec<_>, Vec<_>) = replaced.iter().copied().partition(|stage| {
            matches!(base, BaseRows::Copied(_))
                && !self.cache_keys.is_enabled(*stage)
                && !update.dropped.contains(stage)
        });
        stager.replace_video(&task.video_id, &rows, &[vec![Video::TABLE], list_tables(computed)].concat())?;
        if let BaseRows::Copied(disabled_rows) = &base {
            stager.replace_video(&task.video_id, disabled_rows, &list_tables(reused))?;
        }
        if !matches!(base, BaseRows::Own) {
            stager.replace_rows::<Airing>(&task.video_id, &[])?;
        }

        if replaced.is_empty() {
            return Ok(TaskOutcome::RecordUpdated.into());
        }
        let is_partial = origin != RowOrigin::Stored && rows.video.status == "partial";
        let corruption = is_partial.then(|| rows.video.error.clone());
        Ok(StagedVideo {
            outcome: TaskOutcome::Indexed { origin, duration_s: rows.video.duration_s, corruption },
            finished: Some(Finished { stages: replaced, rows: rows.into() }),
        })
    }

    fn stage_failure(
        &self,
        stager: &mut Stager,
        task: &VideoTask,
        file_record: Option<Video>,
        failure: FailedVideo,
    ) -> Result<StagedVideo> {
        let indexed_record = task.record.as_ref().filter(|record| !record.has_failed());
        let supersedes_rows = |file: &Video| {
            indexed_record.is_none_or(|record| {
                failure.kind != TaskError::STORAGE_KIND && record.content_hash != file.content_hash
            })
        };
        let Some(file_record) = file_record.filter(supersedes_rows) else {
            return Ok(TaskOutcome::Failed(failure).into());
        };
        let video = Video {
            status: "failed".into(),
            error: failure.error.clone(),
            error_kind: failure.kind.clone(),
            stages: self.cache_keys.failure_fingerprint().into(),
            ..file_record
        };
        let rows = add_corpus_details(task, VideoRows { video, ..VideoRows::default() });
        stager.replace_video(&task.video_id, &rows, VideoRows::TABLES)?;
        stager.replace_rows::<Airing>(&task.video_id, &[])?;
        let finished = Finished { stages: Stage::ALL.into(), rows: rows.into() };
        Ok(StagedVideo { outcome: TaskOutcome::Failed(failure), finished: Some(finished) })
    }
}

/// Fills the columns that come from the corpus listing. A missing video keeps its last values.
fn add_corpus_details(task: &VideoTask, mut rows: VideoRows) -> VideoRows {
    let video = &mut rows.video;
    video.missing = task.is_missing;
    if !task.is_missing {
        (video.channel, video.recorded_at) = (task.details.channel.clone(), task.details.recorded_at);
        video.details_hash = hash_details(&task.details);
    }
    VideoRows { video_id: task.video_id.clone(), extras: task.details.extras.clone(), ..rows }
}
