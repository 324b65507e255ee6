//! Builds BERT's input for a scene: `[CLS]` the scene's on-screen text `[SEP]` the whole video's speech.
//!
//! Each segment is guaranteed half of the token budget, and may use whatever the other leaves unused.

use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokenizers::{EncodeOptions, Tokenizer};

use crate::analysis::boundaries::find_overlapping_scenes;
use crate::lake::rows::{Scene, VideoRows};
use crate::models::structuring::bert::BertInput;

/// The text sources and token limit of a tagger.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TextInputConfig {
    /// Whether the input includes the scene's on-screen text.
    pub ocr: bool,
    /// Whether the input includes the video's speech.
    pub speech: bool,
    /// Maximum number of tokens, including the two special tokens.
    #[serde(rename = "tokens")]
    pub max_token_count: usize,
}

/// Tokenizes the OCR and speech of scenes.
pub struct SceneTokenizer {
    tokenizer: Tokenizer,
    /// The ids of `[CLS]` and `[SEP]`, or of the tokenizer's equivalents.
    special_token_ids: [u32; 2],
    config: TextInputConfig,
}

impl SceneTokenizer {
    /// Creates a tokenizer from `json`, the content of a `tokenizer.json`.
    pub fn new(json: &[u8], config: TextInputConfig) -> Result<Self> {
        let tokenizer = tokenizers::from_bytes(json).map_err(|error| anyhow!("tokenizer.json: {error}"))?;
        let special_token_ids = encode_text(&tokenizer, "", EncodeOptions::default())?;
        ensure!(
            special_token_ids.len() == 2,
            "tokenizer.json adds {} special tokens to a text, expected 2 as in BERT",
            special_token_ids.len()
        );
        Ok(Self { tokenizer, special_token_ids: [special_token_ids[0], special_token_ids[1]], config })
    }

    /// Tokenizes each of `scenes`, which must be in time order.
    pub fn tokenize_scenes(&self, rows: &VideoRows, scenes: &[Scene]) -> Result<Vec<BertInput>> {
        let token_budget = self.config.max_token_count.saturating_sub(2);
        // A literal `[SEP]` in the text is encoded as ordinary text.
        let tokenize =
            |text| encode_text(&self.tokenizer, text, EncodeOptions::no_specials().with_encode_special_tokens(true));
        let (mut speech, mut phrase_starts) = (Vec::new(), vec![0]);
        for phrase in rows.speech.iter().filter(|_| self.config.speech) {
            speech.extend(tokenize(&phrase.text)?);
            phrase_starts.push(speech.len());
        }
        let mut scene_ocr = vec![(Vec::new(), HashSet::new()); scenes.len()];
        for line in rows.ocr.iter().filter(|_| self.config.ocr) {
            let tokens = tokenize(&line.text)?;
            for (ocr, distinct_lines) in &mut scene_ocr[find_overlapping_scenes(scenes, line.start_s, line.end_s)] {
                if ocr.len() < token_budget && distinct_lines.insert(&line.text) {
                    ocr.extend_from_slice(&tokens);
                }
            }
        }
        let build_input = |(scene, (ocr, _)): (&Scene, (Vec<u32>, _))| {
            let (ocr_token_count, speech_token_count) = divide_token_budget(token_budget, ocr.len(), speech.len());
            // If the speech exceeds its budget, keep the window centered on the scene.
            let phrase_index =
                rows.speech.partition_point(|phrase| phrase.start_s < scene.start_s.midpoint(scene.end_s));
            let center_token = phrase_starts[phrase_index.min(phrase_starts.len() - 1)];
            let first_token =
                center_token.saturating_sub(speech_token_count / 2).min(speech.len() - speech_token_count);
            let ids = [
                &self.special_token_ids[..1],
                &ocr[..ocr_token_count],
                &self.special_token_ids[1..],
                &speech[first_token..first_token + speech_token_count],
            ];
            BertInput { ids: ids.concat(), first_segment_length: ocr_token_count + 2 }
        };
        Ok(scenes.iter().zip(scene_ocr).map(build_input).collect())
    }
}

fn encode_text(tokenizer: &Tokenizer, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
    let encoded = tokenizer.encode(text, &options.without_padding().without_truncation()).wait();
    let encodings = encoded.map_err(|error| anyhow!("cannot tokenize text: {error}"))?;
    Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
}

/// Returns how many tokens of each of two segments fit in `token_budget`.
fn divide_token_budget(token_budget: usize, first_count: usize, second_count: usize) -> (usize, usize) {
    let first_kept_count = first_count.min(token_budget.saturating_sub(second_count).max(token_budget / 2));
    (first_kept_count, second_count.min(token_budget - first_kept_count))
}

#[cfg(test)]
mod tests {
    use super::divide_token_budget;

    #[test]
    fn each_segment_is_guaranteed_half_of_token_budget() {
        assert_eq!(divide_token_budget(10, 3, 4), (3, 4));
        assert_eq!(divide_token_budget(10, 500, 500), (5, 5));
        assert_eq!(divide_token_budget(10, 500, 2), (8, 2));
        assert_eq!(divide_token_budget(10, 2, 500), (2, 8));
        assert_eq!(divide_token_budget(10, 0, 500), (0, 10));
    }
}
