//! Writes to the lake as the lease holder: each epoch's changes with the current row in `runs`, and the final row.

use std::time::SystemTime;

use anyhow::{Error, Result};

use super::config::Index;
use super::plan_state::{CORPUS_PROPERTY, CRASH_COUNTS_PROPERTY};
use super::summary::{RunStatus, RunSummary};
use crate::lake::rows::Run;
use crate::lake::{LakeWriter, StagedChanges};
use crate::metrics::EvaluationReport;

/// The columns of a run's row that never change.
#[derive(Clone)]
pub struct RunRecord(Run);

impl RunRecord {
    pub fn new(
        index: &Index,
        corpus: &str,
        recipes: &str,
        started_at: SystemTime,
        process_count: usize,
    ) -> Result<Self> {
        Ok(Self(Run {
            started_at: started_at.into(),
            corpus: corpus.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            host: gethostname::gethostname().to_string_lossy().into(),
            processes: process_count as i32,
            settings: serde_json::to_string(&*index.job)?,
            recipes: recipes.into(),
            ..Run::default()
        }))
    }

    pub fn build_row(&self, summary: &RunSummary) -> Run {
        Run {
            status: format!("{:?}", summary.status).to_lowercase(),
            finished_at: (summary.status != RunStatus::Running).then(chrono::Utc::now),
            indexed: summary.indexed as i64,
            unchanged: summary.unchanged as i64,
            removed: summary.removed as i64,
            failed: summary.failed as i64,
            missing: summary.missing as i64,
            backlog: summary.backlog as i64,
            video_s: summary.video_s,
            stage_seconds: serde_json::Value::from_iter(summary.stage_seconds.clone()).to_string(),
            ..self.0.clone()
        }
    }

    /// Commits the final row and the score in `result`, and releases the lease.
    pub fn finish_run(
        &self,
        mut writer: LakeWriter,
        summary: &mut RunSummary,
        result: Result<Option<EvaluationReport>>,
    ) -> Result<Option<EvaluationReport>> {
        summary.run_id = writer.run_id().into();
        if result.is_err() {
            summary.status = RunStatus::Failed;
        }
        let error = result.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        writer.set_property(CORPUS_PROPERTY, &self.0.corpus);
        let commit_run = || {
            let mut stager = writer.create_stager();
            stager.replace_run(&[Run { error, ..self.build_row(summary) }])?;
            if let Ok(Some(score)) = &result {
                stager.replace_run(&score.to_rows())?;
            }
            writer.finish(vec![stager.flush()?])
        };
        let committed = commit_run();
        summary.seconds = (chrono::Utc::now() - self.0.started_at).as_seconds_f64();
        // The run's own error takes precedence, since it may also be why this commit failed.
        result.and_then(|score| committed.map(|()| score))
    }
}

/// Everything that one epoch commits.
pub struct EpochCommit {
    /// The changes of each worker, or the reason why it could not stage them.
    pub changes: Vec<Result<StagedChanges, String>>,
    pub pruned_video_ids: Vec<String>,
    /// The value of [`CRASH_COUNTS_PROPERTY`].
    pub crash_counts: String,
    pub run_row: Run,
}

impl EpochCommit {
    /// Returns the lake's new version. If a worker's staging failed, the others' changes are committed first.
    pub fn apply(self, writer: &mut LakeWriter) -> Result<u64> {
        writer.set_property(CORPUS_PROPERTY, &self.run_row.corpus);
        writer.set_property(CRASH_COUNTS_PROPERTY, &self.crash_counts);
        let mut stager = writer.create_stager();
        self.pruned_video_ids.iter().try_for_each(|video_id| stager.remove_video(video_id))?;
        stager.replace_run(&[self.run_row])?;
        let staging_error = self.changes.iter().find_map(|changes| changes.as_ref().err().cloned());
        writer.commit(self.changes.into_iter().flatten().chain([stager.flush()?]).collect())?;
        staging_error.map_or(Ok(writer.snapshot().version()), |message| Err(Error::msg(message)))
    }
}
