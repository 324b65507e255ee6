//! Discovers unknown spots: content inside breaks that no airing covers and that occurs at least twice.
//!
//! Unmatched segments are matched against earlier ones. Each match proposes a spot, and the proposals that cover the
//! most time are selected.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::airing_match::{AiringMatch, AiringVersion, group_runs_into_matches};
use super::align::AlignedRun;
use super::fingerprint::{FingerprintSequence, get_hash};
use super::join::FingerprintIndex;
use super::schedule::RecordingSchedule;
use super::segments::{FileSegment, UnmatchedSegment, merge_across_files};
use super::time::{compute_overlap, seconds_to_ticks, ticks_to_seconds};
use crate::lake::rows::Spot;

/// A spot that always aired next to another is found only after that one is removed, so discovery runs in rounds.
pub const MAX_ROUND_COUNT: usize = 3;
/// A longer repeat is a program or a whole break.
const MAX_REPEAT_TICKS: i32 = 3000;
/// A segment has to match only its earliest occurrences.
const MAX_SEGMENT_CANDIDATES: usize = 2;
const MAX_PROPOSAL_CANDIDATES: usize = 4;

/// The state of a discovery. Each round calls `index_segments`, `index_proposals` and `accept_proposals`. The caller
/// looks up every segment in the two indices, in parallel.
#[derive(Default)]
pub struct RepeatDiscovery {
    /// The segments that no discovered spot covers, oldest first, so that a spot's id derives from its first airing.
    segments: Vec<UnmatchedSegment>,
    min_ticks: i32,
    /// The spots discovered so far.
    pub spots: Vec<Spot>,
    /// Schedule indices of the recordings in which they air.
    pub recording_indices: BTreeSet<usize>,
}

impl RepeatDiscovery {
    /// Whether any of `segments` is long enough to be a repeat.
    pub fn has_candidate(segments: &[FileSegment], min_repeat_s: f64) -> bool {
        segments.iter().any(|segment| segment.tick_count() >= seconds_to_ticks(min_repeat_s))
    }

    /// Starts a discovery of repeats of at least `min_repeat_s` in `segments`.
    pub fn new(schedule: &RecordingSchedule, segments: Vec<FileSegment>, min_repeat_s: f64) -> Self {
        let (mut segments, min_ticks) = (merge_across_files(schedule, segments), seconds_to_ticks(min_repeat_s));
        segments.retain(|segment| segment.fingerprints.tick_count >= min_ticks);
        segments.sort_by_key(|segment| schedule.get_chronological_key(segment.recording_range.start));
        Self { segments, min_ticks, ..Self::default() }
    }

    /// Indexes the remaining segments for [`FingerprintIndex::find_earlier_runs`], on the current rayon pool.
    pub fn index_segments(&self) -> FingerprintIndex {
        let sequences = self.segments.iter().map(|segment| segment.fingerprints.clone()).collect();
        FingerprintIndex::new(sequences, MAX_SEGMENT_CANDIDATES)
    }

    /// Indexes the spots proposed by `earlier_runs`, each with the index of its segment, for [`match_proposals`].
    pub fn index_proposals(&self, earlier_runs: &[(u32, AlignedRun)]) -> FingerprintIndex {
        FingerprintIndex::new(propose_spots(&self.segments, earlier_runs, self.min_ticks), MAX_PROPOSAL_CANDIDATES)
    }

    /// Adds the best `proposals` to `spots` and removes their airings from the segments. Returns how many it added.
    pub fn accept_proposals(&mut self, proposals: &FingerprintIndex, matches: Vec<(u32, AiringMatch)>) -> usize {
        let (selected, covered_spans) = select_proposals(matches);
        self.spots.extend(selected.iter().map(|&proposal| proposals.spots()[proposal as usize].to_spot()));
        for (segment_index, segment) in (0_u32..).zip(std::mem::take(&mut self.segments)) {
            let spans = covered_spans.get(&segment_index).map_or(&[][..], Vec::as_slice);
            if !spans.is_empty() {
                self.recording_indices.extend(segment.recording_range.clone());
            }
            self.segments.extend(segment.remove_spans(spans, self.min_ticks));
        }
        selected.len()
    }
}

