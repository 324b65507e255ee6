//! Read-only access to one version of a lake, isolated from later commits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;

use super::file::{BatchReader, ParquetFile, VideoKey};
use super::manifest::{DataFile, LeaseHolder, Manifest};
use super::parallel::map_concurrently;
use super::rows::{Video, VideoRows};
use super::table::{RUN_ID, Row, VIDEO_ID, group_rows_by_video, read_column};
use super::{Address, ExtraValues, extras, layout, liveness};

/// Size of one read of [`Snapshot::load_videos`], large enough that a page is rarely decoded twice.
const MAX_CHUNK_BYTES: u64 = 16 << 20;
const MAX_CHUNK_VIDEO_COUNT: usize = 2048;

/// One version of a lake. Clones share cached file metadata.
#[derive(Clone)]
pub struct Snapshot(Arc<SnapshotState>);

struct SnapshotState {
    root: Address,
    manifest: Manifest,
    files: BTreeMap<String, Vec<Arc<ParquetFile>>>,
}

/// Flattens an iterator of fallible vectors into an iterator of fallible items.
fn flatten_results<T>(results: impl Iterator<Item = Result<Vec<T>>>) -> impl Iterator<Item = Result<T>> {
    results.flat_map(|result| {
        let (items, error) = result.map_or_else(|error| (Vec::new(), Some(Err(error))), |items| (items, None));
        items.into_iter().map(Ok).chain(error)
    })
}

fn decode_keyed_rows<R: Row>(batch: Result<RecordBatch>, key: &str) -> Result<Vec<(String, R)>> {
    let batch = batch?;
    Ok(read_column(&batch, key)?.into_iter().zip(R::from_batch(&batch)?).collect())
}

impl Snapshot {
    /// Opens the latest version of the lake at `root`.
    pub fn open(root: &Address) -> Result<Self> {
        Self::open_if_exists(root)?
            .with_context(|| format!("{root} is not a lake: `adscope index CORPUS --out LAKE` creates one"))
    }

    /// Opens the latest version of the lake at `root`, or returns `None` if there is no lake.
    pub fn open_if_exists(root: &Address) -> Result<Option<Self>> {
        Ok(Manifest::load_latest(root)?.map(|manifest| Self::new(root, manifest, None)))
    }

    /// Opens `version` of the lake at `root` without listing the log, which can lag on a network file system.
    ///
    /// Fails if that manifest is no longer retained.
    pub fn open_version(root: &Address, version: u64) -> Result<Self> {
        Ok(Self::new(root, Manifest::load_version(root, version)?, None))
    }

    /// Creates the snapshot of `manifest`, reusing the file readers of `previous` for files that are in both.
    pub(super) fn new(root: &Address, manifest: Manifest, previous: Option<&Self>) -> Self {
        let cached_readers = previous.into_iter().flat_map(|previous| previous.0.files.values().flatten());
        let cached_readers: HashMap<&str, _> =
            cached_readers.map(|reader| (reader.metadata.name.as_str(), reader)).collect();
        let get_reader = |table: &str, file: &DataFile| match cached_readers.get(file.name.as_str()) {
            Some(&reader) => reader.clone(),
            None => ParquetFile::new(file.clone(), root.join(&layout::format_data_path(table, &file.name))),
        };
        let tables = manifest.tables.iter();
        let files = tables
            .map(|(table, files)| (table.clone(), files.iter().map(|file| get_reader(table, file)).collect()))
            .collect();
        Self(Arc::new(SnapshotState { root: root.clone(), manifest, files }))
    }

    pub(super) fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    pub(super) fn file_readers(&self, table: &str) -> &[Arc<ParquetFile>] {
        self.0.files.get(table).map_or(&[], Vec::as_slice)
    }

    /// The root address of the lake.
    pub fn root(&self) -> &Address {
        &self.0.root
    }

    /// Position in the commit log.
    pub fn version(&self) -> u64 {
        self.manifest().version
    }

    /// The run that wrote this version.
    pub fn run_id(&self) -> &str {
        &self.manifest().run_id
    }

    /// The lease holder when this version was written. The process may have exited since.
    pub fn holder(&self) -> Option<&LeaseHolder> {
        self.manifest().holder.as_ref()
    }

