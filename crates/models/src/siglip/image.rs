//! SigLIP's image encoder.

use anyhow::{Result, ensure};
use tch::Tensor;

use super::{SiglipConfig, normalize_rows, open_weights};
use crate::device::Placement;
use crate::layers::{AttentionOptions, KeyValues, LayerNormalization, Linear, concat_on_device};
use crate::transformer::{BlockConfig, FeedForward, SIGLIP, TransformerBlock};
use crate::weights::{WeightScope, WeightSource};
use adscope_media::RgbImage;

/// Rounds up to one of a few sizes, so that a GPU reuses its choice of kernels and its memory blocks.
fn round_up_batch_size(image_count: usize) -> usize {
    image_count.next_power_of_two().min(image_count.next_multiple_of(16))
}

/// Embeds square images as unit vectors.
pub struct ImageEncoder {
    image_size: i64,
    patch_size: i64,
    placement: Placement,
    patch_embedding: Linear,
    position_embedding: Tensor,
    blocks: Vec<TransformerBlock>,
    norm: LayerNormalization,
    pooling: AttentionPooling,
}

impl ImageEncoder {
    /// Loads `model`, a hub name or a directory.
    pub fn load(model: &str, placement: Placement) -> Result<Self> {
        Self::new(&SiglipConfig::load(model)?, &open_weights(model)?, placement)
    }

    /// Builds the encoder from the weights in `source`.
    pub fn new(config: &SiglipConfig, source: &dyn WeightSource, placement: Placement) -> Result<Self> {
        let (tower, scope) = (&config.vision_config, WeightScope::new(source, placement).with_prefix("vision_model"));
        let (block_config, image_size, patch_size) = (tower.block_config(), tower.image_size, tower.patch_size);
        let patch_scope = scope.with_prefix("embeddings.patch_embedding");
        let patch_bias = patch_scope.load_tensor("bias", &[block_config.width])?;
        Ok(Self {
            image_size,
            patch_size,
            placement,
            patch_embedding: Linear::load_high_precision(
                &patch_scope,
                &[block_config.width, 3, patch_size, patch_size],
                patch_bias,
            )?,
            position_embedding: scope.load_tensor(
                "embeddings.position_embedding.weight",
                &[(image_size / patch_size).pow(2), block_config.width],
            )?,
            blocks: TransformerBlock::load_all(
                &scope.with_prefix("encoder.layers"),
                tower.num_hidden_layers,
                block_config,
                &SIGLIP,
            )?,
            norm: LayerNormalization::load(
                &scope.with_prefix("post_layernorm"),
                block_config.width,
                block_config.epsilon,
            )?,
            pooling: AttentionPooling::load(&scope.with_prefix("head"), block_config)?,
        })
    }

    /// The width and height of input images, in pixels.
    pub fn image_size(&self) -> usize {
        self.image_size as usize
    }

    /// Returns a unit vector for each image.
    pub fn embed_images(&self, images: &[&RgbImage]) -> Result<Vec<Vec<f32>>> {
        let size = self.image_size();
        ensure!(
            images.iter().all(|image| (image.width, image.height) == (size, size)),
            "SigLIP requires {size}x{size} images"
        );
        let mut bytes: Vec<_> = images.iter().map(|image| image.rgb.as_slice()).collect();
        bytes.resize(round_up_batch_size(images.len()), &[]);
        let pixels = concat_on_device(&bytes, size * size * 3, self.placement.device).view([
            -1,
            self.image_size,
            self.image_size,
            3,
        ]);
        // A convolution whose stride equals its kernel size is a linear layer on patches.
        let patches = pixels
            .unfold(1, self.patch_size, self.patch_size)
            .unfold(2, self.patch_size, self.patch_size)
            .flatten(3, 5)
            .flatten(1, 2);
        let x = self.patch_embedding.forward(&(patches.to_kind(self.placement.kind()) / 127.5 - 1.0))
            + &self.position_embedding;
        let x = TransformerBlock::forward_all(&self.blocks, x, AttentionOptions::default());
        normalize_rows(&self.pooling.forward(&x, &self.norm).narrow(0, 0, images.len() as i64))
    }
}

/// Attention from one learned query to all patches.
struct AttentionPooling {
    query: Tensor,
    key: Linear,
    value: Linear,
    output: Linear,
    feed_forward: FeedForward,
    head_count: i64,
}

impl AttentionPooling {
    fn load(scope: &WeightScope, config: BlockConfig) -> Result<Self> {
        let width = config.width;
        // The three projections are stored as one matrix.
        let load_projection = |index: i64| {
            let load_slice = |name: &str, shape: &[i64]| {
                let stacked_shape = [&[3 * width], &shape[1..]].concat();
                scope.map_tensor(&format!("attention.in_proj_{name}"), &stacked_shape, |stacked| {
                    stacked.narrow(0, index * width, width).copy()
                })
            };
            Linear::load(&WeightScope::new(&load_slice, scope.placement), width, width)
        };
        Ok(Self {
            query: load_projection(0)?.forward(&scope.load_tensor("probe", &[1, 1, width])?),
            key: load_projection(1)?,
            value: load_projection(2)?,
            output: Linear::load(&scope.with_prefix("attention.out_proj"), width, width)?,
            feed_forward: FeedForward::load(scope, ["mlp.fc1", "mlp.fc2", "layernorm"], config, &SIGLIP)?,
            head_count: config.head_count,
        })
    }

    fn forward(&self, x: &Tensor, norm: &LayerNormalization) -> Tensor {
        let patches = self.key.prepare_input(x, Some(norm));
        let keys = KeyValues::new(
            &self.key.forward_prepared(&patches),
            &self.value.forward_prepared(&patches),
            self.head_count,
            false,
        );
        let pooled = keys.attend(&self.query.repeat([x.size()[0], 1, 1]), AttentionOptions::default());
        self.feed_forward.forward(&self.output.forward(&pooled), 0.0).squeeze_dim(1)
    }
}
