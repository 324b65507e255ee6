//! Reads a lake as a warehouse does: all Parquet files in a table directory, ignoring the log.

use std::collections::{BTreeMap, BTreeSet};

use adscope::lake::rows::{Frame, Scene, Shot, TABLES, Tag, Video, VideoRows};
use adscope::lake::table::{Row, read_column};
use adscope::lake::{Address, Snapshot};
use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;

pub fn list_files(root: &Address, table: &str) -> Vec<Address> {
    root.join(table).list().unwrap().iter().map(|entry| root.join(table).join(&entry.name)).collect()
}

pub fn read_batches(files: &[Address]) -> Vec<RecordBatch> {
    let readers: Vec<_> =
        files.iter().map(|file| ParquetRecordBatchReaderBuilder::try_new(file.get().unwrap()).unwrap()).collect();
    assert!(readers.windows(2).all(|pair| pair[0].schema() == pair[1].schema()), "columns differ among {files:?}");
    readers.into_iter().flat_map(|reader| reader.build().unwrap()).map(Result::unwrap).collect()
}

/// Reads the rows of `files`, grouped by the column `key`.
pub fn read_grouped_rows<R: Row>(files: &[Address], key: &str) -> BTreeMap<String, Vec<R>> {
    let mut groups: BTreeMap<String, Vec<R>> = BTreeMap::new();
    for batch in read_batches(files) {
        for (key, row) in read_column(&batch, key).unwrap().into_iter().zip(R::from_batch(&batch).unwrap()) {
            groups.entry(key).or_default().push(row);
        }
    }
    groups
}

pub fn read_rows_by_video<R: Row>(root: &Address) -> BTreeMap<String, Vec<R>> {
    read_grouped_rows(&list_files(root, R::TABLE), "video_id")
}

/// Reads every video from the table directories, sorted by ID and without extra columns. Panics on duplicates and
/// orphans.
pub fn read_published_videos(root: &Address) -> Vec<VideoRows> {
    let (mut shots, mut frames, mut tags) =
        (read_rows_by_video::<Shot>(root), read_rows_by_video::<Frame>(root), read_rows_by_video::<Tag>(root));
    let mut scenes = read_rows_by_video::<Scene>(root);
    let to_video_rows = |(id, records): (String, Vec<Video>)| VideoRows {
        video: <[Video; 1]>::try_from(records).map(|[record]| record).expect("one record"),
        shots: shots.remove(&id).unwrap_or_default(),
        frames: frames.remove(&id).unwrap_or_default(),
        scenes: scenes.remove(&id).unwrap_or_default(),
        tags: tags.remove(&id).unwrap_or_default(),
        video_id: id,
        ..VideoRows::default()
    };
    let videos = read_rows_by_video(root).into_iter().map(to_video_rows).collect();
    assert!(shots.is_empty() && frames.is_empty() && scenes.is_empty() && tags.is_empty(), "orphan rows");
    videos
}

/// Reads every video of the latest manifest, sorted by ID.
pub fn read_committed_videos(root: &Address) -> Vec<VideoRows> {
    let Some(snapshot) = Snapshot::open_if_exists(root).unwrap() else { return Vec::new() };
    snapshot.load_videos(snapshot.list_video_ids().unwrap(), VideoRows::TABLES).map(|video| video.unwrap().1).collect()
}

/// Returns the last manifest of run `run_id`, by the procedure in the manual.
pub fn read_run_manifest(root: &Address, run_id: &str) -> Value {
    let mut log = list_files(root, "_log")
        .into_iter()
        .rev()
        .map(|file| serde_json::from_slice::<Value>(&file.get().unwrap()).unwrap());
    log.find(|manifest| manifest["run_id"] == run_id).expect("a manifest of the run")
}

/// Lists the files that `manifest` names for its run's new rows in `table`.
pub fn list_new_files(root: &Address, manifest: &Value, table: &str) -> Vec<Address> {
    manifest["new_files"][table]
        .as_array()
        .into_iter()
        .flatten()
        .map(|path| root.join(path.as_str().unwrap()))
        .collect()
}

/// Asserts that the lake contains only a short log and the manifest's files, in `_data` and the table directories.
#[track_caller]
pub fn assert_no_orphan_files(root: &Address) {
    let snapshot = Snapshot::open(root).unwrap();
    let mut expected = BTreeSet::new();
    for table in TABLES.iter().map(|table| table.name) {
        assert!(!snapshot.files(table).is_empty(), "{table} has no file");
        for file in snapshot.files(table) {
            expected.extend(["", "_data/"].map(|directory| format!("{directory}{table}/{}", file.name)));
        }
    }
    let (log, actual): (BTreeSet<_>, _) =
        root.list().unwrap().into_iter().map(|e| e.name).partition(|name| name.starts_with("_log/"));
    assert_eq!(Vec::from_iter(actual.symmetric_difference(&expected)), [""; 0]);
    assert!(log.len() <= 10 && snapshot.holder().is_none(), "{log:?}");
}
