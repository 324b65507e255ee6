//! The equi-join of recordings with spots on their keys.
//!
//! The result for a recording depends only on that recording and the index, so recordings can be matched on any thread
//! or host in any order. A code has a bounded number of postings, so the cost is linear in the recording's duration.

use rayon::prelude::*;

use super::align::{AlignedRun, align_candidate};
use super::fingerprint::{FingerprintSequence, JoinKey};
use super::vote::{KeyHit, select_candidates};

/// An occurrence of a key in a spot. The field order makes the earliest spots sort first within a code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct KeyPosting {
    code: u32,
    spot_index: u32,
    key: JoinKey,
}

/// An inverted index from key codes to the spots that contain them.
pub struct FingerprintIndex {
    spots: Vec<FingerprintSequence>,
    /// Sorted and distinct.
    postings: Vec<KeyPosting>,
    /// One bit per code, which rejects most lookups without a binary search.
    code_bitmap: Vec<u64>,
    /// Maximum number of postings used per code, and of candidates aligned per slot of a recording.
    max_candidates: usize,
}

impl FingerprintIndex {
    /// Indexes `spots` on the current rayon pool.
    pub fn new(spots: Vec<FingerprintSequence>, max_candidates: usize) -> Self {
        let list_postings = |(spot_index, spot): (usize, &FingerprintSequence)| {
            let keys = spot.compute_index_keys().into_iter();
            keys.map(move |key| KeyPosting { code: key.code, spot_index: spot_index as u32, key })
        };
        let mut postings: Vec<_> = spots.par_iter().enumerate().flat_map_iter(list_postings).collect();
        postings.par_sort_unstable();
        postings.dedup();
        let mut code_bitmap = vec![0_u64; JoinKey::CODE_COUNT / 64];
        postings.iter().for_each(|posting| code_bitmap[posting.code as usize / 64] |= 1 << (posting.code % 64));
        Self { spots, postings, code_bitmap, max_candidates }
    }

    /// The indexed sequences, by spot index.
    pub fn spots(&self) -> &[FingerprintSequence] {
        &self.spots
    }

    /// Returns the runs of all indexed spots in `recording`, sorted.
    pub fn find_runs(&self, recording: &FingerprintSequence) -> Vec<AlignedRun> {
        self.find_runs_where(recording, |_, _| true)
    }

    /// Self-join: returns the runs of earlier content in the indexed sequence `spot_index`, sorted.
    pub fn find_earlier_runs(&self, spot_index: u32) -> Vec<AlignedRun> {
        self.find_runs_where(&self.spots[spot_index as usize], |posting, key| {
            (posting.spot_index, posting.key.step + JoinKey::DEDUP_WINDOW_STEPS) < (spot_index, key.step)
        })
    }

    fn find_runs_where(
        &self,
        recording: &FingerprintSequence,
        is_eligible: impl Fn(&KeyPosting, &JoinKey) -> bool,
    ) -> Vec<AlignedRun> {
        let contains_code = |code: u32| self.code_bitmap[code as usize / 64] >> (code % 64) & 1 == 1;
        let mut hits = Vec::new();
        for key in recording.compute_lookup_keys(contains_code) {
            let postings = self.iter_postings(key.code);
            let matching =
                postings.filter(|posting| is_eligible(posting, &key) && key.matches_check_hash(&posting.key));
            hits.extend(matching.map(|posting| KeyHit {
                spot_index: posting.spot_index,
                offset: key.step - posting.key.step,
                step: key.step,
                is_audio: key.is_audio(),
                spot_tick_count: self.spots[posting.spot_index as usize].tick_count,
            }));
        }
        hits.sort_unstable();
        hits.dedup();

        let mut runs = Vec::new();
        for candidate in select_candidates(&hits, self.max_candidates) {
            let (spot, span) = (&self.spots[candidate.spot_index as usize], candidate.span(recording.tick_count));
            runs.extend(align_candidate(spot, &recording.slice(span.clone()), span.start, &candidate));
        }
        runs.sort_unstable();
        runs.dedup();
        runs
    }

    fn iter_postings(&self, code: u32) -> impl Iterator<Item = &KeyPosting> {
        let start_index = self.postings.partition_point(|posting| posting.code < code);
        self.postings[start_index..].iter().take(self.max_candidates).take_while(move |posting| posting.code == code)
    }
}
