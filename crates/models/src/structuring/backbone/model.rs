//! A loaded backbone of any supported architecture.

use anyhow::{Result, bail};
use tch::{Device, Kind, Tensor};

use super::conv::ConvStyle;
use super::input::{BackboneInput, SLOWFAST};
use super::{efficientnet, resnet, slowfast};
use crate::structuring::parameters::ParameterLoader;

/// Name prefixes of the classifier tensors, which are not loaded.
const CLASSIFIER_PREFIXES: [&str; 3] = ["fc.", "classifier.", "blocks.6.proj."];

enum BackboneArchitecture {
    ResNet(resnet::ResNet),
    EfficientNet(efficientnet::EfficientNet),
    SlowFast(slowfast::SlowFast),
}

/// A backbone without its classifier.
pub struct Backbone {
    /// Input size and normalization.
    pub input: BackboneInput,
    architecture: BackboneArchitecture,
    /// Per-channel normalization: `pixel * scale + shift`.
    scale: Tensor,
    shift: Tensor,
    device: Device,
    precision: Kind,
}

impl Backbone {
    pub(super) fn load(mut parameters: ParameterLoader, input: &BackboneInput) -> Result<Self> {
        let architecture = match &input.architecture[..] {
            SLOWFAST => BackboneArchitecture::SlowFast(slowfast::SlowFast::load(&mut parameters)?),
            name if name.contains("efficientnet") => {
                let style = if name.starts_with("tf_") { ConvStyle::TENSORFLOW } else { ConvStyle::PYTORCH };
                BackboneArchitecture::EfficientNet(efficientnet::EfficientNet::load(&mut parameters, style)?)
            }
            _ => BackboneArchitecture::ResNet(resnet::ResNet::load(&mut parameters)?),
        };
        let is_ignored = |name: &str| {
            name.ends_with("num_batches_tracked") || CLASSIFIER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        if let Some(unused_name) = parameters.remaining_names().filter(|name| !is_ignored(name)).min() {
            bail!("tensor `{unused_name}` is not used by architecture {}", input.architecture);
        }
        let [mean, std] = [input.mean, input.std].map(|values| Tensor::from_slice(&values).to(parameters.device()));
        let (scale, shift) = ((&std * 255).reciprocal(), -mean / std);
        Ok(Self {
            input: input.clone(),
            architecture,
            scale,
            shift,
            device: parameters.device(),
            precision: parameters.precision(),
        })
    }

    /// Length of a feature vector.
    pub fn feature_dim(&self) -> i64 {
        match &self.architecture {
            BackboneArchitecture::ResNet(model) => model.feature_dim,
            BackboneArchitecture::EfficientNet(model) => model.feature_dim(),
            BackboneArchitecture::SlowFast(model) => model.feature_dim,
        }
    }

    /// Computes one f32 feature vector per sample of `pixels`, from [`BackboneInput::create_pixel_tensor`].
    pub fn compute_features(&self, pixels: &Tensor) -> Result<Tensor> {
        let normalized = self.shift.addcmul(&pixels.to(self.device).to_kind(Kind::Float), &self.scale);
        // Permutes without copying: convolutions are fastest in the channels-last memory format.
        let input = normalized.to_kind(self.precision).movedim(-1, 1);
        let feature_maps = match &self.architecture {
            BackboneArchitecture::ResNet(model) => model.forward(&input.squeeze_dim(2))?,
            BackboneArchitecture::EfficientNet(model) => model.forward(&input.squeeze_dim(2))?,
            BackboneArchitecture::SlowFast(model) => return model.forward(&input),
        };
        Ok(feature_maps.mean_dim([2, 3].as_slice(), false, Kind::Float))
    }
}
