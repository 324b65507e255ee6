//! Reconciles storage with the manifest: publishes the table directories and deletes unreferenced files.
//!
//! Both operations list files, then verify the lease, then modify storage. A writer that is paused after verifying the
//! lease is harmless when it resumes: the files it would delete predate the next writer and are in no later manifest,
//! and the files it would publish were in the staging directory, which the next writer has cleared.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};

use super::lease::Lease;
use crate::layout;
use crate::parallel::map_concurrently;

/// Number of most recent manifests that are retained for readers that have just listed the log.
const RETAINED_MANIFEST_COUNT: u64 = 8;

/// Restores missing or truncated files in `_data` from their copies in the table directories.
pub fn restore_data_files(lease: &Lease) -> Result<()> {
    let (root, manifest) = (lease.snapshot().root(), lease.snapshot().manifest());
    let sizes: HashMap<_, _> =
        root.join(layout::DATA_DIRECTORY).list()?.into_iter().map(|entry| (entry.name, entry.size)).collect();
    for (table, files) in &manifest.tables {
        for file in files.iter().filter(|file| sizes.get(&format!("{table}/{}", file.name)) != Some(&file.size_bytes)) {
            let (original, copy) =
                (root.join(&layout::format_data_path(table, &file.name)), root.join(table).join(&file.name));
            let is_complete = copy.stat()?.is_some_and(|copy| copy.size == file.size_bytes);
            ensure!(
                is_complete,
                "{original} is missing or truncated: restore it from a backup, or index into a new lake"
            );
            copy.copy_to(&original)?;
        }
    }
    Ok(())
}

/// Makes the directories of `tables` contain exactly the manifest's files. Files in `staged_names` are already in the
/// staging directory.
pub fn publish_tables(lease: &Lease, tables: &BTreeSet<&str>, staged_names: &HashSet<&str>) -> Result<()> {
    let snapshot = lease.snapshot();
    let (root, run_id) = (snapshot.root(), snapshot.run_id());
    let plans = map_concurrently(tables, |&table| {
        let (directory, files) = (root.join(table), snapshot.files(table));
        let (data_files, foreign_files): (Vec<_>, Vec<_>) =
            directory.list()?.into_iter().partition(|e| layout::is_data_file_name(&e.name));
        if let Some(foreign_file) = foreign_files.iter().find(|entry| entry.name.ends_with(".parquet")) {
            tracing::warn!(
                "{} was not written by adscope, but readers will treat it as part of the table",
                directory.join(&foreign_file.name)
            );
        }
        let (current, stale): (Vec<_>, Vec<_>) = data_files
            .into_iter()
            .partition(|entry| files.iter().any(|f| f.name == entry.name && f.size_bytes == entry.size));
        let missing: Vec<_> = files.iter().filter(|file| current.iter().all(|entry| entry.name != file.name)).collect();
        for file in missing.iter().filter(|file| !staged_names.contains(file.name.as_str())) {
            root.join(&layout::format_data_path(table, &file.name))
                .copy_to(&root.join(&layout::format_staged_path(run_id, &file.name)))?;
        }
        Ok((directory, stale, missing))
    })?;
    if plans.iter().all(|(_, stale, missing)| stale.is_empty() && missing.is_empty()) {
        return Ok(());
    }
    lease.ensure_held()?;
    map_concurrently(plans, |(directory, stale, missing)| {
        // Delete before adding: a concurrent reader may miss a row, but never sees a duplicate.
        for entry in stale.iter().filter(|entry| missing.iter().all(|file| file.name != entry.name)) {
            directory.join(&entry.name).delete()?;
        }
        missing.iter().try_for_each(|file| {
            root.join(&layout::format_staged_path(run_id, &file.name)).move_to(&directory.join(&file.name))
        })
    })?;
    Ok(())
}

/// Deletes files that the manifest neither references nor retains, staged files of other runs, and staged files of this
/// run whose path satisfies `is_consumed`.
pub fn collect_garbage(lease: &Lease, is_consumed: impl Fn(&str) -> bool) -> Result<()> {
    let snapshot = lease.snapshot();
    let (root, manifest) = (snapshot.root(), snapshot.manifest());
    let mut live_paths: HashSet<String> =
        manifest.iter_files().map(|(directory, name)| layout::format_data_path(directory, name)).collect();
    live_paths.extend(manifest.retained_until.keys().cloned());
    live_paths.extend(
        (manifest.version.saturating_sub(RETAINED_MANIFEST_COUNT - 1)..=manifest.version)
            .map(layout::format_manifest_path),
    );
    let staging_prefix = format!("{}/{}.", layout::STAGING_DIRECTORY, manifest.run_id);

    let listings =
        map_concurrently([layout::STAGING_DIRECTORY, layout::DATA_DIRECTORY, layout::LOG_DIRECTORY], |directory| {
            Ok(root
                .join(directory)
                .list()?
                .iter()
                .map(|entry| format!("{directory}/{}", entry.name))
                .collect::<Vec<_>>())
        })?;
    let mut unreferenced_paths = listings.concat();
    unreferenced_paths
        .retain(|path| if path.starts_with(&staging_prefix) { is_consumed(path) } else { !live_paths.contains(path) });
    if !unreferenced_paths.is_empty() {
        lease.ensure_held()?;
        map_concurrently(unreferenced_paths, |path| root.join(&path).delete())?;
    }
    Ok(())
}
