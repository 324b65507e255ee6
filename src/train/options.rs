//! The options of each model, with their defaults and valid ranges.
//!
//! The command line and ablation files both take their defaults from here. The serde names are the keys of an ablation
//! file, and error messages use them.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::losses::Loss;

/// The paper's EMA decay for every model.
pub const DEFAULT_EMA_DECAY: f64 = 0.9;
/// The paper's number of scenes per step, for backbones and taggers.
pub const DEFAULT_SCENE_BATCH_SIZE: usize = 32;
/// The paper's learning rate for the classifiers of backbones and taggers.
pub const DEFAULT_CLASSIFIER_LEARNING_RATE: f64 = 1e-4;
/// The paper's learning rate for the other layers of backbones and taggers.
pub const DEFAULT_ENCODER_LEARNING_RATE: f64 = 1e-5;
const MAX_BATCH_SIZE: usize = 1 << 20;

/// Options for fine-tuning a backbone.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BackboneOptions {
    /// The loss function.
    pub loss: Loss,
    /// Number of epochs. Each draws one sample per scene.
    #[serde(rename = "epochs")]
    pub epoch_count: usize,
    /// Number of scenes per step.
    pub batch_size: usize,
    /// Learning rate of the classifier.
    #[serde(rename = "classifier_rate")]
    pub classifier_learning_rate: f64,
    /// Learning rate of the backbone.
    #[serde(rename = "rate")]
    pub learning_rate: f64,
    /// Decay of the EMA weights.
    #[serde(rename = "ema")]
    pub ema_decay: f64,
    /// Number of frames, or SlowFast clips, stored per scene.
    #[serde(rename = "samples")]
    pub samples_per_scene: usize,
    /// Input width and height in pixels. Defaults to the pretrained size.
    #[serde(rename = "size")]
    pub image_size: Option<usize>,
}

impl Default for BackboneOptions {
    fn default() -> Self {
        Self {
            loss: Loss::default(),
            epoch_count: 10,
            batch_size: DEFAULT_SCENE_BATCH_SIZE,
            classifier_learning_rate: DEFAULT_CLASSIFIER_LEARNING_RATE,
            learning_rate: DEFAULT_ENCODER_LEARNING_RATE,
            ema_decay: DEFAULT_EMA_DECAY,
            samples_per_scene: 4,
            image_size: None,
        }
    }
}

impl BackboneOptions {
    /// Fails if a value is out of range.
    pub fn validate(&self) -> Result<()> {
        check_range("batch_size", self.batch_size, 1..=MAX_BATCH_SIZE)?;
        check_range("samples", self.samples_per_scene, 1..=256)?;
        self.image_size.map_or(Ok(()), |size| check_range("size", size, 32..=1024))
    }
}

/// Options for the architecture and training of a segmenter.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SegmenterOptions {
    /// The loss function.
    pub loss: Loss,
    /// Number of epochs. Defaults to [`Self::MIN_SCHEDULE`].
    #[serde(rename = "epochs")]
    pub epoch_count: Option<usize>,
    /// Number of videos per step.
    pub batch_size: usize,
    /// The learning rate.
    #[serde(rename = "rate")]
    pub learning_rate: f64,
    /// Decay of the EMA weights.
    #[serde(rename = "ema")]
    pub ema_decay: f64,
    /// Number of time steps per second of video.
    #[serde(rename = "per_s")]
    pub steps_per_s: f64,
    /// Number of channels of each convolution.
    #[serde(rename = "width")]
    pub channel_count: usize,
    /// Dropout probability before the classifier.
    pub dropout: f64,
    /// Disables the cut feature and the snapping of boundaries to cuts.
    pub no_cuts: bool,
    /// Disables the frame similarity features.
    #[serde(rename = "no_likeness")]
    pub no_similarity: bool,
}

impl Default for SegmenterOptions {
    fn default() -> Self {
        Self {
            loss: Loss::default(),
            epoch_count: None,
            batch_size: 64,
            learning_rate: 1e-4,
            ema_decay: DEFAULT_EMA_DECAY,
            steps_per_s: 2.0,
            channel_count: 64,
            dropout: 0.5,
            no_cuts: false,
            no_similarity: false,
        }
    }
}

impl SegmenterOptions {
    /// The length of training if `epoch_count` is `None`.
    pub const MIN_SCHEDULE: MinSchedule = MinSchedule { epoch_count: 30, step_count: 600 };

    /// Fails if a value is out of range.
    pub fn validate(&self) -> Result<()> {
        check_range("per_s", self.steps_per_s, 1.0..=60.0)?;
        check_range("width", self.channel_count, 1..=4096)?;
        check_dropout(self.dropout)
    }
}

