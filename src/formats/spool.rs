//! Stores preprocessed examples in an unnamed temporary file, so that a dataset does not have to fit in memory.

use std::fs::File;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// An append-only list on disk with thread-safe random access.
pub struct Spool<T> {
    file: File,
    byte_ranges: Vec<Range<u64>>,
    hasher: blake3::Hasher,
    item: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    /// Creates an empty list in `directory`, which is created if necessary. The file is freed even after SIGKILL.
    pub fn new(directory: &Path) -> Result<Self> {
        let file = std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
        let file = file.with_context(|| format!("cannot write in {}", directory.display()))?;
        Ok(Self { file, byte_ranges: Vec::new(), hasher: blake3::Hasher::new(), item: PhantomData })
    }

    /// Appends `example`.
    pub fn push(&mut self, example: &T) -> Result<()> {
        let bytes = bincode::serialize(example)?;
        let start = self.byte_ranges.last().map_or(0, |byte_range| byte_range.end);
        self.file.write_all_at(&bytes, start).context("cannot write an example to the spool file")?;
        self.byte_ranges.push(start..start + bytes.len() as u64);
        self.hasher.update(&bytes);
        Ok(())
    }

    /// Reads the example at `index`.
    pub fn get(&self, index: usize) -> Result<T> {
        let byte_range = &self.byte_ranges[index];
        let mut bytes = vec![0; (byte_range.end - byte_range.start) as usize];
        self.file.read_exact_at(&mut bytes, byte_range.start).context("cannot read an example from the spool file")?;
        Ok(bincode::deserialize(&bytes)?)
    }

    /// Reads the examples at `indices`.
    pub fn get_many(&self, indices: impl IntoIterator<Item = usize>) -> Result<Vec<T>> {
        indices.into_iter().map(|index| self.get(index)).collect()
    }

    /// Iterates over all examples in order, in batches of `batch_size`.
    pub fn iter_batches(&self, batch_size: usize) -> impl Iterator<Item = Result<Vec<T>>> {
        (0..self.len()).step_by(batch_size).map(move |first| self.get_many(first..self.len().min(first + batch_size)))
    }

    /// The number of examples.
    pub fn len(&self) -> usize {
        self.byte_ranges.len()
    }

    /// Whether the list is empty.
    pub fn is_empty(&self) -> bool {
        self.byte_ranges.is_empty()
    }

    /// The BLAKE3 hash of the serialized examples.
    pub fn content_hash(&self) -> String {
        self.hasher.finalize().to_string()
    }
}
