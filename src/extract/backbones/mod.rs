//! The features stage: embeddings from additional backbones at a fixed frame rate, and imported embeddings.

pub mod imports;
pub mod sampler;

use std::sync::Arc;

use anyhow::{Result, ensure};
use imports::ImportedFeatures;
use sampler::{ClipSample, ClipSampler};

use super::scan::SamplingSpec;
use super::{BatchModel, ExtractionContext, FrameConsumer, ModelRunner, PendingResult};
use crate::job::{FeatureSettings, Job};
use crate::lake::rows::{Feature, VideoRows};
use crate::media::RgbImage;
use crate::models::structuring::backbone::{Backbone, BackboneSpec};
use crate::models::structuring::parameters::LoadMode;

/// Incremented whenever a change to this stage changes its rows.
const VERSION: u32 = 1;

impl BatchModel for Backbone {
    type Input = ClipSample;
    type Output = Vec<f32>;
    const STAGE: &'static str = "features";
    const NAME: &'static str = "backbone";
    const MAX_BATCH_COST: usize = 32;
    // libtorch caches cuDNN's convolution plans per thread.
    const THREADS_PER_DEVICE: usize = 1;

    fn estimate_bytes_per_cost_unit(&self) -> usize {
        // An upper bound for image models. A video model that needs more is handled by the out-of-memory retry.
        64 << 20
    }

    fn run_batch(&self, samples: &[&ClipSample]) -> Result<Vec<Vec<f32>>> {
        let images: Vec<_> = samples.iter().flat_map(|sample| &sample.images).map(|image| &image.rgb[..]).collect();
        let vectors = self.compute_features(&self.input.create_pixel_tensor(&images.concat()))?;
        Ok((&vectors / vectors.norm_scalaropt_dim(2, [1], true).clamp_min(1e-12)).try_into()?)
    }
}

struct BackboneRunner {
    spec: Arc<BackboneSpec>,
    runner: ModelRunner<Backbone>,
}

/// The stage's state that all videos share.
pub struct BackboneStage {
    samples_per_s: f64,
    models: Vec<Arc<BackboneRunner>>,
    imports: Option<Arc<ImportedFeatures>>,
}

impl BackboneStage {
    /// Prepares the job's models and reads its imports, once per process.
    pub fn load(context: &ExtractionContext) -> Result<Self> {
        let create_runner = |spec: BackboneSpec| {
            let spec = Arc::new(spec);
            let runner_spec = spec.clone();
            Ok(Arc::new(BackboneRunner {
                spec,
                runner: ModelRunner::new(context, move |device| runner_spec.load(LoadMode::for_inference(device)))?,
            }))
        };
        let FeatureSettings { per_s, imports, .. } = &context.job.features;
        let imports =
            (!imports.is_empty()).then(|| ImportedFeatures::load(imports, &std::env::temp_dir()).map(Arc::new));
        let models = load_specs(&context.job)?.into_iter().map(create_runner).collect::<Result<_>>()?;
        Ok(Self { samples_per_s: *per_s, models, imports: imports.transpose()? })
    }

    /// Returns the version, settings and weight hashes that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let (per_s, imports) = (job.features.per_s, ImportedFeatures::hash_files(&job.features.imports)?);
        let models = load_specs(job)?.into_iter().map(|spec| format!("{} {} {per_s}", spec.label, spec.fingerprint));
        Ok(format!("features {VERSION} models {:?} imports {imports}", models.collect::<Vec<_>>()))
    }

    /// Creates the consumers for one video.
    pub fn create_consumers(&self) -> Vec<Box<dyn FrameConsumer>> {
        let backbone_consumers = self.models.iter().map(|model| -> Box<dyn FrameConsumer> {
            Box::new(BackboneConsumer {
                model: model.clone(),
                sampler: ClipSampler::new(&model.spec.input, self.samples_per_s),
                embeddings: Vec::new(),
            })
        });
        backbone_consumers
            .chain(self.imports.clone().map(|imports| -> Box<dyn FrameConsumer> { Box::new(ImportConsumer(imports)) }))
            .collect()
    }
}

fn load_specs(job: &Job) -> Result<Vec<BackboneSpec>> {
    let mut specs: Vec<BackboneSpec> = Vec::new();
    for name in &job.features.models {
        let spec = BackboneSpec::open(name, job.features.size)?;
        ensure!(specs.iter().all(|other| other.label != spec.label), "features.models lists `{name}` twice");
        specs.push(spec);
    }
    specs.sort_by(|left, right| left.label.cmp(&right.label));
    Ok(specs)
}

struct BackboneConsumer {
    model: Arc<BackboneRunner>,
    sampler: ClipSampler,
    embeddings: Vec<(f64, PendingResult<Vec<f32>>)>,
}

impl BackboneConsumer {
    fn submit_samples(&mut self, samples: Vec<ClipSample>) {
        self.embeddings.extend(samples.into_iter().map(|sample| (sample.time_s, self.model.runner.submit(sample))));
    }
}

impl FrameConsumer for BackboneConsumer {
    fn sampling_spec(&self) -> Option<SamplingSpec> {
        Some(self.sampler.sampling_spec())
    }

    fn push_image(&mut self, image: RgbImage) -> Result<()> {
        let samples = self.sampler.push(image);
        self.submit_samples(samples);
        Ok(())
    }

    fn start_continuation(&mut self) {
        self.sampler.start_continuation();
    }

    fn append_range(&mut self, next: Box<dyn FrameConsumer>) -> Result<()> {
        let next = super::downcast_consumer::<Self>(next)?;
        let samples = self.sampler.append_range(next.sampler);
        self.submit_samples(samples);
        self.embeddings.extend(next.embeddings);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let samples = self.sampler.finish();
        self.submit_samples(samples);
        Ok(())
    }

    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        for (time_s, vector) in self.embeddings {
            rows.features.push(Feature { time_s, embedding: vector.wait()?, model: self.model.spec.label.clone() });
        }
        rows.features.sort_by(|left, right| left.time_s.total_cmp(&right.time_s));
        Ok(())
    }
}

struct ImportConsumer(Arc<ImportedFeatures>);

impl FrameConsumer for ImportConsumer {
    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        self.0.merge_into(&rows.video_id, &mut rows.features)
    }
}
