//! Trains through the command line on a synthetic lake.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use adscope::analysis::trained::TaggerEnsemble;
use tch::Device;

use super::synthetic_data::{self, LABELS, TRAINING_VIDEO_COUNT};
use super::{assert_command_fails, build_command, run_json_command};
use crate::support::CommandAssertions;

const DATASET_ARGS: &str = "--lake lake --truth truth.json --split split.csv";
const SEGMENTER_ARGS: &str = "train segmenter --features synthetic --width 16 --batch-size 8 --rate 0.003";
const TAGGER_ARGS: &str = "train tagger --features synthetic --text-model bert --clusters 16 --dropout 0.1 \
                      --rate 0.003 --classifier-rate 0.01";

/// Returns the per-label accuracy, on unseen scenes, of the tagger checkpoint in `directory`.
fn compute_label_accuracies(directory: &Path) -> [f64; 3] {
    // Videos alternate between the two replicas.
    let tagger = TaggerEnsemble::open(&[directory.into()], &[Device::Cpu; 2]).unwrap();
    let (mut correct_counts, mut scene_count) = ([0.0; 3], 0.0);
    for (rows, labels) in (1000..1100).map(synthetic_data::generate_video) {
        for tag in tagger.tag_scenes(&rows).unwrap() {
            let label = LABELS.iter().position(|label| *label == tag.label).unwrap();
            correct_counts[label] += f64::from((tag.score > 0.5) == labels[tag.scene as usize][label]);
        }
        scene_count += labels.len() as f64;
    }
    correct_counts.map(|correct_counts| correct_counts / scene_count)
}

#[test]
fn each_branch_learns_only_labels_of_its_modality() {
    let directory = synthetic_data::create_experiment_directory();
    for (options, is_learned) in [
        ("", [true, true, true]),
        ("--no-ocr --no-speech", [true, false, false]),
        ("--no-picture --no-speech", [false, true, false]),
        ("--no-picture --no-ocr --freeze-text", [false, false, true]),
    ] {
        build_command(
            directory.path(),
            &format!("{TAGGER_ARGS} {DATASET_ARGS} --epochs 25 {options} --out tagger --restart"),
        )
        .assert_success();
        let accuracies = compute_label_accuracies(&directory.path().join("tagger"));
        let as_expected = accuracies
            .iter()
            .zip(is_learned)
            .all(|(&accuracy, is_learned)| if is_learned { accuracy > 0.9 } else { accuracy < 0.7 });
        assert!(as_expected, "{options}: {accuracies:?}");
    }
}

/// Lists the path, size and modification time of every file under `directory`.
fn list_file_metadata(directory: &Path) -> Vec<String> {
    let format_entry = |entry: walkdir::DirEntry| {
        let metadata = entry.metadata().unwrap();
        format!("{:?} {} {:?}", entry.path(), metadata.len(), metadata.modified())
    };
    walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().map(|entry| format_entry(entry.unwrap())).collect()
}

#[test]
fn ensemble_trains_concurrently_and_tunes_threshold_on_validation_set() {
    let directory = synthetic_data::create_experiment_directory();
    let (root, lake) = (directory.path(), list_file_metadata(&directory.path().join("lake")));
    let runs = [
        format!("{SEGMENTER_ARGS} --seed 1 --out one"),
        format!("{SEGMENTER_ARGS} --seed 2 --loss focal --out two"),
        format!("{TAGGER_ARGS} --out tagger"),
    ];
    std::thread::scope(|scope| {
        for run in &runs {
            scope.spawn(move || {
                build_command(root, &format!("{run} {DATASET_ARGS} --epochs 20 --split-seed 7")).assert_success()
            });
        }
    });
    let evaluate = "train evaluate --lake lake --split split.csv --segmenter one two --tagger tagger";
    let scores = run_json_command(root, &format!("{evaluate} --truth truth.json --out scores"));
    assert!(
        scores["test"]["f1"].as_f64().unwrap() > 0.95 && scores["test"]["map"].as_f64().unwrap() > 0.85,
        "{scores}"
    );
    assert_eq!(scores["validation_videos"].as_array().unwrap().len(), TRAINING_VIDEO_COUNT / 10);
    assert_eq!(scores["sweep"].as_array().unwrap().len(), 19);
    assert_eq!(list_file_metadata(&root.join("lake")), lake);

    // Changing the test annotations changes the test score but not the selected threshold.
    let mut truth: serde_json::Value =
        serde_json::from_slice(&std::fs::read(root.join("truth.json")).unwrap()).unwrap();
    for (_, video) in truth.as_object_mut().unwrap().iter_mut().skip(TRAINING_VIDEO_COUNT) {
        video["annotations"] = serde_json::json!([{ "segment": [0, 5], "labels": ["visual"] }]);
    }
    std::fs::write(root.join("other.json"), truth.to_string()).unwrap();
    let other = run_json_command(root, &format!("{evaluate} --truth other.json --out other"));
    assert_eq!((&other["threshold"], &other["sweep"]), (&scores["threshold"], &scores["sweep"]));
    assert_eq!(other["test"]["f1"], 0.0);

    let split = std::fs::read_to_string(root.join("split.csv")).unwrap();
    std::fs::write(root.join("split.csv"), split.replacen(",train", ",test", 1)).unwrap();
    assert_command_fails(
        root,
        &format!("{evaluate} --truth truth.json --out leak"),
        1,
        "one was trained or validated on the test video adverts/v000.mp4",
    );
}

