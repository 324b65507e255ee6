//! Fine-tunes a backbone on the labels of scenes.
//!
//! Each video is decoded once. A few samples per scene are stored on disk as JPEG, and each epoch draws one of them.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use fastrand::Rng;
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;
use serde_bytes::ByteBuf;
use serde_json::json;
use tch::nn::{self, VarStore};
use tch::{Device, Tensor};

use super::dataset::{AnnotatedDataset, encode_multi_hot};
use super::options::BackboneOptions;
use super::trainer::{
    self, OutputOptions, TrainableModel, TrainingConfig, TrainingRun, TrainingSet, ValidationMetrics,
};
use crate::extract::backbones::sampler::{ClipSample, ClipSampler};
use crate::extract::scan::{DecodeEvent, DecodeRequest, DecoderPool};
use crate::formats::spool::Spool;
use crate::lake::rows::Scene;
use crate::models::structuring::backbone::{
    Backbone, BackboneInput, BackboneSpec, CHECKPOINT_KIND, FineTunedBackboneConfig,
};
use crate::models::structuring::checkpoint::Checkpoint;
use crate::models::structuring::parameters::LoadMode;
use crate::models::structuring::tagger::CLASSIFIER_GROUP;

/// Rate of the candidate samples from which each scene's samples are selected.
const CANDIDATES_PER_S: f64 = 4.0;
const JPEG_QUALITY: u8 = 90;

struct SceneImageDataset<'a> {
    /// The JPEG images of each sample.
    samples: Spool<Vec<ByteBuf>>,
    /// For each scene, its range in `samples` and its label indices.
    scenes: Vec<(Range<usize>, &'a Vec<usize>)>,
    input: &'a BackboneInput,
    label_count: usize,
}

impl<'a> SceneImageDataset<'a> {
    fn prepare(
        dataset: &'a AnnotatedDataset,
        ids: &[String],
        input: &'a BackboneInput,
        samples_per_scene: usize,
        directory: &Path,
    ) -> Result<Self> {
        let mut scene_images =
            Self { samples: Spool::new(directory)?, scenes: Vec::new(), input, label_count: dataset.labels.len() };
        let decoders = DecoderPool::default();
        dataset.process_video_files(
            ids,
            |id, file| sample_scenes(&decoders, file, &dataset.get_ground_truth(id).scenes, input, samples_per_scene),
            |id, scenes| {
                for (samples, labels) in scenes.into_iter().zip(&dataset.get_ground_truth(id).labels) {
                    let first_index = scene_images.samples.len();
                    samples.iter().try_for_each(|images| scene_images.samples.push(images))?;
                    scene_images.scenes.push((first_index..scene_images.samples.len(), labels));
                }
                Ok(())
            },
        )?;
        Ok(scene_images)
    }

    fn decode_samples(&self, samples: impl Iterator<Item = usize>) -> Result<Tensor> {
        let mut rgb = Vec::new();
        for jpeg in self.samples.get_many(samples)?.into_iter().flatten() {
            rgb.append(&mut image::load_from_memory(&jpeg)?.into_rgb8().into_raw());
        }
        Ok(self.input.create_pixel_tensor(&rgb))
    }
}

/// Returns `sample_count` evenly spaced samples per scene. Each is the last candidate at or before its target time.
fn sample_scenes(
    decoders: &DecoderPool,
    file: &Path,
    scenes: &[Scene],
    input: &BackboneInput,
    sample_count: usize,
) -> Result<Vec<Vec<Vec<ByteBuf>>>> {
    let compute_target_time = |scene: &Scene, sample_index: usize| {
        scene.start_s + (scene.end_s - scene.start_s) * (sample_index as f64 + 0.5) / sample_count as f64
    };
    let mut target_times = scenes
        .iter()
        .enumerate()
        .flat_map(|(scene_index, scene)| {
            (0..sample_count).map(move |sample_index| (scene_index, compute_target_time(scene, sample_index)))
        })
        .peekable();
    let (mut scene_samples, mut previous) = (vec![Vec::new(); scenes.len()], None::<ClipSample>);
    let mut push_candidate = |next: Option<ClipSample>| {
        let next_time_s = next.as_ref().map_or(f64::INFINITY, |next| next.time_s);
        while let Some((scene_index, _)) = target_times.next_if(|(_, time_s)| *time_s < next_time_s) {
            // Prefer the next candidate to one from before the scene's start.
            let in_scene = previous.as_ref().filter(|previous| previous.time_s >= scenes[scene_index].start_s);
            let sample = in_scene.or(next.as_ref()).or(previous.as_ref()).context("the file has no video frames")?;
            let jpegs = sample.images.iter().map(|image| {
                let (mut jpeg, size) = (Vec::new(), input.size as u32);
                JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY).encode(
                    &image.rgb,
                    size,
                    size,
                    ExtendedColorType::Rgb8,
                )?;
                Ok(ByteBuf::from(jpeg))
            });
            scene_samples[scene_index].push(jpegs.collect::<Result<_>>()?);
        }
        previous = next;
        anyhow::Ok(())
    };
    let mut sampler = ClipSampler::new(input, CANDIDATES_PER_S);
    let request = DecodeRequest {
        sampling_specs: vec![sampler.sampling_spec()],
        needs_audio: false,
        shots: Default::default(),
        limits: Default::default(),
    };
    decoders.decode_file(file, &request, &AtomicBool::new(false), &mut |event| match event {
        DecodeEvent::Image(_, image) => sampler.push(image).into_iter().map(Some).try_for_each(&mut push_candidate),
        _ => Ok(()),
    })?;
    sampler.finish().into_iter().map(Some).chain([None]).try_for_each(push_candidate)?;
    Ok(scene_samples)
}

