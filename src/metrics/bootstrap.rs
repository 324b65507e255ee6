//! The Poisson bootstrap over videos.
//!
//! A video's weight in a resample is a function of the video id and the resample index only. Workers therefore agree
//! without communication, and two sets of predictions get paired resamples.

use std::collections::BTreeMap;

use super::boundaries::BoundaryCounts;
use super::ranking::{LabelRanking, TIOU_THRESHOLDS, add_weights, sum_precisions};

/// Videos are hashed into this many resampling buckets, which keeps the weights in cache and preserves the variance.
const BUCKET_COUNT: u16 = 4096;
/// Number of resamples computed in one pass over a ranking.
const LANE_COUNT: usize = 64;
/// Cumulative distribution function of Poisson(1) at 0, 1, 2..., scaled to 65536.
const POISSON_CDF: [u16; 7] = [24109, 48219, 60273, 64292, 65296, 65497, 65531];
const CONFIDENCE_LEVEL: f64 = 0.95;

/// Lower and upper bound of a 95% confidence interval.
pub type ConfidenceInterval = [f64; 2];
/// Range of a score.
pub const SCORE_RANGE: ConfidenceInterval = [0.0, 1.0];
/// Range of the difference of two scores.
pub const DIFFERENCE_RANGE: ConfidenceInterval = [-1.0, 1.0];

pub fn hash_to_bucket(video_id: &str) -> u16 {
    let hash = blake3::hash(video_id.as_bytes());
    u16::from_le_bytes([hash.as_bytes()[0], hash.as_bytes()[1]]) % BUCKET_COUNT
}

/// Returns the weight of `bucket` in each resample of pass `pass_index`.
fn draw_weights(bucket: u16, pass_index: usize) -> [u8; LANE_COUNT] {
    let mut bytes = [0; 2 * LANE_COUNT];
    blake3::Hasher::new()
        .update(&((pass_index as u64) << 16 | u64::from(bucket)).to_le_bytes())
        .finalize_xof()
        .fill(&mut bytes);
    let uniform_samples = bytes.as_chunks::<2>().0;
    std::array::from_fn(|lane| {
        POISSON_CDF.iter().map(|&limit| u8::from(u16::from_le_bytes(uniform_samples[lane]) >= limit)).sum()
    })
}

/// Returns the average precision of each ranking in each resample. Each ranking is paired with its full-sample value.
///
/// A resample without a true tag of the label uses the full-sample value, because 0 would bias the interval downward.
pub fn resample_average_precisions(rankings: &[(&LabelRanking, f64)], resample_count: usize) -> Vec<Vec<f64>> {
    let mut is_used = vec![false; BUCKET_COUNT.into()];
    rankings
        .iter()
        .flat_map(|(ranking, _)| ranking.iter_buckets())
        .for_each(|bucket| is_used[usize::from(bucket)] = true);
    let used_buckets: Vec<_> = (0..BUCKET_COUNT).filter(|&bucket| is_used[usize::from(bucket)]).collect();
    let (mut weights, mut results) = (vec![[0; LANE_COUNT]; BUCKET_COUNT.into()], vec![Vec::new(); rankings.len()]);
    for pass_index in 0..resample_count.div_ceil(LANE_COUNT) {
        used_buckets.iter().for_each(|&bucket| weights[usize::from(bucket)] = draw_weights(bucket, pass_index));
        for (&(ranking, full_sample_ap), results) in rankings.iter().zip(&mut results) {
            let values = if full_sample_ap > 0.0 {
                dispatch_resample_pass(ranking, &weights, full_sample_ap)
            } else {
                [0.0; LANE_COUNT]
            };
            results.extend(values.iter().take(resample_count - results.len()));
        }
    }
    results
}

/// Uses the widest SIMD instructions of the CPU. Operations are not reordered, so all variants give identical results.
fn dispatch_resample_pass(
    ranking: &LabelRanking,
    weights: &[[u8; LANE_COUNT]],
    full_sample_ap: f64,
) -> [f64; LANE_COUNT] {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512bw")]
        fn resample_with_avx512(
            ranking: &LabelRanking,
            weights: &[[u8; LANE_COUNT]],
            full_sample_ap: f64,
        ) -> [f64; LANE_COUNT] {
            run_resample_pass(ranking, weights, full_sample_ap)
        }
        #[target_feature(enable = "avx2")]
        fn resample_with_avx2(
            ranking: &LabelRanking,
            weights: &[[u8; LANE_COUNT]],
            full_sample_ap: f64,
        ) -> [f64; LANE_COUNT] {
            run_resample_pass(ranking, weights, full_sample_ap)
        }
        if is_x86_feature_detected!("avx512bw") {
            // SAFETY: the CPU supports AVX-512BW.
            return unsafe { resample_with_avx512(ranking, weights, full_sample_ap) };
        } else if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU supports AVX2.
            return unsafe { resample_with_avx2(ranking, weights, full_sample_ap) };
        }
    }
    run_resample_pass(ranking, weights, full_sample_ap)
}

#[inline(always)]
fn run_resample_pass(ranking: &LabelRanking, weights: &[[u8; LANE_COUNT]], full_sample_ap: f64) -> [f64; LANE_COUNT] {
    let mut truth_counts = [0; LANE_COUNT];
    for &(bucket, count) in &ranking.truth_counts {
        add_weights(&mut truth_counts, &weights[usize::from(bucket)], count as i32);
    }
    let sums = sum_precisions(&ranking.entries, |bucket| &weights[usize::from(bucket)]);
    std::array::from_fn(|lane| match f64::from(truth_counts[lane]) * TIOU_THRESHOLDS.len() as f64 {
        0.0 => full_sample_ap,
        denominator => sums.iter().map(|sums| sums[lane]).sum::<f64>() / denominator,
    })
}

/// The boundary counts of each resample.
pub fn resample_boundary_counts(
    counts_by_bucket: &BTreeMap<u16, BoundaryCounts>,
    resample_count: usize,
) -> Vec<BoundaryCounts> {
    let mut totals = vec![BoundaryCounts::default(); resample_count];
    for (pass_index, totals) in totals.chunks_mut(LANE_COUNT).enumerate() {
        for (&bucket, &counts) in counts_by_bucket {
            totals
                .iter_mut()
                .zip(draw_weights(bucket, pass_index))
                .for_each(|(total, weight)| total.add_scaled(counts, weight.into()));
        }
    }
    totals
}

/// Returns the central 95% of `values`, shifted so that their median equals `estimate`, or `None` if there are none.
///
/// Duplicated videos raise interpolated precision, so an unshifted mAP interval can exclude its own estimate.
pub fn compute_interval(
    estimate: f64,
    values: impl IntoIterator<Item = f64>,
    valid_range: ConfidenceInterval,
) -> Option<ConfidenceInterval> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    let last_index = values.len().checked_sub(1)?;
    let tail_count = ((1.0 - CONFIDENCE_LEVEL) / 2.0 * last_index as f64).round() as usize;
    let get_bound =
        |index: usize| (estimate + (values[index] - values[last_index / 2])).clamp(valid_range[0], valid_range[1]);
    Some([get_bound(tail_count), get_bound(last_index - tail_count)])
}
