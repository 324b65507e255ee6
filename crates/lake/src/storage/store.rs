//! The interface of a storage backend.

use std::fs::File;
use std::io::{self, Read};
use std::ops::{ControlFlow, Range};

use anyhow::Result;
use bytes::Bytes;
use chrono::{DateTime, Utc};

/// File metadata from [`ObjectStore::walk`] or [`ObjectStore::stat`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileEntry {
    /// The `/`-separated path relative to the listed directory.
    pub name: String,
    /// Size in bytes.
    pub size: u64,
    /// Modification time, by the storage's clock.
    pub modified: DateTime<Utc>,
    /// The S3 ETag; `None` for local files.
    pub etag: Option<String>,
}

/// A storage backend. A missing file is reported as [`io::ErrorKind::NotFound`] in the error chain.
pub trait ObjectStore: Send + Sync {
    /// The prefix that turns a key into an address: empty for local files, `s3://bucket/` for S3.
    fn uri_prefix(&self) -> &str;
    /// Calls `visit` for every file under `directory`, recursively. A missing directory is empty.
    fn walk(&self, directory: &str, visit: &mut dyn FnMut(FileEntry) -> ControlFlow<()>) -> Result<()>;
    /// Returns the metadata of `key`.
    fn stat(&self, key: &str) -> Result<FileEntry>;
    /// Reads `key`, or the part of `range` that is within the file.
    fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes>;
    /// Streams `key` into `target`.
    fn download(&self, key: &str, target: &mut File) -> Result<()>;
    /// Creates or replaces `key`.
    fn put(&self, key: &str, content: &mut dyn Read) -> Result<()>;
    /// Creates `key` unless it exists. Exactly one of several concurrent callers gets `true`.
    fn put_if_absent(&self, key: &str, content: &[u8]) -> Result<bool>;
    /// Copies or hard-links the immutable file `from` to `to`.
    fn copy(&self, from: &str, to: &str) -> Result<()>;
    /// Moves `from` to `to`.
    fn rename(&self, from: &str, to: &str) -> Result<()>;
    /// Deletes `key` if it exists.
    fn delete(&self, key: &str) -> Result<()>;
}

/// Returns whether `error` was caused by a missing file.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|e| e.kind() == io::ErrorKind::NotFound)
}

/// Maps a not-found error to `Ok(None)`.
pub fn ignore_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_not_found(&error) => Ok(None),
        other => other.map(Some),
    }
}
