//! The tasks that read a batch of recordings from the lake. Each can run on any thread of any worker.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use crate::analysis::airings::segments::{FileSegment, find_unmatched_ranges};
use crate::analysis::airings::{RecordingSchedule, SpotLibrary};
use crate::lake::rows::{Airing, Break, BreakSpot, Fingerprint, Shot, VideoRows};
use crate::lake::table::Row;
use crate::lake::{Snapshot, Stager};

/// Maximum hours of recordings that one task holds in memory.
const MAX_TASK_HOURS: f64 = 24.0;

/// The new rows of one recording. `None` leaves a table unchanged.
pub struct RecordingUpdate {
    pub video_id: String,
    pub breaks: Option<Vec<Break>>,
    pub airings: Option<Vec<Airing>>,
}

impl RecordingUpdate {
    pub fn stage(&self, stager: &mut Stager) -> Result<()> {
        self.breaks.iter().try_for_each(|breaks| stager.replace_rows(&self.video_id, breaks))?;
        self.airings.iter().try_for_each(|airings| stager.replace_rows(&self.video_id, airings))
    }
}

/// Reads recordings by schedule index from one version of the lake.
pub struct RecordingReader {
    pub snapshot: Snapshot,
    pub schedule: Arc<RecordingSchedule>,
}

impl RecordingReader {
    /// Splits `indices` into at least about `task_count` batches. Neighbors stay together, since they share reads.
    pub fn split_into_tasks(&self, indices: &[usize], task_count: usize) -> Vec<Vec<usize>> {
        let mut indices = indices.to_vec();
        indices.sort_unstable();
        let task_hours = self.schedule.sum_hours(&indices) / task_count as f64;
        self.schedule.split_into_batches(&indices, task_hours.min(MAX_TASK_HOURS))
    }

    /// Matches the recordings at `indices` against `library`, and returns the rows that differ from the stored ones.
    pub fn search_batch(&self, indices: &[usize], library: &SpotLibrary) -> Result<Vec<RecordingUpdate>> {
        let tables = [Break::TABLE, BreakSpot::TABLE, Fingerprint::TABLE, Shot::TABLE];
        let neighbor_indices = indices.iter().flat_map(|&index| self.schedule.get_neighbor_range(index));
        let videos = self.read_videos(neighbor_indices, if library.is_empty() { &tables[..2] } else { &tables })?;
        let stored_airings = self.read_airings(indices.iter().copied())?;
        let search_recording = |&index: &usize| {
            let neighbor_range = self.schedule.get_neighbor_range(index);
            let files: Vec<_> = videos.range(neighbor_range.clone()).map(|(_, rows)| rows).collect();
            let (breaks, airings) = library.search_recording(&files, index - neighbor_range.start);
            RecordingUpdate {
                video_id: self.get_video_id(index).into(),
                breaks: (breaks != videos[&index].breaks).then_some(breaks),
                airings: (airings != stored_airings[&index]).then_some(airings),
            }
        };
        Ok(indices.iter().map(search_recording).collect())
    }

    /// Returns the airings of the recordings at `indices` without those of `spot_ids`.
    pub fn remove_airings(&self, indices: &[usize], spot_ids: &BTreeSet<String>) -> Result<Vec<RecordingUpdate>> {
        let build_update = |(index, mut airings): (usize, Vec<Airing>)| {
            airings.retain(|airing| !spot_ids.contains(&airing.spot_id));
            RecordingUpdate { video_id: self.get_video_id(index).into(), breaks: None, airings: Some(airings) }
        };
        Ok(self.read_airings(indices.iter().copied())?.into_iter().map(build_update).collect())
    }

    /// Returns the parts of the breaks of the recordings at `indices` that no stored airing covers.
    pub fn read_unmatched_segments(&self, indices: &[usize]) -> Result<Vec<FileSegment>> {
        let with_preceding = indices.iter().flat_map(|&index| self.schedule.get_neighbor_range(index).start..=index);
        let airings = self.read_airings(with_preceding)?;
        let mut ranges_by_index = HashMap::new();
        for (index, rows) in self.read_videos(indices.iter().copied(), &[BreakSpot::TABLE])? {
            let ranges = find_unmatched_ranges(&self.schedule, index, &rows.break_spots, |index| &airings[&index]);
            ranges_by_index.extend((!ranges.is_empty()).then_some((index, ranges)));
        }
        let videos = self.read_videos(ranges_by_index.keys().copied(), &[Fingerprint::TABLE])?;
        let extract_segments = |(index, rows): (usize, VideoRows)| {
            FileSegment::extract_ranges(index, &rows.fingerprints, &ranges_by_index[&index])
        };
        Ok(videos.into_iter().flat_map(extract_segments).collect())
    }

    fn get_video_id(&self, index: usize) -> &str {
        &self.schedule.recordings[index].video_id
    }

    fn read_videos(&self, indices: impl Iterator<Item = usize>, tables: &[&str]) -> Result<BTreeMap<usize, VideoRows>> {
        let indices: BTreeSet<_> = indices.collect();
        let video_ids = indices.iter().map(|&index| self.get_video_id(index).to_owned()).collect();
        let videos = self.snapshot.load_videos(video_ids, tables);
        indices.into_iter().zip(videos).map(|(index, video)| Ok((index, video?.1))).collect()
    }

    /// Returns an entry for each of `indices`, which is empty for a recording without airings.
    fn read_airings(&self, indices: impl Iterator<Item = usize>) -> Result<BTreeMap<usize, Vec<Airing>>> {
        let index_by_id: BTreeMap<_, _> = indices.map(|index| (self.get_video_id(index), index)).collect();
        let mut airings: BTreeMap<_, _> = index_by_id.values().map(|&index| (index, Vec::new())).collect();
        for row in self.snapshot.scan_videos(&Vec::from_iter(index_by_id.keys())) {
            let (video_id, airing) = row?;
            if let Some(index) = index_by_id.get(video_id.as_str()) {
                airings.entry(*index).or_default().push(airing);
            }
        }
        Ok(airings)
    }
}
