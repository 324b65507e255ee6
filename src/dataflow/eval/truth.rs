//! Loads the ground truth, and maps predicted video ids to ground-truth ids.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::evaluator::{Evaluator, SharedScenes};
use crate::formats::annotations::{AnnotationRole, Annotations, LabelSet};
use crate::metrics::{EvaluationReport, EvaluationSummary};

/// True scenes, and the labels that are scored.
pub struct GroundTruth {
    pub(super) labels: LabelSet,
    pub(super) videos: BTreeMap<String, SharedScenes>,
    /// Number of occurrences of each label that is not scored.
    pub(super) skipped_labels: BTreeMap<String, usize>,
    has_label_list: bool,
    annotated_only: bool,
    /// For each ground-truth id, the first predicted id that maps to it, and whether another one does too.
    matched_prediction_ids: HashMap<String, (String, bool)>,
}

impl GroundTruth {
    /// Reads a file or lake. Without `label_list`, the labels that occur in `source` are scored.
    /// `annotated_only` ignores predictions for other videos, which otherwise count as false positives.
    pub fn read(source: &str, label_list: Option<&Path>, annotated_only: bool) -> Result<Self> {
        let mut truth = Annotations::read_address(source, AnnotationRole::GroundTruth)?;
        ensure!(!truth.videos.is_empty(), "{source}: the ground truth contains no video");
        let mut labels = label_list.map_or_else(|| Ok(truth.labels.to_sorted()), LabelSet::read)?;
        copy_missing_groups(&mut labels, &truth.labels);
        let skipped_labels = truth.remap_labels(&labels).with_context(|| source.to_owned())?;
        let videos = truth.videos.into_iter().map(|(id, scenes)| (id, Arc::new(scenes))).collect();
        let has_label_list = label_list.is_some();
        Ok(Self {
            labels,
            videos,
            skipped_labels,
            has_label_list,
            annotated_only,
            matched_prediction_ids: HashMap::new(),
        })
    }

    /// Reads predictions, and maps their tags to the ground truth's label indices.
    pub fn read_predictions(&mut self, source: &str) -> Result<BTreeMap<String, SharedScenes>> {
        let mut predictions = Annotations::read_address(source, AnnotationRole::Predictions)?;
        if self.has_label_list && !predictions.is_from_lake {
            predictions.ensure_known_labels(&self.labels).with_context(|| source.to_owned())?;
        }
        copy_missing_groups(&mut self.labels, &predictions.labels);
        for (label, count) in predictions.remap_labels(&self.labels).with_context(|| source.to_owned())? {
            *self.skipped_labels.entry(label).or_default() += count;
        }
        Ok(predictions.videos.into_iter().map(|(id, scenes)| (id, Arc::new(scenes))).collect())
    }

    /// Submits one video's predictions to `evaluator`, and returns the id under which they are scored.
    ///
    /// TAAC ground truth is keyed by file name and a lake by path. An `id` that is not in the ground truth maps to
    /// its file name, unless another predicted video has the same one. The result is independent of submission order.
    pub(super) fn submit_predictions<'a>(
        &mut self,
        evaluator: &mut Evaluator,
        id: &'a str,
        scenes: Option<SharedScenes>,
    ) -> &'a str {
        let truth_id = if self.videos.contains_key(id) { id } else { id.rsplit('/').next().unwrap_or(id) };
        let mut scored_id = id;
        if self.videos.contains_key(truth_id) {
            let (first_id, is_ambiguous) =
                self.matched_prediction_ids.entry(truth_id.to_owned()).or_insert_with(|| (id.to_owned(), false));
            if first_id != id && !std::mem::replace(is_ambiguous, true) && first_id != truth_id {
                let first_predictions = evaluator.predictions(truth_id).cloned();
                evaluator.set_predictions(truth_id, None);
                evaluator.set_predictions(first_id, first_predictions.filter(|_| !self.annotated_only));
            }
            scored_id = if *is_ambiguous { id } else { truth_id };
        }
        evaluator
            .set_predictions(scored_id, scenes.filter(|_| !self.annotated_only || self.videos.contains_key(scored_id)));
        scored_id
    }

    /// Replaces all predictions in `evaluator`. A video with unchanged id and scenes is not rematched.
    pub(super) fn replace_all_predictions(
        &mut self,
        evaluator: &mut Evaluator,
        predictions: BTreeMap<String, SharedScenes>,
    ) {
        self.matched_prediction_ids.clear();
        for id in evaluator.video_ids().iter().filter(|id| !predictions.contains_key(*id)) {
            evaluator.set_predictions(id, None);
        }
        for (id, scenes) in predictions {
            self.submit_predictions(evaluator, &id, Some(scenes));
        }
    }

    pub(super) fn build_report(&self, summary: &EvaluationSummary) -> EvaluationReport {
        EvaluationReport { skipped_labels: self.skipped_labels.clone(), ..EvaluationReport::new(&self.labels, summary) }
    }
}

/// Copies the group from `source_labels` to each of `labels` that has none.
fn copy_missing_groups(labels: &mut LabelSet, source_labels: &LabelSet) {
    for (name, source_index) in source_labels.names().iter().zip(0..) {
        if let Some(position) = labels.find_index(name) {
            labels.set_group_if_empty(position, source_labels.group(source_index));
        }
    }
}
