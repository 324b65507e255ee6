//! The input format of a backbone.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::files::ModelLocation;

/// The architecture name of SlowFast.
pub const SLOWFAST: &str = "slowfast";
/// Frame rate of a SlowFast clip: every second frame of Kinetics' 30 fps.
pub const CLIP_FRAMES_PER_S: f64 = 15.0;
pub const CONFIG_FILE: &str = "config.json";
const ARCHITECTURE_PATTERN: &str = r"^((wide_)?resnet\d+(_2)?|resnext\d+_\d+x\d+d|(tf_)?efficientnet_b[0-8])$";

/// Input size and normalization of a backbone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackboneInput {
    /// timm's architecture name, or `slowfast`.
    pub architecture: String,
    /// Width and height in pixels.
    pub size: usize,
    /// Per-channel mean, for pixel values from 0 to 1.
    pub mean: [f32; 3],
    /// Per-channel standard deviation.
    pub std: [f32; 3],
}

impl BackboneInput {
    /// The input format of pytorchvideo's pretrained models.
    pub fn slowfast() -> Self {
        Self { architecture: SLOWFAST.into(), size: 256, mean: [0.45; 3], std: [0.225; 3] }
    }

    /// Number of frames per sample.
    pub fn frame_count(&self) -> usize {
        if self.architecture == SLOWFAST { 32 } else { 1 }
    }

    /// Copies packed RGB images into a tensor of shape `[sample, frame, row, column, channel]`.
    pub fn create_pixel_tensor(&self, rgb: &[u8]) -> Tensor {
        Tensor::from_slice(rgb).view([-1, self.frame_count() as i64, self.size as i64, self.size as i64, 3])
    }

    pub(super) fn from_timm_config(model: ModelLocation) -> Result<Self> {
        #[derive(Deserialize)]
        struct TimmConfig {
            architecture: String,
            pretrained_cfg: TimmPreprocessing,
        }
        #[derive(Deserialize)]
        struct TimmPreprocessing {
            input_size: [usize; 3],
            mean: [f32; 3],
            std: [f32; 3],
        }
        let config = model.read_json(CONFIG_FILE).with_context(|| format!("{} is not a timm model", model.0))?;
        let TimmConfig { architecture, pretrained_cfg: TimmPreprocessing { input_size: [_, size, _], mean, std } } =
            config;
        let is_supported = regex::Regex::new(ARCHITECTURE_PATTERN)?.is_match(&architecture);
        ensure!(
            is_supported,
            "{}: architecture `{architecture}` is not a ResNet, an EfficientNet or SlowFast",
            model.0
        );
        Ok(Self { architecture, size, mean, std })
    }
}
