//! Concatenates adjacent files of a channel, so that airings and breaks that cross a file boundary are not split.
//!
//! Each file is searched together with its neighbors, and its rows include only what starts in that file.

use std::ops::Range;

use super::airing_match::AiringMatch;
use super::fingerprint::FingerprintSequence;
use super::time::{compute_overlap, seconds_to_ticks, ticks_to_seconds};
use crate::lake::rows::{Airing, Break, Spot, VideoRows, offset_timestamp};

/// An airing or break that starts this close to the end of a file is assigned to the next file.
const FILE_BOUNDARY_TOLERANCE_S: f64 = 0.25;
/// Maximum distance by which an airing's edge is moved to a cut.
const CUT_SNAP_TOLERANCE_S: f64 = 0.11;

/// A target file with its neighbors. Times are relative to the start of the target.
pub struct RecordingContext<'a> {
    target: &'a VideoRows,
    /// Start time and rows of each file.
    files: Vec<(f64, &'a VideoRows)>,
    /// The tick range to search.
    search_range: Range<i32>,
}

impl<'a> RecordingContext<'a> {
    /// `files` must be adjacent. Spots of up to `margin_s` that overlap `files[target_index]` are matched in full.
    pub fn new(files: &[&'a VideoRows], target_index: usize, margin_s: f64) -> Self {
        let mut next_start_s = -files[..target_index].iter().map(|rows| rows.video.duration_s).sum::<f64>();
        let mut timed_files = Vec::new();
        for (index, rows) in files.iter().enumerate() {
            let start_s = if index == target_index { 0.0 } else { next_start_s };
            next_start_s = start_s + rows.video.duration_s;
            timed_files.push((start_s, *rows));
        }
        let target = files[target_index];
        let search_range = seconds_to_ticks(timed_files[0].0.max(-margin_s))
            ..seconds_to_ticks(next_start_s.min(target.video.duration_s + margin_s));
        Self { target, files: timed_files, search_range }
    }

    /// Returns the hashes to search: the target's, plus a margin from its neighbors.
    pub fn build_fingerprints(&self) -> FingerprintSequence {
        let mut combined = FingerprintSequence::default();
        for (start_s, rows) in &self.files {
            let (file_start, fingerprints) =
                (seconds_to_ticks(*start_s), FingerprintSequence::from_rows(&rows.fingerprints));
            let end = seconds_to_ticks(start_s + rows.video.duration_s)
                .min(self.search_range.end)
                .min(file_start + fingerprints.tick_count);
            let start = file_start.max(self.search_range.start + combined.tick_count);
            if start < end {
                combined.append(&FingerprintSequence {
                    tick_count: start - self.search_range.start - combined.tick_count,
                    ..FingerprintSequence::default()
                });
                combined.append(&fingerprints.slice(start - file_start..end - file_start));
            }
        }
        combined
    }

    fn starts_in_target(&self, start_s: f64) -> bool {
        let is_last = self.files.last().is_some_and(|(start_s, _)| *start_s == 0.0);
        (start_s >= -FILE_BOUNDARY_TOLERANCE_S || self.files[0].0 == 0.0)
            && (start_s < self.target.video.duration_s - FILE_BOUNDARY_TOLERANCE_S || is_last)
    }

    fn snap_to_cut(&self, time_s: f64) -> f64 {
        let shots = &self.target.shots;
        let next_index = shots.partition_point(|shot| shot.start_s < time_s);
        let cuts = shots[next_index.saturating_sub(1)..next_index].iter().flat_map(|shot| [shot.start_s, shot.end_s]);
        let nearby_cuts = cuts.filter(|cut| (cut - time_s).abs() <= CUT_SNAP_TOLERANCE_S);
        nearby_cuts
            .min_by(|left, right| (left - time_s).abs().total_cmp(&(right - time_s).abs()))
            .unwrap_or(time_s)
            .max(0.0)
    }

    /// Returns the breaks of all files, merged if they meet at a file boundary or overlap one of `crossing_spans`.
    fn merge_breaks(&self, crossing_spans: &[(f64, f64)]) -> Vec<Break> {
        let mut merged_breaks: Vec<Break> = Vec::new();
        for (start_s, rows) in &self.files {
            for mut file_break in Break::from_spots(&rows.break_spots) {
                let is_at_file_start = file_break.start_s < 1.0;
                (file_break.start_s, file_break.end_s) = (file_break.start_s + start_s, file_break.end_s + start_s);
                let span = (file_break.start_s, file_break.end_s);
                for crossing in crossing_spans.iter().filter(|&&crossing| compute_overlap(crossing, span) > 1.0) {
                    (file_break.start_s, file_break.end_s) =
                        (file_break.start_s.min(crossing.0), file_break.end_s.max(crossing.1));
                }
                match merged_breaks
                    .last_mut()
                    .filter(|previous| previous.end_s > file_break.start_s - if is_at_file_start { 1.5 } else { 0.0 })
                {
                    Some(previous) => {
                        let weight = (file_break.end_s - previous.end_s).max(0.0)
                            / (file_break.end_s.max(previous.end_s) - previous.start_s);
                        previous.score += (file_break.score - previous.score) * weight as f32;
                        previous.end_s = previous.end_s.max(file_break.end_s);
                    }
                    None => merged_breaks.push(file_break),
                }
            }
        }
        merged_breaks
    }

    /// Returns the target's `breaks` and `airings` rows, given the non-overlapping `matches` in
    /// [`RecordingContext::build_fingerprints`].
    pub fn build_rows(&self, mut matches: Vec<AiringMatch>, spots: &[Spot]) -> (Vec<Break>, Vec<Airing>) {
        for matched in &mut matches {
            matched.start_s += ticks_to_seconds(self.search_range.start);
            matched.end_s += ticks_to_seconds(self.search_range.start);
        }
        let is_known = |matched: &AiringMatch| spots[matched.spot_index as usize].known;
        let crosses_boundary = |(start, end): &(f64, f64)| {
            self.files[1..].iter().any(|(boundary_s, _)| {
                *start < boundary_s - FILE_BOUNDARY_TOLERANCE_S && *end > boundary_s + FILE_BOUNDARY_TOLERANCE_S
            })
        };
        let breaks =
            self.merge_breaks(&matches.iter().map(AiringMatch::span).filter(crosses_boundary).collect::<Vec<_>>());
        let is_in_break = |matched: &AiringMatch| {
            let overlap_s: f64 =
                breaks.iter().map(|ad_break| compute_overlap((ad_break.start_s, ad_break.end_s), matched.span())).sum();
            overlap_s > (matched.end_s - matched.start_s) / 2.0
        };
        matches.retain(|matched| self.starts_in_target(matched.start_s) && (is_known(matched) || is_in_break(matched)));

        let video = &self.target.video;
        let build_airing = |matched: AiringMatch| {
            let max_end_s = ticks_to_seconds(self.search_range.end).max(video.duration_s);
            let (start_s, end_s) = (self.snap_to_cut(matched.start_s), self.snap_to_cut(matched.end_s.min(max_end_s)));
            Airing {
                start_s,
                end_s,
                spot_id: spots[matched.spot_index as usize].spot_id.clone(),
                known: is_known(&matched),
                version: matched.version.name().into(),
                score: matched.score,
                spot_start_s: matched.spot_start_s,
                spot_end_s: matched.spot_end_s,
                coverage: matched.coverage,
                picture_match: matched.picture_match,
                sound_match: matched.sound_match,
                channel: video.channel.clone(),
                started_at: offset_timestamp(video.recorded_at, start_s),
                ended_at: offset_timestamp(video.recorded_at, end_s),
            }
        };
        let airings = matches.into_iter().map(build_airing).collect();
        let target_breaks = breaks.into_iter().filter(|ad_break| self.starts_in_target(ad_break.start_s));
        (
            target_breaks
                .map(|ad_break| Break { start_s: ad_break.start_s.max(0.0), ..ad_break }.with_channel_times(video))
                .collect(),
            airings,
        )
    }
}
