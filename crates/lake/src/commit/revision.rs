//! Computes the files of one table after a commit and writes the new ones.
//!
//! A file that loses no rows and is not compacted is not read. Rows of the current run never share a file with rows of
//! earlier runs, so that the manifest can list files that contain exactly the run's new rows.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::{ArrayRef, RecordBatch, new_null_array};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, SchemaRef};

use super::compaction::CompactionOptions;
use crate::extras::{self, ExtraColumn};
use crate::file::{DataFileWriter, ParquetFile, VideoKey, hash_schema};
use crate::rows::Video;
use crate::stager::{ReplacedRows, TableEdit};
use crate::table::{Row, Table, TableScope};
use crate::{DataFile, Snapshot, layout};

/// The pending next version of one table.
pub struct TableRevision<'a> {
    base_snapshot: &'a Snapshot,
    table: &'a Table,
    schema: SchemaRef,
    sources: Vec<RevisionInput>,
}

/// An input file and the row ranges to delete from it.
struct RevisionInput {
    reader: Arc<ParquetFile>,
    deleted_rows: Vec<Range<usize>>,
}

impl RevisionInput {
    fn remaining_row_count(&self) -> u64 {
        self.reader.metadata.row_count - self.deleted_rows.iter().map(|rows| rows.len() as u64).sum::<u64>()
    }

    fn estimate_remaining_bytes(&self) -> u64 {
        (self.reader.metadata.size_bytes as f64 * self.remaining_row_count() as f64
            / self.reader.metadata.row_count as f64) as u64
    }

    fn compute_remaining_ranges(&self) -> Vec<Range<usize>> {
        let starts = [0].into_iter().chain(self.deleted_rows.iter().map(|rows| rows.end));
        let ends = self.deleted_rows.iter().map(|rows| rows.start).chain([self.reader.metadata.row_count as usize]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|rows| !rows.is_empty()).collect()
    }
}

impl<'a> TableRevision<'a> {
    /// Starts from `table` in `base_snapshot`. `extra_columns` apply only to the `videos` table.
    pub fn new(base_snapshot: &'a Snapshot, table: &'a Table, extra_columns: &[ExtraColumn]) -> Self {
        let schema = extras::extend_schema(table, if table.name == Video::TABLE { extra_columns } else { &[] });
        let sources = base_snapshot
            .file_readers(table.name)
            .iter()
            .map(|reader| RevisionInput { reader: reader.clone(), deleted_rows: Vec::new() });
        Self { base_snapshot, table, schema, sources: sources.collect() }
    }

    /// Applies `edits`. If several replace the same rows, the last one wins.
    pub fn apply_edits(&mut self, edits: impl DoubleEndedIterator<Item = &'a TableEdit>) -> Result<()> {
        let (mut replaced, mut staged) = (BTreeSet::new(), Vec::new());
        let (mut replaces_run, mut replaces_all) = (false, false);
        for edit in edits.rev() {
            let mut superseded = Vec::new();
            if let ReplacedRows::Videos(videos) = &edit.replaced_rows {
                superseded.extend(videos.keys().filter(|id| !replaced.insert(id.as_str())).map(|id| VideoKey::new(id)));
            }
            if let Some(file) = edit.file.as_ref().filter(|_| !replaces_run) {
                let address = self
                    .base_snapshot
                    .root()
                    .join(&layout::format_staged_path(self.base_snapshot.run_id(), &file.name));
                let reader = ParquetFile::new(file.clone(), address);
                staged.push(RevisionInput { deleted_rows: reader.find_row_ranges(superseded)?, reader });
            }
            replaces_run |= matches!(edit.replaced_rows, ReplacedRows::Run | ReplacedRows::All);
            replaces_all |= edit.replaced_rows == ReplacedRows::All;
        }

        let replaced: Vec<_> = replaced.into_iter().map(VideoKey::new).collect();
        for mut source in std::mem::take(&mut self.sources) {
            let is_current_run = self.is_from_current_run(&source);
            if is_current_run || self.table.scope != TableScope::History {
                source.deleted_rows = source.reader.find_row_ranges(replaced.iter().copied())?;
            }
            if !(replaces_all || replaces_run && is_current_run) {
                self.sources.push(source);
            }
        }
        self.sources.extend(staged.into_iter().rev());
        Ok(())
    }

