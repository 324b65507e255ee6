//! Reduces key hits to a bounded number of candidate offsets by voting.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::time::STEPS_PER_TICK;

/// Hits whose offsets differ by at most this many steps vote for the same offset.
const VOTE_TOLERANCE_STEPS: i32 = 3;
/// Radius of the alignment search around a candidate offset.
pub(super) const SEARCH_RADIUS_TICKS: i32 = 5;
/// Maximum distance beyond its first and last hit over which a candidate is aligned.
const MAX_EXTENSION_TICKS: i32 = 1200;
/// The candidate limit applies per slot of this many recording steps.
const SLOT_STEPS: i32 = 10 * STEPS_PER_TICK;

/// A key that occurs in both a recording and a spot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHit {
    /// Index of the spot.
    pub spot_index: u32,
    /// Step of the recording that aligns with the start of the spot.
    pub offset: i32,
    /// The key's step in the recording.
    pub step: i32,
    /// Whether the key is an audio landmark, whose position is exact.
    pub is_audio: bool,
    /// Duration of the spot in ticks.
    pub spot_tick_count: i32,
}

/// A possible position of a spot in a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OffsetCandidate {
    /// Index of the spot.
    pub spot_index: u32,
    /// Step of the recording that aligns with the start of the spot.
    pub offset: i32,
    /// Whether audio landmarks determined the offset.
    pub has_audio_offset: bool,
    first_tick: i32,
    end_tick: i32,
}

impl OffsetCandidate {
    /// Returns the ticks that alignment reads from a recording of `tick_count` ticks.
    pub fn span(&self, tick_count: i32) -> Range<i32> {
        self.first_tick.clamp(0, tick_count)..self.end_tick.clamp(0, tick_count)
    }
}

/// Returns the offsets with the most votes in one recording's sorted `hits`, at most `max_candidates` per slot.
pub fn select_candidates(hits: &[KeyHit], max_candidates: usize) -> Vec<OffsetCandidate> {
    let mut ranked_candidates = Vec::new();
    for hits in hits.chunk_by(|left, right| left.spot_index == right.spot_index) {
        let find_nearby_hits = |offset: i32, radius_steps: i32| {
            let start_index = hits.partition_point(|hit| hit.offset < offset - radius_steps);
            &hits[start_index..hits.partition_point(|hit| hit.offset <= offset + radius_steps)]
        };
        let count_votes = |hits: &[KeyHit]| hits.iter().map(|hit| if hit.is_audio { 3 } else { 1 }).sum::<i32>();
        let offsets = hits.chunk_by(|left, right| left.offset == right.offset).map(|equal_hits| equal_hits[0].offset);
        let mut peaks: Vec<_> =
            offsets.map(|offset| (-count_votes(find_nearby_hits(offset, VOTE_TOLERANCE_STEPS)), offset)).collect();
        peaks.sort_unstable();
        let mut selected_peaks = BTreeSet::new();
        for (rank, peak) in peaks {
            let radius_steps = SEARCH_RADIUS_TICKS * STEPS_PER_TICK;
            if selected_peaks.range(peak - radius_steps..=peak + radius_steps).next().is_some() {
                continue;
            }
            selected_peaks.insert(peak);
            let supporting_hits = find_nearby_hits(peak, VOTE_TOLERANCE_STEPS);
            let audio_hits: Vec<_> = supporting_hits.iter().filter(|hit| hit.is_audio).collect();
            let offset =
                audio_hits.get(audio_hits.len() / 2).unwrap_or(&&supporting_hits[supporting_hits.len() / 2]).offset;
            let (first_step, last_step) = supporting_hits
                .iter()
                .fold((i32::MAX, 0), |(min_step, max_step), hit| (min_step.min(hit.step), max_step.max(hit.step)));
            let start_tick = offset.div_euclid(STEPS_PER_TICK);
            let candidate = OffsetCandidate {
                spot_index: hits[0].spot_index,
                offset,
                has_audio_offset: audio_hits.len() > 1,
                first_tick: (start_tick - SEARCH_RADIUS_TICKS).max(first_step / STEPS_PER_TICK - MAX_EXTENSION_TICKS),
                end_tick: (start_tick + hits[0].spot_tick_count + SEARCH_RADIUS_TICKS + 1)
                    .min(last_step / STEPS_PER_TICK + MAX_EXTENSION_TICKS),
            };
            ranked_candidates.push((rank, candidate, first_step / SLOT_STEPS..=last_step / SLOT_STEPS));
        }
    }
    ranked_candidates.sort_unstable_by_key(|(rank, candidate, _)| (*rank, *candidate));
    let mut counts_by_slot = HashMap::<i32, usize>::new();
    ranked_candidates.retain(|(.., slots)| {
        let is_below_limit =
            slots.clone().any(|slot| counts_by_slot.get(&slot).is_none_or(|&count| count < max_candidates));
        if is_below_limit {
            slots.clone().for_each(|slot| *counts_by_slot.entry(slot).or_default() += 1);
        }
        is_below_limit
    });
    ranked_candidates.into_iter().map(|(_, candidate, _)| candidate).collect()
}
