//! Greedy decoding: the step from logits to sequences that every device uses, and the loop for a single window.

use anyhow::Result;
use tch::Tensor;

use super::logits::{PhraseState, detect_languages};
use super::model::Whisper;
use super::sequence::{DecodingOptions, DecodingSequence, MAX_POSITION_COUNT};
use super::transcript::Transcript;
use crate::layers::concat_on_device;
use crate::transfer::download;
use crate::transformer::KvCache;

impl Whisper {
    /// Transcribes one window of at most [`super::WINDOW_SAMPLE_COUNT`] samples, in any precision.
    pub fn transcribe_window(&self, samples: &[f32], options: &DecodingOptions) -> Result<Transcript> {
        let (encoded, blocks) = (self.encode_windows(&[samples])?, self.decoder_blocks());
        let mut kv_caches: Vec<_> =
            blocks.iter().map(|block| block.create_kv_cache(&encoded, MAX_POSITION_COUNT as i64)).collect();
        let mut sequence = DecodingSequence::new(&self.special_tokens);
        while !sequence.is_finished {
            if sequence.position == 0 {
                kv_caches.iter_mut().for_each(KvCache::clear);
            }
            let mut hidden_states = Tensor::new();
            for (&token, position) in sequence.input_tokens.iter().zip(sequence.position..) {
                let embedded = self.embed_tokens(&self.upload_indices(&[token]), &self.upload_indices(&[position]));
                let layers = blocks.iter().zip(&mut kv_caches);
                hidden_states = layers.fold(embedded.unsqueeze(1), |x, (block, cache)| block.decode_step(&x, cache));
            }
            self.advance_sequences(&hidden_states, &mut [Some(&mut sequence)], options)?;
        }
        Ok(sequence.transcript)
    }

    /// Copies `indices` to the model's device without synchronizing.
    pub(super) fn upload_indices(&self, indices: &[i64]) -> Tensor {
        concat_on_device(&[indices], 0, self.placement.device)
    }

    /// Advances each of `sequences` by one step, given the `[rows, 1, width]` decoder output for its last input token.
    /// A `None` row is ignored. Synchronizes with the device once, to download at most five values per row.
    pub(super) fn advance_sequences(
        &self,
        hidden_states: &Tensor,
        sequences: &mut [Option<&mut DecodingSequence>],
        options: &DecodingOptions,
    ) -> Result<()> {
        let logits = self.compute_logits(hidden_states);
        let constraints: Vec<_> = sequences.iter().map(|sequence| sequence.as_ref()?.get_constraints()).collect();
        let mut columns = Vec::new();
        if constraints.iter().any(Option::is_some) {
            let rows = constraints.iter().map(|row| row.unwrap_or([PhraseState::InText as i64, 0]));
            let transposed: Vec<_> = [0, 1].iter().flat_map(|&index| rows.clone().map(move |row| row[index])).collect();
            columns
                .extend(self.logits_processor.select_tokens(&logits, &self.upload_indices(&transposed).view([2, -1])));
        }
        if sequences.iter().flatten().any(|sequence| sequence.get_constraints().is_none()) {
            let mut language_tokens: Vec<_> = options.languages.iter().map(|(_, token)| *token).collect();
            // An English-only model has no language tokens. Any single candidate has probability 1.
            language_tokens.resize(language_tokens.len().max(1), 0);
            let language_tokens = self.upload_indices(&language_tokens);
            columns.extend(detect_languages(&logits, self.special_tokens.no_speech_id(), &language_tokens));
        }
        let values = Vec::<f32>::try_from(download(&Tensor::stack(&columns, 1))?.flatten(0, 1))?;
        for ((sequence, constraints), row) in sequences.iter_mut().zip(constraints).zip(values.chunks(columns.len())) {
            match (sequence, constraints, row) {
                (Some(sequence), Some(_), &[token, log_probability, ..]) => {
                    sequence.push_token([token, log_probability], &self.special_tokens, options);
                }
                (Some(sequence), None, &[.., no_speech, index, probability]) => {
                    sequence.set_language([no_speech, index, probability], &self.special_tokens, options);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
