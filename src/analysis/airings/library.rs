//! Matches a recording against all spots of a lake, both known and discovered.

use super::airing_match::{group_runs_into_matches, resolve_overlapping_matches};
use super::channel::RecordingContext;
use super::fingerprint::FingerprintSequence;
use super::join::FingerprintIndex;
use crate::lake::rows::{Airing, Break, Spot, VideoRows};

/// Bounds the number of spots that can share content, such as the versions of one campaign, and still be matched.
const MAX_CANDIDATE_COUNT: usize = 16;
/// Minimum duration of each neighboring file that is searched with a recording.
const MIN_MARGIN_S: f64 = 150.0;

/// Spots with their index.
pub struct SpotLibrary {
    spots: Vec<Spot>,
    index: FingerprintIndex,
    /// Long enough for the longest spot to be matched in full across a file boundary.
    margin_s: f64,
}

impl SpotLibrary {
    /// Indexes `spots` on the current rayon pool. Ties between spots are broken by their order.
    pub fn new(spots: Vec<Spot>) -> Self {
        let sequences = spots.iter().map(FingerprintSequence::from_spot).collect();
        let margin_s = spots.iter().map(|spot| spot.duration_s + 5.0).fold(MIN_MARGIN_S, f64::max);
        Self { spots, index: FingerprintIndex::new(sequences, MAX_CANDIDATE_COUNT), margin_s }
    }

    /// Whether there are no spots, in which case a search reads no `fingerprints` or `shots` rows.
    pub fn is_empty(&self) -> bool {
        self.spots.is_empty()
    }

    /// Returns the `breaks` and `airings` rows of `files[target_index]`. `files` are adjacent files of one channel.
    pub fn search_recording(&self, files: &[&VideoRows], target_index: usize) -> (Vec<Break>, Vec<Airing>) {
        let context = RecordingContext::new(files, target_index, self.margin_s);
        let get_spot = |spot_index: u32| &self.spots[spot_index as usize];
        let runs = self.index.find_runs(&context.build_fingerprints());
        let matches = group_runs_into_matches(runs, |spot_index| get_spot(spot_index).duration_s);
        context.build_rows(resolve_overlapping_matches(matches, |spot_index| get_spot(spot_index).known), &self.spots)
    }
}
