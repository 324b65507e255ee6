//! Stores the search index: one segment in `LAKE/_search` per indexed data file.
//!
//! Data files are immutable and uniquely named, so an existing segment is never stale. Segments of a remote or
//! read-only lake are stored in the user's cache directory.

use std::collections::HashSet;
use std::fs::{DirBuilder, File};
use std::ops::Deref;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result};
use bytes::Bytes;
use memmap2::Mmap;
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::lake::{Address, DataFile, Snapshot};

const INDEX_DIRECTORY: &str = "_search";
/// File extension of segments. Increment it when the layout or the text normalization changes.
const FORMAT_VERSION: &str = "v1";

/// The deserialized part of a segment, which describes the body.
pub trait SegmentHeader: Serialize + DeserializeOwned + Send {
    /// Indexes one data file. Returns the header and the body.
    fn build_segment(lake: &Snapshot, table: &str, file: &DataFile) -> Result<(Self, Vec<u8>)>;
}

/// A deserialized header and a memory-mapped body.
pub struct IndexSegment<H> {
    header: H,
    pub body: Bytes,
}

impl<H> Deref for IndexSegment<H> {
    type Target = H;
    fn deref(&self) -> &H {
        &self.header
    }
}

impl<H: SegmentHeader> IndexSegment<H> {
    /// The layout is: body, header, header length, checksum of the header and the body length.
    fn encode(header: &H, mut body: Vec<u8>) -> Result<Vec<u8>> {
        let header = bincode::serialize(header)?;
        let checksum = Self::compute_checksum(&header, body.len());
        body.extend(&header);
        body.extend((header.len() as u64).to_le_bytes());
        body.extend(checksum);
        Ok(body)
    }

    /// Returns `None` if the segment is truncated or its header is corrupt.
    fn decode(bytes: Bytes) -> Option<Self> {
        let (remaining, checksum) = bytes.split_last_chunk()?;
        let (remaining, header_length) = remaining.split_last_chunk()?;
        let (body, header) =
            remaining.split_at(remaining.len().checked_sub(u64::from_le_bytes(*header_length) as usize)?);
        (Self::compute_checksum(header, body.len()) == *checksum).then_some(())?;
        Some(Self { header: bincode::deserialize(header).ok()?, body: bytes.slice(..body.len()) })
    }

    fn compute_checksum(header: &[u8], body_length: usize) -> [u8; 32] {
        blake3::Hasher::new().update(header).update(&(body_length as u64).to_le_bytes()).finalize().into()
    }

    fn map_file(address: &Address) -> Option<Self> {
        let file = File::open(address.as_path()?).ok()?;
        // SAFETY: a segment file is created by an atomic rename and is never modified.
        Self::decode(Bytes::from_owner(unsafe { Mmap::map(&file) }.ok()?))
    }
}

/// The `video_id` column of a segment, run-length encoded.
#[derive(Default, Serialize, serde::Deserialize)]
pub struct VideoRowCounts(Vec<(String, usize)>);

impl VideoRowCounts {
    /// Appends one row of `video_id`.
    pub fn add_row(&mut self, video_id: &str) {
        match self.0.last_mut() {
            Some((last_id, row_count)) if last_id == video_id => *row_count += 1,
            _ => self.0.push((video_id.to_owned(), 1)),
        }
    }

    /// Iterates over each video's id and row range.
    pub fn iter(&self) -> impl Iterator<Item = (&str, std::ops::Range<usize>)> {
        self.0.iter().scan(0, |end, (video_id, row_count)| {
            *end += row_count;
            Some((video_id.as_str(), *end - row_count..*end))
        })
    }
}

/// Loads, builds and deletes the segments of one snapshot.
pub struct SegmentStore<'a> {
    lake: &'a Snapshot,
    lake_directory: Address,
    cache_directory: Option<Address>,
}

