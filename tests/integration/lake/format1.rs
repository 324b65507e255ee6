//! Backward compatibility with a lake and checkpoints of format 1. See `tests/data/format1/README.md`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use adscope::lake::rows::*;
use adscope::lake::table::Row;
use adscope::lake::{Address, Snapshot};
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::s3::copy_directory;
use crate::support::{CommandAssertions, create_adscope_command, create_python_command, get_repository_path};

const FIXTURE_DIRECTORY: &str = "tests/data/format1";
/// The last version of the second run, at which every video has the fingerprints of the default job.
const DEFAULT_JOB_VERSION: u64 = 18;
/// Allows for differences in floating-point arithmetic between CPUs.
const SCORE_TOLERANCE: f64 = 0.01;

fn copy_fixtures() -> TempDir {
    let directory = TempDir::new().unwrap();
    let source = Address::from_path(&get_repository_path(FIXTURE_DIRECTORY)).unwrap();
    copy_directory(&source, &Address::from_path(directory.path()).unwrap());
    directory
}

/// Creates an `adscope index` command with the space-separated `arguments` that runs in `directory`.
fn create_index_command(directory: &TempDir, arguments: &str) -> Command {
    let mut command = create_adscope_command();
    command.current_dir(directory).args(["index", "--device", "cpu"]).args(arguments.split(' '));
    command
}

fn read_with_pyarrow(lake: &Path) -> Value {
    let output = create_python_command("tests/integration/lake/read_tables.py").arg(lake).assert_success();
    serde_json::from_str(&output).unwrap()
}

/// Reads the table of `R` as JSON objects that include the columns that the lake adds, sorted by video.
fn read_rows<R: Row + Serialize>(snapshot: &Snapshot) -> Vec<Value> {
    let mut rows = Vec::from_iter(snapshot.scan_runs::<R>().map(Result::unwrap).map(|(run_id, row)| {
        let mut row = json!(row);
        row["run_id"] = run_id.into();
        row
    }));
    if find_table(R::TABLE).unwrap().schema.column_with_name("video_id").is_some() {
        for (row, keyed_row) in rows.iter_mut().zip(snapshot.scan::<R>()) {
            row["video_id"] = keyed_row.unwrap().0.into();
        }
    }
    rows.sort_by(|a, b| a["video_id"].as_str().cmp(&b["video_id"].as_str()));
    rows
}

/// Reads `videos` like [`read_rows`], with its extra columns.
fn read_video_rows(snapshot: &Snapshot) -> Vec<Value> {
    let mut rows = read_rows::<Video>(snapshot);
    for (video_id, _, extras) in snapshot.scan_records().map(Result::unwrap) {
        let row = rows.iter_mut().find(|row| row["video_id"] == video_id).unwrap();
        for (column, typed_value) in extras {
            row[column] = json!(typed_value).as_object().unwrap().values().next().unwrap().clone();
        }
    }
    rows
}

fn read_fingerprints(snapshot: &Snapshot) -> BTreeMap<String, String> {
    snapshot.scan::<Video>().map(Result::unwrap).map(|(video_id, video)| (video_id, video.stages)).collect()
}

