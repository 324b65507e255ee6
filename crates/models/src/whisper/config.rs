//! A Whisper model's dimensions, special tokens and languages, as its JSON files declare them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::files::ModelLocation;
use crate::weights;

/// The files that a Whisper model consists of.
pub const MODEL_FILES: [&str; 4] = ["config.json", "generation_config.json", weights::WEIGHTS_FILE, "tokenizer.json"];

/// A model's dimensions and special tokens.
#[derive(Clone, Debug)]
pub struct WhisperConfig {
    pub(super) dimensions: WhisperDimensions,
    pub(super) special_tokens: SpecialTokens,
}

#[derive(Clone, Debug, Deserialize)]
pub struct WhisperDimensions {
    pub d_model: i64,
    pub num_mel_bins: i64,
    pub vocab_size: i64,
    pub encoder_layers: i64,
    pub encoder_attention_heads: i64,
    pub encoder_ffn_dim: i64,
    pub decoder_layers: i64,
    pub decoder_attention_heads: i64,
    pub decoder_ffn_dim: i64,
    pub max_target_positions: i64,
}

/// The vocabulary is ordered: text tokens, the end-of-sequence token, the other special tokens, then timestamps.
#[derive(Clone, Debug, Deserialize)]
pub struct SpecialTokens {
    pub eos_token_id: i64,
    pub decoder_start_token_id: i64,
    pub no_timestamps_token_id: i64,
    /// Empty for an English-only model.
    #[serde(default)]
    pub lang_to_id: BTreeMap<String, i64>,
    #[serde(default)]
    pub task_to_id: BTreeMap<String, i64>,
    #[serde(default)]
    pub suppress_tokens: Vec<i64>,
}

impl SpecialTokens {
    pub fn first_timestamp_id(&self) -> i64 {
        self.no_timestamps_token_id + 1
    }

    pub fn start_of_prompt_id(&self) -> i64 {
        self.no_timestamps_token_id - 2
    }

    pub fn no_speech_id(&self) -> i64 {
        self.no_timestamps_token_id - 1
    }
}

impl WhisperConfig {
    /// Reads the configuration of `model`, a hub name or a directory.
    pub fn load(model: &str) -> Result<Self> {
        let model_type = ModelLocation(model).read_json::<serde_json::Value>("config.json")?["model_type"].take();
        ensure!(model_type == "whisper", "{model} is a {model_type} model, not Whisper");
        Ok(Self {
            dimensions: ModelLocation(model).read_json("config.json")?,
            special_tokens: ModelLocation(model).read_json("generation_config.json")?,
        })
    }

    /// Returns the code and token ID of each language of the model, or only of `code` if it is given.
    pub fn list_languages(&self, code: Option<&str>) -> Result<Vec<(String, i64)>> {
        let entries = self
            .special_tokens
            .lang_to_id
            .iter()
            .map(|(token, id)| (token.trim_matches(['<', '|', '>']).to_owned(), *id));
        let mut languages: Vec<_> = entries.collect();
        if let Some(code) = code {
            let supported_codes: Vec<_> = languages.iter().map(|(code, _)| code.as_str()).collect();
            let supported_codes = if supported_codes.is_empty() { vec!["en"] } else { supported_codes };
            ensure!(
                supported_codes.contains(&code),
                "unsupported speech language `{code}`; the model supports {}",
                supported_codes.join(", ")
            );
            languages.retain(|(candidate, _)| candidate == code);
        }
        Ok(languages)
    }
}
