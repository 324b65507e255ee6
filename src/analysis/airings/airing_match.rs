//! Groups aligned runs into airings of a spot, and classifies the version of each airing.

use serde::{Deserialize, Serialize};

use super::align::{AlignedRun, TickMatchCounts};
use super::time::{STEPS_PER_TICK, compute_overlap, seconds_to_ticks, ticks_to_seconds};

/// A shorter match is treated as a shared logo or jingle, unless it covers most of the spot.
const MIN_AIRED_TICKS: i32 = 40;
/// Runs with a longer gap in the recording are separate airings, unless they have the same offset.
const MAX_GAP_S: f64 = 2.5;
/// Number of mismatched audio ticks that indicates a different voice-over.
const MIN_AUDIO_MISMATCH_TICKS: i32 = 12;
/// Count and fraction of mismatched video ticks that together indicate a different edit. Cropping causes a few.
const MIN_VIDEO_MISMATCH: (i32, f32) = (20, 0.15);

/// How an airing differs from its spot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AiringVersion {
    /// The complete spot.
    Full,
    /// One contiguous part that omits the start or the end.
    Truncated,
    /// Several parts of the spot.
    CutDown,
    /// The spot's video with different audio.
    OtherSound,
    /// The spot's audio with different video.
    OtherPicture,
}

impl AiringVersion {
    /// The value of the `version` column in `airings`.
    pub fn name(self) -> &'static str {
        ["full", "truncated", "cut_down", "other_sound", "other_picture"][self as usize]
    }
}

/// One airing of a spot in a recording. The fields correspond to the columns of `airings`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each field is the column of its name")]
pub struct AiringMatch {
    pub spot_index: u32,
    pub start_s: f64,
    pub end_s: f64,
    pub spot_start_s: f64,
    pub spot_end_s: f64,
    pub version: AiringVersion,
    pub coverage: f32,
    pub score: f32,
    pub picture_match: Option<f32>,
    pub sound_match: Option<f32>,
    /// Match strength in bits.
    pub evidence: i32,
}

impl AiringMatch {
    /// Start and end in the recording, in seconds.
    pub fn span(&self) -> (f64, f64) {
        (self.start_s, self.end_s)
    }
}

impl AlignedRun {
    /// Start and end in the recording, in seconds.
    pub fn recording_span(&self) -> (f64, f64) {
        let offset_s = ticks_to_seconds(self.offset) / f64::from(STEPS_PER_TICK);
        (offset_s + ticks_to_seconds(self.start_tick), offset_s + ticks_to_seconds(self.end_tick))
    }

    fn spot_span(&self) -> (f64, f64) {
        (ticks_to_seconds(self.start_tick), ticks_to_seconds(self.end_tick))
    }

    fn has_same_offset(&self, other: &Self) -> bool {
        (self.offset - other.offset).abs() <= 3 * STEPS_PER_TICK
    }

    /// Whether `runs` have enough matching audio or visual changes to rule out two similar but unrelated slates.
    pub fn is_distinctive(runs: &[Self]) -> bool {
        let audio_match_count: i32 = runs.iter().map(|run| run.audio_counts.matched_count).sum();
        audio_match_count >= 25 || runs.iter().map(|run| run.visual_change_count + 1).sum::<i32>() > 3
    }
}

/// Groups the `runs` of one recording into matches, separately per spot. `get_duration_s` takes a spot index.
pub fn group_runs_into_matches(mut runs: Vec<AlignedRun>, get_duration_s: impl Fn(u32) -> f64) -> Vec<AiringMatch> {
    runs.sort_unstable_by_key(|run| (run.spot_index, -run.evidence, *run));
    let mut matches = Vec::new();
    for runs in runs.chunk_by(|left, right| left.spot_index == right.spot_index) {
        // A spot with a repeated shot or musical bar also matches, more weakly, at other offsets.
        let best_runs = suppress_overlaps(runs.iter().copied(), AlignedRun::recording_span);
        let mut groups: Vec<Vec<AlignedRun>> = Vec::new();
        for run in best_runs {
            match groups.last_mut().filter(|group| continues_group(group, &run)) {
                Some(group) => group.push(run),
                None => groups.push(vec![run]),
            }
        }
        matches.extend(groups.iter().filter_map(|group| build_match(group, get_duration_s(group[0].spot_index))));
    }
    matches
}

/// Keeps the best of overlapping `matches`, preferring spots for which `is_known` is true. Returns them in time order.
pub fn resolve_overlapping_matches(mut matches: Vec<AiringMatch>, is_known: impl Fn(u32) -> bool) -> Vec<AiringMatch> {
    let compute_weight =
        |matched: &AiringMatch| (f64::from(matched.score) * (matched.end_s - matched.start_s) * 2.0).round() as i64;
    matches.sort_by_key(|matched| {
        (!is_known(matched.spot_index), -compute_weight(matched), -matched.evidence, matched.spot_index)
    });
    suppress_overlaps(matches.into_iter(), AiringMatch::span)
}

