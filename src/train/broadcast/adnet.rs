//! Trains Ad-Net on the shots of labeled videos. All shots of a video are in the same partition.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tch::nn::VarStore;
use tch::{Device, Reduction, Tensor};

use super::labels::{self, ConfusionMatrix, DetectionMetrics, LabeledSources, SourceKind};
use crate::corpus::{CorpusEntry, list_media};
use crate::extract::scan::{DecodeEvent, DecodeRequest, DecoderPool};
use crate::extract::signals::{ShotSegment, ShotSegmenter};
use crate::formats::spool::Spool;
use crate::models::adnet::{AdNet, AdNetConfig, AdNetLogits, AdNetStreams, CHECKPOINT_KIND, ShotInput};
use crate::train::trainer::{
    self, OutputOptions, TrainableModel, TrainingConfig, TrainingRun, TrainingSet, ValidationMetrics,
};

/// The category index of a shot without a category, which the loss ignores.
const NO_CATEGORY: i64 = -1;

/// The inputs and hyperparameters of an Ad-Net training run.
pub struct AdnetTraining {
    /// The videos. An advert's category is the name of its top-level directory.
    pub sources: LabeledSources,
    /// A table that assigns each video to a partition.
    pub split_file: Option<PathBuf>,
    /// The model's input streams.
    pub streams: AdNetStreams,
    /// Weight of the category loss.
    pub category_weight: f64,
    /// Weight of the L2 penalty on each stream's dense layer.
    pub l2_weight: f64,
    /// The optimizer and schedule.
    pub config: TrainingConfig,
    /// The checkpoint directory.
    pub output: OutputOptions,
    /// The training device.
    pub device: Device,
}

/// Per-shot metrics on one partition.
#[derive(Clone, Debug, Serialize)]
pub struct AdnetMetrics {
    /// Metrics of the detection head.
    #[serde(flatten)]
    pub detection: DetectionMetrics,
    /// Mean of the per-class accuracies, which is insensitive to class imbalance.
    pub balanced_accuracy: f64,
    /// Accuracy of the category head on the shots that have a category.
    pub category_accuracy: Option<f64>,
    /// Mean detection loss.
    pub loss: f64,
}

#[derive(Serialize, Deserialize)]
struct LabeledShot {
    input: ShotInput,
    is_advert: bool,
    category_index: i64,
}

impl TrainingSet for Spool<LabeledShot> {
    type Batch = Vec<LabeledShot>;

    fn example_count(&self) -> usize {
        self.len()
    }

    fn load_batch(&self, indices: &[usize], _rng: &mut Rng) -> Result<Self::Batch> {
        self.get_many(indices.iter().copied())
    }
}

struct AdnetModel<'a> {
    training: &'a AdnetTraining,
    variables: VarStore,
    adnet: AdNet,
    validation: &'a Spool<LabeledShot>,
    /// Loss weights of the programme and advert classes, inversely proportional to their frequencies.
    class_weights: Tensor,
}

impl AdnetModel<'_> {
    /// Returns the logits, the class targets and the category targets of `batch`.
    fn forward_batch(&self, batch: &[LabeledShot], training: bool) -> (AdNetLogits, Tensor, Tensor) {
        let collect_targets = |get_target: fn(&LabeledShot) -> i64| {
            Tensor::from_slice(&batch.iter().map(get_target).collect::<Vec<_>>()).to(self.training.device)
        };
        let logits = self.adnet.forward(&batch.iter().map(|shot| &shot.input).collect::<Vec<_>>(), training);
        (logits, collect_targets(|shot| shot.is_advert.into()), collect_targets(|shot| shot.category_index))
    }

    fn evaluate_shots(&self, shots: &Spool<LabeledShot>) -> Result<Option<AdnetMetrics>> {
        let _no_grad = tch::no_grad_guard();
        let (mut confusion, mut loss, mut category_matches) = (ConfusionMatrix::default(), 0.0, Vec::new());
        let predict_classes = |logits: &Tensor| Vec::<i64>::try_from(logits.argmax(1, false).to(Device::Cpu));
        for batch in shots.iter_batches(64) {
            let batch = batch?;
            let (logits, class_targets, _) = self.forward_batch(&batch, false);
            loss += f64::try_from(logits.detection.cross_entropy_for_logits(&class_targets))? * batch.len() as f64;
            let classes = batch.iter().zip(predict_classes(&logits.detection)?);
            classes.for_each(|(shot, class)| confusion.add(shot.is_advert, class == 1, 1.0));
            let predictions =
                batch.iter().zip(logits.category.as_ref().map(predict_classes).transpose()?.unwrap_or_default());
            category_matches.extend(
                predictions
                    .filter(|(shot, _)| shot.category_index != NO_CATEGORY)
                    .map(|(shot, category_index)| shot.category_index == category_index),
            );
        }
        let correct_count = category_matches.iter().filter(|&&is_correct| is_correct).count() as f64;
        Ok((!shots.is_empty()).then(|| AdnetMetrics {
            detection: confusion.compute_metrics(),
            balanced_accuracy: confusion.balanced_accuracy(),
            category_accuracy: (!category_matches.is_empty()).then(|| correct_count / category_matches.len() as f64),
            loss: loss / shots.len() as f64,
        }))
    }
}

