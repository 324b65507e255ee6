//! The transformer block shared by SigLIP, Whisper and BERT. Tensors are `[batch, length, width]`.

pub(crate) mod slot_cache;

use anyhow::Result;
use tch::Tensor;

use super::device::Precision;
pub use super::layers::AttentionOptions;
use super::layers::{Gelu, KeyValues, LayerNormalization, Linear, LinearInput, split_heads};
use super::weights::WeightScope;

/// The dimensions of a block.
#[derive(Clone, Copy, Debug)]
pub struct BlockConfig {
    /// The embedding width.
    pub width: i64,
    /// The number of attention heads.
    pub head_count: i64,
    /// The inner width of the feed-forward layer.
    pub hidden_width: i64,
    /// The layer norms' epsilon.
    pub epsilon: f64,
}

/// The weight names and layer arrangement of a block in one model family.
pub struct BlockArchitecture {
    /// The query, key, value and output projections, and the norm.
    attention_names: [&'static str; 5],
    /// The corresponding names for cross-attention.
    cross_attention_names: Option<[&'static str; 5]>,
    /// The up projection, the down projection and the norm.
    feed_forward_names: [&'static str; 3],
    norm_first: bool,
    has_key_bias: bool,
    gelu: Gelu,
}

/// Both towers of SigLIP.
pub const SIGLIP: BlockArchitecture = BlockArchitecture {
    attention_names: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj", "layer_norm1"],
    cross_attention_names: None,
    feed_forward_names: ["mlp.fc1", "mlp.fc2", "layer_norm2"],
    norm_first: true,
    has_key_bias: true,
    gelu: Gelu::Tanh,
};

/// Whisper's encoder.
pub const WHISPER_ENCODER: BlockArchitecture = BlockArchitecture {
    attention_names: [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.out_proj",
        "self_attn_layer_norm",
    ],
    feed_forward_names: ["fc1", "fc2", "final_layer_norm"],
    has_key_bias: false,
    gelu: Gelu::Exact,
    ..SIGLIP
};

/// Whisper's decoder.
pub const WHISPER_DECODER: BlockArchitecture = BlockArchitecture {
    cross_attention_names: Some([
        "encoder_attn.q_proj",
        "encoder_attn.k_proj",
        "encoder_attn.v_proj",
        "encoder_attn.out_proj",
        "encoder_attn_layer_norm",
    ]),
    ..WHISPER_ENCODER
};

/// BERT.
pub const BERT: BlockArchitecture = BlockArchitecture {
    attention_names: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
    ],
    feed_forward_names: ["intermediate.dense", "output.dense", "output.LayerNorm"],
    norm_first: false,
    gelu: Gelu::Exact,
    ..SIGLIP
};

/// The end of a sublayer: an output projection and a residual sum, with pre- or post-normalization.
struct ResidualConnection {
    output: Linear,
    norm: LayerNormalization,
    norm_first: bool,
}

impl ResidualConnection {
    fn load(
        scope: &WeightScope,
        [output, norm]: [&str; 2],
        input_width: i64,
        config: BlockConfig,
        architecture: &BlockArchitecture,
    ) -> Result<Self> {
        Ok(Self {
            output: Linear::load(&scope.with_prefix(output), input_width, config.width)?,
            norm: LayerNormalization::load(&scope.with_prefix(norm), config.width, config.epsilon)?,
            norm_first: architecture.norm_first,
        })
    }

    /// Runs `sublayer` on the input, prepared for `input_projection` and any layer of the same variant and width.
    fn forward_sublayer(
        &self,
        x: &Tensor,
        dropout: f64,
        input_projection: &Linear,
        sublayer: impl FnOnce(&LinearInput) -> Tensor,
    ) -> Tensor {
        let sum = self.output.forward_residual(
            x,
            &sublayer(&input_projection.prepare_input(x, self.norm_first.then_some(&self.norm))),
            dropout,
        );
        if self.norm_first { sum } else { self.norm.forward(&sum) }
    }
}

struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    residual: ResidualConnection,
    head_count: i64,
    use_packed_keys: bool,
}

impl Attention {
    fn load(
        scope: &WeightScope,
        [query, key, value, output, norm]: [&str; 5],
        config: BlockConfig,
        architecture: &BlockArchitecture,
    ) -> Result<Self> {
        let width = config.width;
        let key_bias =
            architecture.has_key_bias.then(|| scope.with_prefix(key).load_tensor("bias", &[width])).transpose()?;
        Ok(Self {
            query: Linear::load(&scope.with_prefix(query), width, width)?,
            key: Linear::load_with_bias(&scope.with_prefix(key), &[width, width], key_bias)?,
            value: Linear::load(&scope.with_prefix(value), width, width)?,
            residual: ResidualConnection::load(scope, [output, norm], width, config, architecture)?,
            head_count: config.head_count,
            use_packed_keys: scope.placement.precision == Precision::Int8,
        })
    }

