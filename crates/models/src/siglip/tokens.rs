//! Tokenization. SigLIP 2's full vocabulary takes a second to load, so it is first pruned to the input texts.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fs;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokenizers::{EncodeOptions, Tokenizer};

use crate::files::ModelLocation;

/// Returns the token ids of each text, lowercased as in training and padded or truncated to `length`.
pub fn tokenize_texts(model: &str, texts: &[&str], length: usize) -> Result<Vec<Vec<i64>>> {
    let texts: Vec<_> = texts.iter().map(|text| text.to_lowercase()).collect();
    let path = ModelLocation(model).fetch_file("tokenizer.json")?;
    let load_tokenizer = || {
        let full_json = fs::read_to_string(&path)?;
        tokenizers::from_str(&prune_tokenizer(&full_json, &texts)?).map_err(|error| anyhow!(error))
    };
    let tokenizer = load_tokenizer().with_context(|| format!("cannot read {}", path.display()))?;
    texts.iter().map(|text| encode_text(&tokenizer, text, length)).collect()
}

fn encode_text(tokenizer: &Tokenizer, text: &str, length: usize) -> Result<Vec<i64>> {
    let encoded = tokenizer.encode(text, &EncodeOptions::default()).wait().map_err(|error| anyhow!(error))?;
    let mut ids: Vec<i64> = encoded[0].ids().iter().map(|&id| id.into()).collect();
    // Truncation keeps the end token, because the embedding is pooled from its position.
    ids.drain(ids.len().min(length) - 1..ids.len() - 1);
    ids.resize(length, tokenizer.get_padding().map_or(1, |padding| padding.pad_id.into()));
    Ok(ids)
}

type RawJsonObject<'a> = BTreeMap<&'a str, &'a RawValue>;

#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct BpeToken<'a>(#[serde(borrow)] Cow<'a, str>);

/// Prunes a `tokenizer.json` without changing the ids of `texts`. BPE only merges adjacent tokens, so a token with a
/// character bigram that no text contains is unreachable. A tokenizer with any other normalizer is returned unchanged.
fn prune_tokenizer<'a>(full_json: &'a str, texts: &[String]) -> Result<Cow<'a, str>> {
    let mut file: RawJsonObject = serde_json::from_str(full_json)?;
    let mut model: RawJsonObject = serde_json::from_str(get_raw_field(&file, "model"))?;
    let space_normalizer = json!({ "type": "Replace", "pattern": { "String": " " }, "content": "▁" });
    if get_raw_field(&model, "type") != r#""BPE""#
        || serde_json::from_str::<Value>(get_raw_field(&file, "normalizer"))? != space_normalizer
    {
        return Ok(full_json.into());
    }
    let Ok(mut merges) = serde_json::from_str::<Vec<[BpeToken; 2]>>(get_raw_field(&model, "merges")) else {
        return Ok(full_json.into());
    };
    let mut vocabulary: BTreeMap<BpeToken, u32> = serde_json::from_str(get_raw_field(&model, "vocab"))?;

    let normalized_texts: Vec<Vec<char>> = texts.iter().map(|text| text.replace(' ', "▁").chars().collect()).collect();
    let characters: HashSet<_> = normalized_texts.iter().flatten().collect();
    let pairs: HashSet<_> =
        normalized_texts.iter().flat_map(|text| text.windows(2)).map(|pair| (pair[0], pair[1])).collect();
    let is_reachable = |left: &str, right: &str| {
        let iter_characters = || left.chars().chain(right.chars());
        iter_characters().take(1).all(|first| characters.contains(&first))
            && iter_characters().zip(iter_characters().skip(1)).all(|pair| pairs.contains(&pair))
    };
    let added: Vec<Value> = serde_json::from_str(get_raw_field(&file, "added_tokens"))?;
    let added: HashSet<_> = added.iter().filter_map(|token| token["content"].as_str()).collect();
    merges.retain(|[left, right]| is_reachable(&left.0, &right.0));
    // A character without a token falls back to byte tokens, so all of those are kept.
    let is_byte = |token: &str| token.len() == 1 || token.starts_with("<0x");
    vocabulary.retain(|BpeToken(token), _| is_reachable(token, "") || is_byte(token) || added.contains(&**token));

    let (merges, vocabulary) = (to_raw_json(&merges)?, to_raw_json(&vocabulary)?);
    model.extend([("merges", &*merges), ("vocab", &*vocabulary)]);
    let model = to_raw_json(&model)?;
    file.insert("model", &model);
    Ok(serde_json::to_string(&file)?.into())
}

fn get_raw_field<'a>(fields: &RawJsonObject<'a>, name: &str) -> &'a str {
    fields.get(name).map_or("null", |value| value.get())
}

fn to_raw_json(value: &impl Serialize) -> Result<Box<RawValue>> {
    Ok(serde_json::value::to_raw_value(value)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruned_tokenizer_returns_same_ids_as_full_tokenizer() {
        let model = "google/siglip2-base-patch16-224".to_owned();
        let mut rng = fastrand::Rng::with_seed(1);
        let characters: Vec<_> = "eeettaaoinshrdlu   \n<>\"\\é▁1.车红色のカ한स्वाد🚗\u{10FFFD}".chars().collect();
        let mut generate_text =
            |length| (0..length).map(|_| characters[rng.usize(..characters.len())]).collect::<String>();
        let random_texts = [3, 10, 30, 60, 400].map(&mut generate_text);
        let mut texts = vec!["", "red car at night", "喝啤酒的年轻人", "a  <table> of <eos> donaudampfschifffahrt"];
        texts.extend(random_texts.iter().map(String::as_str));

        let full_tokenizer = ModelLocation(&model).load_tokenizer().unwrap();
        let expected: Vec<_> = texts.iter().map(|text| encode_text(&full_tokenizer, text, 64).unwrap()).collect();
        assert_eq!(tokenize_texts(&model, &texts, 64).unwrap(), expected);
        let file = fs::read_to_string(ModelLocation(&model).fetch_file("tokenizer.json").unwrap()).unwrap();
        let pruned_json = prune_tokenizer(&file, &[texts[1].into()]).unwrap();
        assert!(pruned_json.len() < file.len() / 100);
        assert_eq!(encode_text(&tokenizers::from_str(&pruned_json).unwrap(), texts[1], 64).unwrap(), expected[1]);
    }
}