impl<'a> SegmentStore<'a> {
    pub fn new(lake: &'a Snapshot) -> Self {
        let lake_hash = blake3::hash(lake.root().to_string().as_bytes()).to_hex();
        let cache = dirs::cache_dir().map(|cache| cache.join("adscope/search").join(&lake_hash[..16]));
        Self {
            lake,
            lake_directory: lake.root().join(INDEX_DIRECTORY),
            cache_directory: cache.and_then(|cache| Address::from_path(&cache).ok()),
        }
    }

    /// Returns one segment per non-empty data file of `table`, building those that are missing.
    pub fn load_segments<H: SegmentHeader>(&self, table: &str) -> Result<Vec<IndexSegment<H>>> {
        let files: Vec<_> = self.lake.files(table).iter().filter(|file| file.row_count > 0).collect();
        let existing_segments: Vec<_> =
            files.par_iter().map(|file| self.find_segment(&format_segment_name(table, file))).collect();
        let missing_row_count: u64 = files
            .iter()
            .zip(&existing_segments)
            .filter(|(_, segment)| segment.is_none())
            .map(|(file, _)| file.row_count)
            .sum();
        if missing_row_count > 50_000 {
            tracing::info!("adding {missing_row_count} rows of `{table}` to the search index");
        }
        let build_segment = |file: &DataFile| {
            let (header, body) = H::build_segment(self.lake, table, file)?;
            self.save_segment(&format_segment_name(table, file), IndexSegment::encode(&header, body)?)
                .context("cannot decode a newly built search index segment")
        };
        files
            .into_par_iter()
            .zip(existing_segments)
            .map(|(file, segment)| segment.map_or_else(|| build_segment(file), Ok))
            .collect()
    }

    fn find_segment<H: SegmentHeader>(&self, name: &str) -> Option<IndexSegment<H>> {
        let lake_address = self.lake_directory.join(name);
        let download = || self.cache_segment(name, lake_address.as_path().is_none().then(|| lake_address.get().ok())??);
        IndexSegment::map_file(&lake_address)
            .or_else(|| IndexSegment::map_file(&self.cache_directory.as_ref()?.join(name)))
            .or_else(download)
    }

    fn save_segment<H: SegmentHeader>(&self, name: &str, segment: Vec<u8>) -> Option<IndexSegment<H>> {
        let lake_address = self.lake_directory.join(name);
        let write_result = lake_address.put(&segment).inspect_err(|error| tracing::debug!("{error:#}")).ok();
        write_result
            .and_then(|()| IndexSegment::map_file(&lake_address))
            .or_else(|| self.cache_segment(name, segment.into()))
    }

    /// Writes `segment` to the user's cache. If that fails, returns it from memory.
    fn cache_segment<H: SegmentHeader>(&self, name: &str, segment: Bytes) -> Option<IndexSegment<H>> {
        let cached_segment = self.cache_directory.as_ref().and_then(|cache| {
            // Mode 0700: the segment contains lake text, which other users may not be allowed to read.
            DirBuilder::new().recursive(true).mode(0o700).create(cache.as_path()?).ok()?;
            cache.join(name).put(&segment).ok()?;
            IndexSegment::map_file(&cache.join(name))
        });
        cached_segment.or_else(|| IndexSegment::decode(segment))
    }

    /// Deletes the segments that belong to no current data file of `tables`. Deletion errors are ignored.
    pub fn delete_stale_segments(&self, tables: &[&str]) {
        let names =
            tables.iter().flat_map(|table| self.lake.files(table).iter().map(|file| format_segment_name(table, file)));
        let current_names: HashSet<_> = names.collect();
        for directory in self.cache_directory.iter().chain([&self.lake_directory]) {
            let segments =
                directory.list().unwrap_or_default().into_iter().filter(|entry| !entry.name.starts_with('.'));
            for entry in segments.filter(|entry| !current_names.contains(&entry.name)) {
                let _ = directory.join(&entry.name).delete();
            }
        }
    }
}

fn format_segment_name(table: &str, file: &DataFile) -> String {
    format!("{table}-{}.{FORMAT_VERSION}", file.name.trim_end_matches(".parquet"))
}
