//! Reads a data file with range requests: only the requested columns, and only the pages of the requested videos.
//!
//! The footer and the row range index are loaded on first use and cached. A scan buffers one row group at a time.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::RecordBatch;
use bytes::Bytes;
use once_cell::sync::OnceCell;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection, RowSelectionPolicy};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder};

use crate::Address;
use crate::manifest::DataFile;
use crate::table::{VIDEO_ID, group_rows_by_video};

/// Size of the first read at the end of a file. It covers the footer and page index of most files.
const TAIL_BYTES: u64 = 128 << 10;
/// Ranges with a gap of at most this size are coalesced, which is cheaper than a second request.
const MAX_COALESCE_GAP_BYTES: u64 = 128 << 10;
const BATCH_BYTES: u64 = 2 << 20;

/// A `video_id` with its precomputed hash, for lookups in many files.
#[derive(Clone, Copy)]
pub struct VideoKey<'a> {
    id: &'a str,
    hash: [u8; 16],
}

impl<'a> VideoKey<'a> {
    /// Hashes `id` to 128 bits, so that collisions are negligible.
    pub fn new(id: &'a str) -> Self {
        let hash = blake3::hash(id.as_bytes());
        Self { id, hash: std::array::from_fn(|byte| hash.as_bytes()[byte]) }
    }
}

/// The row range of each video in a file, sorted by the hash of its ID.
type RowRangeIndex = Vec<([u8; 16], Range<usize>)>;

/// A data file with its cached footer and row range index.
pub struct ParquetFile {
    /// The file's entry in the manifest.
    pub metadata: DataFile,
    address: Address,
    footer: OnceCell<ArrowReaderMetadata>,
    row_ranges: OnceCell<RowRangeIndex>,
}

impl ParquetFile {
    /// Creates a reader without performing I/O.
    pub fn new(file: DataFile, address: Address) -> Arc<Self> {
        Arc::new(Self { metadata: file, address, footer: OnceCell::new(), row_ranges: OnceCell::new() })
    }

    /// Returns the row range of `video`, or `None` if the file has no rows for it.
    pub fn find_rows(self: &Arc<Self>, video: VideoKey) -> Result<Option<Range<usize>>> {
        if !self
            .metadata
            .video_id_range
            .as_ref()
            .is_some_and(|(min_id, max_id)| (&min_id[..]..=max_id).contains(&video.id))
        {
            return Ok(None);
        }
        let row_ranges = self.row_ranges.get_or_try_init(|| self.build_row_range_index())?;
        Ok(row_ranges
            .binary_search_by_key(&video.hash, |(hash, _)| *hash)
            .ok()
            .map(|index| row_ranges[index].1.clone()))
    }

