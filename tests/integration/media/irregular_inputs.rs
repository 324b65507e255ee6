//! Irregular and corrupt inputs. All are derived from one reference clip, and must decode like it.

use std::path::Path;

use tempfile::TempDir;

use super::*;
use crate::support::{create_adscope_command, create_python_command};

#[test]
fn index_matches_expected_rows_for_irregular_inputs() {
    let directory = TempDir::new().unwrap();
    let disabled_stages = ["frames", "scenes", "breaks"].map(|stage| format!("{stage}.enabled = false\n"));
    std::fs::write(directory.path().join("job.toml"), disabled_stages.concat()).unwrap();
    let corpus = INPUT_DIRECTORY.join("awkward");
    create_adscope_command()
        .current_dir(&directory)
        .arg("index")
        .arg(corpus)
        .args(["--out", "lake", "--job", "job.toml"])
        .assert_exit_code(3);
    let expected = get_repository_path("tests/data/awkward/expected.json");
    create_python_command("tools/check.py")
        .current_dir(&directory)
        .args(["awkward", "lake"])
        .arg(expected)
        .assert_success();
}

/// Lists the differences between the decoded output of `file` and `reference`.
fn list_differences(file: &Path, reference: &DecodedMedia, is_corrupt: bool) -> Vec<String> {
    let decoded = decode_file(file);
    let DecodeSummary { duration_s, width, height, corruption, .. } = &decoded.summary;
    let (cuts_s, onset_s) = (decoded.cut_times_s(), decoded.find_onset_s(2.0));
    let find_image = |decoded: &DecodedMedia, time_s: f64| {
        decoded.images.iter().find(|image| image.time_s > time_s - 0.01).unwrap().rgb.clone()
    };
    let image_differences =
        [0.0, 3.0].map(|time_s| compute_mean_difference(&find_image(&decoded, time_s), &find_image(reference, time_s)));
    let checks = [
        (corruption.is_some() == is_corrupt, format!("corruption is {corruption:?}")),
        ((duration_s - 4.0).abs() < 0.1, format!("duration is {duration_s} s")),
        (3 * width == 4 * height, format!("size is {width}x{height}")),
        (matches!(cuts_s[..], [cut_s] if (cut_s - 2.0).abs() < 0.06), format!("cuts at {cuts_s:?}")),
        (
            onset_s.is_some_and(|time_s| (time_s - reference.find_onset_s(2.0).unwrap()).abs() < 0.08),
            format!("audio onset at {onset_s:?}"),
        ),
        (image_differences.iter().all(|levels| *levels < 12.0), format!("images differ by {image_differences:?}")),
    ];
    checks
        .into_iter()
        .filter(|(passed, _)| !passed)
        .map(|(_, failure)| format!("{}: {failure}", file.display()))
        .collect()
}

#[test]
fn combined_irregularities_decode_like_the_reference_clip() {
    let (reference, mut failures) = (decode_file(&INPUT_DIRECTORY.join("awkward/plain.mp4")), Vec::new());
    for (directory, is_corrupt) in [("ok", false), ("partial", true)] {
        let files: Vec<_> =
            INPUT_DIRECTORY.join(directory).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!files.is_empty());
        failures.extend(files.iter().flat_map(|file| list_differences(file, &reference, is_corrupt)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn corrupt_or_unreadable_file_reports_the_cause() {
    let read_corruption =
        |name: &str| decode_file(&INPUT_DIRECTORY.join("awkward").join(name)).summary.corruption.unwrap();
    assert!(
        read_corruption("truncated.mp4").starts_with("the data ends at 3.0 s of 4.0 s"),
        "{}",
        read_corruption("truncated.mp4")
    );
    assert_eq!(read_corruption("corrupt_packets.mp4"), "video stream is corrupt, first error near 0.8 s");
    let get_error = |name: &str| match decode_with_pool(
        &DECODER_POOL,
        &INPUT_DIRECTORY.join("awkward").join(name),
        &default_request(),
    ) {
        Err(Failure::Unreadable(cause)) => cause,
        other => panic!("{name}: {other:?}"),
    };
    assert_eq!(get_error("empty.mp4"), "the file is empty");
    assert!(get_error("text_file.mp4").starts_with("not a video or audio file"));
}

#[test]
fn deinterlacing_removes_combing_from_moving_edges() {
    let directory = TempDir::new().unwrap();
    let bars = "color=s=160x120:r=50:d=1.2,geq=lum='if(lt(mod(X+4*N,40),20),16,235)':cb=128:cr=128";
    let fields = "-vf interlace=lowpass=0 -flags +ildct+ilme -top 1";
    run_ffmpeg(directory.path(), &format!("-f lavfi -i {bars} {fields} -c:v mpeg2video -q:v 1 bars.ts"));
    let image = &decode_file(&directory.path().join("bars.ts")).images[1];
    let row_bytes = 3 * image.width;
    // Woven fields would differ by 51 levels from one row to the next.
    assert!(compute_mean_difference(&image.rgb[row_bytes..], &image.rgb[..image.rgb.len() - row_bytes]) < 3.0);
}

#[test]
fn random_corruption_yields_a_valid_timeline_or_an_unreadable_error() {
    let (directory, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    for name in ["plain.mp4", "timestamp_reset.ts", "audio_gap.mkv", "interlaced_anamorphic.mpg"].repeat(6) {
        let (mut bytes, file) =
            (std::fs::read(INPUT_DIRECTORY.join("awkward").join(name)).unwrap(), directory.path().join(name));
        for _ in 0..random.usize(1..30) {
            let (offset, length) = (random.usize(..bytes.len() - 64), random.usize(1..64));
            random.fill(&mut bytes[offset..offset + length]);
        }
        std::fs::write(&file, bytes).unwrap();
        match decode_with_pool(&DECODER_POOL, &file, &default_request()) {
            Ok(DecodedMedia { summary, images, samples }) => {
                assert!(summary.duration_s < 15.0, "{name} lasts {} s", summary.duration_s);
                assert!(summary.shots.iter().all(|shot| shot.start_s < shot.end_s), "{name}: {:?}", summary.shots);
                assert!(summary.shots.windows(2).all(|pair| pair[0].end_s == pair[1].start_s));
                assert!(images.is_sorted_by(|left, right| left.time_s < right.time_s));
                assert!(samples.iter().all(|sample| sample.is_finite()));
            }
            Err(Failure::Unreadable(_)) => {}
            Err(failure) => panic!("{name}: {failure:?}"),
        }
    }
}