#[test]
fn killed_run_resumes_to_identical_weights() {
    let directory = synthetic_data::create_experiment_directory();
    let (root, train) = (directory.path(), format!("{TAGGER_ARGS} {DATASET_ARGS} --epochs 30"));
    let uninterrupted = run_json_command(root, &format!("{train} --out whole"));

    let mut run =
        build_command(root, &format!("{train} --out killed --save-every 0s")).stderr(Stdio::null()).spawn().unwrap();
    while !root.join("killed/checkpoint.json").exists() {
        assert_eq!(run.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(2));
    }
    run.kill().unwrap();
    run.wait().unwrap();
    assert_command_fails(
        root,
        &format!("{train} --out killed --ema 0.5"),
        1,
        "differs from this one in `training.plan.ema`",
    );
    let (stdout, stderr) = build_command(root, &format!("{train} --out killed --json")).assert_exit_code(0);
    assert!(stderr.contains("resuming killed after step"), "{stderr}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&stdout).unwrap(), uninterrupted);
    let read_curve = |name: &str| std::fs::read(root.join(name).join("curve.json")).unwrap();
    assert_eq!(read_curve("killed"), read_curve("whole"));
    assert!(
        build_command(root, &format!("{train} --out killed"))
            .assert_exit_code(0)
            .1
            .contains("killed is already trained")
    );
    assert_ne!(run_json_command(root, &format!("{train} --out other --seed 1"))["weights"], uninterrupted["weights"]);
}

#[test]
fn errors_report_their_cause() {
    let directory = synthetic_data::create_experiment_directory();
    let (root, segmenter) = (directory.path(), format!("{SEGMENTER_ARGS} {DATASET_ARGS} --epochs 1 --out segmenter"));
    assert_command_fails(
        root,
        &format!("train segmenter {DATASET_ARGS} --out x"),
        1,
        "no features of `frames`, only features of `synthetic` (32 dimensions)",
    );
    assert_command_fails(root, &format!("{segmenter} --dropout 1"), 2, "`dropout` must be at least 0 and less than 1");
    assert_command_fails(
        root,
        &format!("{TAGGER_ARGS} {DATASET_ARGS} --out x --no-picture --no-ocr --no-speech"),
        2,
        "requires at least one input",
    );
    assert_command_fails(
        root,
        &format!("{TAGGER_ARGS} {DATASET_ARGS} --out bert"),
        1,
        "bert contains a model that is not a checkpoint",
    );
    std::fs::write(root.join("ms.json"), r#"{"v000.mp4": {"annotations": [{"segment": [4200, 9000], "labels": []}]}}"#)
        .unwrap();
    assert_command_fails(
        root,
        "train segmenter --lake lake --truth ms.json --out x",
        1,
        "a scene of v000.mp4 starts at 4200 s",
    );

    build_command(root, &segmenter).assert_success();
    let evaluate = format!("train evaluate {DATASET_ARGS} --out scores");
    assert_command_fails(
        root,
        &format!("{evaluate} --tagger segmenter"),
        1,
        "segmenter is a segmenter checkpoint, expected a tagger checkpoint",
    );
    let path = root.join("segmenter/checkpoint.json");
    let metadata = std::fs::read_to_string(&path).unwrap();
    for (from, to, message) in [
        ("synthetic", "other", "the model requires features of `other` (32 dimensions), but v0"),
        ("\"format\": 1", "\"format\": 2", "has format 2, but this version of adscope reads format 1"),
        ("\"weights\": \"", "\"weights\": \"0", "is corrupt or from another checkpoint"),
    ] {
        std::fs::write(&path, metadata.replace(from, to)).unwrap();
        assert_command_fails(root, &format!("{evaluate} --segmenter segmenter"), 1, message);
    }
}
