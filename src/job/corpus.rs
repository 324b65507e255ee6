//! Settings for the metadata of corpus files.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::corpus::NamePattern;

/// The `[corpus]` section.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CorpusSettings {
    /// Pattern that extracts the channel and start time from a path, such as `{channel}_%Y%m%d_%H%M%S`.
    pub name_pattern: Option<String>,
}

impl CorpusSettings {
    pub(super) fn resolve_and_validate(&mut self, _directory: &Path) -> Result<()> {
        self.compile_name_pattern().map(drop)
    }

    /// Compiles `name_pattern`, if it is set.
    pub fn compile_name_pattern(&self) -> Result<Option<NamePattern>> {
        self.name_pattern.as_deref().map(NamePattern::new).transpose()
    }
}
