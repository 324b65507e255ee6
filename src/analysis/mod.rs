//! Computes scenes, tags and breaks from extracted features. This module does no video decoding or lake I/O.

pub mod airings;
pub mod boundaries;
pub mod breaks;
pub mod scenes;
pub mod similarity;
pub mod tags;
pub mod trained;

use std::sync::Arc;

use anyhow::Result;

use crate::job::{Job, Stage};
use crate::lake::rows::VideoRows;
use crate::models::device::Devices;
use crate::models::lazy::FallibleOnceLock;

/// Runs the analysis stages. One instance serves a process, and each model is loaded on first use.
pub struct VideoAnalyzer {
    job: Arc<Job>,
    devices: Devices,
    segmenter: FallibleOnceLock<scenes::SceneSegmenter>,
    tagger: FallibleOnceLock<tags::SceneTagger>,
    detector: FallibleOnceLock<breaks::BreakDetector>,
}

impl VideoAnalyzer {
    /// Creates an analyzer without loading any model.
    pub fn new(job: Arc<Job>, devices: Devices) -> Self {
        Self {
            job,
            devices,
            segmenter: FallibleOnceLock::default(),
            tagger: FallibleOnceLock::default(),
            detector: FallibleOnceLock::default(),
        }
    }

    /// Recomputes the tables of `stages` from the features in `rows`. Errors come from the job or its models, never
    /// from the video.
    pub fn run_stages(&self, stages: &[Stage], rows: &mut VideoRows) -> Result<()> {
        let (job, devices) = (&self.job, &self.devices);
        tch::set_num_threads(1);
        let _no_grad = tch::no_grad_guard();
        if stages.contains(&Stage::Scenes) {
            rows.scenes =
                self.segmenter.get_or_try_init(|| scenes::SceneSegmenter::load(job, devices))?.segment_scenes(rows)?;
        }
        if stages.contains(&Stage::Tags) {
            rows.tags = self.tagger.get_or_try_init(|| tags::SceneTagger::load(job, devices))?.tag_scenes(rows)?;
        }
        if stages.contains(&Stage::Breaks) {
            (rows.breaks, rows.break_spots) =
                self.detector.get_or_try_init(|| breaks::BreakDetector::load(job, devices))?.detect_breaks(rows)?;
        }
        Ok(())
    }
}

/// Returns the version, settings and weights that determine the rows of `stage`, or `None` for an extraction stage.
/// Loads no model.
pub fn compute_cache_key(job: &Job, stage: Stage) -> Option<Result<String>> {
    match stage {
        Stage::Scenes => Some(scenes::SceneSegmenter::compute_cache_key(job)),
        Stage::Tags => Some(tags::SceneTagger::compute_cache_key(job)),
        Stage::Breaks => Some(breaks::BreakDetector::compute_cache_key(job)),
        _ => None,
    }
}
