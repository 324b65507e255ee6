//! Queries the NVIDIA driver, which is loaded at run time. No call here creates a CUDA context.

use std::ffi::{CStr, c_char, c_int, c_uint};

use anyhow::{Context, Result, ensure};
use libloading::Library;

/// Values of `CUdevice_attribute`: the major and minor compute capability.
const COMPUTE_CAPABILITY_ATTRIBUTES: [c_int; 2] = [75, 76];
const CU_CTX_SCHED_BLOCKING_SYNC: c_uint = 4;
/// The oldest architecture that libtorch's CUDA 13 builds have kernels for: Turing.
const MIN_COMPUTE_CAPABILITY: [c_int; 2] = [7, 5];

/// The properties of one GPU.
#[derive(Clone, Debug)]
pub struct GpuInfo {
    /// The CUDA device ordinal.
    pub index: usize,
    /// The product name.
    pub name: String,
    /// The major and minor version.
    pub compute_capability: [c_int; 2],
    /// The size of its memory.
    pub memory_bytes: usize,
}

impl GpuInfo {
    /// Returns an error that names the GPU if libtorch has no kernels for it.
    pub fn check_supported(&self) -> Result<()> {
        let (Self { index, name, compute_capability: [major, minor], .. }, [min_major, min_minor]) =
            (self, MIN_COMPUTE_CAPABILITY);
        ensure!(
            self.compute_capability >= MIN_COMPUTE_CAPABILITY,
            "GPU {index} ({name}) has compute capability {major}.{minor}, but libtorch requires {min_major}.{min_minor}"
        );
        Ok(())
    }
}

/// The loaded `libcuda.so.1`.
pub struct CudaDriver(Library);

/// Calls a driver function whose parameters have the given types, and checks the returned `CUresult`.
macro_rules! call_driver {
    ($driver:expr, $function:ident($($argument:expr => $type:ty),*)) => {{
        let name = stringify!($function);
        // SAFETY: the types are those of `cuda.h`, and each output pointer refers to a live local of sufficient size.
        let status = unsafe { $driver.0.get::<unsafe extern "C" fn($($type),*) -> c_int>(name)?($($argument),*) };
        ensure!(status == 0, "{name} failed with CUDA error {status}; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    }};
}

impl CudaDriver {
    pub fn load() -> Result<Self> {
        // SAFETY: the driver's initializers have no preconditions.
        Ok(Self(unsafe { Library::new("libcuda.so.1") }.ok().context("no NVIDIA driver is installed")?))
    }

    /// Initializes the driver and lists the visible GPUs.
    ///
    /// Also makes threads sleep rather than spin while they wait for a GPU, which leaves their cores to the decoders.
    pub fn initialize_gpus(&self) -> Result<Vec<GpuInfo>> {
        let mut gpu_count = 0;
        call_driver!(self, cuInit(0 => c_uint));
        call_driver!(self, cuDeviceGetCount(&mut gpu_count => *mut c_int));
        (0..gpu_count).map(|ordinal| self.initialize_gpu(ordinal)).collect()
    }

    fn initialize_gpu(&self, ordinal: c_int) -> Result<GpuInfo> {
        let (mut handle, mut name, mut compute_capability, mut memory_bytes) = (0, [0u8; 256], [0; 2], 0);
        call_driver!(self, cuDeviceGet(&mut handle => *mut c_int, ordinal => c_int));
        call_driver!(self, cuDeviceGetName(name.as_mut_ptr().cast() => *mut c_char, 255 => c_int, handle => c_int));
        for (version, attribute) in compute_capability.iter_mut().zip(COMPUTE_CAPABILITY_ATTRIBUTES) {
            call_driver!(self, cuDeviceGetAttribute(version => *mut c_int, attribute => c_int, handle => c_int));
        }
        call_driver!(self, cuDeviceTotalMem_v2(&mut memory_bytes => *mut usize, handle => c_int));
        if let Err(error) = self.enable_blocking_synchronization(handle) {
            tracing::warn!("threads will spin while they wait for GPU {ordinal}: {error:#}");
        }
        let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned();
        Ok(GpuInfo { index: ordinal as usize, name, compute_capability, memory_bytes })
    }

    fn enable_blocking_synchronization(&self, handle: c_int) -> Result<()> {
        call_driver!(self, cuDevicePrimaryCtxSetFlags_v2(handle => c_int, CU_CTX_SCHED_BLOCKING_SYNC => c_uint));
        Ok(())
    }
}
