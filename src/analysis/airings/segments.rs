//! Extracts the parts of breaks that no airing covers, which are the input of repeat discovery.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::fingerprint::FingerprintSequence;
use super::schedule::RecordingSchedule;
use super::time::{compute_overlap, seconds_to_ticks, ticks_to_seconds};
use crate::lake::rows::{Airing, BreakSpot, Fingerprint};

/// A spot boundary with at least this score splits a segment, even if both spots always air together.
const MIN_SPLIT_BOUNDARY_SCORE: f32 = 0.9;

/// A part of a break that no airing covers.
pub struct UnmatchedSegment {
    /// Schedule indices of the recordings that contain the segment.
    pub recording_range: Range<usize>,
    /// Hashes of the segment.
    pub fingerprints: FingerprintSequence,
}

impl UnmatchedSegment {
    /// Returns the segments of at least `min_ticks` that remain after removing `covered_spans`.
    pub(super) fn remove_spans(&self, covered_spans: &[(f64, f64)], min_ticks: i32) -> impl Iterator<Item = Self> {
        let full_span = (0.0, ticks_to_seconds(self.fingerprints.tick_count));
        let remaining_ranges = subtract_spans(full_span, covered_spans.iter().copied()).into_iter();
        remaining_ranges.filter(move |range| range.end - range.start >= min_ticks).map(|range| Self {
            recording_range: self.recording_range.clone(),
            fingerprints: self.fingerprints.slice(range),
        })
    }
}

/// An unmatched segment within one file, which may continue in an adjacent file.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileSegment {
    recording_index: usize,
    fingerprints: FingerprintSequence,
    touches_file_start: bool,
    touches_file_end: bool,
}

impl FileSegment {
    /// Returns the segments at `tick_ranges` of the recording at `recording_index`, whose hashes are `rows`.
    pub fn extract_ranges(recording_index: usize, rows: &[Fingerprint], tick_ranges: &[Range<i32>]) -> Vec<Self> {
        let recording = FingerprintSequence::from_rows(rows);
        let extract_range = |range: &Range<i32>| Self {
            recording_index,
            fingerprints: recording.slice(range.start..range.end.min(recording.tick_count)),
            touches_file_start: range.start == 0,
            touches_file_end: range.end >= recording.tick_count,
        };
        tick_ranges.iter().filter(|range| range.start < recording.tick_count).map(extract_range).collect()
    }

    /// Duration in ticks.
    pub fn tick_count(&self) -> i32 {
        self.fingerprints.tick_count
    }
}

/// Returns the tick ranges of `break_spots`, the rows of the recording at `recording_index`, that no airing covers.
///
/// `get_airings` is also called for the preceding neighbors, whose airings can extend into this recording.
pub fn find_unmatched_ranges<'a>(
    schedule: &RecordingSchedule,
    recording_index: usize,
    break_spots: &[BreakSpot],
    get_airings: impl Fn(usize) -> &'a [Airing],
) -> Vec<Range<i32>> {
    let preceding_indices = schedule.get_neighbor_range(recording_index).start..recording_index;
    let covered_until_s = preceding_indices.fold(0.0, |covered_until_s, index| {
        let end_s = get_airings(index).iter().map(|airing| airing.end_s).fold(covered_until_s, f64::max);
        end_s - schedule.recordings[index].duration_s
    });
    let airing_spans = get_airings(recording_index).iter().map(|airing| (airing.start_s, airing.end_s));
    let covered_spans = airing_spans.chain([(0.0, covered_until_s)]);
    let groups = break_spots.chunk_by(|_, next| next.boundary_score < MIN_SPLIT_BOUNDARY_SCORE);
    let spans = groups.map(|spots| (spots[0].start_s, spots[spots.len() - 1].end_s));
    spans.flat_map(|span| subtract_spans(span, covered_spans.clone())).collect()
}

/// Concatenates the `segments` that meet at the boundary of adjacent files. Those of one file must be in time order.
pub fn merge_across_files(schedule: &RecordingSchedule, mut segments: Vec<FileSegment>) -> Vec<UnmatchedSegment> {
    segments.sort_by_key(|segment| segment.recording_index);
    let is_continued_by = |previous: &FileSegment, next: &FileSegment| {
        previous.touches_file_end
            && next.touches_file_start
            && next.recording_index == previous.recording_index + 1
            && schedule.continues_previous(next.recording_index)
    };
    let concatenate = |group: &[FileSegment]| {
        let mut fingerprints = FingerprintSequence::default();
        group.iter().for_each(|segment| fingerprints.append(&segment.fingerprints));
        let recording_range = group[0].recording_index..group[group.len() - 1].recording_index + 1;
        UnmatchedSegment { recording_range, fingerprints }
    };
    segments.chunk_by(is_continued_by).map(concatenate).collect()
}

/// Returns the tick ranges of `span` that remain after removing `removed_spans`.
fn subtract_spans(span: (f64, f64), removed_spans: impl Iterator<Item = (f64, f64)>) -> Vec<Range<i32>> {
    let mut removed_spans: Vec<_> = removed_spans.filter(|&other| compute_overlap(span, other) > 0.0).collect();
    removed_spans.sort_by(|left, right| left.0.total_cmp(&right.0));
    let (mut cursor, mut remaining_ranges) = (span.0, Vec::new());
    for (start, end) in removed_spans.into_iter().chain([(span.1, span.1)]) {
        remaining_ranges.push(seconds_to_ticks(cursor)..seconds_to_ticks(start));
        cursor = cursor.max(end);
    }
    remaining_ranges.retain(|span| !span.is_empty());
    remaining_ranges
}
