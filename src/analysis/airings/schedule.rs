//! Orders recordings by channel and time, and selects neighbors and batches of them by index.

use std::cmp::Reverse;
use std::ops::Range;

use chrono::{DateTime, Utc};

use crate::lake::rows::offset_timestamp;

/// Maximum distance into neighboring files over which a break is merged.
const NEIGHBOR_RADIUS_S: f64 = 900.0;
/// In a batch, a shorter recording counts as this long, which accounts for the fixed cost per file.
const MIN_BATCH_DURATION_S: f64 = 10.0;

adscope_lake::table! {
    /// The columns of `videos` that the search reads.
    pub struct Recording in "videos" {
        /// The video's id.
        pub video_id: String,
        /// The run that last wrote the record.
        pub run_id: String,
        /// `ok`, `partial` or `failed`.
        pub status: String,
        /// Duration in seconds.
        pub duration_s: f64,
        /// The channel, if known.
        pub channel: Option<String>,
        /// Start time, if known.
        pub recorded_at: Option<DateTime<Utc>>,
    }
}

/// All recordings that did not fail, sorted by channel and start time.
pub struct RecordingSchedule {
    /// The sorted recordings. A recording index refers to this list.
    pub recordings: Vec<Recording>,
    adjacent_within_s: f64,
}

impl RecordingSchedule {
    /// Files are adjacent when one starts within `adjacent_within_s` of the other's end.
    pub fn new(mut recordings: Vec<Recording>, adjacent_within_s: f64) -> Self {
        recordings.retain(|recording| recording.status != "failed");
        recordings.sort_unstable_by(|left, right| {
            (&left.channel, left.recorded_at, &left.video_id).cmp(&(&right.channel, right.recorded_at, &right.video_id))
        });
        Self { recordings, adjacent_within_s }
    }

    /// Whether the recording at `index` is adjacent to the previous one on the same channel.
    pub fn continues_previous(&self, index: usize) -> bool {
        let Some([previous, current]) = index.checked_sub(1).and_then(|previous| self.recordings.get(previous..=index))
        else {
            return false;
        };
        let start_and_previous_end =
            current.recorded_at.zip(offset_timestamp(previous.recorded_at, previous.duration_s));
        current.channel.is_some()
            && current.channel == previous.channel
            && start_and_previous_end
                .is_some_and(|(start, end)| (start - end).as_seconds_f64().abs() <= self.adjacent_within_s)
    }

    /// Returns the indices of the recording at `index` and of the neighbors that its rows depend on.
    pub fn get_neighbor_range(&self, index: usize) -> Range<usize> {
        let (mut range, mut before_s, mut after_s) = (index..index + 1, 0.0, 0.0);
        while before_s < NEIGHBOR_RADIUS_S && self.continues_previous(range.start) {
            range.start -= 1;
            before_s += self.recordings[range.start].duration_s.max(1.0);
        }
        while after_s < NEIGHBOR_RADIUS_S && self.continues_previous(range.end) {
            after_s += self.recordings[range.end].duration_s.max(1.0);
            range.end += 1;
        }
        range
    }

    /// Returns a key that sorts recordings from oldest to newest.
    pub fn get_chronological_key(&self, index: usize) -> (Option<DateTime<Utc>>, &str) {
        (self.recordings[index].recorded_at, &self.recordings[index].video_id)
    }

    /// Returns the newest of the recordings at `indices` that together last `hours`.
    pub fn select_newest(&self, mut indices: Vec<usize>, hours: f64) -> Vec<usize> {
        indices.sort_by_key(|&index| Reverse((self.recordings[index].recorded_at, &self.recordings[index].run_id)));
        self.split_into_batches(&indices, hours).into_iter().next().filter(|_| hours > 0.0).unwrap_or_default()
    }

    /// Returns the total duration of the recordings at `indices`, as [`Self::split_into_batches`] counts it.
    pub fn sum_hours(&self, indices: &[usize]) -> f64 {
        indices.iter().map(|&index| self.get_batch_duration_s(index)).sum::<f64>() / 3600.0
    }

    /// Splits `indices` into consecutive batches, each of which ends as soon as its duration reaches `hours`.
    pub fn split_into_batches(&self, indices: &[usize], hours: f64) -> Vec<Vec<usize>> {
        let mut batch_duration_s = 0.0;
        let ends_batch = |index: &usize| {
            batch_duration_s += self.get_batch_duration_s(*index);
            let is_full = batch_duration_s >= hours * 3600.0;
            if is_full {
                batch_duration_s = 0.0;
            }
            is_full
        };
        indices.split_inclusive(ends_batch).map(<[usize]>::to_vec).collect()
    }

    fn get_batch_duration_s(&self, index: usize) -> f64 {
        self.recordings[index].duration_s.max(MIN_BATCH_DURATION_S)
    }
}
