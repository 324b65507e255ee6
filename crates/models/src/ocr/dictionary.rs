//! Loads the characters that a recognition model's classes stand for.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use yaml_rust2::{Yaml, YamlLoader};

use super::onnx::read_metadata;
use super::paths::find_config_path;

/// Returns the text of each class: the CTC blank, the model's characters, and a space.
///
/// The characters come from the model's metadata, or else from an adjacent `inference.yml`.
pub fn load_dictionary(model_path: &Path) -> Result<Vec<String>> {
    let metadata = fs::read(model_path).map_err(Into::into).and_then(|model| read_metadata(model.into(), "character"));
    let characters = match metadata.with_context(|| format!("cannot load {}", model_path.display()))? {
        Some(characters) if !characters.is_empty() => characters.lines().map(String::from).collect(),
        _ => {
            let config_path = find_config_path(model_path);
            let characters =
                fs::read_to_string(&config_path).map_err(Into::into).and_then(|yaml| parse_dictionary(&yaml));
            let (model_path, config_path) = (model_path.display(), config_path.display());
            characters.with_context(|| {
                format!("{model_path} has no dictionary in its metadata, and {config_path} provides none")
            })?
        }
    };
    Ok([vec![String::new()], characters, vec![" ".into()]].concat())
}

fn parse_dictionary(config_yaml: &str) -> Result<Vec<String>> {
    let documents = YamlLoader::load_from_str(config_yaml)?;
    let entries = documents.first().and_then(|document| document["PostProcess"]["character_dict"].as_vec());
    let parse_character = |entry: &Yaml| match entry {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(digit) => Some(digit.to_string()),
        Yaml::Null => Some("~".into()),
        _ => None,
    };
    entries
        .and_then(|entries| entries.iter().map(parse_character).collect())
        .context("PostProcess.character_dict is missing or invalid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_string_yaml_scalars_parse_as_characters() {
        let config_yaml =
            "PostProcess:\n  name: CTCLabelDecode\n  character_dict:\n  - '!'\n  - 7\n  - ~\n  - y\n  - 中\n";
        assert_eq!(parse_dictionary(config_yaml).unwrap(), ["!", "7", "~", "y", "中"]);
        assert!(parse_dictionary("Global: {}").is_err());
    }
}
