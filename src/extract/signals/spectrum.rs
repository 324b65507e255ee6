//! The power spectrum of a short audio window.

use std::array::from_fn;
use std::f32::consts::TAU;
use std::sync::{Arc, LazyLock};

use realfft::num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};

use crate::media::SAMPLE_RATE;

static FFT: LazyLock<Arc<dyn RealToComplex<f32>>> =
    LazyLock::new(|| RealFftPlanner::new().plan_fft_forward(SpectrumAnalyzer::WINDOW_SIZE));
static HANN_WINDOW: LazyLock<[f32; SpectrumAnalyzer::WINDOW_SIZE]> = LazyLock::new(|| {
    from_fn(|index| {
        (1.0 - (TAU * index as f32 / SpectrumAnalyzer::WINDOW_SIZE as f32).cos()) / SpectrumAnalyzer::WINDOW_SIZE as f32
    })
});

/// Reusable buffers for the FFT.
pub struct SpectrumAnalyzer {
    windowed_samples: Vec<f32>,
    bins: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

impl Default for SpectrumAnalyzer {
    fn default() -> Self {
        Self { windowed_samples: FFT.make_input_vec(), bins: FFT.make_output_vec(), scratch: FFT.make_scratch_vec() }
    }
}

impl SpectrumAnalyzer {
    /// Samples per window.
    pub const WINDOW_SIZE: usize = 1024;

    /// Returns the index of the bin that contains `hertz`.
    pub const fn frequency_to_bin(hertz: usize) -> usize {
        hertz * Self::WINDOW_SIZE / SAMPLE_RATE
    }

    /// Returns the power per bin of the first [`Self::WINDOW_SIZE`] `samples`.
    pub fn compute_power(&mut self, samples: impl Iterator<Item = f32>) -> [f32; Self::WINDOW_SIZE / 2] {
        self.windowed_samples
            .iter_mut()
            .zip(samples.zip(HANN_WINDOW.iter()))
            .for_each(|(output, (sample, weight))| *output = sample * weight);
        FFT.process_with_scratch(&mut self.windowed_samples, &mut self.bins, &mut self.scratch)
            .expect("the buffers were allocated by the FFT plan");
        from_fn(|index| self.bins[index].norm_sqr())
    }
}
