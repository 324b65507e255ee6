//! Groups shots into scenes.
//!
//! Scenes partition the video. Candidate boundaries do not depend on the threshold, so filtering stored rows by
//! `boundary_score` is equivalent to running with a higher threshold.

mod untrained;

use anyhow::Result;

use super::boundaries::{SceneBoundary, build_scenes};
use super::trained;
use crate::job::Job;
use crate::lake::rows::{Scene, VideoRows};
use crate::models::device::Devices;

/// Increment when a change to this module changes its rows.
const VERSION: u32 = 1;

/// Groups shots into scenes.
pub struct SceneSegmenter {
    trained: Option<trained::SegmenterEnsemble>,
    threshold: f32,
}

impl SceneSegmenter {
    /// Opens the job's checkpoints, if any. Call once per process.
    pub fn load(job: &Job, devices: &Devices) -> Result<Self> {
        let checkpoints = &job.scenes.checkpoints;
        let trained =
            (!checkpoints.is_empty()).then(|| trained::SegmenterEnsemble::open(checkpoints, devices.as_slice()));
        Ok(Self { trained: trained.transpose()?, threshold: job.scenes.threshold })
    }

    /// Returns the version, settings and weights that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let trained = (!job.scenes.checkpoints.is_empty())
            .then(|| trained::SegmenterEnsemble::compute_cache_key(job))
            .transpose()?;
        Ok(format!("scenes {VERSION} threshold {} trained {trained:?}", job.scenes.threshold))
    }

    /// Returns the candidate boundaries of one video, in time order.
    pub fn score_boundaries(&self, rows: &VideoRows) -> Result<Vec<SceneBoundary>> {
        self.trained
            .as_ref()
            .map_or_else(|| Ok(untrained::score_boundaries(rows)), |trained| trained.score_boundaries(rows))
    }

    /// Computes the `scenes` rows of one video. An audio-only file has none.
    pub fn segment_scenes(&self, rows: &VideoRows) -> Result<Vec<Scene>> {
        Ok(build_scenes(
            rows.shots.last().map_or(0.0, |shot| shot.end_s),
            &self.score_boundaries(rows)?,
            self.threshold,
        ))
    }
}
