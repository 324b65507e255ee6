//! Plans each break: the spots that replace it, or the reason why it is skipped.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::audio::decode_spot_audio;
use super::inventory::{Inventory, InventorySpot};
use super::relevance::score_relevance;
use super::selection::{MIN_SPOT_DURATION_S, SpotCandidate, select_spots};
use super::viewer::ViewerProfile;
use crate::lake::rows::{Break, BreakSpot, VideoRows};
use crate::media::MediaLimits;

/// How much the spots may exceed a break's duration in total, in seconds. Less than one frame.
const DURATION_TOLERANCE_S: f64 = 0.015;

/// Thresholds for planning.
#[derive(Clone, Copy, Debug)]
pub struct ReplacementRules {
    /// Minimum detection score of a break, and of each advert in it, for replacement.
    pub min_score: f32,
    /// Minimum fraction of a break that spots must fill. The remainder is black, distributed around the spots.
    pub min_fill: f64,
    /// Frequency cap of spots that do not specify one.
    pub default_frequency_cap: f64,
}

/// The replacement plan for one recording and one viewer.
#[derive(Debug, Serialize)]
pub struct ReplacementPlan {
    /// The recording's id in the lake.
    pub video_id: String,
    /// Every break, in time order.
    pub breaks: Vec<BreakPlan>,
    /// Spots that are ineligible for the viewer.
    #[serde(rename = "left_out")]
    pub excluded_spots: Vec<ExcludedSpot>,
}

/// The plan for one break.
#[derive(Debug, Serialize)]
pub struct BreakPlan {
    /// Start in seconds, excluding leading adverts that score below `min_score`.
    pub start_s: f64,
    /// End in seconds, excluding trailing adverts that score below `min_score`.
    pub end_s: f64,
    /// Why the break is not replaced, if it is not.
    #[serde(rename = "kept")]
    pub skip_reason: Option<String>,
    /// The replacement spots, in playback order.
    pub spots: Vec<ScheduledSpot>,
}

/// A spot scheduled in a break.
#[derive(Debug, Serialize)]
pub struct ScheduledSpot {
    /// Index into [`Inventory::spots`].
    #[serde(skip)]
    pub inventory_index: usize,
    /// The spot's id.
    pub spot_id: String,
    /// Start in the recording, in seconds.
    pub start_s: f64,
    /// End in the recording, in seconds.
    pub end_s: f64,
    /// Product categories.
    pub categories: Vec<String>,
    /// Whether `categories` was inferred by the tagger.
    #[serde(rename = "tagged")]
    pub is_auto_tagged: bool,
    /// Relevance to the viewer.
    /// The factors of `score`, as text.
    pub score: f64,
    /// Why it was chosen.
    pub reasons: Vec<String>,
}

/// A spot that is ineligible for the viewer.
#[derive(Debug, Serialize)]
pub struct ExcludedSpot {
    /// The spot's id.
    pub spot_id: String,
    /// The constraint that it fails.
    pub reason: String,
}

fn get_view_count(spot: &InventorySpot, viewer: &ViewerProfile) -> f64 {
    viewer.view_counts.get(&spot.id).copied().unwrap_or(0.0)
}

/// Sets `duration_s` on each eligible spot that lacks it, and `load_error` on each whose file is unusable.
pub fn probe_spot_durations(
    inventory: &mut Inventory,
    viewer: &ViewerProfile,
    rules: &ReplacementRules,
    limits: MediaLimits,
) {
    for spot in inventory
        .spots
        .iter_mut()
        .filter(|spot| score_relevance(spot, viewer, get_view_count(spot, viewer), rules.default_frequency_cap).is_ok())
    {
        let probe_duration = || -> Result<f64> {
            anyhow::ensure!(spot.source.stat()?.is_some(), "file not found: {}", spot.source);
            let decode_duration = || decode_spot_audio(&spot.source, limits, None, &mut |_| {});
            let duration_s = spot.duration_s.map_or_else(decode_duration, Ok)?;
            anyhow::ensure!(
                duration_s >= MIN_SPOT_DURATION_S,
                "duration {duration_s:.2} s is below the minimum of {MIN_SPOT_DURATION_S} s"
            );
            Ok(duration_s)
        };
        match probe_duration() {
            Ok(duration_s) => spot.duration_s = Some(duration_s),
            Err(error) => {
                tracing::warn!("excluded spot `{}`: {error:#}", spot.id);
                spot.load_error = Some(format!("{error:#}"));
            }
        }
    }
}

/// Plans the breaks of `rows`. Call [`probe_spot_durations`] on `inventory` first.
pub fn plan_replacement(
    rows: &VideoRows,
    inventory: &Inventory,
    viewer: &ViewerProfile,
    rules: &ReplacementRules,
) -> ReplacementPlan {
    let mut view_counts: Vec<_> = inventory.spots.iter().map(|spot| get_view_count(spot, viewer)).collect();
    let check_exclusion = |(spot, view_count): (&InventorySpot, &f64)| {
        score_relevance(spot, viewer, *view_count, rules.default_frequency_cap)
            .err()
            .map(|reason| ExcludedSpot { spot_id: spot.id.clone(), reason })
    };
    let excluded_spots = inventory.spots.iter().zip(&view_counts).filter_map(check_exclusion).collect();
    let breaks = rows.clip_breaks_to_file().into_iter().map(|break_row| {
        let (start_s, end_s, schedule) = match find_confident_range(&break_row, &rows.break_spots, rules.min_score) {
            Ok((start_s, end_s)) => {
                (start_s, end_s, schedule_spots((start_s, end_s), inventory, viewer, &view_counts, rules))
            }
            Err(reason) => (break_row.start_s, break_row.end_s, Err(reason)),
        };
        schedule.iter().flatten().for_each(|scheduled_spot| view_counts[scheduled_spot.inventory_index] += 1.0);
        BreakPlan { start_s, end_s, skip_reason: schedule.as_ref().err().cloned(), spots: schedule.unwrap_or_default() }
    });
    ReplacementPlan { video_id: rows.video_id.clone(), breaks: breaks.collect(), excluded_spots }
}

