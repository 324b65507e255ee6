//! Matches the predicted scenes of one video against its true scenes, independently of other videos.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ordered_float::OrderedFloat;
use serde::{Deserialize, Serialize};

use super::bootstrap;
use super::boundaries::BoundaryCounts;
use super::ranking::{RankingEntry, TIOU_THRESHOLDS, TagDetection, compute_average_precisions, compute_mean};
use crate::formats::annotations::AnnotatedSegment;

/// Number of top-scoring labels per predicted scene that are scored.
pub const MAX_LABELS_PER_SCENE: usize = 20;

/// Returns the sorted end times of all scenes except the last.
fn list_boundary_times(scenes: &[AnnotatedSegment]) -> Vec<f64> {
    let mut end_times: Vec<_> = scenes.iter().rev().skip(1).map(|scene| scene.end_s).collect();
    end_times.sort_by(f64::total_cmp);
    end_times
}

/// Returns the temporal IoU, in the official evaluator's order of operations. It is 0 for zero-length scenes.
pub fn compute_tiou(left: &AnnotatedSegment, right: &AnnotatedSegment) -> f64 {
    let intersection = left.end_s.min(right.end_s) - left.start_s.max(right.start_s);
    if intersection > 0.0 {
        intersection / ((left.end_s - left.start_s) + (right.end_s - right.start_s) - intersection)
    } else {
        0.0
    }
}

/// The individual score of one video.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VideoScore {
    pub(super) video_id: String,
    pub(super) has_truth: bool,
    pub(super) has_predictions: bool,
    pub(super) boundaries: BoundaryCounts,
    /// Mean over the video's true labels, or `None` if it has none.
    pub(super) map: Option<OrderedFloat<f64>>,
}

impl VideoScore {
    pub(super) fn score(&self) -> f64 {
        self.boundaries.f1() * self.map.map_or(1.0, |map| map.0)
    }
}

/// The contribution of one video to the metrics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VideoMatchResult {
    /// Bootstrap bucket of the video.
    pub(super) bucket: u16,
    pub(super) video_score: Option<VideoScore>,
    /// The label of each true tag, sorted.
    pub(super) true_labels: Vec<u32>,
    /// Sorted by label, then by descending score.
    pub(super) detections: Vec<TagDetection>,
}

impl VideoMatchResult {
    /// Matches one video. Scenes must be in time order; `None` means that the side does not contain the video.
    pub fn new(
        video_id: &str,
        truth: Option<&[AnnotatedSegment]>,
        predicted: Option<&[AnnotatedSegment]>,
        max_labels_per_scene: usize,
    ) -> Self {
        let (has_truth, has_predictions) = (truth.is_some(), predicted.is_some());
        let (truth, predicted) = (truth.unwrap_or_default(), predicted.unwrap_or_default());
        let mut true_labels: Vec<_> = truth.iter().flat_map(|scene| scene.tags.iter().map(|tag| tag.0)).collect();
        true_labels.sort_unstable();
        let (bucket, detections) =
            (bootstrap::hash_to_bucket(video_id), match_tags(truth, predicted, max_labels_per_scene));
        let video_score = VideoScore {
            video_id: video_id.to_owned(),
            has_truth,
            has_predictions,
            boundaries: BoundaryCounts::from_times(&list_boundary_times(truth), &list_boundary_times(predicted)),
            map: compute_video_map(&true_labels, &detections).map(OrderedFloat),
        };
        Self { bucket, video_score: Some(video_score), true_labels, detections }
    }

    /// Splits the result into non-empty shards by label modulo `shard_count`. The video's score goes to `local_shard`.
    pub fn split_by_label(&self, shard_count: usize, local_shard: usize) -> BTreeMap<usize, Self> {
        let create_shard = || Self { bucket: self.bucket, ..Self::default() };
        let mut shards =
            BTreeMap::from([(local_shard, Self { video_score: self.video_score.clone(), ..create_shard() })]);
        for label_group in self.true_labels.chunk_by(u32::eq) {
            shards
                .entry(label_group[0] as usize % shard_count)
                .or_insert_with(create_shard)
                .true_labels
                .extend(label_group);
        }
        for label_group in self.detections.chunk_by(|left, right| left.label == right.label) {
            shards
                .entry(label_group[0].label as usize % shard_count)
                .or_insert_with(create_shard)
                .detections
                .extend(label_group);
        }
        shards
    }
}

