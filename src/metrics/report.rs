//! Evaluation results, serialized as the output of `adscope eval --json`. Intervals are 95%, bootstrapped over videos.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::accumulator::{EvaluationSummary, LabelSummary};
use super::bootstrap::{self, ConfidenceInterval, DIFFERENCE_RANGE, SCORE_RANGE, compute_interval};
use super::boundaries::BoundaryCounts;
use super::ranking::{TIOU_THRESHOLDS, compute_mean};
use crate::formats::annotations::LabelSet;

/// One value for each of the three main metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EvaluationScores<T = f64> {
    /// F1 of scene boundaries.
    pub f1: T,
    /// Mean average precision, over labels and tIoU thresholds.
    pub map: T,
    /// The product of `f1` and `map`.
    pub score: T,
}

/// The complete result of an evaluation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EvaluationReport {
    /// F1, mAP and their product.
    #[serde(flatten)]
    pub scores: EvaluationScores,
    /// Confidence intervals of `scores`.
    pub intervals: Option<EvaluationScores<ConfidenceInterval>>,
    /// The counts behind F1.
    pub boundaries: BoundaryCounts,
    /// The mAP at each tIoU threshold from 0.5 to 0.95.
    pub map_by_tiou: Vec<f64>,
    /// Which videos were scored.
    pub videos: VideoCoverage,
    /// Results per label group.
    pub groups: Vec<GroupResult>,
    /// Results per label, in the order of the label list.
    pub labels: Vec<LabelResult>,
    /// The videos with the lowest individual scores, in ascending order.
    pub worst: Vec<VideoResult>,
    /// Number of occurrences of each label that is not scored.
    pub skipped_labels: BTreeMap<String, usize>,
    /// Scores after removing the boundaries below each threshold.
    pub sweep: Vec<SweepResult>,
    /// Comparison with baseline predictions on the same ground truth.
    pub comparison: Option<BaselineComparison>,
}

/// Which videos occur in the ground truth, the predictions or both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VideoCoverage {
    /// Number of videos with ground truth and predictions.
    pub on_both_sides: usize,
    /// Videos without predictions, whose boundaries and labels count as false negatives.
    pub truth_only: Vec<String>,
    /// Videos without ground truth, whose boundaries and labels count as false positives.
    pub predictions_only: Vec<String>,
}

/// One label's results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelResult {
    /// Label name.
    pub label: String,
    /// Group name, or empty if the label has no group.
    pub group: String,
    /// Number of true scenes with the label.
    #[serde(rename = "truths")]
    pub truth_count: u64,
    /// Number of predicted scenes with the label.
    #[serde(rename = "predictions")]
    pub prediction_count: u64,
    /// Average precision, over the tIoU thresholds.
    pub ap: f64,
    /// The interval of `ap`.
    pub interval: Option<ConfidenceInterval>,
    /// Average precision at each tIoU threshold.
    pub ap_by_tiou: Vec<f64>,
    /// Interpolated precision at tIoU 0.5, at equal recall steps from 0 to 1. Empty if `truth_count` is 0.
    pub precision_by_recall: Vec<f64>,
}

/// One group's results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupResult {
    /// Group name.
    pub group: String,
    /// Number of labels in the group.
    #[serde(rename = "labels")]
    pub label_count: usize,
    /// Mean average precision of those labels.
    pub map: f64,
    /// The interval of `map`.
    pub interval: Option<ConfidenceInterval>,
}

/// One video's scores, computed over its own true labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VideoResult {
    /// Video id in the ground truth.
    pub video_id: String,
    /// F1, mAP and their product.
    #[serde(flatten)]
    pub scores: EvaluationScores,
}

/// The scores at one boundary threshold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SweepResult {
    /// Boundaries with a lower score were removed.
    pub threshold: f64,
    /// F1, mAP and their product.
    #[serde(flatten)]
    pub scores: EvaluationScores,
    /// Number of videos that were rematched since the previous threshold.
    #[serde(rename = "matched_again")]
    pub rematched_video_count: usize,
}

/// Comparison of the predictions with a baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BaselineComparison {
    /// Scores of the baseline.
    pub baseline: EvaluationScores,
    /// Scores of the predictions minus those of the baseline.
    pub difference: EvaluationScores,
    /// The intervals of the differences, from paired resamples.
    pub intervals: Option<EvaluationScores<ConfidenceInterval>>,
    /// The difference in each label's average precision.
    pub labels: BTreeMap<String, f64>,
}

impl EvaluationScores {
    fn new(f1: f64, map: f64) -> Self {
        Self { f1, map, score: f1 * map }
    }

    /// Computes the scores of `summary` over all `labels`.
    pub fn from_summary(labels: &LabelSet, summary: &EvaluationSummary) -> Self {
        Self::new(
            summary.sum_boundary_counts().f1(),
            compute_mean((0..labels.len() as u32).map(|label| summary.compute_ap(label))),
        )
    }

    fn subtract(self, other: Self) -> Self {
        Self { f1: self.f1 - other.f1, map: self.map - other.map, score: self.score - other.score }
    }

    fn compute_intervals(
        self,
        resamples: &[Self],
        valid_range: ConfidenceInterval,
    ) -> Option<EvaluationScores<ConfidenceInterval>> {
        let compute_for = |get_metric: fn(&Self) -> f64| {
            compute_interval(get_metric(&self), resamples.iter().map(get_metric), valid_range)
        };
        Some(EvaluationScores {
            f1: compute_for(|scores| scores.f1)?,
            map: compute_for(|scores| scores.map)?,
            score: compute_for(|scores| scores.score)?,
        })
    }
}