impl TrainingSet for SceneImageDataset<'_> {
    type Batch = (Tensor, Tensor);

    fn example_count(&self) -> usize {
        self.scenes.len()
    }

    fn load_batch(&self, indices: &[usize], rng: &mut Rng) -> Result<Self::Batch> {
        let scenes = indices.iter().map(|&index| &self.scenes[index]);
        let pixels = self.decode_samples(scenes.clone().map(|(samples, _)| rng.usize(samples.clone())))?;
        Ok((pixels, encode_multi_hot(scenes.map(|(_, labels)| *labels), self.label_count)))
    }
}

struct BackboneModel<'a> {
    variables: VarStore,
    backbone: Backbone,
    classifier: nn::Linear,
    options: &'a BackboneOptions,
    dataset: &'a AnnotatedDataset,
    validation: SceneImageDataset<'a>,
}

impl BackboneModel<'_> {
    fn compute_logits(&self, pixels: &Tensor) -> Result<Tensor> {
        // Feature magnitudes differ 100-fold between architectures; normalizing lets them share a learning rate.
        let features = self.backbone.compute_features(pixels)?.layer_norm::<Tensor>(
            [self.backbone.feature_dim()],
            None,
            None,
            1e-8,
            false,
        );
        Ok(features.apply(&self.classifier))
    }
}

impl TrainableModel<(Tensor, Tensor)> for BackboneModel<'_> {
    fn variables(&self) -> &VarStore {
        &self.variables
    }

    fn compute_loss(&self, (pixels, targets): (Tensor, Tensor)) -> Result<Tensor> {
        Ok(self.options.loss.compute_batch_mean(&self.compute_logits(&pixels)?, &targets.to(self.variables.device())))
    }

    fn validate(&self) -> Result<Option<ValidationMetrics>> {
        let logits = self.validation.scenes.chunks(self.options.batch_size).map(|scenes| {
            let center_indices = scenes.iter().map(|(samples, _)| samples.start.midpoint(samples.end));
            Ok(self.compute_logits(&self.validation.decode_samples(center_indices)?)?.to(Device::Cpu))
        });
        self.dataset.validate_tags(&logits.collect::<Result<Vec<_>>>()?, self.options.loss)
    }
}

/// Fine-tunes the backbone `model`. The resulting checkpoint can be listed in `[features]`.
pub fn train_backbone(
    dataset: &AnnotatedDataset,
    model: &str,
    options: &BackboneOptions,
    seed: u64,
    output: OutputOptions,
) -> Result<Checkpoint> {
    options.validate()?;
    let spec = BackboneSpec::open(model, options.image_size)?;
    trainer::set_torch_seed(seed);
    let variables = VarStore::new(dataset.devices.primary_device());
    let backbone = spec.load(LoadMode::for_training(variables.root()))?;
    let prepare_partition =
        |ids| SceneImageDataset::prepare(dataset, ids, &spec.input, options.samples_per_scene, &output.directory);
    let (scenes, validation) =
        (prepare_partition(&dataset.split.train)?, prepare_partition(&dataset.split.validation)?);

    let zero_init = nn::LinearConfig { ws_init: nn::Init::Const(0.0), ..Default::default() };
    let path = variables.root().set_group(CLASSIFIER_GROUP) / "classifier";
    let mut classifier = nn::linear(path, backbone.feature_dim(), dataset.labels.len() as i64, zero_init);
    tch::no_grad(|| classifier.bs.iter_mut().for_each(|bias| bias.copy_(&dataset.compute_prior_logits())));
    let BackboneOptions { epoch_count, batch_size, learning_rate, classifier_learning_rate, ema_decay, loss, .. } =
        *options;
    let examples = [scenes.samples.content_hash(), validation.samples.content_hash()];
    let learning_rates = vec![learning_rate, classifier_learning_rate];
    let run = TrainingRun {
        output,
        kind: CHECKPOINT_KIND,
        metric: "mAP",
        model_config: serde_json::to_value(FineTunedBackboneConfig {
            input: spec.input.clone(),
            labels: dataset.labels.clone(),
        })?,
        provenance: dataset
            .add_provenance(json!({ "loss": loss, "examples": examples, "pretrained": spec.fingerprint })),
        config: TrainingConfig::with_adam(epoch_count, batch_size, seed, learning_rates, ema_decay),
    };
    trainer::train_model(
        &run,
        &scenes,
        &BackboneModel { variables, backbone, classifier, options, dataset, validation },
    )
}
