//! Injects a crash, an error or a pause at each storage operation of a run, and checks that the lake recovers.

use std::fs::File;
use std::io::{self, Read};
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use adscope::lake::rows::{Frame, Shot, Tag, Video, VideoRows};
use adscope::lake::storage::ObjectStore;
use adscope::lake::table::Row;
use adscope::lake::{Address, FileEntry, LakeOptions, Snapshot};
use anyhow::Result;
use bytes::Bytes;

use super::direct_reader;
use super::fixtures::{
    commit_run, create_temp_lake_address, create_zero_retention_options, create_zero_timeout_options,
    generate_video_rows,
};
use crate::support::s3::{S3Server, copy_directory};
use crate::support::{CommandAssertions, create_python_command};

#[derive(Clone, Copy, Debug, PartialEq)]
enum StorageFault {
    /// This write and all later operations fail, as after `kill -9` or during an outage.
    Crash,
    /// This write takes effect, but returns an error.
    LostResponse,
    /// Only this read or write fails.
    TransientError,
    /// This write and all later writes fail; reads and deletes succeed.
    FullDisk,
    /// Before this write, another writer acquires the lease and completes a run.
    Pause,
}

#[derive(Clone, Copy, PartialEq)]
enum OperationKind {
    Read,
    Write,
    Delete,
}

type TakeoverCallback = Box<dyn Fn() + Send + Sync>;

struct FaultyStore {
    inner: Arc<dyn ObjectStore>,
    fault: StorageFault,
    fault_index: usize,
    operation_count: Mutex<usize>,
    /// Operations take the read lock and the takeover takes the write lock, so a pause stops all of the writer's
    /// threads.
    pause_lock: RwLock<()>,
    run_takeover: TakeoverCallback,
}

impl FaultyStore {
    fn run_operation<T>(&self, kind: OperationKind, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_counted = kind != OperationKind::Read || self.fault == StorageFault::TransientError;
        let mut operation_count = self.operation_count.lock().unwrap();
        *operation_count += usize::from(is_counted);
        let (is_at_or_after_fault, is_at_fault) =
            (*operation_count > self.fault_index, is_counted && *operation_count == self.fault_index + 1);
        if is_at_fault && self.fault == StorageFault::Pause {
            let _exclusive_guard = self.pause_lock.write().unwrap();
            // A separate thread stands for the other process: this one would run more of the paused writer's tasks.
            std::thread::scope(|scope| _ = scope.spawn(&self.run_takeover));
        }
        let _shared_guard = self.pause_lock.read().unwrap();
        drop(operation_count);
        match self.fault {
            StorageFault::Crash if is_at_or_after_fault => {}
            StorageFault::FullDisk if is_at_or_after_fault && kind == OperationKind::Write => {}
            StorageFault::TransientError if is_at_fault => {}
            StorageFault::LostResponse if is_at_fault => drop(operation()),
            _ => return operation(),
        }
        Err(io::Error::other("injected").into())
    }
}

impl ObjectStore for FaultyStore {
    fn uri_prefix(&self) -> &str {
        self.inner.uri_prefix()
    }
    fn walk(&self, directory: &str, visit: &mut dyn FnMut(FileEntry) -> ControlFlow<()>) -> Result<()> {
        self.run_operation(OperationKind::Read, || self.inner.walk(directory, visit))
    }
    fn stat(&self, key: &str) -> Result<FileEntry> {
        self.run_operation(OperationKind::Read, || self.inner.stat(key))
    }
    fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        self.run_operation(OperationKind::Read, || self.inner.get(key, range))
    }
    fn download(&self, key: &str, target: &mut File) -> Result<()> {
        self.run_operation(OperationKind::Read, || self.inner.download(key, target))
    }
    fn put(&self, key: &str, content: &mut dyn Read) -> Result<()> {
        self.run_operation(OperationKind::Write, || self.inner.put(key, content))
    }
    fn put_if_absent(&self, key: &str, content: &[u8]) -> Result<bool> {
        self.run_operation(OperationKind::Write, || self.inner.put_if_absent(key, content))
    }
    fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.run_operation(OperationKind::Write, || self.inner.copy(from, to))
    }
    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.run_operation(OperationKind::Write, || self.inner.rename(from, to))
    }
    fn delete(&self, key: &str) -> Result<()> {
        self.run_operation(OperationKind::Delete, || self.inner.delete(key))
    }
}

/// Performs a run with `fault` at operation `fault_index`. Returns its result, or `None` if it has fewer operations.
fn run_with_fault(
    root: &Address,
    fault: StorageFault,
    fault_index: usize,
    run_takeover: TakeoverCallback,
    videos: &[VideoRows],
) -> Option<Result<()>> {
    let (operation_count, pause_lock) = Default::default();
    let store = Arc::new(FaultyStore {
        inner: root.store().clone(),
        fault,
        fault_index,
        operation_count,
        pause_lock,
        run_takeover,
    });
    let options = LakeOptions { heartbeat_interval: Duration::from_secs(3600), ..create_zero_retention_options() };
    let result = commit_run(&Address::new(store.clone(), root.key()), &options, videos, &["gone"]);
    (*store.operation_count.lock().unwrap() > fault_index).then_some(result)
}

/// Asserts that no file is incomplete and no video is duplicated, even before recovery.
fn assert_readable(root: &Address) {
    fn assert_max_rows_per_video<R: Row>(root: &Address, max_row_count: usize) {
        assert!(
            direct_reader::read_rows_by_video::<R>(root).values().all(|rows| rows.len() <= max_row_count),
            "duplicates in {}",
            R::TABLE
        );
    }
    assert_max_rows_per_video::<Video>(root, 1);
    assert_max_rows_per_video::<Shot>(root, 2);
    assert_max_rows_per_video::<Frame>(root, 2);
    assert_max_rows_per_video::<Tag>(root, 2);
}

