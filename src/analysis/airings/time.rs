//! Time units of fingerprints. A tick has one hash per track, and a step is the finer resolution of audio landmarks.

use crate::lake::rows::{self, TICKS_PER_S};

/// Signed, like all positions here, because offsets can be negative.
pub const STEPS_PER_TICK: i32 = rows::STEPS_PER_TICK as i32;

/// Converts `seconds` to the nearest tick boundary.
pub fn seconds_to_ticks(seconds: f64) -> i32 {
    (seconds * TICKS_PER_S).round() as i32
}

pub fn ticks_to_seconds(ticks: i32) -> f64 {
    f64::from(ticks) / TICKS_PER_S
}

/// Returns the duration of the intersection of two `(start, end)` spans.
pub fn compute_overlap(left: (f64, f64), right: (f64, f64)) -> f64 {
    (left.1.min(right.1) - left.0.max(right.0)).max(0.0)
}
