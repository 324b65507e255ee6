//! Video levels and a perceptual hash for each tick.
//!
//! The hash holds the signs of the lowest DCT coefficients of the frame's center. These are robust to scaling,
//! compression, brightness changes and corner logos.

use std::array::from_fn;
use std::f32::consts::PI;

use crate::extract::scan::SamplingSpec;
use crate::lake::rows::TICKS_PER_S;
use crate::media::{RgbImage, TargetSize};

const WIDTH: usize = 64;
const HEIGHT: usize = 36;
/// The rate is high enough to sample a single black frame at broadcast frame rates.
pub const SAMPLING_SPEC: SamplingSpec =
    SamplingSpec { frames_per_s: 30.0, every_shot: false, size: TargetSize::Exact(WIDTH, HEIGHT) };

/// DCT terms per axis.
const DCT_TERM_COUNT: usize = 6;
/// Fraction of the width and of the height that is hashed.
const CENTER_FRACTION: f32 = 0.72;
/// A frame whose coefficient norm is below this, in 8-bit levels, is blank.
const MIN_CONTRAST: f32 = 0.6;
/// A coefficient sets its bit only above this fraction of the norm. Symmetric images would otherwise hash their noise.
const DEAD_ZONE: f32 = 0.012;

/// A centered window, in multiples of the frame's width and height. Its area outside the frame is black.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CropWindow(pub f32, pub f32);

impl CropWindow {
    pub const FULL_FRAME: Self = Self(1.0, 1.0);
}

/// Tapered cosine basis functions over the center of a window, as per-pixel weights along one axis.
struct DctBasis<const N: usize> {
    weights: [[f32; DCT_TERM_COUNT]; N],
    /// The response to a uniform window of brightness 1, including its area outside the frame.
    uniform_response: [f32; DCT_TERM_COUNT],
}

impl<const N: usize> DctBasis<N> {
    fn new(window: f32) -> Self {
        const SAMPLES: usize = 512;
        let mut basis = Self { weights: [[0.0; DCT_TERM_COUNT]; N], uniform_response: [0.0; DCT_TERM_COUNT] };
        for sample in 0..SAMPLES {
            let position = (sample as f32 + 0.5) / SAMPLES as f32;
            let pixel = (0.5 + (position - 0.5) * CENTER_FRACTION * window) * N as f32;
            for term in 0..DCT_TERM_COUNT {
                let weight = (PI * position).sin().sqrt() * (PI * position * term as f32).cos() / SAMPLES as f32;
                basis.uniform_response[term] += weight;
                if (0.0..N as f32).contains(&pixel) {
                    basis.weights[pixel as usize][term] += weight;
                }
            }
        }
        basis
    }
}

type LumaPlane = [[u8; WIDTH]; HEIGHT];

fn compute_hash(luma: &LumaPlane, (horizontal, vertical): &(DctBasis<WIDTH>, DctBasis<HEIGHT>)) -> i32 {
    let mut columns = [[0.0f32; WIDTH]; DCT_TERM_COUNT];
    for (row, weights) in luma.iter().zip(&vertical.weights).filter(|(_, weights)| weights[0] > 0.0) {
        let row = row.map(f32::from);
        for (sums, weight) in columns.iter_mut().zip(weights) {
            sums.iter_mut().zip(row).for_each(|(sum, level)| *sum += weight * level);
        }
    }
    let terms = columns.map(|sums| {
        let weighted = sums.iter().zip(&horizontal.weights);
        weighted.fold([0.0f32; DCT_TERM_COUNT], |terms, (sum, weights)| from_fn(|u| terms[u] + sum * weights[u]))
    });
    let mean = terms[0][0] / (vertical.uniform_response[0] * horizontal.uniform_response[0]);
    // Lowest frequencies first: the low bits are the most stable, and are the join key of the airing search.
    let mut term_indices =
        (1..).flat_map(|sum| (0..=sum).map(move |v| (v, sum - v))).filter(|&(v, u)| v.max(u) < DCT_TERM_COUNT);
    let terms: [f32; 32] = from_fn(|_| {
        term_indices
            .next()
            .map_or(0.0, |(v, u)| terms[v][u] - mean * vertical.uniform_response[v] * horizontal.uniform_response[u])
    });
    let contrast = terms.iter().map(|term| term * term).sum::<f32>().sqrt();
    if contrast < MIN_CONTRAST {
        return 0;
    }
    terms.iter().rev().fold(0u32, |bits, &term| bits << 1 | u32::from(term > DEAD_ZONE * contrast)).max(1) as i32
}

/// One value per tick for each `signals` column of the same name.
#[derive(Default)]
pub struct VideoSignals {
    pub highlight: Vec<i32>,
    pub brightness: Vec<i32>,
    pub saturation: Vec<i32>,
    pub motion: Vec<i32>,
    /// One sequence for each crop window.
    pub hashes: Vec<Vec<i32>>,
}

