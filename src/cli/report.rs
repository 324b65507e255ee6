//! `adscope report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use adscope::lake::{Address, Snapshot};
use adscope::report::{self, ReportOptions};

/// Write a lake as a static site that opens offline
#[derive(clap::Args)]
#[command(after_help = "Examples:
  adscope report lake --out report
  adscope report lake --out report --truth truth.json --evaluation eval.json --training models/tagger")]
pub struct ReportArgs {
    /// The lake: a path or an s3:// URL
    lake: Address,
    /// The output directory; a previous report in it is replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Heading of the overview page
    #[arg(long, default_value = "Overview")]
    title: String,
    /// Minimum score for a tag to be counted and shown
    #[arg(long, value_name = "SCORE", default_value_t = 0.3, value_parser = super::search::parse_score)]
    min_tag_score: f32,
    /// Play each video from URL/VIDEO_ID, which may be relative to the report [default: the indexed path]
    #[arg(long, value_name = "URL")]
    media: Option<String>,
    /// Ground-truth scenes to show below the predicted ones: TAAC JSON, CSV, Parquet or a lake
    #[arg(long, value_name = "FILE")]
    truth: Option<String>,
    /// The output of `adscope eval --json` [default: the latest evaluation stored in the lake]
    #[arg(long, value_name = "FILE")]
    evaluation: Option<PathBuf>,
    /// A checkpoint whose training curves to plot; repeatable
    #[arg(long, value_name = "CHECKPOINT")]
    training: Vec<PathBuf>,
}

pub fn run_report(
    ReportArgs { lake, out, title, min_tag_score, media, truth, evaluation, training }: ReportArgs,
) -> Result<ExitCode> {
    let options = ReportOptions {
        title,
        min_tag_score,
        media_base_url: media,
        ground_truth_source: truth,
        evaluation_path: evaluation,
        checkpoint_paths: training,
    };
    let index_path = report::write_report(&Snapshot::open(&lake)?, &out, &options)?;
    tracing::info!("open {} in a browser", index_path.display());
    Ok(ExitCode::SUCCESS)
}
