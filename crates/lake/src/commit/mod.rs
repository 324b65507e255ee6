//! The single writer of a lake and its commit protocol.
//!
//! A commit has four steps and is safe against a crash after any storage operation:
//! 1. Rewrite files with deleted rows and compact small files, in the staging directory.
//! 2. Copy each new file to its permanent path in `_data`.
//! 3. Write the next manifest with a conditional write. This is the commit point.
//! 4. Publish the table directories and delete unreferenced files.
//!
//! The lake is unchanged before step 3. After a crash in step 4, the next writer repeats it.

mod changes;
mod compaction;
mod directories;
mod lease;
mod revision;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};
use changes::ChangeTracker;
use chrono::Utc;
use lease::Lease;
use revision::TableRevision;

use super::manifest::Manifest;
use super::parallel::map_concurrently;
use super::rows::TABLES;
use super::stager::TableEdit;
use super::{Address, LakeOptions, Snapshot, StagedChanges, Stager, extras, layout};

/// Holds the lease of a lake for one run and commits staged changes. Dropping it releases the lease.
pub struct LakeWriter {
    lease: Lease,
    options: LakeOptions,
    /// The files of the lake at the start of the run. Workers may read them until the run ends.
    initial_files: BTreeSet<(String, String)>,
    properties: BTreeMap<String, String>,
    changes: ChangeTracker,
    /// The tables that this run has edited. Only these are compacted.
    edited_tables: BTreeSet<&'static str>,
    /// The tables whose directories may differ from the manifest.
    unpublished_tables: BTreeSet<&'static str>,
}

impl LakeWriter {
    /// Acquires the lease of the lake at `root`, creating the lake if necessary, and completes an interrupted commit.
    pub fn open(root: &Address) -> Result<Self> {
        Self::open_with_options(root, LakeOptions::default())
    }

    /// Like [`LakeWriter::open`], with explicit `options`.
    pub fn open_with_options(root: &Address, options: LakeOptions) -> Result<Self> {
        let lease = Lease::acquire(root, &options)?;
        let properties = lease.snapshot().manifest().properties.clone();
        let initial_files = collect_file_keys(lease.snapshot().manifest());
        let unpublished_tables = TABLES.iter().map(|table| table.name).collect();
        let mut writer = Self {
            lease,
            options,
            initial_files,
            properties,
            changes: ChangeTracker::default(),
            edited_tables: BTreeSet::new(),
            unpublished_tables,
        };
        // Collect garbage first: it frees a full disk, and deletes staged files that a paused writer could still
        // publish.
        directories::collect_garbage(&writer.lease, |_| false)?;
        directories::restore_data_files(&writer.lease)
            .and_then(|()| writer.commit(Vec::new()))
            .map_err(|e| writer.lease.map_takeover_error(e))?;
        Ok(writer)
    }

    /// The ID of this run. Run IDs sort chronologically.
    pub fn run_id(&self) -> &str {
        self.lease.snapshot().run_id()
    }

    /// The snapshot of the last commit.
    pub fn snapshot(&self) -> Snapshot {
        self.lease.snapshot().clone()
    }

    /// Creates a [`Stager`] for this run.
    pub fn create_stager(&self) -> Stager {
        Stager::new(self.lease.snapshot().root(), self.run_id())
    }

    /// Sets a manifest property, which is stored by the next commit.
    pub fn set_property(&mut self, key: &str, value: &str) {
        self.properties.insert(key.to_owned(), value.to_owned());
    }

    /// Applies `staged` in order and atomically. An error may be returned after the commit point.
    pub fn commit(&mut self, staged: Vec<StagedChanges>) -> Result<()> {
        self.apply_staged(staged, false).map_err(|error| self.lease.map_takeover_error(error))
    }

    /// Commits `staged`, compacts the run's small files and releases the lease.
    pub fn finish(mut self, staged: Vec<StagedChanges>) -> Result<()> {
        self.apply_staged(staged, true).map_err(|error| self.lease.map_takeover_error(error))?;
        self.lease.release()
    }