    /// Returns whether the lease holder appears to be running.
    pub fn is_being_written(&self) -> Result<bool> {
        liveness::is_held(self.root(), self.manifest())
    }

    /// The value stored by [`LakeWriter::set_property`](super::LakeWriter::set_property) under `key`.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.manifest().properties.get(key).map(String::as_str)
    }

    /// The address of the file stored by [`Stager::add_attachment`](super::Stager::add_attachment) under `name`.
    pub fn attachment(&self, name: &str) -> Option<Address> {
        let file = self.manifest().attachments.get(name)?;
        Some(self.root().join(&layout::format_data_path(layout::ATTACHMENTS_DIRECTORY, file)))
    }

    /// The data files of `table`.
    pub fn files(&self, table: &str) -> &[DataFile] {
        self.manifest().files(table)
    }

    /// The number of rows in `table`.
    pub fn row_count(&self, table: &str) -> u64 {
        self.files(table).iter().map(|file| file.row_count).sum()
    }

    /// Streams `columns` (all if empty) of `file`, which belongs to `table`.
    pub fn read_batches(&self, table: &str, file: &DataFile, columns: &[&str]) -> BatchReader {
        match self.file_readers(table).iter().find(|reader| reader.metadata.name == file.name) {
            Some(reader) => reader.read_batches(columns, None),
            None => ParquetFile::new(file.clone(), self.root().join(&layout::format_data_path(table, &file.name)))
                .read_batches(columns, None),
        }
    }

    /// Streams a per-video table as `(video_id, row)`. The rows of a video are contiguous and in write order.
    ///
    /// Only the columns of `R` are read. To project, declare a [`table!`](crate::table) of the same name with fewer
    /// fields.
    pub fn scan<R: Row>(&self) -> impl Iterator<Item = Result<(String, R)>> + use<R> {
        self.scan_keyed(VIDEO_ID)
    }

    /// Streams any table as `(run_id, row)`.
    pub fn scan_runs<R: Row>(&self) -> impl Iterator<Item = Result<(String, R)>> + use<R> {
        self.scan_keyed(RUN_ID)
    }

    /// Like [`Snapshot::scan`], restricted to the videos in `ids`, in storage order. Other pages are not read.
    pub fn scan_videos<R>(&self, ids: &[impl AsRef<str>]) -> Box<dyn Iterator<Item = Result<(String, R)>> + Send>
    where
        R: Row + Send + 'static,
    {
        let keys: Vec<_> = ids.iter().map(|id| VideoKey::new(id.as_ref())).collect();
        match with_columns::<R, _>(VIDEO_ID, |columns| self.read_video_batches(R::TABLE, columns, &keys)) {
            Ok(batches) => Box::new(flatten_results(batches.map(|batch| decode_keyed_rows(batch, VIDEO_ID)))),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }

    /// Streams the `videos` table with its extra columns.
    pub fn scan_records(&self) -> impl Iterator<Item = Result<(String, Video, ExtraValues)>> + use<> {
        let snapshot = self.clone();
        flatten_results(self.read_all_batches(Video::TABLE, &[]).map(move |batch| snapshot.decode_records(&batch?)))
    }

    /// Returns all video IDs, sorted.
    pub fn list_video_ids(&self) -> Result<Vec<String>> {
        let batches = self.read_all_batches(Video::TABLE, &[VIDEO_ID]);
        let mut ids = flatten_results(batches.map(|batch| read_column::<String>(&batch?, VIDEO_ID)))
            .collect::<Result<Vec<_>>>()?;
        ids.sort_unstable();
        Ok(ids)
    }

    /// Loads the record of video `id` and its rows in `tables`, or returns `None` if the ID is unknown.
    pub fn load_video(&self, id: &str, tables: &[&str]) -> Result<Option<VideoRows>> {
        Ok(self.load_chunk(&[id.to_owned()], tables)?.pop().map(|(_, rows)| rows))
    }

    /// Like [`Snapshot::load_video`] for each of `ids`, in order and in bounded memory. Unknown IDs are skipped.
    pub fn load_videos(
        &self,
        ids: Vec<String>,
        tables: &[&str],
    ) -> impl Iterator<Item = Result<(String, VideoRows)>> + use<> {
        let (snapshot, mut ids) = (self.clone(), ids.into_iter());
        let tables: Vec<String> = tables.iter().map(|&table| table.to_owned()).collect();
        flatten_results(std::iter::from_fn(move || {
            let tables: Vec<&str> = tables.iter().map(String::as_str).collect();
            let chunk = (ids.len() > 0).then(|| snapshot.take_chunk(&mut ids, &tables))?;
            Some(chunk.and_then(|chunk| snapshot.load_chunk(&chunk, &tables)))
        }))
    }

    fn scan_keyed<R: Row>(&self, key: &'static str) -> impl Iterator<Item = Result<(String, R)>> + use<R> {
        let batches = with_columns::<R, _>(key, |columns| self.read_all_batches(R::TABLE, columns));
        flatten_results(batches.map(move |batch| decode_keyed_rows(batch, key)))
    }

    fn read_all_batches(&self, table: &str, columns: &[&str]) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        self.file_readers(table)
            .iter()
            .map(|file| file.read_batches(columns, None))
            .collect::<Vec<_>>()
            .into_iter()
            .flatten()
    }

    fn read_video_batches(
        &self,
        table: &str,
        columns: &[&str],
        videos: &[VideoKey],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let read_file_batches = |file: &Arc<ParquetFile>| {
            Ok(file.read_batches(columns, Some(file.find_row_ranges(videos.iter().copied())?)))
        };
        let files = self.file_readers(table);
        // Concurrency helps only with high-latency storage.
        let is_remote = self.root().as_path().is_none();
        let selected = if is_remote {
            map_concurrently(files, read_file_batches)
        } else {
            files.iter().map(read_file_batches).collect()
        };
        Ok(selected?.into_iter().flatten())
    }

    fn decode_records(&self, batch: &RecordBatch) -> Result<Vec<(String, Video, ExtraValues)>> {
        let extras = extras::from_batch(&self.manifest().extra_columns, batch)?;
        let records = read_column(batch, VIDEO_ID)?.into_iter().zip(Video::from_batch(batch)?).zip(extras);
        Ok(records.map(|((id, video), extras)| (id, video, extras)).collect())
    }

    fn take_chunk(&self, ids: &mut impl Iterator<Item = String>, tables: &[&str]) -> Result<Vec<String>> {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while bytes < MAX_CHUNK_BYTES
            && chunk.len() < MAX_CHUNK_VIDEO_COUNT
            && let Some(id) = ids.next()
        {
            let key = VideoKey::new(&id);
            for reader in tables.iter().flat_map(|table| self.file_readers(table)) {
                bytes += reader
                    .find_rows(key)?
                    .map_or(0, |rows| rows.len() as u64 * reader.metadata.size_bytes / reader.metadata.row_count);
            }
            chunk.push(id);
        }
        Ok(chunk)
    }

    fn load_chunk(&self, ids: &[String], tables: &[&str]) -> Result<Vec<(String, VideoRows)>> {
        let keys: Vec<_> = ids.iter().map(|id| VideoKey::new(id)).collect();
        let mut videos_by_id = HashMap::new();
        for batch in self.read_video_batches(Video::TABLE, &[], &keys)? {
            for (id, video, extras) in self.decode_records(&batch?)? {
                videos_by_id.insert(id.clone(), VideoRows { video_id: id, video, extras, ..VideoRows::default() });
            }
        }
        let requested_tables = tables
            .iter()
            .enumerate()
            .filter(|&(index, table)| *table != Video::TABLE && !tables[..index].contains(table));
        for (_, table) in requested_tables {
            for batch in self.read_video_batches(table, &[], &keys)? {
                let batch = batch?;
                for (id, rows) in group_rows_by_video(&batch)? {
                    if let Some(video) = videos_by_id.get_mut(id) {
                        video.append_batch(table, &batch.slice(rows.start, rows.len()))?;
                    }
                }
            }
        }
        Ok(ids.iter().filter_map(|id| videos_by_id.remove_entry(id)).collect())
    }
}

/// Calls `read` with the column names of `R`, followed by `key`.
fn with_columns<R: Row, T>(key: &str, read: impl FnOnce(&[&str]) -> T) -> T {
    let columns = R::columns();
    read(&columns.iter().map(|column| column.field.name().as_str()).chain([key]).collect::<Vec<_>>())
}