/// Non-maximum suppression: drops items of which better ones overlap at least half. Returns the rest in time order.
fn suppress_overlaps<T>(ranked_items: impl Iterator<Item = T>, get_span: impl Fn(&T) -> (f64, f64)) -> Vec<T> {
    let mut selected: Vec<T> = Vec::new();
    for item in ranked_items {
        let (start, end) = get_span(&item);
        let index = selected.partition_point(|other| get_span(other).0 < start);
        let nearby_spans = selected[index.saturating_sub(2)..].iter().map(&get_span).take_while(|other| other.0 < end);
        if nearby_spans.map(|other| compute_overlap(other, (start, end))).sum::<f64>() < (end - start) / 2.0 {
            selected.insert(index, item);
        }
    }
    selected
}

fn continues_group(group: &[AlignedRun], run: &AlignedRun) -> bool {
    let last = &group[group.len() - 1];
    let (start, end) = run.spot_span();
    let repeated_s: f64 = group.iter().map(|earlier| compute_overlap(earlier.spot_span(), (start, end))).sum();
    run.has_same_offset(last)
        || (run.recording_span().0 - last.recording_span().1 <= MAX_GAP_S && repeated_s < (end - start) / 2.0)
}

fn build_match(runs: &[AlignedRun], duration_s: f64) -> Option<AiringMatch> {
    let tick_count = seconds_to_ticks(duration_s).max(1);
    let mut aired_mask = vec![false; tick_count as usize];
    runs.iter().for_each(|run| aired_mask[run.start_tick as usize..run.end_tick as usize].fill(true));
    let aired_tick_count = aired_mask.iter().filter(|&&is_aired| is_aired).count() as i32;
    let coverage = aired_tick_count as f32 / tick_count as f32;
    let (start, end) = (runs.iter().map(|run| run.start_tick).min()?, runs.iter().map(|run| run.end_tick).max()?);
    let sum_counts = |get_counts: fn(&AlignedRun) -> TickMatchCounts| {
        runs.iter().map(get_counts).fold(TickMatchCounts::default(), TickMatchCounts::merge)
    };
    let (video_counts, audio_counts) = (sum_counts(|run| run.video_counts), sum_counts(|run| run.audio_counts));
    let has_video_mismatch = video_counts.compared_count - video_counts.matched_count >= MIN_VIDEO_MISMATCH.0
        && video_counts.match_ratio().is_some_and(|ratio| ratio < 1.0 - MIN_VIDEO_MISMATCH.1);

    let is_complete = start == 0 && end == tick_count && tick_count - aired_tick_count <= 10;
    let version = match () {
        () if !is_complete && runs.len() == 1 => AiringVersion::Truncated,
        () if !is_complete => AiringVersion::CutDown,
        () if has_video_mismatch => AiringVersion::OtherPicture,
        () if audio_counts.compared_count - audio_counts.matched_count >= MIN_AUDIO_MISMATCH_TICKS => {
            AiringVersion::OtherSound
        }
        () => AiringVersion::Full,
    };
    // Programs and other adverts can use the same music, so an audio-only match must cover most of the spot.
    let is_audio_only = video_counts.match_ratio().is_some_and(|ratio| ratio < 0.5);
    let has_min_coverage = coverage >= 0.8 || (aired_tick_count >= MIN_AIRED_TICKS && !is_audio_only);
    if !has_min_coverage || (version != AiringVersion::Full && !AlignedRun::is_distinctive(runs)) {
        return None;
    }
    let ratios: Vec<f32> = [video_counts, audio_counts].iter().filter_map(|counts| counts.match_ratio()).collect();
    let last_run = &runs[runs.len() - 1];
    // The spot's duration need not be a whole number of ticks.
    let get_rounding_s = |end: i32| if end == tick_count { duration_s - ticks_to_seconds(tick_count) } else { 0.0 };
    Some(AiringMatch {
        spot_index: last_run.spot_index,
        start_s: runs[0].recording_span().0,
        end_s: last_run.recording_span().1 + get_rounding_s(last_run.end_tick),
        spot_start_s: ticks_to_seconds(start),
        spot_end_s: ticks_to_seconds(end) + get_rounding_s(end),
        version,
        coverage,
        score: coverage * ratios.iter().sum::<f32>() / ratios.len().max(1) as f32,
        picture_match: video_counts.match_ratio(),
        sound_match: audio_counts.match_ratio(),
        evidence: runs.iter().map(|run| run.evidence).sum(),
    })
}