/// Returns the time range of `break_row` without edge adverts that score below `min_score`, which may be program
/// content. The error is the skip reason.
fn find_confident_range(break_row: &Break, adverts: &[BreakSpot], min_score: f32) -> Result<(f64, f64), String> {
    let contained_adverts = adverts
        .iter()
        .filter(|advert| (break_row.start_s..break_row.end_s).contains(&advert.start_s.midpoint(advert.end_s)));
    let mut scored_ranges: Vec<_> =
        contained_adverts.map(|advert| (advert.start_s, advert.end_s, advert.score)).collect();
    if scored_ranges.is_empty() {
        scored_ranges.push((break_row.start_s, break_row.end_s, break_row.score));
    }
    let is_confident = |range: &(f64, f64, f32)| range.2 >= min_score;
    let format_skip_reason = |score: f32| format!("detection score {score:.2} is below --min-score {min_score}");
    let (first_index, last_index) = scored_ranges
        .iter()
        .position(is_confident)
        .zip(scored_ranges.iter().rposition(is_confident))
        .ok_or_else(|| format_skip_reason(break_row.score))?;
    match scored_ranges[first_index..=last_index].iter().find(|range| !is_confident(range)) {
        Some(low_score_range) => Err(format_skip_reason(low_score_range.2)),
        None => {
            Ok((scored_ranges[first_index].0.max(break_row.start_s), scored_ranges[last_index].1.min(break_row.end_s)))
        }
    }
}

fn schedule_spots(
    (start_s, end_s): (f64, f64),
    inventory: &Inventory,
    viewer: &ViewerProfile,
    view_counts: &[f64],
    rules: &ReplacementRules,
) -> Result<Vec<ScheduledSpot>, String> {
    let scored_spots = inventory.spots.iter().enumerate().filter_map(|(inventory_index, spot)| {
        let relevance =
            score_relevance(spot, viewer, view_counts[inventory_index], rules.default_frequency_cap).ok()?;
        Some((
            SpotCandidate { spot, duration_s: spot.duration_s?, score: relevance.score },
            (inventory_index, relevance.reasons),
        ))
    });
    let (candidates, candidate_details): (Vec<_>, Vec<_>) = scored_spots.unzip();
    let break_duration_s = end_s - start_s;
    let sequence = select_spots(
        &candidates,
        rules.min_fill * break_duration_s - DURATION_TOLERANCE_S,
        break_duration_s + DURATION_TOLERANCE_S,
    )
    .ok_or_else(|| {
        let (candidate_count, percent) = (candidates.len(), 100.0 * rules.min_fill);
        format!("no sequence of the {candidate_count} eligible spots fills {percent:.0}% of the break (--min-fill)")
    })?;
    let unfilled_s =
        break_duration_s - sequence.iter().map(|candidate_index| candidates[*candidate_index].duration_s).sum::<f64>();
    let (gap_s, mut cursor_s) = (unfilled_s.max(0.0) / (sequence.len() + 1) as f64, start_s);
    let schedule_spot = |candidate_index: usize| {
        let (SpotCandidate { spot, duration_s, score }, (inventory_index, reasons)) =
            (&candidates[candidate_index], candidate_details[candidate_index].clone());
        let start_s = cursor_s + gap_s;
        cursor_s = (start_s + duration_s).min(end_s);
        let (spot_id, categories) = (spot.id.clone(), spot.categories.clone());
        ScheduledSpot {
            inventory_index,
            spot_id,
            start_s,
            end_s: cursor_s,
            categories,
            is_auto_tagged: spot.is_auto_tagged,
            score: *score,
            reasons,
        }
    };
    Ok(sequence.into_iter().map(schedule_spot).collect())
}

impl fmt::Display for ReplacementPlan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names come from input files, so control characters must not reach the terminal.
        let mut write_line = |text: String| writeln!(formatter, "{}", text.replace(char::is_control, " "));
        if self.breaks.is_empty() {
            write_line(format!("{} has no breaks", self.video_id))?;
        }
        for (break_number, BreakPlan { start_s, end_s, skip_reason, spots }) in (1..).zip(&self.breaks) {
            let status = skip_reason.as_ref().map_or("replaced".into(), |reason| format!("not replaced: {reason}"));
            write_line(format!("Break {break_number}, {start_s:.2} s to {end_s:.2} s: {status}"))?;
            for ScheduledSpot { spot_id, start_s, categories, is_auto_tagged, score, reasons, .. } in spots {
                let category_list = if categories.is_empty() { "no category".into() } else { categories.join(", ") };
                let suffix = if *is_auto_tagged { ", inferred" } else { "" };
                write_line(format!(
                    "{start_s:10.2} s  {spot_id} ({category_list}{suffix}) scores {score:.2}: {}",
                    reasons.join("; ")
                ))?;
            }
        }
        const MAX_LISTED_EXCLUSIONS: usize = 10;
        for ExcludedSpot { spot_id, reason } in self.excluded_spots.iter().take(MAX_LISTED_EXCLUSIONS) {
            write_line(format!("Excluded {spot_id}: {reason}"))?;
        }
        if self.excluded_spots.len() > MAX_LISTED_EXCLUSIONS {
            write_line(format!(
                "Excluded {} more; use --json to list all",
                self.excluded_spots.len() - MAX_LISTED_EXCLUSIONS
            ))?;
        }
        Ok(())
    }
}
