//! The scene segmenter: a temporal convolutional network that classifies each time step as a scene edge or not.
//!
//! A batch concatenates its videos with gaps that are zeroed before every convolution. No video is padded to the
//! maximum length, and no video's logits depend on the other videos.

use serde::{Deserialize, Serialize};
use tch::nn::{self, ConvConfig};
use tch::{Device, Tensor};

use super::standardizer::Standardizer;
use crate::layers::concat_on_device;

const BLOCK_COUNT: usize = 2;
const DILATIONS: [i64; 4] = [1, 2, 4, 8];
/// Number of steps between videos in a batch: the maximum dilation.
const GAP_STEP_COUNT: usize = 8;
/// On a GPU the last gap pads a batch to a multiple of this length, because cuDNN plans each new input shape.
const GPU_LENGTH_MULTIPLE: u64 = 256;

/// Dimensions of a [`Tcn`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TcnConfig {
    /// Length of a feature vector.
    #[serde(rename = "features")]
    pub feature_dim: i64,
    /// Number of auxiliary features per step.
    #[serde(rename = "cues")]
    pub auxiliary_dim: i64,
    /// Number of channels of each convolution.
    #[serde(rename = "width")]
    pub channel_count: i64,
    /// Dropout probability before the classifier.
    pub dropout: f64,
}

/// The model input for one video, sampled at regular time steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepSequence {
    /// Concatenated feature vectors.
    #[serde(with = "super::serde_f32")]
    pub features: Vec<f32>,
    /// For each step, the index of its vector in `features`.
    pub feature_indices: Vec<i64>,
    /// Concatenated auxiliary features of each step.
    #[serde(with = "super::serde_f32")]
    pub auxiliary_features: Vec<f32>,
}

/// Concatenated [`StepSequence`]s on a device.
pub struct TcnBatch {
    features: Tensor,
    feature_indices: Tensor,
    auxiliary_features: Tensor,
    /// Position of each step in the sequence that includes the gaps.
    step_positions: Tensor,
    padded_length: i64,
    /// Per step: 1 to use the feature vector, 0 to use only the auxiliary features.
    pub feature_mask: Option<Tensor>,
}

impl TcnBatch {
    /// Concatenates `videos` on `device`.
    pub fn new<'a>(videos: impl IntoIterator<Item = &'a StepSequence>, config: &TcnConfig, device: Device) -> Self {
        let (mut features, mut feature_indices, mut auxiliary_features, mut step_positions, mut padded_length) =
            (vec![], vec![], vec![], vec![], 0);
        let mut row_offset = 0;
        for video in videos {
            feature_indices.extend(video.feature_indices.iter().map(|row| row_offset + row));
            features.push(&video.features[..]);
            row_offset += video.features.len() as i64 / config.feature_dim;
            auxiliary_features.extend_from_slice(&video.auxiliary_features);
            step_positions.extend(padded_length..padded_length + video.feature_indices.len() as i64);
            padded_length += (video.feature_indices.len() + GAP_STEP_COUNT) as i64;
        }
        if device.is_cuda() {
            padded_length = (padded_length as u64).next_multiple_of(GPU_LENGTH_MULTIPLE) as i64;
        }
        Self {
            features: concat_on_device(&features, 0, device).view([-1, config.feature_dim]),
            auxiliary_features: Tensor::from_slice(&auxiliary_features)
                .view([feature_indices.len() as i64, config.auxiliary_dim])
                .to(device),
            feature_indices: Tensor::from_slice(&feature_indices).to(device),
            step_positions: Tensor::from_slice(&step_positions).to(device),
            padded_length,
            feature_mask: None,
        }
    }
}

/// The temporal convolutional network.
pub struct Tcn {
    /// Standardizes feature vectors.
    pub feature_standardizer: Standardizer,
    /// Standardizes auxiliary features.
    pub auxiliary_standardizer: Standardizer,
    feature_projection: nn::Linear,
    auxiliary_projection: nn::Linear,
    dilated_convs: Vec<nn::Conv1D>,
    output_conv: nn::Conv1D,
    classifier: nn::Linear,
    dropout: f64,
}

impl Tcn {
    /// Creates randomly initialized variables under `path`.
    pub fn new(path: &nn::Path, config: &TcnConfig) -> Self {
        let TcnConfig { feature_dim, auxiliary_dim, channel_count, dropout } = *config;
        let create_normal_init =
            |input_dim: i64| nn::Init::Randn { mean: 0.0, stdev: (3.0 * input_dim.max(1) as f64).powf(-0.5) };
        let create_conv = |path: nn::Path, dilation| {
            let conv_config = ConvConfig {
                dilation,
                padding: dilation,
                ws_init: create_normal_init(3 * channel_count),
                ..Default::default()
            };
            nn::conv1d(path, channel_count, channel_count, 3, conv_config)
        };
        let create_linear = |name: &str, input_dim, output_dim, ws_init| {
            nn::linear(
                path / name,
                input_dim,
                output_dim,
                nn::LinearConfig { ws_init, bs_init: Some(nn::Init::Const(0.0)), bias: true },
            )
        };
        let dilations = DILATIONS.into_iter().cycle().take(BLOCK_COUNT * DILATIONS.len());
        Self {
            feature_standardizer: Standardizer::new(&(path / "standard_features"), feature_dim),
            auxiliary_standardizer: Standardizer::new(&(path / "standard_cues"), auxiliary_dim),
            // Zero initialization favors the auxiliary features, which generalize better to unseen footage.
            feature_projection: create_linear("features", feature_dim, channel_count, nn::Init::Const(0.0)),
            auxiliary_projection: create_linear(
                "cues",
                auxiliary_dim,
                channel_count,
                create_normal_init(auxiliary_dim),
            ),
            dilated_convs: dilations
                .enumerate()
                .map(|(layer_index, dilation)| create_conv(path / "dilated" / layer_index, dilation))
                .collect(),
            output_conv: create_conv(path / "plain", 1),
            classifier: create_linear("classifier", channel_count, 1, create_normal_init(channel_count)),
            dropout,
        }
    }

    /// Returns the logit of each step of each video, in order.
    pub fn compute_logits(&self, batch: &TcnBatch, training: bool) -> Tensor {
        let mut projected = self
            .feature_standardizer
            .apply(&batch.features)
            .apply(&self.feature_projection)
            .index_select(0, &batch.feature_indices);
        if let Some(feature_mask) = &batch.feature_mask {
            projected *= feature_mask.unsqueeze(1);
        }
        let steps = (projected
            + self.auxiliary_standardizer.apply(&batch.auxiliary_features).apply(&self.auxiliary_projection))
        .tr()
        .unsqueeze(0);
        let options = (steps.kind(), steps.device());
        let step_mask = Tensor::zeros([batch.padded_length], options).index_fill(0, &batch.step_positions, 1);
        let mut hidden = Tensor::zeros([1, steps.size()[1], batch.padded_length], options).index_copy(
            2,
            &batch.step_positions,
            &steps,
        );
        for conv in &self.dilated_convs {
            hidden = hidden.addcmul(&hidden.apply(conv).relu_(), &step_mask);
        }
        let steps = hidden.apply(&self.output_conv).relu_().squeeze_dim(0).tr().index_select(0, &batch.step_positions);
        steps.dropout(self.dropout, training).apply(&self.classifier).squeeze_dim(1)
    }
}
