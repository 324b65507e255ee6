//! Real processes that are signalled, crashed and killed. The same command then ends with the baseline rows.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::{CliFixture, NO_MODELS, parse_counts, parse_json};
use crate::support::s3::{S3Server, SECRET_KEY};
use crate::support::{CommandAssertions, create_python_command};

/// The fewest models with which `check.py tables` holds.
const FRAMES_AND_TAGS: &str = "ocr.enabled = false\nspeech.enabled = false\n";

fn spawn_process(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

fn send_signal(child: &Child, signal: i32) {
    // SAFETY: `kill` has no preconditions, and a child that has not been waited for still owns its id.
    unsafe { libc::kill(child.id() as libc::pid_t, signal) };
}

fn assert_same_rows(lake: &Path, baseline: &Path) {
    create_python_command("tools/check.py").arg("tables").arg(lake).assert_success();
    create_python_command("tools/check.py").arg("same").args([lake, baseline]).assert_success();
}

/// Kills runs at seeded times within `max_delay`, then lets one finish.
fn kill_and_finish(command: impl Fn() -> Command, max_delay: Duration, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..5 {
        let mut child = spawn_process(&mut command());
        std::thread::sleep(max_delay.mul_f64(0.6 * random.f64()));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let (output, log) = command().assert_exit_code(0);
    assert_eq!(parse_json(&output)["backlog"], 0);
    log
}

#[test]
fn kills_at_random_times_change_no_row_on_disk_or_on_s3() {
    let fixture = CliFixture::with_clips(8, FRAMES_AND_TAGS);
    let seconds =
        parse_json(&fixture.build_index_command("corpus", "baseline").assert_success())["seconds"].as_f64().unwrap();
    let max_delay = Duration::from_secs_f64(seconds.min(10.0));
    kill_and_finish(|| fixture.build_index_command("corpus", "lake"), max_delay, 1);
    assert_same_rows(&fixture.get_path("lake"), &fixture.get_path("baseline"));

    let server = S3Server::start();
    server.upload_directory(&fixture.get_path("corpus"), "corpus");
    let build_s3_command = || {
        let mut command = fixture.build_index_command(&server.url("corpus"), &server.url("lake"));
        server.configure_command(&mut command);
        command
    };
    assert!(!kill_and_finish(build_s3_command, max_delay, 2).contains(SECRET_KEY));
    assert_eq!(parse_counts(&build_s3_command().assert_success()), [0, 8, 0, 0]);
    server.download_directory("lake", &fixture.get_path("fetched"));
    assert_same_rows(&fixture.get_path("fetched"), &fixture.get_path("baseline"));

    // An outage in the middle of a first run: it may fail, or mark videos as failed, but the next run repairs the lake.
    let link = server.start_proxy();
    link.disconnect_after(60_000);
    let run_through_proxy = |command: &mut Command| link.configure_command(command).output().unwrap().status;
    assert!(
        !run_through_proxy(&mut fixture.build_index_command(&server.url("corpus"), &server.url("outage"))).success()
    );
    link.restore_connectivity();
    assert!(
        run_through_proxy(&mut fixture.build_index_command(&server.url("corpus"), &server.url("outage"))).success()
    );
    server.download_directory("outage", &fixture.get_path("after-outage"));
    assert_same_rows(&fixture.get_path("after-outage"), &fixture.get_path("baseline"));

    let downloads = walkdir::WalkDir::new(fixture.get_path("tmp")).into_iter().flatten();
    assert_eq!(
        downloads.filter(|entry| entry.path().extension().is_some_and(|extension| extension == "mp4")).count(),
        0
    );
}

/// A corpus of a short clip, and a recording that is smaller, so comes later, but takes many seconds to decode.
fn create_slow_video_fixture() -> CliFixture {
    let fixture = CliFixture::with_clips(1, NO_MODELS);
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg
        .current_dir(fixture.get_path(""))
        .args("-v error -f lavfi -i color=s=640x360:d=10 -preset ultrafast part.mp4".split(' '));
    ffmpeg.assert_success();
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg
        .current_dir(fixture.get_path(""))
        .args("-v error -stream_loop 720 -i part.mp4 -c copy corpus/slow.mp4".split(' '));
    ffmpeg.assert_success();
    let padded = std::fs::File::options().append(true).open(fixture.get_path("corpus/0.mp4")).unwrap();
    let size = std::fs::metadata(fixture.get_path("corpus/slow.mp4")).unwrap().len() as u32;
    // An MP4 `free` box.
    std::io::Write::write_all(&mut &padded, &[&size.to_be_bytes()[..], b"free", &vec![0; size as usize - 8]].concat())
        .unwrap();
    fixture
}

/// Starts a run, and returns once the slow video is the only one in flight and the other is done.
fn start_on_slow_video(fixture: &CliFixture, is_clip_committed: impl Fn() -> bool) -> Child {
    let mut child = spawn_process(&mut fixture.build_index_command("corpus", "lake"));
    let is_in_flight = || {
        let directories = std::fs::read_dir(fixture.get_path("tmp")).unwrap().flatten().map(|entry| entry.path());
        let mut directories = directories.filter(|directory| {
            std::fs::File::open(directory.join("fault")).is_ok_and(|file| file.try_lock().is_err())
        });
        directories.any(|directory| {
            std::fs::read_to_string(directory.join("in-flight.json"))
                .is_ok_and(|marker| marker.contains(r#"["slow.mp4"]"#))
        })
    };
    let started_at = Instant::now();
    while !(is_clip_committed() && is_in_flight()) {
        assert!(child.try_wait().unwrap().is_none() && started_at.elapsed() < Duration::from_secs(120));
        std::thread::sleep(Duration::from_millis(50));
    }
    child
}

fn get_status(fixture: &CliFixture) -> serde_json::Value {
    let output = fixture.build_command(&["status", "lake", "--json"]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

#[test]
fn signal_commits_finished_videos_and_a_concurrent_job_is_rejected() {
    let fixture = create_slow_video_fixture();
    for (signal, expected) in [(libc::SIGTERM, 143), (libc::SIGINT, 130)] {
        let child = start_on_slow_video(&fixture, || get_status(&fixture)["ok"] == 1);
        assert!(fixture.build_index_command("corpus", "lake").assert_exit_code(1).1.contains("another job is writing"));
        send_signal(&child, signal);
        let output = child.wait_with_output().unwrap();
        let summary = parse_json(std::str::from_utf8(&output.stdout).unwrap());
        assert_eq!((output.status.code(), &summary["status"]), (Some(expected), &"stopped".into()));
        let status = get_status(&fixture);
        assert_eq!(
            [&status["videos"], &status["backlog"], &status["last_success"]],
            [&1.into(), &1.into(), &parse_json("null")]
        );
    }
}

#[test]
fn repeated_crashes_mark_a_video_failed_but_sigkill_does_not() {
    let fixture = create_slow_video_fixture();
    for signal in [libc::SIGKILL, libc::SIGKILL, libc::SIGKILL, libc::SIGSEGV, libc::SIGABRT, libc::SIGBUS] {
        let mut child = start_on_slow_video(&fixture, || get_status(&fixture)["ok"] == 1);
        send_signal(&child, signal);
        assert!(!child.wait().unwrap().success());
    }
    assert_eq!(get_status(&fixture)["last_run"]["status"], "killed");
    let (output, log) = fixture.build_index_command("corpus", "lake").assert_exit_code(3);
    assert_eq!(parse_counts(&output), [0, 1, 0, 1]);
    assert!(log.contains("slow.mp4 failed: the process crashed 3 times"), "{log}");
    assert_eq!(get_status(&fixture)["failures"]["crashed"], 1);
}