/// Options for the architecture and training of a tagger.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TaggerOptions {
    /// Number of epochs. Defaults to [`Self::MIN_SCHEDULE`].
    #[serde(rename = "epochs")]
    pub epoch_count: Option<usize>,
    /// Number of scenes per step.
    pub batch_size: usize,
    /// Learning rate of the classifiers.
    #[serde(rename = "classifier_rate")]
    pub classifier_learning_rate: f64,
    /// Learning rate of NeXt-SoftDBoF and BERT.
    #[serde(rename = "rate")]
    pub learning_rate: f64,
    /// Decay of the EMA weights.
    #[serde(rename = "ema")]
    pub ema_decay: f64,
    /// Dropout probability before each classifier.
    pub dropout: f64,
    /// λ: NeXt-SoftDBoF's expansion factor.
    #[serde(rename = "expansion")]
    pub expansion_factor: usize,
    /// G: its number of groups.
    #[serde(rename = "groups")]
    pub group_count: usize,
    /// K: its number of clusters per group.
    #[serde(rename = "clusters")]
    pub cluster_count: usize,
    /// Hub name or directory of a BERT model.
    pub text_model: String,
    /// Maximum number of tokens per scene.
    #[serde(rename = "tokens")]
    pub max_token_count: usize,
    /// Keeps BERT's pretrained weights, so that each scene is encoded only once.
    pub freeze_text: bool,
    /// Disables the visual branch.
    #[serde(rename = "no_picture")]
    pub no_visual: bool,
    /// Excludes on-screen text from BERT's input.
    pub no_ocr: bool,
    /// Excludes speech from BERT's input.
    pub no_speech: bool,
    /// The taxonomy that provides label groups and prompts. Defaults to that of the `[tags]` section.
    pub taxonomy: Option<PathBuf>,
    /// Disables the prompt similarity branch.
    pub no_prompts: bool,
}

impl Default for TaggerOptions {
    fn default() -> Self {
        Self {
            epoch_count: None,
            batch_size: DEFAULT_SCENE_BATCH_SIZE,
            classifier_learning_rate: DEFAULT_CLASSIFIER_LEARNING_RATE,
            learning_rate: DEFAULT_ENCODER_LEARNING_RATE,
            ema_decay: DEFAULT_EMA_DECAY,
            dropout: 0.5,
            expansion_factor: 2,
            group_count: 4,
            cluster_count: 256,
            text_model: "google-bert/bert-base-multilingual-cased".into(),
            max_token_count: 256,
            freeze_text: false,
            no_visual: false,
            no_ocr: false,
            no_speech: false,
            taxonomy: None,
            no_prompts: false,
        }
    }
}

impl TaggerOptions {
    /// The length of training if `epoch_count` is `None`.
    pub const MIN_SCHEDULE: MinSchedule = MinSchedule { epoch_count: 10, step_count: 200 };

    /// Fails if a value is out of range or every input is disabled.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            !(self.no_visual && self.no_ocr && self.no_speech),
            "a tagger requires at least one input, but `no_picture`, `no_ocr` and `no_speech` are all set"
        );
        check_range("batch_size", self.batch_size, 1..=MAX_BATCH_SIZE)?;
        check_range("expansion", self.expansion_factor, 1..=16)?;
        check_range("groups", self.group_count, 1..=64)?;
        check_range("clusters", self.cluster_count, 2..=16_384)?;
        check_range("tokens", self.max_token_count, 4..=8192)?;
        check_dropout(self.dropout)
    }
}

/// Lower bounds on the length of training, so that a small dataset still gets enough steps.
#[derive(Clone, Copy, Debug)]
pub struct MinSchedule {
    /// Minimum number of epochs.
    pub epoch_count: usize,
    /// Minimum number of steps.
    pub step_count: usize,
}

impl MinSchedule {
    /// Returns the smallest number of epochs that satisfies both bounds.
    pub fn compute_epoch_count(self, example_count: usize, batch_size: usize) -> usize {
        let steps_per_epoch = example_count.div_ceil(batch_size.max(1)).max(1);
        self.step_count.div_ceil(steps_per_epoch).max(self.epoch_count)
    }
}

fn check_dropout(dropout: f64) -> Result<()> {
    ensure!((0.0..1.0).contains(&dropout), "`dropout` must be at least 0 and less than 1, not {dropout}");
    Ok(())
}

fn check_range<T: PartialOrd + std::fmt::Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    ensure!(range.contains(&value), "`{key}` must be from {} to {}, not {value}", range.start(), range.end());
    Ok(())
}
