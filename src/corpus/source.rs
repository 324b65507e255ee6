//! The location and version of a corpus file, and local access to it.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use walkdir::Metadata;

use crate::lake::{Address, FileEntry};

/// The location of a file, serializable for other processes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MediaLocation {
    /// An absolute path, which may not be valid UTF-8.
    Path(OsString),
    /// An `s3://` address.
    Object(String),
}

/// File metadata from a listing. A file with an equal version is treated as unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    /// Size in bytes.
    pub size: u64,
    /// Modification time, truncated to the precision that the lake stores.
    pub modified: DateTime<Utc>,
    /// The ETag of an object.
    pub etag: Option<String>,
}

impl From<&Metadata> for FileVersion {
    fn from(metadata: &Metadata) -> Self {
        let modified = metadata.modified().map(DateTime::<Utc>::from).unwrap_or_default();
        Self { size: metadata.len(), modified: modified.trunc_subsecs(6), etag: None }
    }
}

impl From<FileEntry> for FileVersion {
    fn from(entry: FileEntry) -> Self {
        // S3 returns fractional seconds for ListObjects, but not for HeadObject.
        Self { size: entry.size, modified: entry.modified.trunc_subsecs(0), etag: entry.etag }
    }
}

/// A local file that FFmpeg can open. A downloaded file is deleted on drop.
pub struct LocalFile {
    path: PathBuf,
    _download: Option<NamedTempFile>,
}

impl LocalFile {
    /// The local path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl MediaLocation {
    /// The last component of the path or key.
    pub fn file_name(&self) -> String {
        self.to_string().rsplit('/').next().unwrap_or_default().to_owned()
    }

    /// Returns the current version of the file, or `None` if there is no regular file.
    pub fn stat(&self) -> Result<Option<FileVersion>> {
        match self {
            Self::Path(path) => match walkdir::metadata(path.as_ref()) {
                Ok(metadata) => Ok(metadata.is_file().then(|| FileVersion::from(&metadata))),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
                Err(error) => Err(error.into()),
            },
            Self::Object(uri) if uri.matches('/').count() < 3 => Ok(None),
            Self::Object(uri) => Ok(Address::parse(uri)?.stat()?.map(FileVersion::from)),
        }
    }

    /// Returns the local file, downloading an S3 object into `scratch_directory` first.
    pub fn fetch_local_file(&self, scratch_directory: &Path) -> Result<LocalFile> {
        let uri = match self {
            Self::Path(path) => return Ok(LocalFile { path: path.into(), _download: None }),
            Self::Object(uri) => uri,
        };
        // FFmpeg detects some raw streams only by their extension.
        let extension: String = get_lowercase_extension(&self.file_name()).chars().take(8).collect();
        let mut download = tempfile::Builder::new().suffix(&format!(".{extension}")).tempfile_in(scratch_directory)?;
        Address::parse(uri)?.download(download.as_file_mut())?;
        Ok(LocalFile { path: download.path().into(), _download: Some(download) })
    }
}

impl fmt::Display for MediaLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => formatter.write_str(&escape_path(path)),
            Self::Object(uri) => formatter.write_str(uri),
        }
    }
}

/// Converts `path` to a string. Invalid UTF-8 bytes become `%XX`, so that distinct names stay distinct.
pub(super) fn escape_path(path: &OsStr) -> String {
    let mut text = String::with_capacity(path.len());
    for chunk in path.as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| write!(text, "%{byte:02X}").expect("writing to a String cannot fail"));
    }
    text
}

/// Returns the part of `name` after its last dot, in lowercase.
pub(super) fn get_lowercase_extension(name: &str) -> String {
    name.rsplit_once('.').map_or_else(String::new, |(_, extension)| extension.to_ascii_lowercase())
}
