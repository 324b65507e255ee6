//! Aligns a spot with a recording and finds the runs of matching ticks.
//!
//! Unrelated hashes differ in half their bits, so a tick is evidence for a match if the Hamming distance of its video
//! or audio hash is well below that. Either track alone can sustain a run; matches are counted per track.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::fingerprint::{FingerprintSequence, get_hash};
use super::time::STEPS_PER_TICK;
use super::vote::{OffsetCandidate, SEARCH_RADIUS_TICKS};

/// Hamming distance, out of 32 bits, at which a tick contributes zero evidence.
const NEUTRAL_DISTANCE_BITS: i32 = 9;
/// Mean Hamming distance over one second above which a tick counts as a mismatch.
const MAX_MEAN_DISTANCE_BITS: f32 = 11.0;
/// A run ends when its cumulative evidence falls this far below its maximum.
const MAX_EVIDENCE_DROP: i32 = 50;
const MIN_RUN_EVIDENCE: i32 = 25;
const MIN_RUN_TICKS: i32 = 6;
/// A run is extended to an edge of the spot if that costs at most this much evidence.
const EDGE_EVIDENCE_TOLERANCE: i32 = 16;
/// An audio hash depends on this many ticks on each side, so hashes near an edge include the adjacent content.
const AUDIO_HASH_RADIUS_TICKS: i32 = 4;

/// Number of compared and of matching ticks in one track.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TickMatchCounts {
    /// Ticks at which the spot's hash is not blank.
    pub compared_count: i32,
    /// Ticks that matched.
    pub matched_count: i32,
}

impl TickMatchCounts {
    /// Returns the fraction of compared ticks that matched, or `None` if too few were compared.
    pub fn match_ratio(self) -> Option<f32> {
        (self.compared_count >= MIN_RUN_TICKS).then(|| self.matched_count as f32 / self.compared_count as f32)
    }

    pub(super) fn merge(self, other: Self) -> Self {
        Self {
            compared_count: self.compared_count + other.compared_count,
            matched_count: self.matched_count + other.matched_count,
        }
    }

    /// Classifies each tick by the mean of `distances` over the surrounding second. `None` ticks are skipped.
    fn from_distances(distances: &[Option<i32>]) -> Self {
        let is_match = |index: &usize| {
            let window = distances[index.saturating_sub(4)..distances.len().min(index + 5)].iter().flatten();
            window.clone().sum::<i32>() as f32 <= MAX_MEAN_DISTANCE_BITS * window.count() as f32
        };
        let compared_ticks = (0..distances.len()).filter(|&index| distances[index].is_some());
        Self {
            compared_count: compared_ticks.clone().count() as i32,
            matched_count: compared_ticks.filter(is_match).count() as i32,
        }
    }
}

/// A contiguous range of a spot that matches a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AlignedRun {
    /// Index of the spot.
    pub spot_index: u32,
    /// Step of the recording that aligns with the start of the spot.
    pub offset: i32,
    /// First tick of the run, relative to the spot.
    pub start_tick: i32,
    /// Exclusive end tick of the run, relative to the spot.
    pub end_tick: i32,
    /// Match strength in bits.
    pub evidence: i32,
    /// Match counts of the video track.
    pub video_counts: TickMatchCounts,
    /// Match counts of the audio track.
    pub audio_counts: TickMatchCounts,
    /// Number of visual changes among the matching ticks; 0 for a slate.
    pub visual_change_count: i32,
}

fn compute_hamming_distance(left: u32, right: u32) -> i32 {
    (left ^ right).count_ones() as i32
}

/// One track of a spot, aligned with the same track of a recording.
#[derive(Clone, Copy)]
struct TrackAlignment<'a> {
    spot_hashes: &'a [u32],
    recording_hashes: &'a [u32],
    /// Tick of `recording_hashes` that aligns with the start of the spot.
    start_tick: i32,
}

