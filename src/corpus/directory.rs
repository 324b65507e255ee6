//! Lists the media files under a directory or S3 prefix. Hidden files and directories are skipped.

use std::path::Path;

use anyhow::Result;
use walkdir::WalkDir;

use super::listing::{CorpusEntry, CorpusListing, VideoDetails};
use super::source::{FileVersion, MediaLocation, escape_path, get_lowercase_extension};
use crate::lake::Address;

/// Playlists are excluded: a corpus file never opens another file.
const MEDIA_EXTENSIONS: &[&str] = &[
    "264", "265", "3g2", "3gp", "aac", "ac3", "aif", "aiff", "amr", "asf", "avi", "caf", "dav", "divx", "dv", "dvr-ms",
    "eac3", "f4v", "flac", "flv", "gxf", "h264", "h265", "hevc", "ivf", "m1v", "m2t", "m2ts", "m2v", "m4a", "m4b",
    "m4v", "mka", "mkv", "mov", "mp2", "mp3", "mp4", "mpeg", "mpg", "mts", "mxf", "nut", "oga", "ogg", "ogv", "opus",
    "qt", "rm", "rmvb", "tp", "trp", "ts", "vob", "wav", "webm", "wma", "wmv", "wtv", "y4m",
];

fn is_media_file(name: &str) -> bool {
    MEDIA_EXTENSIONS.binary_search(&get_lowercase_extension(name).as_str()).is_ok()
}

pub(super) fn list_directory(root: &MediaLocation) -> Result<CorpusListing> {
    let mut listing = match root {
        MediaLocation::Path(directory) => walk_directory(Path::new(directory))?,
        MediaLocation::Object(prefix) => {
            let entries = Address::parse(prefix)?.list()?.into_iter();
            let media_files =
                entries.filter(|e| is_media_file(&e.name) && !e.name.split('/').any(|part| part.starts_with('.')));
            let corpus_entries = media_files.map(|entry| CorpusEntry {
                id: entry.name.clone(),
                source: MediaLocation::Object(format!("{prefix}/{}", entry.name)),
                file_version: Some(entry.into()),
                details: VideoDetails::default(),
            });
            CorpusListing { entries: corpus_entries.collect(), ..CorpusListing::default() }
        }
    };
    listing.entries.sort_unstable_by(|left, right| left.id.cmp(&right.id));
    Ok(listing)
}

fn walk_directory(root: &Path) -> Result<CorpusListing> {
    let to_video_id = |path: &Path| escape_path(path.strip_prefix(root).unwrap_or(path).as_os_str());
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut listing = CorpusListing::default();
    for entry in WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_visible) {
        let media_file = entry.and_then(|entry| {
            let is_media = entry.file_type().is_file() && is_media_file(&entry.file_name().to_string_lossy());
            is_media.then(|| Ok((FileVersion::from(&entry.metadata()?), entry.into_path()))).transpose()
        });
        match media_file {
            Ok(None) => {}
            Ok(Some((file_version, path))) => {
                let (id, source) = (to_video_id(&path), MediaLocation::Path(path.into()));
                listing.entries.push(CorpusEntry {
                    id,
                    source,
                    file_version: Some(file_version),
                    details: VideoDetails::default(),
                });
            }
            Err(error) if error.depth() == 0 => return Err(error.into()),
            Err(error) => {
                let relative_path = to_video_id(error.path().unwrap_or(root));
                let is_missing = error.io_error().is_some_and(|cause| cause.kind() == std::io::ErrorKind::NotFound);
                // A dangling link to a directory may be an unmounted disk.
                if error.loop_ancestor().is_none() && !(is_missing && is_media_file(&relative_path)) {
                    tracing::warn!("skipped: {error}");
                    listing.unreadable_directories.push(relative_path);
                }
            }
        }
    }
    Ok(listing)
}

#[cfg(test)]
mod tests {
    #[test]
    fn media_extensions_are_sorted_for_binary_search() {
        assert!(super::MEDIA_EXTENSIONS.is_sorted());
    }
}
