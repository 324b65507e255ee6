//! Decoding a file as time ranges gives the output of a single pass, also when a decoder fails.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use adscope::extract::scan::{DOWNSAMPLED_SIZE, EventSink, SplitPolicy};
use tempfile::TempDir;

use super::*;

/// With a keyframe every second, the seams are at 4, 8 and 12 s.
const POLICY: SplitPolicy = SplitPolicy { max_unsplit_s: 5.0, min_range_s: 4.0 };
const H264: &str = "-c:v libx264 -preset veryfast -threads 1 -g 10 -sc_threshold 0 -bf 2 -b_strategy 0";

/// Records all events.
#[derive(Debug, Default)]
struct RecordingSink {
    range_count: usize,
    shot_starts_s: Vec<f64>,
    /// The time and pixels of the images on the sampling grid.
    images: Vec<(f64, Vec<u8>)>,
    representative_times_s: Vec<f64>,
    samples: Vec<f32>,
}

impl EventSink for RecordingSink {
    fn start_continuation(&mut self) {}

    fn push_event(&mut self, event: DecodeEvent) -> anyhow::Result<()> {
        match event {
            DecodeEvent::ShotStart(start_s) => self.shot_starts_s.push(start_s),
            DecodeEvent::Image(0, image) => self.images.push((image.time_s, image.rgb)),
            DecodeEvent::Image(_, image) => self.representative_times_s.push(image.time_s),
            DecodeEvent::Audio(samples) => self.samples.extend(samples),
        }
        Ok(())
    }

    fn end_range(&mut self) -> anyhow::Result<()> {
        self.range_count += 1;
        Ok(())
    }

    fn append_range(&mut self, next: Self) -> anyhow::Result<()> {
        self.range_count += next.range_count;
        self.shot_starts_s.extend(next.shot_starts_s);
        self.images.extend(next.images);
        self.representative_times_s.extend(next.representative_times_s);
        Ok(())
    }

    fn attach_audio(&mut self, audio: Self) {
        self.samples = audio.samples;
    }
}

type RecordedOutput = (DecodeSummary, RecordingSink);

fn create_request() -> DecodeRequest {
    let grid = SamplingSpec { frames_per_s: 3.0, every_shot: false, size: TargetSize::Exact(48, 28) };
    let per_shot = SamplingSpec { frames_per_s: 0.0, every_shot: true, size: DOWNSAMPLED_SIZE };
    DecodeRequest { sampling_specs: vec![grid, per_shot], ..default_request() }
}

fn record_events(pool: &DecoderPool, file: &Path, policy: Option<SplitPolicy>) -> Result<RecordedOutput, Failure> {
    pool.decode_into_sink(file, &create_request(), policy, &AtomicBool::new(false), &|| Ok(RecordingSink::default()))
}

/// Encodes 14 s at 10 fps with `options`. It has cuts at 3.9 s and 8 s, color bars between them that jump every 0.8 s,
/// and a fade through black at about 12 s.
fn encode_recording(directory: &Path, options: &str, name: &str) -> PathBuf {
    let graph = "testsrc2=s=128x72:r=10:d=3.9[a];smptebars=s=128x72:r=10:d=4.1,scroll=h=0.002[b];\
        testsrc=s=128x72:r=10:d=4,fade=out:st=3.4:d=0.5[c];rgbtestsrc=s=128x72:r=10:d=2,fade=in:d=0.6[d];\
        [a][b][c][d]concat=4,format=yuv420p;sine=r=16000:b=4:d=14";
    run_ffmpeg(directory, &format!("-filter_complex {graph} -c:a mp2 {options} {name}"));
    directory.join(name)
}

