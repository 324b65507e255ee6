//! Trains the scene segmenter.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tch::nn::VarStore;
use tch::{Device, Tensor};

use super::dataset::AnnotatedDataset;
use super::options::SegmenterOptions;
use super::trainer::{
    self, OutputOptions, TrainableModel, TrainingConfig, TrainingRun, TrainingSet, ValidationMetrics,
};
use crate::analysis::boundaries::build_scenes;
use crate::analysis::trained::segmenter::{CHECKPOINT_KIND, SegmenterConfig, TimeGrid};
use crate::formats::spool::Spool;
use crate::lake::rows::{Scene, Shot};
use crate::lake::table::Row;
use crate::models::structuring::backbone::SLOWFAST;
use crate::models::structuring::checkpoint::Checkpoint;
use crate::models::structuring::serde_f32;
use crate::models::structuring::standardizer::RunningMoments;
use crate::models::structuring::tcn::{StepSequence, Tcn, TcnBatch, TcnConfig};

/// Returns `step_count` targets: 1 at the first and last step of each scene, otherwise 0.
pub fn compute_targets(grid: &TimeGrid, scenes: &[Scene], step_count: usize) -> Vec<f32> {
    let mut targets = vec![0.0; step_count];
    for scene in scenes {
        let (first, end) = (grid.time_to_step(scene.start_s), grid.time_to_step(scene.end_s).min(step_count));
        if first < end {
            (targets[first], targets[end - 1]) = (1.0, 1.0);
        }
    }
    targets
}

#[derive(Serialize, Deserialize)]
struct LabeledSequence {
    steps: StepSequence,
    #[serde(with = "serde_f32")]
    targets: Vec<f32>,
}

struct SequenceDataset<'a> {
    spool: Spool<LabeledSequence>,
    config: &'a SegmenterConfig,
    device: Device,
}

impl SequenceDataset<'_> {
    fn collate_batch(&self, videos: &[LabeledSequence]) -> (TcnBatch, Tensor) {
        let targets: Vec<_> = videos.iter().map(|video| &video.targets[..]).collect();
        let batch = TcnBatch::new(videos.iter().map(|video| &video.steps), &self.config.architecture, self.device);
        (batch, Tensor::from_slice(&targets.concat()).to(self.device))
    }
}

impl TrainingSet for SequenceDataset<'_> {
    type Batch = (TcnBatch, Tensor);

    fn example_count(&self) -> usize {
        self.spool.len()
    }

    fn load_batch(&self, indices: &[usize], rng: &mut Rng) -> Result<Self::Batch> {
        let videos = self.spool.get_many(indices.iter().copied())?;
        let (mut batch, targets) = self.collate_batch(&videos);
        if self.config.grid.uses_similarity {
            // Mask the features of half of the videos, so that the model relies on the auxiliary features.
            let feature_mask =
                videos.iter().flat_map(|video| std::iter::repeat_n(f32::from(rng.bool()), video.targets.len()));
            batch.feature_mask = Some(Tensor::from_slice(&feature_mask.collect::<Vec<_>>()).to(self.device));
        }
        Ok((batch, targets))
    }
}

/// A validation video's id, its duration in seconds, and the result of [`TimeGrid::compute_step_starts`].
type ValidationVideo = (String, f64, Vec<(f64, bool)>);

struct SegmenterModel<'a> {
    variables: VarStore,
    tcn: Tcn,
    options: &'a SegmenterOptions,
    dataset: &'a AnnotatedDataset,
    validation: SequenceDataset<'a>,
    validation_videos: Vec<ValidationVideo>,
}

impl TrainableModel<(TcnBatch, Tensor)> for SegmenterModel<'_> {
    fn variables(&self) -> &VarStore {
        &self.variables
    }

    fn compute_loss(&self, (batch, targets): (TcnBatch, Tensor)) -> Result<Tensor> {
        Ok(self.options.loss.compute_elementwise(&self.tcn.compute_logits(&batch, true), &targets).mean(None))
    }

    fn validate(&self) -> Result<Option<ValidationMetrics>> {
        let (mut scores, mut loss) = (Vec::new(), 0.0);
        for videos in self.validation.spool.iter_batches(self.options.batch_size) {
            let (batch, targets) = self.validation.collate_batch(&videos?);
            let logits = self.tcn.compute_logits(&batch, false);
            loss += f64::try_from(self.options.loss.compute_elementwise(&logits, &targets).sum(None))?;
            scores.extend(Vec::<f32>::try_from(logits.sigmoid())?);
        }
        let (mut scorer, mut remaining_scores) = (self.dataset.create_scorer(), &scores[..]);
        for (id, end_s, starts) in &self.validation_videos {
            let boundaries = self.validation.config.grid.decode_boundaries(starts, &remaining_scores[..starts.len()]);
            scorer.add_video(id, &build_scenes(*end_s, &boundaries, 0.5), &[]);
            remaining_scores = &remaining_scores[starts.len()..];
        }
        let loss = loss / scores.len() as f64;
        Ok((!scores.is_empty()).then(|| ValidationMetrics {
            score: scorer.compute_metrics().f1,
            loss,
            ..ValidationMetrics::default()
        }))
    }
}

