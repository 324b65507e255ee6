//! Selects, from pixels alone, the horizontal bands of a frame that need text detection.
//!
//! New text adds vertical edges, so a band is selected only if it has gained edges since it was last selected. Large
//! selections are throttled to every other frame: a line that lasts two frames is selected in at least one.

use std::ops::Range;

use crate::media::RgbImage;
use crate::models::ocr::SIZE_ALIGNMENT;

/// Minimum luma difference across two pixels that counts as an edge.
const EDGE_THRESHOLD: i16 = 24;
/// Width and height of a cell. Edges are counted over two horizontally adjacent cells.
const CELL_SIZE: (usize, usize) = (32, 8);
/// The approximate number of vertical-edge pixels that two small characters have within one row of cells.
const MIN_NEW_EDGE_PIXELS: u16 = 36;
/// Rows added above and below new edges, so that a band contains the full line and some context.
const BAND_MARGIN: usize = 20;
/// Selections of at most this fraction of the frame are not throttled.
const MAX_UNTHROTTLED_FRACTION: f32 = 0.34;
/// Edges are static if fewer than one in this many changed since the previous frame.
const MIN_STATIC_EDGE_RATIO: u16 = 16;
/// The fine pass averages one full frame per this many frames, with a burst of this many.
const FINE_DETECTION_RATE_LIMIT: (usize, usize) = (12, 3);

/// Per-video state for the coarse pass: the edges of each row when it was last selected.
#[derive(Default)]
pub struct ChangeDetector {
    width: usize,
    reference_edges: Vec<i16>,
    is_throttled: bool,
}

impl ChangeDetector {
    /// Returns the row ranges to run detection on. Their heights, like those of `image`, are multiples of [`SIZE_ALIGNMENT`].
    pub fn select_bands(&mut self, image: &RgbImage) -> Vec<Range<usize>> {
        let (width, height, edges) = (image.width, image.height, compute_horizontal_gradient(image));
        if (self.width, self.reference_edges.len()) != (width, edges.len()) {
            *self = Self { width, reference_edges: vec![0; edges.len()], is_throttled: false };
        }
        let bands = collect_bands(height, |strip| {
            let (current, reference) =
                (&edges[to_pixel_range(strip.clone(), width)], &mut self.reference_edges[to_pixel_range(strip, width)]);
            let is_new = count_new_edges(current, reference, width).any(|count| count >= MIN_NEW_EDGE_PIXELS);
            if !is_new {
                clear_vanished_edges(current, reference);
            }
            is_new
        });
        let is_large = bands.iter().map(Range::len).sum::<usize>() as f32 > MAX_UNTHROTTLED_FRACTION * height as f32;
        if is_large && std::mem::take(&mut self.is_throttled) {
            return Vec::new();
        }
        self.is_throttled = !bands.is_empty();
        update_reference_edges(&bands, &edges, &mut self.reference_edges, width);
        bands
    }
}

/// Per-video state for the fine pass, which costs four times as much. It is rate-limited, and selects a band only once
/// its new edges are static, as on a slide or an end card.
#[derive(Default)]
pub struct StaticChangeDetector {
    width: usize,
    reference_edges: Vec<i16>,
    previous_edges: Vec<i16>,
    /// Rows selected in excess of the average rate.
    excess_row_count: usize,
}

impl StaticChangeDetector {
    /// Returns the row ranges of `image` to run detection on at twice the resolution.
    pub fn select_bands(&mut self, image: &RgbImage) -> Vec<Range<usize>> {
        let (width, height, edges) = (image.width, image.height, compute_horizontal_gradient(image));
        if (self.width, self.reference_edges.len()) != (width, edges.len()) {
            *self = Self {
                width,
                reference_edges: vec![0; edges.len()],
                previous_edges: vec![0; edges.len()],
                excess_row_count: self.excess_row_count,
            };
        }
        self.excess_row_count = self.excess_row_count.saturating_sub(height / FINE_DETECTION_RATE_LIMIT.0);
        let is_allowed = self.excess_row_count < FINE_DETECTION_RATE_LIMIT.1 * height;
        let bands = collect_bands(height, |strip| {
            let pixel_range = to_pixel_range(strip, width);
            let (current, previous, reference) = (
                &edges[pixel_range.clone()],
                &self.previous_edges[pixel_range.clone()],
                &mut self.reference_edges[pixel_range],
            );
            clear_vanished_edges(current, reference);
            let mut cells = count_new_edges(current, reference, width).zip(count_new_edges(current, previous, width));
            is_allowed
                && cells.any(|(new_count, changed_count)| {
                    new_count >= MIN_NEW_EDGE_PIXELS && MIN_STATIC_EDGE_RATIO * changed_count < new_count
                })
        });
        self.excess_row_count += bands.iter().map(Range::len).sum::<usize>();
        update_reference_edges(&bands, &edges, &mut self.reference_edges, width);
        self.previous_edges = edges;
        bands
    }
}

