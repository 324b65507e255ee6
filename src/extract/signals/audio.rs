//! Audio levels, hashes and landmarks.
//!
//! For each of 32 pairs of adjacent bands, a hash bit is the sign of the change in their energy difference over 0.8 s,
//! which is invariant to gain and equalization. Landmarks are hashes at onsets. They do not depend on tick alignment,
//! so two copies of the same audio have equal landmarks, which serve as join keys.

use std::array::from_fn;
use std::collections::VecDeque;
use std::f32::consts::TAU;
use std::sync::LazyLock;

use super::spectrum::SpectrumAnalyzer;
use crate::lake::rows::{STEPS_PER_TICK, TICKS_PER_S};
use crate::media::SAMPLE_RATE;

const HOP_SIZE: usize = SAMPLE_RATE / TICKS_PER_S as usize / STEPS_PER_TICK;
const WINDOW_SIZE: usize = SpectrumAnalyzer::WINDOW_SIZE;
const BAND_COUNT: usize = 33;
/// Number of steps on each side of a hash that contribute to it.
const HASH_RADIUS: usize = 20;
/// A landmark is the strongest onset within this many steps.
const LANDMARK_RADIUS: usize = 12;
/// Minimum mean increase of the bands' natural log power at an onset.
const MIN_ONSET: f32 = 0.15;
const SILENT_POWER: f32 = 1e-6;
const FLOOR_POWER: f32 = 1e-9;

/// Bins whose peaks are tracked for `tonality`.
const TONAL_BIN_RANGE: std::ops::Range<usize> =
    SpectrumAnalyzer::frequency_to_bin(100)..SpectrumAnalyzer::frequency_to_bin(2100);
const TONAL_BIN_COUNT: usize = TONAL_BIN_RANGE.end - TONAL_BIN_RANGE.start;

/// First bin of each band: mel-spaced from 200 Hz to 3.8 kHz, a range that every codec preserves.
static BAND_EDGES: LazyLock<[usize; BAND_COUNT + 1]> = LazyLock::new(|| {
    from_fn(|band| {
        SpectrumAnalyzer::frequency_to_bin((900.0 * 5f32.powf(band as f32 / BAND_COUNT as f32) - 700.0) as usize)
    })
});

/// The spectral features of one step.
struct SpectralFrame {
    power: f32,
    spectrum_power: f32,
    bass: f32,
    treble: f32,
    bands: [f32; BAND_COUNT],
    /// Each bin's prominence over its neighbors, normalized to a unit vector.
    peaks: [f32; TONAL_BIN_COUNT],
    onset: f32,
}

/// One value per tick for each column of the same name.
#[derive(Default)]
pub struct AudioSignals {
    pub loudness: Vec<i32>,
    pub quietest: Vec<i32>,
    pub bass: Vec<i32>,
    pub treble: Vec<i32>,
    pub tonality: Vec<i32>,
    pub hashes: Vec<i32>,
    pub landmarks: Vec<i64>,
}

/// Reduces samples to ticks.
pub struct AudioSignalExtractor {
    samples: Vec<f32>,
    spectrum: SpectrumAnalyzer,
    /// At most the last `2 * HASH_RADIUS + 1` steps.
    recent_frames: VecDeque<SpectralFrame>,
    step_count: usize,
    has_audio: bool,
    signals: AudioSignals,
}

fn to_decibels(ratio: f32) -> i32 {
    (10.0 * ratio.max(FLOOR_POWER).log10()).round() as i32
}

impl AudioSignalExtractor {
    pub fn new() -> Self {
        Self {
            // Leading silence gives the first step its full context, and centers each window on its step.
            samples: vec![0.0; HASH_RADIUS * HOP_SIZE + (WINDOW_SIZE - HOP_SIZE) / 2],
            spectrum: SpectrumAnalyzer::default(),
            recent_frames: VecDeque::new(),
            step_count: 0,
            has_audio: false,
            signals: AudioSignals::default(),
        }
    }

    pub fn push(&mut self, samples: &[f32]) {
        self.has_audio |= !samples.is_empty();
        self.samples.extend_from_slice(samples);
        let mut start = 0;
        while start + WINDOW_SIZE <= self.samples.len() {
            let step = self.analyze_window(start);
            self.recent_frames.push_back(step);
            if self.recent_frames.len() > 2 * HASH_RADIUS {
                self.record_center_frame();
                self.recent_frames.pop_front();
            }
            start += HOP_SIZE;
        }
        self.samples.drain(..start);
    }

    pub fn into_signals(mut self, tick_count: usize) -> AudioSignals {
        while self.has_audio && self.signals.hashes.len() < tick_count {
            self.push(&[0.0; HOP_SIZE]);
        }
        self.signals.hashes.truncate(tick_count);
        self.signals.landmarks.retain(|landmark| ((landmark >> 32) as usize) < tick_count * STEPS_PER_TICK);
        self.signals
    }