/// Trains a segmenter on the feature source named `features`.
pub fn train_segmenter(
    dataset: &AnnotatedDataset,
    features: &str,
    options: &SegmenterOptions,
    seed: u64,
    output: OutputOptions,
) -> Result<Checkpoint> {
    options.validate()?;
    let (features, device) = (dataset.find_feature_source(features)?, dataset.devices.primary_device());
    ensure!(
        !features.model.starts_with(&format!("{SLOWFAST}@")),
        "SlowFast features are for tagging only: their temporal resolution is too low to locate scene boundaries"
    );
    let grid = TimeGrid {
        steps_per_s: options.steps_per_s,
        uses_cuts: !options.no_cuts,
        uses_similarity: !options.no_similarity,
    };
    let (feature_dim, auxiliary_dim) = (features.embedding_dim, grid.auxiliary_dim());
    let architecture = TcnConfig {
        feature_dim: feature_dim as i64,
        auxiliary_dim: auxiliary_dim as i64,
        channel_count: options.channel_count as i64,
        dropout: options.dropout,
    };
    let config = SegmenterConfig { features, grid, architecture };

    let (mut feature_moments, mut auxiliary_moments, mut validation_videos) =
        (RunningMoments::new(feature_dim), RunningMoments::new(auxiliary_dim), Vec::new());
    let mut prepare_partition = |ids: &[String], is_training: bool| {
        let mut spool = Spool::new(&output.directory)?;
        for video in dataset.read_videos(ids, &[Shot::TABLE, &config.features.table]) {
            let (id, rows) = video?;
            let steps = config.build_sequence(&rows)?;
            if is_training {
                feature_moments.add_vectors(&steps.features);
                auxiliary_moments.add_vectors(&steps.auxiliary_features);
            } else {
                validation_videos.push((id.clone(), rows.video.duration_s, grid.compute_step_starts(&rows)));
            }
            spool.push(&LabeledSequence {
                targets: compute_targets(&grid, &dataset.get_ground_truth(&id).scenes, steps.feature_indices.len()),
                steps,
            })?;
        }
        anyhow::Ok(SequenceDataset { spool, config: &config, device })
    };
    let (videos, validation) =
        (prepare_partition(&dataset.split.train, true)?, prepare_partition(&dataset.split.validation, false)?);

    trainer::set_torch_seed(seed);
    let variables = VarStore::new(device);
    let mut tcn = Tcn::new(&variables.root(), &config.architecture);
    tcn.feature_standardizer.fit(&feature_moments);
    if grid.uses_similarity {
        // Adam's step size is the same for every weight, so hundreds of features would dominate the few auxiliary ones.
        tcn.feature_standardizer.scale_output(auxiliary_dim as f64 / feature_dim as f64);
    }
    tcn.auxiliary_standardizer.fit(&auxiliary_moments);
    let SegmenterOptions { epoch_count, batch_size, learning_rate, ema_decay, loss, .. } = *options;
    let epoch_count = epoch_count
        .unwrap_or_else(|| SegmenterOptions::MIN_SCHEDULE.compute_epoch_count(videos.example_count(), batch_size));
    let run = TrainingRun {
        output,
        kind: CHECKPOINT_KIND,
        metric: "F1",
        model_config: serde_json::to_value(&config)?,
        provenance: dataset.add_provenance(
            json!({ "loss": loss, "examples": [videos.spool.content_hash(), validation.spool.content_hash()] }),
        ),
        config: TrainingConfig::with_adam(epoch_count, batch_size, seed, vec![learning_rate], ema_decay),
    };
    trainer::train_model(
        &run,
        &videos,
        &SegmenterModel { variables, tcn, options, dataset, validation, validation_videos },
    )
}
