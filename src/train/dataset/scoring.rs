//! Scores predictions against the annotations, with the same metrics as `adscope eval`.

use anyhow::Result;
use tch::Tensor;

use super::annotated::AnnotatedDataset;
use super::labels::encode_multi_hot;
use crate::formats::annotations::{AnnotatedSegment, convert_to_segments};
use crate::lake::rows::{Scene, Tag};
use crate::metrics::{EvaluationScores, MAX_LABELS_PER_SCENE, MetricAccumulator, SummaryOptions, VideoMatchResult};
use crate::train::losses::Loss;
use crate::train::trainer::ValidationMetrics;

impl AnnotatedDataset {
    /// Creates a scorer with no predictions.
    pub fn create_scorer(&self) -> PredictionScorer<'_> {
        PredictionScorer { dataset: self, accumulator: MetricAccumulator::default() }
    }

    /// Scores `logits`: CPU batches with one row per ground-truth scene of the validation videos, in order.
    pub fn validate_tags(&self, logits: &[Tensor], loss: Loss) -> Result<Option<ValidationMetrics>> {
        if logits.is_empty() {
            return Ok(None);
        }
        let (logits, ids) = (Tensor::cat(logits, 0), &self.split.validation);
        let targets = encode_multi_hot(ids.iter().flat_map(|id| &self.ground_truth[id].labels), self.labels.len());
        let scores = Vec::<f64>::try_from(logits.sigmoid().view([-1]))?;
        let (mut scorer, mut rows) = (self.create_scorer(), scores.chunks(self.labels.len()));
        for id in ids {
            let attach_scores = |(truth, scores): (&AnnotatedSegment, &[f64])| AnnotatedSegment {
                tags: (0..).zip(scores.iter().copied()).collect(),
                ..truth.clone()
            };
            scorer.add_segments(
                id,
                &self.ground_truth[id].segments.iter().zip(&mut rows).map(attach_scores).collect::<Vec<_>>(),
            );
        }
        let loss = loss.compute_batch_mean(&logits, &targets).try_into()?;
        Ok(Some(ValidationMetrics { score: scorer.compute_metrics().map, loss, ..ValidationMetrics::default() }))
    }
}

/// Accumulates predictions and scores them against the ground truth.
pub struct PredictionScorer<'a> {
    dataset: &'a AnnotatedDataset,
    accumulator: MetricAccumulator,
}

impl PredictionScorer<'_> {
    /// Adds the predictions for the video `id`, and returns them as segments.
    pub fn add_video(&mut self, id: &str, scenes: &[Scene], tags: &[Tag]) -> Vec<AnnotatedSegment> {
        let predicted = convert_to_segments(scenes, tags, |tag| self.dataset.label_list.find_index(&tag.label));
        self.add_segments(id, &predicted);
        predicted
    }

    fn add_segments(&mut self, id: &str, predicted: &[AnnotatedSegment]) {
        self.accumulator.add_result(
            &VideoMatchResult::new(
                id,
                Some(&self.dataset.ground_truth[id].segments),
                Some(predicted),
                MAX_LABELS_PER_SCENE,
            ),
            1,
        );
    }

    /// Computes F1, mAP and their product.
    pub fn compute_metrics(mut self) -> EvaluationScores {
        EvaluationScores::from_summary(&self.dataset.label_list, &self.accumulator.summarize(SummaryOptions::default()))
    }
}
