//! `adscope index`.

mod cancellation;
mod progress;
mod summary;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use cancellation::{Deadline, SignalHandler};

use super::eval::TruthArgs;
use super::{UsageError, cluster};
use adscope::dataflow::airings;
use adscope::dataflow::cluster::Cluster;
use adscope::dataflow::index::{Index, IndexResult, Models, Onlooker, PlanPolicy, RunStatus};
use adscope::job::Job;
use adscope::lake::Address;
use adscope::models::device::{DeviceChoice, Devices};

const EXAMPLES: &str = "Examples:
  adscope index adverts/ --out lake
  adscope index s3://tv/recordings --out s3://tv/lake --spots spots/ --deadline 6h
  adscope index corpus.csv --out lake --job jobs/fast.toml --dry-run

Exit status: 0 done or deadline reached, 1 the job failed, 2 bad usage, 3 done but some videos failed, 130 or 143 stopped.";

/// Index videos into a lake of Parquet tables; a later run does only what changed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct IndexArgs {
    /// A directory, one file, or a CSV or Parquet manifest with a `uri` column; a path or s3://
    corpus: Address,
    /// The lake to create or update; a path or s3://
    #[arg(long, value_name = "LAKE")]
    out: Address,
    /// A TOML file that selects stages, models and settings [default: every stage, on pretrained models]
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// Threads for decoding and models in each process [default: every core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    workers: Option<u16>,
    /// The device that runs the models
    #[arg(long, value_parser = crate::device::create_device_parser(), default_value = "auto")]
    device: DeviceChoice,
    /// A directory of known spots whose airings are searched for
    #[arg(long, value_name = "DIR")]
    spots: Option<Address>,
    /// Remove videos that are no longer in the corpus from every table, instead of marking them missing
    #[arg(long)]
    prune: bool,
    /// Retry videos that failed before
    #[arg(long)]
    retry_failed: bool,
    /// Stop after a duration such as 6h or at a time such as 2026-01-31T06:00+01:00, and leave the rest to the next run
    #[arg(long, value_name = "TIME")]
    deadline: Option<Deadline>,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Proceed even if the corpus is empty or looks like a different one, or --prune would remove most of the lake
    #[arg(long)]
    force: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Scoring")]
    truth: TruthArgs,
    #[command(flatten)]
    cluster: cluster::ClusterArgs,
}

pub fn run(args: IndexArgs) -> Result<ExitCode> {
    let deadline = args.deadline.map(Deadline::resolve_time);
    let job = Arc::new(Job::load_or_default(args.job.as_deref()).map_err(UsageError)?);
    args.cluster.run(|cluster| run_process(&args, job, deadline, cluster))
}

fn run_process(args: &IndexArgs, job: Arc<Job>, deadline: Option<SystemTime>, cluster: &Cluster) -> Result<ExitCode> {
    let signals = SignalHandler::install()?;
    let core_count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let workers = args.workers.map_or(core_count.div_ceil(cluster.local_process_count()), usize::from);
    let devices = Devices::find(args.device)?.assign_to_process(cluster.local_index(), cluster.local_process_count());
    let work = Arc::new(Models::new(job.clone(), workers, devices)?);
    let index = Index {
        policy: PlanPolicy { prune: args.prune, retry_failed: args.retry_failed },
        spots: args.spots.clone(),
        workers,
        dry_run: args.dry_run,
        force: args.force,
        deadline,
        stop: signals.stop.clone(),
        handles_fault_signals: true,
        ..Index::new(args.corpus.clone(), args.out.clone(), job, work)
    };
    let shared_config = [
        ("corpus", index.corpus.to_string()),
        ("lake", index.lake.to_string()),
        ("job", serde_json::to_string(&*index.job)?),
        ("--truth", args.truth.is_given().to_string()),
        ("--dry-run, --prune and --retry-failed", format!("{:?}", (args.dry_run, args.prune, args.retry_failed))),
    ];
    let IndexResult { summary, score } = cluster.execute(&shared_config, |worker| {
        if !cluster.is_leader() {
            return index.run(worker, Onlooker::default(), |_| ());
        }
        airings::validate_options(&index.job, index.spots.as_ref()).map_err(UsageError)?;
        let mut display = progress::ProgressDisplay::default();
        index.run(
            worker,
            Onlooker { truth: args.truth.load()?, progress: Some(&mut |progress| display.update_display(progress)) },
            |_| (),
        )
    })?;
    if cluster.is_leader() {
        summary::print_summary(&summary, score.as_ref(), &index.lake, args.json)?;
    }
    Ok(ExitCode::from(match summary.status {
        RunStatus::Stopped => signals.get_exit_status(),
        _ if summary.failed + summary.airings.failed_spots.len() > 0 => 3,
        _ => 0,
    }))
}
