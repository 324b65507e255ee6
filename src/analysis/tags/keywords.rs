//! Scores labels by keyword matches in OCR and speech. A keyword counts once per scene, so that long scenes do not
//! score higher.

use std::collections::{BTreeMap, HashMap};

use super::normalization::normalize_text;
use super::taxonomy::Taxonomy;
use crate::analysis::boundaries::find_overlapping_scenes;
use crate::lake::rows::VideoRows;

/// The score of a keyword in a line with confidence 0, and in one with confidence 1.
const KEYWORD_SCORE_RANGE: (f32, f32) = (0.4, 0.8);

/// The index of a label, and the index of a keyword within that label.
type KeywordId = (usize, usize);

/// Matches a taxonomy's keywords, in time independent of their number.
pub struct KeywordMatcher {
    /// Keys have no spaces, because OCR and speech recognition split words unreliably. Every prefix of a keyword has
    /// an entry, which is empty unless the prefix is also a keyword.
    keywords_by_prefix: HashMap<String, Vec<KeywordId>>,
}

impl KeywordMatcher {
    pub fn new(taxonomy: &Taxonomy) -> Self {
        let mut keywords_by_prefix = HashMap::<String, Vec<KeywordId>>::new();
        for (label_index, label) in taxonomy.labels.iter().enumerate() {
            for (keyword_index, keyword) in label.keywords.iter().enumerate() {
                let characters = normalize_text(keyword).replace(' ', "");
                for (end, _) in characters.char_indices().skip(1) {
                    keywords_by_prefix.entry(characters[..end].to_owned()).or_default();
                }
                if characters.len() > 2 && characters.is_ascii() {
                    keywords_by_prefix.entry(format!("{characters}s")).or_default().push((label_index, keyword_index));
                }
                keywords_by_prefix.entry(characters).or_default().push((label_index, keyword_index));
            }
        }
        Self { keywords_by_prefix }
    }

    /// Returns the keywords that equal a sequence of whole words in `text`.
    fn find_keywords(&self, text: &str) -> Vec<KeywordId> {
        let normalized = normalize_text(text);
        let words: Vec<_> = normalized.split(' ').collect();
        let (mut matches, mut characters) = (Vec::new(), String::new());
        for first in 0..words.len() {
            characters.clear();
            for word in &words[first..] {
                characters.push_str(word);
                let Some(keywords) = self.keywords_by_prefix.get(&characters) else { break };
                matches.extend(keywords);
            }
        }
        matches
    }

    /// For each scene, returns the score of each keyword that occurs in its OCR or speech.
    pub fn score_scenes(&self, rows: &VideoRows) -> Vec<BTreeMap<KeywordId, f32>> {
        let ocr_lines = rows.ocr.iter().map(|line| (line.start_s, line.end_s, &line.text, line.confidence));
        let speech_phrases = rows.speech.iter().map(|line| (line.start_s, line.end_s, &line.text, line.confidence));
        let mut scenes = vec![BTreeMap::new(); rows.scenes.len()];
        for (start_s, end_s, text, confidence) in ocr_lines.chain(speech_phrases) {
            let score =
                KEYWORD_SCORE_RANGE.0 + (KEYWORD_SCORE_RANGE.1 - KEYWORD_SCORE_RANGE.0) * confidence.clamp(0.0, 1.0);
            for keyword in self.find_keywords(text) {
                for scene in &mut scenes[find_overlapping_scenes(&rows.scenes, start_s, end_s)] {
                    let max_score = scene.entry(keyword).or_insert(0.0);
                    *max_score = score.max(*max_score);
                }
            }
        }
        scenes
    }
}
