use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::dataflow::cluster::Cluster;
use crate::formats::annotations::{AnnotatedSegment, LabelSet};
use crate::lake::rows::{Scene, Tag};
use crate::metrics::tests::{LABELS, compute_reference_scores, create_seeded_config, generate_scenes};
use crate::metrics::{MAX_LABELS_PER_SCENE, ScenesByVideo, evaluate_predictions, merge_scenes_below};

#[derive(Clone, Debug)]
enum InputChange {
    Truth(String, Option<Vec<AnnotatedSegment>>),
    Predictions(String, Option<Vec<AnnotatedSegment>>),
    Threshold(f64),
}

fn generate_epochs() -> impl Strategy<Value = Vec<Vec<InputChange>>> {
    let generate_video = || ("[a-e]", prop::option::weighted(0.8, generate_scenes()));
    let change = prop_oneof![
        3 => generate_video().prop_map(|(id, scenes)| InputChange::Truth(id, scenes)),
        4 => generate_video().prop_map(|(id, scenes)| InputChange::Predictions(id, scenes)),
        1 => (0..9).prop_map(|eighths| InputChange::Threshold(f64::from(eighths) / 8.0)),
    ];
    prop::collection::vec(prop::collection::vec(change, 0..5), 1..8)
}

fn replace_video(videos: &mut ScenesByVideo, id: &str, scenes: &Option<Vec<AnnotatedSegment>>) -> Option<SharedScenes> {
    videos.remove(id);
    videos.extend(scenes.clone().map(|scenes| (id.to_owned(), scenes)));
    scenes.clone().map(Arc::new)
}

/// Applies each epoch's changes, and compares the result with a batch computation.
fn apply_and_check_epochs(worker: &mut Worker, epochs: &[Vec<InputChange>]) {
    let Some(mut evaluator) = Evaluator::new(worker, MAX_LABELS_PER_SCENE) else { return };
    let (labels, options): (LabelSet, _) =
        (LABELS.iter().collect(), SummaryOptions { resample_count: 20, ..SummaryOptions::FULL });
    let (mut truth, mut predictions, mut merged, mut threshold) =
        (ScenesByVideo::new(), ScenesByVideo::new(), ScenesByVideo::new(), 0.0);
    for changes in epochs {
        let mut changed_ids = BTreeSet::new();
        for change in changes {
            match change {
                InputChange::Truth(id, scenes) => evaluator.set_truth(id, replace_video(&mut truth, id, scenes)),
                InputChange::Predictions(id, scenes) => {
                    evaluator.set_predictions(id, replace_video(&mut predictions, id, scenes))
                }
                InputChange::Threshold(value) => {
                    threshold = *value;
                    evaluator.set_threshold(threshold);
                }
            }
            if let InputChange::Truth(id, _) | InputChange::Predictions(id, _) = change {
                changed_ids.insert(id.clone());
            }
        }
        let current_scenes: ScenesByVideo =
            predictions.iter().map(|(id, scenes)| (id.clone(), merge_scenes_below(scenes, threshold))).collect();
        changed_ids.extend(current_scenes.keys().filter(|id| current_scenes.get(*id) != merged.get(*id)).cloned());
        merged = current_scenes;

        let report = EvaluationReport::new(&labels, &evaluator.wait_for_summary(worker, options));
        let (f1, map) = compute_reference_scores(&truth, &merged);
        assert!((report.scores.f1 - f1).abs() < 1e-12 && (report.scores.map - map).abs() < 1e-12);
        assert_eq!(report, evaluate_predictions(&labels, &truth, &merged, options));
        assert!(
            evaluator.matched_video_count() <= changed_ids.len(),
            "{} matched for {changed_ids:?}",
            evaluator.matched_video_count()
        );
    }
}

proptest! {
    #![proptest_config(create_seeded_config(60))]

    #[test]
    fn incremental_results_equal_batch_results(epochs in generate_epochs(), worker_count in 1..4_usize) {
        let run_worker = move |worker: &mut Worker| {
            apply_and_check_epochs(worker, &epochs);
            Ok(())
        };
        Cluster::alone().execute_on_threads(&[], worker_count, run_worker).unwrap();
    }
}

/// Returns the final report for videos that finish in the order of `ids`, each with the true scene of `x.mp4`.
fn run_live_score(ids: &[&str], annotated_only: bool) -> EvaluationReport {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "video,start,end,label\nx.mp4,0,5,home\ny.mp4,0,5,home\n").unwrap();
    let truth = GroundTruth::read(file.path().to_str().unwrap(), None, annotated_only).unwrap();
    let run_worker = |worker: &mut Worker| {
        let mut live_score = LiveScore::new(worker, Some(truth));
        let tag = Tag { label: "home".into(), score: 0.9, ..Tag::default() };
        live_score.update_video(ids[0], &[Scene { end_s: 5.0, ..Scene::default() }], std::slice::from_ref(&tag));
        worker.step_while(|| live_score.poll_scores().is_none());
        assert_eq!(live_score.poll_scores().unwrap().score, 1.0, "unfinished videos must not be scored");
        for id in &ids[1..] {
            live_score.update_video(id, &[Scene { end_s: 5.0, ..Scene::default() }], std::slice::from_ref(&tag));
            live_score.poll_scores();
        }
        Ok(live_score.finish(worker).unwrap())
    };
    Cluster::alone().execute(&[], run_worker).unwrap()
}

#[test]
fn path_matches_truth_by_file_name_only_if_the_name_is_unique() {
    let unique_name = run_live_score(&["ads/x.mp4"], false);
    assert_eq!((unique_name.scores.map, unique_name.videos.truth_only), (0.5, vec!["y.mp4".to_owned()]));
    assert_eq!(run_live_score(&["ads/x.mp4", "old/x.mp4"], false).videos.predictions_only, ["ads/x.mp4", "old/x.mp4"]);
    let exact_match = run_live_score(&["ads/x.mp4", "x.mp4"], false);
    assert_eq!(exact_match, run_live_score(&["x.mp4", "ads/x.mp4"], false));
    assert_eq!((exact_match.scores.map, exact_match.videos.on_both_sides), (0.25, 1));
    assert_eq!(run_live_score(&["ads/x.mp4", "x.mp4", "z.mp4"], true).scores.map, 0.5);
}
