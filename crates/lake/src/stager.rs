//! Writes rows to the staging directory from any process of a job. They are invisible until the lease holder commits.
//!
//! A staged file contains many videos, each at most once and contiguously.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use serde::{Deserialize, Serialize};

use super::extras::{self, ExtraColumn};
use super::file::DataFileWriter;
use super::manifest::DataFile;
use super::rows::{self, TABLES, Video, VideoRows};
use super::table::{Row, Table, TableScope};
use super::{Address, ExtraValues, layout};

/// Size at which a staged file is closed. Compaction merges files as the table grows.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_FILE_RECORD_COUNT: usize = 50_000;

/// Staged files and the rows they replace: the message from a [`Stager`] to the lease holder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedChanges {
    pub(super) edits: Vec<TableEdit>,
    /// The new file name of each attachment, or `None` to remove it.
    pub(super) attachments: Vec<(String, Option<String>)>,
}

impl StagedChanges {
    /// Returns whether there are no edits and no attachment changes.
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && self.attachments.is_empty()
    }
}

/// Deletes the rows in `replaced_rows` from `table` and inserts the rows of `file`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TableEdit {
    pub table: String,
    pub replaced_rows: ReplacedRows,
    pub file: Option<DataFile>,
    pub extra_columns: Vec<ExtraColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ReplacedRows {
    /// The rows of these videos. The value is whether the edit's file has new rows for the video.
    Videos(BTreeMap<String, bool>),
    /// The rows that this run has written so far.
    Run,
    /// All rows.
    All,
}

/// The open staged file of one table.
#[derive(Default)]
struct PendingFile {
    videos: BTreeMap<String, bool>,
    file: Option<DataFileWriter>,
    /// Rows of `videos` are buffered, because the set of extra columns is known only when the file is closed.
    records: Vec<(String, Video, ExtraValues)>,
    extra_columns: Vec<ExtraColumn>,
}

/// Collects rows for a commit. If two calls replace the same rows, the later wins. Discard it after an error.
pub struct Stager {
    root: Address,
    run_id: String,
    pending_files: BTreeMap<&'static str, PendingFile>,
    staged: StagedChanges,
}

fn repeat_string(text: &str, count: usize) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(std::iter::repeat_n(text, count)))
}

impl Stager {
    /// Creates a stager for the lake at `root`, whose lease is held by run `run_id`.
    pub fn new(root: &Address, run_id: &str) -> Self {
        Self {
            root: root.clone(),
            run_id: run_id.to_owned(),
            pending_files: BTreeMap::new(),
            staged: StagedChanges::default(),
        }
    }

    /// Replaces the rows of video `id` in `tables`, a subset of [`VideoRows::TABLES`].
    pub fn replace_video(&mut self, id: &str, rows: &VideoRows, tables: &[&str]) -> Result<()> {
        tables.iter().try_for_each(|&table| match table {
            Video::TABLE => self.replace_record(id, &rows.video, &rows.extras),
            _ => self.write_rows(rows::find_table(table)?, id, rows.to_arrays(table)?),
        })
    }

    /// Replaces the row of video `id` in `videos`.
    pub fn replace_record(&mut self, id: &str, video: &Video, extras: &ExtraValues) -> Result<()> {
        let table = rows::find_table(Video::TABLE)?;
        let columns = extras::infer_columns(extras, table)?;
        if self
            .pending_files
            .get(table.name)
            .is_some_and(|pending_file| !extras::are_compatible(&pending_file.extra_columns, &columns))
        {
            self.close_pending_file(table)?;
        }
        let pending_file = self.reserve_pending_file(table, id, true)?;
        extras::widen_columns(&mut pending_file.extra_columns, &columns);
        pending_file.records.push((id.to_owned(), video.clone(), extras.clone()));
        Ok(())
    }

    /// Replaces the rows of video `id` in a per-video table other than `videos`.
    pub fn replace_rows<R: Row>(&mut self, id: &str, rows: &[R]) -> Result<()> {
        ensure!(R::TABLE != Video::TABLE, "rows of `videos` must be staged with Stager::replace_record");
        self.write_rows(rows::find_table(R::TABLE)?, id, R::to_arrays(&rows.iter().collect::<Vec<_>>()))
    }

    /// Removes video `id` from every per-video table.
    pub fn remove_video(&mut self, id: &str) -> Result<()> {
        let mut tables = TABLES.iter().filter(|table| table.scope == TableScope::Video);
        tables.try_for_each(|table| self.reserve_pending_file(table, id, false).map(drop))
    }

    /// Replaces every row of a corpus-wide table.
    pub fn replace_all<R: Row>(&mut self, rows: &[R]) -> Result<()> {
        self.stage_corpus_rows(rows, ReplacedRows::All)
    }

    /// Replaces this run's rows in a corpus-wide table and keeps those of other runs.
    pub fn replace_run<R: Row>(&mut self, rows: &[R]) -> Result<()> {
        self.stage_corpus_rows(rows, ReplacedRows::Run)
    }

