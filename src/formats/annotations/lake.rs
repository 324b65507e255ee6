//! Converts a lake's `scenes` and `tags` to annotations.

use anyhow::Result;

use super::segments::{AnnotatedSegment, AnnotationRole, Annotations, sort_by_time};
use crate::lake::Snapshot;
use crate::lake::rows::{Scene, Tag};

/// The placeholder tag of a scene that matches no label. It is never scored.
pub const UNTAGGED: &str = "untagged";
/// Minimum score at which a tag counts as positive when a lake is used as ground truth.
const MIN_GROUND_TRUTH_SCORE: f32 = 0.5;

/// Converts one video's `scenes` and `tags` to segments. `get_label_index` returns `None` to skip a tag.
pub fn convert_to_segments(
    scenes: &[Scene],
    tags: &[Tag],
    mut get_label_index: impl FnMut(&Tag) -> Option<u32>,
) -> Vec<AnnotatedSegment> {
    let mut scenes: Vec<_> = scenes.iter().collect();
    scenes.sort_by_key(|scene| scene.scene);
    let to_untagged_segment = |scene: &&Scene| AnnotatedSegment {
        start_s: scene.start_s,
        end_s: scene.end_s,
        boundary_score: Some(widen_via_decimal(scene.boundary_score)),
        tags: Vec::new(),
    };
    let mut segments: Vec<_> = scenes.iter().map(to_untagged_segment).collect();
    for tag in tags.iter().filter(|tag| tag.label != UNTAGGED) {
        if let Ok(scene_index) = scenes.binary_search_by_key(&tag.scene, |scene| scene.scene) {
            segments[scene_index].tags.extend(get_label_index(tag).map(|label| (label, f64::from(tag.score))));
        }
    }
    sort_by_time(&mut segments);
    segments
}

/// Widens `score` through its shortest decimal form, so that a stored 0.7 is not below a threshold of 0.7.
fn widen_via_decimal(score: f32) -> f64 {
    score.to_string().parse().unwrap_or(score.into())
}

impl Annotations {
    /// Loads every video of `snapshot` that has scenes.
    pub fn from_lake(snapshot: &Snapshot, role: AnnotationRole) -> Result<Self> {
        use crate::lake::table::Row;
        let mut annotations = Self { is_from_lake: true, ..Self::default() };
        for video in snapshot.load_videos(snapshot.list_video_ids()?, &[Scene::TABLE, Tag::TABLE]) {
            let (id, rows) = video?;
            let is_included = |tag: &Tag| role == AnnotationRole::Predictions || tag.score >= MIN_GROUND_TRUTH_SCORE;
            let get_label_index =
                |tag: &Tag| is_included(tag).then(|| annotations.labels.insert(&tag.label, &tag.label_group));
            let segments = convert_to_segments(&rows.scenes, &rows.tags, get_label_index);
            if !segments.is_empty() {
                annotations.videos.insert(id, segments);
            }
        }
        Ok(annotations)
    }
}
