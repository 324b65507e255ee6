//! Fixed-resolution SigLIP and SigLIP 2: images and texts as unit vectors in a shared embedding space.

mod image;
mod text;
mod tokens;

use anyhow::{Result, ensure};
pub use image::ImageEncoder;
use serde::Deserialize;
use tch::{Kind, Tensor};
pub use text::{embed_texts, embed_texts_cached};

use super::files::ModelLocation;
use super::layers::as_f32_slice;
use super::transfer::download;
use super::transformer::BlockConfig;
use super::weights::{self, SafetensorsFile, WeightSource};

/// The files that the image encoder needs. The text encoder also needs `tokenizer.json`.
pub const FILES: [&str; 2] = ["config.json", weights::WEIGHTS_FILE];

/// A model's `config.json`. Omitted fields default to the base model's values.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SiglipConfig {
    model_type: String,
    vision_config: TowerConfig,
    text_config: TowerConfig,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
struct TowerConfig {
    hidden_size: i64,
    intermediate_size: i64,
    num_hidden_layers: i64,
    num_attention_heads: i64,
    layer_norm_eps: f64,
    image_size: i64,
    patch_size: i64,
    vocab_size: i64,
    max_position_embeddings: i64,
}

impl Default for TowerConfig {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            layer_norm_eps: 1e-6,
            image_size: 224,
            patch_size: 16,
            vocab_size: 32_000,
            max_position_embeddings: 64,
        }
    }
}

impl TowerConfig {
    fn block_config(&self) -> BlockConfig {
        BlockConfig {
            width: self.hidden_size,
            head_count: self.num_attention_heads,
            hidden_width: self.intermediate_size,
            epsilon: self.layer_norm_eps,
        }
    }
}

impl SiglipConfig {
    /// Reads the configuration of `model`, a hub name or a directory.
    pub fn load(model: &str) -> Result<Self> {
        let config: Self = ModelLocation(model).read_json("config.json")?;
        ensure!(
            config.model_type == "siglip",
            "{model} has model_type `{}`, not a fixed-resolution SigLIP",
            config.model_type
        );
        Ok(config)
    }

    /// The width and height of input images, in pixels.
    pub fn image_size(&self) -> usize {
        self.vision_config.image_size as usize
    }
}

/// The affine map from cosine similarity to the model's logit.
#[derive(Clone, Copy, Debug)]
pub struct LogitParameters {
    /// Multiplies the cosine similarity.
    pub scale: f32,
    /// Added after scaling.
    pub bias: f32,
}

/// Loads the logit scale and bias of `model`.
pub fn load_logit_parameters(model: &str) -> Result<LogitParameters> {
    let weights = open_weights(model)?;
    let load_scalar = |name| anyhow::Ok(weights.load_tensor(name, &[1])?.double_value(&[0]) as f32);
    Ok(LogitParameters { scale: load_scalar("logit_scale")?.exp(), bias: load_scalar("logit_bias")? })
}

/// Hashes the configuration and weights of `model`, for stage cache keys.
pub fn hash_model(model: &str) -> Result<String> {
    ModelLocation(model).hash_files(&FILES)
}

fn open_weights(model: &str) -> Result<SafetensorsFile> {
    SafetensorsFile::open(&ModelLocation(model).fetch_file(weights::WEIGHTS_FILE)?)
}

/// L2-normalizes the rows of a `[batch, width]` tensor.
fn normalize_rows(rows: &Tensor) -> Result<Vec<Vec<f32>>> {
    let rows = download(rows)?.to_kind(Kind::Float);
    let rows = (&rows / rows.norm_scalaropt_dim(2, [1], true)).contiguous();
    ensure!(as_f32_slice(&rows).iter().all(|value| value.is_finite()), "SigLIP output contains NaN or infinity");
    Ok(as_f32_slice(&rows).chunks(rows.size()[1] as usize).map(<[f32]>::to_vec).collect())
}
