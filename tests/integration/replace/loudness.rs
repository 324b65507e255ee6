//! Loudness normalization, verified with FFmpeg's `ebur128` filter.

use std::ops::Range;
use std::path::Path;

use tempfile::TempDir;

use super::fixtures::{build_replace_command, write_recording_lake};
use crate::media::run_ffmpeg;
use crate::support::CommandAssertions;

/// Returns the integrated loudness of `range_s` of the file `name`, in LUFS.
fn measure_loudness(directory: &Path, name: &str, range_s: Range<f64>) -> f64 {
    let meter = "ebur128=metadata=1,ametadata=print:key=lavfi.r128.I:file=-";
    let arguments = format!("-i {name} -vn -af atrim={}:{},{meter} -f null -", range_s.start, range_s.end);
    let output = String::from_utf8(run_ffmpeg(directory, &arguments)).unwrap();
    output.trim_end().rsplit_once("lavfi.r128.I=").unwrap().1.parse().unwrap()
}

#[test]
fn spot_loudness_matches_the_program_as_measured_by_ffmpeg() {
    // The 5.1 case depends on the channel weights: 1.41 for a surround channel and 0 for the LFE.
    for (channel_map, sample_rate) in [("mono|c0=c0", 32_000), ("stereo|c0=c0", 44_100), ("5.1|LFE=c0|BL=c0", 48_000)] {
        let directory = TempDir::new().unwrap();
        let root = directory.path();
        let write_video = |name: &str, duration_s: u32, audio_source: &str| {
            let inputs = format!("-f lavfi -i color=s=64x36:r=5 -f lavfi -i {audio_source}");
            run_ffmpeg(root, &format!("{inputs} -t {duration_s} -c:a flac {name}"));
        };
        // The break is 18 dB louder than the program, and must not count towards the target.
        let noise = format!("anoisesrc=color=pink:amplitude=0.1:seed=1:sample_rate={sample_rate}");
        write_video("news.mkv", 4, &format!("{noise},volume=8:enable='gte(t,2.1)',pan={channel_map}"));
        write_video("spot.mkv", 2, "sine=frequency=4000");
        write_recording_lake(root, "news.mkv", 4.0, &[(2.0, 4.0, 0.9)]);

        build_replace_command(root, "news.mkv", "file,category\nspot.mkv,car\n", "")
            .args(["--out", "out.mp4"])
            .assert_success();
        let program_lufs = measure_loudness(root, "news.mkv", 0.0..2.0);
        let spot_lufs = measure_loudness(root, "out.mp4", 2.0..4.0);
        assert!((spot_lufs - program_lufs).abs() < 0.2, "{channel_map}: spot {spot_lufs}, program {program_lufs} LUFS");
    }
}
