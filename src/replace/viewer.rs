//! Loads a viewer profile from TOML or JSON.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::names::normalize_name;
use crate::formats::parsing;

/// A viewer's attributes and history. A spot that targets an attribute missing here is ineligible.
#[derive(Clone, Debug, Default)]
pub struct ViewerProfile {
    /// Age in years.
    pub age: Option<f64>,
    /// Matched against the inventory's `gender` column.
    pub gender: Option<String>,
    /// Matched against the inventory's `region` column. A subregion matches its parent: `us ca` matches `us`.
    pub region: Option<String>,
    /// Matched against the inventory's `language` column.
    pub languages: Vec<String>,
    /// Weight of each category or brand of interest.
    pub interests: BTreeMap<String, f64>,
    /// Categories and brands to exclude.
    pub blocked_names: Vec<String>,
    /// Number of previous views, by spot id.
    pub view_counts: BTreeMap<String, f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ViewerFile {
    /// Accepted and ignored.
    #[serde(rename = "name", alias = "id")]
    _name: String,
    age: Option<f64>,
    gender: Option<String>,
    region: Option<String>,
    #[serde(alias = "language")]
    languages: WeightedNames,
    interests: WeightedNames,
    avoid: WeightedNames,
    history: WeightedNames,
}

#[derive(Default, Deserialize)]
#[serde(untagged, expecting = "a name, a list of names, or a table of names and numbers")]
enum WeightedNames {
    #[default]
    None,
    CommaSeparated(String),
    List(Vec<String>),
    Map(BTreeMap<String, f64>),
}

impl WeightedNames {
    /// Maps each name, after `normalize`, to the sum of its weights. A listed name has a weight of 1.
    fn into_weights(self, normalize: fn(&str) -> String) -> BTreeMap<String, f64> {
        let pairs: Vec<_> = match self {
            Self::None => Vec::new(),
            Self::CommaSeparated(names) => names.split(',').map(|name| (name.to_owned(), 1.0)).collect(),
            Self::List(names) => names.into_iter().map(|name| (name, 1.0)).collect(),
            Self::Map(names) => names.into_iter().collect(),
        };
        let mut weights = BTreeMap::new();
        for (name, weight) in pairs.iter().filter(|(name, _)| !name.trim().is_empty()) {
            *weights.entry(normalize(name.trim())).or_default() += weight;
        }
        weights
    }
}

impl ViewerProfile {
    /// Reads and validates the profile at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        let (file_name, text) = (path.display().to_string(), parsing::read_text(path)?);
        let file: ViewerFile = match text.trim_start().starts_with('{') {
            true => serde_json::from_str(&text).with_context(|| file_name.clone())?,
            false => parsing::parse_toml(&file_name, &text)?,
        };
        let viewer = Self {
            age: file.age,
            gender: file.gender.as_deref().map(normalize_name),
            region: file.region.as_deref().map(normalize_name),
            languages: file.languages.into_weights(normalize_name).into_keys().collect(),
            interests: file.interests.into_weights(normalize_name),
            blocked_names: file.avoid.into_weights(normalize_name).into_keys().collect(),
            view_counts: file.history.into_weights(str::to_owned),
        };
        let age = viewer.age.unwrap_or(0.0);
        ensure!((0.0..=150.0).contains(&age), "{file_name}: `age` must be from 0 to 150, not {age}");
        for (key, value) in viewer.interests.iter().chain(&viewer.view_counts) {
            ensure!(
                (0.0..=1e6).contains(value),
                "{file_name}: the value of `{key}` must be from 0 to 1000000, not {value}"
            );
        }
        Ok(viewer)
    }
}
