//! Settings for breaks and airings.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The `[signals]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SignalSettings {
    /// Whether the stage runs. Airings require it, and it makes break detection much more accurate.
    pub enabled: bool,
}

impl Default for SignalSettings {
    fn default() -> Self {
        Self { enabled: true }
    }
}

/// The `[breaks]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BreakSettings {
    /// Whether the stage runs.
    pub enabled: bool,
    /// A checkpoint directory from `adscope train detector` or `adscope train adnet`; `None` for the built-in detector.
    pub detector: Option<PathBuf>,
    /// Offset added to the advertising logit, from -5 to 5. Positive values detect more breaks.
    pub bias: f32,
    /// Minimum break duration, in seconds. A break at the start or end of a file may be shorter.
    pub min_break_s: f64,
    /// Minimum programme duration between two breaks, in seconds.
    pub min_programme_s: f64,
}

impl Default for BreakSettings {
    fn default() -> Self {
        Self { enabled: true, detector: None, bias: 0.0, min_break_s: 9.0, min_programme_s: 30.0 }
    }
}

impl BreakSettings {
    pub(super) fn resolve_and_validate(&mut self, directory: &Path) -> Result<()> {
        ensure!((-5.0..=5.0).contains(&self.bias), "`breaks.bias` must be from -5 to 5");
        for (key, seconds) in [("min_break_s", self.min_break_s), ("min_programme_s", self.min_programme_s)] {
            ensure!((0.0..=600.0).contains(&seconds), "`breaks.{key}` must be from 0 to 600");
        }
        self.detector = self.detector.take().map(|detector| directory.join(detector));
        Ok(())
    }
}

/// The `[airings]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AiringSettings {
    /// Whether airings are matched and breaks are merged across adjacent files.
    pub enabled: bool,
    /// Whether segments that repeat inside breaks become spots without a reference file.
    pub repeats: bool,
    /// Minimum duration of a repeat that becomes a spot, in seconds.
    pub min_repeat_s: f64,
    /// Hours of the most recent indexed recordings that new ones are compared with, to find a spot's second airing.
    pub lookback_hours: f64,
    /// Two files of a channel are adjacent if one starts within this many seconds of the other's end.
    pub adjacent_within_s: f64,
}

impl Default for AiringSettings {
    fn default() -> Self {
        Self { enabled: true, repeats: true, min_repeat_s: 5.0, lookback_hours: 1000.0, adjacent_within_s: 2.0 }
    }
}

impl AiringSettings {
    pub(super) fn resolve_and_validate(&mut self, _directory: &Path) -> Result<()> {
        ensure!((3.0..=300.0).contains(&self.min_repeat_s), "`airings.min_repeat_s` must be from 3 to 300");
        ensure!(self.lookback_hours >= 0.0, "`airings.lookback_hours` must be 0 or more");
        ensure!((0.0..=60.0).contains(&self.adjacent_within_s), "`airings.adjacent_within_s` must be from 0 to 60");
        Ok(())
    }
}
