//! pytorchvideo's SlowFast. Depth and kernel sizes are inferred from the weights.

use anyhow::{Result, ensure};
use tch::{Kind, Tensor};

use super::conv::{ConvStyle, FusedConv, ResidualBlock};
use crate::structuring::parameters::ParameterLoader;

/// Frame rate of the fast pathway divided by that of the slow pathway.
const ALPHA: i64 = 4;
/// Pooling window of the pretrained head: the size of the final feature maps of a 224-pixel clip.
const POOL_KERNEL_SIZE: i64 = 7;

struct SlowFastStage {
    /// The slow pathway, then the fast one.
    pathways: [Vec<ResidualBlock>; 2],
    /// Lateral connection from the fast pathway to the slow one, applied before the stage.
    fusion: FusedConv,
}

pub struct SlowFast {
    stems: [FusedConv; 2],
    stages: Vec<SlowFastStage>,
    pub feature_dim: i64,
}

fn load_conv(
    parameters: &mut ParameterLoader,
    prefix: &str,
    name: &str,
    norm: &str,
    stride: [i64; 3],
) -> Result<FusedConv> {
    FusedConv::load(
        parameters,
        &format!("{prefix}.{name}"),
        Some(&format!("{prefix}.{norm}")),
        &stride,
        ConvStyle::PYTORCH,
    )
}

fn load_pathway(
    parameters: &mut ParameterLoader,
    stage_index: usize,
    pathway_index: usize,
) -> Result<Vec<ResidualBlock>> {
    let mut blocks = Vec::new();
    loop {
        let prefix = format!("blocks.{stage_index}.multipathway_blocks.{pathway_index}.res_blocks.{}", blocks.len());
        if !parameters.contains(&format!("{prefix}.branch2.conv_a.weight")) {
            ensure!(!blocks.is_empty(), "missing tensor `{prefix}.branch2.conv_a.weight`");
            return Ok(blocks);
        }
        let stride = if stage_index > 1 && blocks.is_empty() { [1, 2, 2] } else { [1; 3] };
        let convs = vec![
            load_conv(parameters, &prefix, "branch2.conv_a", "branch2.norm_a", [1; 3])?,
            load_conv(parameters, &prefix, "branch2.conv_b", "branch2.norm_b", stride)?,
            load_conv(parameters, &prefix, "branch2.conv_c", "branch2.norm_c", [1; 3])?,
        ];
        let has_projection = parameters.contains(&format!("{prefix}.branch1_conv.weight"));
        let shortcut = has_projection
            .then(|| load_conv(parameters, &prefix, "branch1_conv", "branch1_norm", stride))
            .transpose()?;
        blocks.push(ResidualBlock { convs, shortcut });
    }
}

impl SlowFast {
    pub fn load(parameters: &mut ParameterLoader) -> Result<Self> {
        let mut load_stem = |pathway| {
            load_conv(parameters, &format!("blocks.0.multipathway_blocks.{pathway}"), "conv", "norm", [1, 2, 2])
        };
        let stems = [load_stem(0)?, load_stem(1)?];
        let load_stage = |stage: usize| {
            let prefix = format!("blocks.{}.multipathway_fusion", stage - 1);
            let fusion = load_conv(parameters, &prefix, "conv_fast_to_slow", "norm", [ALPHA, 1, 1])?;
            Ok(SlowFastStage {
                pathways: [load_pathway(parameters, stage, 0)?, load_pathway(parameters, stage, 1)?],
                fusion,
            })
        };
        let stages = (1..=4).map(load_stage).collect::<Result<Vec<_>>>()?;
        let feature_dim = stages[3].pathways.iter().map(|blocks| blocks[0].output_channel_count()).sum();
        Ok(Self { stems, stages, feature_dim })
    }

    /// Maps `clips`, of shape `[clip, 3, frame, row, column]`, to the input of the pretrained head's projection.
    pub fn forward(&self, clips: &Tensor) -> Result<Tensor> {
        let frame_count = clips.size()[2];
        let slow_frame_indices =
            Tensor::linspace(0, frame_count - 1, frame_count / ALPHA, (Kind::Float, clips.device()))
                .to_kind(Kind::Int64);
        let forward_stem = |pathway: usize, clips: &Tensor| {
            let feature_maps = self.stems[pathway].forward(clips)?.relu_();
            anyhow::Ok(feature_maps.max_pool3d([1, 3, 3], [1, 2, 2], [0, 1, 1], [1, 1, 1], false))
        };
        let (mut slow, mut fast) =
            (forward_stem(0, &clips.index_select(2, &slow_frame_indices))?, forward_stem(1, clips)?);
        for SlowFastStage { pathways, fusion } in &self.stages {
            slow = Tensor::f_cat(&[slow, fusion.forward(&fast)?.relu_()], 1)?;
            slow = pathways[0].iter().try_fold(slow, |feature_maps, block| block.forward(feature_maps))?;
            fast = pathways[1].iter().try_fold(fast, |feature_maps, block| block.forward(feature_maps))?;
        }
        let pooled = [slow, fast].map(|feature_maps| {
            let kernel_size = feature_maps.size()[3].min(POOL_KERNEL_SIZE);
            let feature_maps = feature_maps.mean_dim(2, false, Kind::Float).avg_pool2d(
                [kernel_size, kernel_size],
                [1, 1],
                [0, 0],
                false,
                true,
                None,
            );
            feature_maps.mean_dim([2, 3].as_slice(), false, None)
        });
        Ok(Tensor::cat(&pooled, 1))
    }
}
