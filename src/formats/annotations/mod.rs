//! Ground-truth or predicted scenes and labels, from TAAC JSON, CSV, Parquet or a lake.
//!
//! Times and scores keep the parsed `f64` values, and each video's scenes are sorted by time.

mod labels;
mod lake;
mod segments;
mod taac;
mod table;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
pub use labels::LabelSet;
pub use lake::{UNTAGGED, convert_to_segments};
pub use segments::{AnnotatedSegment, AnnotationRole, Annotations};

use super::parsing::{self, TableReader};
use crate::lake::{Address, Snapshot};

impl Annotations {
    /// Reads a local file or lake. The format is detected from the content.
    pub fn read(path: &Path, role: AnnotationRole) -> Result<Self> {
        if path.is_dir() {
            return Self::from_lake(&Snapshot::open(&Address::from_path(path)?)?, role);
        }
        let name = path.display().to_string();
        let read_unless_streamed = || -> std::io::Result<_> {
            let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
            file.by_ref().take(4096).read_to_end(&mut bytes)?;
            // A table is streamed, unless it comes from a pipe, which cannot be reopened.
            let is_streamed = !is_json(&bytes) && file.metadata()?.is_file();
            Ok(if is_streamed { None } else { Some(file.read_to_end(&mut bytes).map(|_| bytes)?) })
        };
        match read_unless_streamed().with_context(|| name.clone())? {
            Some(bytes) => Self::from_bytes(&name, bytes, role),
            None => table::read_annotations(TableReader::open(path, table::VIDEO_COLUMN_NAMES)?, role),
        }
    }

    /// Like [`Annotations::read`], for a path or an `s3://` address.
    pub fn read_address(source: &str, role: AnnotationRole) -> Result<Self> {
        let address = Address::parse(source)?;
        if address.as_path().is_some() {
            return Self::read(Path::new(source), role);
        }
        match Snapshot::open_if_exists(&address)? {
            Some(snapshot) => Self::from_lake(&snapshot, role),
            None => Self::from_bytes(source, address.get()?.into(), role),
        }
    }

    /// Like [`Annotations::read`], for in-memory `bytes`. Errors refer to the input as `name`.
    pub fn from_bytes(name: &str, bytes: Vec<u8>, role: AnnotationRole) -> Result<Self> {
        if !is_json(&bytes) {
            return table::read_annotations(TableReader::from_bytes(name, bytes, table::VIDEO_COLUMN_NAMES)?, role);
        }
        let text = parsing::decode_text(&bytes);
        drop(bytes);
        text.and_then(|text| taac::parse_annotations(&text, role)).with_context(|| name.to_owned())
    }
}

/// Returns whether the first printable ASCII byte, in UTF-8 or UTF-16, starts a JSON object or array.
fn is_json(head: &[u8]) -> bool {
    matches!(head.iter().find(|byte| byte.is_ascii_graphic()), Some(b'{' | b'['))
}

#[cfg(test)]
mod tests;