impl fmt::Display for EvaluationScores {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "score {:.4} (F1 {:.4}, mAP {:.4})", self.score, self.f1, self.map)
    }
}

impl EvaluationSummary {
    fn sum_boundary_counts(&self) -> BoundaryCounts {
        let mut total = BoundaryCounts::default();
        self.boundaries.values().for_each(|counts| total.add_scaled(*counts, 1));
        total
    }

    fn compute_ap(&self, label: u32) -> f64 {
        self.labels.get(&label).map_or(0.0, |label| compute_mean(label.average_precisions))
    }

    fn compute_map(&self, labels: &[u32]) -> f64 {
        compute_mean(labels.iter().map(|&label| self.compute_ap(label)))
    }

    fn compute_map_interval(&self, labels: &[u32]) -> Option<ConfidenceInterval> {
        compute_interval(self.compute_map(labels), self.resample_map(labels), SCORE_RANGE)
    }

    /// Returns 0 if all videos are in one bucket, which cannot be resampled.
    fn resample_count(&self) -> usize {
        if self.boundaries.len() > 1 { self.options.resample_count } else { 0 }
    }

    fn resample_map(&self, labels: &[u32]) -> Vec<f64> {
        let mut means = vec![0.0; self.resample_count()];
        for label in labels.iter().filter_map(|label| self.labels.get(label)) {
            means.iter_mut().zip(&label.resampled_aps).for_each(|(mean, ap)| *mean += ap / labels.len() as f64);
        }
        means
    }

    fn resample_scores(&self, labels: &LabelSet) -> Vec<EvaluationScores> {
        let compute_f1 = |counts: BoundaryCounts| {
            if counts == BoundaryCounts::default() { self.sum_boundary_counts().f1() } else { counts.f1() }
        };
        let maps = self.resample_map(&(0..labels.len() as u32).collect::<Vec<_>>());
        let counts = bootstrap::resample_boundary_counts(&self.boundaries, maps.len());
        counts.into_iter().zip(maps).map(|(counts, map)| EvaluationScores::new(compute_f1(counts), map)).collect()
    }
}

impl EvaluationReport {
    /// Builds the report of `summary`, with means over all `labels` and over each label group.
    pub fn new(labels: &LabelSet, summary: &EvaluationSummary) -> Self {
        let (mut results, mut groups) = (Vec::new(), BTreeMap::<&str, Vec<u32>>::new());
        for label in 0..labels.len() as u32 {
            let LabelSummary { truth_count, prediction_count, average_precisions, precision_curve: curve, .. } =
                summary.labels.get(&label).cloned().unwrap_or_default();
            groups.entry(labels.group(label)).or_default().push(label);
            results.push(LabelResult {
                label: labels.name(label).to_owned(),
                group: labels.group(label).to_owned(),
                truth_count,
                prediction_count,
                ap: summary.compute_ap(label),
                interval: summary.compute_map_interval(&[label]),
                ap_by_tiou: average_precisions.into(),
                precision_by_recall: curve,
            });
        }
        groups.remove("");
        let build_group_result = |(group, label_indices): (&str, Vec<u32>)| GroupResult {
            group: group.to_owned(),
            label_count: label_indices.len(),
            map: summary.compute_map(&label_indices),
            interval: summary.compute_map_interval(&label_indices),
        };
        let worst_videos = summary.worst_videos.iter().map(|video| VideoResult {
            video_id: video.video_id.clone(),
            scores: EvaluationScores::new(video.boundaries.f1(), video.map.map_or(1.0, |map| map.0)),
        });
        Self {
            scores: EvaluationScores::from_summary(labels, summary),
            intervals: EvaluationScores::from_summary(labels, summary)
                .compute_intervals(&summary.resample_scores(labels), SCORE_RANGE),
            boundaries: summary.sum_boundary_counts(),
            map_by_tiou: (0..TIOU_THRESHOLDS.len())
                .map(|index| compute_mean(results.iter().map(|result| result.ap_by_tiou[index])))
                .collect(),
            videos: VideoCoverage {
                on_both_sides: summary.common_video_count,
                truth_only: summary.truth_only.clone(),
                predictions_only: summary.predictions_only.clone(),
            },
            groups: groups.into_iter().map(build_group_result).collect(),
            labels: results,
            worst: worst_videos.collect(),
            ..Self::default()
        }
    }
}

impl BaselineComparison {
    /// Compares two summaries with the same ground truth.
    pub fn new(labels: &LabelSet, predictions: &EvaluationSummary, baseline: &EvaluationSummary) -> Self {
        let pairs = predictions.resample_scores(labels).into_iter().zip(baseline.resample_scores(labels));
        let difference = EvaluationScores::from_summary(labels, predictions)
            .subtract(EvaluationScores::from_summary(labels, baseline));
        let compute_label_difference =
            |label| (labels.name(label).to_owned(), predictions.compute_ap(label) - baseline.compute_ap(label));
        Self {
            baseline: EvaluationScores::from_summary(labels, baseline),
            difference,
            intervals: difference.compute_intervals(
                &pairs
                    .map(|(predicted_scores, baseline_scores)| predicted_scores.subtract(baseline_scores))
                    .collect::<Vec<_>>(),
                DIFFERENCE_RANGE,
            ),
            labels: (0..labels.len() as u32).map(compute_label_difference).collect(),
        }
    }
}
