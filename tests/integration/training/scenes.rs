//! Tests the untrained scene segmenter.

use adscope::analysis::scenes::SceneSegmenter;
use adscope::job::Job;
use adscope::lake::rows::{Frame, Scene, Shot, TextLine, VideoRows};
use adscope::models::device::{DeviceChoice, Devices};
use proptest::prelude::*;

fn segment_scenes(rows: &VideoRows, threshold: f32) -> Vec<Scene> {
    let mut job = Job::default();
    job.scenes.threshold = threshold;
    SceneSegmenter::load(&job, &Devices::find(DeviceChoice::Cpu).unwrap()).unwrap().segment_scenes(rows).unwrap()
}

/// Creates one shot per `(duration_s, angle)`. The similarity of two shots is the cosine of their angle difference.
fn create_video_rows(shots: &[(f64, f32)]) -> VideoRows {
    let mut rows = VideoRows::default();
    for &(duration_s, angle) in shots {
        let start_s = rows.shots.last().map_or(0.0, |shot| shot.end_s);
        rows.shots.push(Shot { start_s, end_s: start_s + duration_s, ..Shot::default() });
        let embedding = vec![angle.cos(), angle.sin()];
        rows.frames.push(Frame { time_s: start_s + duration_s / 2.0, embedding, ..Frame::default() });
    }
    rows
}

fn compute_scene_starts(rows: &VideoRows) -> Vec<f64> {
    segment_scenes(rows, 0.5).iter().map(|scene| scene.start_s).collect()
}

#[test]
fn alternating_shots_form_one_scene() {
    let dialogue = [(1.0, 0.0), (1.0, 1.0), (1.0, 0.0), (1.0, 1.0), (1.0, 0.0)];
    assert_eq!(
        compute_scene_starts(&create_video_rows(&[&dialogue[..], &[(2.0, 3.0), (2.0, 3.1)]].concat())),
        [0.0, 5.0]
    );
}

#[test]
fn text_line_merges_shots_without_frame_embeddings() {
    let mut rows = create_video_rows(&[(4.0, 0.0); 3]);
    rows.frames.clear();
    assert_eq!(compute_scene_starts(&rows), [0.0, 4.0, 8.0]);
    rows.ocr.push(TextLine { start_s: 1.0, end_s: 8.1, ..TextLine::default() });
    assert_eq!(compute_scene_starts(&rows), [0.0, 8.0]);
}

#[test]
fn audio_only_file_has_no_scenes() {
    assert_eq!(segment_scenes(&VideoRows::default(), 0.5), []);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn scenes_partition_video_and_higher_threshold_only_merges(
        shots in prop::collection::vec((prop_oneof![0.04..0.3, 0.3..20.0], 0f32..1.5), 1..60),
        threshold in 0f32..1.0,
    ) {
        let rows = create_video_rows(&shots);
        let (unfiltered, filtered) = (segment_scenes(&rows, 0.0), segment_scenes(&rows, threshold));
        prop_assert_eq!((filtered[0].start_s, filtered[filtered.len() - 1].end_s), (0.0, rows.shots[shots.len() - 1].end_s));
        prop_assert!(filtered.windows(2).all(|pair| pair[0].end_s == pair[1].start_s && pair[0].scene + 1 == pair[1].scene));
        prop_assert!(filtered.iter().all(|scene| rows.shots.iter().any(|shot| shot.start_s == scene.start_s)));
        let expected_starts = unfiltered.iter().filter(|scene| scene.boundary_score >= threshold).map(|scene| scene.start_s);
        prop_assert!(expected_starts.eq(filtered.iter().map(|scene| scene.start_s)));
    }
}
