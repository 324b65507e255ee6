//! Builds a trained segmenter's input from a video, and decodes its step scores into scene boundaries.
//!
//! Step `t` is at `t / steps_per_s` seconds. A boundary between two steps makes both of them positive targets, so its
//! score is the geometric mean of their scores.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tch::Device;
use tch::nn::VarStore;

use super::ensemble::{average_scores, format_cache_key, open_checkpoints};
use super::source::{FeatureSource, find_nearest_frame};
use crate::analysis::boundaries::{SceneBoundary, suppress_non_maxima};
use crate::analysis::similarity::{BandedSimilarityMatrix, CutSimilarity, SIMILARITY_RADII_S};
use crate::job::Job;
use crate::lake::rows::VideoRows;
use crate::models::device::SharedModel;
use crate::models::structuring::checkpoint::Checkpoint;
use crate::models::structuring::replicas::DeviceReplicas;
use crate::models::structuring::tcn::{StepSequence, Tcn, TcnBatch, TcnConfig};

/// The `kind` of its checkpoints.
pub const CHECKPOINT_KIND: &str = "segmenter";
/// A boundary snaps to a cut that is less than this many seconds away.
const SNAP_RADIUS_S: f64 = 0.5;
/// Radius of non-maximum suppression, in seconds.
const MIN_SCENE_S: f64 = 0.75;

/// The `model` object in the metadata of a segmenter checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SegmenterConfig {
    /// The input embeddings.
    pub features: FeatureSource,
    /// The time steps and auxiliary features.
    pub grid: TimeGrid,
    /// Dimensions of the model.
    #[serde(rename = "shape")]
    pub architecture: TcnConfig,
}

/// The sampling rate of time steps, and the auxiliary features of each step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeGrid {
    /// Number of steps per second.
    #[serde(rename = "per_s")]
    pub steps_per_s: f64,
    /// Whether a step has a feature for a cut just before it, and boundaries snap to cuts.
    #[serde(rename = "cuts")]
    pub uses_cuts: bool,
    /// Whether a step has features for the similarity of the frames before and after it.
    #[serde(rename = "likeness")]
    pub uses_similarity: bool,
}

impl TimeGrid {
    /// Number of auxiliary features per step.
    pub fn auxiliary_dim(&self) -> usize {
        usize::from(self.uses_cuts) + usize::from(self.uses_similarity) * 3 * SIMILARITY_RADII_S.len()
    }

    /// Returns the index of the first step at or after `time_s`.
    pub fn time_to_step(&self, time_s: f64) -> usize {
        (time_s * self.steps_per_s - 1e-6).ceil() as usize
    }

    /// For each step, returns the start time of a scene whose first step it is, and whether that time is a cut.
    pub fn compute_step_starts(&self, rows: &VideoRows) -> Vec<(f64, bool)> {
        let step_count = self.time_to_step(rows.shots.last().map_or(0.0, |shot| shot.end_s)).max(1);
        let mut starts: Vec<_> = (0..step_count).map(|step| ((step as f64 - 0.5) / self.steps_per_s, false)).collect();
        for shot in rows.shots.iter().skip(1).filter(|_| self.uses_cuts) {
            if let Some(start) = starts.get_mut(self.time_to_step(shot.start_s)).filter(|(_, is_cut)| !is_cut) {
                *start = (shot.start_s, true);
            }
        }
        starts
    }

    /// Returns the candidate boundaries, in time order, for steps with the given `starts` and `scores`.
    pub fn decode_boundaries(&self, starts: &[(f64, bool)], scores: &[f32]) -> Vec<SceneBoundary> {
        let cuts: Vec<_> = starts.iter().filter(|(_, is_cut)| *is_cut).map(|(time_s, _)| *time_s).collect();
        let create_boundary = |(&(time_s, _), pair): (&(f64, bool), &[f32])| {
            let next_cut_index = cuts.partition_point(|&cut| cut < time_s);
            let adjacent_cuts = cuts[next_cut_index.saturating_sub(1)..].iter().take(2).copied();
            let cut = adjacent_cuts.min_by(|left, right| (left - time_s).abs().total_cmp(&(right - time_s).abs()));
            let time_s = cut.filter(|cut| (cut - time_s).abs() < SNAP_RADIUS_S).unwrap_or(time_s);
            SceneBoundary { time_s, score: (pair[0] * pair[1]).sqrt() }
        };
        // The first and last steps of a video are always positive, so they are no evidence of a boundary.
        let interior_steps = starts.iter().skip(2).zip(scores.get(1..scores.len() - 1).unwrap_or_default().windows(2));
        suppress_non_maxima(&interior_steps.map(create_boundary).collect::<Vec<_>>(), MIN_SCENE_S)
    }
}