/// `check.py` takes ten times as long as a run, so it checks every nth lake. All lakes are compared row by row in Rust.
const CHECK_INTERVAL: usize = 6;

/// Runs `check.py` on `lakes`, comparing each with a lake to which a fault-free run wrote `expected`.
fn check_lakes(lakes: &[Address], expected: &[VideoRows]) {
    let (directory, reference_lake) = create_temp_lake_address();
    commit_run(&reference_lake, &create_zero_retention_options(), expected, &[]).unwrap();
    let mut check = create_python_command("tests/integration/lake/check_lakes.py");
    check.arg(reference_lake.key());
    for (number, lake) in lakes.iter().enumerate() {
        let copy = Address::from_path(&directory.path().join(number.to_string())).unwrap();
        if lake.as_path().is_none() {
            copy_directory(lake, &copy);
        }
        check.arg(lake.as_path().or(copy.as_path()).unwrap());
    }
    check.assert_success();
}

/// Injects `fault` at each operation of a run that adds, replaces and removes videos. Returns the operation count.
fn inject_at_every_operation(base_address: &Address, fault: StorageFault, is_new_lake: bool) -> usize {
    let new_videos = [generate_video_rows("added", 1, 2), generate_video_rows("edited", 2, 2)];
    let mut initial_videos =
        vec![generate_video_rows("edited", 3, 2), generate_video_rows("gone", 4, 2), generate_video_rows("kept", 5, 2)];
    let mut final_videos = [&new_videos[..], &initial_videos[2..]].concat();
    let original = base_address.join(&format!("{fault:?}-{is_new_lake}"));
    if is_new_lake {
        (initial_videos, final_videos) = (Vec::new(), new_videos.to_vec());
    } else {
        commit_run(&original.join("original"), &create_zero_retention_options(), &initial_videos, &[]).unwrap();
    }
    let files = original.join("original").list().unwrap();
    let mut takeover_videos = final_videos.clone();
    (takeover_videos[0], takeover_videos[1]) =
        (generate_video_rows("added", 6, 2), generate_video_rows("edited", 7, 2));
    let expected = if fault == StorageFault::Pause { &takeover_videos } else { &final_videos };

    for fault_index in 0.. {
        let root = original.join(&fault_index.to_string());
        for file in &files {
            root.store().copy(original.join("original").join(&file.name).key(), root.join(&file.name).key()).unwrap();
        }
        let (lake, takeover_input) = (root.clone(), takeover_videos.clone());
        let run_takeover = Box::new(move || {
            commit_run(&lake, &create_zero_timeout_options(), &takeover_input[..2], &["gone"]).unwrap()
        });
        let Some(result) = run_with_fault(&root, fault, fault_index, run_takeover, &new_videos) else {
            check_lakes(
                &Vec::from_iter(
                    (0..fault_index).step_by(CHECK_INTERVAL).map(|fault_index| original.join(&fault_index.to_string())),
                ),
                expected,
            );
            return fault_index;
        };

        if fault == StorageFault::Pause {
            // The paused writer has not committed, deleted or published anything since it resumed.
            assert!(
                direct_reader::read_published_videos(&root) == takeover_videos
                    && direct_reader::read_committed_videos(&root) == takeover_videos,
                "{fault:?} at {fault_index}"
            );
            let message = result.map_or_else(|error| format!("{error:#}"), |()| "another job".into());
            assert!(message.contains("another job"), "{fault:?} at {fault_index}: {message}");
            commit_run(&root, &create_zero_timeout_options(), &[], &[]).unwrap();
        } else {
            let committed = direct_reader::read_committed_videos(&root);
            assert!(
                committed == final_videos || (committed == initial_videos && result.is_err()),
                "{fault:?} at {fault_index}"
            );
            assert_readable(&root);
            if Snapshot::open_if_exists(&root).unwrap().is_some_and(|snapshot| snapshot.holder().is_none()) {
                assert!(
                    direct_reader::read_published_videos(&root) == committed,
                    "{fault:?} at {fault_index}: no holder, but the table directories differ"
                );
            }
            // Like a nightly job, the next run repeats only the uncommitted work.
            commit_run(
                &root,
                &create_zero_timeout_options(),
                if committed == final_videos { &[] } else { &new_videos },
                &["gone"],
            )
            .unwrap();
        }
        assert!(direct_reader::read_published_videos(&root) == *expected, "{fault:?} at {fault_index}");
        direct_reader::assert_no_orphan_files(&root);
    }
    unreachable!()
}

#[test]
fn local_lake_recovers_from_a_crash_at_any_operation() {
    let (_directory, base_address) = create_temp_lake_address();
    assert!(inject_at_every_operation(&base_address, StorageFault::Crash, false) > 30);
    assert!(inject_at_every_operation(&base_address, StorageFault::Crash, true) > 80);
}

#[test]
fn local_lake_recovers_from_an_error_at_any_operation() {
    let (_directory, base_address) = create_temp_lake_address();
    for fault in [StorageFault::TransientError, StorageFault::LostResponse, StorageFault::FullDisk] {
        assert!(inject_at_every_operation(&base_address, fault, false) > 30);
    }
}

#[test]
fn local_lake_survives_a_takeover_at_any_operation() {
    let (_directory, base_address) = create_temp_lake_address();
    assert!(inject_at_every_operation(&base_address, StorageFault::Pause, false) > 30);
}

#[test]
fn s3_lake_recovers_from_a_crash_at_any_operation() {
    let server = S3Server::start();
    assert!(inject_at_every_operation(&server.address("lakes"), StorageFault::Crash, false) > 30);
}
