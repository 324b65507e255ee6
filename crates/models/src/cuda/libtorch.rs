//! Bindings to `libtorch.cpp`.

use std::ffi::{CStr, c_char, c_int, c_void};

use anyhow::{Result, bail};
use tch::{Device, Tensor};

// SAFETY: the signatures match `libtorch.cpp`, whose functions accept any argument and let no exception escape.
unsafe extern "C" {
    safe fn adscope_use_dedicated_stream(gpu_index: c_int) -> *const c_char;
    safe fn adscope_allocate_host_bytes(byte_count: i64, is_pinned: bool, tensor: &mut *mut c_void) -> *const c_char;
    safe fn adscope_disable_cudnn_attention();
}

fn check_error(message: *const c_char) -> Result<()> {
    if !message.is_null() {
        // SAFETY: a non-null result is a C string that stays valid until this thread's next call.
        bail!("{}", unsafe { CStr::from_ptr(message) }.to_string_lossy());
    }
    Ok(())
}

/// Gives the calling thread its own stream on `device`, so that it synchronizes only with its own kernels.
///
/// A tensor that another thread computed may be used on this thread only after the device has been synchronized.
pub fn use_dedicated_stream(device: Device) -> Result<()> {
    check_error(adscope_use_dedicated_stream(if let Device::Cuda(index) = device { index as c_int } else { -1 }))
}

/// Allocates an uninitialized `u8` tensor on the host, from libtorch's cache of page-locked memory if `is_pinned`.
pub fn allocate_host_bytes(byte_count: usize, is_pinned: bool) -> Result<Tensor> {
    let mut tensor = std::ptr::null_mut();
    check_error(adscope_allocate_host_bytes(byte_count as i64, is_pinned, &mut tensor))?;
    // SAFETY: the pointer is a new `at::Tensor`, which tch deletes on drop.
    Ok(unsafe { Tensor::from_ptr(tensor.cast()) })
}

/// Makes attention use libtorch's own kernels. On Hopper it prefers cuDNN's, which builds a graph for each new shape.
pub fn disable_cudnn_attention() {
    adscope_disable_cudnn_attention();
}
