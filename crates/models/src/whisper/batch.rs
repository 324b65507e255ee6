//! Continuous batching: decodes windows in a fixed set of slots, and refills a slot as soon as its window finishes.
//!
//! Each step is one decoder pass for all slots, whether a slot is detecting its language, processing its whole prompt
//! or generating a token. A window's tokens do not depend on the other slots, apart from floating-point rounding.
//! Batch sizes are powers of two and the key length is constant, so libraries that plan per shape see few shapes.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use tch::Tensor;

use super::model::{ENCODER_POSITION_COUNT, Whisper};
use super::sequence::{DecodingOptions, DecodingSequence, MAX_POSITION_COUNT};
use super::transcript::Transcript;
use crate::transformer::slot_cache::{SlotKvCache, SlotPositions};

/// Self-attention positions per slot. CUDA's fused attention copies a mask whose rows are not aligned.
const SLOT_CAPACITY: i64 = MAX_POSITION_COUNT.next_multiple_of(16) as i64;
/// Maximum number of windows that one step encodes. It bounds activation memory and the delay for the other slots.
const MAX_ENCODER_BATCH_SIZE: usize = 8;

/// Transcribes a stream of windows, each identified by a caller-defined key of type `K`.
pub struct WhisperBatch<'a, K> {
    model: &'a Whisper,
    options: &'a DecodingOptions,
    /// One per decoder block.
    kv_caches: Vec<SlotKvCache<'a>>,
    /// `[SLOT_CAPACITY, SLOT_CAPACITY]`: row `p` is the additive attention mask of a query at position `p`.
    causal_mask: Tensor,
    slots: Vec<Option<(K, DecodingSequence)>>,
    /// Submitted windows that have no slot yet.
    queue: VecDeque<(K, Vec<f32>)>,
}

impl<'a, K> WhisperBatch<'a, K> {
    /// Allocates the KV caches of `slot_count` slots. `model` must have a floating-point precision.
    pub fn new(model: &'a Whisper, options: &'a DecodingOptions, slot_count: usize) -> Result<Self> {
        ensure!(slot_count > 0, "slot_count must be at least 1");
        let allocate_cache = |block| SlotKvCache::new(block, slot_count as i64, SLOT_CAPACITY, ENCODER_POSITION_COUNT);
        let tensor_options = (model.placement.kind(), model.placement.device);
        Ok(Self {
            model,
            options,
            kv_caches: model.decoder_blocks().iter().map(allocate_cache).collect::<Result<_>>()?,
            causal_mask: Tensor::full([SLOT_CAPACITY; 2], f64::NEG_INFINITY, tensor_options).triu(1),
            slots: std::iter::repeat_with(|| None).take(slot_count).collect(),
            queue: VecDeque::new(),
        })
    }

    /// Queues a window of at most [`super::WINDOW_SAMPLE_COUNT`] samples.
    pub fn submit_window(&mut self, key: K, samples: Vec<f32>) {
        self.queue.push_back((key, samples));
    }

    /// Moves queued windows into free slots, runs one decoder pass, and returns the windows that it finished.
    pub fn run_step(&mut self) -> Result<Vec<(K, Transcript)>> {
        self.admit_windows()?;
        let Some(last_occupied) = self.slots.iter().rposition(Option::is_some) else { return Ok(Vec::new()) };
        let row_count = (last_occupied + 1).next_power_of_two().min(self.slots.len());
        let hidden_states = self.run_decoder(row_count);
        let rows = self.slots[..row_count].iter_mut();
        let mut sequences: Vec<_> = rows.map(|slot| slot.as_mut().map(|(_, sequence)| sequence)).collect();
        self.model.advance_sequences(&hidden_states, &mut sequences, self.options)?;
        let finished = self.slots.iter_mut().filter_map(|slot| slot.take_if(|(_, sequence)| sequence.is_finished));
        Ok(finished.map(|(key, sequence)| (key, sequence.transcript)).collect())
    }

    /// Encodes queued windows into the lowest free slots, so that a lightly loaded batch has few rows.
    fn admit_windows(&mut self) -> Result<()> {
        let free_slots = (0..).zip(&self.slots).filter(|(_, slot)| slot.is_none()).map(|(index, _)| index);
        let mut slot_indices: Vec<i64> = free_slots.take(self.queue.len().min(MAX_ENCODER_BATCH_SIZE)).collect();
        let Some(exponent) = slot_indices.len().checked_ilog2() else { return Ok(()) };
        slot_indices.truncate(1 << exponent);
        let windows: Vec<_> = self.queue.iter().take(slot_indices.len()).map(|(_, samples)| &samples[..]).collect();
        let device_indices = self.model.upload_indices(&slot_indices);
        let encoded = self.model.encode_windows(&windows)?;
        self.kv_caches.iter_mut().for_each(|cache| cache.reset_slots(&device_indices, &encoded));
        for (&index, (key, _)) in slot_indices.iter().zip(self.queue.drain(..slot_indices.len())) {
            self.slots[index as usize] = Some((key, DecodingSequence::new(&self.model.special_tokens)));
        }
        Ok(())
    }

    /// Processes the input tokens of the first `row_count` slots, and returns `[rows, 1, width]` for the last of each.
    fn run_decoder(&mut self, row_count: usize) -> Tensor {
        // A free slot processes the start token at position 0, so none of its attention rows is fully masked.
        let free_slot_sequence = DecodingSequence::new(&self.model.special_tokens);
        let rows = self.slots[..row_count].iter();
        let sequences = rows.map(|slot| slot.as_ref().map_or(&free_slot_sequence, |(_, sequence)| sequence));
        let column_count = sequences.clone().map(|sequence| sequence.input_tokens.len()).max().unwrap_or(1);
        let (mut tokens, mut positions, mut cache_rows) = (Vec::new(), Vec::new(), Vec::new());
        for (slot_index, sequence) in (0..).zip(sequences) {
            // A shorter input is padded by repeating its last token at the same position. The copies write the same
            // values to the same cache row, and the last column is the last token of every slot.
            for offset in (0..column_count).map(|column| column.min(sequence.input_tokens.len() - 1)) {
                let position = sequence.position + offset as i64;
                tokens.push(sequence.input_tokens[offset]);
                positions.push(position);
                cache_rows.push(slot_index * SLOT_CAPACITY + position);
            }
        }
        let indices = self.model.upload_indices(&[tokens, positions, cache_rows].concat()).view([3, -1]);
        let [tokens, positions, cache_rows] = [0, 1, 2].map(|row| indices.get(row));
        let [row_count, column_count] = [row_count as i64, column_count as i64];
        let mask = self.causal_mask.index_select(0, &positions).view([row_count, 1, column_count, SLOT_CAPACITY]);
        let embedded = self.model.embed_tokens(&tokens, &positions).view([row_count, column_count, -1]);
        let slot_positions = SlotPositions { cache_rows, mask };
        let output = self.kv_caches.iter_mut().fold(embedded, |x, cache| cache.decode_tokens(&x, &slot_positions));
        output.narrow(1, column_count - 1, 1)
    }
}

impl Whisper {
    /// Approximate device memory per slot of a [`WhisperBatch`]: its KV caches and four float32 rows of logits.
    pub fn estimate_slot_bytes(&self) -> usize {
        let (vocabulary_size, width) = (self.dimensions.vocab_size as usize, self.dimensions.d_model as usize);
        let cache_length = self.decoder_blocks().len() * 2 * width * (SLOT_CAPACITY + ENCODER_POSITION_COUNT) as usize;
        cache_length * self.placement.kind().elt_size_in_bytes() + 4 * vocabulary_size * size_of::<f32>()
    }
}
