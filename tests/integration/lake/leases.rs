//! Tests of writer exclusion, lease expiry, and rejection of directories that are not lakes.

use std::fs;
use std::time::{Duration, Instant};

use adscope::lake::{Address, LakeOptions, LakeWriter, Snapshot};
use serde_json::{Value, json};

use super::direct_reader;
use super::fixtures::{
    TABLES, commit_run, create_temp_lake_address, create_zero_retention_options, create_zero_timeout_options,
    generate_video_rows,
};
use crate::support::s3::S3Server;

fn get_open_error(root: &Address, options: LakeOptions) -> String {
    format!("{:#}", LakeWriter::open_with_options(root, options).err().expect("opening must fail"))
}

fn edit_manifest(root: &Address, edit: impl FnOnce(&mut Value)) {
    let latest_manifest = direct_reader::list_files(root, "_log").pop().unwrap();
    let mut manifest = serde_json::from_slice(&latest_manifest.get().unwrap()).unwrap();
    edit(&mut manifest);
    latest_manifest.put(manifest.to_string().as_bytes()).unwrap();
}

/// Opens a writer that holds the lease but sends no heartbeat during the test.
fn open_without_heartbeat(root: &Address) -> LakeWriter {
    LakeWriter::open_with_options(
        root,
        LakeOptions { heartbeat_interval: Duration::from_secs(3600), ..create_zero_retention_options() },
    )
    .unwrap()
}

#[test]
fn second_writer_is_rejected_until_the_lease_is_released() {
    let (_directory, root) = create_temp_lake_address();
    let first = open_without_heartbeat(&root);
    let files = root.list().unwrap();
    let expected =
        format!("another job is writing to {root}: run {}, process {} on ", first.run_id(), std::process::id());
    assert!(get_open_error(&root, LakeOptions::default()).starts_with(&expected));
    assert!(Snapshot::open(&root).unwrap().is_being_written().unwrap());
    assert_eq!(root.list().unwrap(), files);
    drop(first);
    assert!(!Snapshot::open(&root).unwrap().is_being_written().unwrap());
    LakeWriter::open(&root).unwrap();
}

#[test]
fn exactly_one_concurrent_writer_acquires_the_lease() {
    let (_directory, root) = create_temp_lake_address();
    let results: Vec<_> = std::thread::scope(|scope| {
        Vec::from_iter((0..6).map(|_| scope.spawn(|| LakeWriter::open(&root))))
            .into_iter()
            .map(|job| job.join().unwrap())
            .collect()
    });
    let errors =
        Vec::from_iter(results.iter().filter_map(|result| result.as_ref().err()).map(|error| format!("{error:#}")));
    assert!(errors.len() == 5 && errors.iter().all(|error| error.contains("another job")), "{errors:?}");
}

#[test]
fn lease_of_a_dead_process_is_acquired_immediately() {
    let mut child = std::process::Command::new("true").spawn().unwrap();
    child.wait().unwrap();
    // The PID is either unused, or reused by a process that started later.
    for (key, value) in [("pid", json!(child.id())), ("started", json!(1))] {
        let (_directory, root) = create_temp_lake_address();
        let _dead_writer = open_without_heartbeat(&root);
        edit_manifest(&root, |manifest| manifest["holder"][key] = value);
        assert!(!Snapshot::open(&root).unwrap().is_being_written().unwrap());
        LakeWriter::open_with_options(
            &root,
            LakeOptions { lease_timeout: Duration::from_secs(3600), ..LakeOptions::default() },
        )
        .unwrap();
    }
}

#[test]
fn remote_writer_keeps_the_lease_while_it_sends_heartbeats() {
    let (_directory, root) = create_temp_lake_address();
    let short_heartbeat = LakeOptions { heartbeat_interval: Duration::from_millis(20), ..LakeOptions::default() };
    let make_holder_remote = || edit_manifest(&root, |manifest| manifest["holder"]["pid_space"] = json!("elsewhere"));
    let live_writer = LakeWriter::open_with_options(&root, short_heartbeat.clone()).unwrap();
    make_holder_remote();
    assert!(get_open_error(&root, short_heartbeat.clone()).starts_with("another job is writing"));
    drop(live_writer);

    let (start_time, lease_timeout) = (Instant::now(), Duration::from_millis(300));
    let _silent_writer = open_without_heartbeat(&root);
    make_holder_remote();
    LakeWriter::open_with_options(&root, LakeOptions { lease_timeout, ..short_heartbeat }).unwrap();
    assert!(start_time.elapsed() >= lease_timeout);
}

