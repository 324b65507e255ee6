//! Decoding and shot detection, on files generated with the `ffmpeg` command.

mod guards;
mod irregular_inputs;
mod shots;
mod time_ranges;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;

use adscope::extract::scan::{DecodeEvent, DecodeRequest, DecodeSummary, DecoderPool, Failure, SamplingSpec};
use adscope::job::LimitSettings;
use adscope::media::{RgbImage, SAMPLE_RATE, TargetSize};

use crate::support::{CommandAssertions, get_repository_path};

static DECODER_POOL: LazyLock<DecoderPool> = LazyLock::new(|| DecoderPool::with_program(get_decoder_path()));

/// Contains `awkward/`, `ok/` and `partial/`. They are regenerated only when their scripts change.
static INPUT_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let scripts = ["make.sh", "combine.sh"].map(|name| get_repository_path("tests/data/awkward").join(name));
    let digest = blake3::hash(&scripts.each_ref().map(|script| std::fs::read(script).unwrap()).concat());
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("awkward-{}", &digest.to_hex()[..12]));
    if !directory.exists() {
        let staging_directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Command::new("bash").current_dir(&staging_directory).arg(&scripts[0]).arg("awkward").assert_success();
        Command::new("bash").current_dir(&staging_directory).arg(&scripts[1]).args(["awkward", "."]).assert_success();
        std::fs::rename(staging_directory.keep(), &directory).unwrap();
    }
    directory
});

/// Returns the path of `adscope-decoder`, which Cargo builds for the media crate's integration test.
pub fn get_decoder_path() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_adscope")).with_file_name("adscope-decoder")
}

/// Writes a Bash script that runs `setup` in `directory` and then the decoder, and returns its path.
fn write_decoder_script(directory: &Path, setup: &str) -> PathBuf {
    let (script, path) = (
        format!("#!/bin/bash\ncd {directory:?}\n{setup}\nexec {:?}\n", get_decoder_path()),
        directory.join("decoder.sh"),
    );
    // A subprocess writes the script: exec fails (ETXTBSY) if another thread's child inherits a writable handle.
    Command::new("sh").args(["-c", r#"printf %s "$0" >"$1" && chmod +x "$1""#, &script]).arg(&path).assert_success();
    path
}

/// Runs `ffmpeg` in `directory` with whitespace-separated `arguments`, and returns its standard output.
#[track_caller]
pub fn run_ffmpeg(directory: &Path, arguments: &str) -> Vec<u8> {
    let mut command = Command::new("ffmpeg");
    command.current_dir(directory).args(["-nostdin", "-v", "error", "-y"]).args(arguments.split_whitespace());
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Requests audio and one image per second.
fn default_request() -> DecodeRequest {
    let sampling_specs = vec![SamplingSpec { frames_per_s: 1.0, every_shot: true, size: TargetSize::Exact(160, 120) }];
    DecodeRequest { sampling_specs, needs_audio: true, shots: Default::default(), limits: LimitSettings::default() }
}

/// The complete output of decoding one file.
#[derive(Debug)]
struct DecodedMedia {
    summary: DecodeSummary,
    images: Vec<RgbImage>,
    samples: Vec<f32>,
}

impl DecodedMedia {
    fn cut_times_s(&self) -> Vec<f64> {
        self.summary.shots.iter().skip(1).map(|shot| shot.start_s).collect()
    }

    /// Returns the time of the first loud sample after `from_s`.
    fn find_onset_s(&self, from_s: f64) -> Option<f64> {
        let start_index = (from_s * SAMPLE_RATE as f64) as usize;
        let loud_offset = self.samples.iter().skip(start_index).position(|sample| sample.abs() > 0.05)?;
        Some((start_index + loud_offset) as f64 / SAMPLE_RATE as f64)
    }
}

fn decode_with_pool(decoder_pool: &DecoderPool, file: &Path, request: &DecodeRequest) -> Result<DecodedMedia, Failure> {
    let (mut images, mut audio) = (Vec::new(), Vec::new());
    let summary = decoder_pool.decode_file(file, request, &AtomicBool::new(false), &mut |event| {
        match event {
            DecodeEvent::Image(_, image) => images.push(image),
            DecodeEvent::Audio(samples) => audio.extend(samples),
            DecodeEvent::ShotStart(_) => {}
        }
        Ok(())
    })?;
    Ok(DecodedMedia { summary, images, samples: audio })
}

#[track_caller]
fn decode_file(file: &Path) -> DecodedMedia {
    decode_with_pool(&DECODER_POOL, file, &default_request())
        .unwrap_or_else(|failure| panic!("{}: {failure}", file.display()))
}

/// Returns the mean absolute difference of two images, in 8-bit levels.
pub fn compute_mean_difference(left: &[u8], right: &[u8]) -> f64 {
    assert_eq!(left.len(), right.len());
    left.iter().zip(right).map(|(left, right)| f64::from(left.abs_diff(*right))).sum::<f64>() / left.len() as f64
}
