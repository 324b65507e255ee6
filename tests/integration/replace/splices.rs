//! The output video, verified by decoding it with the `ffmpeg` command.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::fixtures::{BAND_COUNT, BASE_FREQUENCY_HZ, build_replace_command, write_clip, write_recording_lake};
use crate::media::run_ffmpeg;
use crate::support::CommandAssertions;

const INVENTORY_CSV: &str = "file,category\nloud.mp4,car\nquiet.mkv,drink\n";
const VIEWER_TOML: &str = "interests = ['car']";
const SAMPLE_RATE: usize = 48_000;

/// Writes a 12 s recording, encoded with `options`, with breaks at its start, middle and end, and two spots in other
/// formats.
fn create_fixture(options: &str, name: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    write_clip(directory.path(), 0, 12, ("320:180", 25), 0.2, &format!("{options} {name}"));
    write_clip(directory.path(), 1, 2, ("640:360", 30), 0.9, "-ac 2 -preset ultrafast loud.mp4");
    write_clip(directory.path(), 2, 1, ("160:120", 25), 0.03, "-ar 22050 -c:a flac -preset ultrafast quiet.mkv");
    write_recording_lake(
        directory.path(),
        name,
        12.0,
        &[(0.0, 2.0, 0.9), (4.44, 7.44, 0.9), (9.0, 10.0, 0.5), (11.0, 12.0, 0.9)],
    );
    directory
}

/// Returns the `(clip_index, frame_index)` expected at `output_index`.
fn get_expected_frame(output_index: usize) -> (usize, usize) {
    let to_30_fps_index = |output_index: usize| (12 * output_index + 6) / 10;
    match output_index {
        0..50 => (1, to_30_fps_index(output_index)),
        111..161 => (1, to_30_fps_index(output_index - 111)),
        161..186 => (2, output_index - 161),
        275.. => (2, output_index - 275),
        _ => (0, output_index),
    }
}

fn run_ffprobe(directory: &Path, entries: &str, streams: &str, name: &str) -> Vec<f64> {
    let mut command = Command::new("ffprobe");
    command.current_dir(directory).args(["-v", "error", "-of", "default=nw=1:nk=1", "-select_streams", streams]);
    command.args(["-show_entries", entries, name]).assert_success().lines().map(|line| line.parse().unwrap()).collect()
}

/// Checks every frame of the file `name`, and the frequency and amplitude of the audio at that frame.
fn assert_frames_and_audio(directory: &Path, name: &str) {
    assert_eq!(run_ffprobe(directory, "frame=width,height", "v", name), [320.0, 180.0].repeat(300), "{name}");
    let times_s = run_ffprobe(directory, "frame=pts_time", "v", name);
    let band_options =
        format!("-fps_mode passthrough -vf crop=2:ih,scale=1:{BAND_COUNT}:flags=area -pix_fmt gray -f rawvideo -");
    let frames = run_ffmpeg(directory, &format!("-i {name} {band_options}"));
    let samples = run_ffmpeg(directory, &format!("-i {name} -af pan=mono|c0=c0 -ar {SAMPLE_RATE} -f f32le -"));
    let samples: Vec<_> = samples.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
    let audio_start_s = run_ffprobe(directory, "frame=pts_time", "a", name)[0];
    assert!((audio_start_s + samples.len() as f64 / SAMPLE_RATE as f64 - times_s[0] - 12.0).abs() < 0.05, "{name}");
    for (index, bands) in frames.chunks(BAND_COUNT).enumerate() {
        let code: usize = bands.iter().enumerate().map(|(bit, luma)| usize::from(*luma > 128) << bit).sum();
        let (clip_index, frame_index) = (code / 1000, code % 1000);
        let (expected_clip, expected_frame) = get_expected_frame(index);
        // Clip 1 is 30 fps, so two of its frames can be equally close to an output frame.
        assert!(
            clip_index == expected_clip && frame_index.abs_diff(expected_frame) <= usize::from(clip_index == 1),
            "{name}: frame {index} has code {code}"
        );
        assert!(
            (times_s[index] - times_s[0] - index as f64 / 25.0).abs() < 0.002,
            "{name}: frame {index} has timestamp {}",
            times_s[index]
        );

        let window =
            &samples[((times_s[index] - audio_start_s + 0.02) * SAMPLE_RATE as f64) as usize..][..SAMPLE_RATE / 100];
        let peak = window.iter().fold(0.0, |peak: f32, sample| peak.max(sample.abs()));
        let frequency_hz = 50 * window.windows(2).filter(|pair| pair[0] * pair[1] < 0.0).count();
        if frame_index / if clip_index == 1 { 6 } else { 5 } % 2 == 0 {
            assert!((0.16..0.25).contains(&peak), "{name}: frame {index} has peak amplitude {peak}");
            assert!(
                frequency_hz.abs_diff(BASE_FREQUENCY_HZ * (clip_index + 2)) <= 50,
                "{name}: frame {index} has frequency {frequency_hz}"
            );
        } else {
            assert!(peak < 0.04, "{name}: frame {index} should be silent, but has peak amplitude {peak}");
        }
    }
}

