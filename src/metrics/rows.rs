//! Converts a report to rows of the `metrics` table, one value per row.

use super::bootstrap::ConfidenceInterval;
use super::ranking::{CURVE_STEP_COUNT, TIOU_THRESHOLDS};
use super::report::{EvaluationReport, EvaluationScores};
use crate::lake::rows::Metric;

/// A row's scope, name and parameter.
type MetricSubject<'a> = (&'a str, &'a str, Option<f64>);

#[derive(Default)]
struct MetricRowsBuilder(Vec<Metric>);

impl MetricRowsBuilder {
    fn push_metric(
        &mut self,
        (scope, name, parameter): MetricSubject,
        metric: &str,
        value: f64,
        interval: Option<ConfidenceInterval>,
    ) {
        let (low, high) = interval.map(|[low, high]| (low, high)).unzip();
        self.0.push(Metric {
            scope: scope.into(),
            name: name.into(),
            parameter,
            metric: metric.into(),
            value,
            low,
            high,
        });
    }

    fn push_scores(
        &mut self,
        subject: MetricSubject,
        scores: EvaluationScores,
        intervals: Option<EvaluationScores<ConfidenceInterval>>,
    ) {
        self.push_metric(subject, "f1", scores.f1, intervals.map(|bounds| bounds.f1));
        self.push_metric(subject, "map", scores.map, intervals.map(|bounds| bounds.map));
        self.push_metric(subject, "score", scores.score, intervals.map(|bounds| bounds.score));
    }
}

impl EvaluationReport {
    /// The rows of the `metrics` table.
    pub fn to_rows(&self) -> Vec<Metric> {
        let mut rows = MetricRowsBuilder::default();
        rows.push_scores(("all", "", None), self.scores, self.intervals);
        for (metric, value) in [
            ("boundary_precision", self.boundaries.precision()),
            ("boundary_recall", self.boundaries.recall()),
            ("videos_on_both_sides", self.videos.on_both_sides as f64),
            ("videos_truth_only", self.videos.truth_only.len() as f64),
            ("videos_predictions_only", self.videos.predictions_only.len() as f64),
        ] {
            rows.push_metric(("all", "", None), metric, value, None);
        }
        for (threshold, &map) in TIOU_THRESHOLDS.iter().zip(&self.map_by_tiou) {
            rows.push_metric(("tiou", "", Some((threshold * 100.0).round() / 100.0)), "map", map, None);
        }
        for group in &self.groups {
            rows.push_metric(("group", &group.group, None), "map", group.map, group.interval);
        }
        for label in &self.labels {
            rows.push_metric(("label", &label.label, None), "ap", label.ap, label.interval);
            rows.push_metric(("label", &label.label, None), "truths", label.truth_count as f64, None);
            rows.push_metric(("label", &label.label, None), "predictions", label.prediction_count as f64, None);
            for (step, &precision) in label.precision_by_recall.iter().enumerate() {
                rows.push_metric(
                    ("curve", &label.label, Some(step as f64 / CURVE_STEP_COUNT as f64)),
                    "precision",
                    precision,
                    None,
                );
            }
        }
        for video in &self.worst {
            rows.push_scores(("video", &video.video_id, None), video.scores, None);
        }
        for point in &self.sweep {
            rows.push_scores(("sweep", "", Some(point.threshold)), point.scores, None);
        }
        if let Some(comparison) = &self.comparison {
            rows.push_scores(("baseline", "", None), comparison.baseline, None);
            rows.push_scores(("difference", "", None), comparison.difference, comparison.intervals);
        }
        rows.0
    }
}
