//! `adscope eval` matches the official evaluator for every input format and worker count.

use std::path::Path;
use std::process::Command;

use adscope::dataflow::cluster::Cluster;
use adscope::dataflow::eval::{self, EvaluationRequest, GroundTruth};
use adscope::lake::rows::{Metric, Scene, Tag, Video, VideoRows};
use adscope::lake::{Address, LakeWriter, Snapshot};
use adscope::metrics::{EvaluationReport, SummaryOptions};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{CommandAssertions, create_adscope_command};

/// Small cases, each with its mAP from the official TAAC evaluator.
const CASES: &str = include_str!("cases.json");

/// Creates a directory with `labels.txt`, and with `truth.json` and `predictions.json` for the videos of all cases.
pub fn write_all_cases() -> TempDir {
    let (directory, file) = (TempDir::new().unwrap(), serde_json::from_str::<Value>(CASES).unwrap());
    for side in ["truth", "predictions"] {
        let mut videos = serde_json::Map::new();
        for case in file["cases"].as_array().unwrap() {
            let prefix_id =
                |(id, video): (&String, &Value)| (format!("{}-{id}", case["name"].as_str().unwrap()), video.clone());
            videos.extend(case[side].as_object().unwrap().iter().map(prefix_id));
        }
        std::fs::write(directory.path().join(format!("{side}.json")), json!(videos).to_string()).unwrap();
    }
    std::fs::write(directory.path().join("labels.txt"), "home\t0\npark\t1\npromo\t2\njoy\t3").unwrap();
    directory
}

/// Builds an `adscope eval` command for `truth.json` and `labels.txt` in `directory`.
pub fn build_eval_command(directory: &Path, predictions: &str) -> Command {
    let mut command = create_adscope_command();
    command.current_dir(directory).args(["eval", "--truth", "truth.json", "--labels", "labels.txt"]);
    command.args(["--predictions", predictions]);
    command
}

/// Writes a lake with `videos` at `path`.
pub fn write_lake(path: &Path, videos: &[(&str, VideoRows)]) {
    let writer = LakeWriter::open(&Address::from_path(path).unwrap()).unwrap();
    let mut stager = writer.create_stager();
    videos.iter().for_each(|(id, rows)| stager.replace_video(id, rows, VideoRows::TABLES).unwrap());
    writer.finish(vec![stager.flush().unwrap()]).unwrap();
}

fn run_json_report(command: &mut Command) -> EvaluationReport {
    serde_json::from_str(&command.arg("--json").assert_success()).unwrap()
}

#[test]
fn map_equals_the_official_evaluator_on_one_and_four_workers() {
    let directory = write_all_cases();
    let get_path = |name: &str| directory.path().join(name).display().to_string();
    for case in serde_json::from_str::<Value>(CASES).unwrap()["cases"].as_array().unwrap() {
        for side in ["truth", "predictions"] {
            std::fs::write(get_path(side), case[side].to_string()).unwrap();
        }
        let [single_worker, four_workers] = [1, 4].map(|worker_count| {
            let (truth, labels, predictions) = (get_path("truth"), get_path("labels.txt"), get_path("predictions"));
            let request = EvaluationRequest {
                predictions,
                baseline: None,
                sweep_thresholds: vec![],
                max_labels_per_scene: 20,
                options: SummaryOptions::FULL,
            };
            let run_worker = move |worker: &mut _| {
                eval::run_evaluation(worker, &request, || GroundTruth::read(&truth, Some(labels.as_ref()), false))
            };
            Cluster::alone().execute_on_threads(&[], worker_count, run_worker).unwrap().remove(0).unwrap()
        });
        assert!(
            (single_worker.scores.map - case["map"].as_f64().unwrap()).abs() < 1e-9,
            "{}: {}",
            case["name"],
            single_worker.scores
        );
        assert_eq!(single_worker, four_workers);
    }
}

#[test]
fn three_processes_print_the_same_output_as_one_worker() {
    let directory = write_all_cases();
    let run_eval =
        |flags: [&str; 2]| build_eval_command(directory.path(), "predictions.json").args(flags).assert_exit_code(0);
    let (tables, warnings) = run_eval(["--workers", "1"]);
    assert_eq!(run_eval(["--processes", "3"]), (tables.clone(), warnings.clone()));
    assert!(tables.contains("Videos: 23 on both sides, 1 with truth only, 1 with predictions only"), "{tables}");
    for expected_name in ["video_missing_from_predictions-b.mp4", "false_positive-z.mp4", "beach"] {
        assert!(warnings.contains(expected_name), "{warnings}");
    }
}

