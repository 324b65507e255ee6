//! The host-side decoding state of one window: language detection, then the prompt, then one token per step.
//!
//! A sequence names the tokens that the decoder must process next, so the same state machine drives one window and a
//! batch whose windows are at different positions.

use super::config::SpecialTokens;
use super::logits::PhraseState;
use super::transcript::{Token, Transcript};

/// Maximum number of generated tokens: half of the decoder's context, as in training.
const MAX_TOKEN_COUNT: usize = 224;
const SECONDS_PER_TIMESTAMP: f64 = 0.02;
/// The prompt for Chinese: "what follows is in Mandarin". It makes the model write Simplified characters, for which
/// its error rate is lower.
pub const CHINESE_PROMPT: &str = "以下是普通话的句子";
/// [`CHINESE_PROMPT`] and a full stop, in the vocabulary that all multilingual models share.
const CHINESE_PROMPT_TOKENS: [i64; 11] = [220, 3588, 4438, 1541, 29993, 19550, 21596, 1546, 34592, 7626, 1543];
/// Upper bound on the decoder positions of a sequence: the longest prompt, with its four special tokens, and the output.
pub const MAX_POSITION_COUNT: usize = CHINESE_PROMPT_TOKENS.len() + 4 + MAX_TOKEN_COUNT;

/// Settings that apply to every window.
#[derive(Clone, Debug)]
pub struct DecodingOptions {
    /// The code and token ID of each candidate language; empty for an English-only model.
    pub languages: Vec<(String, i64)>,
    /// Called after each token. Decoding of the window ends when it returns true.
    pub should_stop: fn(&Transcript) -> bool,
}

pub struct DecodingSequence {
    pub transcript: Transcript,
    /// The tokens that the decoder processes next. Never empty.
    pub input_tokens: Vec<i64>,
    /// The decoder position of the first of `input_tokens`. Cached positions from here on are obsolete.
    pub position: i64,
    pub is_finished: bool,
    /// `None` until the language is detected.
    phrase_state: Option<PhraseState>,
    last_timestamp: i64,
}

impl DecodingSequence {
    pub fn new(special_tokens: &SpecialTokens) -> Self {
        Self {
            transcript: Transcript::default(),
            input_tokens: vec![special_tokens.decoder_start_token_id],
            position: 0,
            is_finished: false,
            phrase_state: None,
            last_timestamp: 0,
        }
    }

    /// The phrase state and the lowest allowed timestamp token, or `None` if the next step detects the language.
    pub fn get_constraints(&self) -> Option<[i64; 2]> {
        // A phrase may start where the previous one ended, but must end after its start.
        self.phrase_state.map(|state| [state as i64, self.last_timestamp + i64::from(state != PhraseState::Ended)])
    }

    /// Records the output of [`super::logits::detect_languages`], and restarts at position 0 with the prompt.
    pub fn set_language(&mut self, detection: [f32; 3], special_tokens: &SpecialTokens, options: &DecodingOptions) {
        let [no_speech_probability, language_index, language_probability] = detection;
        let detected = options.languages.get(language_index as usize);
        let language = detected.map_or("en", |(code, _)| code).to_owned();
        if language == "zh" {
            let prompt = [special_tokens.start_of_prompt_id()].into_iter().chain(CHINESE_PROMPT_TOKENS);
            self.input_tokens.splice(..0, prompt);
        }
        if let (Some((_, language_token)), Some(task_token)) = (detected, special_tokens.task_to_id.get("transcribe")) {
            self.input_tokens.extend([language_token, task_token]);
        }
        self.transcript = Transcript { language, language_probability, no_speech_probability, ..Transcript::default() };
        self.phrase_state = Some(PhraseState::Initial);
    }

    /// Appends the output of [`super::logits::TimestampLogitsProcessor::select_tokens`].
    pub fn push_token(&mut self, selection: [f32; 2], special_tokens: &SpecialTokens, options: &DecodingOptions) {
        let (token, log_probability) = (selection[0] as i64, selection[1]);
        let (transcript, timestamp_index) = (&mut self.transcript, token - special_tokens.first_timestamp_id());
        if timestamp_index >= 0 {
            transcript.tokens.push(Token::Timestamp(timestamp_index as f64 * SECONDS_PER_TIMESTAMP));
            let ends_phrase = self.phrase_state == Some(PhraseState::InText);
            self.phrase_state = Some(if ends_phrase { PhraseState::Ended } else { PhraseState::Started });
            self.last_timestamp = token;
        } else if token == special_tokens.eos_token_id {
            transcript.is_complete = true;
        } else {
            transcript.tokens.push(Token::Text(token as u32, log_probability));
            self.phrase_state = Some(PhraseState::InText);
        }
        self.is_finished =
            transcript.is_complete || transcript.tokens.len() == MAX_TOKEN_COUNT || (options.should_stop)(transcript);
        self.position += self.input_tokens.len() as i64;
        self.input_tokens = vec![token];
    }
}
