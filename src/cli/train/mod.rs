//! `adscope train`.

mod broadcast;
mod common;
mod options;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use self::common::{DatasetArgs, OutputArgs, SeedArgs};
use self::options::{BackboneArgs, SegmenterArgs, TaggerArgs};
use super::UsageError;
use adscope::analysis::trained::source::FRAMES_SOURCE;
use adscope::models::structuring::checkpoint::Checkpoint;
use adscope::train::ablation::{self, AblationConfig};
use adscope::train::backbone::train_backbone;
use adscope::train::dataset::AnnotatedDataset;
use adscope::train::evaluate::{EnsembleEvaluation, EnsembleOptions, evaluate_ensemble};
use adscope::train::options::{BackboneOptions, SegmenterOptions, TaggerOptions};
use adscope::train::segmenter::train_segmenter;
use adscope::train::tagger::train_tagger;
use adscope::train::trainer::OutputOptions;

/// Train and evaluate models on annotated videos
#[derive(clap::Args)]
#[command(after_help = "Example:\n  adscope train segmenter --lake lake --truth truth.json --out runs/segmenter")]
pub struct TrainArgs {
    #[command(subcommand)]
    command: TrainCommand,
}

#[derive(clap::Subcommand)]
enum TrainCommand {
    /// Fine-tune a ResNet, an EfficientNet or SlowFast on scene labels
    #[command(after_help = "Example:\n  adscope train backbone --lake lake --truth truth.json --out runs/backbone")]
    Backbone {
        /// Hub name or directory of a timm model, or directory of a SlowFast model
        #[arg(long, default_value = "timm/resnet101.a1_in1k")]
        model: String,
        #[command(flatten)]
        training: SceneTrainingArgs,
        #[command(flatten, next_help_heading = "Settings")]
        options: BackboneArgs,
    },
    /// Train a model that detects scene boundaries
    #[command(after_help = "Example:\n  adscope train segmenter --lake lake --truth truth.json --out runs/segmenter")]
    Segmenter {
        #[command(flatten)]
        source: FeatureSourceArgs,
        #[command(flatten)]
        training: SceneTrainingArgs,
        #[command(flatten, next_help_heading = "Settings")]
        options: SegmenterArgs,
    },
    /// Train a model that labels scenes from frames, on-screen text and speech
    #[command(
        after_help = "Example:\n  adscope train tagger --lake lake --truth truth.json --freeze-text --out runs/tagger"
    )]
    Tagger {
        #[command(flatten)]
        source: FeatureSourceArgs,
        #[command(flatten)]
        training: SceneTrainingArgs,
        #[command(flatten, next_help_heading = "Settings")]
        options: TaggerArgs,
    },
    /// Evaluate an ensemble of checkpoints, selecting its threshold on the validation videos
    #[command(
        after_help = "Example:\n  adscope train evaluate --lake lake --truth truth.json --split split.csv \\\n    \
                            --segmenter runs/segmenter --tagger runs/tagger --out runs/scores"
    )]
    Evaluate {
        #[command(flatten)]
        dataset: DatasetArgs,
        #[command(flatten)]
        ensemble: EnsembleArgs,
        /// The directory for predictions and metrics
        #[arg(long = "out", value_name = "DIR")]
        output_directory: PathBuf,
        /// Seed for the validation split, if neither a checkpoint nor the split file lists validation videos
        #[arg(long, value_name = "N", default_value_t = 0)]
        split_seed: u64,
    },
    /// Train and evaluate each variant in an ablation file, and print a table of the results
    #[command(
        after_help = "Example:\n  adscope train ablation --job jobs/ablations/taac.toml --lake lake --truth truth.json --out runs"
    )]
    Ablation {
        /// The ablation file: backbones, options and variants
        #[arg(long = "job", value_name = "FILE")]
        config_file: PathBuf,
        #[command(flatten)]
        dataset: DatasetArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    Adnet(broadcast::AdnetArgs),
    Detector(broadcast::DetectorArgs),
}

#[derive(clap::Args)]
struct FeatureSourceArgs {
    /// The input embeddings: `frames`, or a model whose features are in the lake or an import
    #[arg(long, value_name = "MODEL", default_value = FRAMES_SOURCE)]
    features: String,
}

