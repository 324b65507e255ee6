//! Device discovery, and the device and numeric precision that a model runs with.

use std::ops::Deref;

use anyhow::{Context, Result, bail, ensure};
use tch::{Device, Kind};

use crate::cuda::{self, GpuInfo};

/// Which devices to run models on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeviceChoice {
    /// All usable GPUs, or the CPU if there is none.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// All usable GPUs; an error if there is none.
    Cuda,
}

/// The devices that a process uses: the CPU, or one or more GPUs. Never empty.
#[derive(Clone, Debug)]
pub struct Devices(Vec<Device>);

impl Devices {
    /// Resolves `choice`. For [`DeviceChoice::Cuda`] without a usable GPU, the error names the cause.
    pub fn find(choice: DeviceChoice) -> Result<Self> {
        let cpu = Self(vec![Device::Cpu]);
        match choice {
            DeviceChoice::Cpu => Ok(cpu),
            DeviceChoice::Cuda => Self::find_gpus().context("--device cuda cannot be used"),
            DeviceChoice::Auto if !cuda::has_driver() => Ok(cpu),
            DeviceChoice::Auto => Ok(Self::find_gpus().unwrap_or_else(|error| {
                tracing::warn!("using the CPU although an NVIDIA driver is installed: {error:#}");
                cpu
            })),
        }
    }

    fn find_gpus() -> Result<Self> {
        let devices = Self::select_supported_gpus(cuda::list_gpus()?)?;
        cuda::load_cuda_kernels()?;
        ensure!(tch::Cuda::is_available(), "libtorch found no GPU; the driver may be too old for its CUDA version");
        Ok(devices)
    }

    fn select_supported_gpus(gpus: &[GpuInfo]) -> Result<Self> {
        let (mut devices, mut problems) = (Vec::new(), Vec::new());
        for gpu in gpus {
            match gpu.check_supported() {
                Ok(()) => devices.push(Device::Cuda(gpu.index)),
                Err(error) => problems.push(error.to_string()),
            }
        }
        match (devices.is_empty(), problems.join("; ")) {
            (true, _) if gpus.is_empty() => bail!("the NVIDIA driver found no GPU"),
            (true, problems) => bail!("{problems}"),
            (false, problems) if !problems.is_empty() => tracing::warn!("skipping unsupported GPUs: {problems}"),
            (false, _) => {}
        }
        Ok(Self(devices))
    }

    /// Assigns every `process_count`-th GPU to the process. With more processes than GPUs, processes share a GPU.
    pub fn assign_to_process(self, process_index: usize, process_count: usize) -> Self {
        Self(self.0.iter().copied().skip(process_index % self.0.len()).step_by(process_count.max(1)).collect())
    }

    /// The device for single-device work.
    pub fn primary_device(&self) -> Device {
        self.0[0]
    }

    /// All devices.
    pub fn as_slice(&self) -> &[Device] {
        &self.0
    }
}

/// Formats `device` as libtorch does: `cpu` or `cuda:0`.
pub fn format_device(device: Device) -> String {
    match device {
        Device::Cuda(index) => format!("cuda:{index}"),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// The numeric format of a model's weights and arithmetic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    /// float32 throughout.
    Full,
    /// bfloat16 throughout, in libtorch. Like `Full`, it supports gradients.
    Bfloat,
    /// float16, for GPUs.
    Half,
    /// CPU kernels: int8 linear layers, int16 convolutions and bf16 attention. Other layers use float32.
    Int8,
}

/// A device and a precision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    /// The device that holds the weights.
    pub device: Device,
    /// The numeric format.
    pub precision: Precision,
}

impl Placement {
    /// The fastest precision that `device` supports.
    pub fn fastest(device: Device) -> Self {
        let precision = match device {
            Device::Cpu if adscope_kernels::has_int8() => Precision::Int8,
            Device::Cpu => Precision::Full,
            _ => Precision::Half,
        };
        Self { device, precision }
    }

    /// float32 on `device`.
    pub fn full_precision(device: Device) -> Self {
        Self { device, precision: Precision::Full }
    }

    /// The element type of activations.
    pub fn kind(self) -> Kind {
        match self.precision {
            Precision::Half => Kind::Half,
            Precision::Bfloat => Kind::BFloat16,
            Precision::Full | Precision::Int8 => Kind::Float,
        }
    }
}

/// A model that many threads may run concurrently. Its tensors must never be mutated.
pub struct SharedModel<T>(T);

// SAFETY: libtorch allows concurrent reads of a tensor, and `Shared` hands out no mutable access.
unsafe impl<T: Send> Sync for SharedModel<T> {}

impl<T> SharedModel<T> {
    /// Wraps `model`, which is read-only from now on.
    pub fn new(model: T) -> Self {
        Self(model)
    }
}

impl<T> Deref for SharedModel<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpu_older_than_turing_is_skipped_and_named() {
        let gpus = [(0, "Tesla V100", [7, 0]), (1, "Tesla T4", [7, 5]), (2, "NVIDIA B200", [10, 0])].map(
            |(index, name, compute_capability)| GpuInfo {
                index,
                name: name.into(),
                compute_capability,
                memory_bytes: 0,
            },
        );
        assert_eq!(Devices::select_supported_gpus(&gpus).unwrap().0, [Device::Cuda(1), Device::Cuda(2)]);
        assert_eq!(
            Devices::select_supported_gpus(&gpus[..1]).unwrap_err().to_string(),
            "GPU 0 (Tesla V100) has compute capability 7.0, but libtorch requires 7.5"
        );
        assert!(Devices::select_supported_gpus(&[]).is_err());
    }

    #[test]
    fn gpus_are_assigned_round_robin_to_processes() {
        let assign = |gpu_count, index, process_count| {
            Devices((0..gpu_count).map(Device::Cuda).collect()).assign_to_process(index, process_count).0
        };
        assert_eq!(assign(4, 1, 2), [Device::Cuda(1), Device::Cuda(3)]);
        assert_eq!(assign(2, 0, 1), [Device::Cuda(0), Device::Cuda(1)]);
        assert_eq!([0, 1, 2].map(|index| assign(2, index, 3)), [0, 1, 0].map(|gpu| [Device::Cuda(gpu)]));
    }
}
