//! A video's signals as one contiguous time series per column.

use std::ops::Range;

use crate::lake::rows::{Signal, TICKS_PER_S};

/// Sentinel for ticks at which a row has no value in a column.
const MISSING_VALUE: i32 = i32::MIN;

/// The concatenated rows of the `signals` table.
#[derive(Default)]
pub struct SignalSeries(pub Signal);

/// Selects a column, such as `|row| &row.loudness`.
pub type SignalColumn = fn(&Signal) -> &Vec<i32>;

fn seconds_to_tick(time_s: f64) -> usize {
    (time_s * TICKS_PER_S).round() as usize
}

/// Builds a row by calling `build_column` for each column.
fn build_signal_row(build_column: impl Fn(SignalColumn) -> Vec<i32>) -> Signal {
    macro_rules! row {
        ($($column:ident),+) => { Signal { start_s: 0.0, end_s: 0.0, $($column: build_column(|row| &row.$column)),+ } };
    }
    row!(
        highlight,
        brightness,
        saturation,
        motion,
        loudness,
        quietest,
        bass,
        treble,
        tonality,
        adnet_odds,
        adnet_category
    )
}

impl SignalSeries {
    /// Concatenates `rows`, which must be in time order.
    pub fn from_rows(rows: &[Signal]) -> Self {
        Self(build_signal_row(|column| {
            let mut series = Vec::new();
            for row in rows.iter().filter(|row| !column(row).is_empty()) {
                series.resize(seconds_to_tick(row.start_s), MISSING_VALUE);
                series.extend(column(row));
            }
            series
        }))
    }

    /// Returns the values at `ticks` as a row whose `start_s` and `end_s` are zero.
    pub fn slice_ticks(&self, ticks: Range<usize>) -> Signal {
        build_signal_row(|column| column(&self.0).iter().copied().take(ticks.end).skip(ticks.start).collect())
    }

    /// Iterates over `column` from `start_s` to `end_s`. Yields at least one value unless the column is missing there.
    pub fn get_values_between(
        &self,
        column: SignalColumn,
        start_s: f64,
        end_s: f64,
    ) -> impl Iterator<Item = f32> + Clone {
        let (values, first_tick) = (column(&self.0), seconds_to_tick(start_s));
        let window =
            values.get(first_tick..seconds_to_tick(end_s).max(first_tick + 1).min(values.len())).unwrap_or_default();
        window.iter().filter(|&&value| value != MISSING_VALUE).map(|&value| value as f32)
    }
}

/// Returns the mean, or NaN if `values` is empty.
pub fn compute_mean(values: impl Iterator<Item = f32>) -> f32 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// Returns the maximum, or NaN if `values` is empty.
pub fn compute_max(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(f32::NAN, f32::max)
}

/// Returns the minimum, or NaN if `values` is empty.
pub fn compute_min(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(f32::NAN, f32::min)
}