#[derive(clap::Args)]
struct EnsembleArgs {
    /// Segmenter checkpoints, whose scores are averaged [default: untrained]
    #[arg(long = "segmenter", value_name = "DIR", num_args = 1..)]
    segmenters: Vec<PathBuf>,
    /// Tagger checkpoints, whose scores are averaged [default: untrained]
    #[arg(long = "tagger", value_name = "DIR", num_args = 1..)]
    taggers: Vec<PathBuf>,
    /// The taxonomy of the zero-shot tagger: a file, `advertising` or `taac` [default: the names of the labels]
    #[arg(long, value_name = "FILE")]
    taxonomy: Option<PathBuf>,
    /// Candidate thresholds [default: 0.05, 0.1 ... 0.95]
    #[arg(long = "threshold", value_name = "T", value_delimiter = ',')]
    thresholds: Vec<f32>,
}

#[derive(clap::Args)]
struct SceneTrainingArgs {
    #[command(flatten)]
    dataset: DatasetArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    random: SeedArgs,
    /// Overrides --seed for the validation split, so that the members of an ensemble can share it
    #[arg(long, value_name = "N")]
    split_seed: Option<u64>,
}

impl SceneTrainingArgs {
    fn run_training(
        self,
        train: impl FnOnce(&AnnotatedDataset, u64, OutputOptions) -> Result<Checkpoint>,
    ) -> Result<()> {
        let (seed, json) = (self.random.seed, self.dataset.common.json);
        let dataset = AnnotatedDataset::open(&self.dataset.into(), self.split_seed.unwrap_or(seed))?;
        let checkpoint = train(&dataset, seed, self.output.into())?;
        if json {
            println!("{}", serde_json::to_string(&checkpoint.metadata)?);
        }
        Ok(())
    }
}

pub fn run(args: TrainArgs) -> Result<ExitCode> {
    match args.command {
        TrainCommand::Backbone { model, training, options } => {
            let options = BackboneOptions::from(options);
            options.validate().map_err(UsageError)?;
            training.run_training(|dataset, seed, output| train_backbone(dataset, &model, &options, seed, output))?;
        }
        TrainCommand::Segmenter { source: FeatureSourceArgs { features }, training, options } => {
            let options = SegmenterOptions::from(options);
            options.validate().map_err(UsageError)?;
            training
                .run_training(|dataset, seed, output| train_segmenter(dataset, &features, &options, seed, output))?;
        }
        TrainCommand::Tagger { source: FeatureSourceArgs { features }, training, options } => {
            let options = TaggerOptions::from(options);
            options.validate().map_err(UsageError)?;
            training.run_training(|dataset, seed, output| train_tagger(dataset, &features, &options, seed, output))?;
        }
        TrainCommand::Evaluate { dataset, ensemble, output_directory, split_seed } => {
            let json = dataset.common.json;
            let EnsembleArgs { segmenters, taggers, taxonomy, thresholds } = ensemble;
            let ensemble = EnsembleOptions { segmenters, taggers, taxonomy, thresholds };
            let dataset = AnnotatedDataset::open(&dataset.into(), split_seed)?;
            let evaluation = evaluate_ensemble(&dataset, &ensemble, &output_directory)?;
            println!("{}", if json { serde_json::to_string(&evaluation)? } else { format_evaluation(&evaluation) });
        }
        TrainCommand::Ablation { config_file, dataset, output } => {
            let json = dataset.common.json;
            let config = AblationConfig::load(&config_file).map_err(UsageError)?;
            let dataset = AnnotatedDataset::open(&dataset.into(), config.seed)?;
            let results = ablation::run_ablation(dataset, &config, &output.into())?;
            let text = if json {
                serde_json::json!({ "variants": results }).to_string()
            } else {
                ablation::format_table(&config, &results)
            };
            println!("{}", text.trim_end());
        }
        TrainCommand::Adnet(args) => broadcast::train_adnet(args)?,
        TrainCommand::Detector(args) => broadcast::train_detector(args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn format_evaluation(evaluation: &EnsembleEvaluation) -> String {
    let EnsembleEvaluation { threshold, validation, test, sweep, validation_videos } = evaluation;
    let mut lines: Vec<_> =
        sweep.iter().map(|(threshold, metrics)| format!("threshold {threshold:.2}: {metrics}")).collect();
    lines.push(format!("selected on {} validation videos: threshold {threshold}", validation_videos.len()));
    lines.extend(validation.map(|metrics| format!("validation: {metrics}")));
    lines.extend(test.map(|metrics| format!("test: {metrics}")));
    lines.join("\n")
}
