//! The CUDA features that tch does not expose: GPU properties, streams and pinned memory.
//!
//! Libraries are loaded by soname, through the binary's RUNPATH or `LD_LIBRARY_PATH`, and are never unloaded.

mod driver;
mod libtorch;

use anyhow::{Context, Result};
pub use driver::GpuInfo;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
pub(crate) use libtorch::allocate_host_bytes;
pub use libtorch::use_dedicated_stream;
use tch::Device;

use self::driver::CudaDriver;
use crate::lazy::FallibleOnceLock;

static DRIVER: FallibleOnceLock<CudaDriver> = FallibleOnceLock::new();
static GPUS: FallibleOnceLock<Vec<GpuInfo>> = FallibleOnceLock::new();

/// Whether an NVIDIA driver is installed.
pub fn has_driver() -> bool {
    DRIVER.get_or_try_init(CudaDriver::load).is_ok()
}

/// Lists the visible GPUs, including those that libtorch does not support.
pub fn list_gpus() -> Result<&'static [GpuInfo]> {
    Ok(GPUS.get_or_try_init(|| DRIVER.get_or_try_init(CudaDriver::load)?.initialize_gpus())?)
}

/// Returns the size of a GPU's memory, or `None` for the CPU.
pub fn get_memory_bytes(device: Device) -> Option<usize> {
    let Device::Cuda(index) = device else { return None };
    Some(list_gpus().ok()?.get(index)?.memory_bytes)
}

/// Loads `libtorch_cuda.so`, which is not linked because that would slow the start-up of every command.
pub fn load_cuda_kernels() -> Result<()> {
    // SAFETY: the library's initializers only register its kernels with libtorch.
    let library = unsafe { Library::open(Some("libtorch_cuda.so"), RTLD_LAZY | RTLD_GLOBAL) };
    std::mem::forget(library.context("this installation of libtorch has no CUDA support")?);
    libtorch::disable_cudnn_attention();
    Ok(())
}
