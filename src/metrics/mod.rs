//! Computes F1@0.5s, mAP@tIoU and their product, without I/O.
//!
//! Each video is matched independently into a [`VideoMatchResult`], which is added to or retracted from a
//! [`MetricAccumulator`]. Its [`EvaluationSummary`] determines the [`EvaluationReport`]. Results depend neither on the
//! order of videos nor on how labels are sharded across accumulators.

mod accumulator;
mod bootstrap;
mod boundaries;
mod matching;
mod ranking;
mod report;
mod rows;

use std::collections::{BTreeMap, BTreeSet};

pub use accumulator::{EvaluationSummary, MetricAccumulator, SummaryOptions};
pub use bootstrap::ConfidenceInterval;
pub use boundaries::{BOUNDARY_TOLERANCE_S, BoundaryCounts};
pub use matching::{MAX_LABELS_PER_SCENE, VideoMatchResult, VideoScore, compute_tiou, merge_scenes_below};
pub use ranking::TIOU_THRESHOLDS;
pub use report::*;

use crate::formats::annotations::{AnnotatedSegment, LabelSet};

/// Scenes by video id.
pub type ScenesByVideo = BTreeMap<String, Vec<AnnotatedSegment>>;

/// Scores `predictions` on the calling thread. Tags on both sides are indices into `labels`.
pub fn evaluate_predictions(
    labels: &LabelSet,
    truth: &ScenesByVideo,
    predictions: &ScenesByVideo,
    options: SummaryOptions,
) -> EvaluationReport {
    let mut accumulator = MetricAccumulator::default();
    for id in truth.keys().chain(predictions.keys()).collect::<BTreeSet<_>>() {
        let [truth, predicted] = [truth, predictions].map(|side| side.get(id).map(Vec::as_slice));
        accumulator.add_result(&VideoMatchResult::new(id, truth, predicted, MAX_LABELS_PER_SCENE), 1);
    }
    EvaluationReport::new(labels, &accumulator.summarize(options))
}

#[cfg(test)]
pub(crate) mod tests;
