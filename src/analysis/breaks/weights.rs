//! The weights of a break detector: three logistic models, prompt embeddings, and a linear probe on frame embeddings.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use super::features::{ADVERT_END_FEATURE_NAMES, SEGMENT_FEATURE_NAMES, SPLICE_FEATURE_NAMES};
use super::visual_features::BreakPrompts;
use crate::models::structuring::checkpoint::{Checkpoint, CheckpointMetadata};

/// The `kind` of its checkpoints.
pub const CHECKPOINT_KIND: &str = "detector";
/// The checkpoint key prefix and the feature names of each logistic model.
pub const LOGISTIC_MODELS: [(&str, &[&str]); 3] =
    [("moment", SEGMENT_FEATURE_NAMES), ("join", SPLICE_FEATURE_NAMES), ("closing", ADVERT_END_FEATURE_NAMES)];
/// Checkpoint key prefix of the prompt embeddings and the probe.
pub const EMBEDDING_KEY_PREFIX: &str = "vectors.";
/// Standardized features are clamped to this magnitude, so that one outlier cannot dominate a score.
pub const MAX_Z_SCORE: f32 = 3.0;

const BUILT_IN_METADATA: &str = include_str!("builtin/checkpoint.json");
const BUILT_IN_WEIGHTS: &[u8] = include_bytes!("builtin/model.safetensors");

/// The `model` object in the metadata of a detector checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BreakDetectorConfig {
    /// The `model` column of the `frames` rows that it was trained on.
    pub frames_model: String,
    /// The feature names of each logistic model.
    #[serde(rename = "cues")]
    pub feature_names: BTreeMap<String, Vec<String>>,
    /// The prompts that frames are compared with.
    pub prompts: BreakPrompts,
}

impl BreakDetectorConfig {
    /// Creates the configuration with the current features and prompts.
    pub fn new(frames_model: String) -> Self {
        let names =
            LOGISTIC_MODELS.map(|(name, names)| (name.into(), names.iter().map(|&feature| feature.into()).collect()));
        Self { frames_model, feature_names: names.into(), prompts: BreakPrompts::built_in() }
    }
}

/// Logistic regression on standardized features.
pub struct LogisticModel {
    /// The mean, standard deviation and weight of each feature.
    terms: Vec<[f32; 3]>,
    bias: f32,
}

impl LogisticModel {
    fn from_tensors(tensors: &HashMap<String, Tensor>, (name, feature_names): (&str, &[&str])) -> Result<Self> {
        let read_parameter = |suffix: &str, length: usize| {
            let tensor = tensors.get(&format!("{name}.{suffix}")).filter(|tensor| tensor.size() == [length as i64]);
            anyhow::Ok(Vec::<f32>::try_from(
                tensor.with_context(|| format!("missing tensor `{name}.{suffix}` of length {length}"))?,
            )?)
        };
        let (mean, std, weight) = (
            read_parameter("mean", feature_names.len())?,
            read_parameter("spread", feature_names.len())?,
            read_parameter("weight", feature_names.len())?,
        );
        Ok(Self {
            terms: (0..feature_names.len()).map(|index| [mean[index], std[index], weight[index]]).collect(),
            bias: read_parameter("bias", 1)?[0],
        })
    }

    /// Computes the logit of `features`. A NaN feature is imputed with its mean.
    pub fn compute_logit(&self, features: &[f32]) -> f64 {
        let non_nan_features = features.iter().zip(&self.terms).filter(|(feature, _)| !feature.is_nan());
        let terms = non_nan_features
            .map(|(feature, [mean, std, weight])| weight * ((feature - mean) / std).clamp(-MAX_Z_SCORE, MAX_Z_SCORE));
        f64::from(self.bias + terms.sum::<f32>())
    }
}

/// A trained break detector.
pub struct BreakDetectorWeights {
    pub config: BreakDetectorConfig,
    pub segment_model: LogisticModel,
    pub splice_model: LogisticModel,
    pub advert_end_model: LogisticModel,
    /// Prompt embeddings and the probe, as passed to [`super::visual_features::VisualFeatures::new`].
    pub embeddings: BTreeMap<String, Tensor>,
}

impl BreakDetectorWeights {
    fn new(config: BreakDetectorConfig, tensors: HashMap<String, Tensor>) -> Result<Self> {
        ensure!(
            config.feature_names == BreakDetectorConfig::new(String::new()).feature_names,
            "the checkpoint's `cues` differ from the features of this version of adscope: retrain the detector"
        );
        let [segment_model, splice_model, advert_end_model] =
            LOGISTIC_MODELS.map(|model| LogisticModel::from_tensors(&tensors, model));
        let embeddings = tensors.iter().filter_map(|(name, tensor)| {
            Some((name.strip_prefix(EMBEDDING_KEY_PREFIX)?.into(), tensor.to_kind(Kind::Float)))
        });
        Ok(Self {
            config,
            segment_model: segment_model?,
            splice_model: splice_model?,
            advert_end_model: advert_end_model?,
            embeddings: embeddings.collect(),
        })
    }

    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        Self::new(checkpoint.parse_model_config()?, checkpoint.read_tensors()?)
            .with_context(|| checkpoint.directory.display().to_string())
    }

    pub fn load_built_in() -> Result<Self> {
        let copy_tensor = |(name, view): (String, safetensors::tensor::TensorView)| {
            let size: Vec<i64> = view.shape().iter().map(|&length| length as i64).collect();
            let kind = if view.dtype() == Dtype::F16 { Kind::Half } else { Kind::Float };
            (name, Tensor::from_data_size(view.data(), &size, kind))
        };
        let tensors = SafeTensors::deserialize(BUILT_IN_WEIGHTS)?.tensors().into_iter().map(copy_tensor).collect();
        Self::new(parse_built_in_checkpoint()?.parse_model_config()?, tensors)
    }
}

/// Parses the metadata of the built-in detector. The result's `directory` is empty.
pub fn parse_built_in_checkpoint() -> Result<Checkpoint> {
    Ok(Checkpoint {
        directory: Default::default(),
        metadata: serde_json::from_str::<CheckpointMetadata>(BUILT_IN_METADATA)?,
    })
}