    fn apply_staged(&mut self, staged: Vec<StagedChanges>, is_final_commit: bool) -> Result<()> {
        let base_snapshot = self.snapshot();
        let (root, run_id) = (base_snapshot.root(), base_snapshot.run_id());
        let mut next = Manifest { properties: self.properties.clone(), ..base_snapshot.manifest().clone() };
        let (mut edits, mut staged_names) = (Vec::new(), HashSet::new());
        for staged_changes in staged {
            edits.extend(staged_changes.edits);
            for (name, file) in staged_changes.attachments {
                staged_names.extend(file.clone());
                match file {
                    Some(file) => next.attachments.insert(name, file),
                    None => next.attachments.remove(&name),
                };
            }
        }
        let changes = self.changes.compute_updates(&base_snapshot, &edits)?;
        edits.extend(changes.stage_rows(self.create_stager())?);
        for TableEdit { file, extra_columns, .. } in &edits {
            ensure!(file.iter().all(|file| file.run_id.as_deref() == Some(run_id)), "rows were staged for another run");
            staged_names.extend(file.iter().map(|file| file.name.clone()));
            extras::widen_columns(&mut next.extra_columns, extra_columns);
        }
        self.edited_tables
            .extend(TABLES.iter().map(|table| table.name).filter(|name| edits.iter().any(|e| e.table == *name)));

        let tables = map_concurrently(TABLES.iter(), |table| {
            let mut revision = TableRevision::new(&base_snapshot, table, &next.extra_columns);
            revision.apply_edits(edits.iter().filter(|edit| edit.table == table.name))?;
            let compaction_options = self
                .edited_tables
                .contains(table.name)
                .then_some(compaction::CompactionOptions { options: &self.options, is_final_commit });
            Ok((table.name, revision.write_files(compaction_options)?))
        })?;
        for (table, files) in tables {
            if files != next.files(table) {
                self.unpublished_tables.insert(table);
                next.tables.insert(table.to_owned(), files);
            }
        }

        let added = self.record_file_changes(base_snapshot.manifest(), &mut next);
        let previous = base_snapshot.manifest();
        if next.tables != previous.tables
            || next.attachments != previous.attachments
            || next.properties != previous.properties
        {
            map_concurrently(&added, |(directory, name)| {
                root.join(&layout::format_staged_path(run_id, name))
                    .copy_to(&root.join(&layout::format_data_path(directory, name)))
            })?;
            self.lease.append_manifest(next)?;
            self.changes.record_committed(changes);
        }

        directories::publish_tables(
            &self.lease,
            &self.unpublished_tables,
            &added.iter().map(|(_, name)| name.as_str()).collect(),
        )?;
        self.unpublished_tables.clear();
        let consumed_paths: HashSet<String> =
            staged_names.iter().map(|name| layout::format_staged_path(run_id, name)).collect();
        directories::collect_garbage(&self.lease, |path| {
            consumed_paths.contains(path) || (is_final_commit && path != layout::format_heartbeat_path(run_id))
        })
    }

    /// Records this run's new files and the retention times of removed files in `next`. Returns the added files.
    fn record_file_changes(&self, previous: &Manifest, next: &mut Manifest) -> Vec<(String, String)> {
        let (old, new) = (collect_file_keys(previous), collect_file_keys(next));
        for (files, retention) in [
            (&self.initial_files, self.options.replaced_file_retention),
            (&old, self.options.intermediate_file_retention),
        ] {
            for (directory, name) in files.difference(&new) {
                next.retain_file(layout::format_data_path(directory, name), Utc::now() + retention);
            }
        }
        next.new_files.clear();
        for (table, files) in &next.tables {
            for file in files.iter().filter(|file| file.run_id.as_deref() == Some(self.run_id())) {
                next.new_files.entry(table.clone()).or_default().push(layout::format_data_path(table, &file.name));
            }
        }
        new.difference(&old).cloned().collect()
    }
}

impl Drop for LakeWriter {
    fn drop(&mut self) {
        // A manifest without a holder guarantees exact table directories, so after a failed publish the lease is left
        // to expire.
        if self.unpublished_tables.is_empty()
            && let Err(error) = self.lease.release()
        {
            tracing::debug!("cannot release the lease; it will expire: {error:#}");
        }
    }
}

fn collect_file_keys(manifest: &Manifest) -> BTreeSet<(String, String)> {
    manifest.iter_files().map(|(directory, name)| (directory.to_owned(), name.to_owned())).collect()
}
