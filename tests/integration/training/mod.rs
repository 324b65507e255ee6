//! Tests scene segmentation, the paper's models, and training.

mod backbones;
mod formulas;
mod learning;
mod scenes;
mod synthetic_data;
mod videos;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tch::{Kind, Tensor};

use crate::support::{CommandAssertions, create_adscope_command, create_python_command};

/// Runs `reference.py` once per process, and returns its output directory.
fn get_reference_directory() -> &'static Path {
    static REFERENCE_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("training-references");
        std::fs::create_dir_all(&directory).unwrap();
        create_python_command("tests/integration/training/reference.py").arg(&directory).assert_success();
        directory
    });
    &REFERENCE_DIRECTORY
}

fn read_reference_tensors(name: &str) -> HashMap<String, Tensor> {
    Tensor::read_safetensors(get_reference_directory().join(format!("{name}.safetensors")))
        .unwrap()
        .into_iter()
        .collect()
}

/// Asserts that the maximum absolute error is at most `tolerance` times the maximum expected magnitude.
#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64, description: &str) {
    let [actual, expected] = [actual, expected].map(|values| values.flatten(0, -1).to_kind(Kind::Double));
    assert_eq!(actual.size(), expected.size(), "{description}");
    let error = ((actual - &expected).abs().max() / expected.abs().max()).double_value(&[]);
    assert!(error <= tolerance, "{description} has relative error {error}, expected at most {tolerance}");
}

/// Builds a single-threaded `adscope` command that runs in `directory`. `arguments` is split at whitespace.
fn build_command(directory: &Path, arguments: &str) -> Command {
    let mut command = create_adscope_command();
    command.current_dir(directory).args(arguments.split_whitespace()).args(["--workers", "1"]);
    command
}

/// Runs a command with `--json` and parses its output.
#[track_caller]
fn run_json_command(directory: &Path, arguments: &str) -> serde_json::Value {
    serde_json::from_str(&build_command(directory, arguments).arg("--json").assert_success()).unwrap()
}

/// Asserts that a command exits with `exit_code` and that its stderr contains `message`.
#[track_caller]
fn assert_command_fails(directory: &Path, arguments: &str, exit_code: i32, message: &str) {
    let (_, stderr) = build_command(directory, arguments).assert_exit_code(exit_code);
    assert!(stderr.contains(message), "{stderr}");
}
