//! Splits a query into terms, and builds regexes for their OCR and speech spelling variants. No pattern spans two
//! lines.

use anyhow::Result;
use regex::bytes::Regex;

use crate::analysis::tags::normalization::{is_single_character_word, normalize_text};

/// Longer terms get no fuzzy pattern. Their words are still matched as separate terms.
const MAX_FUZZY_TERM_LENGTH: usize = 24;

/// Normalized characters without spaces, since OCR and speech recognition do not segment words reliably.
#[derive(Clone, Debug, PartialEq)]
pub struct QueryTerm(Vec<char>);

/// A regex over normalized lines, and the fraction of the term's weight that a match earns.
pub type WeightedPattern = (Regex, f32);

/// Returns the whole query as one term, and its subterms: words, or character bigrams in scripts without spaces.
pub fn parse_terms(query: &str) -> (Option<QueryTerm>, Vec<QueryTerm>) {
    let normalized_query = normalize_text(query);
    let words: Vec<_> = normalized_query.split_whitespace().collect();
    let build_term = |words: &[&str]| QueryTerm(words.concat().chars().collect());
    let mut subterms = Vec::new();
    for word_group in words.chunk_by(|left, right| {
        left.starts_with(is_single_character_word) && right.starts_with(is_single_character_word)
    }) {
        for subterm in word_group.windows(word_group.len().min(2)).map(build_term) {
            if !subterms.contains(&subterm) {
                subterms.push(subterm);
            }
        }
    }
    let phrase = (!words.is_empty()).then(|| build_term(&words));
    subterms.retain(|subterm| Some(subterm) != phrase.as_ref());
    (phrase, subterms)
}

impl QueryTerm {
    /// Returns a whole-word pattern with an optional plural and, for terms of five or more characters, a substring
    /// pattern.
    pub fn build_exact_patterns(&self) -> Result<Vec<WeightedPattern>> {
        let stem = self.0.strip_suffix(&['s']).filter(|stem| stem.len() > 2).unwrap_or(&self.0);
        let plural_pattern = if stem.len() > 2 { "(?:e?s)?" } else { "" };
        let mut patterns = vec![(Regex::new(&format!(" {}{plural_pattern} ", join_with_optional_spaces(stem)))?, 1.0)];
        if self.0.len() >= 5 && !self.0.iter().copied().all(is_single_character_word) {
            patterns.push((Regex::new(&join_with_optional_spaces(&self.0))?, 0.8));
        }
        Ok(patterns)
    }

    /// Returns a pattern for an edit distance of 1. Shorter terms score less, since they are likelier to match another
    /// word.
    pub fn build_fuzzy_pattern(&self) -> Result<Option<WeightedPattern>> {
        let characters = &self.0;
        let score =
            match characters.iter().map(|&character| if is_single_character_word(character) { 2 } else { 1 }).sum() {
                _ if characters.len() > MAX_FUZZY_TERM_LENGTH || characters.iter().any(char::is_ascii_digit) => {
                    return Ok(None);
                }
                ..5 => return Ok(None),
                5 => 0.35,
                6 => 0.55,
                _ => 0.7,
            };
        let alternatives = (0..characters.len()).map(|index| {
            let (prefix, character, suffix) = (
                join_with_optional_spaces(&characters[..index]),
                characters[index],
                join_with_optional_spaces(&characters[index + 1..]),
            );
            // For single-character words, only substitution is allowed: homophones are common and deletions are rare.
            let edit_pattern = if is_single_character_word(character) {
                r"[^ \n]".into()
            } else {
                format!(r"(?:{character}?[^ \n])?")
            };
            format!("{prefix} ?{edit_pattern} ?{suffix}")
        });
        Ok(Some((Regex::new(&format!(" (?:{}) ", alternatives.collect::<Vec<_>>().join("|")))?, score)))
    }
}

/// Normalized characters are never regex metacharacters, so they need no escaping.
fn join_with_optional_spaces(characters: &[char]) -> String {
    characters.iter().map(char::to_string).collect::<Vec<_>>().join(" ?")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score_match(query: &str, line: &str) -> f32 {
        let (term, line) = (parse_terms(query).0.unwrap(), format!(" {} \n", normalize_text(line)));
        let mut patterns = term.build_exact_patterns().unwrap().into_iter().chain(term.build_fuzzy_pattern().unwrap());
        patterns.find(|(pattern, _)| pattern.is_match(line.as_bytes())).map_or(0.0, |(_, score)| score)
    }

    #[test]
    fn patterns_match_ocr_and_speech_spelling_variants() {
        for (query, line, expected) in [
            ("Coca-Cola", "drink COCACOLA!", 1.0),
            ("cocacola", "Coca Cola", 1.0),
            ("McDonald", "at McDonald's", 1.0),
            ("shoes", "one shoe", 1.0),
            ("爱奇艺", "愛奇藝VIP會員", 1.0),
            ("Saucony", "SAUCONYRUNASONE", 0.8),
            ("Gatorade", "try gatoraide now", 0.7),
            ("Gatorade", "Gator ad", 0.7),
            ("爱奇艺", "上爱其艺看", 0.55),
            ("爱奇艺", "奇艺", 0.0),
            ("car", "a scar on the carpet", 0.0),
            ("123456", "123457", 0.0),
            ("(a+)*[", "a", 1.0),
        ] {
            assert_eq!(score_match(query, line), expected, "{query} in {line}");
        }
    }

    #[test]
    fn chinese_query_is_split_into_bigrams() {
        let subterms: Vec<String> =
            parse_terms("喝啤酒 beer BEER").1.iter().map(|term| term.0.iter().collect()).collect();
        assert_eq!(subterms, ["喝啤", "啤酒", "beer"]);
        assert_eq!(parse_terms("?!"), (None, vec![]));
    }
}
