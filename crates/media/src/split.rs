//! Splits a long file into time ranges that can be decoded independently.
//!
//! The ranges depend only on the file's packets and the [`SplitPolicy`], and partition the timeline. Decoding a range
//! starts at a keyframe [`WARM_UP_S`] before the range, so shot detection has the same context as in a single pass.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::clock::to_seconds;
use super::demuxer::EntryPoint;

/// Time between a range's entry point and its start, in seconds.
const WARM_UP_S: f64 = 2.0;
/// A range is at least this fraction of the time before it, which reduces the overlap in very long files.
const RANGE_GROWTH: f64 = 1.0 / 60.0;
/// Upper bound for that growth, in seconds.
const MAX_GROWN_RANGE_S: f64 = 300.0;

/// Determines which files are split, and where. Changing it changes the rows of long files.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SplitPolicy {
    /// Files up to this duration, in seconds, are not split.
    pub max_unsplit_s: f64,
    /// Minimum duration of each range but the last, in seconds.
    pub min_range_s: f64,
}

impl Default for SplitPolicy {
    fn default() -> Self {
        Self { max_unsplit_s: 300.0, min_range_s: 60.0 }
    }
}

/// A part of a file's timeline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimeRange {
    /// The times of its frames, in seconds. The last range ends at infinity.
    pub times_s: Range<f64>,
    /// Where decoding starts; `None` for the start of the file.
    pub entry_point: Option<EntryPoint>,
    /// The corrected timestamp of time zero; `None` if nothing in the file is decodable.
    pub origin: Option<i64>,
}

/// Selects range boundaries among a file's entry points.
pub struct RangePlanner {
    policy: SplitPolicy,
    start_s: f64,
    entry_point: Option<EntryPoint>,
}

impl RangePlanner {
    pub fn new(policy: SplitPolicy) -> Self {
        Self { policy, start_s: 0.0, entry_point: None }
    }

    /// Adds the file's next entry point. If that starts a new range, returns the previous range.
    pub fn push_entry_point(&mut self, entry_point: EntryPoint, origin: i64) -> Option<TimeRange> {
        let end_s = to_seconds(entry_point.pts - origin) + WARM_UP_S;
        let min_duration_s = (self.start_s * RANGE_GROWTH).min(MAX_GROWN_RANGE_S).max(self.policy.min_range_s);
        (end_s >= self.start_s + min_duration_s).then(|| TimeRange {
            times_s: std::mem::replace(&mut self.start_s, end_s)..end_s,
            entry_point: self.entry_point.replace(entry_point),
            origin: Some(origin),
        })
    }

    /// Returns the last range.
    pub fn finish(self, origin: Option<i64>) -> TimeRange {
        TimeRange { times_s: self.start_s..f64::INFINITY, entry_point: self.entry_point, origin }
    }
}