/// Asserts that `actual` has all of `expected`, with numbers within `tolerance`. It may have additional object keys.
fn assert_contains(actual: &Value, expected: &Value, tolerance: f64, path: &str) {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            for (key, field) in fields {
                let path = format!("{path}.{key}");
                assert_contains(
                    actual.get(key).unwrap_or_else(|| panic!("{path} is missing")),
                    field,
                    tolerance,
                    &path,
                );
            }
        }
        (Value::Array(actual), Value::Array(expected)) => {
            assert_eq!(actual.len(), expected.len(), "length of {path}");
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_contains(actual, expected, tolerance, &format!("{path}[{index}]"));
            }
        }
        (Value::Number(actual), Value::Number(expected)) if expected.is_f64() => {
            let error = (actual.as_f64().unwrap() - expected.as_f64().unwrap()).abs();
            assert!(error <= tolerance, "{path} is {actual}, expected {expected}");
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

/// Asserts that `lake` in `directory` has the rows that the release of format 1 computed with `job_file`.
fn assert_expected_rows(directory: &TempDir, lake: &str, job_file: &str) {
    let expected: Value = serde_json::from_slice(&fs::read(directory.path().join("expected.json")).unwrap()).unwrap();
    assert_contains(&read_with_pyarrow(&directory.path().join(lake)), &expected[job_file], SCORE_TOLERANCE, job_file);
}

#[test]
fn every_table_has_the_rows_that_pyarrow_reads() {
    let lake = get_repository_path(FIXTURE_DIRECTORY).join("lake");
    let snapshot = Snapshot::open(&Address::from_path(&lake).unwrap()).unwrap();
    let actual = json!({
        "videos": read_video_rows(&snapshot),
        "shots": read_rows::<Shot>(&snapshot),
        "frames": read_rows::<Frame>(&snapshot),
        "features": read_rows::<Feature>(&snapshot),
        "ocr": read_rows::<TextLine>(&snapshot),
        "speech": read_rows::<Utterance>(&snapshot),
        "thumbnails": read_rows::<Thumbnail>(&snapshot),
        "signals": read_rows::<Signal>(&snapshot),
        "fingerprints": read_rows::<Fingerprint>(&snapshot),
        "scenes": read_rows::<Scene>(&snapshot),
        "tags": read_rows::<Tag>(&snapshot),
        "breaks": read_rows::<Break>(&snapshot),
        "break_spots": read_rows::<BreakSpot>(&snapshot),
        "airings": read_rows::<Airing>(&snapshot),
        "spots": read_rows::<Spot>(&snapshot),
        "metrics": read_rows::<Metric>(&snapshot),
        "runs": read_rows::<Run>(&snapshot),
        "changes": read_rows::<Change>(&snapshot),
    });
    let expected = read_with_pyarrow(&lake);
    assert_contains(&actual, &expected, 0.0, "lake");
    for table in actual.as_object().unwrap().keys() {
        let row_count = expected[table].as_array().unwrap().len() as u64;
        assert!(row_count > 0, "`{table}` has no rows in the fixture");
        assert_eq!(snapshot.row_count(table), row_count, "row count of `{table}` in the manifest");
    }
}

#[test]
fn default_job_appends_to_the_lake_with_the_stored_fingerprints() {
    let directory = copy_fixtures();
    let root = Address::from_path(&directory.path().join("lake")).unwrap();
    let default_job_fingerprints = read_fingerprints(&Snapshot::open_version(&root, DEFAULT_JOB_VERSION).unwrap());
    let snapshot = Snapshot::open(&root).unwrap();
    let (mut expected_fingerprints, stored_tags) = (read_fingerprints(&snapshot), read_rows::<Tag>(&snapshot));
    expected_fingerprints.insert("clip.mp4".into(), default_job_fingerprints["evening-news.mp4"].clone());

    create_index_command(&directory, "clips --out lake --force").assert_success();
    let snapshot = Snapshot::open(&root).unwrap();
    assert_eq!(read_fingerprints(&snapshot), expected_fingerprints);
    let (new_tags, old_tags): (Vec<_>, _) =
        read_rows::<Tag>(&snapshot).into_iter().partition(|tag| tag["video_id"] == "clip.mp4");
    assert!(!new_tags.is_empty());
    assert_eq!(old_tags, stored_tags);
}

#[test]
fn metadata_hashes_and_the_failure_fingerprint_equal_the_stored_ones() {
    let directory = copy_fixtures();
    let root = Address::from_path(directory.path()).unwrap();
    let stored = Snapshot::open(&root.join("lake")).unwrap();
    for video_id in stored.list_video_ids().unwrap() {
        root.join("videos").join(&video_id).put(b"not a video").unwrap();
    }
    root.join("job.toml").put(b"frames.enabled = false\nocr.enabled = false\nspeech.enabled = false").unwrap();
    create_index_command(&directory, "corpus.parquet --out failed --job job.toml").assert_exit_code(3);

    let failure_fingerprint = &read_fingerprints(&stored)["corrupt.mp4"];
    let expected = read_rows::<Video>(&stored)
        .into_iter()
        .map(|row| json!({"details_hash": row["details_hash"], "stages": failure_fingerprint}));
    let actual = read_rows::<Video>(&Snapshot::open(&root.join("failed")).unwrap());
    assert_contains(&actual.into(), &expected.collect(), 0.0, "videos");
}

#[test]
fn segmenter_taggers_and_detector_reproduce_their_rows() {
    let directory = copy_fixtures();
    create_index_command(&directory, "corpus.parquet --out lake --force --job analysis.toml").assert_success();
    assert_expected_rows(&directory, "lake", "analysis.toml");
}

#[test]
fn backbone_and_adnet_reproduce_their_rows() {
    let directory = copy_fixtures();
    let weights_path = directory.path().join("checkpoints/adnet/model.safetensors");
    let mut decoder = flate2::read::GzDecoder::new(File::open(weights_path.with_added_extension("gz")).unwrap());
    std::io::copy(&mut decoder, &mut File::create(weights_path).unwrap()).unwrap();
    create_index_command(&directory, "clips --out decoded --job decoding.toml").assert_success();
    assert_expected_rows(&directory, "decoded", "decoding.toml");
}
