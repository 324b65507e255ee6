//! `adscope eval`. It writes to a lake only with `--out`.

mod tables;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::{cluster, output};
use adscope::dataflow::eval::{self, EvaluationRequest, GroundTruth};
use adscope::lake::{Address, LakeWriter};
use adscope::metrics::{EvaluationReport, MAX_LABELS_PER_SCENE, SummaryOptions};

const EXAMPLES: &str = "Examples:
  adscope eval --truth truth.json --predictions lake --labels labels.txt
  adscope eval --truth truth.csv --predictions new.json --compare old.json --json
  adscope eval --truth truth.json --predictions lake --sweep --out lake";
/// Maximum number of names in a warning.
const MAX_LISTED_NAMES: usize = 3;

/// Flags that select the ground truth.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct TruthArgs {
    /// Ground-truth scenes and labels: TAAC JSON, CSV, Parquet or a lake
    #[arg(long, value_name = "FILE")]
    truth: Option<String>,
    /// The labels that mAP averages over [default: the labels in the ground truth]
    #[arg(long, value_name = "FILE", requires = "truth")]
    labels: Option<PathBuf>,
    /// Ignore videos without ground truth, instead of counting their predictions as false positives
    #[arg(long, requires = "truth")]
    annotated_only: bool,
}

impl TruthArgs {
    /// Whether `--truth` was given.
    pub fn is_given(&self) -> bool {
        self.truth.is_some()
    }

    /// Reads the ground truth if `--truth` was given.
    pub fn load(&self) -> Result<Option<GroundTruth>> {
        self.truth
            .as_ref()
            .map(|source| GroundTruth::read(source, self.labels.as_deref(), self.annotated_only))
            .transpose()
    }
}

/// Score scenes and tags against ground truth: F1@0.5s, mAP@tIoU 0.5:0.05:0.95 and their product
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("truth", |truth| truth.required(true)))]
pub struct EvalArgs {
    #[command(flatten)]
    truth: TruthArgs,
    /// Predictions to score: a TAAC submission, CSV, Parquet or a lake
    #[arg(long, value_name = "FILE|LAKE")]
    predictions: String,
    /// Baseline predictions: also report the difference and its confidence interval
    #[arg(long, value_name = "FILE|LAKE")]
    compare: Option<String>,
    /// Also score with the boundaries below each threshold removed [default: 0.1 to 0.9]
    #[arg(long, value_name = "T,T,...", num_args = 0..=1, value_delimiter = ',', value_parser = parse_finite_number)]
    #[arg(default_missing_value = "0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9")]
    sweep: Vec<f64>,
    /// Number of bootstrap resamples for 95% confidence intervals; 0 disables them
    #[arg(long, value_name = "N", default_value_t = SummaryOptions::FULL.resample_count as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=100_000))]
    bootstrap: u32,
    /// Number of lowest-scoring videos to list
    #[arg(long, value_name = "N", default_value_t = SummaryOptions::FULL.worst_video_count)]
    worst: usize,
    /// Number of top-scoring labels per predicted scene to score
    #[arg(long, value_name = "N", default_value_t = NonZeroUsize::new(MAX_LABELS_PER_SCENE).expect("not 0"))]
    top: NonZeroUsize,
    /// Store the results in this lake's `metrics` table
    #[arg(long, value_name = "LAKE")]
    out: Option<Address>,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
    /// Threads per process [default: the cores divided by the processes on this host, at most 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    workers: Option<u16>,
    #[command(flatten)]
    cluster: cluster::ClusterArgs,
}

pub fn run(args: EvalArgs) -> Result<ExitCode> {
    let mut sweep_thresholds = args.sweep.clone();
    sweep_thresholds.sort_by(f64::total_cmp);
    sweep_thresholds.dedup();
    let options =
        SummaryOptions { resample_count: args.bootstrap as usize, worst_video_count: args.worst, include_lists: true };
    let (predictions, baseline) = (args.predictions.clone(), args.compare.clone());
    let request =
        EvaluationRequest { predictions, baseline, sweep_thresholds, max_labels_per_scene: args.top.get(), options };
    args.cluster.run(|cluster| {
        let core_count =
            std::thread::available_parallelism().map_or(1, NonZeroUsize::get) / cluster.local_process_count();
        let thread_count = args.workers.map_or(core_count.clamp(1, 8), usize::from);
        let shared_config =
            [("truth", format!("{:?}", args.truth)), ("predictions and options", format!("{request:?}"))];
        let truth = args.truth.clone();
        let reports = cluster.execute_on_threads(&shared_config, thread_count, move |worker| {
            eval::run_evaluation(worker, &request, || truth.load()?.context("--truth is required"))
        })?;
        if let Some(report) = reports.into_iter().flatten().next() {
            warn_about_unmatched(&report);
            let text = if args.json { serde_json::to_string(&report)? + "\n" } else { tables::render_report(&report) };
            output::write_stdout(text.as_bytes())?;
            args.out.as_ref().map_or(Ok(()), |lake| store_report(&report, lake))?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn store_report(report: &EvaluationReport, lake: &Address) -> Result<()> {
    let writer = LakeWriter::open(lake)?;
    let (mut stager, run_id) = (writer.create_stager(), writer.run_id().to_owned());
    stager.replace_run(&report.to_rows())?;
    writer.finish(vec![stager.flush()?])?;
    tracing::info!("stored in the `metrics` table of {lake}, as run {run_id}");
    Ok(())
}

/// Warns about videos that occur on one side only, and about labels that were not scored.
pub fn warn_about_unmatched(report: &EvaluationReport) {
    let log_warning = |names: Vec<&String>, description: &str| {
        let listed_names: Vec<_> = names.iter().take(MAX_LISTED_NAMES).map(|name| format!("{name:?}")).collect();
        if !names.is_empty() {
            tracing::warn!(
                "{description}: {} ({}{})",
                names.len(),
                listed_names.join(", "),
                if names.len() > MAX_LISTED_NAMES { ", ..." } else { "" }
            );
        }
    };
    log_warning(report.videos.truth_only.iter().collect(), "videos without predictions, counted as false negatives");
    log_warning(
        report.videos.predictions_only.iter().collect(),
        "videos without ground truth, counted as false positives unless --annotated-only is set",
    );
    log_warning(report.skipped_labels.keys().collect(), "labels skipped because they are not in the label list");
}

fn parse_finite_number(text: &str) -> Result<f64> {
    let number: f64 = text.trim().parse()?;
    ensure!(number.is_finite(), "expected a finite number");
    Ok(number)
}
