//! Trains the break detector on the stored rows of labeled videos.
//!
//! The linear probe has enough weights to overfit a small dataset. The segment model is therefore trained on
//! out-of-fold probe scores.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use tch::nn::{Init, VarStore};
use tch::{Device, Kind as Type, Reduction, Tensor};

use super::labels::{self, ConfusionMatrix, DetectionMetrics, LabeledSources, PARTITION_NAMES, SourceKind};
use super::samples::{LogisticSample, TrainingSamples};
use super::splice::{LabeledRecording, splice_recordings};
use crate::analysis::breaks::features::BreakFeatures;
use crate::analysis::breaks::{
    BreakDetector, BreakDetectorConfig, CHECKPOINT_KIND, EMBEDDING_KEY_PREFIX, LOGISTIC_MODELS, MAX_Z_SCORE,
};
use crate::job::Stage;
use crate::lake::Snapshot;
use crate::lake::rows::{Frame, Shot, Signal, TextLine, VideoRows};
use crate::lake::table::Row;
use crate::train::trainer::{
    self, OutputOptions, TrainableModel, TrainingConfig, TrainingRun, TrainingSet, ValidationMetrics,
};

/// Approximate number of advert airings in the synthetic recordings of a partition. Each advert airs at least once.
const TARGET_AIRING_COUNT: usize = 120;
/// Weight of each logistic model's L2 penalty, relative to its mean loss.
const L2_WEIGHTS: [f64; 3] = [0.01, 0.002, 0.02];
/// Each epoch is one full-batch step.
const EPOCH_COUNT: usize = 400;
const LEARNING_RATE: f64 = 0.05;

/// The inputs of a break detector training run.
pub struct DetectorTraining {
    /// The lakes.
    pub sources: LabeledSources,
    /// A table that assigns each video to a partition. There is no model selection, so validation videos train too.
    pub split_file: Option<PathBuf>,
    /// Directory of the model that produced the lakes' frame embeddings, if it is not a hub name.
    pub frames_model: Option<String>,
    /// Seed for splicing the synthetic recordings.
    pub seed: u64,
    /// The checkpoint directory.
    pub output: OutputOptions,
    /// The device that embeds the prompts. The logistic models train on the CPU.
    pub device: Device,
}

struct LabeledVideo {
    kind: SourceKind,
    recording: LabeledRecording,
}

fn has_stage(rows: &VideoRows, stage: Stage) -> bool {
    rows.video.stages.split(' ').any(|pair| pair.split('=').next() == Some(stage.name()))
}

/// Calls `visit` with each real recording, and with synthetic recordings spliced from the adverts and programmes.
fn for_each_recording(
    videos: &[LabeledVideo],
    seed: u64,
    mut visit: impl FnMut(&LabeledRecording) -> Result<()>,
) -> Result<()> {
    let select_recordings =
        |kind: SourceKind| videos.iter().filter(move |video| video.kind == kind).map(|video| &video.recording);
    let [adverts, programmes] = [SourceKind::Advert, SourceKind::Programme]
        .map(|kind| Vec::from_iter(select_recordings(kind).map(|recording| &recording.rows)));
    let can_splice = !adverts.is_empty() && !programmes.is_empty();
    videos
        .iter()
        .filter(|video| video.kind == SourceKind::Recording || !can_splice)
        .try_for_each(|video| visit(&video.recording))?;
    splice_recordings(&adverts, &programmes, TARGET_AIRING_COUNT.div_ceil(adverts.len().max(1)), seed)
        .try_for_each(|recording| visit(&recording))
}

