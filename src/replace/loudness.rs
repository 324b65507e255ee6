//! Measures integrated loudness (ITU-R BS.1770), and normalizes a spot to a target loudness without clipping.

use std::ops::Range;

use anyhow::{Context, Result};
use ebur128::{EbuR128, Mode};

use super::audio::PcmFormat;

/// Maximum gain applied to a spot. More would mostly amplify its noise floor.
const MAX_GAIN_DB: f64 = 30.0;
/// Limiter threshold, which leaves headroom for the encoder's overshoot.
const MAX_SAMPLE_AMPLITUDE: f32 = 0.9;
/// Time for the limiter to ramp from zero to full gain, in seconds. It is also a spot's fade-in and fade-out time.
const GAIN_RAMP_S: f32 = 0.02;

/// Measures the integrated loudness of an audio stream, excluding some time ranges.
pub struct LoudnessMeter {
    analyzer: EbuR128,
    /// Ranges of interleaved sample indices to skip, sorted by start.
    excluded_ranges: Vec<Range<usize>>,
    /// Number of interleaved samples received.
    sample_count: usize,
}

impl LoudnessMeter {
    /// Creates a meter that skips `excluded_ranges_s`, which are in seconds and sorted by start.
    pub fn new(
        (sample_rate, channel_count): PcmFormat,
        excluded_ranges_s: impl IntoIterator<Item = Range<f64>>,
    ) -> Result<Self> {
        let analyzer = EbuR128::new(channel_count.try_into()?, sample_rate.try_into()?, Mode::I)
            .with_context(|| format!("cannot measure the loudness of {channel_count} channels at {sample_rate} Hz"))?;
        let to_sample_index = |time_s: f64| (time_s * sample_rate as f64).round() as usize * channel_count;
        let excluded_ranges =
            excluded_ranges_s.into_iter().map(|range| to_sample_index(range.start)..to_sample_index(range.end));
        Ok(Self { analyzer, excluded_ranges: excluded_ranges.collect(), sample_count: 0 })
    }

    /// Adds the stream's next interleaved `samples`, which must be a whole number of audio frames.
    pub fn add_samples(&mut self, samples: &[f32]) {
        let to_chunk_index = |sample_index: usize| sample_index.saturating_sub(self.sample_count).min(samples.len());
        let mut start_index = 0;
        for excluded_range in self.excluded_ranges.iter().chain([&(usize::MAX..usize::MAX)]) {
            let end_index = to_chunk_index(excluded_range.start);
            if start_index < end_index {
                let included_samples = &samples[start_index..end_index];
                self.analyzer
                    .add_frames_f32(included_samples)
                    .expect("sample count is a multiple of the channel count");
            }
            start_index = start_index.max(to_chunk_index(excluded_range.end));
        }
        self.sample_count += samples.len();
    }

    /// Returns the integrated loudness in LUFS, or `None` if no 400 ms block exceeds the absolute gate of -70 LUFS.
    pub fn compute_loudness(&self) -> Result<Option<f64>> {
        Ok(Some(self.analyzer.loudness_global()?).filter(|loudness| loudness.is_finite()))
    }
}

/// Scales a whole spot to `target_lufs`. Peaks are limited, and both ends are faded to avoid clicks at the splices.
pub fn normalize_loudness(
    samples: &mut [f32],
    format @ (sample_rate, channel_count): PcmFormat,
    target_lufs: f64,
) -> Result<()> {
    let mut meter = LoudnessMeter::new(format, [])?;
    meter.add_samples(samples);
    let gain_db = meter.compute_loudness()?.map_or(0.0, |loudness| (target_lufs - loudness).min(MAX_GAIN_DB));
    let gain = 10f32.powf(gain_db as f32 / 20.0);
    let compute_peak = |frame: &[f32]| frame.iter().fold(0.0, |peak: f32, sample| peak.max(sample.abs()));
    let mut frame_gains: Vec<f32> =
        samples.chunks_exact(channel_count).map(|frame| gain.min(MAX_SAMPLE_AMPLITUDE / compute_peak(frame))).collect();
    let max_gain_step = gain / (GAIN_RAMP_S * sample_rate as f32);
    let limit_slope = |previous_gain: f32, frame_gain: &mut f32| {
        *frame_gain = frame_gain.min(previous_gain + max_gain_step);
        *frame_gain
    };
    frame_gains.iter_mut().fold(0.0, limit_slope);
    frame_gains.iter_mut().rev().fold(0.0, limit_slope);
    for (frame, frame_gain) in samples.chunks_exact_mut(channel_count).zip(frame_gains) {
        frame.iter_mut().for_each(|sample| *sample *= frame_gain);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    /// Returns 2 s of the 997 Hz calibration tone of BS.1770, in mono.
    fn generate_tone(amplitude: f32, sample_rate: usize) -> Vec<f32> {
        let phase_step = 997.0 * TAU / sample_rate as f64;
        (0..2 * sample_rate).map(|index| amplitude * (index as f64 * phase_step).sin() as f32).collect()
    }

    fn measure_loudness(samples: &[f32], sample_rate: usize) -> Option<f64> {
        let mut meter = LoudnessMeter::new((sample_rate, 1), []).unwrap();
        meter.add_samples(samples);
        meter.compute_loudness().unwrap()
    }

    #[test]
    fn calibration_tone_measures_its_nominal_loudness_and_silence_has_none() {
        for sample_rate in [44_100, 48_000] {
            assert!((measure_loudness(&generate_tone(1.0, sample_rate), sample_rate).unwrap() + 3.01).abs() < 0.02);
        }
        assert_eq!(measure_loudness(&generate_tone(0.0, 48_000), 48_000), None);
    }

    #[test]
    fn excluded_ranges_are_skipped_for_any_chunk_size() {
        let mut samples = generate_tone(0.1, 32_000);
        let expected = measure_loudness(&[&samples[8_000..24_000], &samples[40_000..]].concat(), 32_000).unwrap();
        samples[..8_000].fill(1.0);
        samples[24_000..40_000].copy_from_slice(&generate_tone(1.0, 32_000)[..16_000]);
        for chunk_size in [1_001, 8_000, samples.len()] {
            let mut meter = LoudnessMeter::new((32_000, 1), [0.0..0.25, 0.75..1.25, 1.0..1.125, 5.0..6.0]).unwrap();
            samples.chunks(chunk_size).for_each(|chunk| meter.add_samples(chunk));
            assert!((meter.compute_loudness().unwrap().unwrap() - expected).abs() < 1e-9, "chunk size {chunk_size}");
        }
    }

    #[test]
    fn normalization_reaches_the_target_without_clipping_a_transient() {
        let mut samples = generate_tone(0.02, 48_000);
        samples[50_000] = 0.5;
        normalize_loudness(&mut samples, (48_000, 1), -16.0).unwrap();
        assert!((measure_loudness(&samples, 48_000).unwrap() + 16.0).abs() < 0.3);
        assert!(samples.iter().all(|sample| sample.abs() <= MAX_SAMPLE_AMPLITUDE + 1e-6));
    }
}