impl TrackAlignment<'_> {
    fn get_hash_pair(&self, tick: i32) -> (u32, u32) {
        (get_hash(self.spot_hashes, tick), get_hash(self.recording_hashes, self.start_tick + tick))
    }

    fn is_missing(&self) -> bool {
        self.spot_hashes.is_empty() || self.recording_hashes.is_empty()
    }

    /// Returns signed match evidence in bits. Two blank hashes give none, and one gives little, because fades blur it.
    fn compute_evidence(&self, tick: i32) -> Option<i32> {
        match self.get_hash_pair(tick) {
            (0, 0) => None,
            (0, _) | (_, 0) => (!self.is_missing()).then_some(-2),
            (spot_hash, recording_hash) => {
                Some(NEUTRAL_DISTANCE_BITS - compute_hamming_distance(spot_hash, recording_hash))
            }
        }
    }

    fn sum_positive_evidence(&self, span: Range<i32>) -> i32 {
        span.filter_map(|tick| self.compute_evidence(tick)).filter(|&bits| bits > 0).sum()
    }

    /// Counts the leading `ticks`, ordered inward from an edge, whose evidence is below half the mean.
    fn count_mismatched_edge_ticks(&self, ticks: impl Iterator<Item = i32> + Clone) -> i32 {
        let evidence_values = ticks.clone().filter_map(|tick| self.compute_evidence(tick));
        let mean_evidence = evidence_values.clone().sum::<i32>() / evidence_values.count().max(1) as i32;
        let prefix_sums = ticks.take(2 * AUDIO_HASH_RADIUS_TICKS as usize).scan(0, |sum, tick| {
            *sum += self.compute_evidence(tick).map_or(0, |bits| 2 * bits - mean_evidence);
            Some(*sum)
        });
        prefix_sums.zip(1..).fold((0, 0), Ord::min).1
    }

    /// Applies the nearby shift with the most evidence, discounted by the fraction `shift_penalty` per tick of shift.
    fn apply_best_shift(self, span: Range<i32>, shift_penalty: f32) -> Self {
        let shift_by = |shift: i32| Self { start_tick: self.start_tick + shift, ..self };
        let score_shift = |shift: &i32| {
            let evidence = shift_by(*shift).sum_positive_evidence(span.clone()) as f32
                * (1.0 - shift_penalty * shift.abs() as f32);
            (evidence as i32, -shift.abs())
        };
        shift_by((-SEARCH_RADIUS_TICKS..=SEARCH_RADIUS_TICKS).max_by_key(score_shift).unwrap_or(0))
    }

    fn count_matches(&self, span: Range<i32>) -> TickMatchCounts {
        let compute_distance = |tick| match self.get_hash_pair(tick) {
            (0, _) => None,
            (_, 0) => (!self.is_missing()).then_some(16),
            (spot_hash, recording_hash) => Some(compute_hamming_distance(spot_hash, recording_hash)),
        };
        TickMatchCounts::from_distances(&span.map(compute_distance).collect::<Vec<_>>())
    }

    fn count_visual_changes(&self, span: Range<i32>) -> i32 {
        let mut matching_hashes =
            span.filter(|&tick| self.compute_evidence(tick) > Some(2)).map(|tick| self.get_hash_pair(tick).0);
        let mut previous_hash = matching_hashes.next().unwrap_or(0);
        matching_hashes
            .filter(|&hash| {
                compute_hamming_distance(hash, previous_hash) > NEUTRAL_DISTANCE_BITS
                    && std::mem::replace(&mut previous_hash, hash) != hash
            })
            .count() as i32
    }
}

