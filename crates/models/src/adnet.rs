//! Ad-Net (Minaee et al., 2018): a two-stream CNN that classifies a shot as advert or programme.
//!
//! Each stream has three convolution, ReLU and pooling layers and one dense layer. The concatenated outputs pass
//! through dropout into a detection head and a category head. The paper does not specify the layer widths.

use serde::{Deserialize, Serialize};
use tch::nn::{self, Module};
use tch::{Device, Kind, Tensor};

use super::layers::concat_on_device;

/// The `kind` of its checkpoints.
pub const CHECKPOINT_KIND: &str = "adnet";
/// Number of keyframes per shot.
pub const KEYFRAME_COUNT: usize = 3;
/// Width and height of a keyframe in pixels.
pub const KEYFRAME_SIZE: usize = 112;
/// Number of frequency bands in the spectrogram.
pub const BAND_COUNT: usize = 64;
/// Number of spectrogram columns, independent of the shot's duration.
pub const SPECTROGRAM_COLUMN_COUNT: usize = 112;

const CHANNEL_COUNTS: [i64; 3] = [16, 32, 64];
const DENSE_DIM: i64 = 128;
const DROPOUT: f64 = 0.5;

/// The input streams of an [`AdNet`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AdNetStreams {
    /// Keyframes only.
    #[serde(rename = "picture")]
    Visual,
    /// The spectrogram only.
    #[serde(rename = "sound")]
    Audio,
    /// Both, fused.
    Both,
}

/// The `model` object in the metadata of an Ad-Net checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdNetConfig {
    /// The input streams.
    pub streams: AdNetStreams,
    /// Class names of the category head; empty if there is no such head.
    pub categories: Vec<String>,
}

/// The model input for one shot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShotInput {
    /// [`KEYFRAME_COUNT`] center crops of [`KEYFRAME_SIZE`] pixels square, as packed RGB.
    #[serde(with = "serde_bytes")]
    pub frames: Vec<u8>,
    /// [`SPECTROGRAM_COLUMN_COUNT`] by [`BAND_COUNT`] quantized magnitudes.
    #[serde(with = "serde_bytes")]
    pub spectrogram: Vec<u8>,
}

struct ConvStream {
    convolutions: Vec<nn::Conv2D>,
    dense: nn::Linear,
}

impl ConvStream {
    fn new(path: nn::Path, channel_count: usize, height: usize, width: usize) -> Self {
        let config = nn::ConvConfig { padding: 1, ..Default::default() };
        let input_channel_counts = [channel_count as i64, CHANNEL_COUNTS[0], CHANNEL_COUNTS[1]];
        let create_layer = |layer_index: usize| {
            nn::conv2d(
                &path / format!("conv{layer_index}"),
                input_channel_counts[layer_index],
                CHANNEL_COUNTS[layer_index],
                3,
                config,
            )
        };
        let flattened_dim = CHANNEL_COUNTS[2] * (height / 8 * (width / 8)) as i64;
        Self {
            convolutions: (0..3).map(create_layer).collect(),
            dense: nn::linear(&path / "dense", flattened_dim, DENSE_DIM, Default::default()),
        }
    }

    /// `pixels` is a u8 tensor in channels-last layout, in which convolution and pooling are fastest.
    fn forward(&self, pixels: &Tensor) -> Tensor {
        let input = (pixels.to_kind(Kind::Float) / 127.5 - 1.0).permute([0, 3, 1, 2]);
        // Max pooling commutes with ReLU, and pooling first leaves a quarter of the elements.
        let pooled = self
            .convolutions
            .iter()
            .fold(input, |feature_maps, layer| layer.forward(&feature_maps).max_pool2d_default(2).relu());
        self.dense.forward(&pooled.flatten(1, -1)).relu()
    }
}

/// The two-stream model.
pub struct AdNet {
    visual_stream: Option<ConvStream>,
    audio_stream: Option<ConvStream>,
    detection_head: nn::Linear,
    category_head: Option<nn::Linear>,
    device: Device,
}

/// Logits for a batch of shots.
pub struct AdNetLogits {
    /// Two logits per shot: programme, then advert.
    pub detection: Tensor,
    /// One logit per category, if the model has a category head.
    pub category: Option<Tensor>,
}

impl AdNet {
    /// Creates newly initialized variables under `path`.
    pub fn new(path: &nn::Path, config: &AdNetConfig) -> Self {
        let visual_stream = (config.streams != AdNetStreams::Audio)
            .then(|| ConvStream::new(path / "picture", 3 * KEYFRAME_COUNT, KEYFRAME_SIZE, KEYFRAME_SIZE));
        let audio_stream = (config.streams != AdNetStreams::Visual)
            .then(|| ConvStream::new(path / "sound", 1, SPECTROGRAM_COLUMN_COUNT, BAND_COUNT));
        let fused_dim = DENSE_DIM * if config.streams == AdNetStreams::Both { 2 } else { 1 };
        // Zero-initialized heads predict a uniform distribution regardless of the scale of the streams.
        let head_config = nn::LinearConfig { ws_init: nn::Init::Const(0.0), ..Default::default() };
        let create_head =
            |name: &str, class_count: usize| nn::linear(path / name, fused_dim, class_count as i64, head_config);
        let category = (!config.categories.is_empty()).then(|| create_head("category", config.categories.len()));
        Self {
            visual_stream,
            audio_stream,
            detection_head: create_head("detection", 2),
            category_head: category,
            device: path.device(),
        }
    }

    /// Computes the logits of `shots`, with dropout if `training`.
    pub fn forward(&self, shots: &[&ShotInput], training: bool) -> AdNetLogits {
        let stack_bytes = |get_bytes: fn(&ShotInput) -> &[u8]| {
            concat_on_device(&shots.iter().map(|shot| get_bytes(shot)).collect::<Vec<_>>(), 0, self.device)
        };
        let size = KEYFRAME_SIZE as i64;
        let visual_features = self.visual_stream.as_ref().map(|stream| {
            let frames = stack_bytes(|shot| &shot.frames).view([-1, KEYFRAME_COUNT as i64, size, size, 3]);
            stream.forward(&frames.permute([0, 2, 3, 1, 4]).flatten(3, 4))
        });
        let audio_features = self.audio_stream.as_ref().map(|stream| {
            stream.forward(&stack_bytes(|shot| &shot.spectrogram).view([
                -1,
                SPECTROGRAM_COLUMN_COUNT as i64,
                BAND_COUNT as i64,
                1,
            ]))
        });
        let fused = Tensor::cat(&Vec::from_iter(visual_features.into_iter().chain(audio_features)), 1)
            .dropout(DROPOUT, training);
        AdNetLogits {
            detection: self.detection_head.forward(&fused),
            category: self.category_head.as_ref().map(|head| head.forward(&fused)),
        }
    }

    /// Returns the sum of the squared weights of each stream's dense layer.
    pub fn compute_l2_penalty(&self) -> Tensor {
        let squared_norms =
            self.visual_stream.iter().chain(&self.audio_stream).map(|stream| stream.dense.ws.square().sum(Kind::Float));
        squared_norms.sum()
    }
}
