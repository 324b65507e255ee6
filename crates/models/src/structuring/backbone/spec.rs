//! Resolves a backbone's name to its weights, its input format and the value of the `model` column.
//!
//! A model in a directory is labeled with the hash of its weights, so replacing the weights changes the label.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::input::{BackboneInput, CONFIG_FILE};
use super::model::Backbone;
use crate::files::ModelLocation;
use crate::structuring::checkpoint::{Checkpoint, METADATA_FILE};
use crate::structuring::parameters::{self, LoadMode, ParameterLoader};
use crate::weights::{self, SafetensorsFile};

/// The `kind` of a fine-tuned backbone's checkpoint.
pub const CHECKPOINT_KIND: &str = "backbone";
/// Number of hexadecimal digits of the weights' hash in a label.
const LABEL_DIGEST_LENGTH: usize = 12;

/// The `model` object in the metadata of a fine-tuned backbone.
#[derive(Serialize, Deserialize)]
pub struct FineTunedBackboneConfig {
    /// Input size and normalization.
    pub input: BackboneInput,
    /// Class names of its classifier.
    pub labels: Vec<String>,
}

enum BackboneWeights {
    Pretrained(PathBuf),
    FineTuned(Box<Checkpoint>),
}

/// A backbone whose files are resolved but not loaded.
pub struct BackboneSpec {
    /// Value of the `model` column for its features.
    pub label: String,
    /// Hash of the weights and configuration.
    pub fingerprint: String,
    /// Input size and normalization.
    pub input: BackboneInput,
    weights: BackboneWeights,
}

impl BackboneSpec {
    /// Resolves the model `name`, downloading it if needed. `size` overrides a pretrained model's input size.
    pub fn open(name: &str, size: Option<usize>) -> Result<Self> {
        let (model, directory) = (ModelLocation(name), Path::new(name));
        if directory.join(METADATA_FILE).exists() {
            let checkpoint = Checkpoint::open(directory, CHECKPOINT_KIND)?;
            let FineTunedBackboneConfig { input, .. } = checkpoint.parse_model_config()?;
            let label = format!("{}@{:.LABEL_DIGEST_LENGTH$}", input.architecture, checkpoint.metadata.weights);
            return Ok(Self {
                label,
                fingerprint: checkpoint.compute_fingerprint(),
                input,
                weights: BackboneWeights::FineTuned(checkpoint.into()),
            });
        }
        let slowfast_key = "blocks.0.multipathway_blocks.0.conv.weight";
        let is_slowfast = directory.is_dir()
            && SafetensorsFile::open(&model.fetch_file(weights::WEIGHTS_FILE)?)?.get_shape(slowfast_key).is_some();
        let mut input = if is_slowfast { BackboneInput::slowfast() } else { BackboneInput::from_timm_config(model)? };
        let fingerprint = model.hash_files(if is_slowfast {
            &[weights::WEIGHTS_FILE]
        } else {
            &[weights::WEIGHTS_FILE, CONFIG_FILE]
        })?;
        let mut label = if directory.is_dir() {
            format!("{}@{fingerprint:.LABEL_DIGEST_LENGTH$}", input.architecture)
        } else {
            name.into()
        };
        if let Some(size) = size.filter(|&size| size != input.size) {
            (label, input.size) = (format!("{label}@{size}px"), size);
        }
        Ok(Self {
            label,
            fingerprint,
            input,
            weights: BackboneWeights::Pretrained(model.fetch_file(weights::WEIGHTS_FILE)?),
        })
    }

    /// Loads the weights and builds the model.
    pub fn load(&self, mode: LoadMode) -> Result<Backbone> {
        let (tensors, path) = match &self.weights {
            BackboneWeights::Pretrained(path) => (parameters::read_tensors(path)?, path),
            BackboneWeights::FineTuned(checkpoint) => (checkpoint.read_tensors()?, &checkpoint.directory),
        };
        Backbone::load(ParameterLoader::new(tensors, mode), &self.input).with_context(|| path.display().to_string())
    }
}
