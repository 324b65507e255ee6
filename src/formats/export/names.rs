//! Maps video IDs to file names that stay inside the output directory and are unique, ignoring case.

use std::collections::HashMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Leaves room for a hash and the longest suffix within the 255-byte limit of a file name.
const MAX_NAME_BYTES: usize = 220;
/// A longer ID is flattened to one path component, to stay within the 1024-byte limit of an S3 key.
const MAX_PATH_BYTES: usize = 800;

/// Percent-encodes `text` as one URL component.
pub(super) fn encode_url_component(text: &str) -> String {
    const URL_ESCAPE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, URL_ESCAPE_SET).to_string()
}

/// Returns a path stem for each of `ids`: the ID without its extension, where players look for sidecar files.
///
/// IDs whose files would collide under `suffixes` keep their extension, and get a hash if they still collide.
pub fn assign_stems(ids: &[String], suffixes: &[&str]) -> Vec<String> {
    let mut stems: Vec<_> = ids.iter().map(|id| sanitize_path(strip_extension(id))).collect();
    let append_hash = |id: &str| format!("{}-{}", sanitize_path(id), &blake3::hash(id.as_bytes()).to_hex()[..16]);
    for disambiguate in [&sanitize_path as &dyn Fn(&str) -> String, &append_hash] {
        let list_file_names =
            |stem: &str| suffixes.iter().map(|suffix| format!("{stem}{suffix}").to_lowercase()).collect::<Vec<_>>();
        let mut use_counts = HashMap::<String, usize>::new();
        for stem in &stems {
            let directories = stem.match_indices('/').map(|(offset, _)| stem[..offset].to_lowercase());
            list_file_names(stem)
                .into_iter()
                .chain(directories)
                .for_each(|path| *use_counts.entry(path).or_default() += 1);
        }
        for (stem, id) in stems.iter_mut().zip(ids) {
            if list_file_names(stem).iter().any(|file| use_counts[file] > 1) {
                *stem = disambiguate(id);
            }
        }
    }
    stems
}

/// Removes the file extension from `id`. `12.5` and `St. Ives` have none.
fn strip_extension(id: &str) -> &str {
    let is_extension = |text: &str| {
        text.len() <= 5 && text.chars().all(|c| c.is_ascii_alphanumeric()) && text.chars().any(|c| c.is_alphabetic())
    };
    id.rsplit_once('.').filter(|(stem, last)| is_extension(last) && !stem.is_empty()).map_or(id, |(stem, _)| stem)
}

fn sanitize_path(id: &str) -> String {
    let sanitize_component = |part: &str| match part {
        "" | "." | ".." => "_".to_owned(),
        _ => {
            part[..part.floor_char_boundary(MAX_NAME_BYTES)].replace(|c: char| c.is_control() || "/\\".contains(c), "_")
        }
    };
    if id.len() > MAX_PATH_BYTES {
        sanitize_component(id)
    } else {
        id.split('/').map(sanitize_component).collect::<Vec<_>>().join("/")
    }
}
