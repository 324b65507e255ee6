//! Detects hard cuts. A cut is a frame delta that is much larger than its neighbors, is not explained by motion or
//! lighting, and is not immediately reverted.

use std::ops::Range;

use super::descriptor::ShotFrameDescriptor;
use super::window::FrameWindow;

/// Minimum frame delta of a cut, and its minimum after motion compensation.
const MIN_DELTA: f32 = 8.0;
const MIN_COMPENSATED_DISTANCE: f32 = 6.0;
/// Minimum ratio of a cut's delta to the local baseline.
const MIN_DELTA_RATIO: f32 = 2.2;
/// Minimum ratio of a cut's delta to the adjacent deltas, if the two frames are correlated.
const MIN_JUMP_CUT_RATIO: f32 = 3.0;
/// Large deltas that recur within this many seconds are motion at a low frame rate.
const JUDDER_WINDOW_S: f64 = 0.45;
/// Maximum duration of a flash, in seconds.
const MAX_FLASH_S: f64 = 0.17;
/// Maximum duration of a bright flash including its decay, in seconds.
const MAX_FLASH_DECAY_S: f64 = 0.3;

/// Whether there is a hard cut directly before the frame at `index`.
pub fn is_cut(window: &FrameWindow, index: usize) -> bool {
    let (frames, sensitivity) = (window.frames, window.sensitivity);
    let delta = frames[index].delta;
    if index == 0 || delta * sensitivity < MIN_DELTA {
        return false;
    }
    let (previous_delta, next_delta) = (frames[index - 1].delta, frames.get(index + 1).map_or(0.0, |next| next.delta));
    let exceeds_baseline = |ratio: f32, baseline: f32| delta * sensitivity.sqrt() >= ratio * baseline;
    let baseline = compute_baseline_delta(frames, index.saturating_sub(4)..index)
        .midpoint(compute_baseline_delta(frames, index + 1..index + 5));
    if delta < previous_delta || delta <= next_delta || !exceeds_baseline(MIN_DELTA_RATIO, baseline) {
        return false;
    }
    // Frame rate conversion may have blended both shots into one frame, which is skipped.
    let (before, after) = match previous_delta.max(next_delta) > 0.5 * delta {
        true if previous_delta > next_delta => (&frames[index - 2], &frames[index]),
        true => (&frames[index - 1], &frames[index + 1]),
        false => (&frames[index - 1], &frames[index]),
    };
    let (correlation, compensated_distance) =
        (after.correlation(before), after.compute_motion_compensated_distance(before) * sensitivity);
    let is_new_content = if correlation < 0.5 {
        compensated_distance >= MIN_COMPENSATED_DISTANCE
    } else {
        // A jump cut or a new slide, unless it is a lighting change or judder.
        let residual = after.contrast().min(before.contrast()) * (1.0 - correlation.powi(2)).sqrt();
        let is_lighting_change = correlation > 0.85 && residual < 0.6 * delta;
        let nearby_frames = frames.iter().filter(|frame| (frame.time_s - frames[index].time_s).abs() < JUDDER_WINDOW_S);
        let is_judder = nearby_frames.filter(|frame| frame.delta > 0.5 * delta).count() > 2;
        !is_lighting_change
            && !is_judder
            && compensated_distance >= 1.5 * MIN_COMPENSATED_DISTANCE
            && exceeds_baseline(MIN_JUMP_CUT_RATIO, previous_delta.midpoint(next_delta))
    };
    is_new_content && !is_transient(frames, index) && !is_flash(frames, index) && !is_corruption_artifact(frames, index)
}

/// Returns the second largest delta in `range`. The largest may be another cut, and the others duplicate frames.
fn compute_baseline_delta(frames: &[ShotFrameDescriptor], range: Range<usize>) -> f32 {
    let deltas = frames.iter().take(range.end).skip(range.start).map(|frame| frame.delta);
    deltas.fold([0.0; 2], |[first, second], delta: f32| [delta.max(first), delta.min(first).max(second)])[1]
}

/// Lists the frame index pairs that enclose the delta at `index` with at most `gap_s` seconds of frames between them.
fn list_enclosing_pairs(
    frames: &[ShotFrameDescriptor],
    index: usize,
    gap_s: f64,
) -> impl Iterator<Item = (usize, usize)> {
    let fits = move |first: usize, last: usize| frames[last].time_s - frames[first + 1].time_s <= gap_s;
    let first_indices = (0..index).rev().take_while(move |first| fits(*first, index));
    first_indices.flat_map(move |first| {
        (index..frames.len()).take_while(move |last| fits(first, *last)).map(move |last| (first, last))
    })
}

/// Whether the delta at `index` belongs to a short interruption between two nearly identical frames.
fn is_transient(frames: &[ShotFrameDescriptor], index: usize) -> bool {
    let max_distance = (0.3 * frames[index].delta).min(3.0 * MIN_DELTA);
    list_enclosing_pairs(frames, index, MAX_FLASH_S)
        .any(|(first, last)| frames[last].distance(&frames[first]) < max_distance)
}

/// Whether the delta at `index` belongs to a flash within one shot, allowing for motion during the flash.
fn is_flash(frames: &[ShotFrameDescriptor], index: usize) -> bool {
    let (delta, peak) = (frames[index].delta, frames[index].brightness.max(frames[index - 1].brightness));
    list_enclosing_pairs(frames, index, MAX_FLASH_DECAY_S).any(|(first, last)| {
        let (first, last) = (&frames[first], &frames[last]);
        peak - first.brightness.max(last.brightness) > 0.7 * delta
            && last.compute_motion_compensated_distance(first) < (0.4 * delta).min(4.0 * MIN_COMPENSATED_DISTANCE)
    })
}

/// Whether the delta at `index` is caused by the start or end of corruption, judging by the nearest intact frames.
fn is_corruption_artifact(frames: &[ShotFrameDescriptor], index: usize) -> bool {
    if !frames[index].maybe_corrupt && !frames[index - 1].maybe_corrupt {
        return false;
    }
    let first = frames[..index].iter().rposition(|frame| !frame.maybe_corrupt).unwrap_or(0);
    let last =
        frames[index..].iter().position(|frame| !frame.maybe_corrupt).map_or(frames.len() - 1, |after| index + after);
    let has_changed =
        frames[last].compute_motion_compensated_distance(&frames[first]) >= 2.0 * MIN_COMPENSATED_DISTANCE;
    !has_changed || frames[first + 1..=last].iter().any(|frame| frame.delta > frames[index].delta)
}
