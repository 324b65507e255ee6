//! Runs the stale stages of a video, starting from the rows that the lake already holds for its content.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::context::TaskRunner;
use super::file::{HashedFile, HashedTask};
use crate::dataflow::index::cache_keys::{StageUpdate, list_tables};
use crate::dataflow::index::messages::{DedupDecision, VideoTask};
use crate::dataflow::index::video_state::{BaseRows, PendingRows, TaskError, VideoState};
use crate::job::Stage;
use crate::lake::rows::{Video, VideoRows};

impl TaskRunner {
    /// Runs the stale extraction stages on the file.
    pub fn extract_features(&self, hashed_task: HashedTask, decision: DedupDecision) -> VideoState {
        let HashedTask { task, file_record, file } = hashed_task;
        let result = file.and_then(|file| {
            let result = self.extract_stale_stages(&task, &file, &file_record.content_hash, decision);
            if matches!(result, Ok(_) | Err(TaskError::Failed { .. })) {
                file.confirm_complete()?;
            }
            result
        });
        VideoState { task: task.into(), file_record: Some(file_record), result }
    }

    /// Reads the inputs of the stale stages from the lake, for `tasks` that need no file.
    pub fn load_features(&self, tasks: Vec<VideoTask>) -> Vec<VideoState> {
        let mut results = Vec::with_capacity(tasks.len());
        let loaded = self.check_cancelled().and_then(|()| {
            let mut batches = tasks.chunk_by(|left, right| left.stages == right.stages);
            batches.try_for_each(|batch| self.load_batch(batch, &mut results)).map_err(|error| self.fail_job(error))
        });
        let results = results.into_iter().map(Ok).chain(loaded.err().into_iter().cycle().map(Err));
        let videos = tasks.into_iter().zip(results);
        videos.map(|(task, result)| VideoState { task: task.into(), file_record: None, result }).collect()
    }

    /// Runs an analysis stage if it is stale. A stopping job still finishes a decoded video, since that is most of the work.
    pub fn run_analysis_stage(&self, stage: Stage, VideoState { task, file_record, result }: VideoState) -> VideoState {
        let result = result.and_then(|mut pending| {
            if pending.update.stale.contains(&stage) {
                if file_record.is_none() {
                    self.check_cancelled()?;
                }
                let rows = Arc::make_mut(&mut pending.rows);
                let format_context = || format!("stage {} failed on {}", stage.name(), task.video_id);
                self.run_with_retries(&task, || {
                    Ok(self.work.structure(&[stage], rows).with_context(format_context)?)
                })?;
            }
            Ok(pending)
        });
        VideoState { task, file_record, result }
    }

    fn extract_stale_stages(
        &self,
        task: &VideoTask,
        file: &HashedFile,
        content_hash: &str,
        decision: DedupDecision,
    ) -> Result<PendingRows, TaskError> {
        self.check_cancelled()?;
        let own_record = task.record.as_ref().filter(|record| has_rows_for(record, content_hash));
        let stored = match (own_record, decision) {
            (Some(record), _) => self.load_own_rows(task, record).map(Some),
            (None, DedupDecision::CopyFrom { video_id, lake_version }) => {
                self.load_copied_rows(task, &video_id, lake_version, content_hash)
            }
            (None, DedupDecision::Compute) => Ok(None),
            (None, DedupDecision::Defer { original_step }) => return Err(TaskError::Deferred { original_step }),
        };
        let mut pending = stored.map_err(|error| self.fail_job(error))?.unwrap_or_else(|| {
            PendingRows::new(task, BaseRows::Empty, VideoRows::default(), self.cache_keys.plan_update("", true))
        });

        let stages: Vec<_> = pending.update.stale.iter().copied().filter(|stage| stage.requires_decoding()).collect();
        if !stages.is_empty() {
            let (path, rows) = (file.local_file.path(), Arc::make_mut(&mut pending.rows));
            let run_extraction = || self.work.extract(path, &stages, rows, &self.stop_flag);
            self.track_position(task, path, || self.run_with_retries(task, run_extraction))?;
        }
        Ok(pending)
    }

    fn load_own_rows(&self, task: &VideoTask, record: &Video) -> Result<PendingRows> {
        let update = self.cache_keys.plan_update(&record.stages, true);
        let rows = match update.stale.is_empty() {
            true => Some(VideoRows { video: record.clone(), ..VideoRows::default() }),
            false => {
                self.load_rows(&task.video_id, 0, self.cache_keys.list_inputs(&update.stale), &record.content_hash)?
            }
        };
        let rows = rows.with_context(|| format!("the rows of {} are no longer in the lake", task.video_id))?;
        Ok(PendingRows::new(task, BaseRows::Own, rows, update))
    }

    /// Returns `None` if `original_id` no longer has the rows of `content_hash`.
    fn load_copied_rows(
        &self,
        task: &VideoTask,
        original_id: &str,
        lake_version: u64,
        content_hash: &str,
    ) -> Result<Option<PendingRows>> {
        let (enabled, disabled) = Stage::ALL.into_iter().partition(|&stage| self.cache_keys.is_enabled(stage));
        let rows = self.load_rows(original_id, lake_version, enabled, content_hash)?;
        let disabled_rows = self.load_rows(original_id, lake_version, disabled, content_hash)?;
        Ok(rows.zip(disabled_rows).map(|(rows, disabled_rows)| {
            let update = self.cache_keys.plan_update(&rows.video.stages, true);
            PendingRows::new(task, BaseRows::Copied(disabled_rows.into()), rows, update)
        }))
    }

    fn load_rows(
        &self,
        video_id: &str,
        min_version: u64,
        stages: Vec<Stage>,
        content_hash: &str,
    ) -> Result<Option<VideoRows>> {
        let load_video = || self.get_snapshot(min_version)?.load_video(video_id, &list_tables(stages));
        Ok(self
            .timings
            .measure_wall_time("reading", load_video)?
            .filter(|rows| has_rows_for(&rows.video, content_hash)))
    }

    /// Appends the rows of `tasks`, which have the same stale stages, to `results`.
    fn load_batch(&self, tasks: &[VideoTask], results: &mut Vec<PendingRows>) -> Result<()> {
        let stale = &tasks[0].stages;
        let video_ids = tasks.iter().filter(|_| !stale.is_empty()).map(|task| task.video_id.clone()).collect();
        let (snapshot, tables) = (self.get_snapshot(0)?, list_tables(self.cache_keys.list_inputs(stale)));
        let mut stored_videos = snapshot.load_videos(video_ids, &tables);
        for task in tasks {
            let format_context = || format!("the rows of {} are no longer in the lake", task.video_id);
            let record = task.record.clone().with_context(format_context)?;
            let (mut rows, mut update) = (VideoRows::default(), StageUpdate::default());
            if !stale.is_empty() {
                let stored = self.timings.measure_wall_time("reading", || stored_videos.next()).transpose()?;
                (_, rows) = stored.filter(|(video_id, _)| *video_id == task.video_id).with_context(format_context)?;
                update = self.cache_keys.plan_update(&record.stages, !task.is_missing);
            }
            results.push(PendingRows::new(task, BaseRows::Own, VideoRows { video: record, ..rows }, update));
        }
        Ok(())
    }
}

fn has_rows_for(record: &Video, content_hash: &str) -> bool {
    !record.has_failed() && record.content_hash == content_hash
}
