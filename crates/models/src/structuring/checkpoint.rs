//! A trained model on disk: a directory with safetensors weights and versioned JSON metadata.
//!
//! The metadata contains the hash of the weights, so a partially copied or mismatched directory is rejected.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tch::Tensor;
use tch::nn::VarStore;

/// Version of the directory layout and of the metadata.
pub const FORMAT_VERSION: u32 = 1;
/// File name of the [`CheckpointMetadata`].
pub const METADATA_FILE: &str = "checkpoint.json";
/// File name of the weights.
pub const WEIGHTS_FILE: &str = "model.safetensors";
/// File name of the training curve, a list of [`CurvePoint`]s.
pub const CURVE_FILE: &str = "curve.json";

/// The model configuration and training provenance of a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointMetadata {
    /// [`FORMAT_VERSION`] at the time of writing.
    pub format: u32,
    /// The subcommand of `adscope train` that wrote it.
    pub kind: String,
    /// Configuration needed for inference: labels, input features and architecture.
    pub model: serde_json::Value,
    /// Hyperparameters and dataset provenance.
    pub training: serde_json::Value,
    /// Name of the validation metric.
    pub metric: String,
    /// The curve point at which these weights were saved.
    pub best: CurvePoint,
    /// Whether training completed.
    pub finished: bool,
    /// BLAKE3 hash of the weights file.
    pub weights: String,
}

/// A point of the training curve.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CurvePoint {
    /// Number of completed epochs.
    pub epoch: usize,
    /// Number of completed steps.
    pub step: usize,
    /// Mean training loss since the previous point.
    pub loss: f64,
    /// Metrics on the validation set, if there is one.
    pub validation: Option<ValidationMetrics>,
}

/// Metrics on a validation set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ValidationMetrics {
    /// The model selection metric; higher is better.
    pub score: f64,
    /// Validation loss, which breaks ties in `score`.
    pub loss: f64,
    /// Additional metrics by name.
    #[serde(rename = "figures")]
    pub extra_metrics: BTreeMap<String, f64>,
}

/// A checkpoint whose metadata has been read.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// Its directory.
    pub directory: PathBuf,
    /// The content of [`METADATA_FILE`].
    pub metadata: CheckpointMetadata,
}

impl Checkpoint {
    /// Reads the metadata in `directory`, and fails unless the checkpoint is of `kind`.
    pub fn open(directory: &Path, kind: &str) -> Result<Self> {
        let checkpoint = Self::open_any(directory)?;
        let actual_kind = &checkpoint.metadata.kind;
        ensure!(
            actual_kind == kind,
            "{} is a {actual_kind} checkpoint, expected a {kind} checkpoint",
            directory.display()
        );
        Ok(checkpoint)
    }

    /// Reads the metadata of a checkpoint of any kind.
    pub fn open_any(directory: &Path) -> Result<Self> {
        let path = directory.join(METADATA_FILE);
        let bytes = std::fs::read(&path)
            .with_context(|| format!("{} is not a checkpoint: cannot read {METADATA_FILE}", directory.display()))?;
        let describe_corruption = || format!("{} is corrupt", path.display());
        let value: serde_json::Value = serde_json::from_slice(&bytes).with_context(describe_corruption)?;
        let format = &value["format"];
        ensure!(
            *format == FORMAT_VERSION,
            "{} has format {format}, but this version of adscope reads format {FORMAT_VERSION}",
            path.display()
        );
        Ok(Self {
            directory: directory.into(),
            metadata: serde_json::from_value(value).with_context(describe_corruption)?,
        })
    }

    /// Deserializes [`CheckpointMetadata::model`].
    pub fn parse_model_config<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.metadata.model)
            .with_context(|| format!("{} is corrupt", self.directory.join(METADATA_FILE).display()))
    }

    /// Hashes the weights and model configuration. The directory's path is not part of the hash.
    pub fn compute_fingerprint(&self) -> String {
        let CheckpointMetadata { weights, model, .. } = &self.metadata;
        blake3::hash(format!("{weights} {model}").as_bytes()).to_string()
    }

    /// Verifies the hash of the weights and reads them onto the CPU.
    pub fn read_tensors(&self) -> Result<HashMap<String, Tensor>> {
        let path = self.directory.join(WEIGHTS_FILE);
        ensure!(
            hash_file(&path)? == self.metadata.weights,
            "{} does not match the hash in {METADATA_FILE}: the file is corrupt or from another checkpoint",
            path.display()
        );
        super::parameters::read_tensors(&path)
    }

    /// Copies the weights into `variables`.
    pub fn load_into(&self, variables: &VarStore) -> Result<()> {
        copy_into_variables(variables, &self.read_tensors()?)
            .with_context(|| self.directory.join(WEIGHTS_FILE).display().to_string())
    }
}

/// Copies into each of `variables` the entry of `tensors` with the same name.
pub fn copy_into_variables(variables: &VarStore, tensors: &HashMap<String, Tensor>) -> Result<()> {
    let _no_grad = tch::no_grad_guard();
    for (name, mut variable) in variables.variables() {
        let tensor = tensors.get(&name).with_context(|| format!("missing tensor `{name}`"))?;
        ensure!(
            tensor.size() == variable.size(),
            "tensor `{name}` has shape {:?}, expected {:?}",
            tensor.size(),
            variable.size()
        );
        variable.f_copy_(tensor)?;
    }
    Ok(())
}

/// Computes the BLAKE3 hash of the file at `path`.
pub fn hash_file(path: &Path) -> Result<String> {
    let compute_hash =
        || std::io::Result::Ok(blake3::Hasher::new().update_reader(std::fs::File::open(path)?)?.finalize());
    Ok(compute_hash().with_context(|| format!("cannot read {}", path.display()))?.to_string())
}

/// Calls `write` with a temporary path, then renames that file to `path`. Concurrent writers are not supported.
pub fn write_atomically(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let temporary_path = path.with_added_extension("partial");
    let write_and_rename = || {
        write(&temporary_path)?;
        std::fs::File::open(&temporary_path)?.sync_all()?;
        anyhow::Ok(std::fs::rename(&temporary_path, path)?)
    };
    write_and_rename().with_context(|| format!("cannot write {}", path.display()))
}

/// Atomically writes `value` to `path` as JSON.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, |temporary_path| {
        Ok(writeln!(std::fs::File::create(temporary_path)?, "{}", serde_json::to_string_pretty(value)?)?)
    })
}

/// Atomically writes `tensors`, which may be on any device, to `path`.
pub fn write_tensors(path: &Path, tensors: &[(String, Tensor)]) -> Result<()> {
    let cpu_tensors: Vec<_> =
        tensors.iter().map(|(name, tensor)| (name, tensor.detach().to(tch::Device::Cpu).contiguous())).collect();
    write_atomically(path, |temporary_path| Ok(Tensor::write_safetensors(&cpu_tensors, temporary_path)?))
}