#[track_caller]
fn assert_same_output(
    (actual_summary, actual): &RecordedOutput,
    (expected_summary, expected): &RecordedOutput,
    name: &str,
) {
    let format_summary =
        |summary: &DecodeSummary| format!("{:?}", DecodeSummary { cpu_time: Default::default(), ..summary.clone() });
    assert_eq!(format_summary(actual_summary), format_summary(expected_summary), "{name}");
    assert_eq!(actual.shot_starts_s, expected.shot_starts_s, "{name}");
    assert!(actual.images == expected.images, "{name}: the images differ");
    assert!(actual.samples == expected.samples, "{name}: the samples differ");
    let (actual, expected) = (&actual.representative_times_s, &expected.representative_times_s);
    assert_eq!(actual.len(), expected.len(), "{name}");
    assert!(
        actual.iter().zip(expected).all(|(left, right)| (left - right).abs() < 0.11),
        "{name}: {actual:?} for {expected:?}"
    );
}

/// Decodes `file` split and unsplit, asserts that the outputs are equal, and returns the split one.
#[track_caller]
fn compare_with_single_pass(file: &Path) -> RecordedOutput {
    let [actual, expected] = [Some(POLICY), None].map(|policy| record_events(&DECODER_POOL, file, policy).unwrap());
    assert_same_output(&actual, &expected, &file.display().to_string());
    actual
}

#[test]
fn ranges_equal_a_single_pass_for_each_container_and_gop_structure() {
    let directory = TempDir::new().unwrap();
    let open_gop = format!("{H264} -x264-params open-gop=1");
    let hevc = "-c:v libx265 -preset ultrafast -x265-params keyint=10:scenecut=0:log-level=none:pools=none";
    for (name, options) in [
        ("closed_gop.mp4", H264),
        ("open_gop.mkv", &open_gop),
        ("no_cues.mkv", &format!("{H264} -live 1")),
        ("open_gop.ts", &open_gop),
        ("hevc.mp4", hevc),
        ("interlaced_mpeg2.ts", "-c:v mpeg2video -q:v 4 -g 9 -bf 2 -flags +ildct+ilme -top 1"),
    ] {
        let (summary, sink) = compare_with_single_pass(&encode_recording(directory.path(), options, name));
        let has_boundary_near = |time_s: &f64| summary.shots.iter().any(|shot| (shot.start_s - time_s).abs() < 0.35);
        assert!([3.9, 8.0, 12.0].iter().all(has_boundary_near) && summary.corruption.is_none(), "{name}: {summary:?}");
        assert!(sink.range_count >= 3, "{name} has {} ranges", sink.range_count);
    }
}

#[test]
fn ranges_follow_timestamp_jumps_and_codec_changes() {
    let directory = TempDir::new().unwrap();
    let parts = [(H264, 500), (H264, 3), (H264, 95_440), ("-c:v mpeg2video -g 10", 40)].map(|(options, offset_s)| {
        let options = format!("{options} -t 7 -muxrate 400k -output_ts_offset {offset_s}");
        std::fs::read(encode_recording(directory.path(), &options, "part.ts")).unwrap()
    });
    let file = directory.path().join("joined.ts");
    std::fs::write(&file, parts.concat()).unwrap();
    let (summary, sink) = compare_with_single_pass(&file);
    assert!(
        (summary.duration_s - 28.0).abs() < 0.2 && sink.range_count >= 6,
        "{summary:?}, {} ranges",
        sink.range_count
    );
}

/// Encodes a recording, overwrites 2.5% of its bytes and removes the last 5%.
fn encode_corrupt_recording(directory: &Path, options: &str, name: &str) -> PathBuf {
    let file = encode_recording(directory, &format!("{H264} -b:a 8k {options}"), name);
    let mut bytes = std::fs::read(&file).unwrap();
    let length = bytes.len();
    bytes[length * 6 / 10..][..length / 40].fill(0x55);
    std::fs::write(&file, &bytes[..length * 19 / 20]).unwrap();
    file
}

#[test]
fn ranges_equal_a_single_pass_after_packet_loss() {
    let directory = TempDir::new().unwrap();
    let (summary, sink) = compare_with_single_pass(&encode_corrupt_recording(directory.path(), "", "corrupt.ts"));
    assert!(summary.corruption.is_some() && sink.range_count >= 3, "{summary:?}, {} ranges", sink.range_count);
}

