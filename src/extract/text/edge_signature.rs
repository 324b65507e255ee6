//! Tests whether a region still shows the same text, at about 1% of the cost of recognition.

use super::change_detector::compute_luma;
use crate::media::RgbImage;
use crate::models::ocr::Quad;

const SIGNATURE_HEIGHT: usize = 20;
/// Lines are compared in cells about one character wide, so that a single changed digit is detected.
const CELL_WIDTH: usize = 12;
const MAX_CELL_COUNT: usize = 128;
/// Edges below this fraction of the line's strongest edge are treated as background.
const BACKGROUND_EDGE_RATIO: f32 = 0.3;

/// The result of comparing a region with its earlier signature.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum LineSimilarity {
    /// Different text, or none.
    Different,
    /// Mostly the same text, or fading text: the line should be recognized again.
    Changed,
    /// The same text.
    Same,
}

/// The thresholded luma gradients of a line, in column-major order.
pub struct EdgeSignature(Vec<[f32; 2]>);

impl EdgeSignature {
    /// Computes the signature of `quad` in `image`.
    pub fn compute(image: &RgbImage, quad: &Quad) -> Self {
        Self::compute_with_cell_count(
            image,
            quad,
            ((quad.aspect_ratio() * SIGNATURE_HEIGHT as f32) as usize).div_ceil(CELL_WIDTH).clamp(1, MAX_CELL_COUNT),
        )
    }

    fn compute_with_cell_count(image: &RgbImage, quad: &Quad, cell_count: usize) -> Self {
        let width = cell_count * CELL_WIDTH + 2;
        let luma: Vec<_> =
            quad.crop_image(image, width, SIGNATURE_HEIGHT + 2).rgb.as_chunks().0.iter().map(compute_luma).collect();
        let indices = (1..width - 1).flat_map(|x| (1..=SIGNATURE_HEIGHT).map(move |y| y * width + x));
        let mut edges: Vec<_> =
            indices.map(|index| [1, width].map(|step| f32::from(luma[index + step] - luma[index - step]))).collect();
        let threshold =
            BACKGROUND_EDGE_RATIO * edges.as_flattened().iter().fold(0.0, |maximum, edge| edge.abs().max(maximum));
        edges.as_flattened_mut().iter_mut().for_each(|edge| *edge -= edge.clamp(-threshold, threshold));
        Self(edges)
    }

    /// Compares the signature with that of `quad` in `image`.
    pub fn compare_region(&self, image: &RgbImage, quad: &Quad) -> LineSimilarity {
        let other = Self::compute_with_cell_count(image, quad, self.0.len() / (CELL_WIDTH * SIGNATURE_HEIGHT));
        let cells = self.0.chunks(CELL_WIDTH * SIGNATURE_HEIGHT).zip(other.0.chunks(CELL_WIDTH * SIGNATURE_HEIGHT));
        let cells: Vec<_> =
            cells.map(|(left, right)| EdgeProducts::compute(left.as_flattened(), right.as_flattened())).collect();
        let total = cells.iter().fold(EdgeProducts::default(), EdgeProducts::accumulate);
        // Additive smoothing, so that cells with few edges do not dominate the minimum.
        let smoothing = 0.1 * (total.previous_energy + total.current_energy) / cells.len() as f32;
        let min_cell_similarity = cells.iter().map(|cell| {
            (2.0 * cell.cross_product + smoothing) / (cell.previous_energy + cell.current_energy + smoothing)
        });
        let min_cell_similarity = min_cell_similarity.fold(1.0, f32::min);
        let similarity = 2.0 * total.cross_product / (total.previous_energy + total.current_energy);
        match total.cross_product / (total.previous_energy * total.current_energy).sqrt() {
            0.6..
                if similarity > 0.8
                    && 1.0 - min_cell_similarity < 0.05 + 3.0 * (1.0 - similarity)
                    && min_cell_similarity > 0.6 =>
            {
                LineSimilarity::Same
            }
            0.6.. => LineSimilarity::Changed,
            _ => LineSimilarity::Different,
        }
    }
}

/// Inner products of two gradient vectors.
#[derive(Default)]
struct EdgeProducts {
    previous_energy: f32,
    current_energy: f32,
    cross_product: f32,
}

impl EdgeProducts {
    fn compute(previous: &[f32], current: &[f32]) -> Self {
        let products = previous.iter().zip(current).map(|(left, right)| Self {
            previous_energy: left * left,
            current_energy: right * right,
            cross_product: left * right,
        });
        products.fold(Self::default(), |sums, product| sums.accumulate(&product))
    }

    fn accumulate(self, other: &Self) -> Self {
        Self {
            previous_energy: self.previous_energy + other.previous_energy,
            current_energy: self.current_energy + other.current_energy,
            cross_product: self.cross_product + other.cross_product,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: Quad = Quad { origin: [0.0, 0.0], width_vector: [240.0, 0.0], height_vector: [0.0, 20.0] };

    /// Renders 20 random glyphs, one per seed, in `text_luma` over a sinusoidal background with `phase`.
    fn render_line(seeds: [u64; 20], text_luma: u8, phase: f32) -> RgbImage {
        let get_pixel = |index: usize| {
            let (x, y) = (index % 240, index / 240);
            let is_text = fastrand::Rng::with_seed(seeds[x / 12] * 100 + (x % 12 / 3 * 10 + y / 4) as u64).bool();
            [if is_text { text_luma } else { (60.0 + 25.0 * (x as f32 / 9.0 + phase).sin()) as u8 }; 3]
        };
        RgbImage { time_s: 0.0, width: 240, height: 20, rgb: (0..240 * 20).flat_map(get_pixel).collect() }
    }

    #[test]
    fn similarity_depends_on_glyphs_and_ignores_background_motion() {
        let seeds: [u64; 20] = std::array::from_fn(|index| index as u64);
        let signature = EdgeSignature::compute(&render_line(seeds, 255, 0.0), &LINE);
        let compare = |seeds, text_luma, phase| signature.compare_region(&render_line(seeds, text_luma, phase), &LINE);
        assert_eq!(compare(seeds, 255, 2.0), LineSimilarity::Same);
        assert_eq!(compare(seeds.map(|seed| if seed == 7 { 99 } else { seed }), 255, 0.0), LineSimilarity::Changed);
        assert_eq!(compare(seeds, 120, 0.0), LineSimilarity::Changed, "fading");
        assert_eq!(compare(seeds.map(|seed| seed + 50), 255, 0.0), LineSimilarity::Different);
        assert_eq!(
            signature.compare_region(&RgbImage { rgb: vec![0; 14_400], ..render_line(seeds, 0, 0.0) }, &LINE),
            LineSimilarity::Different
        );
    }
}