/// Reduces frames to ticks. Each tick uses the frame that is displayed at its midpoint.
pub struct VideoSignalExtractor {
    bases: Vec<(DctBasis<WIDTH>, DctBasis<HEIGHT>)>,
    current_image: Option<RgbImage>,
    previous_luma: Option<LumaPlane>,
    min_highlight: u8,
    /// The tick of the first value in `signals`.
    first_tick: usize,
    /// For a time range that continues an earlier one, its images until the first tick is complete.
    leading_images: Option<Vec<RgbImage>>,
    signals: VideoSignals,
}

impl VideoSignalExtractor {
    pub fn new(crop_windows: &[CropWindow]) -> Self {
        Self {
            bases: crop_windows
                .iter()
                .map(|crop_window| (DctBasis::new(crop_window.0), DctBasis::new(crop_window.1)))
                .collect(),
            current_image: None,
            previous_luma: None,
            min_highlight: u8::MAX,
            first_tick: 0,
            leading_images: None,
            signals: VideoSignals { hashes: vec![Vec::new(); crop_windows.len()], ..VideoSignals::default() },
        }
    }

    pub fn push(&mut self, image: RgbImage) {
        let tick = (image.time_s * TICKS_PER_S - 0.5).ceil() as usize;
        if let Some(leading_images) = self.leading_images.as_mut().filter(|_| self.signals.motion.is_empty()) {
            if leading_images.is_empty() {
                self.first_tick = tick;
            }
            leading_images.push(image.clone());
        }
        self.fill_ticks(tick);
        self.min_highlight = self.min_highlight.min(compute_highlight(&image));
        self.current_image = Some(image);
    }

    /// Declares, before any image, that this extractor will be passed to [`Self::append_ticks`].
    pub fn retain_leading_images(&mut self) {
        self.leading_images = Some(Vec::new());
    }

    /// Adds the ticks of the following time range. Its first tick depends on this range, so that one is recomputed.
    pub fn append_ticks(&mut self, next: Self) {
        next.leading_images.into_iter().flatten().for_each(|image| self.push(image));
        if next.signals.motion.is_empty() {
            return;
        }
        let recomputed_count = self.signals.motion.len().saturating_sub(next.first_tick);
        let append_values =
            |values: &mut Vec<i32>, next: Vec<i32>| values.extend(next.into_iter().skip(recomputed_count));
        append_values(&mut self.signals.highlight, next.signals.highlight);
        append_values(&mut self.signals.brightness, next.signals.brightness);
        append_values(&mut self.signals.saturation, next.signals.saturation);
        append_values(&mut self.signals.motion, next.signals.motion);
        self.signals.hashes.iter_mut().zip(next.signals.hashes).for_each(|(hashes, next)| append_values(hashes, next));
        (self.current_image, self.previous_luma, self.min_highlight) =
            (next.current_image, next.previous_luma, next.min_highlight);
    }

    pub fn into_signals(mut self, tick_count: usize) -> VideoSignals {
        self.fill_ticks(tick_count);
        self.signals.hashes.iter_mut().for_each(|hashes| hashes.truncate(tick_count));
        self.signals
    }

    fn fill_ticks(&mut self, tick_count: usize) {
        const PIXEL_COUNT: u32 = (WIDTH * HEIGHT) as u32;
        let Some(image) = &self.current_image else { return };
        let signals = &mut self.signals;
        while self.first_tick + signals.motion.len() < tick_count {
            let mut luma = [[0; WIDTH]; HEIGHT];
            let mut saturation_sum = 0;
            for (level, &[r, g, b]) in luma.as_flattened_mut().iter_mut().zip(image.rgb.as_chunks().0) {
                *level = ((77 * u16::from(r) + 150 * u16::from(g) + 29 * u16::from(b)) >> 8) as u8;
                saturation_sum += u32::from(r.max(g).max(b) - r.min(g).min(b));
            }
            let (current, previous) =
                (luma.as_flattened(), self.previous_luma.as_ref().unwrap_or(&luma).as_flattened());
            let difference_sum: u32 = current.iter().zip(previous).map(|(a, b)| u32::from(a.abs_diff(*b))).sum();
            signals.motion.push((4 * difference_sum / PIXEL_COUNT) as i32);
            signals.brightness.push((current.iter().map(|&level| u32::from(level)).sum::<u32>() / PIXEL_COUNT) as i32);
            signals.saturation.push((saturation_sum / PIXEL_COUNT) as i32);
            signals
                .highlight
                .push(std::mem::replace(&mut self.min_highlight, u8::MAX).min(compute_highlight(image)).into());
            signals
                .hashes
                .iter_mut()
                .zip(&self.bases)
                .for_each(|(hashes, bases)| hashes.push(compute_hash(&luma, bases)));
            self.previous_luma = Some(luma);
        }
    }
}

/// Returns the maximum level in the middle half of the rows. Logos and tickers outside it persist over black frames.
fn compute_highlight(image: &RgbImage) -> u8 {
    let rows = image.rgb.as_chunks::<{ WIDTH * 3 }>().0.iter().take(HEIGHT * 3 / 4).skip(HEIGHT / 4);
    rows.map(|row| row.iter().fold(0, |maximum, &level| level.max(maximum))).max().unwrap_or(0)
}
