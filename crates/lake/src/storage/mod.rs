//! Local and S3 storage behind one address type.
//!
//! Writes are atomic: a reader sees a complete file or none, even if the writer crashes.

mod local;
mod s3;
mod store;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
pub use local::LocalStore;
pub use s3::S3Store;
pub use store::{FileEntry, ObjectStore, ignore_not_found, is_not_found};

/// The address of a file or directory: a local path or `s3://bucket/key`.
#[derive(Clone)]
pub struct Address {
    store: Arc<dyn ObjectStore>,
    key: String,
}

impl Address {
    /// Parses a path, a `file://` address or an `s3://` address without performing I/O.
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "the address is empty: expected a path or s3://bucket/key");
        match text.split_once("://").filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric())) {
            None => Self::from_path(Path::new(text)),
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => Self::from_path(Path::new(path)),
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("s3") => {
                let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
                let is_valid_bucket_name =
                    !bucket.is_empty() && bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
                ensure!(
                    is_valid_bucket_name,
                    "an S3 address must start with a bucket name and must not contain credentials: s3://bucket/key"
                );
                Ok(Self::new(Arc::new(S3Store::new(bucket)), key))
            }
            Some((scheme, _)) => bail!("{scheme}:// addresses are not supported: expected a path or s3://bucket/key"),
        }
    }

    /// Creates an address from a local `path`, which is made absolute.
    pub fn from_path(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).with_context(|| format!("cannot resolve {}", path.display()))?;
        let key = path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))?;
        Ok(Self::new(Arc::new(LocalStore), key))
    }

    /// Creates the address of `key` in `store`.
    pub fn new(store: Arc<dyn ObjectStore>, key: &str) -> Self {
        Self { store, key: key.to_owned() }
    }

    /// The storage backend.
    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    /// The absolute path, or the key within the bucket.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The path, if this is a local address.
    pub fn as_path(&self) -> Option<&Path> {
        self.store.uri_prefix().is_empty().then(|| Path::new(&self.key))
    }

    /// Returns the address of `name` relative to this directory.
    pub fn join(&self, name: &str) -> Self {
        let separator = if self.key.is_empty() || self.key.ends_with('/') { "" } else { "/" };
        Self { store: self.store.clone(), key: format!("{}{separator}{name}", self.key) }
    }

    /// Visits the files under this directory recursively and in unspecified order, until `visit` breaks.
    pub fn walk(&self, mut visit: impl FnMut(FileEntry) -> ControlFlow<()>) -> Result<()> {
        self.store.walk(&self.join("").key, &mut visit).with_context(|| format!("cannot list {self}"))
    }

    /// Lists the files under this directory recursively, sorted by name. A missing directory is empty.
    pub fn list(&self) -> Result<Vec<FileEntry>> {
        let mut entries = Vec::new();
        self.walk(|entry| {
            entries.push(entry);
            ControlFlow::Continue(())
        })?;
        entries.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(entries)
    }

    /// Returns the file's metadata, or `None` if it is missing or a directory.
    pub fn stat(&self) -> Result<Option<FileEntry>> {
        ignore_not_found(self.store.stat(&self.key)).with_context(|| format!("cannot stat {self}"))
    }

    /// Reads the whole file.
    pub fn get(&self) -> Result<Bytes> {
        self.store.get(&self.key, None).with_context(|| format!("cannot read {self}"))
    }

    /// Reads the part of `range` that is within the file.
    pub fn get_range(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.store.get(&self.key, Some(range)).with_context(|| format!("cannot read {self}"))
    }

    /// Streams the file into `target`, in bounded memory.
    pub fn download(&self, target: &mut File) -> Result<()> {
        self.store.download(&self.key, target).with_context(|| format!("cannot read {self}"))
    }

    /// Creates or replaces the file.
    pub fn put(&self, mut content: &[u8]) -> Result<()> {
        self.put_from(&mut content)
    }

    /// Creates or replaces the file from the stream `content`, in bounded memory.
    pub fn put_from(&self, content: &mut dyn Read) -> Result<()> {
        self.store.put(&self.key, content).with_context(|| format!("cannot write {self}"))
    }

    /// Creates the file unless it exists. Exactly one of several concurrent callers gets `true`.
    pub fn put_if_absent(&self, content: &[u8]) -> Result<bool> {
        self.store.put_if_absent(&self.key, content).with_context(|| format!("cannot write {self}"))
    }

    /// Deletes the file if it exists.
    pub fn delete(&self) -> Result<()> {
        self.store.delete(&self.key).with_context(|| format!("cannot delete {self}"))
    }

    /// Copies or hard-links this immutable file to `target` in the same store.
    pub(crate) fn copy_to(&self, target: &Self) -> Result<()> {
        self.store.copy(&self.key, &target.key).with_context(|| format!("cannot copy {self} to {target}"))
    }

    /// Moves the file to `target` in the same store.
    pub(crate) fn move_to(&self, target: &Self) -> Result<()> {
        self.store.rename(&self.key, &target.key).with_context(|| format!("cannot move {self} to {target}"))
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.store.uri_prefix(), self.key)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
