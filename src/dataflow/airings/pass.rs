//! The sequence of steps of one search, which every worker runs on identical state.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use timely::worker::Worker;

use super::discover::{discover_repeats, find_spots_without_repeat};
use super::known_spots::read_known_spots;
use super::lake_session::LakeSession;
use super::options::{AiringsOptions, AiringsSummary};
use super::recordings::{RecordingReader, RecordingUpdate};
use super::state::{SearchState, StaleRecordings, compute_library_digest};
use super::worker_group::{CollectiveError, WorkerGroup};
use crate::analysis::airings::{Recording, RecordingSchedule, SpotLibrary};
use crate::job::AiringSettings;
use crate::lake::rows::{Airing, Spot};
use crate::lake::table::Row;
use crate::lake::{LakeWriter, Snapshot, Stager};

/// Hours of recordings between two commits of the [`SearchState`]. It affects which repeats are discovered.
const CHECKPOINT_HOURS: f64 = 500.0;

/// Updates `airings`, `spots` and the breaks that cross files. Every worker calls this, and one passes the `writer`.
///
/// An error on any worker ends the search on all of them, but is returned only on the lease holder, so that it can
/// record the failed run. The summary is also complete only there.
pub fn search_airings(
    worker: &mut Worker,
    options: &AiringsOptions,
    mut writer: Option<&mut LakeWriter>,
) -> Result<AiringsSummary> {
    let mut summary = AiringsSummary::default();
    if !options.job.airings.enabled {
        return Ok(summary);
    }
    if let Err(error) = run_search(worker, options, writer.as_deref_mut(), &mut summary) {
        if matches!(error.downcast_ref(), Some(CollectiveError::Stopped)) {
            options.stop_flag.store(true, Ordering::Relaxed);
        } else if writer.is_some() {
            return Err(error);
        }
    }
    summary.airing_count = writer.map_or(0, |writer| writer.snapshot().row_count(Airing::TABLE) as usize);
    Ok(summary)
}

fn run_search(
    worker: &mut Worker,
    options: &AiringsOptions,
    writer: Option<&mut LakeWriter>,
    summary: &mut AiringsSummary,
) -> Result<()> {
    let settings = &options.job.airings;
    let mut workers = WorkerGroup::new(worker, options.thread_count, options.stop_flag)?;
    let mut lake = LakeSession::open(&mut workers, options.lake, writer)?;
    let (stored_spots, schedule, mut state) = workers.check_all(read_inputs(lake.snapshot(), settings))?;

    let (mut spots, repeats): (Vec<_>, Vec<_>) = stored_spots.iter().cloned().partition(|spot| spot.known);
    let directory = options.spots.filter(|_| lake.is_lease_holder());
    let result = workers.run_on_local_threads(|| directory.map(|path| read_known_spots(path, &spots, options)));
    if let Some(known_spots) = workers.all_gather(result.transpose())?.into_iter().flatten().next() {
        (spots, summary.failed_spots) = known_spots;
    }
    summary.known_spot_count = spots.len();
    let has_removed_videos = state.remove_missing_recordings(&schedule);
    let mut stale = state.find_stale_recordings(&schedule, compute_library_digest(&spots, settings.repeats));
    spots.extend(repeats.into_iter().filter(|_| settings.repeats));
    if has_removed_videos || spots != stored_spots {
        let stage_shared = |stager: &mut Stager| stager.replace_all(&spots).and_then(|()| state.stage(stager));
        lake.commit(&mut workers, lake.create_stager(), stage_shared)?;
    }

    let mut stale_indices = Vec::from_iter(stale.keys().copied());
    stale_indices.sort_unstable_by_key(|&index| schedule.get_chronological_key(index));
    let batches = schedule.split_into_batches(&stale_indices, CHECKPOINT_HOURS);
    let mut pass = SearchPass { workers, lake, settings, schedule: Arc::new(schedule), spots, library: None, state };
    for batch in batches {
        summary.new_spot_count += pass.search_and_checkpoint(&batch, &mut stale)?;
        summary.searched_recording_count += batch.len();
    }
    if pass.state.needs_recount {
        pass.remove_single_airing_repeats()?;
    }
    Ok(())
}

fn read_inputs(snapshot: &Snapshot, settings: &AiringSettings) -> Result<(Vec<Spot>, RecordingSchedule, SearchState)> {
    let spots = snapshot.scan_runs::<Spot>().map(|row| Ok(row?.1)).collect::<Result<_>>()?;
    let recordings = snapshot.scan::<Recording>().map(|row| Ok(row?.1)).collect::<Result<_>>()?;
    Ok((spots, RecordingSchedule::new(recordings, settings.adjacent_within_s), SearchState::read(snapshot)?))
}

struct SearchPass<'a> {
    workers: WorkerGroup<'a>,
    lake: LakeSession<'a>,
    settings: &'a AiringSettings,
    schedule: Arc<RecordingSchedule>,
    /// The known spots, followed by the repeats in order of discovery.
    spots: Vec<Spot>,
    /// The index of `spots`, built on first use.
    library: Option<Arc<SpotLibrary>>,
    state: SearchState,
}