impl SegmenterConfig {
    /// Builds the model input for one video.
    pub fn build_sequence(&self, rows: &VideoRows) -> Result<StepSequence> {
        let (frames, grid) = (self.features.select_embeddings(rows)?, self.grid);
        let similarities = grid
            .uses_similarity
            .then(|| BandedSimilarityMatrix::new(&frames, SIMILARITY_RADII_S[SIMILARITY_RADII_S.len() - 1]));
        let (mut sequence, mut previous_frame_index) = (StepSequence::default(), None);
        for (step, (start_s, is_cut)) in grid.compute_step_starts(rows).into_iter().enumerate() {
            let time_s = step as f64 / grid.steps_per_s;
            let shot =
                rows.shots.get(rows.shots.partition_point(|shot| shot.end_s <= time_s)).filter(|_| grid.uses_cuts);
            let frame_index =
                find_nearest_frame(&frames, time_s, shot.map_or((0.0, f64::MAX), |shot| (shot.start_s, shot.end_s)));
            if previous_frame_index.replace(frame_index) != Some(frame_index) {
                sequence.features.extend_from_slice(frames[frame_index].1);
            }
            sequence.feature_indices.push((sequence.features.len() / self.features.embedding_dim - 1) as i64);
            sequence.auxiliary_features.extend(grid.uses_cuts.then_some(f32::from(is_cut)));
            for (similarities, radius_s) in
                similarities.iter().flat_map(|similarities| SIMILARITY_RADII_S.map(|radius_s| (similarities, radius_s)))
            {
                let identical = CutSimilarity { max: 1.0, mean: 1.0, centroid: 1.0 };
                let CutSimilarity { max, mean, centroid } =
                    similarities.compare_across(start_s, radius_s).unwrap_or(identical);
                sequence.auxiliary_features.extend([max, mean, centroid]);
            }
        }
        Ok(sequence)
    }
}

/// One trained segmenter on one device.
struct TrainedSegmenter {
    directory: PathBuf,
    config: SegmenterConfig,
    tcn: SharedModel<Tcn>,
    device: Device,
}

impl TrainedSegmenter {
    fn load(checkpoint: &Checkpoint, device: Device) -> Result<Self> {
        let (config, variables): (SegmenterConfig, _) = (checkpoint.parse_model_config()?, VarStore::new(device));
        let tcn = Tcn::new(&variables.root(), &config.architecture);
        checkpoint.load_into(&variables)?;
        Ok(Self { directory: checkpoint.directory.clone(), config, tcn: SharedModel::new(tcn), device })
    }

    fn score_steps(&self, rows: &VideoRows) -> Result<Vec<f32>> {
        let steps = self.config.build_sequence(rows).with_context(|| self.directory.display().to_string())?;
        let batch = TcnBatch::new([&steps], &self.config.architecture, self.device);
        Ok(tch::no_grad(|| self.tcn.compute_logits(&batch, false)).sigmoid().try_into()?)
    }
}

/// An ensemble of trained segmenters, replicated on each device.
pub struct SegmenterEnsemble {
    checkpoints: Vec<Checkpoint>,
    grid: TimeGrid,
    replicas: DeviceReplicas<Vec<TrainedSegmenter>>,
}

impl SegmenterEnsemble {
    /// Reads the metadata of the checkpoints in `directories`. Each of `devices` loads the weights on first use.
    pub fn open(directories: &[PathBuf], devices: &[Device]) -> Result<Self> {
        let checkpoints = open_checkpoints(directories, CHECKPOINT_KIND)?;
        Ok(Self { grid: merge_grids(&checkpoints)?, checkpoints, replicas: DeviceReplicas::new(devices) })
    }

    /// Returns the cache key of the job's ensemble, without loading it. Fails if the job lacks the input features.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let checkpoints = open_checkpoints(&job.scenes.checkpoints, CHECKPOINT_KIND)?;
        merge_grids(&checkpoints)?;
        for checkpoint in &checkpoints {
            checkpoint
                .parse_model_config::<SegmenterConfig>()?
                .features
                .validate_job(job)
                .with_context(|| checkpoint.directory.display().to_string())?;
        }
        Ok(format_cache_key(&checkpoints))
    }

    /// Returns the candidate boundaries of one video, in time order.
    pub fn score_boundaries(&self, rows: &VideoRows) -> Result<Vec<SceneBoundary>> {
        if rows.shots.is_empty() {
            return Ok(Vec::new());
        }
        let scores = self.replicas.with_replica(
            |device| self.checkpoints.iter().map(|checkpoint| TrainedSegmenter::load(checkpoint, device)).collect(),
            |members| average_scores(members.iter().map(|member| member.score_steps(rows))),
        )?;
        Ok(self.grid.decode_boundaries(&self.grid.compute_step_starts(rows), &scores))
    }
}

/// Scores are averaged per step, so all members need the same rate. Boundaries snap to cuts if any member uses cuts.
fn merge_grids(checkpoints: &[Checkpoint]) -> Result<TimeGrid> {
    let first = checkpoints.first().context("an ensemble needs at least one segmenter")?;
    let mut merged = first.parse_model_config::<SegmenterConfig>()?.grid;
    for checkpoint in checkpoints {
        let TimeGrid { steps_per_s, uses_cuts, .. } = checkpoint.parse_model_config::<SegmenterConfig>()?.grid;
        ensure!(
            steps_per_s == merged.steps_per_s,
            "{} has `per_s` {steps_per_s} and {} has `per_s` {}, so their scores cannot be averaged",
            checkpoint.directory.display(),
            first.directory.display(),
            merged.steps_per_s
        );
        merged.uses_cuts |= uses_cuts;
    }
    Ok(merged)
}