#[test]
fn malformed_file_fails_all_processes_with_one_error_line() {
    let directory = write_all_cases();
    let malformed = json!({"a.mp4": {"result": [{"segment": [0, 1], "labels": ["hmoe"], "scores": [1]}]}});
    std::fs::write(directory.path().join("bad.json"), malformed.to_string()).unwrap();
    let (_, log) = build_eval_command(directory.path(), "bad.json")
        .args(["--processes", "2", "--workers", "2"])
        .assert_exit_code(1);
    let line = "bad.json: video `a.mp4`, `labels` of the scene at 0 s: `hmoe` is not in the label list";
    assert_eq!(log, format!("error: {line} (the closest match is `home`)\n"));
}

/// Returns predictions for two true scenes, the first of which is split by a low-scoring boundary.
fn create_oversegmented_rows() -> VideoRows {
    let scenes = [(0.0, 1.0, 1.0, "home"), (1.0, 4.0, 0.3, "home"), (4.0, 10.0, 0.7, "park")];
    let video = Video { status: "ok".into(), duration_s: 10.0, ..Video::default() };
    let mut rows = VideoRows { video, ..VideoRows::default() };
    for ((start_s, end_s, boundary_score, label), scene) in scenes.into_iter().zip(0..) {
        rows.scenes.push(Scene { scene, start_s, end_s, boundary_score });
        rows.tags.push(Tag { scene, label: label.into(), label_group: "place".into(), score: 0.9 });
    }
    rows
}

#[test]
fn lake_labels_outside_the_label_list_are_skipped_and_counted() {
    let directory = TempDir::new().unwrap();
    let root = directory.path();
    write_lake(&root.join("lake"), &[("a.mp4", create_oversegmented_rows())]);
    std::fs::write(root.join("truth.json"), "video,start,end,label\na.mp4,0,4,\na.mp4,4,10,park\n").unwrap();
    std::fs::write(root.join("labels.txt"), "park").unwrap();
    let report = run_json_report(&mut build_eval_command(root, "lake"));
    assert_eq!((report.scores.map, report.skipped_labels), (1.0, [("home".to_owned(), 2)].into()));
}

#[test]
fn sweep_and_compare_write_to_the_lake_only_with_out_flag() {
    let directory = TempDir::new().unwrap();
    let (root, lake) = (directory.path(), directory.path().join("lake"));
    write_lake(&lake, &[("ads/a.mp4", create_oversegmented_rows()), ("ads/b.mp4", create_oversegmented_rows())]);
    let truth = "video;start;end;label\na.mp4;0;4;home\na.mp4;4;10;park\nb.mp4;0;4;home\nb.mp4;4;10;park\n";
    std::fs::write(root.join("truth.json"), truth).unwrap();
    std::fs::write(root.join("labels.txt"), "home\npark\n").unwrap();
    create_adscope_command()
        .current_dir(root)
        .args(["export", "lake", "--format", "taac", "--out", "submission.json"])
        .assert_success();
    let address = Address::from_path(&lake).unwrap();
    let files_before = address.list().unwrap();

    let sweep_report = run_json_report(build_eval_command(root, "lake").args([
        "--sweep",
        "0.3,0.5,0.7,0.8",
        "--compare",
        "submission.json",
    ]));
    assert_eq!(address.list().unwrap(), files_before);
    let points: Vec<_> =
        sweep_report.sweep.iter().map(|point| (point.scores.f1, point.rematched_video_count)).collect();
    assert_eq!(points, [(2.0 / 3.0, 0), (1.0, 2), (1.0, 0), (0.0, 2)]);
    assert_eq!((sweep_report.scores.map, sweep_report.sweep[1].scores.score), (0.65, 1.0));
    assert_eq!((sweep_report.groups[0].group.as_str(), sweep_report.groups[0].map), ("place", 0.65));
    let comparison = sweep_report.comparison.unwrap();
    assert_eq!((comparison.baseline, comparison.intervals.unwrap().score), (sweep_report.scores, [0.0, 0.0]));

    std::fs::write(root.join("perfect.csv"), truth.replace('\n', ";0.9\n").replacen("0.9", "score", 1)).unwrap();
    let stored_report =
        run_json_report(build_eval_command(root, "lake").args(["--compare", "perfect.csv", "--out", "lake"]));
    assert_eq!(stored_report.comparison.as_ref().unwrap().difference.score, sweep_report.scores.score - 1.0);
    let snapshot = Snapshot::open(&address).unwrap();
    assert_eq!(snapshot.scan_runs::<Metric>().map(|row| row.unwrap().1).collect::<Vec<_>>(), stored_report.to_rows());
}