fn assert_stale_writer_cannot_commit(root: &Address) {
    let mut stale_writer = open_without_heartbeat(root);
    let mut stager = stale_writer.create_stager();
    stager.replace_video("a", &generate_video_rows("a", 1, 2), TABLES).unwrap();
    // After these runs, the version that the stale writer would write next has been deleted from the log.
    (2..7).for_each(|seed| {
        commit_run(root, &create_zero_timeout_options(), &[generate_video_rows("a", seed, 2)], &[]).unwrap()
    });
    let error = stale_writer.commit(vec![stager.flush().unwrap()]).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("another job is writing to {root} and has acquired its lease; aborting this run")
    );
    drop(stale_writer);
    assert_eq!(direct_reader::read_published_videos(root), [generate_video_rows("a", 6, 2)]);
    commit_run(root, &create_zero_retention_options(), &[], &[]).unwrap();
    direct_reader::assert_no_orphan_files(root);
}

#[test]
fn stale_writer_cannot_commit_after_the_log_is_pruned() {
    assert_stale_writer_cannot_commit(&create_temp_lake_address().1);
    assert_stale_writer_cannot_commit(&S3Server::start().address("a lake+é"));
}

#[test]
fn non_empty_directory_is_not_initialized_as_a_lake() {
    let (_directory, root) = create_temp_lake_address();
    root.join(".DS_Store").put(b"").unwrap();
    root.join("videos/holiday.mp4").put(b"precious").unwrap();
    let files = root.list().unwrap();
    let expected = format!(
        "{root} is not a lake and is not empty (it contains videos/holiday.mp4): specify a new or empty directory"
    );
    assert_eq!(get_open_error(&root, LakeOptions::default()), expected);
    assert!(Snapshot::open(&root).is_err());
    assert_eq!(root.list().unwrap(), files);

    root.join("videos/holiday.mp4").delete().unwrap();
    commit_run(&root, &create_zero_retention_options(), &[generate_video_rows("a", 1, 2)], &[]).unwrap();
    let foreign_files =
        ["shots/part-0.parquet", "shots/notes.txt", "notes.txt", "_search/index"].map(|name| root.join(name));
    foreign_files.iter().for_each(|file| file.put(b"precious").unwrap());
    commit_run(&root, &create_zero_retention_options(), &[], &["a"]).unwrap();
    assert!(foreign_files.iter().all(|file| file.stat().unwrap().is_some()));

    fs::remove_dir_all(root.join("_log").key()).unwrap();
    assert!(get_open_error(&root, LakeOptions::default()).contains("is not a lake and is not empty"));
}

#[test]
fn corrupt_or_unsupported_manifest_is_rejected() {
    let (_directory, root) = create_temp_lake_address();
    commit_run(&root, &create_zero_retention_options(), &[generate_video_rows("a", 1, 2)], &[]).unwrap();
    edit_manifest(&root, |manifest| manifest["tables"]["shots"][0]["name"] = json!("../../../elsewhere"));
    assert!(
        get_open_error(&root, LakeOptions::default()).ends_with("corrupt: `../../../elsewhere` is not a file name")
    );
    edit_manifest(&root, |manifest| *manifest = json!({"format": 2}));
    assert!(
        get_open_error(&root, LakeOptions::default())
            .contains("the lake has format version 2 and this adscope reads version 1")
    );
    direct_reader::list_files(&root, "_log").pop().unwrap().put(b"{\"form").unwrap();
    assert!(get_open_error(&root, LakeOptions::default()).contains(".json: the manifest is corrupt"));
    assert_eq!(direct_reader::read_published_videos(&root), [generate_video_rows("a", 1, 2)]);
}
