//! Trains Ad-Net and the break detector through the command line, and indexes with the checkpoints.

use std::path::Path;

use adscope::lake::rows::{Break, BreakSpot};
use serde_json::Value;

use super::footage::{Footage, build_index_command, read_rows};
use crate::support::{CommandAssertions, create_adscope_command};

const SHORT_SCHEDULE_ARGS: &str = "--epochs 12 --batch-size 8";

fn build_train_command(directory: &Path, arguments: &str) -> std::process::Command {
    let mut command = create_adscope_command();
    command.current_dir(directory).arg("train").args(arguments.split(' ')).arg("--json");
    command
}

fn run_training(directory: &Path, arguments: &str) -> Value {
    serde_json::from_str(&build_train_command(directory, arguments).assert_success()).unwrap()
}

/// Writes a recording with a break from 16 s to 46 s, and its EDL file.
fn write_recording(file: &Path, seed: u64) {
    let (before, after) = (Footage::generate_program(seed, 16), Footage::generate_program(seed + 1, 16));
    Footage::concat(&[&before, &Footage::generate_advert(seed + 2, 30), &after]).write_file(file, "null");
    std::fs::write(file.with_extension("edl"), "16.00\t46.00\t3\n").unwrap();
}

#[track_caller]
fn assert_one_break(lake: &Path) {
    let [(_, detected)] = &read_rows::<Break>(lake)[..] else { panic!("{:?}", read_rows::<Break>(lake)) };
    assert!((detected.start_s - 16.0).abs() < 0.05 && (detected.end_s - 46.0).abs() < 0.05, "{detected:?}");
}

#[test]
fn adnet_trains_on_each_stream_and_is_selectable_by_job() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let mut split = String::from("video_id,part\n");
    for (seed, partition) in (0..).zip(["train", "validation", "test"]) {
        for (category, tint) in [("blue", "rr=0"), ("red", "bb=0")] {
            let file = directory.join(format!("ads/{category}/{partition}.ts"));
            Footage::generate_advert(seed, 16).write_file(&file, &format!("colorchannelmixer={tint}"));
            split += &format!("{category}/{partition}.ts,{partition}\n");
        }
        Footage::generate_program(10 + seed, 48).write_file(&directory.join(format!("shows/{partition}.ts")), "null");
        split += &format!("{partition}.ts,{partition}\n");
    }
    std::fs::write(directory.join("split.csv"), split).unwrap();
    for streams in ["picture", "sound", "both"] {
        let dataset_args = "--adverts ads --programmes shows --split split.csv";
        let test = &run_training(
            directory,
            &format!("adnet {dataset_args} --streams {streams} {SHORT_SCHEDULE_ARGS} --out {streams}"),
        )["test"];
        assert!(
            ["accuracy", "precision", "recall"].iter().all(|key| test[key].as_f64() > Some(0.9)),
            "{streams}: {test}"
        );
        // Both categories have the same audio.
        assert_eq!(test["category_accuracy"].as_f64() > Some(0.9), streams != "sound", "{streams}: {test}");
    }

    write_recording(&directory.join("tv/a.ts"), 20);
    build_index_command(directory, "tv", "lake", "[frames]\nenabled = false\n[breaks]\ndetector = 'sound'\n")
        .assert_success();
    assert_one_break(&directory.join("lake"));
    let spots = read_rows::<BreakSpot>(&directory.join("lake"));
    assert!(spots.iter().all(|(_, spot)| matches!(spot.category.as_deref(), Some("blue" | "red"))), "{spots:?}");
}

#[test]
fn adnet_and_detector_train_on_recordings_with_edl_files() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    [("tv/a.ts", 10), ("tv/b.ts", 20), ("new/c.ts", 30)]
        .into_iter()
        .for_each(|(name, seed)| write_recording(&directory.join(name), seed));
    let adnet = format!("adnet --recordings tv --streams sound {SHORT_SCHEDULE_ARGS} --out adnet");
    assert!(run_training(directory, &adnet)["validation"]["accuracy"].as_f64() > Some(0.9));

    build_index_command(directory, "tv", "lake", "").assert_success();
    let metrics = run_training(directory, "detector --recordings lake --out detector");
    assert!(metrics["train"]["accuracy"].as_f64() > Some(0.99), "{metrics}");
    build_index_command(directory, "new", "new-lake", "[breaks]\ndetector = 'detector'\n").assert_success();
    assert_one_break(&directory.join("new-lake"));

    let run_expecting_failure = |arguments: &str| build_train_command(directory, arguments).assert_exit_code(1).1;
    assert!(
        run_expecting_failure("detector --adverts lake --out other")
            .contains("the training videos contain no programme")
    );
    std::fs::remove_file(directory.join("tv/b.edl")).unwrap();
    assert!(run_expecting_failure(&adnet).contains("b.edl; create an empty file for a recording without breaks"));
}