impl SearchPass<'_> {
    /// Searches the recordings at `indices`, discovers repeats in them, and removes them from `stale`. Returns the
    /// number of new repeats.
    fn search_and_checkpoint(&mut self, indices: &[usize], stale: &mut StaleRecordings) -> Result<usize> {
        self.search_recordings(indices, Vec::new())?;
        let new_spot_count = if self.settings.repeats { self.add_repeats(indices, stale)? } else { 0 };
        for (index, digests) in indices.iter().filter_map(|index| stale.remove_entry(index)) {
            self.state.record_search(&self.schedule.recordings[index].video_id, digests);
        }
        self.lake.commit(&mut self.workers, self.lake.create_stager(), |stager| self.state.stage(stager))?;
        Ok(new_spot_count)
    }

    fn add_repeats(&mut self, indices: &[usize], stale: &StaleRecordings) -> Result<usize> {
        let searched_indices = (0..self.schedule.recordings.len()).filter(|index| !stale.contains_key(index));
        let lookback = self.schedule.select_newest(searched_indices.collect(), self.settings.lookback_hours);
        let reader = self.create_reader();
        let mut discovery =
            discover_repeats(&mut self.workers, &reader, indices, &lookback, self.settings.min_repeat_s)?;
        let existing_ids: HashSet<_> = self.spots.iter().map(|spot| &spot.spot_id).collect();
        discovery.spots.retain(|spot| !existing_ids.contains(&spot.spot_id));
        let new_spot_count = discovery.spots.len();
        self.search_recordings(&Vec::from_iter(discovery.recording_indices), discovery.spots)?;
        Ok(new_spot_count)
    }

    /// Adds `new_spots`, and commits them together with the changed rows of the recordings at `indices`.
    fn search_recordings(&mut self, indices: &[usize], new_spots: Vec<Spot>) -> Result<()> {
        let has_new_spots = !new_spots.is_empty();
        if has_new_spots {
            self.spots.extend(new_spots);
            self.library = None;
        }
        let spots = &self.spots;
        let build_library = || Arc::new(self.workers.run_on_local_threads(|| SpotLibrary::new(spots.clone())));
        let library = self.library.get_or_insert_with(build_library).clone();
        let stager =
            self.stage_updates("MatchSpots", indices, move |reader, batch| reader.search_batch(batch, &library))?;
        let stage_spots = |stager: &mut Stager| if has_new_spots { stager.replace_all(&self.spots) } else { Ok(()) };
        self.lake.commit(&mut self.workers, stager, stage_spots)
    }

    /// Removes the repeats that have fewer than two airings left, together with those airings.
    fn remove_single_airing_repeats(&mut self) -> Result<()> {
        let repeat_ids = self.spots.iter().filter(|spot| !spot.known).map(|spot| spot.spot_id.clone()).collect();
        let video_ids_by_spot = find_spots_without_repeat(&mut self.workers, self.lake.snapshot(), repeat_ids)?;
        let video_ids: HashSet<_> = video_ids_by_spot.values().flatten().collect();
        let recordings = &self.schedule.recordings;
        let indices =
            Vec::from_iter((0..recordings.len()).filter(|&index| video_ids.contains(&recordings[index].video_id)));
        let spot_ids = BTreeSet::from_iter(video_ids_by_spot.keys().cloned());
        self.spots.retain(|spot| !spot_ids.contains(&spot.spot_id));
        (self.library, self.state.needs_recount) = (None, false);

        let stager = self
            .stage_updates("RemoveAirings", &indices, move |reader, batch| reader.remove_airings(batch, &spot_ids))?;
        self.lake.commit(&mut self.workers, stager, |stager| {
            if !video_ids_by_spot.is_empty() {
                stager.replace_all(&self.spots)?;
            }
            self.state.stage(stager)
        })
    }

    /// Shards `indices` over all threads of all workers. Returns a stager with the updates that this worker computed.
    fn stage_updates(
        &mut self,
        name: &str,
        indices: &[usize],
        compute_updates: impl Fn(&RecordingReader, &[usize]) -> Result<Vec<RecordingUpdate>> + Send + Sync + 'static,
    ) -> Result<Stager> {
        // The threads share one stager, so that a worker writes one file per table instead of one per task.
        let (reader, stager) = (self.create_reader(), Arc::new(Mutex::new(self.lake.create_stager())));
        let (batches, task_stager) =
            (reader.split_into_tasks(indices, self.workers.target_task_count()), stager.clone());
        self.workers.map_sharded(name, batches, move |batch| {
            let updates = compute_updates(&reader, &batch)?;
            let mut stager = task_stager.lock().expect("not poisoned");
            updates.iter().try_for_each(|update| update.stage(&mut stager))
        })?;
        Ok(std::mem::replace(&mut *stager.lock().expect("not poisoned"), self.lake.create_stager()))
    }

    fn create_reader(&self) -> Arc<RecordingReader> {
        Arc::new(RecordingReader { snapshot: self.lake.snapshot().clone(), schedule: self.schedule.clone() })
    }
}
