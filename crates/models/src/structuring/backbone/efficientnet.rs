//! timm's EfficientNets (B0 to B8), including the TensorFlow ports. Depth and width are inferred from the weights.

use anyhow::Result;
use tch::Tensor;

use super::conv::{ConvStyle, FusedConv};
use crate::structuring::parameters::ParameterLoader;

const STAGE_STRIDES: [i64; 7] = [1, 2, 2, 2, 1, 2, 1];

struct MbConvBlock {
    expand: Option<FusedConv>,
    depthwise: FusedConv,
    squeeze: FusedConv,
    excite: FusedConv,
    project: FusedConv,
}

impl MbConvBlock {
    fn load(parameters: &mut ParameterLoader, name: &str, stride: i64, style: ConvStyle) -> Result<Self> {
        let has_expansion = parameters.contains(&format!("{name}.conv_pwl.weight"));
        let mut load_conv = |conv: &str, norm: Option<&str>, stride| {
            let norm = norm.map(|norm| format!("{name}.{norm}"));
            FusedConv::load(parameters, &format!("{name}.{conv}"), norm.as_deref(), &[stride, stride], style)
        };
        Ok(Self {
            expand: has_expansion.then(|| load_conv("conv_pw", Some("bn1"), 1)).transpose()?,
            depthwise: load_conv("conv_dw", Some(if has_expansion { "bn2" } else { "bn1" }), stride)?,
            squeeze: load_conv("se.conv_reduce", None, 1)?,
            excite: load_conv("se.conv_expand", None, 1)?,
            project: if has_expansion {
                load_conv("conv_pwl", Some("bn3"), 1)
            } else {
                load_conv("conv_pw", Some("bn2"), 1)
            }?,
        })
    }

    fn forward(&self, input: Tensor) -> Result<Tensor> {
        let expanded = match &self.expand {
            Some(expand) => expand.forward(&input)?.silu_(),
            None => input.shallow_clone(),
        };
        let feature_maps = self.depthwise.forward(&expanded)?.silu_();
        let gates =
            self.excite.forward(&self.squeeze.forward(&feature_maps.adaptive_avg_pool2d([1, 1]))?.silu_())?.sigmoid_();
        let output = self.project.forward(&feature_maps.f_mul(&gates)?)?;
        Ok(if output.size() == input.size() { output + input } else { output })
    }
}

pub struct EfficientNet {
    stem: FusedConv,
    blocks: Vec<MbConvBlock>,
    head: FusedConv,
}

impl EfficientNet {
    pub fn load(parameters: &mut ParameterLoader, style: ConvStyle) -> Result<Self> {
        let stem = FusedConv::load(parameters, "conv_stem", Some("bn1"), &[2, 2], style)?;
        let mut blocks = Vec::new();
        for (stage, stride) in STAGE_STRIDES.into_iter().enumerate() {
            for block_index in 0.. {
                let name = format!("blocks.{stage}.{block_index}");
                if !parameters.contains(&format!("{name}.conv_dw.weight")) {
                    break;
                }
                blocks.push(MbConvBlock::load(parameters, &name, if block_index == 0 { stride } else { 1 }, style)?);
            }
        }
        Ok(Self { stem, blocks, head: FusedConv::load(parameters, "conv_head", Some("bn2"), &[1, 1], style)? })
    }

    pub fn feature_dim(&self) -> i64 {
        self.head.output_channel_count()
    }

    /// Computes the final feature maps of `images`.
    pub fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let feature_maps = self
            .blocks
            .iter()
            .try_fold(self.stem.forward(images)?.silu_(), |feature_maps, block| block.forward(feature_maps))?;
        Ok(self.head.forward(&feature_maps)?.silu_())
    }
}
