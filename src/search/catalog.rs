//! Assigns every scene of the lake a global index, so that per-scene scores can be stored in vectors.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Context, Result, bail};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int32Type};

use crate::analysis::boundaries::find_overlapping_scenes;
use crate::formats::parsing::find_closest_match;
use crate::lake::Snapshot;
use crate::lake::rows::{Scene, Tag};
use crate::lake::table::Row;

/// A video without scenes, such as an audio file, is ranked in segments of this duration.
const FALLBACK_SEGMENT_S: f64 = 15.0;
/// The `scene` value of a fallback segment.
const NO_SCENE_INDEX: i32 = -1;

adscope_lake::table! {
    /// The columns of `videos` that search reads.
    pub struct SearchVideoRow in "videos" {
        /// Location of the indexed file.
        pub uri: String,
        /// Duration in seconds.
        pub duration_s: f64,
    }
}

/// All videos and scenes. The scenes of a video are contiguous and in time order.
#[derive(Default)]
pub struct SceneCatalog {
    pub videos: Vec<(String, SearchVideoRow)>,
    pub scenes: Vec<Scene>,
    /// For each scene, its video's index in `videos`.
    pub video_indices: Vec<usize>,
    scene_ranges: HashMap<String, Range<usize>>,
}

impl SceneCatalog {
    pub fn load(lake: &Snapshot) -> Result<Self> {
        let mut scenes_by_video = HashMap::<String, Vec<Scene>>::new();
        for row in lake.scan::<Scene>() {
            let (video_id, scene) = row?;
            scenes_by_video.entry(video_id).or_default().push(scene);
        }
        let mut catalog = Self { videos: lake.scan().collect::<Result<_>>()?, ..Self::default() };
        catalog.videos.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        for (video_index, (video_id, video)) in catalog.videos.iter().enumerate() {
            let first_index = catalog.scenes.len();
            catalog.scenes.extend(
                scenes_by_video.remove(video_id).unwrap_or_else(|| split_into_fallback_segments(video.duration_s)),
            );
            catalog.video_indices.resize(catalog.scenes.len(), video_index);
            catalog.scene_ranges.insert(video_id.clone(), first_index..catalog.scenes.len());
        }
        Ok(catalog)
    }

    /// Returns the global indices of a video's scenes.
    pub fn get_scene_range(&self, video_id: &str) -> Range<usize> {
        self.scene_ranges.get(video_id).cloned().unwrap_or_default()
    }

    /// Returns the part of one video's `scene_range` that overlaps a time range. Times past the end map to the last
    /// scene.
    pub fn find_overlapping_scenes(&self, scene_range: &Range<usize>, (start_s, end_s): (f64, f64)) -> Range<usize> {
        let overlap = find_overlapping_scenes(&self.scenes[scene_range.clone()], start_s, end_s);
        scene_range.start + overlap.start.min(scene_range.len().saturating_sub(1))..scene_range.start + overlap.end
    }

    /// Returns a scene's index within its video, or `None` for a fallback segment.
    pub fn get_index_in_video(&self, scene_index: usize) -> Option<i32> {
        Some(self.scenes[scene_index].scene).filter(|&index| index != NO_SCENE_INDEX)
    }

    /// Returns each scene's score for `label`, compared case-insensitively. Fails if no scene has the label.
    pub fn read_tag_scores(&self, lake: &Snapshot, label: &str) -> Result<Vec<f32>> {
        let (mut scores, requested_label) = (vec![0.0; self.scenes.len()], label.to_lowercase());
        let mut is_match_by_label = HashMap::<String, bool>::new();
        for file in lake.files(Tag::TABLE) {
            for batch in lake.read_batches(Tag::TABLE, file, &["video_id", "scene", "label", "score"]) {
                let batch = batch?;
                let get_columns = || {
                    let get_string_column = |name| batch.column_by_name(name)?.as_string_opt::<i32>();
                    let scenes = batch.column_by_name("scene")?.as_primitive_opt::<Int32Type>()?;
                    let scores = batch.column_by_name("score")?.as_primitive_opt::<Float32Type>()?;
                    Some((get_string_column("video_id")?, scenes, get_string_column("label")?, scores))
                };
                let (video_ids, scene_indices, labels, stored_scores) =
                    get_columns().context("table `tags` has missing columns or unexpected column types")?;
                for (row_index, label) in labels.iter().map(Option::unwrap_or_default).enumerate() {
                    let cached_match = is_match_by_label.get(label).copied();
                    if cached_match.unwrap_or_else(|| {
                        *is_match_by_label.entry(label.into()).or_insert(label.to_lowercase() == requested_label)
                    }) {
                        let scene_index = self
                            .get_scene_range(video_ids.value(row_index))
                            .nth(scene_indices.value(row_index) as usize);
                        scene_index
                            .into_iter()
                            .for_each(|scene_index| scores[scene_index] = stored_scores.value(row_index));
                    }
                }
            }
        }
        if !is_match_by_label.values().any(|&is_match| is_match) {
            let labels: BTreeSet<_> = is_match_by_label.keys().map(String::as_str).collect();
            let hint = find_closest_match(label, labels)
                .map(|closest_label| format!("; the closest match is `{closest_label}`"));
            bail!("no scene has the tag `{label}`{}", hint.unwrap_or_default());
        }
        Ok(scores)
    }
}

fn split_into_fallback_segments(duration_s: f64) -> Vec<Scene> {
    let start_times_s =
        (0..(duration_s / FALLBACK_SEGMENT_S).ceil() as usize).map(|index| index as f64 * FALLBACK_SEGMENT_S);
    let build_segment = |start_s| Scene {
        scene: NO_SCENE_INDEX,
        start_s,
        end_s: duration_s.min(start_s + FALLBACK_SEGMENT_S),
        boundary_score: 0.0,
    };
    start_times_s.map(build_segment).collect()
}
