//! Converts durations to ticks, and groups ticks into table rows.

use std::ops::Range;

use crate::lake::rows::TICKS_PER_S;

pub const TICKS_PER_ROW: usize = 600;

pub fn count_ticks(duration_s: f64) -> usize {
    ((duration_s * TICKS_PER_S).round() as usize).max(1)
}

/// Lists the ticks of each row.
pub fn list_row_ticks(tick_count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..tick_count).step_by(TICKS_PER_ROW).map(move |start| start..(start + TICKS_PER_ROW).min(tick_count))
}

/// Returns the `values` of one row; empty if the file lacks the stream.
pub fn slice_row(values: &[i32], ticks: &Range<usize>) -> Vec<i32> {
    values.get(ticks.clone()).unwrap_or_default().to_vec()
}
