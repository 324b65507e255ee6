//! Ranks one label's predictions across all videos and computes their interpolated average precision.
//!
//! Predictions with equal scores share a rank: precision is evaluated after the last of them, so order is irrelevant.

use differential_dataflow::consolidation::consolidate;
use serde::{Deserialize, Serialize};

/// Bit-identical to the official evaluator's `numpy.linspace(0.5, 0.95, 10)`.
pub const TIOU_THRESHOLDS: [f64; 10] = [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.899_999_999_999_999_9, 0.95];
/// A value for each tIoU threshold.
pub type ByThreshold<T = f64> = [T; TIOU_THRESHOLDS.len()];
/// Number of equal recall steps in a precision-recall curve.
pub const CURVE_STEP_COUNT: usize = 20;

/// One predicted label of one scene.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TagDetection {
    pub score: f64,
    pub label: u32,
    /// Bit `i` is set if the tag matched at `TIOU_THRESHOLDS[i]`.
    pub hit_mask: u16,
}

/// `count` equal predictions.
#[derive(Clone, Copy, Debug)]
pub struct RankingEntry {
    /// The score, encoded so that ascending integer order is descending score order.
    score_key: u64,
    bucket: u16,
    hit_mask: u16,
    count: i32,
}

impl RankingEntry {
    pub fn new(detection: &TagDetection, bucket: u16, count: i32) -> Self {
        // Adding 0.0 normalizes -0.0 to 0.0.
        let bits = (detection.score + 0.0).to_bits();
        let score_key = if bits >> 63 == 1 { bits } else { !bits & (u64::MAX >> 1) };
        Self { score_key, bucket, hit_mask: detection.hit_mask, count }
    }

    fn sort_key(&self) -> u128 {
        u128::from(self.score_key) << 64 | u128::from(self.bucket) << 16 | u128::from(self.hit_mask)
    }

    #[inline(always)]
    fn iter_hit_thresholds(&self) -> impl Iterator<Item = usize> {
        let mut remaining_mask = self.hit_mask;
        std::iter::from_fn(move || {
            let threshold = std::num::NonZero::new(remaining_mask)?.trailing_zeros() as usize;
            remaining_mask &= remaining_mask - 1;
            Some(threshold)
        })
    }
}

#[derive(Default)]
pub struct LabelRanking {
    pub entries: Vec<RankingEntry>,
    /// Number of true tags per bootstrap bucket.
    pub truth_counts: Vec<(u16, i64)>,
    /// Reset to `None` whenever `entries` or `truth_counts` change.
    pub cached_average_precisions: Option<ByThreshold>,
}

impl LabelRanking {
    /// Sorts new entries, cancels retracted ones, and returns the average precisions.
    pub fn consolidate_and_score(&mut self) -> ByThreshold {
        if let Some(cached) = self.cached_average_precisions {
            return cached;
        }
        // The stable sort detects the already sorted prefix, so a small change costs one merge.
        self.entries.sort_by_key(RankingEntry::sort_key);
        self.entries.dedup_by(|next, previous| {
            (next.sort_key() == previous.sort_key()).then(|| previous.count += next.count).is_some()
        });
        self.entries.retain(|entry| entry.count != 0);
        consolidate(&mut self.truth_counts);
        *self.cached_average_precisions.insert(compute_average_precisions(&self.entries, self.truth_count() as f64))
    }

    pub fn iter_buckets(&self) -> impl Iterator<Item = u16> {
        self.entries.iter().map(|entry| entry.bucket).chain(self.truth_counts.iter().map(|(bucket, _)| *bucket))
    }

    pub fn truth_count(&self) -> u64 {
        self.truth_counts.iter().map(|(_, count)| count).sum::<i64>() as u64
    }

    pub fn prediction_count(&self) -> u64 {
        self.entries.iter().map(|entry| entry.count as u64).sum()
    }