    /// Stores `content` as the attachment `name`, which is committed atomically with the tables.
    pub fn add_attachment(&mut self, name: &str, content: &mut dyn Read) -> Result<()> {
        let file = layout::generate_file_name(&self.run_id, "bin")?;
        self.root.join(&layout::format_staged_path(&self.run_id, &file)).put_from(content)?;
        self.staged.attachments.push((name.to_owned(), Some(file)));
        Ok(())
    }

    /// Removes the attachment `name`.
    pub fn remove_attachment(&mut self, name: &str) {
        self.staged.attachments.push((name.to_owned(), None));
    }

    /// Returns whether nothing has been staged since the last flush.
    pub fn is_empty(&self) -> bool {
        self.pending_files.is_empty() && self.staged.is_empty()
    }

    /// Estimates the total size of the open files. Memory use is bounded even without a flush.
    pub fn estimate_pending_bytes(&self) -> u64 {
        self.pending_files
            .values()
            .filter_map(|pending_file| pending_file.file.as_ref())
            .map(DataFileWriter::estimate_size_bytes)
            .sum()
    }

    /// Closes the open files and returns all changes since the last flush.
    pub fn flush(&mut self) -> Result<StagedChanges> {
        TABLES.iter().try_for_each(|table| self.close_pending_file(table))?;
        Ok(std::mem::take(&mut self.staged))
    }

    /// Returns the open file of `table` for video `id`, first closing one that is full or already has its rows.
    fn reserve_pending_file(&mut self, table: &'static Table, id: &str, has_rows: bool) -> Result<&mut PendingFile> {
        ensure!(table.scope != TableScope::Corpus, "`{}` is not a per-video table", table.name);
        if let Some(pending_file) = self.pending_files.get(table.name) {
            let bytes = pending_file.file.as_ref().map_or(0, DataFileWriter::estimate_size_bytes);
            if pending_file.videos.get(id) == Some(&true)
                || bytes >= MAX_FILE_BYTES
                || pending_file.records.len() >= MAX_FILE_RECORD_COUNT
            {
                self.close_pending_file(table)?;
            }
        }
        let pending_file = self.pending_files.entry(table.name).or_default();
        pending_file.videos.insert(id.to_owned(), has_rows);
        Ok(pending_file)
    }

    fn write_rows(&mut self, table: &'static Table, id: &str, mut arrays: Vec<ArrayRef>) -> Result<()> {
        let row_count = arrays.first().map_or(0, |array| array.len());
        if row_count == 0 {
            return self.reserve_pending_file(table, id, false).map(drop);
        }
        arrays.insert(0, repeat_string(id, row_count));
        arrays.push(repeat_string(&self.run_id, row_count));
        let batch = RecordBatch::try_new(table.schema.clone(), arrays)?;
        match &mut self.reserve_pending_file(table, id, true)?.file {
            Some(file) => file.write_batch(&batch),
            empty_slot => empty_slot.insert(DataFileWriter::new(table.schema.clone())?).write_batch(&batch),
        }
    }

    fn stage_corpus_rows<R: Row>(&mut self, rows: &[R], replaced_rows: ReplacedRows) -> Result<()> {
        let table = rows::find_table(R::TABLE)?;
        ensure!(table.scope == TableScope::Corpus, "`{}` is not a corpus-wide table", table.name);
        let mut arrays = R::to_arrays(&rows.iter().collect::<Vec<_>>());
        arrays.push(repeat_string(&self.run_id, rows.len()));
        let mut file = DataFileWriter::new(table.schema.clone())?;
        file.write_batch(&RecordBatch::try_new(table.schema.clone(), arrays)?)?;
        self.push_edit(table, replaced_rows, (!rows.is_empty()).then_some(file), Vec::new())
    }

    fn close_pending_file(&mut self, table: &Table) -> Result<()> {
        let Some(mut pending_file) = self.pending_files.remove(table.name) else { return Ok(()) };
        if !pending_file.records.is_empty() {
            let records = &pending_file.records;
            let mut arrays: Vec<ArrayRef> = vec![Arc::new(StringArray::from_iter_values(records.iter().map(|r| &r.0)))];
            arrays.extend(Video::to_arrays(&records.iter().map(|record| &record.1).collect::<Vec<_>>()));
            arrays.push(repeat_string(&self.run_id, records.len()));
            arrays.extend(extras::to_arrays(
                &pending_file.extra_columns,
                &records.iter().map(|r| &r.2).collect::<Vec<_>>(),
            ));
            let batch = RecordBatch::try_new(extras::extend_schema(table, &pending_file.extra_columns), arrays)?;
            pending_file.file.insert(DataFileWriter::new(batch.schema())?).write_batch(&batch)?;
        }
        self.push_edit(table, ReplacedRows::Videos(pending_file.videos), pending_file.file, pending_file.extra_columns)
    }

    fn push_edit(
        &mut self,
        table: &Table,
        replaced_rows: ReplacedRows,
        file: Option<DataFileWriter>,
        extra_columns: Vec<ExtraColumn>,
    ) -> Result<()> {
        let file = file.map(|file| file.finish_and_stage(&self.root, &self.run_id)).transpose()?;
        self.staged.edits.push(TableEdit { table: table.name.to_owned(), replaced_rows, file, extra_columns });
        Ok(())
    }
}
