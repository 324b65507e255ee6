//! Lists the videos of a corpus: a directory, a single file or a manifest, local or on S3.
//!
//! Listing never opens a video.

mod directory;
mod listing;
mod manifest;
mod pattern;
mod source;

use anyhow::{Context, Result};
pub use listing::{CorpusEntry, CorpusListing, VideoDetails};
pub use pattern::NamePattern;
pub use source::{FileVersion, LocalFile, MediaLocation};

use crate::lake::Address;

/// Lists `corpus`. `pattern` provides the channel and start time where a manifest does not.
pub fn list_corpus(corpus: &Address, pattern: Option<&NamePattern>) -> Result<CorpusListing> {
    let mut listing = list_address(corpus).with_context(|| format!("cannot list the corpus {corpus}"))?;
    if let Some(pattern) = pattern {
        let mut unmatched_ids = Vec::new();
        for CorpusEntry { id, source, details, .. } in &mut listing.entries {
            match pattern.parse_path(&source.to_string()) {
                Some((channel, start)) => {
                    details.channel = details.channel.take().or(channel);
                    details.recorded_at = details.recorded_at.or(start);
                }
                None if details.recorded_at.is_none() => unmatched_ids.push(&*id),
                None => {}
            }
        }
        if let Some(first) = unmatched_ids.first() {
            tracing::warn!("{} files do not match `name_pattern`, such as {first}", unmatched_ids.len());
        }
    }
    Ok(listing)
}

/// Lists the media files at or under `address`, like [`list_corpus`].
pub fn list_media(address: &Address) -> Result<Vec<CorpusEntry>> {
    Ok(list_address(address).with_context(|| format!("cannot list {address}"))?.entries)
}

fn list_address(corpus: &Address) -> Result<CorpusListing> {
    let root = match corpus.as_path() {
        Some(path) if path.is_file() => {
            // The file name is the video ID, so a symbolic link is not resolved.
            let absolute = std::path::absolute(path)?;
            let (directory, name) = absolute.parent().zip(absolute.file_name()).context("not a file")?;
            MediaLocation::Path(directory.canonicalize()?.join(name).into())
        }
        Some(path) => MediaLocation::Path(path.canonicalize()?.into()),
        None => MediaLocation::Object(corpus.to_string().trim_end_matches('/').into()),
    };
    let mut listing = match root.stat()? {
        None => directory::list_directory(&root)?,
        Some(_) if manifest::is_manifest(&root.file_name()) => manifest::list_manifest(&root)?,
        file_version => {
            let entry = CorpusEntry {
                id: root.file_name(),
                source: root.clone(),
                file_version,
                details: VideoDetails::default(),
            };
            CorpusListing { entries: vec![entry], ..CorpusListing::default() }
        }
    };
    listing.root = root.to_string();
    Ok(listing)
}
