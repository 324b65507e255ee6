//! Evaluates an ensemble on stored features, with the same code as an indexing job.
//!
//! The threshold is selected on validation videos that no member was trained on, never on the test videos.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::dataset::AnnotatedDataset;
use crate::analysis::boundaries::build_scenes;
use crate::analysis::trained::source::FRAMES_SOURCE;
use crate::analysis::{scenes, tags};
use crate::formats::annotations::AnnotatedSegment;
use crate::job::Job;
use crate::lake::rows::{Feature, Frame, Shot, TextLine, Utterance};
use crate::lake::table::Row;
use crate::metrics::{EvaluationScores, MAX_LABELS_PER_SCENE};
use crate::models::structuring::checkpoint::{self, Checkpoint};

/// The models to evaluate. A stage without checkpoints runs untrained.
#[derive(Clone, Debug, Default)]
pub struct EnsembleOptions {
    /// Segmenter checkpoints, whose scores are averaged.
    pub segmenters: Vec<PathBuf>,
    /// Tagger checkpoints, whose scores are averaged.
    pub taggers: Vec<PathBuf>,
    /// The taxonomy of the zero-shot tagger. Defaults to the label names.
    pub taxonomy: Option<PathBuf>,
    /// Candidate thresholds. If empty, 0.05 to 0.95 in steps of 0.05.
    pub thresholds: Vec<f32>,
}

/// The metrics of an ensemble.
#[derive(Debug, Serialize)]
pub struct EnsembleEvaluation {
    /// The threshold with the best validation score.
    pub threshold: f32,
    /// Validation metrics at that threshold.
    pub validation: Option<EvaluationScores>,
    /// Test metrics at that threshold.
    pub test: Option<EvaluationScores>,
    /// Validation metrics at each candidate threshold.
    pub sweep: Vec<(f32, EvaluationScores)>,
    /// The videos on which the threshold was selected.
    pub validation_videos: Vec<String>,
}

/// Evaluates `ensemble`, and writes `metrics.json` and each partition's predictions to `directory`.
pub fn evaluate_ensemble(
    dataset: &AnnotatedDataset,
    ensemble: &EnsembleOptions,
    directory: &Path,
) -> Result<EnsembleEvaluation> {
    let mut thresholds = ensemble.thresholds.clone();
    ensure!(thresholds.iter().all(|value| (0.0..=1.0).contains(value)), "--threshold must be from 0 to 1");
    if thresholds.is_empty() {
        thresholds = (1..20).map(|step| step as f32 / 20.0).collect();
    }
    let validation_videos = select_validation_videos(dataset, ensemble)?;
    ensure!(
        !validation_videos.is_empty() || thresholds.len() == 1,
        "cannot select a threshold, because every non-test video is in some member's training set: \
         train the members with one --split-seed, or pass a single --threshold"
    );
    std::fs::create_dir_all(directory).with_context(|| format!("cannot create directory {}", directory.display()))?;
    let predictor = EnsemblePredictor::new(dataset, ensemble)?;
    let scores = predictor.score_videos(&validation_videos, &thresholds, |_, _| ())?;
    let sweep: Vec<_> = thresholds.iter().copied().zip(scores).collect();
    // Ties go to the threshold nearest 0.5, which is the most likely to generalize.
    let compute_rank =
        |(threshold, scores): &(f32, EvaluationScores)| (scores.score, scores.f1, -(threshold - 0.5).abs());
    let threshold = sweep
        .iter()
        .reduce(|best, other| if compute_rank(other) > compute_rank(best) { other } else { best })
        .map_or(0.5, |best| best.0);

    let evaluate_partition = |name: &str, ids: &[String]| {
        let mut predictions = BTreeMap::new();
        let scores = predictor.score_videos(ids, &[threshold], |id, scenes| {
            drop(predictions.insert(&dataset.get_ground_truth(id).name, format_submission(dataset, scenes)))
        })?;
        checkpoint::write_json(&directory.join(format!("{name}-predictions.json")), &predictions)?;
        anyhow::Ok((!ids.is_empty()).then(|| scores[0]))
    };
    let (validation, test) =
        (evaluate_partition("validation", &validation_videos)?, evaluate_partition("test", &dataset.split.test)?);
    let sweep = if validation.is_some() { sweep } else { Vec::new() };
    let evaluation = EnsembleEvaluation { threshold, validation, test, sweep, validation_videos };
    checkpoint::write_json(&directory.join("metrics.json"), &evaluation)?;
    Ok(evaluation)
}

