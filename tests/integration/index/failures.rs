//! Each kind of failure has its own consequence.

use adscope::extract::scan::Failure;
use adscope::job::{Job, Stage};
use adscope::lake::rows::Run;

use super::scripted::{DataflowFixture, get_counts};

fn read_error_kinds(fixture: &DataflowFixture) -> Vec<String> {
    fixture.read_rows().into_values().map(|rows| rows.video.error_kind).collect()
}

#[test]
fn failed_video_is_skipped_until_it_changes_or_is_retried() {
    let fixture = DataflowFixture::with_files(&[
        ("a.mp4", "unreadable"),
        ("b.mp4", "crash"),
        ("c.mp4", "panic"),
        ("d.mp4", "good"),
    ]);
    assert_eq!(get_counts(&fixture.run()), [1, 0, 0, 3]);
    assert_eq!(
        fixture.take_decoded_texts(),
        ["unreadable", "crash", "crash", "crash", "panic", "panic", "panic", "good"]
    );
    assert_eq!(read_error_kinds(&fixture), ["unreadable", "crashed", "crashed", ""]);

    let idle = fixture.run();
    assert_eq!((get_counts(&idle), idle.failed_before, fixture.take_decoded()), ([0, 4, 0, 0], 3, vec![]));
    assert_eq!(get_counts(&fixture.run_with(|index| index.policy.retry_failed = true)), [0, 1, 0, 3]);
    fixture.write_file("a.mp4", "repaired");
    fixture.write_file("d.mp4", "unreadable");
    assert_eq!(get_counts(&fixture.run()), [1, 2, 0, 1]);
    assert_eq!(fixture.read_tags(), "a.mp4=repaired");
}

#[test]
fn raising_a_limit_retries_the_video() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "a")]);
    *fixture.work.injected_failure.lock().unwrap() = Some(|| Failure::OverLimit("too long".into()));
    fixture.run();
    *fixture.work.injected_failure.lock().unwrap() = None;
    assert_eq!((get_counts(&fixture.run()), read_error_kinds(&fixture)), ([0, 1, 0, 0], vec!["over_limit".into()]));
    let mut job = Job::default();
    job.limits.max_duration_s *= 2.0;
    assert_eq!(get_counts(&fixture.run_with(|index| index.job = job.into())), [1, 0, 0, 0]);
}

#[test]
fn storage_error_keeps_rows_and_is_retried_in_the_next_run() {
    let fixture = DataflowFixture::with_files(&[("edited.mp4", "e")]);
    fixture.run();
    fixture.write_file("edited.mp4", "E");
    fixture.write_file("new.mp4", "n");
    *fixture.work.injected_failure.lock().unwrap() = Some(|| Failure::Storage("input/output error".into()));
    assert_eq!(get_counts(&fixture.run()), [0, 0, 0, 2]);
    assert_eq!(
        (fixture.read_tags(), read_error_kinds(&fixture)),
        ("edited.mp4=e".into(), vec!["".into(), "storage".into()])
    );
    *fixture.work.injected_failure.lock().unwrap() = None;
    assert_eq!(get_counts(&fixture.run()), [2, 0, 0, 0]);
    assert_eq!(fixture.read_tags(), "edited.mp4=E new.mp4=n");
}

#[test]
fn stale_video_that_crashes_keeps_its_rows() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "a")]);
    fixture.run();
    let before = fixture.read_rows();
    fixture.set_model(Stage::Ocr, "2");
    *fixture.work.injected_failure.lock().unwrap() = Some(|| Failure::Crashed("the decoder hung".into()));
    assert_eq!(get_counts(&fixture.run()), [0, 0, 0, 1]);
    assert_eq!(fixture.read_rows(), before);
}

#[test]
fn device_error_fails_the_job_commits_finished_videos_and_marks_none_failed() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "done before"), ("b.mp4", "fatal"), ("c.mp4", "c")]);
    assert_eq!(fixture.run_expecting_error(|_| ()), "the GPU fell off the bus");
    assert_eq!(fixture.read_rows().keys().collect::<Vec<_>>(), ["a.mp4"]);
    let (_, run) = fixture.open_snapshot().scan_runs::<Run>().next().unwrap().unwrap();
    assert_eq!((&*run.status, &*run.error, run.backlog), ("failed", "the GPU fell off the bus", 2));
}
