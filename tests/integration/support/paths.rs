//! Locations of repository files and installed tools.

use std::path::{Path, PathBuf};

/// Resolves `path` against the repository root.
pub fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Resolves `path` against the directory into which `make setup` installs.
pub fn get_installed_path(path: &str) -> PathBuf {
    dirs::data_dir().expect("the home directory is set").join("adscope").join(path)
}
