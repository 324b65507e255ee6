//! Determines how many videos and decoder processes an extractor runs at once. No row depends on these numbers.

use anyhow::{Context, Result};
use tch::Device;

/// Environment variable with the number of NVDEC decoder processes per GPU. 0 disables hardware decoding.
const HARDWARE_DECODERS_VARIABLE: &str = "ADSCOPE_HARDWARE_DECODERS";
const DEFAULT_HARDWARE_DECODERS: usize = 6;
/// Minimum number of decoder processes per GPU, even on a host with few cores.
const MIN_DECODERS_PER_GPU: usize = 4;

/// The concurrency limits of one extractor.
#[derive(Debug, PartialEq)]
pub struct DecodeConcurrency {
    /// Number of videos in flight.
    pub video_count: usize,
    /// Number of decoder processes that use only the CPU.
    pub cpu_decoder_count: usize,
    /// The CUDA device ordinal of each decoder process that may use NVDEC.
    pub gpu_indices: Vec<usize>,
}

impl DecodeConcurrency {
    /// Computes the limits for `worker_count` cores and `devices`, reading [`HARDWARE_DECODERS_VARIABLE`].
    pub fn from_environment(worker_count: usize, devices: &[Device]) -> Result<Self> {
        let decoders_per_gpu = match std::env::var(HARDWARE_DECODERS_VARIABLE) {
            Ok(value) if !value.is_empty() => value.parse().with_context(|| {
                format!("{HARDWARE_DECODERS_VARIABLE} must be a non-negative integer, not `{value}`")
            })?,
            _ => DEFAULT_HARDWARE_DECODERS,
        };
        Ok(Self::new(worker_count, devices, decoders_per_gpu))
    }

    fn new(worker_count: usize, devices: &[Device], decoders_per_gpu: usize) -> Self {
        let gpus: Vec<_> = devices
            .iter()
            .filter_map(|device| if let Device::Cuda(index) = device { Some(*index) } else { None })
            .collect();
        if gpus.is_empty() {
            // The extra video keeps the pool busy while another waits for its last results.
            return Self {
                video_count: worker_count + 1,
                cpu_decoder_count: worker_count + 1,
                gpu_indices: Vec::new(),
            };
        }
        // A hardware decoder still needs CPU time for downloading and scaling, so the cores bound their number too.
        let hardware_count = gpus.len().saturating_mul(decoders_per_gpu).min(worker_count);
        // A decoder is blocked while its consumers wait for a GPU batch, so there are more decoders than cores.
        let extra_count = worker_count.div_ceil(2);
        let decoder_count = (worker_count + extra_count.max(hardware_count)).max(gpus.len() * MIN_DECODERS_PER_GPU);
        Self {
            // A video that waits for its last results holds no decoder.
            video_count: decoder_count + extra_count,
            cpu_decoder_count: decoder_count - hardware_count,
            gpu_indices: gpus.into_iter().cycle().take(hardware_count).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hardware_decoders_are_spread_over_the_gpus_and_bounded_by_the_cores() {
        let gpus = [Device::Cuda(1), Device::Cuda(3)];
        assert_eq!(DecodeConcurrency::new(16, &gpus, 2).gpu_indices, [1, 3, 1, 3]);
        assert_eq!(DecodeConcurrency::new(3, &gpus, 6).gpu_indices, [1, 3, 1]);
        let expected = DecodeConcurrency { video_count: 32, cpu_decoder_count: 24, gpu_indices: Vec::new() };
        assert_eq!(DecodeConcurrency::new(16, &gpus, 0), expected);
        let expected = DecodeConcurrency { video_count: 3, cpu_decoder_count: 3, gpu_indices: Vec::new() };
        assert_eq!(DecodeConcurrency::new(2, &[Device::Cpu], 6), expected);
    }
}
