//! Distributes the discovery of repeats, and the count of their airings, over all workers.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use timely::ExchangeData;

use super::recordings::RecordingReader;
use super::worker_group::WorkerGroup;
use crate::analysis::airings::repeats::{MAX_ROUND_COUNT, RepeatDiscovery, match_proposals};
use crate::analysis::airings::segments::FileSegment;
use crate::lake::rows::Airing;
use crate::lake::table::{Row, read_column};
use crate::lake::{DataFile, Snapshot};

/// Returns, on every worker, the spots that repeat in the recordings at `new_indices` and `earlier_indices`.
pub fn discover_repeats(
    workers: &mut WorkerGroup,
    reader: &Arc<RecordingReader>,
    new_indices: &[usize],
    earlier_indices: &[usize],
    min_repeat_s: f64,
) -> Result<RepeatDiscovery> {
    let mut segments = read_unmatched_segments(workers, reader, new_indices)?;
    if !RepeatDiscovery::has_candidate(&segments, min_repeat_s) {
        return Ok(RepeatDiscovery::default());
    }
    segments.extend(read_unmatched_segments(workers, reader, earlier_indices)?);
    let mut discovery = RepeatDiscovery::new(&reader.schedule, segments, min_repeat_s);

    for _ in 0..MAX_ROUND_COUNT {
        let segments = Arc::new(workers.run_on_local_threads(|| discovery.index_segments()));
        let segment_count = segments.spots().len() as u32;
        let earlier_runs = flat_map_segments(workers, "MatchSegments", segment_count, {
            let segments = segments.clone();
            move |segment_index| segments.find_earlier_runs(segment_index)
        })?;
        let proposals = Arc::new(workers.run_on_local_threads(|| discovery.index_proposals(&earlier_runs)));
        if proposals.spots().is_empty() {
            break;
        }
        let matches = flat_map_segments(workers, "MatchProposals", segment_count, {
            let proposals = proposals.clone();
            move |segment_index| match_proposals(&proposals, &segments.spots()[segment_index as usize])
        })?;
        if discovery.accept_proposals(&proposals, matches) == 0 {
            break;
        }
    }
    Ok(discovery)
}

fn read_unmatched_segments(
    workers: &mut WorkerGroup,
    reader: &Arc<RecordingReader>,
    indices: &[usize],
) -> Result<Vec<FileSegment>> {
    let (batches, reader) = (reader.split_into_tasks(indices, workers.target_task_count()), reader.clone());
    let segments = workers.map_sharded("ReadSegments", batches, move |batch| reader.read_unmatched_segments(&batch))?;
    Ok(segments.into_iter().flatten().collect())
}

/// Calls `function` with each segment index, and returns its outputs with that index, in segment order.
fn flat_map_segments<T: ExchangeData + Clone>(
    workers: &mut WorkerGroup,
    name: &str,
    segment_count: u32,
    function: impl Fn(u32) -> Vec<T> + Send + Sync + 'static,
) -> Result<Vec<(u32, T)>> {
    let task_size = segment_count.div_ceil(workers.target_task_count() as u32).max(1);
    let starts = (0..segment_count).step_by(task_size as usize);
    let ranges: Vec<Range<u32>> = starts.map(|start| start..segment_count.min(start + task_size)).collect();
    let outputs = workers.map_sharded(name, ranges, move |range| {
        Ok(Vec::from_iter(range.flat_map(|index| function(index).into_iter().map(move |output| (index, output)))))
    })?;
    Ok(outputs.into_iter().flatten().collect())
}

/// Returns those of `spot_ids` that have fewer than two airings, each with the id of the video of its airing, if any.
pub fn find_spots_without_repeat(
    workers: &mut WorkerGroup,
    snapshot: &Snapshot,
    spot_ids: BTreeSet<String>,
) -> Result<HashMap<String, Vec<String>>> {
    let files = if spot_ids.is_empty() { Vec::new() } else { snapshot.files(Airing::TABLE).to_vec() };
    let mut video_ids_by_spot: HashMap<_, _> = spot_ids.into_iter().map(|spot_id| (spot_id, Vec::new())).collect();
    let snapshot = snapshot.clone();
    let read_file = move |file| read_first_two_airings(&snapshot, &file).context("cannot count airings");
    for (spot_id, video_ids) in workers.map_sharded("CountAirings", files, read_file)?.into_iter().flatten() {
        video_ids_by_spot.entry(spot_id).and_modify(|all_video_ids| all_video_ids.extend(video_ids));
    }
    video_ids_by_spot.retain(|_, video_ids| video_ids.len() < 2);
    Ok(video_ids_by_spot)
}

/// Returns the video ids of the first two airings of each spot in `file`.
fn read_first_two_airings(snapshot: &Snapshot, file: &DataFile) -> Result<HashMap<String, Vec<String>>> {
    let mut video_ids_by_spot = HashMap::<String, Vec<String>>::new();
    for batch in snapshot.read_batches(Airing::TABLE, file, &["video_id", "spot_id"]) {
        let batch = batch?;
        let spot_ids = read_column::<String>(&batch, "spot_id")?;
        for (spot_id, video_id) in spot_ids.into_iter().zip(read_column::<String>(&batch, "video_id")?) {
            let video_ids = video_ids_by_spot.entry(spot_id).or_default();
            video_ids.extend((video_ids.len() < 2).then_some(video_id));
        }
    }
    Ok(video_ids_by_spot)
}
