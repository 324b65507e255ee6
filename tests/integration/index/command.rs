//! `adscope index` and `adscope status`, as a user or a scheduler sees them.

use adscope::lake::rows::{Metric, Shot};
use adscope::lake::{Address, Snapshot};

use super::{CliFixture, NO_MODELS, parse_counts, parse_json};
use crate::support::{CommandAssertions, create_python_command};

#[test]
fn corrupt_file_gives_status_3_and_the_rest_is_indexed() {
    let fixture = CliFixture::with_clips(2, NO_MODELS);
    std::fs::write(fixture.get_path("corpus/note.mp4"), "not a video").unwrap();
    let plan =
        fixture.build_command(&["index", "corpus", "--out", "lake", "--job", "job.toml", "--dry-run"]).assert_success();
    assert!(plan.starts_with("new       0.mp4  (shots,") && plan.ends_with("3 new, 0 unchanged\n"), "{plan}");
    assert!(!fixture.get_path("lake").exists());

    let (output, log) = fixture.build_index_command("corpus", "lake").assert_exit_code(3);
    assert_eq!(parse_counts(&output), [2, 0, 0, 1]);
    assert!(log.contains("note.mp4 failed: ") && log.contains("Indexed 2 videos"), "{log}");
    let lake = Snapshot::open(&Address::from_path(&fixture.get_path("lake")).unwrap()).unwrap();
    let starts: Vec<_> = lake.scan_videos::<Shot>(&["1.mp4"]).map(|row| row.unwrap().1.start_s).collect();
    assert_eq!(starts, [0.0, 1.0]);

    assert_eq!(parse_counts(&fixture.build_index_command("corpus", "lake").assert_success()), [0, 3, 0, 0]);
    assert_eq!(
        parse_counts(&fixture.build_index_command("corpus", "lake").arg("--retry-failed").assert_exit_code(3).0),
        [0, 2, 0, 1]
    );
    let status = parse_json(&fixture.build_command(&["status", "lake", "--json"]).assert_success());
    assert_eq!((&status["videos"], &status["failures"]["unreadable"]), (&3.into(), &1.into()));
    assert_eq!((&status["last_success"]["status"], &status["backlog"]), (&"done".into(), &0.into()));
    assert!(fixture.build_command(&["status", "lake"]).assert_success().contains("1 unreadable, such as note.mp4"));
}

#[test]
fn usage_error_gives_status_2_and_a_missing_corpus_1() {
    let fixture = CliFixture::with_clips(1, "[speech]\nmodle = 'x'\n");
    let (_, error) = fixture.build_index_command("corpus", "lake").assert_exit_code(2);
    assert!(error.contains("job.toml, line 2: unknown key `modle`; did you mean `model`?"), "{error}");
    std::fs::write(fixture.get_path("job.toml"), NO_MODELS).unwrap();
    fixture.build_index_command("corpus", "lake").args(["--deadline", "soon"]).assert_exit_code(2);
    assert!(fixture.build_index_command("corpsu", "lake").assert_exit_code(1).1.contains("corpsu"));
    assert!(!fixture.get_path("lake").exists());
}

#[test]
fn deadline_that_has_passed_leaves_a_backlog() {
    let fixture = CliFixture::with_clips(2, NO_MODELS);
    let summary =
        parse_json(&fixture.build_index_command("corpus", "lake").args(["--deadline", "0s"]).assert_success());
    assert_eq!((&summary["status"], &summary["backlog"]), (&"deadline".into(), &2.into()));
    assert_eq!(parse_json(&fixture.build_command(&["status", "lake", "--json"]).assert_success())["backlog"], 2);
}

#[test]
fn all_stages_produce_valid_tables_and_scores_for_any_worker_count() {
    let fixture = CliFixture::with_clips(2, "");
    let truth = "video_id,start_s,end_s,label\n0.mp4,0,1,studio\n0.mp4,1,2,studio\n1.mp4,0,2,studio\n";
    std::fs::write(fixture.get_path("truth.csv"), truth).unwrap();
    fixture.build_index_command("corpus", "one").assert_success();
    let mut distributed =
        fixture.build_command(&["index", "corpus", "--out", "two", "--processes", "2", "--workers", "2"]);
    let output = parse_json(&distributed.args(["--truth", "truth.csv", "--json"]).assert_success());
    create_python_command("tools/check.py").arg("tables").arg(fixture.get_path("one")).assert_success();
    create_python_command("tools/check.py")
        .arg("same")
        .args([fixture.get_path("one"), fixture.get_path("two")])
        .assert_success();

    let scored = parse_json(
        &fixture.build_command(&["eval", "--truth", "truth.csv", "--predictions", "one", "--json"]).assert_success(),
    );
    assert!(scored["f1"].is_number());
    assert_eq!([&output["score"]["f1"], &output["score"]["map"]], [&scored["f1"], &scored["map"]]);
    let lake = Snapshot::open(&Address::from_path(&fixture.get_path("two")).unwrap()).unwrap();
    assert!(lake.scan_runs::<Metric>().any(|row| row.unwrap().1.metric == "f1"));

    // Loading a model counts as time in its stage.
    let idle = parse_json(
        &fixture.build_index_command("corpus", "one").env("HF_ENDPOINT", "http://127.0.0.1:9").assert_success(),
    );
    assert_eq!((&idle["unchanged"], &idle["stage_seconds"]), (&2.into(), &parse_json("{}")));
}
