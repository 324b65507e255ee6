//! Evaluation as a differential dataflow. On any number of workers, its results equal those of
//! [`crate::metrics::evaluate_predictions`].
//!
//! A sweep and a comparison are later epochs of the same dataflow, so they reuse the results of unchanged videos.

mod evaluator;
mod graph;
mod live;
mod truth;

use anyhow::{Result, ensure};
pub use evaluator::{Evaluator, SharedScenes};
pub use live::LiveScore;
use timely::worker::Worker;
pub use truth::GroundTruth;

use crate::metrics::{BaselineComparison, EvaluationReport, EvaluationScores, SummaryOptions, SweepResult};
use crate::telemetry;

/// The inputs and options of `adscope eval`.
#[derive(Clone, Debug)]
pub struct EvaluationRequest {
    /// The file or lake to score.
    pub predictions: String,
    /// A file or lake to compare `predictions` with.
    pub baseline: Option<String>,
    /// Boundary thresholds to score.
    pub sweep_thresholds: Vec<f64>,
    /// Number of top-scoring labels per predicted scene that are scored.
    pub max_labels_per_scene: usize,
    /// Optional parts of the report.
    pub options: SummaryOptions,
}

/// Runs on every worker. Only worker 0 calls `load_truth`, reads the predictions and returns the report.
pub fn run_evaluation(
    worker: &mut Worker,
    request: &EvaluationRequest,
    load_truth: impl FnOnce() -> Result<GroundTruth>,
) -> Result<Option<EvaluationReport>> {
    let Some(mut evaluator) = Evaluator::new(worker, request.max_labels_per_scene) else { return Ok(None) };
    let mut truth = load_truth()?;
    let predictions = truth.read_predictions(&request.predictions)?;
    let has_scores = predictions.values().flat_map(|scenes| scenes.iter()).any(|scene| scene.boundary_score.is_some());
    ensure!(
        request.sweep_thresholds.is_empty() || has_scores,
        "{}: --sweep requires scenes with a `boundary_score`",
        request.predictions
    );
    let baseline = request.baseline.as_ref().map(|source| truth.read_predictions(source)).transpose()?;

    truth.videos.iter().for_each(|(id, scenes)| evaluator.set_truth(id, Some(scenes.clone())));
    truth.replace_all_predictions(&mut evaluator, predictions);
    let summary = evaluator.wait_for_summary(worker, request.options);
    telemetry::count_videos("scored", evaluator.matched_video_count() as u64);
    let mut report = truth.build_report(&summary);

    for &threshold in &request.sweep_thresholds {
        evaluator.set_threshold(threshold);
        let scores = EvaluationScores::from_summary(
            &truth.labels,
            &evaluator.wait_for_summary(worker, SummaryOptions::default()),
        );
        report.sweep.push(SweepResult { threshold, scores, rematched_video_count: evaluator.matched_video_count() });
    }
    if let Some(baseline) = baseline {
        evaluator.set_threshold(f64::NEG_INFINITY);
        truth.replace_all_predictions(&mut evaluator, baseline);
        let baseline = evaluator.wait_for_summary(
            worker,
            SummaryOptions { resample_count: request.options.resample_count, ..SummaryOptions::default() },
        );
        report.comparison = Some(BaselineComparison::new(&truth.labels, &summary, &baseline));
    }
    Ok(Some(report))
}

#[cfg(test)]
mod tests;