    /// Stages the files that must be rewritten and returns the complete file list of the table.
    pub fn write_files(mut self, compaction: Option<CompactionOptions>) -> Result<Vec<DataFile>> {
        let sources: Vec<_> =
            std::mem::take(&mut self.sources).into_iter().filter(|source| source.remaining_row_count() > 0).collect();
        if sources.is_empty() {
            let empty = self
                .base_snapshot
                .files(self.table.name)
                .iter()
                .find(|file| file.row_count == 0 && self.has_current_schema(file));
            return Ok(vec![empty.cloned().map_or_else(|| self.merge_files(&mut []), Ok)?]);
        }
        let groups = match compaction {
            None => sources.into_iter().map(|source| vec![source]).collect(),
            Some(compaction) => {
                let table_bytes = sources.iter().map(RevisionInput::estimate_remaining_bytes).sum();
                let (new, old) = sources.into_iter().partition(|source| self.is_from_current_run(source));
                let mut groups =
                    compaction.group_files(old, RevisionInput::estimate_remaining_bytes, table_bytes, false);
                groups.extend(compaction.group_files(new, RevisionInput::estimate_remaining_bytes, table_bytes, true));
                groups
            }
        };
        let write_group = |mut group: Vec<RevisionInput>| match &group[..] {
            [single_input]
                if single_input.deleted_rows.is_empty() && self.has_current_schema(&single_input.reader.metadata) =>
            {
                Ok(single_input.reader.metadata.clone())
            }
            _ => self.merge_files(&mut group),
        };
        let mut files = groups.into_iter().map(write_group).collect::<Result<Vec<_>>>()?;
        files.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(files)
    }

    fn is_from_current_run(&self, source: &RevisionInput) -> bool {
        source.reader.metadata.run_id.as_deref() == Some(self.base_snapshot.run_id())
    }

    fn has_current_schema(&self, file: &DataFile) -> bool {
        file.schema_hash == hash_schema(&self.schema)
    }

    fn merge_files(&self, sources: &mut [RevisionInput]) -> Result<DataFile> {
        // Sorting keeps each file's `video_id` range narrow, which lets readers skip files.
        sources.sort_by(|left, right| {
            (&left.reader.metadata.video_id_range, &left.reader.metadata.name)
                .cmp(&(&right.reader.metadata.video_id_range, &right.reader.metadata.name))
        });
        let mut writer = DataFileWriter::new(self.schema.clone())?;
        for source in &*sources {
            for batch in source.reader.read_batches(&[], Some(source.compute_remaining_ranges())) {
                writer.write_batch(&self.cast_to_schema(&batch?)?)?;
            }
        }
        let mut file = writer.finish_and_stage(self.base_snapshot.root(), self.base_snapshot.run_id())?;
        if !sources.first().is_some_and(|source| self.is_from_current_run(source)) {
            file.run_id = None;
        }
        Ok(file)
    }

    /// Casts `batch` to the table's schema. Missing columns become null, and widened columns become strings.
    fn cast_to_schema(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let cast_column = |field: &Field| -> Result<ArrayRef> {
            let column_index = batch
                .schema_ref()
                .fields()
                .iter()
                .position(|batch_field| extras::is_same_column_name(batch_field.name(), field.name()));
            let Some(array) = column_index.map(|position| batch.column(position)) else {
                return Ok(new_null_array(field.data_type(), batch.num_rows()));
            };
            Ok(match (array.data_type(), field.data_type()) {
                // Arrow formats only time zones that are given as an offset.
                (DataType::Timestamp(unit, _), DataType::Utf8) => {
                    cast(&cast(array, &DataType::Timestamp(*unit, Some("+00:00".into())))?, &DataType::Utf8)?
                }
                (_, target_type) => cast(array, target_type)?,
            })
        };
        let columns = self.schema.fields().iter().map(|field| cast_column(field)).collect::<Result<_>>();
        let cast_batch = columns.and_then(|columns| Ok(RecordBatch::try_new(self.schema.clone(), columns)?));
        cast_batch.with_context(|| {
            format!(
                "`{}` in {} has a schema that this version of adscope cannot write",
                self.table.name,
                self.base_snapshot.root()
            )
        })
    }
}