#[test]
fn frames_and_audio_are_exact_around_every_splice() {
    for (options, name, output_name) in [
        ("-preset veryfast -g 20 -c:a aac -output_ts_offset 95440", "news.ts", "out.mp4"),
        ("-preset veryfast -g 20", "news.mp4", "out.ts"),
        ("-vf scale=240:180 -aspect 16:9 -c:v mpeg2video -q:v 2 -bf 2 -c:a flac", "news.mkv", "out.mkv"),
    ] {
        let directory = create_fixture(options, name);
        build_replace_command(directory.path(), name, INVENTORY_CSV, VIEWER_TOML)
            .args(["--out", output_name])
            .assert_success();
        assert_frames_and_audio(directory.path(), output_name);
    }
}

#[test]
fn h264_gops_without_a_splice_are_stream_copied() {
    let directory =
        create_fixture("-vf noise=alls=20:allf=t -preset veryfast -x264-params keyint=25:scenecut=0", "news.mp4");
    let compute_frame_hashes = |name: &str| -> Vec<_> {
        let lines = String::from_utf8(run_ffmpeg(directory.path(), &format!("-i {name} -an -f framemd5 -"))).unwrap();
        lines.lines().filter(|line| !line.starts_with('#')).map(|line| line[line.len() - 32..].to_owned()).collect()
    };
    let find_identical_frames = |flags: &[&str]| -> Vec<_> {
        build_replace_command(directory.path(), "news.mp4", INVENTORY_CSV, VIEWER_TOML)
            .args(["--out", "out.mp4"])
            .args(flags)
            .assert_success();
        let pairs = compute_frame_hashes("news.mp4").into_iter().zip(compute_frame_hashes("out.mp4"));
        pairs
            .enumerate()
            .filter(|(_, (input_hash, output_hash))| input_hash == output_hash)
            .map(|(index, _)| index)
            .collect()
    };
    assert_eq!(find_identical_frames(&[]), (50..100).chain(200..275).collect::<Vec<_>>());
    assert_eq!(find_identical_frames(&["--reencode"]), [0; 0]);
}

#[test]
fn inputs_are_never_overwritten_and_failure_leaves_no_output() {
    let directory = create_fixture("-preset ultrafast", "news.mp4");
    let (root, original_bytes) = (directory.path(), std::fs::read(directory.path().join("news.mp4")).unwrap());
    std::fs::hard_link(root.join("news.mp4"), root.join("hard.mp4")).unwrap();
    std::os::unix::fs::symlink("news.mp4", root.join("soft.mp4")).unwrap();
    for output_name in ["news.mp4", "lake/../news.mp4", "new/../news.mp4", "hard.mp4", "soft.mp4", "loud.mp4"] {
        let (_, stderr) = build_replace_command(root, "news.mp4", INVENTORY_CSV, VIEWER_TOML)
            .args(["--out", output_name])
            .assert_exit_code(2);
        assert!(stderr.contains("--out is an input"), "{stderr}");
    }
    assert_eq!(std::fs::read(root.join("news.mp4")).unwrap(), original_bytes);

    let wrong_duration_inventory = "file,category,duration_s\nloud.mp4,car,3\n";
    let (_, stderr) = build_replace_command(root, "news.mp4", wrong_duration_inventory, VIEWER_TOML)
        .args(["--out", "output/out.mp4"])
        .assert_exit_code(1);
    assert!(stderr.contains("spot `loud.mp4` has a duration of 2.00 s, expected 3.00 s"), "{stderr}");
    assert_eq!(root.join("output").read_dir().unwrap().count(), 0);
}
