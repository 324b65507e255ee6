//! Resolution of job-file values that may be either a model name or a path.

use std::path::Path;

/// Resolves `name` against `directory` if that path exists or `name` starts with `.`. Hub names are left unchanged.
pub fn resolve_model_path(name: &mut String, directory: &Path) {
    let path = directory.join(&name);
    if !name.is_empty() && (path.exists() || name.starts_with('.')) {
        *name = path.to_string_lossy().into_owned();
    }
}
