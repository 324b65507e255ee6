//! The result of listing a corpus.

use chrono::{DateTime, Utc};

use super::source::{FileVersion, MediaLocation};
use crate::lake::ExtraValues;

/// One video of a corpus.
#[derive(Clone, Debug)]
pub struct CorpusEntry {
    /// The path relative to the corpus root, or the ID from a manifest.
    pub id: String,
    /// The location of the file.
    pub source: MediaLocation,
    /// `None` for a manifest row whose file does not exist.
    pub file_version: Option<FileVersion>,
    /// Metadata from the manifest or the path.
    pub details: VideoDetails,
}

/// Video metadata from a manifest or a path. The lake stores a hash of its JSON form, which must not change.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct VideoDetails {
    /// The recorded channel.
    pub channel: Option<String>,
    /// Wall-clock start of the recording.
    pub recorded_at: Option<DateTime<Utc>>,
    /// The extra columns of a manifest.
    pub extras: ExtraValues,
}

/// The result of listing a corpus.
#[derive(Debug, Default)]
pub struct CorpusListing {
    /// The address of the corpus, with symbolic links resolved.
    pub root: String,
    /// The videos, with unique IDs.
    pub entries: Vec<CorpusEntry>,
    /// Relative paths of directories that could not be read. Videos under them must not be marked as missing.
    pub unreadable_directories: Vec<String>,
}