/// At each threshold, predictions take their best unmatched true tag in score order, as in ActivityNet's evaluator.
fn match_tags(
    truth: &[AnnotatedSegment],
    predicted: &[AnnotatedSegment],
    max_labels_per_scene: usize,
) -> Vec<TagDetection> {
    let mut ranked_tags = Vec::new();
    for (scene_index, segment) in predicted.iter().enumerate() {
        let start = ranked_tags.len();
        ranked_tags
            .extend(segment.tags.iter().map(|&(label, score)| (label, Reverse(OrderedFloat(score)), scene_index)));
        if segment.tags.len() > max_labels_per_scene {
            ranked_tags[start..].sort_unstable_by_key(|&(label, score, _)| (score, label));
            ranked_tags.truncate(start + max_labels_per_scene);
        }
    }
    ranked_tags.sort_unstable();

    let candidates_by_scene: Vec<_> = predicted.iter().map(|scene| find_overlapping_scenes(scene, truth)).collect();
    // For each tag of each true scene, a bit mask of the thresholds at which it is already matched.
    let mut matched_masks: Vec<_> = truth.iter().map(|scene| vec![0_u16; scene.tags.len()]).collect();
    let match_tag = |(label, Reverse(OrderedFloat(score)), scene_index): (u32, _, usize)| {
        let mut hit_mask = 0;
        for &(reached_mask, truth_index) in &candidates_by_scene[scene_index] {
            for (_, matched_mask) in
                truth[truth_index].tags.iter().zip(&mut matched_masks[truth_index]).filter(|(tag, _)| tag.0 == label)
            {
                let new_mask = reached_mask & !hit_mask & !*matched_mask;
                hit_mask |= new_mask;
                *matched_mask |= new_mask;
            }
        }
        TagDetection { score, label, hit_mask }
    };
    let mut detections = Vec::with_capacity(ranked_tags.len());
    detections.extend(ranked_tags.into_iter().map(match_tag));
    detections
}

/// Returns the mask of reached thresholds and the index of each true scene that `scene` can match, by descending tIoU.
fn find_overlapping_scenes(scene: &AnnotatedSegment, truth: &[AnnotatedSegment]) -> Vec<(u16, usize)> {
    // A scene that starts more than one duration earlier has a tIoU below 0.5. Two durations allow for rounding.
    let min_start_s = scene.start_s - 2.0 * (scene.end_s - scene.start_s);
    let index_range = truth.partition_point(|true_scene| true_scene.start_s < min_start_s)
        ..truth.partition_point(|true_scene| true_scene.start_s < scene.end_s);
    let mut candidates: Vec<_> =
        index_range.map(|index| (OrderedFloat(compute_tiou(scene, &truth[index])), index)).collect();
    candidates.retain(|(tiou, _)| tiou.0 >= TIOU_THRESHOLDS[0]);
    candidates.sort_unstable_by_key(|&candidate| Reverse(candidate));
    let compute_threshold_mask = |tiou: f64| (1 << TIOU_THRESHOLDS.partition_point(|&threshold| threshold <= tiou)) - 1;
    candidates.into_iter().map(|(tiou, index)| (compute_threshold_mask(tiou.0), index)).collect()
}

/// Returns the mAP of one video over its true labels.
fn compute_video_map(true_labels: &[u32], detections: &[TagDetection]) -> Option<f64> {
    let (mut sum, mut label_count, mut entries) = (0.0, 0, Vec::new());
    for label_group in true_labels.chunk_by(u32::eq) {
        let label_detections =
            detections[detections.partition_point(|detection| detection.label < label_group[0])..].iter();
        entries.clear();
        entries.extend(
            label_detections
                .take_while(|detection| detection.label == label_group[0])
                .map(|detection| RankingEntry::new(detection, 0, 1)),
        );
        sum += compute_mean(compute_average_precisions(&entries, label_group.len() as f64));
        label_count += 1;
    }
    (label_count > 0).then(|| sum / f64::from(label_count))
}

/// Removes the boundaries that score below `threshold`. A merged scene's label scores are duration-weighted means.
pub fn merge_scenes_below(scenes: &[AnnotatedSegment], threshold: f64) -> Vec<AnnotatedSegment> {
    let merge_group = |parts: &[AnnotatedSegment]| {
        if let [single_scene] = parts {
            return single_scene.clone();
        }
        let get_duration_s = |part: &AnnotatedSegment| part.end_s - part.start_s;
        let total_duration_s = parts.iter().map(get_duration_s).sum::<f64>().max(f64::MIN_POSITIVE);
        let mut tags = BTreeMap::new();
        for part in parts {
            for &(label, score) in &part.tags {
                *tags.entry(label).or_insert(0.0) += score * (get_duration_s(part) / total_duration_s);
            }
        }
        let end_s = parts.iter().map(|part| part.end_s).fold(f64::MIN, f64::max);
        let AnnotatedSegment { start_s, boundary_score, .. } = parts[0];
        AnnotatedSegment { start_s, end_s, boundary_score, tags: tags.into_iter().collect() }
    };
    scenes.chunk_by(|_, next| next.boundary_score.is_some_and(|score| score < threshold)).map(merge_group).collect()
}