    fn analyze_window(&mut self, start: usize) -> SpectralFrame {
        let (samples, edges, bin) =
            (&self.samples[start..][..WINDOW_SIZE], &*BAND_EDGES, SpectrumAnalyzer::frequency_to_bin);
        let power = self.spectrum.compute_power(samples.iter().copied());
        let sum_bins = |from: usize, to: usize| power[from..to].iter().sum::<f32>();
        let bands: [f32; BAND_COUNT] = from_fn(|band| (sum_bins(edges[band], edges[band + 1]) + FLOOR_POWER).ln());

        let level: [f32; TONAL_BIN_COUNT + 6] = from_fn(|index| power[TONAL_BIN_RANGE.start - 3 + index].sqrt().sqrt());
        let peaks: [f32; TONAL_BIN_COUNT] = from_fn(|index| 2.0 * level[index + 3] - level[index] - level[index + 6]);
        let norm = peaks.iter().map(|peak| peak * peak).sum::<f32>().sqrt().max(FLOOR_POWER);

        let previous = self.recent_frames.iter().nth_back(2).map_or(&bands, |step| &step.bands);
        let rise: f32 =
            bands.iter().zip(previous).map(|(current, previous)| (current - previous).clamp(0.0, 4.0)).sum();
        let (bass, treble) = (sum_bins(1, bin(120) + 1), sum_bins(bin(4000), WINDOW_SIZE / 2));
        SpectralFrame {
            power: samples[(WINDOW_SIZE - HOP_SIZE) / 2..][..HOP_SIZE].iter().map(|s| s * s).sum::<f32>()
                / HOP_SIZE as f32,
            spectrum_power: bass + sum_bins(bin(120) + 1, bin(4000)) + treble,
            bass,
            treble,
            bands,
            peaks: peaks.map(|peak| peak / norm),
            onset: rise / BAND_COUNT as f32,
        }
    }

    fn find_frames_within(&self, radius: usize) -> impl Iterator<Item = &SpectralFrame> {
        self.recent_frames.range(HASH_RADIUS - radius..=HASH_RADIUS + radius)
    }

    fn record_center_frame(&mut self) {
        let onset = self.recent_frames[HASH_RADIUS].onset;
        if onset > MIN_ONSET && self.find_frames_within(LANDMARK_RADIUS).all(|step| step.onset <= onset) {
            let hash = self.compute_hash();
            self.signals.landmarks.extend((hash != 0).then_some((self.step_count as i64) << 32 | i64::from(hash)));
        }
        if self.step_count % STEPS_PER_TICK == STEPS_PER_TICK / 2 {
            let iterate_tick_frames = || self.find_frames_within(STEPS_PER_TICK / 2);
            let compute_mean = |field: fn(&SpectralFrame) -> f32| {
                iterate_tick_frames().map(field).sum::<f32>() / STEPS_PER_TICK as f32
            };
            let total_power = compute_mean(|step| step.spectrum_power).max(FLOOR_POWER);
            let (power, bass, treble) =
                (compute_mean(|step| step.power), compute_mean(|step| step.bass), compute_mean(|step| step.treble));
            let quietest = iterate_tick_frames().map(|step| step.power).fold(f32::INFINITY, f32::min);
            let (earlier_peaks, later_peaks) =
                (&self.recent_frames[HASH_RADIUS - 2].peaks, &self.recent_frames[HASH_RADIUS + 3].peaks);
            let peak_correlation: f32 = earlier_peaks.iter().zip(later_peaks).map(|(left, right)| left * right).sum();
            let hash = self.compute_hash();
            let signals = &mut self.signals;
            signals.loudness.push(to_decibels(power));
            signals.quietest.push(to_decibels(quietest));
            signals.bass.push(to_decibels(bass / total_power));
            signals.treble.push(to_decibels(treble / total_power));
            // A resolution of 4% is below the measurement noise, and compresses much better.
            signals.tonality.push(4 * (25.0 * peak_correlation.max(0.0)).round() as i32);
            signals.hashes.push(hash as i32);
        }
        self.step_count += 1;
    }

    fn compute_hash(&self) -> u32 {
        // One sine period: the later half minus the earlier. It is smooth, so small time shifts have little effect.
        static WEIGHTS: LazyLock<[f32; 2 * HASH_RADIUS + 1]> =
            LazyLock::new(|| from_fn(|index| -(TAU * index as f32 / (2 * HASH_RADIUS) as f32).sin()));
        if self.find_frames_within(HASH_RADIUS / 2).all(|step| step.power < SILENT_POWER) {
            return 0;
        }
        let weighted = self.recent_frames.iter().zip(WEIGHTS.iter());
        let gain = weighted
            .fold([0.0f32; BAND_COUNT], |sums, (step, weight)| from_fn(|band| sums[band] + weight * step.bands[band]));
        // The dead zone keeps a steady tone from producing a random hash.
        gain.windows(2).rev().fold(0, |bits, pair| bits << 1 | u32::from(pair[1] - pair[0] > 0.02))
    }
}