/// Returns the airings of `proposals` in `segment`.
pub fn match_proposals(proposals: &FingerprintIndex, segment: &FingerprintSequence) -> Vec<AiringMatch> {
    let get_duration_s = |proposal: u32| ticks_to_seconds(proposals.spots()[proposal as usize].tick_count);
    group_runs_into_matches(proposals.find_runs(segment), get_duration_s)
}

/// Returns the distinct spots proposed by `matches` of segments against earlier segments, earliest first.
fn propose_spots(
    segments: &[UnmatchedSegment],
    matches: &[(u32, AlignedRun)],
    min_ticks: i32,
) -> Vec<FingerprintSequence> {
    let mut proposals = BTreeMap::new();
    for (later_index, run) in matches {
        let fingerprints = &segments[run.spot_index as usize].fingerprints;
        let hashes = fingerprints.video_hashes.first().map_or(&fingerprints.audio_hashes, |video_hashes| video_hashes);
        let mut non_blank_ticks = (run.start_tick..run.end_tick).filter(|&tick| get_hash(hashes, tick) != 0);
        let Some((first, last)) = non_blank_ticks.next().zip(non_blank_ticks.next_back()) else { continue };
        let overlaps_itself = *later_index == run.spot_index && run.recording_span().0 < ticks_to_seconds(last) - 0.5;
        let video_matches = run.video_counts.match_ratio().unwrap_or(1.0) >= 0.5;
        let has_valid_duration = (min_ticks..=MAX_REPEAT_TICKS).contains(&(last + 1 - first));
        if has_valid_duration && video_matches && !overlaps_itself && AlignedRun::is_distinctive(&[*run]) {
            proposals
                .entry((run.spot_index, first / 10, last / 10))
                .or_insert_with(|| fingerprints.slice(first..last + 1));
        }
    }
    proposals.into_values().collect()
}

type TimeSpans = Vec<(f64, f64)>;

/// Greedily selects the proposals that air in full at least twice, in descending order of covered time.
///
/// Each of `matches` is a segment index and a match of a proposal in that segment. Returns the indices of the selected
/// proposals, and the spans that they cover by segment index.
fn select_proposals(matches: Vec<(u32, AiringMatch)>) -> (Vec<u32>, HashMap<u32, TimeSpans>) {
    let mut by_proposal = BTreeMap::<u32, Vec<(u32, AiringMatch)>>::new();
    matches.into_iter().for_each(|(segment_index, matched)| {
        by_proposal.entry(matched.spot_index).or_default().push((segment_index, matched))
    });
    let is_complete = |matched: &AiringMatch| matched.coverage >= 0.9 && matched.version != AiringVersion::OtherPicture;
    let mut ranked: Vec<_> = by_proposal.into_iter().collect();
    ranked.sort_by_cached_key(|(_, matches)| {
        let complete_matches = matches.iter().map(|(_, matched)| matched).filter(|matched| is_complete(matched));
        -complete_matches.map(|matched| (matched.end_s - matched.start_s).round() as i64).sum::<i64>()
    });
    let (mut selected, mut covered_spans) = (Vec::new(), HashMap::<u32, TimeSpans>::new());
    for (proposal, mut matches) in ranked {
        matches.retain(|(segment_index, matched)| {
            covered_spans
                .get(segment_index)
                .is_none_or(|spans| spans.iter().all(|&span| compute_overlap(span, matched.span()) < 1.0))
        });
        if matches.iter().filter(|(_, matched)| is_complete(matched)).count() >= 2 {
            selected.push(proposal);
            matches.iter().for_each(|(segment_index, matched)| {
                covered_spans.entry(*segment_index).or_default().push(matched.span())
            });
        }
    }
    (selected, covered_spans)
}