#[test]
fn corruption_at_a_seam_is_reported_and_affects_only_its_gops() {
    let directory = TempDir::new().unwrap();
    let file = encode_corrupt_recording(directory.path(), "-movflags faststart", "corrupt.mp4");
    let [actual, expected] = [Some(POLICY), None].map(|policy| {
        let (mut summary, mut sink) = record_events(&DECODER_POOL, &file, policy).unwrap();
        // The overwritten bytes start at 3.7 s. Shots within the corrupt GOPs may depend on where decoding started.
        let is_intact = |time_s: &f64| !(3.5..6.0).contains(time_s);
        summary.shots.retain(|shot| is_intact(&shot.start_s));
        sink.shot_starts_s.retain(is_intact);
        sink.images.retain(|(time_s, _)| is_intact(time_s));
        sink.representative_times_s.retain(|time_s| !(3.5..6.7).contains(time_s));
        (summary, sink)
    });
    assert_same_output(&actual, &expected, "corrupt.mp4");
    assert!(actual.0.corruption.is_some() && actual.1.range_count >= 3, "{:?}", actual.0);
}

#[test]
fn short_file_and_file_without_random_access_points_are_not_split() {
    let directory = TempDir::new().unwrap();
    // With intra refresh, a frame that is flagged as a keyframe needs the following 4 s to become correct.
    for (name, options) in [("short.ts", "-t 4.5"), ("intra_refresh.mkv", "-g 40 -bf 0 -intra-refresh 1")] {
        let file = encode_recording(directory.path(), &format!("{H264} {options}"), name);
        assert_eq!(compare_with_single_pass(&file).1.range_count, 0, "{name}");
    }
}

#[test]
fn progress_sums_over_ranges_and_a_stop_ends_all_of_them() {
    let directory = TempDir::new().unwrap();
    let file = encode_recording(directory.path(), H264, "recording.mp4");
    let pool = DecoderPool::with_program(get_decoder_path()).with_capacity(1, &[]);
    let (stop_flag, positions_s) = (AtomicBool::new(false), Mutex::new(Vec::new()));
    let result = pool.decode_into_sink(&file, &create_request(), Some(POLICY), &stop_flag, &|| {
        let mut positions_s = positions_s.lock().unwrap();
        positions_s.extend(pool.position(&file).map(|position| position.seconds.round()));
        stop_flag.store(positions_s.len() == 2, Relaxed);
        Ok(RecordingSink::default())
    });
    assert!(matches!(result, Err(Failure::Stopped)), "{result:?}");
    assert_eq!(positions_s.into_inner().unwrap(), [4.0, 8.0]);
    assert!(pool.position(&file).is_none());
}

#[test]
fn crash_in_one_range_fails_the_file_unless_it_used_a_gpu() {
    let directory = TempDir::new().unwrap();
    let file = encode_recording(directory.path(), H264, "recording.mp4");
    let expected = record_events(&DECODER_POOL, &file, Some(POLICY)).unwrap();
    // The first process is killed in the second range, after the audio (896 kB) and the first range (about 80 kB).
    let setup = format!("mkdir started 2>/dev/null && exec stdbuf -o0 head -c 990000 < <({:?})", get_decoder_path());
    let program = write_decoder_script(directory.path(), &setup);

    let result = record_events(&DecoderPool::with_program(&program).with_capacity(1, &[]), &file, Some(POLICY));
    assert!(matches!(result, Err(Failure::Crashed(_))), "{result:?}");
    std::fs::remove_dir(directory.path().join("started")).unwrap();
    let actual = record_events(&DecoderPool::with_program(&program).with_capacity(0, &[0]), &file, Some(POLICY));
    assert_same_output(&actual.unwrap(), &expected, "after a crash");
}

#[test]
fn unavailable_gpu_falls_back_to_the_cpu() {
    let directory = TempDir::new().unwrap();
    let file = encode_recording(directory.path(), "-t 0.5 -s 1440x810 -preset ultrafast", "hd.mp4");
    let pool = DecoderPool::with_program(get_decoder_path()).with_capacity(0, &[999]);
    let [actual, expected] = [&pool, &*DECODER_POOL].map(|pool| record_events(pool, &file, None).unwrap());
    assert_same_output(&actual, &expected, "hd.mp4");
    assert_eq!(actual.1.images.len(), 2);
}
