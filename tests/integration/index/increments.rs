//! A run does only what changed, and ends with the lake of a run from scratch.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use adscope::dataflow::cluster::Cluster;
use adscope::dataflow::index::{Onlooker, PlanReason, Progress, RunStatus};
use adscope::job::{Job, Stage};
use adscope::lake::rows::{Change, Run};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::scripted::{DataflowFixture, enable_pruning, get_counts};

#[test]
fn only_new_and_edited_files_are_decoded_and_listed_in_changes() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "a"), ("b.mp4", "b"), ("c.mp4", "c"), ("d.mp4", "d")]);
    assert_eq!(get_counts(&fixture.run()), [4, 0, 0, 0]);
    fixture.take_decoded();
    assert_eq!(get_counts(&fixture.run()), [0, 4, 0, 0]);

    fixture.write_file("a.mp4", "A");
    fixture.write_file("b.mp4", "b");
    fixture.delete_file("c.mp4");
    fixture.write_file("e.mp4", "new");
    let summary = fixture.run_with(enable_pruning);
    assert_eq!(get_counts(&summary), [2, 2, 1, 0]);
    assert_eq!(fixture.take_decoded_texts(), ["new", "A"]);
    assert_eq!(fixture.read_tags(), "a.mp4=A b.mp4=b d.mp4=d e.mp4=new");

    let lake = fixture.open_snapshot();
    let changes =
        lake.scan::<Change>().zip(lake.scan_runs::<Change>()).map(|(left, right)| (left.unwrap(), right.unwrap().0));
    let changes = changes.filter(|(_, run_id)| *run_id == summary.run_id);
    let mut changes: Vec<_> = changes.map(|((id, row), _)| format!("{id} {}", row.change)).collect();
    changes.sort();
    assert_eq!(changes, ["a.mp4 replaced", "b.mp4 replaced", "c.mp4 removed", "e.mp4 added"]);
    let runs: Vec<_> = lake.scan_runs::<Run>().map(Result::unwrap).collect();
    let (_, run) = runs.iter().find(|(id, _)| *id == summary.run_id).unwrap();
    assert_eq!((runs.len(), &*run.status, run.indexed, run.removed), (3, "done", 2, 1));
    assert!(run.settings.contains(&Job::default().speech.model));
}

#[test]
fn copies_renames_and_swaps_run_no_model() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "a"), ("twin.mp4", "a"), ("b.mp4", "b"), ("c.mp4", "c")]);
    let summary = fixture.try_run(3, |_| ()).unwrap();
    assert_eq!((summary.indexed, summary.copied, fixture.take_decoded().len()), (4, 1, 3));

    fixture.rename_file("c.mp4", "renamed.mp4");
    fixture.write_file("a.mp4", "b");
    fixture.write_file("b.mp4", "a");
    assert_eq!(get_counts(&fixture.run_with(enable_pruning)), [3, 1, 1, 0]);
    assert_eq!(fixture.take_decoded(), []);
    assert_eq!(fixture.read_tags(), "a.mp4=b b.mp4=a renamed.mp4=c twin.mp4=a");
}

#[test]
fn changed_model_reruns_its_stage_and_a_missing_video_is_still_retagged() {
    let fixture = DataflowFixture::with_files(&[("here.mp4", "h"), ("gone.mp4", "g")]);
    fixture.run();
    fixture.delete_file("gone.mp4");
    fixture.take_decoded();
    let summary = fixture.run();
    assert_eq!((get_counts(&summary), summary.missing), ([0, 1, 0, 0], 1));
    assert!(fixture.read_rows()["gone.mp4"].video.missing);

    fixture.set_model(Stage::Tags, "+tagger");
    assert_eq!(get_counts(&fixture.run()), [2, 0, 0, 0]);
    assert_eq!((fixture.read_tags(), fixture.take_decoded()), ("gone.mp4=g+tagger here.mp4=h+tagger".into(), vec![]));

    fixture.set_model(Stage::Ocr, "+ocr");
    assert_eq!(get_counts(&fixture.run()), [1, 0, 0, 0]);
    assert_eq!(fixture.take_decoded(), [("h".into(), vec![Stage::Ocr])]);
    assert_eq!(fixture.read_tags(), "gone.mp4=g+tagger here.mp4=h+ocr+tagger");

    fixture.write_file("gone.mp4", "g");
    fixture.run();
    assert_eq!(fixture.take_decoded(), [("g".into(), vec![Stage::Ocr])]);
    assert!(!fixture.read_rows()["gone.mp4"].video.missing);
}

#[test]
fn disabled_stage_keeps_its_rows_but_is_not_an_input() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "a")]);
    fixture.run();
    let mut job = Job::default();
    job.ocr.enabled = false;
    fixture.rename_file("a.mp4", "b.mp4");
    fixture.run_with(|index| (index.job, index.policy.prune) = (job.into(), true));
    assert_eq!((fixture.read_rows()["b.mp4"].ocr.len(), fixture.read_tags()), (1, "".into()));
    fixture.run();
    assert_eq!((fixture.read_tags(), fixture.take_decoded().len()), ("b.mp4=a".into(), 1));
}

