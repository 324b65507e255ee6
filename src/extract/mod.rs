//! Extracts the features of one video. All stages share its decoded frames and audio.

pub mod backbones;
mod concurrency;
mod consumer;
mod dispatcher;
pub mod frames;
mod pool;
mod runner;
mod shot_aligned;
pub mod signals;
pub mod speech;
pub mod text;
pub mod thumbnails;
mod timings;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail};
pub use consumer::{ExtractionContext, FrameConsumer, downcast_consumer};
pub use dispatcher::StageDispatcher;
pub use pool::{ComputePool, PendingResult};
pub use runner::{BatchModel, BatchSession, ModelRunner};
pub use timings::StageTimings;

use self::backbones::BackboneStage;
use self::concurrency::DecodeConcurrency;
use self::frames::FrameEmbeddingStage;
use self::scan::{DecoderPool, Failure, SplitPolicy};
use self::shot_aligned::ShotAlignedConsumer;
use self::signals::SignalStage;
use self::speech::SpeechStage;
use self::text::OcrStage;
use self::thumbnails::ThumbnailStage;
use crate::job::{Job, Stage};
use crate::lake::rows::VideoRows;
pub use crate::media::{configure_allocator, scan};
use crate::models::device::Devices;
use crate::models::lazy::FallibleOnceLock;
use crate::models::{siglip, whisper};

/// Decodes videos and runs models on them. A process has one instance, which loads each model on first use.
pub struct Extractor {
    context: ExtractionContext,
    decoder_pool: DecoderPool,
    split_policy: Option<SplitPolicy>,
    video_concurrency: usize,
    frames: FallibleOnceLock<FrameEmbeddingStage>,
    text: FallibleOnceLock<OcrStage>,
    speech: FallibleOnceLock<SpeechStage>,
    backbones: FallibleOnceLock<BackboneStage>,
    thumbnails: FallibleOnceLock<ThumbnailStage>,
    signals: FallibleOnceLock<SignalStage>,
}

impl Extractor {
    /// Starts a pool of `worker_count` threads.
    pub fn new(job: Arc<Job>, worker_count: usize, devices: Devices) -> Result<Self> {
        configure_allocator();
        let concurrency = DecodeConcurrency::from_environment(worker_count, devices.as_slice())?;
        Ok(Self {
            context: ExtractionContext { job, pool: Arc::new(ComputePool::new(worker_count)?), devices },
            decoder_pool: DecoderPool::default().with_capacity(concurrency.cpu_decoder_count, &concurrency.gpu_indices),
            split_policy: Some(SplitPolicy::default()),
            video_concurrency: concurrency.video_count,
            frames: FallibleOnceLock::default(),
            text: FallibleOnceLock::default(),
            speech: FallibleOnceLock::default(),
            backbones: FallibleOnceLock::default(),
            thumbnails: FallibleOnceLock::default(),
            signals: FallibleOnceLock::default(),
        })
    }

    /// Replaces the default policy for decoding long files in parallel. `None` decodes every file in a single pass.
    pub fn with_split_policy(self, split_policy: Option<SplitPolicy>) -> Self {
        Self { split_policy, ..self }
    }

    /// Number of concurrent [`Extractor::extract_features`] calls that keeps the pool and the devices busy.
    pub fn video_concurrency(&self) -> usize {
        self.video_concurrency
    }

    /// Decodes `file`, and replaces the tables of `stages` and the media properties in `rows.video`.
    pub fn extract_features(
        &self,
        file: &Path,
        stages: &[Stage],
        rows: &mut VideoRows,
        stop_flag: &AtomicBool,
    ) -> Result<(), Failure> {
        let create_dispatcher = || self.create_dispatcher(stages);
        let template = create_dispatcher()?;
        let request = template.build_request(&self.context.job);
        let split_policy = self.split_policy.filter(|_| template.supports_ranges());
        let (summary, dispatcher) =
            self.decoder_pool.decode_into_sink(file, &request, split_policy, stop_flag, &create_dispatcher)?;
        self.timings().add_duration("decoding", summary.cpu_time);
        stages.iter().for_each(|stage| clear_tables(*stage, rows));
        Ok(dispatcher.finish(summary, rows)?)
    }

    fn create_dispatcher(&self, stages: &[Stage]) -> Result<StageDispatcher<'_>> {
        let mut consumers = Vec::new();
        for &stage in stages {
            consumers.extend(self.create_consumers(stage)?.into_iter().map(|consumer| (stage, consumer)));
        }
        Ok(StageDispatcher::new(consumers, self.timings()))
    }

    /// Loads `stage` on first use, and creates its consumers for one video or time range.
    fn create_consumers(&self, stage: Stage) -> Result<Vec<Box<dyn FrameConsumer>>> {
        macro_rules! create_consumers {
            ($field:ident: $stage:ty) => {
                self.$field.get_or_try_init(|| <$stage>::load(&self.context))?.create_consumers()
            };
        }
        Ok(match stage {
            Stage::Frames => {
                create_consumers!(frames: FrameEmbeddingStage).into_iter().map(ShotAlignedConsumer::wrap).collect()
            }
            Stage::Ocr => create_consumers!(text: OcrStage),
            Stage::Speech => create_consumers!(speech: SpeechStage),
            Stage::Features => create_consumers!(backbones: BackboneStage),
            Stage::Thumbnails => create_consumers!(thumbnails: ThumbnailStage),
            Stage::Signals => create_consumers!(signals: SignalStage),
            _ => Vec::new(),
        })
    }

    /// The decoder processes.
    pub fn decoder_pool(&self) -> &DecoderPool {
        &self.decoder_pool
    }

    /// CPU time so far, by stage.
    pub fn timings(&self) -> &StageTimings {
        self.context.pool.timings()
    }
}

fn clear_tables(stage: Stage, rows: &mut VideoRows) {
    match stage {
        Stage::Frames => rows.frames.clear(),
        Stage::Ocr => rows.ocr.clear(),
        Stage::Speech => rows.speech.clear(),
        Stage::Features => rows.features.clear(),
        Stage::Thumbnails => rows.thumbnails.clear(),
        Stage::Signals => (rows.signals, rows.fingerprints) = Default::default(),
        _ => {}
    }
}

/// Returns the version, settings and weight hashes that determine an extraction stage's rows. Loads no model.
pub fn compute_cache_key(job: &Job, stage: Stage) -> Result<String> {
    match stage {
        Stage::Shots => Ok(format!("shots {} {}", scan::VERSION, serde_json::to_string(&job.shots)?)),
        Stage::Frames => FrameEmbeddingStage::compute_cache_key(job),
        Stage::Ocr => OcrStage::compute_cache_key(job),
        Stage::Speech => SpeechStage::compute_cache_key(job),
        Stage::Features => BackboneStage::compute_cache_key(job),
        Stage::Thumbnails => ThumbnailStage::compute_cache_key(job),
        Stage::Signals => SignalStage::compute_cache_key(job),
        Stage::Scenes | Stage::Tags | Stage::Breaks => bail!("{} is not an extraction stage", stage.name()),
    }
}

/// Lists the model name and file name of each file that the frames and speech stages need.
pub fn list_model_files(job: &Job) -> Vec<(String, &'static str)> {
    let frames = siglip::FILES
        .iter()
        .filter(|_| job.is_stage_enabled(Stage::Frames))
        .map(|file| (job.frames.model.clone(), *file));
    let speech = whisper::MODEL_FILES.iter().filter(|_| job.is_stage_enabled(Stage::Speech));
    frames.chain(speech.map(|file| (job.speech.model.clone(), *file))).collect()
}
