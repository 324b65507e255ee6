//! The log-mel spectrogram that Whisper was trained on.

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use crate::layers::concat_on_device;
use adscope_media::SAMPLE_RATE;

/// Number of samples in a full 30 s window.
pub const WINDOW_SAMPLE_COUNT: usize = 30 * SAMPLE_RATE;
const FFT_SIZE: i64 = 400;
const HOP_LENGTH: i64 = 160;

/// Converts audio samples to log-mel features at 100 frames per second.
pub struct MelSpectrogram {
    hann_window: Tensor,
    /// Shape `[FFT bins, mel bins]`.
    filter_bank: Tensor,
}

impl MelSpectrogram {
    pub fn new(mel_bin_count: i64, device: Device) -> Self {
        // Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
        let log_step = 6.4f64.ln() / 27.0;
        let to_hertz = |mel: f64| if mel < 15.0 { mel * 200.0 / 3.0 } else { 1000.0 * ((mel - 15.0) * log_step).exp() };
        let max_mel = 15.0 + (SAMPLE_RATE as f64 / 2000.0).ln() / log_step;
        let edges: Vec<_> =
            (0..mel_bin_count + 2).map(|edge| to_hertz(max_mel * edge as f64 / (mel_bin_count + 1) as f64)).collect();
        let weights = (0..=FFT_SIZE / 2).flat_map(|bin| {
            let frequency = (bin * SAMPLE_RATE as i64) as f64 / FFT_SIZE as f64;
            edges.array_windows().map(move |[low, center, high]| {
                let triangle = ((frequency - low) / (center - low)).min((high - frequency) / (high - center)).max(0.0);
                (2.0 * triangle / (high - low)) as f32
            })
        });
        let filters = Tensor::from_slice(&weights.collect::<Vec<_>>()).view([-1, mel_bin_count]).to_device(device);
        Self { hann_window: Tensor::hann_window(FFT_SIZE, (Kind::Float, device)), filter_bank: filters }
    }

    /// Returns `[windows, 3000, mel bins]`. Windows shorter than [`WINDOW_SAMPLE_COUNT`] are zero-padded.
    pub fn compute_log_mel(&self, windows: &[&[f32]]) -> Result<Tensor> {
        let samples = concat_on_device(windows, WINDOW_SAMPLE_COUNT, self.hann_window.device())
            .view([-1, WINDOW_SAMPLE_COUNT as i64]);
        let frames = samples.reflection_pad1d([FFT_SIZE / 2, FFT_SIZE / 2 - 1]).unfold(1, FFT_SIZE, HOP_LENGTH)
            * &self.hann_window;
        let squared_parts = frames.f_fft_rfft(None, -1, "backward")?.view_as_real().square();
        let log_mel = (squared_parts.select(3, 0) + squared_parts.select(3, 1))
            .matmul(&self.filter_bank)
            .clamp_min(1e-10)
            .log10();
        Ok((log_mel.maximum(&(log_mel.amax([1, 2], true) - 8.0)) + 4.0) / 4.0)
    }
}
