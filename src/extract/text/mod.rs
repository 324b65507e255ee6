//! The OCR stage: detects text in changed regions, tracks each line across frames, and recognizes it once.
//!
//! Region selection depends only on pixels, so detection runs asynchronously ahead of the tracker.

mod batch_models;
mod change_detector;
mod detection;
mod edge_signature;
mod rows;
mod tracker;

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use self::detection::{DetectionScheduler, PendingDetection};
use self::tracker::LineTracker;
use super::scan::SamplingSpec;
use super::{ExtractionContext, FrameConsumer, ModelRunner};
use crate::job::{Job, OcrSettings};
use crate::lake::rows::VideoRows;
use crate::media::{RgbImage, TargetSize};
use crate::models::device::Placement;
use crate::models::ocr::{OcrModelPaths, TextDetector, TextRecognizer};

/// Increment whenever a change alters this stage's rows.
const VERSION: u32 = 1;
/// Maximum side of the frames that lines are cropped from, unless `search_pixels` requires larger ones.
const RECOGNITION_FRAME_SIZE: usize = 1280;
/// Maximum number of frames per video whose detection results are outstanding.
const MAX_PENDING_FRAMES: usize = 48;

/// The stage's state that is shared by all videos.
#[derive(Clone)]
pub struct OcrStage {
    settings: OcrSettings,
    max_pending_frames: usize,
    detector: Arc<ModelRunner<TextDetector>>,
    recognizer: Arc<ModelRunner<TextRecognizer>>,
}

impl OcrStage {
    /// Starts loading the job's models. Called once per process.
    pub fn load(context: &ExtractionContext) -> Result<Self> {
        let settings = context.job.ocr.clone();
        let OcrModelPaths { detector, recognizer } = OcrModelPaths::fetch(&settings.detector, &settings.recogniser)?;
        Ok(Self {
            settings,
            max_pending_frames: (6 * context.pool.worker_count()).min(MAX_PENDING_FRAMES),
            detector: Arc::new(ModelRunner::new(context, move |device| {
                TextDetector::new(&detector, Placement::fastest(device))
            })?),
            recognizer: Arc::new(ModelRunner::new(context, move |device| {
                TextRecognizer::new(&recognizer, Placement::fastest(device))
            })?),
        })
    }

    /// Returns the version, settings and weights hash that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let OcrSettings { enabled: _, detector, recogniser: recognizer, per_s, search_pixels, track, min_confidence } =
            &job.ocr;
        let weights = OcrModelPaths::fetch(detector, recognizer)?.hash_files()?;
        Ok(format!(
            "ocr {VERSION} {weights} {per_s}/s pixels {search_pixels} track {track} confidence {min_confidence}"
        ))
    }

    /// Creates the consumers for one video.
    pub fn create_consumers(&self) -> Vec<Box<dyn FrameConsumer>> {
        vec![Box::new(OcrConsumer {
            tracker: LineTracker::new(self.recognizer.clone(), self.settings.track, self.settings.min_confidence),
            stage: self.clone(),
            scheduler: DetectionScheduler::default(),
            times_s: Vec::new(),
            pending_detections: VecDeque::new(),
        })]
    }
}

struct OcrConsumer {
    stage: OcrStage,
    scheduler: DetectionScheduler,
    tracker: LineTracker,
    times_s: Vec<f64>,
    pending_detections: VecDeque<PendingDetection>,
}

impl OcrConsumer {
    /// Passes detections to the tracker in order. Waits for a model only while over `max_pending_count` are pending.
    fn drain_detections(&mut self, max_pending_count: usize) -> Result<()> {
        loop {
            let is_over_limit = self.pending_detections.len() > max_pending_count;
            let should_pop = |detection: &mut PendingDetection| {
                is_over_limit || (detection.is_ready() && !self.tracker.may_block_on(&detection.frame))
            };
            let Some(detection) = self.pending_detections.pop_front_if(should_pop) else { return Ok(()) };
            self.tracker.push_detections(detection.wait()?)?;
        }
    }
}

impl FrameConsumer for OcrConsumer {
    fn sampling_spec(&self) -> Option<SamplingSpec> {
        let OcrSettings { per_s, search_pixels, .. } = self.stage.settings;
        let max_side = RECOGNITION_FRAME_SIZE.max((search_pixels as usize * 16 / 9).isqrt());
        Some(SamplingSpec { frames_per_s: per_s, every_shot: false, size: TargetSize::MaxSide(max_side) })
    }

    fn push_image(&mut self, image: RgbImage) -> Result<()> {
        self.times_s.push(image.time_s);
        self.pending_detections.push_back(self.scheduler.submit_frame(
            image,
            &self.stage.settings,
            &self.stage.detector,
        )?);
        self.drain_detections(self.stage.max_pending_frames)
    }

    fn end_range(&mut self) -> Result<()> {
        self.drain_detections(0)?;
        self.tracker.end_tracks();
        self.scheduler = DetectionScheduler::default();
        Ok(())
    }

    fn append_range(&mut self, next: Box<dyn FrameConsumer>) -> Result<()> {
        let next = super::downcast_consumer::<Self>(next)?;
        self.times_s.extend(next.times_s);
        self.tracker.append_range(next.tracker);
        Ok(())
    }

    fn finish(mut self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        self.drain_detections(0)?;
        rows.ocr = rows::merge_observations(self.tracker.finish()?, &self.times_s, &rows.shots, rows.video.duration_s);
        Ok(())
    }
}
