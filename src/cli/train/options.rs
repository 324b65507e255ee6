//! The flags of the backbone, segmenter and tagger options. Their defaults come from [`adscope::train::options`].

use std::path::PathBuf;

use super::common::ValueChoices;
use adscope::train::losses::Loss;
use adscope::train::options::{self, BackboneOptions, MinSchedule, SegmenterOptions, TaggerOptions};

const LOSS_CHOICES: ValueChoices<Loss> =
    ValueChoices(&[(Loss::Bce, "bce", "Binary cross-entropy"), (Loss::Focal, "focal", "Focal loss with a gamma of 2")]);

fn format_epochs_help(MinSchedule { epoch_count, step_count }: MinSchedule) -> String {
    format!("Number of epochs [default: {epoch_count}, or enough for {step_count} steps]")
}

#[derive(clap::Args)]
struct LossArgs {
    /// The loss function
    #[arg(long, value_parser = LOSS_CHOICES.create_parser(), default_value = LOSS_CHOICES.get_name(Loss::default()))]
    loss: Loss,
}

#[derive(clap::Args)]
struct EmaArgs {
    /// Decay of the exponential moving average of the weights
    #[arg(long = "ema", value_name = "EMA", default_value_t = options::DEFAULT_EMA_DECAY)]
    decay: f64,
}

/// The optimizer flags of the models that classify scenes.
#[derive(clap::Args)]
struct ClassifierOptimizerArgs {
    /// Number of scenes per step
    #[arg(long, default_value_t = options::DEFAULT_SCENE_BATCH_SIZE)]
    batch_size: usize,
    /// Learning rate of the classifier layers
    #[arg(long, default_value_t = options::DEFAULT_CLASSIFIER_LEARNING_RATE)]
    classifier_rate: f64,
    /// Learning rate of all other layers
    #[arg(long = "rate", value_name = "RATE", default_value_t = options::DEFAULT_ENCODER_LEARNING_RATE)]
    learning_rate: f64,
    #[command(flatten)]
    ema: EmaArgs,
}

#[derive(clap::Args)]
pub struct BackboneArgs {
    #[command(flatten)]
    objective: LossArgs,
    /// Number of epochs, each of which draws one sample per scene
    #[arg(long = "epochs", value_name = "EPOCHS", default_value_t = BackboneOptions::default().epoch_count)]
    epoch_count: usize,
    #[command(flatten)]
    optimizer: ClassifierOptimizerArgs,
    /// Number of frames, or SlowFast clips, stored per scene
    #[arg(long = "samples", value_name = "SAMPLES", default_value_t = BackboneOptions::default().samples_per_scene)]
    samples_per_scene: usize,
    /// Input width and height in pixels [default: as it was pretrained]
    #[arg(long = "size", value_name = "SIZE")]
    image_size: Option<usize>,
}

impl From<BackboneArgs> for BackboneOptions {
    fn from(args: BackboneArgs) -> Self {
        Self {
            loss: args.objective.loss,
            epoch_count: args.epoch_count,
            batch_size: args.optimizer.batch_size,
            classifier_learning_rate: args.optimizer.classifier_rate,
            learning_rate: args.optimizer.learning_rate,
            ema_decay: args.optimizer.ema.decay,
            samples_per_scene: args.samples_per_scene,
            image_size: args.image_size,
        }
    }
}

#[derive(clap::Args)]
pub struct SegmenterArgs {
    #[command(flatten)]
    objective: LossArgs,
    #[arg(long = "epochs", value_name = "EPOCHS", help = format_epochs_help(SegmenterOptions::MIN_SCHEDULE))]
    epoch_count: Option<usize>,
    /// Number of videos per step
    #[arg(long, default_value_t = SegmenterOptions::default().batch_size)]
    batch_size: usize,
    /// The learning rate
    #[arg(long = "rate", value_name = "RATE", default_value_t = SegmenterOptions::default().learning_rate)]
    learning_rate: f64,
    #[command(flatten)]
    ema: EmaArgs,
    /// Number of time steps per second of video
    #[arg(long = "per-s", value_name = "PER_S", default_value_t = SegmenterOptions::default().steps_per_s)]
    steps_per_s: f64,
    /// Number of channels of each convolution
    #[arg(long = "width", value_name = "WIDTH", default_value_t = SegmenterOptions::default().channel_count)]
    channel_count: usize,
    /// Dropout probability before the classifier
    #[arg(long, default_value_t = SegmenterOptions::default().dropout)]
    dropout: f64,
    /// Disable the cut feature and the snapping of boundaries to cuts, as in the paper
    #[arg(long)]
    no_cuts: bool,
    /// Disable the frame similarity features, as in the paper
    #[arg(long = "no-likeness")]
    no_similarity: bool,
}

