//! The commit log. Each manifest describes the whole lake, and the highest version is the current state.
//!
//! Each version is created by a conditional write, so two writers can never extend the log from the same state. The
//! serialized field names are part of the lake format.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::extras::ExtraColumn;
use super::layout;
use super::storage::{Address, ignore_not_found};

/// The version of the directory layout, the manifest and the table schemas.
pub const FORMAT_VERSION: u32 = 1;

/// One version of the lake.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// See [`FORMAT_VERSION`].
    pub format: u32,
    /// A random ID that distinguishes this lake from one that is recreated at the same address.
    #[serde(default)]
    pub lake_id: String,
    /// Position in the log, starting at 1.
    pub version: u64,
    /// When this version was written.
    pub committed_at: DateTime<Utc>,
    /// Number of runs that have acquired the lease.
    #[serde(rename = "runs")]
    pub run_count: u64,
    /// The run that wrote this version.
    pub run_id: String,
    /// The lease holder. If `None`, the table directories contain exactly the files in `tables`.
    pub holder: Option<LeaseHolder>,
    /// Key-value metadata that jobs store with the lake.
    pub properties: BTreeMap<String, String>,
    /// The columns that corpus manifests have added to `videos`.
    pub extra_columns: Vec<ExtraColumn>,
    /// The data files of each table.
    pub tables: BTreeMap<String, Vec<DataFile>>,
    /// For each table, the paths of the files that contain exactly the rows written by this run.
    pub new_files: BTreeMap<String, Vec<String>>,
    /// The file name of each attachment.
    pub attachments: BTreeMap<String, String>,
    /// Paths that this version no longer references, with the time until which they are retained.
    #[serde(rename = "kept")]
    pub retained_until: BTreeMap<String, DateTime<Utc>>,
}

/// An immutable Parquet file of a table. It contains all of the table's rows for each of its videos, contiguously.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    /// The unique file name within the table directory.
    pub name: String,
    /// Number of rows.
    #[serde(rename = "rows")]
    pub row_count: u64,
    /// File size in bytes.
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    /// The run that wrote the rows, or `None` if the file was rewritten from files of earlier runs.
    pub run_id: Option<String>,
    /// The minimum and maximum `video_id`.
    #[serde(rename = "videos")]
    pub video_id_range: Option<(String, String)>,
    /// A hash of the column names, types and nullability.
    #[serde(rename = "columns")]
    pub schema_hash: String,
}

/// The process that holds the lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseHolder {
    /// The host name.
    pub host: String,
    /// The process ID.
    pub pid: u32,
    /// When the lease was acquired.
    #[serde(rename = "since")]
    pub acquired_at: DateTime<Utc>,
    /// The boot ID and PID namespace in which `pid` is valid; empty if unknown.
    #[serde(rename = "pid_space")]
    pub pid_namespace: String,
    /// The process start time in clock ticks since boot, which detects PID reuse.
    #[serde(rename = "started")]
    pub start_ticks: u64,
    /// A random ID of this acquisition.
    pub token: String,
}

impl Manifest {
    /// Returns the highest version in the log of `root`, or 0 if the log is empty.
    pub fn find_latest_version(root: &Address) -> Result<u64> {
        let log = root.join(layout::LOG_DIRECTORY).list()?;
        Ok(log.iter().filter_map(|entry| layout::parse_manifest_version(&entry.name)).max().unwrap_or(0))
    }

    /// Loads the latest manifest, or returns `None` if `root` is not a lake.
    pub fn load_latest(root: &Address) -> Result<Option<Self>> {
        // A concurrent writer may delete the manifest between the listing and the read.
        for _ in 0..5 {
            let version = Self::find_latest_version(root)?;
            if version == 0 {
                return Ok(None);
            }
            if let Some(manifest) = ignore_not_found(Self::load_version(root, version))? {
                return Ok(Some(manifest));
            }
        }
        bail!("the latest manifest of {root} is listed but cannot be read")
    }

    /// Loads the manifest of `version`.
    pub fn load_version(root: &Address, version: u64) -> Result<Self> {
        let address = root.join(&layout::format_manifest_path(version));
        Self::parse(&address.get()?, version).with_context(|| format!("cannot load {address}"))
    }

    fn parse(json: &[u8], version: u64) -> Result<Self> {
        #[derive(Deserialize)]
        struct ManifestHeader {
            format: u32,
        }
        let ManifestHeader { format } = serde_json::from_slice(json).context("the manifest is corrupt")?;
        ensure!(
            format == FORMAT_VERSION,
            "the lake has format version {format} and this adscope reads version {FORMAT_VERSION}: use the release that wrote it"
        );
        let manifest: Self = serde_json::from_slice(json).context("the manifest is corrupt")?;
        ensure!(manifest.version == version, "the manifest is corrupt: it contains version {}", manifest.version);
        // These names become paths that are read and deleted, so they must not escape their directory.
        let files = manifest.tables.values().flatten().map(|file| &file.name).chain(manifest.attachments.values());
        if let Some(name) = files.chain([&manifest.run_id]).find(|name| name.contains('/')) {
            bail!("the manifest is corrupt: `{name}` is not a file name");
        }
        Ok(manifest)
    }

    /// The data files of `table`.
    pub fn files(&self, table: &str) -> &[DataFile] {
        self.tables.get(table).map_or(&[], Vec::as_slice)
    }

    /// Iterates over the `_data` subdirectory and name of every file in this version.
    pub fn iter_files(&self) -> impl Iterator<Item = (&str, &str)> {
        let tables = self.tables.iter().flat_map(|(table, files)| files.iter().map(|f| (&table[..], &f.name[..])));
        tables.chain(self.attachments.values().map(|name| (layout::ATTACHMENTS_DIRECTORY, &name[..])))
    }

    /// Protects `path` from garbage collection until at least `until`.
    pub fn retain_file(&mut self, path: String, until: DateTime<Utc>) {
        let expires_at = self.retained_until.entry(path).or_insert(until);
        *expires_at = until.max(*expires_at);
    }
}
