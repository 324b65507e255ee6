//! Settings for tags and thumbnails.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The `[tags]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TagSettings {
    /// Whether the stage runs.
    pub enabled: bool,
    /// `advertising`, `taac`, or a taxonomy file.
    pub taxonomy: PathBuf,
    /// Minimum score of a zero-shot tag, from 0 to 1. The best tag of each scene is always kept.
    pub min_score: f32,
    /// Trained taggers, whose scores are averaged. With none, the taxonomy is matched without training.
    pub checkpoints: Vec<PathBuf>,
}

impl Default for TagSettings {
    fn default() -> Self {
        Self { enabled: true, taxonomy: "advertising".into(), min_score: 0.1, checkpoints: Vec::new() }
    }
}

impl TagSettings {
    pub(super) fn resolve_and_validate(&mut self, directory: &Path) -> Result<()> {
        ensure!((0.0..=1.0).contains(&self.min_score), "`min_score` must be from 0 to 1, not {}", self.min_score);
        if self.get_builtin_taxonomy().is_none() {
            self.taxonomy = directory.join(&self.taxonomy);
        }
        self.checkpoints.iter_mut().for_each(|checkpoint| *checkpoint = directory.join(&checkpoint));
        Ok(())
    }

    /// Returns the CSV text of `taxonomy` if it names a built-in taxonomy.
    pub fn get_builtin_taxonomy(&self) -> Option<&'static str> {
        match self.taxonomy.to_str()?.to_lowercase().as_str() {
            "advertising" => Some(include_str!("../../jobs/taxonomies/advertising.csv")),
            "taac" => Some(TAAC_TAXONOMY),
            _ => None,
        }
    }
}

/// The 82 labels of TAAC 2021, with prompts and keywords.
pub const TAAC_TAXONOMY: &str = include_str!("../../jobs/taxonomies/taac.csv");

/// The `[thumbnails]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ThumbnailSettings {
    /// Whether the stage runs.
    pub enabled: bool,
    /// Length of a thumbnail's longer side, in pixels.
    pub size: std::num::NonZeroU16,
}

impl Default for ThumbnailSettings {
    fn default() -> Self {
        Self { enabled: true, size: const { std::num::NonZeroU16::new(192).unwrap() } }
    }
}
