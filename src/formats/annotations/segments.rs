//! The in-memory form of annotations, which every input format is parsed into.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::labels::LabelSet;
use crate::formats::parsing;

/// The role of a set of annotations in an evaluation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnnotationRole {
    /// Labels have no scores.
    GroundTruth,
    /// Every label has a score.
    Predictions,
}

/// A scene with its labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnnotatedSegment {
    /// Start, in seconds.
    pub start_s: f64,
    /// End, in seconds.
    pub end_s: f64,
    /// Confidence of the boundary at its start, if known.
    pub boundary_score: Option<f64>,
    /// Each label's index in the [`LabelSet`] and its score, which is 1 in ground truth.
    pub tags: Vec<(u32, f64)>,
}

/// The scenes of many videos.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations {
    /// The labels that tags refer to: those in the input, until [`Annotations::remap_labels`] is called.
    pub labels: LabelSet,
    /// Each video's scenes, in time order.
    pub videos: BTreeMap<String, Vec<AnnotatedSegment>>,
    /// Whether the source is a lake, whose labels come from its job and may differ from those of the ground truth.
    pub is_from_lake: bool,
}

impl Annotations {
    /// Remaps tags to indices in `labels`. Tags with other labels are dropped; returns their count per label.
    pub fn remap_labels(&mut self, labels: &LabelSet) -> Result<BTreeMap<String, usize>> {
        let indices: Vec<_> = self.labels.names().iter().map(|name| labels.find_index(name)).collect();
        for (name, _) in self.labels.names().iter().zip(&indices).filter(|(_, index)| index.is_none()) {
            let is_list = name.split([',', ';']).all(|part| labels.find_index(part).is_some());
            ensure!(!is_list, "`{name}` is several labels: separate them with `|`, or give each a row");
        }
        let mut dropped_counts = vec![0; indices.len()];
        for segment in self.videos.values_mut().flatten() {
            segment.tags.retain_mut(|(label, _)| {
                dropped_counts[*label as usize] += usize::from(indices[*label as usize].is_none());
                indices[*label as usize].map(|index| *label = index).is_some()
            });
        }
        let previous_labels = std::mem::replace(&mut self.labels, labels.clone());
        Ok(previous_labels.names().iter().cloned().zip(dropped_counts).filter(|(_, count)| *count > 0).collect())
    }

    /// Fails on the first tag that is not in `labels`, as the official evaluator does for predictions.
    pub fn ensure_known_labels(&self, labels: &LabelSet) -> Result<()> {
        let is_known: Vec<_> = self.labels.names().iter().map(|name| labels.find_index(name).is_some()).collect();
        for (video, segments) in &self.videos {
            for AnnotatedSegment { start_s, tags, .. } in segments {
                if let Some((label, _)) = tags.iter().find(|(label, _)| !is_known[*label as usize]) {
                    let name = self.labels.name(*label);
                    let closest_name = parsing::find_closest_match(name, labels.names().iter().map(String::as_str))
                        .unwrap_or_default();
                    bail!(
                        "video `{video}`, `labels` of the scene at {start_s} s: `{name}` is not in the label list \
                         (the closest match is `{closest_name}`)"
                    );
                }
            }
        }
        Ok(())
    }
}

pub(super) fn sort_by_time(segments: &mut [AnnotatedSegment]) {
    segments.sort_by(|left, right| left.start_s.total_cmp(&right.start_s).then(left.end_s.total_cmp(&right.end_s)));
}