impl TrainableModel<Vec<LabeledShot>> for AdnetModel<'_> {
    fn variables(&self) -> &VarStore {
        &self.variables
    }

    fn compute_loss(&self, batch: Vec<LabeledShot>) -> Result<Tensor> {
        let (logits, class_targets, category_targets) = self.forward_batch(&batch, true);
        let detection_loss =
            logits.detection.cross_entropy_loss(&class_targets, Some(&self.class_weights), Reduction::Sum, -1, 0.0);
        let mut loss = detection_loss / batch.len() as f64 + self.adnet.compute_l2_penalty() * self.training.l2_weight;
        if let Some(category_logits) = logits.category {
            let loss_sum =
                category_logits.cross_entropy_loss::<Tensor>(&category_targets, None, Reduction::Sum, NO_CATEGORY, 0.0);
            let labeled_count = batch.iter().filter(|shot| shot.category_index != NO_CATEGORY).count().max(1);
            loss += loss_sum * (self.training.category_weight / labeled_count as f64);
        }
        Ok(loss)
    }

    fn validate(&self) -> Result<Option<ValidationMetrics>> {
        Ok(self.evaluate_shots(self.validation)?.map(|result| {
            let mut metrics = result.detection.named_values();
            metrics.extend(result.category_accuracy.map(|accuracy| ("category_accuracy".into(), accuracy)));
            ValidationMetrics { score: result.balanced_accuracy, loss: result.loss, extra_metrics: metrics }
        }))
    }
}

fn parse_category(kind: SourceKind, item: &CorpusEntry) -> Option<&str> {
    item.id.split_once('/').filter(|_| kind == SourceKind::Advert).map(|(directory, _)| directory)
}

/// Decodes `item`, appends each shot's midpoint and model input to `shots`, and returns the frame rate.
fn extract_shots(decoders: &DecoderPool, item: &CorpusEntry, shots: &mut Spool<(f64, ShotInput)>) -> Result<f64> {
    let request = DecodeRequest {
        sampling_specs: vec![ShotSegmenter::SAMPLING_SPEC],
        needs_audio: true,
        shots: Default::default(),
        limits: Default::default(),
    };
    let mut cutter = ShotSegmenter::default();
    let mut flush_shots = |cutter: &mut ShotSegmenter, is_end_of_stream: bool| {
        let mut ready = std::iter::from_fn(|| cutter.pop_segment(is_end_of_stream));
        ready.try_for_each(|ShotSegment { start_s, end_s, input }| shots.push(&((start_s + end_s) / 2.0, input)))
    };
    let file = item.source.fetch_local_file(&std::env::temp_dir())?;
    let summary = decoders.decode_file(file.path(), &request, &AtomicBool::new(false), &mut |event| {
        match event {
            DecodeEvent::ShotStart(start_s) => cutter.end_segment(start_s),
            DecodeEvent::Image(_, image) => cutter.push_image(image),
            DecodeEvent::Audio(samples) => cutter.push_audio(&samples),
        }
        flush_shots(&mut cutter, false)
    })?;
    cutter.end_segment(summary.duration_s);
    flush_shots(&mut cutter, true)?;
    Ok(summary.fps)
}