    /// Returns the row ranges of `videos` in file order, skipping absent videos.
    pub fn find_row_ranges<'a>(
        self: &Arc<Self>,
        videos: impl IntoIterator<Item = VideoKey<'a>>,
    ) -> Result<Vec<Range<usize>>> {
        let mut rows =
            videos.into_iter().filter_map(|video| self.find_rows(video).transpose()).collect::<Result<Vec<_>>>()?;
        rows.sort_by_key(|rows| rows.start);
        rows.dedup();
        Ok(rows)
    }

    /// Streams `columns` (all if empty) of the sorted row ranges `rows` (all rows if `None`).
    pub fn read_batches(self: &Arc<Self>, columns: &[&str], rows: Option<Vec<Range<usize>>>) -> BatchReader {
        let columns = columns.iter().map(|&name| name.to_owned()).collect();
        let is_empty = self.metadata.row_count == 0 || rows.as_ref().is_some_and(Vec::is_empty);
        BatchReader {
            file: self.clone(),
            state: if is_empty { BatchReaderState::Done } else { BatchReaderState::Unopened(columns, rows) },
        }
    }

    fn build_row_range_index(self: &Arc<Self>) -> Result<RowRangeIndex> {
        let (mut row_ranges, mut offset) = (RowRangeIndex::new(), 0);
        for batch in self.read_batches(&[VIDEO_ID], None) {
            let batch = batch?;
            for (id, rows) in group_rows_by_video(&batch)? {
                let hash = VideoKey::new(id).hash;
                match row_ranges.last_mut() {
                    Some((last_hash, row_range)) if *last_hash == hash => row_range.end += rows.len(),
                    _ => row_ranges.push((hash, offset + rows.start..offset + rows.end)),
                }
            }
            offset += batch.num_rows();
        }
        row_ranges.sort_unstable_by_key(|(hash, _)| *hash);
        Ok(row_ranges)
    }

    fn read_footer(&self) -> Result<ArrowReaderMetadata> {
        let mut decoder = ParquetMetaDataPushDecoder::try_new(self.metadata.size_bytes)?
            .with_column_index_policy(PageIndexPolicy::Skip)
            .with_offset_index_policy(PageIndexPolicy::Optional);
        let mut requested_ranges =
            Vec::from_iter(Some(self.metadata.size_bytes.saturating_sub(TAIL_BYTES)..self.metadata.size_bytes));
        loop {
            let buffers = self.fetch_ranges(&requested_ranges)?;
            decoder.push_ranges(requested_ranges, buffers)?;
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => requested_ranges = ranges,
                DecodeResult::Data(footer) => {
                    return Ok(ArrowReaderMetadata::try_new(Arc::new(footer), ArrowReaderOptions::new())?);
                }
                DecodeResult::Finished => bail!("the Parquet footer is missing"),
            }
        }
    }

    fn fetch_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut buffers = Vec::with_capacity(ranges.len());
        for coalesced_ranges in ranges
            .chunk_by(|left, right| (left.end..=left.end.saturating_add(MAX_COALESCE_GAP_BYTES)).contains(&right.start))
        {
            let (start, end) = (coalesced_ranges[0].start, coalesced_ranges[coalesced_ranges.len() - 1].end);
            let bytes = self.address.get_range(start..end)?;
            ensure!(bytes.len() as u64 == end - start, "the file is shorter than its size in the manifest");
            buffers.extend(
                coalesced_ranges
                    .iter()
                    .map(|range| bytes.slice((range.start - start) as usize..(range.end - start) as usize)),
            );
        }
        Ok(buffers)
    }

    fn build_decoder(&self, columns: &[String], rows: Option<Vec<Range<usize>>>) -> Result<ParquetPushDecoder> {
        let footer = self.footer.get_or_try_init(|| self.read_footer())?;
        let batch_row_count = (BATCH_BYTES * self.metadata.row_count / self.metadata.size_bytes.max(1)).clamp(16, 8192);
        let mut decoder =
            ParquetPushDecoderBuilder::new_with_metadata(footer.clone()).with_batch_size(batch_row_count as usize);
        if !columns.is_empty() {
            let position =
                |name: &String| footer.schema().index_of(name).ok().with_context(|| format!("no column `{name}`"));
            let positions = columns.iter().map(position).collect::<Result<Vec<_>>>()?;
            decoder = decoder.with_projection(ProjectionMask::roots(footer.parquet_schema(), positions));
        }
        if let Some(rows) = rows {
            let selection = RowSelection::from_consecutive_ranges(rows.into_iter(), self.metadata.row_count as usize);
            decoder = decoder.with_row_selection(selection).with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        Ok(decoder.build()?)
    }
}

/// An iterator over the record batches of a file. It ends after the first error.
pub struct BatchReader {
    file: Arc<ParquetFile>,
    state: BatchReaderState,
}

enum BatchReaderState {
    Unopened(Vec<String>, Option<Vec<Range<usize>>>),
    Reading(Box<ParquetPushDecoder>),
    Done,
}

impl BatchReader {
    fn read_next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut decoder = match std::mem::replace(&mut self.state, BatchReaderState::Done) {
            BatchReaderState::Unopened(columns, rows) => Box::new(self.file.build_decoder(&columns, rows)?),
            BatchReaderState::Reading(decoder) => decoder,
            BatchReaderState::Done => return Ok(None),
        };
        loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => {
                    let buffers = self.file.fetch_ranges(&ranges)?;
                    decoder.push_ranges(ranges, buffers)?;
                }
                DecodeResult::Data(batch) => {
                    self.state = BatchReaderState::Reading(decoder);
                    return Ok(Some(batch));
                }
                DecodeResult::Finished => return Ok(None),
            }
        }
    }
}

impl Iterator for BatchReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_next_batch().with_context(|| format!("cannot read the data file {}", self.file.address)).transpose()
    }
}
