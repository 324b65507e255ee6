//! Runs a decoder block for continuous batching: each row of a batch is a slot with its own position.
//!
//! The caches are allocated once and every attention call spans their whole capacity, so tensor shapes do not change as
//! sequences grow. Projections are fused because decoding is bound by kernel launches, not by arithmetic.

use anyhow::{Context, Result, bail};
use tch::Tensor;

use super::{Attention, TransformerBlock};
use crate::layers::{AttentionOptions, KeyValues, Linear, split_heads};

/// Where the `[rows, columns]` input tokens of one step belong. Row `i` is slot `i`.
pub struct SlotPositions {
    /// `slot * capacity + position` for each token, flattened.
    pub cache_rows: Tensor,
    /// The additive self-attention mask, `[rows, 1, columns, capacity]`. No row may be fully masked.
    pub mask: Tensor,
}

/// One decoder block's keys and values for a fixed number of slots.
pub struct SlotKvCache<'a> {
    block: &'a TransformerBlock,
    cross_attention: &'a Attention,
    /// The self-attention query, key and value projections.
    qkv_projection: Linear,
    /// The cross-attention key and value projections.
    cross_kv_projection: Linear,
    /// `[slots, capacity, 2 * width]`: each position's key, then its value.
    self_cache: Tensor,
    /// `[slots, encoder positions, 2 * width]`.
    cross_cache: Tensor,
    width: i64,
}

impl<'a> SlotKvCache<'a> {
    /// Allocates `slot_count` slots of `capacity` tokens that attend to `encoder_length` encoder positions.
    pub fn new(block: &'a TransformerBlock, slot_count: i64, capacity: i64, encoder_length: i64) -> Result<Self> {
        let cross_attention = block.cross_attention.as_ref().context("the block has no cross-attention")?;
        let Attention { query, key, value, .. } = &block.attention;
        let (weight, bias) = concat_parameters(&[query, key, value])?;
        let (cross_weight, cross_bias) = concat_parameters(&[&cross_attention.key, &cross_attention.value])?;
        let width = weight.size()[1];
        // Zeros, because a mask does not cancel a NaN in uninitialized memory.
        let allocate = |length| Tensor::f_zeros([slot_count, length, 2 * width], (weight.kind(), weight.device()));
        Ok(Self {
            block,
            cross_attention,
            self_cache: allocate(capacity)?,
            cross_cache: allocate(encoder_length)?,
            qkv_projection: Linear::Torch(weight, Some(bias)),
            cross_kv_projection: Linear::Torch(cross_weight, Some(cross_bias)),
            width,
        })
    }

    /// Starts a new sequence in each of `slot_indices`, attending to the corresponding row of `encoded`.
    pub fn reset_slots(&mut self, slot_indices: &Tensor, encoded: &Tensor) {
        // The previous sequence may have left NaNs at positions that the mask hides.
        let _ = self.self_cache.index_fill_(0, slot_indices, 0.0);
        let _ = self.cross_cache.index_copy_(0, slot_indices, &self.cross_kv_projection.forward(encoded));
    }

    /// Runs the block on `x`, `[rows, columns, width]`, and caches the keys and values of its tokens.
    pub fn decode_tokens(&mut self, x: &Tensor, positions: &SlotPositions) -> Tensor {
        let (attention, cross_attention, width) = (&self.block.attention, self.cross_attention, self.width);
        let view_key_values = |cache: &Tensor| {
            let rows = cache.narrow(0, 0, x.size()[0]);
            let [keys, values] =
                [0, width].map(|start| split_heads(&rows.narrow(2, start, width), attention.head_count));
            KeyValues::Torch(keys, values)
        };
        let attended = attention.residual.forward_sublayer(x, 0.0, &self.qkv_projection, |input| {
            let projected = self.qkv_projection.forward_prepared(input);
            let key_values = projected.flatten(0, 1).narrow(1, width, 2 * width);
            let _ = self.self_cache.view([-1, 2 * width]).index_copy_(0, &positions.cache_rows, &key_values);
            let options = AttentionOptions { mask: Some(&positions.mask), ..AttentionOptions::default() };
            view_key_values(&self.self_cache).attend(&projected.narrow(2, 0, width), options)
        });
        let attended = cross_attention.residual.forward_sublayer(&attended, 0.0, &cross_attention.query, |input| {
            let queries = cross_attention.query.forward_prepared(input);
            view_key_values(&self.cross_cache).attend(&queries, AttentionOptions::default())
        });
        self.block.feed_forward.forward(&attended, 0.0)
    }
}

/// Returns the weight and bias of one layer whose output is the concatenated outputs of `layers`.
fn concat_parameters(layers: &[&Linear]) -> Result<(Tensor, Tensor)> {
    let (mut weights, mut biases) = (Vec::new(), Vec::new());
    for layer in layers {
        let Linear::Torch(weight, bias) = layer else { bail!("batched decoding does not support int8 weights") };
        weights.push(weight);
        biases.push(bias.as_ref().map_or_else(|| weight.select(1, 0).zeros_like(), Tensor::shallow_clone));
    }
    Ok((Tensor::f_cat(&weights, 0)?, Tensor::f_cat(&biases, 0)?))
}
