//! The job file sections that control decoding. Field names are job-file keys.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::MediaLimits;

/// The `[limits]` section. A video that exceeds a limit gets a `failed` row that names the limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitSettings {
    /// Maximum video duration, in seconds.
    pub max_duration_s: f64,
    /// Maximum number of pixels per frame.
    pub max_frame_pixels: u64,
    /// Maximum total time spent waiting for one video's decoder, in seconds. Inference time is excluded.
    pub max_decode_s: f64,
    /// Timeout for a decoder that makes no progress, in seconds.
    pub max_stall_s: f64,
}

impl Default for LimitSettings {
    fn default() -> Self {
        Self { max_duration_s: 90_000.0, max_frame_pixels: 8192 * 4320, max_decode_s: 43_200.0, max_stall_s: 60.0 }
    }
}

impl LimitSettings {
    /// Returns an error that names the first limit that is not positive.
    pub fn validate(&self) -> Result<()> {
        let limits = [self.max_duration_s, self.max_frame_pixels as f64, self.max_decode_s, self.max_stall_s];
        for (name, limit) in ["max_duration_s", "max_frame_pixels", "max_decode_s", "max_stall_s"].iter().zip(limits) {
            ensure!(limit > 0.0, "limits.{name} must be above 0, not {limit}");
        }
        Ok(())
    }
}

impl From<&LimitSettings> for MediaLimits {
    fn from(limits: &LimitSettings) -> Self {
        Self { max_duration_s: limits.max_duration_s, max_frame_pixels: limits.max_frame_pixels }
    }
}

/// The `[shots]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShotSettings {
    /// Cut detection sensitivity, from 0.1 to 10. Values above 1 detect more cuts.
    pub sensitivity: f32,
}

impl Default for ShotSettings {
    fn default() -> Self {
        Self { sensitivity: 1.0 }
    }
}

impl ShotSettings {
    /// Returns an error if `sensitivity` is out of range.
    pub fn validate(&self) -> Result<()> {
        let sensitivity = self.sensitivity;
        ensure!((0.1..=10.0).contains(&sensitivity), "shots.sensitivity must be from 0.1 to 10, not {sensitivity}");
        Ok(())
    }
}
