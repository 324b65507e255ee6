//! timm's ResNets. Depth, channel counts and groups are inferred from the weights.

use anyhow::{Context, Result};
use tch::Tensor;

use super::conv::{ConvStyle, FusedConv, ResidualBlock};
use crate::structuring::parameters::ParameterLoader;

pub struct ResNet {
    stem: FusedConv,
    blocks: Vec<ResidualBlock>,
    pub feature_dim: i64,
}

impl ResNet {
    pub fn load(parameters: &mut ParameterLoader) -> Result<Self> {
        let stem = FusedConv::load(parameters, "conv1", Some("bn1"), &[2, 2], ConvStyle::PYTORCH)?;
        let mut blocks = Vec::new();
        for layer in 1..=4 {
            for block_index in 0.. {
                let name = format!("layer{layer}.{block_index}");
                if !parameters.contains(&format!("{name}.conv1.weight")) {
                    break;
                }
                let stride = if layer > 1 && block_index == 0 { 2 } else { 1 };
                let is_bottleneck = parameters.contains(&format!("{name}.conv3.weight"));
                let strides = if is_bottleneck { vec![1, stride, 1] } else { vec![stride, 1] };
                let has_projection = parameters.contains(&format!("{name}.downsample.0.weight"));
                let mut load_conv = |conv: &str, norm: &str, stride| {
                    let (conv, norm) = (format!("{name}.{conv}"), format!("{name}.{norm}"));
                    FusedConv::load(parameters, &conv, Some(&norm), &[stride, stride], ConvStyle::PYTORCH)
                };
                let shortcut = has_projection.then(|| load_conv("downsample.0", "downsample.1", stride)).transpose()?;
                let convs = (1..).zip(strides).map(|(conv_index, stride)| {
                    load_conv(&format!("conv{conv_index}"), &format!("bn{conv_index}"), stride)
                });
                blocks.push(ResidualBlock { convs: convs.collect::<Result<_>>()?, shortcut });
            }
        }
        let feature_dim = blocks.last().context("missing tensor `layer1.0.conv1.weight`")?.output_channel_count();
        Ok(Self { stem, blocks, feature_dim })
    }

    /// Computes the final feature maps of `images`.
    pub fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let feature_maps = self.stem.forward(images)?.relu_().max_pool2d([3, 3], [2, 2], [1, 1], [1, 1], false);
        self.blocks.iter().try_fold(feature_maps, |feature_maps, block| block.forward(feature_maps))
    }
}
