//! Whisper's encoder and decoder.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::config::{SpecialTokens, WhisperConfig, WhisperDimensions};
use super::logits::TimestampLogitsProcessor;
use super::mel::MelSpectrogram;
use crate::device::Placement;
use crate::files::ModelLocation;
use crate::layers::{AttentionOptions, Gelu, LayerNormalization, Linear};
use crate::transformer::{BlockArchitecture, BlockConfig, TransformerBlock, WHISPER_DECODER, WHISPER_ENCODER};
use crate::weights::{self, SafetensorsFile, WeightScope, WeightSource};

/// Length of the encoder output: one position per 20 ms.
pub const ENCODER_POSITION_COUNT: i64 = 1500;

/// Whisper's weights on one device.
pub struct Whisper {
    pub(super) special_tokens: SpecialTokens,
    pub(super) dimensions: WhisperDimensions,
    pub(super) placement: Placement,
    pub(super) logits_processor: TimestampLogitsProcessor,
    mel_spectrogram: MelSpectrogram,
    /// Each layer with its stride.
    convolutions: [(Linear, i64); 2],
    encoder: TransformerStack,
    decoder: TransformerStack,
    /// In float16, the precision of the published weights.
    token_embeddings: Tensor,
    output_projection: Linear,
}

struct TransformerStack {
    position_embeddings: Tensor,
    blocks: Vec<TransformerBlock>,
    final_norm: LayerNormalization,
}

impl TransformerStack {
    fn load(
        scope: &WeightScope,
        position_count: i64,
        layer_count: i64,
        config: BlockConfig,
        architecture: &BlockArchitecture,
    ) -> Result<Self> {
        Ok(Self {
            position_embeddings: scope.load_tensor("embed_positions.weight", &[position_count, config.width])?,
            blocks: TransformerBlock::load_all(&scope.with_prefix("layers"), layer_count, config, architecture)?,
            final_norm: LayerNormalization::load(&scope.with_prefix("layer_norm"), config.width, config.epsilon)?,
        })
    }
}

impl Whisper {
    /// Loads `model`, a hub name or a directory.
    pub fn load(model: &str, placement: Placement) -> Result<Self> {
        Self::new(
            &WhisperConfig::load(model)?,
            &SafetensorsFile::open(&ModelLocation(model).fetch_file(weights::WEIGHTS_FILE)?)?,
            placement,
        )
    }

    /// Builds the model of `config` with the weights in `source`.
    pub fn new(config: &WhisperConfig, source: &dyn WeightSource, placement: Placement) -> Result<Self> {
        let (dimensions, model) = (&config.dimensions, WeightScope::new(source, placement).with_prefix("model"));
        let (encoder, decoder, width) =
            (model.with_prefix("encoder"), model.with_prefix("decoder"), dimensions.d_model);
        let (conv1, conv2) = (encoder.with_prefix("conv1"), encoder.with_prefix("conv2"));
        let conv1 = Linear::load_high_precision(
            &conv1,
            &[width, dimensions.num_mel_bins, 3],
            conv1.load_tensor("bias", &[width])?,
        )?;
        let conv2 = Linear::load_with_bias(&conv2, &[width, width, 3], Some(conv2.load_tensor("bias", &[width])?))?;
        let build_block_config =
            |head_count, hidden_width| BlockConfig { width, head_count, hidden_width, epsilon: 1e-5 };
        let encoder_config = build_block_config(dimensions.encoder_attention_heads, dimensions.encoder_ffn_dim);
        let decoder_config = build_block_config(dimensions.decoder_attention_heads, dimensions.decoder_ffn_dim);
        let (embedding_scope, embedding_shape) = (decoder.with_prefix("embed_tokens"), [dimensions.vocab_size, width]);
        let to_half = |weight: &Tensor| weight.f_to_device_(placement.device, Kind::Half, false, true);
        Ok(Self {
            special_tokens: config.special_tokens.clone(),
            dimensions: dimensions.clone(),
            placement,
            logits_processor: TimestampLogitsProcessor::new(
                &config.special_tokens,
                dimensions.vocab_size,
                placement.device,
            ),
            mel_spectrogram: MelSpectrogram::new(dimensions.num_mel_bins, placement.device),
            convolutions: [(conv1, 1), (conv2, 2)],
            encoder: TransformerStack::load(
                &encoder,
                ENCODER_POSITION_COUNT,
                dimensions.encoder_layers,
                encoder_config,
                &WHISPER_ENCODER,
            )?,
            decoder: TransformerStack::load(
                &decoder,
                dimensions.max_target_positions,
                dimensions.decoder_layers,
                decoder_config,
                &WHISPER_DECODER,
            )?,
            token_embeddings: embedding_scope.map_tensor("weight", &embedding_shape, to_half)??,
            output_projection: Linear::load_with_bias(&embedding_scope, &embedding_shape, None)?,
        })
    }

    /// Returns `[windows, 1500, width]`. Each window has at most [`super::WINDOW_SAMPLE_COUNT`] samples.
    pub fn encode_windows(&self, windows: &[&[f32]]) -> Result<Tensor> {
        let log_mel = self.mel_spectrogram.compute_log_mel(windows)?.to_kind(self.placement.kind());
        // A convolution with kernel size 3 is a linear layer on each three adjacent frames.
        let x = self.convolutions.iter().fold(log_mel, |x, (layer, stride)| {
            let patches = x.constant_pad_nd([0, 0, 1, 1]).unfold(1, 3, *stride).flatten(2, 3);
            layer.forward_gelu(&layer.prepare_input(&patches, None), Gelu::Exact)
        });
        let TransformerStack { position_embeddings, blocks, final_norm } = &self.encoder;
        Ok(final_norm.forward(&TransformerBlock::forward_all(
            blocks,
            x + position_embeddings,
            AttentionOptions::default(),
        )))
    }

    /// Returns the decoder input `[tokens, width]` for the token IDs `tokens` at `positions`.
    pub(super) fn embed_tokens(&self, tokens: &Tensor, positions: &Tensor) -> Tensor {
        let embeddings = self.token_embeddings.index_select(0, tokens).to_kind(self.placement.kind());
        embeddings + self.decoder.position_embeddings.index_select(0, positions)
    }

    pub(super) fn decoder_blocks(&self) -> &[TransformerBlock] {
        &self.decoder.blocks
    }

    /// Returns `[rows, vocabulary]` float32 logits for the `[rows, 1, width]` output of the last decoder block.
    pub(super) fn compute_logits(&self, hidden_states: &Tensor) -> Tensor {
        let input = self.output_projection.prepare_input(hidden_states, Some(&self.decoder.final_norm));
        self.output_projection.forward_prepared(&input).squeeze_dim(1).to_kind(Kind::Float)
    }
}
