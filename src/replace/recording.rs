//! Finds a recording's rows in a lake. Breaks apply only to a file with the same content as the indexed one.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::corpus::{LocalFile, MediaLocation};
use crate::lake::rows::{Break, BreakSpot, Video, VideoRows};
use crate::lake::table::Row;
use crate::lake::{Address, Snapshot};

/// A video file and its indexed breaks.
pub struct IndexedRecording {
    /// Location of the file.
    pub source: MediaLocation,
    /// Its rows of `videos`, `breaks` and `break_spots`.
    pub rows: VideoRows,
    downloaded_file: Option<LocalFile>,
}

/// Computes a file's `videos.content_hash`.
pub(super) fn compute_content_hash(path: &Path) -> Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_hex().to_string())
}

fn parse_source(text: &str) -> Result<MediaLocation> {
    let address = Address::parse(text)?;
    Ok(address
        .as_path()
        .map_or_else(|| MediaLocation::Object(address.to_string()), |path| MediaLocation::Path(path.into())))
}

impl IndexedRecording {
    /// Finds `video`, a path, an `s3://` URL or a `video_id`. A copied or moved file is matched by content hash.
    pub fn find_in_lake(video: &str, lake: &Snapshot) -> Result<Self> {
        let mut location = parse_source(video)?;
        if location.stat()?.is_none() {
            let record = lake
                .load_video(video, &[])?
                .with_context(|| format!("`{video}` is neither an existing file nor a video_id in the lake"))?;
            location = parse_source(&record.video.uri)?;
        }
        let version = location.stat()?.with_context(|| format!("file not found: {location}"))?;
        let mut same_size_records: Vec<(String, Video)> = Vec::new();
        for record in lake.scan_records() {
            let (id, record, _) = record?;
            same_size_records.extend((record.size_bytes as u64 == version.size).then_some((id, record)));
        }
        let is_unmodified =
            |record: &Video| record.uri == location.to_string() && record.modified_at == Some(version.modified);
        let (mut matching_record, mut downloaded_file) =
            (same_size_records.iter().find(|(_, record)| is_unmodified(record)), None);
        if matching_record.is_none() && !same_size_records.is_empty() {
            let hash =
                compute_content_hash(downloaded_file.insert(location.fetch_local_file(&std::env::temp_dir())?).path())?;
            matching_record = same_size_records.iter().find(|(_, record)| record.content_hash == hash);
        }
        let Some((id, record)) = matching_record else {
            bail!(
                "{location} is not in {}, or was modified after indexing: run `adscope index` on it first",
                lake.root()
            );
        };
        ensure!(!record.has_failed(), "{location} could not be indexed: {}", record.error);
        ensure!(record.width > 0, "{location} has no video stream");
        let rows = lake
            .load_video(id, &[Break::TABLE, BreakSpot::TABLE])?
            .context("video record is missing from the lake snapshot")?;
        if rows.breaks.is_empty() && !record.stages.contains("breaks=") {
            bail!("{location} was indexed with the `breaks` stage disabled");
        }
        Ok(Self { source: location, rows, downloaded_file })
    }

    /// Returns a local file with the recording, downloading it if necessary.
    pub fn fetch_file(&mut self) -> Result<LocalFile> {
        self.downloaded_file.take().map_or_else(|| self.source.fetch_local_file(&std::env::temp_dir()), Ok)
    }
}
