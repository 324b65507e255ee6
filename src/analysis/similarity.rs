//! Continuity across a point in time: similar frames on both sides, or a text line or phrase that spans it.
//!
//! The segmenters and the break detector select frames with the same [`CutWindows`].

use std::ops::Range;

use crate::lake::rows::VideoRows;

/// Window radii for frame comparison, in seconds. A radius of 0 compares only the two adjacent frames.
pub const SIMILARITY_RADII_S: [f64; 3] = [0.0, 3.0, 6.0];
/// Maximum number of frames that a [`BandedSimilarityMatrix`] compares on each side.
const MAX_WINDOW_FRAME_COUNT: usize = 16;
/// A text line or phrase spans a time if it extends this many seconds to both sides.
pub const MIN_OVERLAP_S: f64 = 0.6;

/// A frame's timestamp in seconds and its unit-length embedding.
pub type TimedEmbedding<'a> = (f64, &'a [f32]);

/// The indices of the frames on each side of a cut. The ranges are adjacent and non-empty.
#[derive(Clone, Debug, PartialEq)]
pub struct CutWindows {
    /// Frames before the cut.
    pub before: Range<usize>,
    /// Frames at or after the cut.
    pub after: Range<usize>,
}

impl CutWindows {
    /// Selects on each side of `cut_s` the frames within `radius_s`: at least 1, and at most `max_frame_count`.
    /// `frame_times` must be sorted. Returns `None` if a side has no frame.
    pub fn find(frame_times: &[f64], cut_s: f64, radius_s: f64, max_frame_count: usize) -> Option<Self> {
        let count_frames_before = |time_s: f64| frame_times.partition_point(|&frame_s| frame_s < time_s);
        let split = Some(count_frames_before(cut_s)).filter(|split| (1..frame_times.len()).contains(split))?;
        let start = count_frames_before(cut_s - radius_s).clamp(split.saturating_sub(max_frame_count), split - 1);
        let end = count_frames_before(cut_s + radius_s).clamp(split + 1, split.saturating_add(max_frame_count));
        Some(Self { before: start..split, after: split..end })
    }
}

/// Iterates over the Cartesian product of two index ranges, in row-major order.
pub fn iter_pairs(rows: &Range<usize>, columns: &Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    rows.clone().flat_map(|row| columns.clone().map(move |column| (row, column)))
}

/// Cosine similarities between temporally close frames.
pub struct BandedSimilarityMatrix {
    frame_times: Vec<f64>,
    /// For each frame, its similarity to each of the following frames in the band.
    upper_band: Vec<Vec<f32>>,
}

/// Similarity between the frames before and after a point in time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CutSimilarity {
    /// Maximum cosine similarity over all pairs.
    pub max: f32,
    /// Mean cosine similarity over all pairs.
    pub mean: f32,
    /// Cosine similarity of the two sides' mean embeddings.
    pub centroid: f32,
}

impl BandedSimilarityMatrix {
    /// Computes the band for windows of up to `radius_s` on each side. `frames` must be in time order.
    pub fn new(frames: &[TimedEmbedding], radius_s: f64) -> Self {
        let compute_band_row = |(frame_index, (_, vector)): (usize, &TimedEmbedding)| {
            // Each side has at least one frame, so the limit starts at the next frame and includes one extra frame.
            let limit_s = frames.get(frame_index + 1).map_or(0.0, |next| next.0 + 2.0 * radius_s + 1e-6);
            let end = frames
                .partition_point(|frame| frame.0 < limit_s)
                .saturating_add(1)
                .clamp(frame_index + 1, frames.len());
            frames[frame_index + 1..end]
                .iter()
                .take(2 * MAX_WINDOW_FRAME_COUNT)
                .map(|(_, other)| compute_dot_product(vector, other))
                .collect()
        };
        let frame_times = frames.iter().map(|frame| frame.0).collect();
        Self { frame_times, upper_band: frames.iter().enumerate().map(compute_band_row).collect() }
    }

    /// Compares the frames within `radius_s` of `time_s`, at least one per side. `None` if a side has no frame.
    pub fn compare_across(&self, time_s: f64, radius_s: f64) -> Option<CutSimilarity> {
        let CutWindows { before, after } =
            CutWindows::find(&self.frame_times, time_s, radius_s, MAX_WINDOW_FRAME_COUNT)?;
        let compute_mean =
            |left, right| self.iter_cosines(left, right).sum::<f32>() / (left.len() * right.len()) as f32;
        let mean = compute_mean(&before, &after);
        let norm_product = (compute_mean(&before, &before) * compute_mean(&after, &after)).sqrt();
        let max = self.iter_cosines(&before, &after).fold(-1.0, f32::max);
        Some(CutSimilarity { max, mean, centroid: if norm_product > 1e-6 { mean / norm_product } else { 0.0 } })
    }

    fn iter_cosines(&self, left: &Range<usize>, right: &Range<usize>) -> impl Iterator<Item = f32> {
        iter_pairs(left, right).map(|(left, right)| {
            if left == right { 1.0 } else { self.upper_band[left.min(right)][left.abs_diff(right) - 1] }
        })
    }
}

fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    // Independent accumulators allow auto-vectorization.
    let mut sums = [0.0; 16];
    for (left, right) in left.chunks(16).zip(right.chunks(16)) {
        sums.iter_mut().zip(left.iter().zip(right)).for_each(|(sum, (left, right))| *sum += left * right);
    }
    sums.iter().sum()
}

/// For each of the sorted `times`, returns whether an OCR line spans it, and whether a speech phrase does.
pub fn find_text_continuity(rows: &VideoRows, times: &[f64]) -> [Vec<bool>; 2] {
    let lines = rows.ocr.iter().map(|line| (line.start_s, line.end_s));
    [
        mark_spanned_times(times, lines),
        mark_spanned_times(times, rows.speech.iter().map(|phrase| (phrase.start_s, phrase.end_s))),
    ]
}

fn mark_spanned_times(times: &[f64], spans: impl Iterator<Item = (f64, f64)>) -> Vec<bool> {
    let mut count_deltas = vec![0; times.len() + 1];
    for (start_s, end_s) in spans.filter(|(start_s, end_s)| end_s - start_s > 2.0 * MIN_OVERLAP_S) {
        count_deltas[times.partition_point(|&time_s| time_s < start_s + MIN_OVERLAP_S)] += 1;
        count_deltas[times.partition_point(|&time_s| time_s <= end_s - MIN_OVERLAP_S)] -= 1;
    }
    let is_spanned = count_deltas[..times.len()].iter().scan(0, |span_count, delta| {
        *span_count += delta;
        Some(*span_count > 0)
    });
    is_spanned.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cut_windows_are_bounded_by_radius_and_frame_count() {
        let frame_times = [0.0, 1.0, 2.0, 3.0, 10.0, 11.0];
        let find_windows = |cut_s, radius_s, max_frame_count| {
            CutWindows::find(&frame_times, cut_s, radius_s, max_frame_count)
                .map(|windows| (windows.before, windows.after))
        };
        assert_eq!(find_windows(2.0, 2.0, usize::MAX), Some((0..2, 2..4)));
        assert_eq!(find_windows(3.5, 9.0, 3), Some((1..4, 4..6)));
        assert_eq!(find_windows(6.0, 1.0, usize::MAX), Some((3..4, 4..5)), "the nearest frame is always included");
        assert_eq!([find_windows(0.0, 5.0, 1), find_windows(11.5, 5.0, 1)], [None, None]);
    }
}
