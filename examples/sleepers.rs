//! The indexing dataflow with extraction replaced by sleeps, for `benches/scheduling.py`.
//!
//! Each input file's first line is its sleep time in seconds. It produces as many embeddings as a typical advert.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use adscope::dataflow::cluster::{ClusterOptions, ClusterTopology};
use adscope::dataflow::index::{Index, Onlooker, Work};
use adscope::extract::scan::Failure;
use adscope::job::Stage;
use adscope::lake::Address;
use adscope::lake::rows::{Frame, VideoRows};
use anyhow::{Result, bail};

const FRAME_COUNT: u32 = 12;
const EMBEDDING_DIMENSION: usize = 768;

struct SleepingWork;

impl Work for SleepingWork {
    fn recipe(&self, stage: Stage) -> Result<String> {
        Ok(stage.name().into())
    }

    fn videos_at_once(&self) -> usize {
        1
    }

    fn extract(&self, file: &Path, _: &[Stage], rows: &mut VideoRows, _: &AtomicBool) -> Result<(), Failure> {
        let read_sleep_seconds =
            || -> Option<f64> { BufReader::new(std::fs::File::open(file).ok()?).lines().next()?.ok()?.parse().ok() };
        let seconds = read_sleep_seconds()
            .ok_or_else(|| Failure::Unreadable("the first line is not a number of seconds".into()))?;
        std::thread::sleep(Duration::from_secs_f64(seconds));
        (rows.video.status, rows.video.duration_s) = ("ok".into(), FRAME_COUNT.into());
        let generate_embedding = || std::iter::repeat_with(fastrand::f32).take(EMBEDDING_DIMENSION).collect();
        rows.frames = (0..FRAME_COUNT)
            .map(|index| Frame { time_s: index.into(), embedding: generate_embedding(), model: "none".into() })
            .collect();
        Ok(())
    }

    fn structure(&self, _: &[Stage], _: &mut VideoRows) -> Result<()> {
        Ok(())
    }
}

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let [corpus, lake, "--workers", worker_count, "--processes", process_count] = arguments[..] else {
        bail!("usage: sleepers CORPUS LAKE --workers WORKERS_PER_PROCESS --processes PROCESS_COUNT");
    };
    let (worker_count, process_count) = (worker_count.parse()?, process_count.parse()?);
    let index = Index::new(Address::parse(corpus)?, Address::parse(lake)?, Arc::default(), Arc::new(SleepingWork));
    let topology = (process_count > 1).then_some(ClusterTopology::Local(process_count));
    ClusterOptions { topology, ..ClusterOptions::default() }.run_job(|cluster| {
        // Each timely worker sleeps on one video at a time.
        let results = cluster
            .execute_on_threads(&[], worker_count, move |worker| index.run(worker, Onlooker::default(), |_| ()))?;
        if cluster.is_leader() {
            println!("{}", serde_json::to_string(&results[0].summary)?);
        }
        Ok(ExitCode::SUCCESS)
    })
}