/// Returns the maximal-evidence runs in `span` with their evidence, split at drops of [`MAX_EVIDENCE_DROP`].
fn find_runs(span: Range<i32>, get_evidence: impl Fn(i32) -> i32) -> Vec<(Range<i32>, i32)> {
    let mut runs = Vec::new();
    let (mut run, mut sum, mut max_sum) = (span.start..span.start, 0, 0);
    for tick in span.clone() {
        sum += get_evidence(tick);
        if sum > max_sum {
            (max_sum, run.end) = (sum, tick + 1);
        }
        if sum <= 0 || sum < max_sum - MAX_EVIDENCE_DROP || tick + 1 == span.end {
            runs.extend(
                (max_sum >= MIN_RUN_EVIDENCE && run.end - run.start >= MIN_RUN_TICKS).then_some((run, max_sum)),
            );
            (run, sum, max_sum) = (tick + 1..tick + 1, 0, 0);
        }
    }
    runs
}

/// Returns the runs of `spot` in `excerpt`, the recording's [`OffsetCandidate::span`], which starts at `excerpt_start`.
pub fn align_candidate(
    spot: &FingerprintSequence,
    excerpt: &FingerprintSequence,
    excerpt_start: i32,
    candidate: &OffsetCandidate,
) -> Vec<AlignedRun> {
    let start_tick = (candidate.offset + STEPS_PER_TICK / 2).div_euclid(STEPS_PER_TICK) - excerpt_start;
    let get_span = |start_tick: i32| (-start_tick).max(0)..spot.tick_count.min(excerpt.tick_count - start_tick);
    let recording_hashes = excerpt.video_hashes.first().map_or(&[][..], Vec::as_slice);
    let framings =
        spot.video_hashes.iter().rev().map(|spot| TrackAlignment { spot_hashes: spot, recording_hashes, start_tick });
    let video = framings
        .max_by_key(|framing| framing.sum_positive_evidence(get_span(start_tick)))
        .unwrap_or(TrackAlignment { spot_hashes: &[], recording_hashes, start_tick })
        .apply_best_shift(get_span(start_tick), if candidate.has_audio_offset { 0.03 } else { 0.002 });
    let audio = TrackAlignment { spot_hashes: &spot.audio_hashes, recording_hashes: &excerpt.audio_hashes, start_tick }
        .apply_best_shift(get_span(start_tick), 0.01);
    // Use the audio offset, which is more precise, unless audio and video are out of sync.
    let use_audio_offset = candidate.has_audio_offset && (video.start_tick - start_tick).abs() <= 1;
    let offset = if use_audio_offset { candidate.offset } else { (video.start_tick + excerpt_start) * STEPS_PER_TICK };
    let span = get_span(if use_audio_offset { start_tick } else { video.start_tick });

    let get_evidence = |tick| video.compute_evidence(tick).max(audio.compute_evidence(tick)).unwrap_or(0);
    let build_run = |(mut run, evidence): (Range<i32>, i32)| {
        let video_counts = video.count_matches(run.clone());
        if video_counts.match_ratio() > Some(0.8) {
            // Audio hashes blur an edge, so trim it by the video hashes.
            run.start += video.count_mismatched_edge_ticks(run.clone());
            run.end -= video.count_mismatched_edge_ticks(run.clone().rev());
        }
        let can_extend =
            |gap: Range<i32>| gap.len() <= 2 || gap.map(get_evidence).sum::<i32>() >= -EDGE_EVIDENCE_TOLERANCE;
        if span.start <= 1 && can_extend(span.start..run.start) {
            run.start = 0;
        }
        if span.end >= spot.tick_count - 1 && can_extend(run.end..span.end) {
            run.end = spot.tick_count;
        }
        AlignedRun {
            spot_index: candidate.spot_index,
            offset,
            start_tick: run.start,
            end_tick: run.end,
            evidence,
            video_counts,
            audio_counts: audio.count_matches(run.start + AUDIO_HASH_RADIUS_TICKS..run.end - AUDIO_HASH_RADIUS_TICKS),
            visual_change_count: video.count_visual_changes(run),
        }
    };
    find_runs(span.clone(), get_evidence)
        .into_iter()
        .map(build_run)
        .filter(|run| run.start_tick < run.end_tick)
        .collect()
}
