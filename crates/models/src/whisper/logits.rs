//! Reduces `[rows, vocabulary]` logits to a few values per row. Every operation runs on the logits' device, and none
//! synchronizes with it.

use tch::{Device, Kind, Tensor};

use super::config::SpecialTokens;

/// The first phrase starts at or before this timestamp index.
const MAX_INITIAL_TIMESTAMP_INDEX: i64 = 50;

/// Which tokens may come next. Timestamps come in pairs: one ends a phrase and the next starts another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PhraseState {
    /// No token yet: only an early timestamp.
    Initial,
    /// After a start timestamp: text or the end of the sequence.
    Started,
    /// After text: any token.
    InText,
    /// After an end timestamp: a timestamp or the end of the sequence.
    Ended,
}

/// Applies token suppression and Whisper's timestamp rules, and selects tokens greedily.
pub struct TimestampLogitsProcessor {
    first_timestamp: i64,
    /// `[phrase states, vocabulary]`: minus infinity for the tokens that a [`PhraseState`] excludes, else zero.
    state_bias: Tensor,
    /// The ID of each timestamp token.
    timestamp_tokens: Tensor,
}

impl TimestampLogitsProcessor {
    pub fn new(special_tokens: &SpecialTokens, vocabulary_size: i64, device: Device) -> Self {
        let (eos_token, first_timestamp) = (special_tokens.eos_token_id, special_tokens.first_timestamp_id());
        let initial_timestamps = first_timestamp..=first_timestamp + MAX_INITIAL_TIMESTAMP_INDEX;
        let mut biases = Vec::new();
        for state in [PhraseState::Initial, PhraseState::Started, PhraseState::InText, PhraseState::Ended] {
            let is_allowed = |token| match state {
                PhraseState::Initial => initial_timestamps.contains(&token),
                PhraseState::Started => token < first_timestamp,
                PhraseState::InText => true,
                PhraseState::Ended => token >= eos_token,
            };
            let to_bias = |token| if is_allowed(token) { 0.0 } else { f32::NEG_INFINITY };
            let mut bias: Vec<_> = (0..vocabulary_size).map(to_bias).collect();
            // Non-speech symbols and special tokens are suppressed in every state.
            for token in special_tokens.suppress_tokens.iter().copied().chain(eos_token + 1..first_timestamp) {
                bias.get_mut(token as usize).into_iter().for_each(|bias| *bias = f32::NEG_INFINITY);
            }
            biases.append(&mut bias);
        }
        Self {
            first_timestamp,
            state_bias: Tensor::from_slice(&biases).view([-1, vocabulary_size]).to_device(device),
            timestamp_tokens: Tensor::arange_start(first_timestamp, vocabulary_size, (Kind::Int64, device)),
        }
    }

    /// Returns each row's next token ID and its log-probability, both as float32. `constraints` is `[2, rows]`: each
    /// row's [`PhraseState`] and the lowest timestamp token that it allows.
    pub fn select_tokens(&self, logits: &Tensor, constraints: &Tensor) -> [Tensor; 2] {
        let logits = logits + self.state_bias.index_select(0, &constraints.get(0));
        let mut other_logits = logits.narrow(1, 0, self.first_timestamp);
        let mut timestamp_logits = logits.slice(1, self.first_timestamp, None, 1);
        let is_too_early = self.timestamp_tokens.lt_tensor(&constraints.get(1).unsqueeze(1));
        let _ = timestamp_logits.masked_fill_(&is_too_early, f64::NEG_INFINITY);
        // A timestamp is forced if the total probability of all timestamps exceeds that of every other token.
        let forces_timestamp = timestamp_logits.logsumexp([1], true).gt_tensor(&other_logits.amax([1], true));
        let _ = other_logits.masked_fill_(&forces_timestamp, f64::NEG_INFINITY);
        let (log_probabilities, tokens) = logits.log_softmax(1, Kind::Float).max_dim(1, false);
        [tokens.to_kind(Kind::Float), log_probabilities]
    }
}

/// Given the logits after the start token, returns each row's no-speech probability, the index in `language_tokens` of
/// its most probable language, and that language's probability, all as float32.
pub fn detect_languages(logits: &Tensor, no_speech_token: i64, language_tokens: &Tensor) -> [Tensor; 3] {
    let no_speech_probabilities = logits.softmax(1, Kind::Float).select(1, no_speech_token);
    let (probabilities, indices) = logits.index_select(1, language_tokens).softmax(1, Kind::Float).max_dim(1, false);
    [no_speech_probabilities, indices.to_kind(Kind::Float), probabilities]
}