impl DetectorTraining {
    /// Trains the detector, then evaluates it on the training and test videos.
    pub fn run(&self) -> Result<BTreeMap<&'static str, DetectionMetrics>> {
        let [train, test] = self.read_videos()?;
        let iter_video_rows = || train.iter().chain(&test).map(|video| &video.recording.rows);
        let models: BTreeSet<_> = iter_video_rows().filter_map(|rows| Some(&rows.frames.first()?.model)).collect();
        let config = match Vec::from_iter(models)[..] {
            [model] => BreakDetectorConfig::new(model.clone()),
            [] => bail!("the lakes have no frames: index them with `frames` enabled"),
            [first, second, ..] => {
                bail!("the lakes mix frame embeddings of {first} and {second}: index them with the same job")
            }
        };
        let has_ocr = iter_video_rows().all(|rows| has_stage(rows, Stage::Ocr));
        let embeddings = config
            .prompts
            .compute_embeddings(self.frames_model.as_ref().unwrap_or(&config.frames_model), self.device)?;
        // Embeddings are stored as f16. Rounding now makes training and inference use identical values.
        let embeddings: BTreeMap<_, _> = embeddings
            .into_iter()
            .map(|(name, tensor)| (name, tensor.to_kind(Type::Half).to_kind(Type::Float)))
            .collect();

        let mut training_samples = TrainingSamples::default();
        for LabeledVideo { recording, .. } in &train {
            training_samples.add_segments(recording, &BreakFeatures::new(&recording.rows, &embeddings, has_ocr)?);
        }
        for_each_recording(&train, self.seed, |recording| {
            training_samples.add_cuts(recording, &BreakFeatures::new(&recording.rows, &embeddings, has_ocr)?)
        })?;
        let (samples, probe) = training_samples.finish()?;
        let samples_hash = blake3::hash(&bincode::serialize(&samples)?).to_string();
        let mut constants = Vec::from_iter(
            embeddings
                .iter()
                .map(|(name, tensor)| (format!("{EMBEDDING_KEY_PREFIX}{name}"), tensor.to_kind(Type::Half))),
        );
        constants.push((format!("{EMBEDDING_KEY_PREFIX}probe"), probe));
        let count_videos = |kind: SourceKind| train.iter().filter(|video| video.kind == kind).count();
        let run = TrainingRun {
            output: self.output.clone(),
            kind: CHECKPOINT_KIND,
            metric: "accuracy",
            model_config: serde_json::to_value(&config)?,
            provenance: serde_json::json!({
                "adverts": count_videos(SourceKind::Advert),
                "programmes": count_videos(SourceKind::Programme),
                "recordings": count_videos(SourceKind::Recording),
                "examples": samples_hash,
            }),
            config: TrainingConfig::with_adam(EPOCH_COUNT, 1, self.seed, vec![LEARNING_RATE], 0.0),
        };
        let detector = BreakDetector::from_checkpoint(
            &trainer::train_model(&run, &FullBatch, &DetectorModel::new(&samples, constants))?,
            has_ocr,
        )?;
        let partitions = [(PARTITION_NAMES[0], &train), (PARTITION_NAMES[2], &test)]
            .into_iter()
            .filter(|(_, videos)| !videos.is_empty());
        partitions.map(|(partition, videos)| Ok((partition, self.evaluate_detector(&detector, videos)?))).collect()
    }

    /// Returns the training videos and the test videos.
    fn read_videos(&self) -> Result<[Vec<LabeledVideo>; 2]> {
        let mut videos = Vec::new();
        for (kind, lake) in self.sources.iter() {
            let (snapshot, previous_count) = (Snapshot::open(lake)?, videos.len());
            let tables = [Shot::TABLE, Frame::TABLE, Signal::TABLE, TextLine::TABLE];
            for video in snapshot.load_videos(snapshot.list_video_ids()?, &tables) {
                let (id, rows) = video?;
                if !rows.shots.is_empty() {
                    let breaks = self.sources.read_breaks(kind, &id, &rows.video.uri, rows.video.fps)?;
                    videos.push((
                        id,
                        LabeledVideo { kind, recording: LabeledRecording { rows, breaks, splice_times: None } },
                    ));
                }
            }
            ensure!(videos.len() > previous_count, "{lake} contains no file with a video stream");
        }
        let ids: Vec<_> = videos.iter().map(|(id, video)| (video.kind, id.as_str())).collect();
        let partitions = labels::assign_partitions(&ids, self.split_file.as_deref(), self.seed)?;
        let mut split = [Vec::new(), Vec::new()];
        for ((_, video), partition) in videos.into_iter().zip(partitions) {
            if let Some(partition) = partition {
                split[usize::from(PARTITION_NAMES[partition] == "test")].push(video);
            }
        }
        Ok(split)
    }

    /// Computes time-weighted metrics of `detector` on `videos`, sampled every 0.1 s.
    fn evaluate_detector(&self, detector: &BreakDetector, videos: &[LabeledVideo]) -> Result<DetectionMetrics> {
        let mut confusion = ConfusionMatrix::default();
        for_each_recording(videos, !self.seed, |recording| {
            let predicted: Vec<_> =
                detector.detect_breaks(&recording.rows)?.0.iter().map(|row| (row.start_s, row.end_s)).collect();
            for time_s in (0..(10.0 * recording.rows.video.duration_s) as usize).map(|tick| (tick as f64 + 0.5) / 10.0)
            {
                confusion.add(labels::is_advert(&recording.breaks, time_s), labels::is_advert(&predicted, time_s), 0.1);
            }
            Ok(())
        })?;
        Ok(confusion.compute_metrics())
    }
}