    fn project_key_values(&self, x: &LinearInput, options: AttentionOptions) -> KeyValues {
        let unmasked = options.mask.is_none() && !options.is_causal;
        KeyValues::new(
            &self.key.forward_prepared(x),
            &self.value.forward_prepared(x),
            self.head_count,
            self.use_packed_keys && unmasked,
        )
    }
}

/// The feed-forward sublayer.
pub struct FeedForward {
    up_projection: Linear,
    gelu: Gelu,
    residual: ResidualConnection,
}

impl FeedForward {
    /// Loads the up projection, the down projection and the norm with these weight names.
    pub fn load(
        scope: &WeightScope,
        [up_projection, down_projection, norm]: [&str; 3],
        config: BlockConfig,
        architecture: &BlockArchitecture,
    ) -> Result<Self> {
        Ok(Self {
            up_projection: Linear::load(&scope.with_prefix(up_projection), config.width, config.hidden_width)?,
            gelu: architecture.gelu,
            residual: ResidualConnection::load(
                scope,
                [down_projection, norm],
                config.hidden_width,
                config,
                architecture,
            )?,
        })
    }

    /// Applies the sublayer, including its residual connection.
    pub fn forward(&self, x: &Tensor, dropout: f64) -> Tensor {
        self.residual
            .forward_sublayer(x, dropout, &self.up_projection, |x| self.up_projection.forward_gelu(x, self.gelu))
    }
}

/// Self-attention, optional cross-attention, and a feed-forward sublayer.
pub struct TransformerBlock {
    attention: Attention,
    cross_attention: Option<Attention>,
    feed_forward: FeedForward,
}

/// The keys and values that a decoder block caches between tokens.
pub struct KvCache {
    /// Keys and values, `[2, batch, head_count, capacity, head_width]`.
    self_attention: Tensor,
    length: i64,
    cross_attention: Option<KeyValues>,
}

impl KvCache {
    /// Discards the self-attention entries.
    pub fn clear(&mut self) {
        self.length = 0;
    }
}

impl TransformerBlock {
    /// Loads `block_count` blocks, numbered from 0 below `scope`.
    pub fn load_all(
        scope: &WeightScope,
        block_count: i64,
        config: BlockConfig,
        architecture: &BlockArchitecture,
    ) -> Result<Vec<Self>> {
        let load = |scope: WeightScope| {
            let attention = |names| Attention::load(&scope, names, config, architecture);
            Ok(Self {
                attention: attention(architecture.attention_names)?,
                cross_attention: architecture.cross_attention_names.map(attention).transpose()?,
                feed_forward: FeedForward::load(&scope, architecture.feed_forward_names, config, architecture)?,
            })
        };
        (0..block_count).map(|index| load(scope.with_prefix(index))).collect()
    }

    /// Runs whole sequences through `blocks`.
    pub fn forward_all(blocks: &[Self], x: Tensor, options: AttentionOptions) -> Tensor {
        blocks.iter().fold(x, |x, Self { attention, feed_forward, .. }| {
            let attend = |x: &LinearInput| {
                attention.project_key_values(x, options).attend(&attention.query.forward_prepared(x), options)
            };
            let attended = attention.residual.forward_sublayer(&x, options.dropout, &attention.query, attend);
            feed_forward.forward(&attended, options.dropout)
        })
    }

    /// Allocates a cache for `capacity` tokens and projects `encoded` for cross-attention.
    pub fn create_kv_cache(&self, encoded: &Tensor, capacity: i64) -> KvCache {
        let (size, head_count) = (encoded.size(), self.attention.head_count);
        KvCache {
            self_attention: Tensor::empty(
                [2, size[0], head_count, capacity, size[2] / head_count],
                (encoded.kind(), encoded.device()),
            ),
            length: 0,
            cross_attention: self.cross_attention.as_ref().map(|cross| {
                cross.project_key_values(&cross.key.prepare_input(encoded, None), AttentionOptions::default())
            }),
        }
    }

    /// Decodes the next token of each sequence.
    pub fn decode_step(&self, x: &Tensor, cache: &mut KvCache) -> Tensor {
        let Attention { query, key, value, residual, head_count, .. } = &self.attention;
        cache.length += 1;
        let mut x = residual.forward_sublayer(x, 0.0, query, |x| {
            let [keys, values] = [(0, key), (1, value)].map(|(half, projection)| {
                let cached = cache.self_attention.get(half).narrow(2, 0, cache.length);
                cached.narrow(2, -1, 1).copy_(&split_heads(&projection.forward_prepared(x), *head_count));
                cached
            });
            KeyValues::Torch(keys, values).attend(&query.forward_prepared(x), AttentionOptions::default())
        });
        if let (Some(cross), Some(encoder)) = (&self.cross_attention, &cache.cross_attention) {
            x = cross.residual.forward_sublayer(&x, 0.0, &cross.query, |x| {
                encoder.attend(&cross.query.forward_prepared(x), AttentionOptions::default())
            });
        }
        self.feed_forward.forward(&x, 0.0)
    }
}
