//! Reads text and TOML files.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

pub(super) const INVALID_UTF8_MESSAGE: &str = "this is not UTF-8 text: save the file as UTF-8";

/// Decodes `bytes` as UTF-8, or as UTF-16 if they start with its byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, INVALID_UTF8_MESSAGE);
    Ok(text.into_owned())
}

/// Reads the text file at `path`. Errors name the file.
pub fn read_text(path: &Path) -> Result<String> {
    let read_and_decode = || decode_text(&std::fs::read(path)?);
    read_and_decode().with_context(|| path.display().to_string())
}

/// Reads the TOML file at `path`. An unknown key is an error that suggests the closest valid key.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_toml(&path.display().to_string(), &read_text(path)?)
}

/// Like [`read_toml`], for in-memory `text`. Errors refer to the input as `name`.
pub fn parse_toml<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let line = before.matches('\n').count();
        let cause = format_unknown_name_error(error.message()).unwrap_or_else(|| {
            let line_text: String = text.lines().nth(line).unwrap_or_default().trim().chars().take(80).collect();
            format!("{}, in: {line_text}", error.message().trim())
        });
        anyhow!("{name}, line {}: {cause}", line + 1)
    })
}

/// Reformats serde's "unknown field `a`, expected one of `b`, `c`" with a suggestion.
fn format_unknown_name_error(message: &str) -> Option<String> {
    let kind = [("unknown field", "key"), ("unknown variant", "value")].iter().find(|k| message.starts_with(k.0))?.1;
    let mut names = message.split('`').skip(1).step_by(2);
    let (input, valid_names) = (names.next()?, names.collect::<Vec<_>>());
    let closest_name = find_closest_match(input, valid_names.iter().copied())?;
    Some(format!(
        "unknown {kind} `{input}`; did you mean `{closest_name}`? Expected one of: {}",
        valid_names.join(", ")
    ))
}

/// Returns the candidate with the highest case-insensitive Jaro-Winkler similarity to `input`.
pub fn find_closest_match<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let input = input.to_lowercase();
    let compute_similarity = |candidate: &str| strsim::jaro_winkler(&input, &candidate.to_lowercase());
    candidates.into_iter().min_by(|left, right| compute_similarity(right).total_cmp(&compute_similarity(left)))
}