/// Converts a row range to a range of pixel indices.
pub fn to_pixel_range(rows: Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

/// Returns aligned bands around the rows of cells for which `is_selected` returns true.
fn collect_bands(height: usize, mut is_selected: impl FnMut(Range<usize>) -> bool) -> Vec<Range<usize>> {
    let mut bands: Vec<Range<usize>> = Vec::new();
    for strip in (0..height).step_by(CELL_SIZE.1).filter(|strip| is_selected(*strip..strip + CELL_SIZE.1)) {
        let (top, bottom) = (strip.saturating_sub(BAND_MARGIN), height.min(strip + CELL_SIZE.1 + BAND_MARGIN));
        match bands.last_mut() {
            Some(last) if top < last.end + SIZE_ALIGNMENT => last.end = bottom,
            _ => bands.push(top..bottom),
        }
    }
    for band in &mut bands {
        let row_count = band.len().next_multiple_of(SIZE_ALIGNMENT);
        let top = band.start.saturating_sub((row_count - band.len()) / 2).min(height - row_count);
        *band = top..top + row_count;
    }
    bands
}

fn update_reference_edges(bands: &[Range<usize>], edges: &[i16], reference: &mut [i16], width: usize) {
    for pixel_range in bands.iter().map(|band| to_pixel_range(band.clone(), width)) {
        reference[pixel_range.clone()].copy_from_slice(&edges[pixel_range]);
    }
}

/// Removes vanished edges from `reference`, so that they count as new if they reappear.
fn clear_vanished_edges(current: &[i16], reference: &mut [i16]) {
    reference.iter_mut().zip(current).for_each(|(reference, current)| {
        *reference = if 2 * current.abs() < reference.abs() { *current } else { *reference }
    });
}

/// Returns, for each pixel, the luma of its right neighbor minus that of its left neighbor.
fn compute_horizontal_gradient(image: &RgbImage) -> Vec<i16> {
    let luma: Vec<_> = image.rgb.as_chunks().0.iter().map(compute_luma).collect();
    let mut edges = vec![0; luma.len()];
    for (edges, row) in edges.chunks_mut(image.width).zip(luma.chunks(image.width)) {
        edges[1..].iter_mut().zip(row.iter().zip(&row[2..])).for_each(|(edge, (left, right))| *edge = right - left);
    }
    edges
}

/// Approximates the luma of a pixel, in 0..=255.
pub fn compute_luma([red, green, blue]: &[u8; 3]) -> i16 {
    (5 * i16::from(*red) + 9 * i16::from(*green) + 2 * i16::from(*blue)) >> 4
}

/// Counts the edge pixels that are not in `reference`, for each pair of adjacent cells in one row of cells.
fn count_new_edges(current: &[i16], reference: &[i16], width: usize) -> impl Iterator<Item = u16> + use<> {
    let mut counts = vec![0; width / CELL_SIZE.0 + 1];
    let cells = current.as_chunks::<{ CELL_SIZE.0 }>().0.iter().zip(reference.as_chunks::<{ CELL_SIZE.0 }>().0);
    for ((current, reference), column) in cells.zip((0..width / CELL_SIZE.0).cycle()) {
        let is_new = |(current, reference): (&i16, &i16)| {
            u16::from((current.abs() >= EDGE_THRESHOLD) & (2 * (current - reference).abs() > current.abs()))
        };
        counts[column] += current.iter().zip(reference).map(is_new).sum::<u16>();
    }
    (1..counts.len()).map(move |right| counts[right - 1] + counts[right])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Renders a gray image with vertical stripes of this `spacing` in `rows`.
    fn render_stripes(rows: Range<usize>, spacing: usize) -> RgbImage {
        let get_pixel =
            |index: usize| [if rows.contains(&(index / 320)) && index % 320 % spacing < 2 { 255 } else { 90 }; 3];
        RgbImage { time_s: 0.0, width: 320, height: 256, rgb: (0..320 * 256).flat_map(get_pixel).collect() }
    }

    fn count_selected_rows(images: &[RgbImage]) -> Vec<usize> {
        let mut detector = ChangeDetector::default();
        images.iter().map(|image| detector.select_bands(image).iter().map(Range::len).sum()).collect()
    }

    #[test]
    fn band_is_selected_when_text_appears_changes_or_reappears() {
        let (blank, first, second) =
            (render_stripes(0..0, 7), render_stripes(216..232, 7), render_stripes(216..232, 11));
        let images = [&blank, &first, &first, &second, &blank, &second].map(RgbImage::clone);
        assert_eq!(count_selected_rows(&images), [0, 64, 0, 64, 0, 64]);
        assert!(ChangeDetector::default().select_bands(&first)[0].contains(&205));
    }

    #[test]
    fn continuously_changing_frames_are_selected_alternately() {
        assert_eq!(
            count_selected_rows(&[5, 7, 9, 11, 13].map(|spacing| render_stripes(0..256, spacing))),
            [256, 0, 256, 0, 256]
        );
    }

    #[test]
    fn fine_detection_requires_static_edges_and_is_rate_limited() {
        let count_rows_per_frame = |spacings: Vec<usize>| {
            let mut detector = StaticChangeDetector::default();
            let count_rows =
                |spacing| detector.select_bands(&render_stripes(0..256, spacing)).iter().map(Range::len).sum();
            spacings.into_iter().map(count_rows).collect::<Vec<usize>>()
        };
        assert_eq!(count_rows_per_frame(vec![5, 7, 9, 9, 9, 11, 11]), [0, 0, 0, 256, 0, 0, 256]);
        let frame_count = count_rows_per_frame([5, 5, 7, 7].repeat(30)).iter().sum::<usize>() / 256;
        assert!((10..=14).contains(&frame_count), "{frame_count} of 120");
    }
}
