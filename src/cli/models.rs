//! `adscope models`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::UsageError;
use adscope::job::{Job, Stage};
use adscope::models::files::ModelLocation;
use adscope::models::ocr::OcrModelPaths;
use adscope::{analysis, extract};

const EXAMPLES: &str = "Examples:
  adscope models fetch
  HF_HOME=/media/stick/huggingface adscope models fetch --job jobs/breaks.toml";

/// Manage the pretrained models
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ModelsArgs {
    #[command(subcommand)]
    command: ModelsCommand,
}

#[derive(clap::Subcommand)]
enum ModelsCommand {
    /// Download every model that a job needs, so that it runs offline
    #[command(after_help = EXAMPLES)]
    Fetch {
        /// The job [default: every stage, on pretrained models]
        #[arg(long, value_name = "FILE")]
        job: Option<PathBuf>,
    },
}

/// Lists the model and file name of every file that frames, speech, tags and search need.
pub(super) fn list_model_files(job: &Job) -> Vec<(String, &'static str)> {
    let tokenizer_file = job.is_stage_enabled(Stage::Frames).then(|| (job.frames.model.clone(), "tokenizer.json"));
    tokenizer_file.into_iter().chain(extract::list_model_files(job)).collect()
}

pub fn run(ModelsArgs { command: ModelsCommand::Fetch { job } }: ModelsArgs) -> Result<ExitCode> {
    let job = Job::load_or_default(job.as_deref()).map_err(UsageError)?;
    for (model, file) in list_model_files(&job) {
        println!("{}", ModelLocation(&model).fetch_file(file)?.display());
    }
    if job.is_stage_enabled(Stage::Ocr) {
        let OcrModelPaths { detector, recognizer } = OcrModelPaths::fetch(&job.ocr.detector, &job.ocr.recogniser)?;
        println!("{}\n{}", detector.display(), recognizer.display());
    }
    // A cache key includes a hash of the stage's weights, so computing it downloads any additional backbones.
    for stage in Stage::ALL.into_iter().filter(|stage| job.is_stage_enabled(*stage)) {
        analysis::compute_cache_key(&job, stage).unwrap_or_else(|| extract::compute_cache_key(&job, stage))?;
    }
    let cache = hf_hub::resolve_cache_dir();
    tracing::info!("The job can now run offline on this host. For another host, copy {}", cache.display());
    Ok(ExitCode::SUCCESS)
}