/// A placeholder training set: every step uses all samples, which [`DetectorModel`] holds.
struct FullBatch;

impl TrainingSet for FullBatch {
    type Batch = ();

    fn example_count(&self) -> usize {
        1
    }

    fn load_batch(&self, _indices: &[usize], _rng: &mut Rng) -> Result<()> {
        Ok(())
    }
}

/// The variables and standardized samples of one logistic model.
struct LogisticObjective {
    weight: Tensor,
    bias: Tensor,
    features: Tensor,
    targets: Tensor,
    sample_weights: Tensor,
}

struct DetectorModel {
    variables: VarStore,
    objectives: Vec<LogisticObjective>,
    constants: Vec<(String, Tensor)>,
}

impl DetectorModel {
    fn new(samples: &[Vec<LogisticSample>; 3], mut constants: Vec<(String, Tensor)>) -> Self {
        let (variables, mut objectives) = (VarStore::new(Device::Cpu), Vec::new());
        for ((name, feature_names), samples) in LOGISTIC_MODELS.into_iter().zip(samples) {
            let collect_column = |get_value: fn(&LogisticSample) -> f32| {
                Tensor::from_slice(&samples.iter().map(get_value).collect::<Vec<_>>())
            };
            let features = Tensor::from_slice2(&samples.iter().map(|sample| &sample.features).collect::<Vec<_>>());
            let mean = features.nanmean(0, false, None).nan_to_num(0.0, None, None);
            let std =
                (&features - &mean).square().nanmean(0, false, None).sqrt().nan_to_num(0.0, None, None).clamp_min(1e-3);
            let (path, sample_weights, max_z_score) =
                (variables.root() / name, collect_column(|sample| sample.weight), f64::from(MAX_Z_SCORE));
            objectives.push(LogisticObjective {
                weight: path.var("weight", &[feature_names.len() as i64], Init::Const(0.0)),
                bias: path.var("bias", &[1], Init::Const(0.0)),
                features: ((features - &mean) / &std).clamp(-max_z_score, max_z_score).nan_to_num(0.0, None, None),
                targets: collect_column(|sample| sample.target.into()),
                sample_weights: &sample_weights / sample_weights.sum(None),
            });
            constants.extend([(format!("{name}.mean"), mean), (format!("{name}.spread"), std)]);
        }
        Self { variables, objectives, constants }
    }
}

impl TrainableModel<()> for DetectorModel {
    fn variables(&self) -> &VarStore {
        &self.variables
    }

    fn compute_loss(&self, (): ()) -> Result<Tensor> {
        let compute_objective =
            |(LogisticObjective { weight, bias, features, targets, sample_weights }, l2_weight): (
                &LogisticObjective,
                f64,
            )| {
                (features.mv(weight) + bias).binary_cross_entropy_with_logits(
                    targets,
                    Some(sample_weights),
                    None,
                    Reduction::Sum,
                ) + weight.square().sum(None) * l2_weight
            };
        Ok(self.objectives.iter().zip(L2_WEIGHTS).map(compute_objective).sum())
    }

    fn validate(&self) -> Result<Option<ValidationMetrics>> {
        Ok(None)
    }

    fn constant_tensors(&self) -> Vec<(String, Tensor)> {
        self.constants.iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
    }
}
