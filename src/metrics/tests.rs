//! Compares the optimized metrics with a naive reference implementation.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

pub const LABELS: [&str; 4] = ["home", "park", "promo", "joy"];

pub fn create_seeded_config(case_count: u32) -> Config {
    Config { cases: case_count, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}

/// Generates scenes on a coarse grid, so that overlaps, tied scores and exact thresholds are frequent.
pub fn generate_scenes() -> impl Strategy<Value = Vec<AnnotatedSegment>> {
    let tags = prop::collection::vec((0..4_u32, (-2..9).prop_map(|score| f64::from(score) / 8.0)), 0..4);
    let scene = (0..10, 0..12, 0..5, tags).prop_map(|(start, length, boundary_score, tags)| AnnotatedSegment {
        start_s: f64::from(start) / 4.0,
        end_s: f64::from(start + length) / 4.0,
        boundary_score: Some(f64::from(boundary_score) / 4.0),
        tags,
    });
    prop::collection::vec(scene, 0..6).prop_map(|mut scenes| {
        scenes.sort_by(|left, right| (left.start_s, left.end_s).partial_cmp(&(right.start_s, right.end_s)).unwrap());
        scenes
    })
}

pub fn generate_videos() -> impl Strategy<Value = ScenesByVideo> {
    prop::collection::btree_map("[a-e]", generate_scenes(), 0..5)
}

fn compute_reference_ap(truth: &ScenesByVideo, predictions: &ScenesByVideo, label: u32, threshold: f64) -> f64 {
    let list_tagged_scenes = |videos: &ScenesByVideo| -> Vec<(String, AnnotatedSegment, f64)> {
        let scenes = videos.iter().flat_map(|(id, scenes)| scenes.iter().map(move |scene| (id, scene)));
        let tags = scenes.flat_map(|(id, scene)| scene.tags.iter().map(move |tag| (id, scene, tag)));
        tags.filter(|(.., tag)| tag.0 == label).map(|(id, scene, tag)| (id.clone(), scene.clone(), tag.1)).collect()
    };
    let (mut unmatched, mut ranked) = (list_tagged_scenes(truth), list_tagged_scenes(predictions));
    let truth_count = unmatched.len() as f64;
    ranked.sort_by(|left, right| right.2.total_cmp(&left.2));
    let mut hit_scores = Vec::new();
    for (id, scene, score) in &ranked {
        let overlaps = unmatched
            .iter()
            .enumerate()
            .filter(|(_, true_tag)| true_tag.0 == *id)
            .map(|(index, true_tag)| (index, compute_tiou(scene, &true_tag.1)));
        if let Some((index, _)) =
            overlaps.filter(|overlap| overlap.1 >= threshold).max_by(|left, right| left.1.total_cmp(&right.1))
        {
            unmatched.remove(index);
            hit_scores.push(*score);
        }
    }
    let compute_precision = |min_score: f64| {
        hit_scores.iter().filter(|&&hit_score| hit_score >= min_score).count() as f64
            / ranked.iter().filter(|prediction| prediction.2 >= min_score).count() as f64
    };
    let interpolate_precision = |score: f64| {
        hit_scores
            .iter()
            .filter(|&&hit_score| hit_score <= score)
            .map(|&hit_score| compute_precision(hit_score))
            .fold(0.0, f64::max)
    };
    hit_scores.iter().map(|&score| interpolate_precision(score) / truth_count).sum()
}

/// Computes F1 and mAP naively. Only [`compute_tiou`] is shared with the implementation under test.
pub fn compute_reference_scores(truth: &ScenesByVideo, predictions: &ScenesByVideo) -> (f64, f64) {
    let list_boundaries = |videos: &ScenesByVideo| -> Vec<(String, f64)> {
        let list_boundaries =
            videos.iter().flat_map(|(id, scenes)| scenes.iter().rev().skip(1).map(|scene| (id.clone(), scene.end_s)));
        let mut list_boundaries: Vec<_> = list_boundaries.collect();
        list_boundaries.sort_by(|left, right| left.partial_cmp(right).unwrap());
        list_boundaries
    };
    let (mut unmatched, predicted) = (list_boundaries(truth), list_boundaries(predictions));
    let (total_count, mut matched_count) = (unmatched.len() + predicted.len(), 0);
    for (id, time) in predicted {
        if let Some(index) =
            unmatched.iter().position(|(other, true_time)| *other == id && (time - true_time).abs() < 0.5)
        {
            unmatched.remove(index);
            matched_count += 2;
        }
    }
    let aps = (0..4)
        .flat_map(|label| TIOU_THRESHOLDS.map(|threshold| compute_reference_ap(truth, predictions, label, threshold)));
    (if total_count == 0 { 1.0 } else { f64::from(matched_count) / total_count as f64 }, aps.sum::<f64>() / 40.0)
}

fn create_scene(start_s: f64, end_s: f64, tags: &[(u32, f64)]) -> AnnotatedSegment {
    AnnotatedSegment { start_s, end_s, boundary_score: None, tags: tags.to_vec() }
}

proptest! {
    #![proptest_config(create_seeded_config(300))]

    #[test]
    fn scores_equal_the_reference_implementation(truth in generate_videos(), predictions in generate_videos()) {
        let report = evaluate_predictions(&LABELS.iter().collect(), &truth, &predictions, SummaryOptions::default());
        let EvaluationScores { f1, map, score } = report.scores;
        let expected = compute_reference_scores(&truth, &predictions);
        prop_assert!((f1 - expected.0).abs() < 1e-12 && (map - expected.1).abs() < 1e-12, "{f1} {map} {expected:?}");
        prop_assert_eq!(score, f1 * map);
    }
}

#[test]
fn boundary_at_exactly_the_tolerance_does_not_match() {
    assert_eq!(
        BoundaryCounts::from_times(&[4.0, 8.0], &[4.5, 7.6, 8.0]),
        BoundaryCounts { true_positives: 1, false_positives: 2, false_negatives: 1 }
    );
}

#[test]
fn only_the_top_20_labels_of_a_scene_are_scored() {
    let labels: LabelSet = (0..21).map(|label| label.to_string()).collect();
    let tags: Vec<_> = (0..21).map(|label| (label, f64::from(label) / 21.0)).collect();
    let videos = ScenesByVideo::from([("a".into(), vec![create_scene(0.0, 1.0, &tags)])]);
    let report = evaluate_predictions(&labels, &videos, &videos, SummaryOptions::default());
    assert_eq!((report.labels[0].ap, report.labels[1].ap), (0.0, 1.0));
}

#[test]
fn merged_scene_scores_are_weighted_by_duration() {
    let weak_scene = AnnotatedSegment { boundary_score: Some(0.2), ..create_scene(3.0, 4.0, &[(0, 0.4), (1, 1.0)]) };
    let scenes = [create_scene(0.0, 3.0, &[(0, 0.8)]), weak_scene];
    assert_eq!(merge_scenes_below(&scenes, 0.2), scenes);
    assert_eq!(merge_scenes_below(&scenes, 0.3), [create_scene(0.0, 4.0, &[(0, 0.8 * 0.75 + 0.1), (1, 0.25)])]);
}

/// Half of 400 videos are fully correct and half fully wrong, so the F1 interval is binomial: 0.5 ± 0.049.
#[test]
fn bootstrap_intervals_match_the_binomial_interval() {
    let create_video = |cut_s: f64| vec![create_scene(0.0, cut_s, &[(0, 0.9)]), create_scene(cut_s, 20.0, &[])];
    let truth: ScenesByVideo = (0..400).map(|id| (format!("{id:03}"), create_video(9.0))).collect();
    let predictions: ScenesByVideo =
        (0..400).map(|id| (format!("{id:03}"), create_video([9.0, 1.0][id % 2]))).collect();
    let report = evaluate_predictions(&["home"].iter().collect(), &truth, &predictions, SummaryOptions::FULL);
    let EvaluationScores { f1: [low, high], map, .. } = report.intervals.unwrap();
    assert!((low - 0.451).abs() < 0.008 && (high - 0.549).abs() < 0.008, "{low} {high}");
    // All scores are tied, so average precision is the square of the fraction of correct videos.
    assert!((map[0] - low * low).abs() < 1e-3 && (map[1] - high * high).abs() < 1e-3, "{map:?}");
    assert_eq!((report.worst[0].video_id.as_str(), report.worst[0].scores.score), ("001", 0.0));
    assert_eq!(report.labels[0].precision_by_recall[9..12], [0.5, 0.5, 0.0]);
}
