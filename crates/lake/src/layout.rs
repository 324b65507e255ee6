//! Paths and file names relative to the root of a lake.
//!
//! A file name is never reused for other content. Internal directories start with `_`, so table readers ignore them.

use anyhow::Result;

/// Contains one manifest per version.
pub const LOG_DIRECTORY: &str = "_log";
/// Contains every data file of a retained manifest, at a permanent path.
pub const DATA_DIRECTORY: &str = "_data";
/// Contains uncommitted files.
pub const STAGING_DIRECTORY: &str = "_staging";
/// The subdirectory of [`DATA_DIRECTORY`] that contains attachments.
pub const ATTACHMENTS_DIRECTORY: &str = "_attachments";

/// Returns the path of the manifest of `version`. Zero padding makes paths sort by version.
pub fn format_manifest_path(version: u64) -> String {
    format!("{LOG_DIRECTORY}/{version:020}.json")
}

/// Parses the version from the manifest file name `name`.
pub fn parse_manifest_version(name: &str) -> Option<u64> {
    name.strip_suffix(".json").filter(|digits| digits.len() == 20)?.parse().ok()
}

/// Returns the permanent path of the data file `name` of `table`.
pub fn format_data_path(table: &str, name: &str) -> String {
    format!("{DATA_DIRECTORY}/{table}/{name}")
}

/// Returns the staging path of the file `name` of run `run_id`.
pub fn format_staged_path(run_id: &str, name: &str) -> String {
    format!("{STAGING_DIRECTORY}/{run_id}.{name}.staged")
}

/// Returns the path of the heartbeat file of run `run_id`.
pub fn format_heartbeat_path(run_id: &str) -> String {
    format!("{STAGING_DIRECTORY}/{run_id}.heartbeat")
}

/// Generates a random 64-bit ID in hexadecimal.
pub fn generate_unique_id() -> Result<String> {
    Ok(format!("{:016x}", getrandom::u64().map_err(|error| anyhow::anyhow!("cannot generate a random ID: {error}"))?))
}

/// Generates a unique name for a file that run `run_id` writes.
pub fn generate_file_name(run_id: &str, extension: &str) -> Result<String> {
    Ok(format!("part-{run_id}-{}.{extension}", generate_unique_id()?))
}

/// Returns whether `name` is a Parquet file name from [`generate_file_name`]. Other files are never deleted.
pub fn is_data_file_name(name: &str) -> bool {
    let parts = name.strip_prefix("part-").and_then(|name| name.strip_suffix(".parquet"));
    let parts: Vec<&str> = parts.unwrap_or_default().split('-').collect();
    matches!(parts[..], [run, time, unique] if run.parse::<u64>().is_ok() && time.ends_with('Z') && unique.len() == 16)
}
