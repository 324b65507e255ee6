//! The implementation of the stages, which the dataflow sees only as [`Work`].

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;

use crate::analysis::{self, VideoAnalyzer};
use crate::extract::scan::{Failure, Position};
use crate::extract::{self, Extractor};
use crate::job::{Job, Stage};
use crate::lake::rows::VideoRows;
use crate::models::device::Devices;

/// Turns a file into rows. It is called from several threads at once, and only `extract` and `structure` may block.
pub trait Work: Send + Sync {
    /// A cache key that changes whenever `stage` would produce different rows. It must be cheap, and the same on every host.
    fn recipe(&self, stage: Stage) -> Result<String>;

    /// The number of videos to extract concurrently in this process.
    fn videos_at_once(&self) -> usize;

    /// Runs the `stages` that read `file`, and fills the media columns of `rows.video`.
    fn extract(&self, file: &Path, stages: &[Stage], rows: &mut VideoRows, stop: &AtomicBool) -> Result<(), Failure>;

    /// Runs the `stages` that read only `rows`.
    fn structure(&self, stages: &[Stage], rows: &mut VideoRows) -> Result<()>;

    /// The position of a running [`Work::extract`] in `file`.
    fn position(&self, _file: &Path) -> Option<Position> {
        None
    }

    /// Time spent so far, by stage.
    fn timings(&self) -> Vec<(&'static str, Duration)> {
        Vec::new()
    }
}

/// The decoders and models of a job. Each starts or loads when a video first needs it.
pub struct Models {
    job: Arc<Job>,
    extractor: Extractor,
    analyzer: VideoAnalyzer,
}

impl Models {
    /// For a process that may keep `worker_count` threads busy.
    pub fn new(job: Arc<Job>, worker_count: usize, devices: Devices) -> Result<Self> {
        let extractor = Extractor::new(job.clone(), worker_count, devices.clone())?;
        let analyzer = VideoAnalyzer::new(job.clone(), devices);
        Ok(Self { job, extractor, analyzer })
    }
}

impl Work for Models {
    fn recipe(&self, stage: Stage) -> Result<String> {
        analysis::compute_cache_key(&self.job, stage).unwrap_or_else(|| extract::compute_cache_key(&self.job, stage))
    }

    fn videos_at_once(&self) -> usize {
        self.extractor.video_concurrency()
    }

    fn extract(&self, file: &Path, stages: &[Stage], rows: &mut VideoRows, stop: &AtomicBool) -> Result<(), Failure> {
        self.extractor.extract_features(file, stages, rows, stop)
    }

    fn structure(&self, stages: &[Stage], rows: &mut VideoRows) -> Result<()> {
        stages.iter().try_for_each(|&stage| {
            self.extractor.timings().measure_cpu_time(stage.name(), || self.analyzer.run_stages(&[stage], rows))
        })
    }

    fn position(&self, file: &Path) -> Option<Position> {
        self.extractor.decoder_pool().position(file)
    }

    fn timings(&self) -> Vec<(&'static str, Duration)> {
        self.extractor.timings().get_totals()
    }
}
