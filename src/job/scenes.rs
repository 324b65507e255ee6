//! Settings for scenes and for the backbones whose features trained models use.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The `[features]` section. The stage does nothing if `models` and `imports` are empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FeatureSettings {
    /// Whether the stage runs.
    pub enabled: bool,
    /// Backbones: timm hub names, weight directories, or checkpoints from `adscope train backbone`.
    pub models: Vec<String>,
    /// Features per second, at most 60. SlowFast produces at most one per second.
    pub per_s: f64,
    /// Side length in pixels of the square input of pretrained backbones. Defaults to each model's training size.
    pub size: Option<usize>,
    /// Parquet files, or directories of them, with precomputed features.
    pub imports: Vec<PathBuf>,
}

impl Default for FeatureSettings {
    fn default() -> Self {
        Self { enabled: true, models: Vec::new(), per_s: 2.0, size: None, imports: Vec::new() }
    }
}

impl FeatureSettings {
    pub(crate) fn resolve_and_validate(&mut self, directory: &Path) -> Result<()> {
        ensure!(self.per_s > 0.0 && self.per_s <= 60.0, "`per_s` must be above 0 and at most 60, not {}", self.per_s);
        ensure!(self.size.is_none_or(|size| (32..=1024).contains(&size)), "`size` must be from 32 to 1024 pixels");
        self.models.iter_mut().for_each(|model| super::paths::resolve_model_path(model, directory));
        self.imports.iter_mut().for_each(|import| *import = directory.join(&import));
        Ok(())
    }
}

/// The `[scenes]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SceneSettings {
    /// Whether the stage runs.
    pub enabled: bool,
    /// Trained segmenters, whose scores are averaged. With none, shots are grouped without training.
    pub checkpoints: Vec<PathBuf>,
    /// Minimum boundary score, from 0 to 1. Lower values produce more scenes.
    pub threshold: f32,
}

impl Default for SceneSettings {
    fn default() -> Self {
        Self { enabled: true, checkpoints: Vec::new(), threshold: 0.5 }
    }
}

impl SceneSettings {
    pub(super) fn resolve_and_validate(&mut self, directory: &Path) -> Result<()> {
        ensure!((0.0..=1.0).contains(&self.threshold), "`threshold` must be from 0 to 1, not {}", self.threshold);
        self.checkpoints.iter_mut().for_each(|checkpoint| *checkpoint = directory.join(&checkpoint));
        Ok(())
    }
}
