//! Adds an operator to the indexing dataflow: it prints each video's mean shot length when the video is staged, and the
//! mean over the corpus at the end.
//!
//!     cargo run --release --example custom_operator -- CORPUS LAKE [JOB]

use std::path::Path;
use std::sync::Arc;

use adscope::dataflow::cluster::Cluster;
use adscope::dataflow::index::{Finished, Index, Models, Onlooker};
use adscope::job::{Job, Stage};
use adscope::lake::Address;
use adscope::models::device::{DeviceChoice, Devices};
use anyhow::{Result, bail};
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::vec::{Filter, Map};
use timely::dataflow::operators::{Inspect, Operator};

/// Runs where each video was indexed, so only three values per video cross to worker 0.
fn report_shot_length(videos: Stream<'_, u64, Vec<Finished>>) {
    let mut total = Some((0, 0.0));
    videos
        .filter(|video| video.stages.contains(&Stage::Shots) && !video.rows.shots.is_empty())
        .map(|Finished { rows, .. }| (rows.video_id.clone(), rows.shots.len(), rows.video.duration_s))
        .inspect(|(video_id, shot_count, seconds)| println!("{video_id}: {:.1} s a shot", seconds / *shot_count as f64))
        .sink(Exchange::new(|_| 0), "ShotLength", move |(input, frontier)| {
            input.for_each(|_, videos: &mut Vec<(String, usize, f64)>| {
                for (_, shot_count, seconds) in videos {
                    total = total.map(|total| (total.0 + *shot_count, total.1 + *seconds));
                }
            });
            if let Some((shot_count @ 1.., seconds)) = total.take_if(|_| frontier.is_empty()) {
                println!("all new videos: {:.1} s a shot", seconds / shot_count as f64);
            }
        });
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [corpus, lake, rest @ ..] = &arguments[..] else { bail!("usage: custom_operator CORPUS LAKE [JOB]") };
    let job = Arc::new(Job::load_or_default(rest.first().map(Path::new))?);
    let core_count = std::thread::available_parallelism()?.get();
    let models = Models::new(job.clone(), core_count, Devices::find(DeviceChoice::Auto)?)?;
    let index = Index::new(Address::parse(corpus)?, Address::parse(lake)?, job, Arc::new(models));
    let result = Cluster::alone().execute(&[], |worker| index.run(worker, Onlooker::default(), report_shot_length))?;
    println!("{} indexed, {} unchanged", result.summary.indexed, result.summary.unchanged);
    Ok(())
}
