//! SigLIP's text encoder, with a disk cache of embeddings so that most runs never load it.

use std::thread;

use anyhow::{Result, bail};
use tch::{Device, Tensor};

use super::tokens::tokenize_texts;
use super::{SiglipConfig, TowerConfig, hash_model, normalize_rows, open_weights};
use crate::device::{Placement, SharedModel};
use crate::files::get_or_compute_cached;
use crate::layers::{AttentionOptions, LayerNormalization, Linear};
use crate::transformer::{SIGLIP, TransformerBlock};
use crate::weights::{SafetensorsFile, WeightScope};

/// Returns a unit vector for each prompt. The encoder is loaded only for prompts that are not in the disk cache.
pub fn embed_texts_cached(model: &str, prompts: &[String], device: Device) -> Result<Vec<Vec<f32>>> {
    let (model_hash, placement) = (hash_model(model)?, Placement::fastest(device));
    let format_key = |prompt: &str| format!("{model_hash} {:?} {prompt}", placement.precision);
    let read_cached = |prompt: &String| {
        let bytes = get_or_compute_cached("prompts", &format_key(prompt), || bail!("cache miss")).ok()?;
        Some(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    };
    let mut vectors: Vec<Option<Vec<f32>>> = prompts.iter().map(read_cached).collect();
    let uncached = prompts.iter().map(String::as_str).zip(&mut vectors).filter(|(_, vector)| vector.is_none());
    let (texts, slots): (Vec<_>, Vec<_>) = uncached.unzip();
    for ((text, slot), vector) in texts.iter().zip(slots).zip(embed_texts(model, &texts, placement)?) {
        get_or_compute_cached("prompts", &format_key(text), || {
            Ok(vector.iter().flat_map(|value| value.to_le_bytes()).collect())
        })?;
        *slot = Some(vector);
    }
    Ok(vectors.into_iter().flatten().collect())
}

/// Loads the text encoder of `model`, a hub name or a directory, and returns a unit vector for each text.
///
/// Texts are distributed across cores but never batched, so that a vector does not depend on the other texts.
pub fn embed_texts(model: &str, texts: &[&str], placement: Placement) -> Result<Vec<Vec<f32>>> {
    if texts.is_empty() {
        return Ok(Vec::new());
    }
    let config = SiglipConfig::load(model)?.text_config;
    let (ids, encoder) = thread::scope(|threads| {
        let ids = threads.spawn(|| tokenize_texts(model, texts, config.max_position_embeddings as usize));
        let encoder = tch::no_grad(|| TextEncoder::load(model, config.clone(), placement));
        (join_thread(ids), encoder)
    });
    let (ids, encoder) = (ids?, SharedModel::new(encoder?));
    let embed_chunk = |chunk: &[Vec<i64>]| {
        tch::set_num_threads(1);
        tch::no_grad(|| chunk.iter().map(|ids| encoder.embed_tokens(ids)).collect::<Result<Vec<_>>>())
    };
    let chunks = ids.chunks(ids.len().div_ceil(thread::available_parallelism()?.get()));
    thread::scope(|threads| {
        let handles: Vec<_> = chunks.map(|chunk| threads.spawn(|| embed_chunk(chunk))).collect();
        Ok(handles.into_iter().map(join_thread).collect::<Result<Vec<_>>>()?.concat())
    })
}

fn join_thread<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

struct TextEncoder {
    config: TowerConfig,
    /// Stays mapped: a prompt needs only a few rows of the token embedding, which is half of the file.
    weights: SafetensorsFile,
    placement: Placement,
    position_embedding: Tensor,
    blocks: Vec<TransformerBlock>,
    norm: LayerNormalization,
    head: Linear,
}

impl TextEncoder {
    fn load(model: &str, config: TowerConfig, placement: Placement) -> Result<Self> {
        let weights = open_weights(model)?;
        let (scope, block_config) =
            (WeightScope::new(&weights, placement).with_prefix("text_model"), config.block_config());
        Ok(Self {
            position_embedding: scope.load_tensor(
                "embeddings.position_embedding.weight",
                &[config.max_position_embeddings, block_config.width],
            )?,
            blocks: TransformerBlock::load_all(
                &scope.with_prefix("encoder.layers"),
                config.num_hidden_layers,
                block_config,
                &SIGLIP,
            )?,
            norm: LayerNormalization::load(
                &scope.with_prefix("final_layer_norm"),
                block_config.width,
                block_config.epsilon,
            )?,
            head: Linear::load(&scope.with_prefix("head"), block_config.width, block_config.width)?,
            config,
            weights,
            placement,
        })
    }

    fn embed_tokens(&self, ids: &[i64]) -> Result<Vec<f32>> {
        let (scope, table_shape) =
            (WeightScope::new(&self.weights, self.placement), [self.config.vocab_size, self.config.hidden_size]);
        let select_rows = |table: &Tensor| table.f_index_select(0, &Tensor::from_slice(ids));
        let tokens = scope.map_tensor("text_model.embeddings.token_embedding.weight", &table_shape, select_rows)??;
        let x = tokens.to_device(self.placement.device).to_kind(self.placement.kind()) + &self.position_embedding;
        let x = TransformerBlock::forward_all(&self.blocks, x.unsqueeze(0), AttentionOptions::default());
        Ok(normalize_rows(&self.head.forward(&self.norm.forward(&x.select(1, -1))))?.remove(0))
    }
}