impl AdnetTraining {
    /// Trains the model, then evaluates the best weights on each non-empty partition.
    pub fn run(&self) -> Result<BTreeMap<&'static str, AdnetMetrics>> {
        let mut videos = Vec::new();
        for (kind, source) in self.sources.iter() {
            let items = list_media(source)?;
            ensure!(!items.is_empty(), "{source} contains no videos");
            videos.extend(items.into_iter().map(|item| (kind, item)));
        }
        let names: BTreeSet<_> = videos.iter().filter_map(|(kind, item)| parse_category(*kind, item)).collect();
        let categories = if names.len() > 1 { names.into_iter().map(String::from).collect() } else { Vec::new() };
        let config = AdNetConfig { streams: self.streams, categories };
        let ([train, validation, test], class_counts) = self.prepare_shots(&videos, &config.categories)?;

        trainer::set_torch_seed(self.config.seed);
        let variables = VarStore::new(self.device);
        let adnet = AdNet::new(&variables.root(), &config);
        let class_weights =
            Tensor::from_slice(&class_counts.map(|count| train.len() as f32 / (2 * count) as f32)).to(self.device);
        let model = AdnetModel { training: self, variables, adnet, validation: &validation, class_weights };
        let digests = [train.content_hash(), validation.content_hash()];
        let run = TrainingRun {
            output: self.output.clone(),
            kind: CHECKPOINT_KIND,
            metric: "balanced accuracy",
            model_config: serde_json::to_value(&config)?,
            provenance: serde_json::json!({"shots": digests, "category_weight": self.category_weight, "l2": self.l2_weight}),
            config: self.config.clone(),
        };
        trainer::train_model(&run, &train, &model)?.load_into(&model.variables)?;
        let mut report = BTreeMap::new();
        for (partition, shots) in labels::PARTITION_NAMES.into_iter().zip([&train, &validation, &test]) {
            report.extend(model.evaluate_shots(shots)?.map(|metrics| (partition, metrics)));
        }
        Ok(report)
    }

    /// Returns the training, validation and test shots, and the training set's programme and advert shot counts.
    fn prepare_shots(
        &self,
        videos: &[(SourceKind, CorpusEntry)],
        categories: &[String],
    ) -> Result<([Spool<LabeledShot>; 3], [usize; 2])> {
        let ids: Vec<_> = videos.iter().map(|(kind, item)| (*kind, item.id.as_str())).collect();
        let partitions = labels::assign_partitions(&ids, self.split_file.as_deref(), self.config.seed)?;
        let videos: Vec<_> = videos
            .iter()
            .zip(partitions)
            .filter_map(|((kind, item), partition)| Some((*kind, item, partition?)))
            .collect();
        let read_breaks = |kind: SourceKind, item: &CorpusEntry, fps: f64| {
            self.sources.read_breaks(kind, &item.id, &item.source.to_string(), fps)
        };
        // Report a missing or malformed EDL file before decoding starts.
        videos.iter().try_for_each(|(kind, item, _)| read_breaks(*kind, item, 25.0).map(drop))?;

        let directory = &self.output.directory;
        let mut spools = [Spool::new(directory)?, Spool::new(directory)?, Spool::new(directory)?];
        let (decoders, mut class_counts) = (DecoderPool::default(), [0; 2]);
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        for videos in videos.chunks(4 * core_count) {
            let decode_video = |(_, item, _): &(SourceKind, &CorpusEntry, usize)| {
                let mut shots = Spool::new(directory)?;
                let fps = extract_shots(&decoders, item, &mut shots).with_context(|| item.source.to_string())?;
                anyhow::Ok((shots, fps))
            };
            let decoded = videos.par_iter().map(decode_video).collect::<Result<Vec<_>>>()?;
            for (&(kind, item, partition), (shots, fps)) in videos.iter().zip(decoded) {
                let breaks = read_breaks(kind, item, fps)?;
                let category_index =
                    categories.iter().position(|name| Some(name.as_str()) == parse_category(kind, item));
                for index in 0..shots.len() {
                    let (middle_s, input) = shots.get(index)?;
                    let is_advert = labels::is_advert(&breaks, middle_s);
                    class_counts[usize::from(is_advert)] += usize::from(partition == 0);
                    spools[partition].push(&LabeledShot {
                        input,
                        is_advert,
                        category_index: category_index.map_or(NO_CATEGORY, |index| index as i64),
                    })?;
                }
            }
        }
        let [programme_count, advert_count] = class_counts;
        ensure!(
            programme_count > 0 && advert_count > 0,
            "training requires shots of both classes, but found {advert_count} advert shots and {programme_count} programme shots"
        );
        tracing::info!("training on {advert_count} advert shots and {programme_count} programme shots");
        Ok((spools, class_counts))
    }
}
