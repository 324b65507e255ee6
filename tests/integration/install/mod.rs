//! Tests of an installation: its layout, `doctor`, `models fetch`, help and completions.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::media::run_ffmpeg;
use crate::support::{CommandAssertions, create_adscope_command, get_installed_path, get_repository_path};

/// A loopback URL with no listener, so that every download fails.
const UNREACHABLE_HUB_URL: &str = "http://127.0.0.1:9";

fn run_doctor(command: &mut Command, exit_code: i32) -> Value {
    serde_json::from_str(&command.args(["doctor", "--json"]).assert_exit_code(exit_code).0).unwrap()
}

#[test]
fn staged_install_loads_bundled_libraries_after_relocation() {
    let temporary_directory = TempDir::new().unwrap();
    let root = temporary_directory.path().canonicalize().unwrap();
    let mut stage_command = Command::new(get_repository_path("scripts/stage.sh"));
    stage_command
        .arg(env!("CARGO_BIN_EXE_adscope"))
        .arg(get_installed_path("site-packages"))
        .arg(root.join("original prefix"))
        .assert_success();
    std::fs::rename(root.join("original prefix"), root.join("moved")).unwrap();
    let create_staged_command = || {
        let mut command = Command::new(root.join("moved/bin/adscope"));
        command.current_dir(&root).env_clear().env("HOME", &root);
        command.env("ADSCOPE_OCR_MODEL", get_installed_path("site-packages/rapidocr/models"));
        command
    };
    for library in &run_doctor(&mut create_staged_command(), 0)["libraries"].as_array().unwrap()[..2] {
        assert!(Path::new(library["detail"].as_str().unwrap()).starts_with(root.join("moved/lib")), "{library}");
    }
    run_ffmpeg(&root, "-f lavfi -i testsrc2=s=160x120:d=0.4 clip.mp4");
    let disabled_stages = ["frames", "speech", "scenes", "breaks"].map(|stage| format!("{stage}.enabled = false\n"));
    std::fs::write(root.join("job.toml"), disabled_stages.concat()).unwrap();
    create_staged_command().args(["index", "clip.mp4", "--out", "lake", "--job", "job.toml"]).assert_success();
    Command::new("bash").arg("-n").arg(root.join("moved/share/bash-completion/completions/adscope")).assert_success();
}

#[test]
fn doctor_suggests_fetching_missing_models_and_fails_on_an_invalid_model_directory() {
    let empty_directory = TempDir::new().unwrap();
    let diagnosis = run_doctor(
        create_adscope_command()
            .env("HF_HUB_CACHE", empty_directory.path())
            .env("ADSCOPE_OCR_MODEL", empty_directory.path()),
        1,
    );
    let [frames, speech, text] = &diagnosis["models"].as_array().unwrap()[..] else { panic!("{diagnosis}") };
    for model in [frames, speech] {
        assert_eq!(model["state"], "missing");
        assert!(model["fix"].as_str().unwrap().contains("adscope models fetch"));
    }
    assert_eq!(text["state"], "broken");
    assert!(text["detail"].as_str().unwrap().ends_with("must hold one *det*.onnx, but holds 0"), "{text}");
}

#[test]
fn models_fetch_caches_every_model_for_offline_use() {
    let listing = create_adscope_command().args(["models", "fetch"]).assert_success();
    assert!(listing.lines().count() > 2 && listing.lines().all(|file| Path::new(file).is_file()), "{listing}");
    assert_eq!(
        create_adscope_command().env("HF_ENDPOINT", UNREACHABLE_HUB_URL).args(["models", "fetch"]).assert_success(),
        listing
    );
    let diagnosis = run_doctor(&mut create_adscope_command(), 0);
    assert!(diagnosis["models"].as_array().unwrap().iter().all(|model| model["state"] == "ok"), "{diagnosis}");
}

#[test]
fn every_subcommand_help_contains_an_example() {
    let (mut pending_paths, mut command_count) = (vec![Vec::new()], 0);
    while let Some(command_path) = pending_paths.pop() {
        let help = create_adscope_command().args(&command_path).arg("-h").assert_success();
        let example = format!("adscope {}", command_path.join(" "));
        let has_example = help.split_once("Example").is_some_and(|(_, examples)| examples.contains(&example));
        assert!(command_path.is_empty() || has_example, "{help}");
        let listing = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listing.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
        pending_paths
            .extend(names.filter(|name| *name != "help").map(|name| [&command_path[..], &[name.to_owned()]].concat()));
        command_count += 1;
    }
    assert!(command_count > 10);
}