impl From<SegmenterArgs> for SegmenterOptions {
    fn from(args: SegmenterArgs) -> Self {
        Self {
            loss: args.objective.loss,
            epoch_count: args.epoch_count,
            batch_size: args.batch_size,
            learning_rate: args.learning_rate,
            ema_decay: args.ema.decay,
            steps_per_s: args.steps_per_s,
            channel_count: args.channel_count,
            dropout: args.dropout,
            no_cuts: args.no_cuts,
            no_similarity: args.no_similarity,
        }
    }
}

#[derive(clap::Args)]
pub struct TaggerArgs {
    #[arg(long = "epochs", value_name = "EPOCHS", help = format_epochs_help(TaggerOptions::MIN_SCHEDULE))]
    epoch_count: Option<usize>,
    #[command(flatten)]
    optimizer: ClassifierOptimizerArgs,
    /// Dropout probability before each classifier
    #[arg(long, default_value_t = TaggerOptions::default().dropout)]
    dropout: f64,
    /// Lambda: NeXt-SoftDBoF's expansion factor
    #[arg(long = "expansion", value_name = "EXPANSION", default_value_t = TaggerOptions::default().expansion_factor)]
    expansion_factor: usize,
    /// G: its number of groups
    #[arg(long = "groups", value_name = "GROUPS", default_value_t = TaggerOptions::default().group_count)]
    group_count: usize,
    /// K: its number of clusters per group
    #[arg(long = "clusters", value_name = "CLUSTERS", default_value_t = TaggerOptions::default().cluster_count)]
    cluster_count: usize,
    /// Hub name or directory of a BERT model
    #[arg(long, value_name = "MODEL", default_value_t = TaggerOptions::default().text_model)]
    text_model: String,
    /// Maximum number of tokens per scene
    #[arg(long = "tokens", value_name = "TOKENS", default_value_t = TaggerOptions::default().max_token_count)]
    max_token_count: usize,
    /// Keep BERT's pretrained weights and encode each scene once, which is much faster on a CPU
    #[arg(long)]
    freeze_text: bool,
    /// Disable the visual branch
    #[arg(long = "no-picture")]
    no_visual: bool,
    /// Exclude on-screen text from BERT's input
    #[arg(long)]
    no_ocr: bool,
    /// Exclude speech from BERT's input
    #[arg(long)]
    no_speech: bool,
    /// A taxonomy with groups and prompts; a label that it lacks is its own prompt [default: advertising]
    #[arg(long, value_name = "FILE")]
    taxonomy: Option<PathBuf>,
    /// Disable the branch that compares SigLIP frame embeddings with each label's prompts
    #[arg(long)]
    no_prompts: bool,
}

impl From<TaggerArgs> for TaggerOptions {
    fn from(args: TaggerArgs) -> Self {
        Self {
            epoch_count: args.epoch_count,
            batch_size: args.optimizer.batch_size,
            classifier_learning_rate: args.optimizer.classifier_rate,
            learning_rate: args.optimizer.learning_rate,
            ema_decay: args.optimizer.ema.decay,
            dropout: args.dropout,
            expansion_factor: args.expansion_factor,
            group_count: args.group_count,
            cluster_count: args.cluster_count,
            text_model: args.text_model,
            max_token_count: args.max_token_count,
            freeze_text: args.freeze_text,
            no_visual: args.no_visual,
            no_ocr: args.no_ocr,
            no_speech: args.no_speech,
            taxonomy: args.taxonomy,
            no_prompts: args.no_prompts,
        }
    }
}