    /// Interpolated precision at the first threshold, at each step of recall from 0 to 1.
    pub fn compute_precision_curve(&self) -> Vec<f64> {
        let (truth_count, mut curve) = (self.truth_count().max(1), vec![0.0_f64; CURVE_STEP_COUNT + 1]);
        let (mut ranked_count, mut hit_count) = (0, 0);
        for tied_entries in self.entries.chunk_by(|first, second| first.score_key == second.score_key) {
            ranked_count += tied_entries.iter().map(|entry| entry.count as u64).sum::<u64>();
            hit_count +=
                tied_entries.iter().map(|entry| entry.count as u64 * u64::from(entry.hit_mask & 1)).sum::<u64>();
            let max_precision = &mut curve[(hit_count * CURVE_STEP_COUNT as u64 / truth_count) as usize];
            *max_precision = max_precision.max(hit_count as f64 / ranked_count as f64);
        }
        (0..CURVE_STEP_COUNT).rev().for_each(|step| curve[step] = curve[step].max(curve[step + 1]));
        curve
    }
}

pub fn compute_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

/// Returns the average precision of `entries`, sorted by descending score, against `truth_count` true tags.
pub fn compute_average_precisions(entries: &[RankingEntry], truth_count: f64) -> ByThreshold {
    sum_precisions(entries, |_| &[1]).map(|[sum]| if truth_count > 0.0 { sum / truth_count } else { 0.0 })
}

/// Sums the interpolated precision over all hits for `N` resamples at once. `get_weights` takes a bucket.
#[inline(always)]
pub fn sum_precisions<'a, const N: usize>(
    entries: &[RankingEntry],
    get_weights: impl Fn(u16) -> &'a [u8; N],
) -> ByThreshold<[f64; N]> {
    let mut sums = [[0.0; N]; TIOU_THRESHOLDS.len()];
    let (mut ranked_count, mut hit_count, mut max_precision) = ([0; N], [[0; N]; TIOU_THRESHOLDS.len()], sums);
    for entry in entries {
        add_weights(&mut ranked_count, get_weights(entry.bucket), entry.count);
        for threshold in entry.iter_hit_thresholds() {
            add_weights(&mut hit_count[threshold], get_weights(entry.bucket), entry.count);
        }
    }
    // Iterate in reverse to maintain the maximum precision at any greater recall.
    let (mut inverse_count, mut weights) = ([0.0; N], [0; N]);
    for tied_entries in entries.chunk_by(|first, second| first.score_key == second.score_key).rev() {
        for entry in tied_entries.iter().filter(|entry| entry.hit_mask != 0) {
            let bucket_weights = get_weights(entry.bucket);
            for lane in 0..N {
                inverse_count[lane] = 1.0 / f64::from(ranked_count[lane].max(1));
                weights[lane] = entry.count * i32::from(bucket_weights[lane]);
            }
            for threshold in entry.iter_hit_thresholds() {
                let (hit_count, max_precision, sums) =
                    (&mut hit_count[threshold], &mut max_precision[threshold], &mut sums[threshold]);
                for lane in 0..N {
                    max_precision[lane] =
                        select_max(max_precision[lane], f64::from(hit_count[lane]) * inverse_count[lane]);
                    sums[lane] += f64::from(weights[lane]) * max_precision[lane];
                    hit_count[lane] -= weights[lane];
                }
            }
        }
        for entry in tied_entries {
            add_weights(&mut ranked_count, get_weights(entry.bucket), -entry.count);
        }
    }
    sums
}

#[inline(always)]
pub fn add_weights<const N: usize>(totals: &mut [i32; N], weights: &[u8; N], multiplier: i32) {
    for lane in 0..N {
        totals[lane] += multiplier * i32::from(weights[lane]);
    }
}

/// Compiles to one instruction; `f64::max` needs three to handle NaN.
#[inline(always)]
fn select_max(first: f64, second: f64) -> f64 {
    if first > second { first } else { second }
}
