//! Specifies the output of decoding a file.

use serde::{Deserialize, Serialize};

use super::settings::{LimitSettings, ShotSettings};
use crate::{DOWNSAMPLED_HEIGHT, DOWNSAMPLED_WIDTH, TargetSize};

/// The size to which every frame is downsampled for shot detection.
pub const DOWNSAMPLED_SIZE: TargetSize = TargetSize::Exact(DOWNSAMPLED_WIDTH, DOWNSAMPLED_HEIGHT);

/// Selects the frames that one stage receives.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SamplingSpec {
    /// Selects the first frame at or after each multiple of `1 / frames_per_s` seconds: all if infinite, none if 0.
    pub frames_per_s: f64,
    /// Also selects the middle frame of each shot's first second, unless a frame of that second is already selected.
    pub every_shot: bool,
    /// The image size. [`DOWNSAMPLED_SIZE`] needs no additional conversion.
    pub size: TargetSize,
}

/// The requested output for one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DecodeRequest {
    /// The requested images.
    pub sampling_specs: Vec<SamplingSpec>,
    /// Whether audio samples are requested.
    pub needs_audio: bool,
    /// Shot detection settings.
    pub shots: ShotSettings,
    /// Input limits and timeouts.
    pub limits: LimitSettings,
}
