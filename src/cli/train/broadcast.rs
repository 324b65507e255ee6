//! `adscope train adnet` and `adscope train detector`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::common::{CommonArgs, OutputArgs, SeedArgs, ValueChoices};
use crate::UsageError;
use adscope::lake::Address;
use adscope::models::adnet::AdNetStreams;
use adscope::models::device::Devices;
use adscope::train::broadcast::{
    AdnetMetrics, AdnetTraining, DetectionMetrics, DetectorTraining, LabeledSources, PARTITION_NAMES,
};
use adscope::train::trainer::{LearningRateDecay, OptimizerKind, TrainingConfig};

const STREAM_CHOICES: ValueChoices<AdNetStreams> = ValueChoices(&[
    (AdNetStreams::Visual, "picture", "Keyframes only"),
    (AdNetStreams::Audio, "sound", "The spectrogram only"),
    (AdNetStreams::Both, "both", "Both, fused"),
]);

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct LabeledSourceArgs {
    /// Videos that are entirely advertising
    #[arg(long, value_name = "PATH")]
    adverts: Vec<Address>,
    /// Videos without advertising
    #[arg(long, value_name = "PATH")]
    programmes: Vec<Address>,
    /// Recordings whose breaks are listed in NAME.edl next to each one
    #[arg(long, value_name = "PATH")]
    recordings: Vec<Address>,
    /// The directory of the EDL files, if they are not next to the recordings
    #[arg(long = "edl", value_name = "DIR", requires = "recordings")]
    edl_directory: Option<PathBuf>,
}

impl From<LabeledSourceArgs> for LabeledSources {
    fn from(LabeledSourceArgs { adverts, programmes, recordings, edl_directory }: LabeledSourceArgs) -> Self {
        Self { adverts, programmes, recordings, edl_directory }
    }
}

#[derive(clap::Args)]
struct BroadcastArgs {
    #[command(flatten)]
    sources: LabeledSourceArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    random: SeedArgs,
    #[command(flatten)]
    common: CommonArgs,
}

/// Train Ad-Net on directories of videos; the subdirectories of --adverts are its categories
#[derive(clap::Args)]
#[command(after_help = "Example:\n  adscope train adnet --adverts ads --programmes shows --out runs/adnet")]
pub struct AdnetArgs {
    #[command(flatten)]
    training: BroadcastArgs,
    /// The model's input streams
    #[arg(long, value_parser = STREAM_CHOICES.create_parser(), default_value = "both", help_heading = "Settings")]
    streams: AdNetStreams,
    /// Number of epochs
    #[arg(long = "epochs", value_name = "EPOCHS", default_value_t = 100, help_heading = "Settings")]
    epoch_count: usize,
    /// Number of shots per step
    #[arg(long, default_value_t = 200, help_heading = "Settings")]
    batch_size: usize,
    /// The learning rate. From the 51st epoch it decays by 5% per epoch, to a minimum of 0.00001
    #[arg(long = "rate", value_name = "RATE", default_value_t = 1e-3, help_heading = "Settings")]
    learning_rate: f64,
    /// SGD's momentum
    #[arg(long, default_value_t = 0.9, help_heading = "Settings")]
    momentum: f64,
    /// Weight of the category loss
    #[arg(long, default_value_t = 0.5, help_heading = "Settings")]
    category_weight: f64,
    /// Weight of the L2 penalty on each stream's dense layer
    #[arg(long = "l2", value_name = "L2", default_value_t = 1e-4, help_heading = "Settings")]
    l2_weight: f64,
}

/// Train the logistic break detector on lakes of indexed videos
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  adscope train detector --adverts ads-lake --programmes shows-lake --out runs/detector"
)]
pub struct DetectorArgs {
    #[command(flatten)]
    training: BroadcastArgs,
    /// Directory of the SigLIP model that embedded the lakes' frames, if it is not on the hub
    #[arg(long = "model", value_name = "DIR")]
    frames_model: Option<String>,
}

pub fn train_adnet(args: AdnetArgs) -> Result<()> {
    let AdnetArgs { training, streams, epoch_count, batch_size, learning_rate, momentum, category_weight, l2_weight } =
        args;
    let limits = [
        ("rate", learning_rate, 10.0),
        ("momentum", momentum, 0.999),
        ("category-weight", category_weight, 1e3),
        ("l2", l2_weight, 1e3),
    ];
    if let Some((flag, value, max)) = limits.into_iter().find(|(_, value, max)| !(0.0..=*max).contains(value)) {
        return Err(UsageError(anyhow!("--{flag} must be from 0 to {max}, not {value}")).into());
    }
    let BroadcastArgs { sources, output, random, common: CommonArgs { split_file, device, json } } = training;
    let config = TrainingConfig {
        epoch_count,
        batch_size,
        seed: random.seed,
        optimizer: OptimizerKind::Sgd { momentum },
        learning_rates: vec![learning_rate],
        decay: Some(LearningRateDecay { after_epoch: 50, factor: 0.95, min_rate: 1e-5 }),
        weight_decay: 0.0,
        ema_decay: 0.0,
    };
    let (sources, output, device) = (sources.into(), output.into(), Devices::find(device)?.primary_device());
    let metrics =
        AdnetTraining { sources, split_file, streams, category_weight, l2_weight, config, output, device }.run()?;
    print_metrics(&metrics, json, |AdnetMetrics { detection, balanced_accuracy, category_accuracy, .. }| {
        let category_text = category_accuracy.map(|accuracy| format!(", category accuracy {accuracy:.3}"));
        format!(
            "{}, balanced accuracy {balanced_accuracy:.3}{}",
            format_metrics(detection, "shots"),
            category_text.unwrap_or_default()
        )
    })
}

pub fn train_detector(DetectorArgs { training, frames_model }: DetectorArgs) -> Result<()> {
    let BroadcastArgs { sources, output, random, common: CommonArgs { split_file, device, json } } = training;
    let (sources, output, device) = (sources.into(), output.into(), Devices::find(device)?.primary_device());
    let metrics = DetectorTraining { sources, split_file, frames_model, seed: random.seed, output, device }.run()?;
    print_metrics(&metrics, json, |metrics| format_metrics(metrics, "seconds"))
}

fn format_metrics(DetectionMetrics { count, accuracy, precision, recall }: &DetectionMetrics, unit: &str) -> String {
    let [accuracy, precision, recall] =
        [accuracy, precision, recall].map(|value| if value.is_finite() { format!("{value:.3}") } else { "-".into() });
    format!("{count:.0} {unit}, accuracy {accuracy}, precision {precision}, recall {recall}")
}

fn print_metrics<T: Serialize>(
    by_partition: &BTreeMap<&str, T>,
    json: bool,
    format_line: impl Fn(&T) -> String,
) -> Result<()> {
    if json {
        println!("{}", serde_json::to_string(by_partition)?);
    } else {
        let partitions = PARTITION_NAMES.into_iter().filter_map(|name| Some((name, by_partition.get(name)?)));
        partitions.for_each(|(name, metrics)| println!("{name}: {}", format_line(metrics)));
    }
    Ok(())
}