/// Returns the validation videos that no member was trained on. Fails if a member used a test video.
fn select_validation_videos(dataset: &AnnotatedDataset, ensemble: &EnsembleOptions) -> Result<Vec<String>> {
    let (mut trained, mut validated) = (HashSet::new(), HashSet::new());
    for directory in ensemble.segmenters.iter().chain(&ensemble.taggers) {
        let provenance = &Checkpoint::open_any(directory)?.metadata.training["data"];
        let read_ids = |key: &str| serde_json::from_value::<Vec<String>>(provenance[key].clone()).unwrap_or_default();
        trained.extend(read_ids("trained_on"));
        validated.extend(read_ids("validated_on"));
        let leaked = dataset.split.test.iter().find(|id| trained.contains(*id) || validated.contains(*id));
        ensure!(
            leaked.is_none(),
            "{} was trained or validated on the test video {}",
            directory.display(),
            leaked.map_or("", |id| id)
        );
    }
    let held_out = dataset.split.train.iter().filter(|id| validated.contains(*id)).chain(&dataset.split.validation);
    let mut ids: Vec<_> = held_out.filter(|id| !trained.contains(*id)).cloned().collect();
    ids.sort();
    Ok(ids)
}

struct EnsemblePredictor<'a> {
    dataset: &'a AnnotatedDataset,
    segmenter: scenes::SceneSegmenter,
    /// `None` if the ground truth has no labels.
    tagger: Option<tags::SceneTagger>,
}

impl<'a> EnsemblePredictor<'a> {
    fn new(dataset: &'a AnnotatedDataset, ensemble: &EnsembleOptions) -> Result<Self> {
        let mut job = Job::default();
        (job.scenes.checkpoints, job.tags.checkpoints) = (ensemble.segmenters.clone(), ensemble.taggers.clone());
        if let Ok(frames) = dataset.find_feature_source(FRAMES_SOURCE) {
            job.frames.model = dataset.resolve_frames_model(&frames).into();
        }
        let labels = dataset.write_label_file()?;
        job.tags.taxonomy = ensemble.taxonomy.as_deref().unwrap_or(labels.path()).into();
        let tagger =
            (!dataset.labels.is_empty()).then(|| tags::SceneTagger::load(&job, &dataset.devices)).transpose()?;
        Ok(Self { dataset, segmenter: scenes::SceneSegmenter::load(&job, &dataset.devices)?, tagger })
    }

    /// Returns the metrics of the videos `ids` at each of `thresholds`, calling `on_prediction` for each prediction.
    fn score_videos(
        &self,
        ids: &[String],
        thresholds: &[f32],
        mut on_prediction: impl FnMut(&str, Vec<AnnotatedSegment>),
    ) -> Result<Vec<EvaluationScores>> {
        let _no_grad = tch::no_grad_guard();
        let mut scorers: Vec<_> = thresholds.iter().map(|_| self.dataset.create_scorer()).collect();
        for video in self
            .dataset
            .read_videos(ids, &[Shot::TABLE, Frame::TABLE, Feature::TABLE, TextLine::TABLE, Utterance::TABLE])
        {
            let (id, mut rows) = video?;
            let boundaries = self.segmenter.score_boundaries(&rows)?;
            for (&threshold, scorer) in thresholds.iter().zip(&mut scorers) {
                let scenes = build_scenes(rows.video.duration_s, &boundaries, threshold);
                if scenes != rows.scenes {
                    rows.scenes = scenes;
                    rows.tags = self.tagger.as_ref().map_or(Ok(Vec::new()), |tagger| tagger.tag_scenes(&rows))?;
                }
                on_prediction(&id, scorer.add_video(&id, &rows.scenes, &rows.tags));
            }
        }
        Ok(scorers.into_iter().map(|scorer| scorer.compute_metrics()).collect())
    }
}

/// Formats one video's entry of a TAAC submission.
fn format_submission(dataset: &AnnotatedDataset, scenes: Vec<AnnotatedSegment>) -> Value {
    let format_scene = |mut scene: AnnotatedSegment| {
        scene.tags.sort_by(|left, right| right.1.total_cmp(&left.1).then(left.0.cmp(&right.0)));
        let top_tags = scene
            .tags
            .iter()
            .take(MAX_LABELS_PER_SCENE)
            .map(|&(label, score)| (&dataset.labels[label as usize], score));
        let (labels, scores): (Vec<_>, Vec<_>) = top_tags.unzip();
        json!({ "segment": [scene.start_s, scene.end_s], "labels": labels, "scores": scores })
    };
    json!({ "result": scenes.into_iter().map(format_scene).collect::<Vec<_>>() })
}