#[test]
fn new_videos_are_scheduled_before_stale_ones_and_long_before_short() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "old"), ("b.mp4", "old and long")]);
    fixture.run();
    fixture.take_decoded();
    fixture.set_model(Stage::Ocr, "2");
    fixture.write_file("c.mp4", "n");
    fixture.write_file("d.mp4", "new");
    let plan = fixture.run_with(|index| index.dry_run = true).plan;
    let plan: Vec<_> = plan.iter().map(|step| (&*step.video_id, step.reason)).collect();
    assert_eq!(
        plan,
        [
            ("c.mp4", PlanReason::New),
            ("d.mp4", PlanReason::New),
            ("a.mp4", PlanReason::Stale),
            ("b.mp4", PlanReason::Stale)
        ]
    );
    fixture.run();
    assert_eq!(fixture.take_decoded_texts(), ["new", "n", "old and long", "old"]);
}

#[test]
fn deadline_cancels_the_video_in_flight_and_schedules_short_videos_first() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "endless"), ("b.mp4", "b"), ("c.mp4", "the longest")]);
    let summary = fixture.run_with(|index| index.deadline = Some(SystemTime::now() + Duration::from_secs(4)));
    assert_eq!((summary.status, get_counts(&summary), summary.backlog), (RunStatus::Deadline, [1, 0, 0, 0], 2));
    assert_eq!(fixture.read_tags(), "b.mp4=b");
}

#[test]
fn progress_advances_within_a_long_video() {
    let fixture = DataflowFixture::with_files(&[("a.mp4", "endless")]);
    let (mut index, mut observed) = (fixture.build_index(), None);
    index.deadline = Some(SystemTime::now() + Duration::from_secs(60));
    let mut on_progress = |progress: &Progress| {
        if progress.fraction > 0.0 {
            observed = Some((progress.finished_count, progress.fraction, progress.video_s));
            index.stop.store(true, Ordering::Relaxed);
        }
    };
    let onlooker = Onlooker { truth: None, progress: Some(&mut on_progress) };
    Cluster::alone().execute(&[], |worker| index.run(worker, onlooker, |_| ())).unwrap();
    assert_eq!(observed, Some((0, 0.25, 30.0)));
}

#[test]
fn file_that_grows_while_it_is_read_waits_for_the_next_run() {
    let fixture = DataflowFixture::with_files(&[("a.ts", "growing")]);
    let summary = fixture.run();
    assert_eq!((get_counts(&summary), summary.backlog, summary.changing), ([0; 4], 1, 1));
    assert!(fixture.read_rows().is_empty());
    // It was written a moment ago, but no longer changes.
    assert_eq!(get_counts(&fixture.run()), [1, 0, 0, 0]);
    assert_eq!(fixture.read_tags(), "a.ts=growing no more");
}

#[derive(Clone, Debug)]
enum HistoryEvent {
    Write(u8, &'static str),
    Delete(u8),
    Rename(u8, u8),
    Model(Stage, u8),
    Run { worker_count: usize, is_pruning: bool },
}

fn generate_event() -> impl Strategy<Value = HistoryEvent> {
    let text = prop::sample::select(vec!["a", "b", "cc", "unreadable"]);
    let stage = prop::sample::select(vec![Stage::Shots, Stage::Ocr, Stage::Scenes, Stage::Tags]);
    prop_oneof![
        5 => (0..5_u8, text).prop_map(|(name, text)| HistoryEvent::Write(name, text)),
        2 => (0..5_u8).prop_map(HistoryEvent::Delete),
        2 => (0..5_u8, 0..5_u8).prop_map(|(from, to)| HistoryEvent::Rename(from, to)),
        1 => (stage, 0..2_u8).prop_map(|(stage, model)| HistoryEvent::Model(stage, model)),
        3 => (1..4_usize, any::<bool>()).prop_map(|(worker_count, is_pruning)| HistoryEvent::Run { worker_count, is_pruning }),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_history_produces_the_same_lake_as_a_run_from_scratch(events in prop::collection::vec(generate_event(), 8..30)) {
        let fixture = DataflowFixture::with_files(&[("always.mp4", "always")]);
        let get_name = |file_index: u8| format!("{file_index}.mp4");
        let exists = |file_index| fixture.get_path("corpus").join(get_name(file_index)).exists();
        for event in events {
            match event {
                HistoryEvent::Write(file, text) => fixture.write_file(&get_name(file), text),
                HistoryEvent::Delete(file) if exists(file) => fixture.delete_file(&get_name(file)),
                HistoryEvent::Rename(from, to) if exists(from) => fixture.rename_file(&get_name(from), &get_name(to)),
                HistoryEvent::Model(stage, model) => fixture.set_model(stage, &model.to_string()),
                HistoryEvent::Run { worker_count, is_pruning } => _ = fixture.try_run(worker_count, |index| index.policy.prune = is_pruning).unwrap(),
                HistoryEvent::Delete(_) | HistoryEvent::Rename(..) => {}
            }
        }
        fixture.run_with(enable_pruning);
        fixture.run_with(|index| index.lake = fixture.get_address("fresh"));
        prop_assert_eq!(fixture.read_rows(), fixture.read_lake_rows("fresh"));
        let expected_tags: usize = fixture.read_rows().values().map(|rows| rows.tags.len()).sum();
        prop_assert_eq!(fixture.open_snapshot().row_count("tags"), expected_tags as u64, "tags of no video");
    }
}
