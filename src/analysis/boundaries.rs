//! Scene boundaries: selecting them, converting them to scenes, and assigning time ranges to those scenes.

use crate::lake::rows::Scene;

/// A line must overlap a scene by more than this many seconds to be assigned to it.
const SCENE_OVERLAP_MARGIN_S: f64 = 0.3;

/// A candidate start of a scene.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SceneBoundary {
    /// Seconds from the first displayed frame.
    pub time_s: f64,
    /// Confidence from 0 to 1.
    pub score: f32,
}

/// Splits `0..end_s` at the `boundaries` that score at least `threshold`. `boundaries` must be in time order.
pub fn build_scenes(end_s: f64, boundaries: &[SceneBoundary], threshold: f32) -> Vec<Scene> {
    if end_s <= 0.0 {
        return Vec::new();
    }
    let mut scenes = vec![Scene { scene: 0, start_s: 0.0, end_s, boundary_score: 1.0 }];
    for &SceneBoundary { time_s, score } in boundaries.iter().filter(|boundary| boundary.score >= threshold) {
        let scene_count = scenes.len();
        if scenes[scene_count - 1].start_s < time_s && time_s < end_s {
            scenes[scene_count - 1].end_s = time_s;
            scenes.push(Scene { scene: scene_count as i32, start_s: time_s, end_s, boundary_score: score });
        }
    }
    scenes
}

/// Greedy non-maximum suppression with a radius of `radius_s`. `boundaries` must be in time order.
pub fn suppress_non_maxima(boundaries: &[SceneBoundary], radius_s: f64) -> Vec<SceneBoundary> {
    let mut indices_by_score: Vec<usize> = (0..boundaries.len()).collect();
    indices_by_score.sort_by(|&left, &right| boundaries[right].score.total_cmp(&boundaries[left].score));
    let mut is_kept = vec![false; boundaries.len()];
    for index in indices_by_score {
        let is_within_radius = |&other: &usize| (boundaries[other].time_s - boundaries[index].time_s).abs() < radius_s;
        let mut neighbors = (0..index)
            .rev()
            .take_while(is_within_radius)
            .chain((index + 1..boundaries.len()).take_while(is_within_radius));
        is_kept[index] = !neighbors.any(|other| is_kept[other]);
    }
    boundaries.iter().zip(is_kept).filter_map(|(boundary, is_kept)| is_kept.then_some(*boundary)).collect()
}

/// Returns the indices of the `scenes` that a line from `start_s` to `end_s` is assigned to.
pub fn find_overlapping_scenes(scenes: &[Scene], start_s: f64, end_s: f64) -> std::ops::Range<usize> {
    let margin = SCENE_OVERLAP_MARGIN_S.min((end_s - start_s) / 2.0);
    let first = scenes.partition_point(|scene| scene.end_s <= start_s + margin);
    first..scenes.partition_point(|scene| scene.start_s <= end_s - margin).max(first)
}
