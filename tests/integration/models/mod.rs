//! Compares each model with its reference implementation, and tests the stages on videos with known content.

mod ocr;
mod siglip;
mod stages;
mod whisper;

use std::path::Path;
use std::process::Command;

use serde::de::DeserializeOwned;

use crate::support::{CommandAssertions, create_python_command};

/// Runs `reference_models.py` on the files in `directory` and parses its output.
fn run_reference_model<T: DeserializeOwned>(model_name: &str, directory: &Path, arguments: &[&str]) -> T {
    let mut command = create_python_command("tests/integration/models/reference_models.py");
    serde_json::from_str(&command.arg(model_name).arg(directory).args(arguments).assert_success()).unwrap()
}

/// Runs FFmpeg in `directory`. `inputs` and `output` are split at whitespace; `graph` is passed as one argument.
fn run_ffmpeg(directory: &Path, inputs: &str, graph: &str, output: &str) {
    let mut command = Command::new("ffmpeg");
    command.current_dir(directory).args(["-v", "error"]).args(inputs.split_whitespace());
    command.args(["-filter_complex", graph]).args(output.split_whitespace()).assert_success();
}

/// Returns a `drawtext` filter for white text, with additional `options`.
fn format_drawtext_filter(text: &str, size: u32, options: &str) -> String {
    format!("drawtext=font='Noto Sans CJK SC':fontcolor=white:borderw=2:fontsize={size}:text='{text}':{options}")
}

/// Synthesizes `words` to the WAV `file` in `directory`.
fn synthesize_speech(directory: &Path, file: &str, words: &str) {
    Command::new("espeak-ng")
        .current_dir(directory)
        .args(["-v", "en-us", "-s", "140", "-w", file, words])
        .assert_success();
}

fn compute_cosine_similarity(left: &[f32], right: &[f32]) -> f64 {
    assert_eq!(left.len(), right.len());
    let compute_dot_product =
        |left: &[f32], right: &[f32]| left.iter().zip(right).map(|(left, right)| f64::from(left * right)).sum::<f64>();
    compute_dot_product(left, right) / (compute_dot_product(left, left) * compute_dot_product(right, right)).sqrt()
}
