//! Copies between the host and a device, through pinned memory if the device is a GPU.
//!
//! libtorch reuses a pinned buffer only after the copies that read it have completed, so it can be dropped at once.

use anyhow::Result;
use tch::kind::Element;
use tch::{Device, Kind, Tensor};

use crate::cuda::allocate_host_bytes;

fn allocate_host_tensor(element_count: usize, kind: Kind, peer_device: Device) -> Result<Tensor> {
    if element_count == 0 {
        return Ok(Tensor::f_empty([0], (kind, Device::Cpu))?);
    }
    let bytes = allocate_host_bytes(element_count * kind.elt_size_in_bytes(), peer_device.is_cuda())?;
    Ok(bytes.f_view_dtype(kind)?)
}

/// Uploads the `element_count` values that `fill` writes, in one copy that does not block the calling thread.
///
/// Elements that `fill` does not write have unspecified values.
pub fn upload<T: Element>(element_count: usize, device: Device, fill: impl FnOnce(&mut [T])) -> Result<Tensor> {
    let buffer = allocate_host_tensor(element_count, T::KIND, device)?;
    if element_count > 0 {
        // SAFETY: the tensor is contiguous, aligned, not yet shared, and holds `element_count` elements of type `T`.
        fill(unsafe { std::slice::from_raw_parts_mut(buffer.data_ptr().cast(), element_count) });
    }
    Ok(buffer.f_to_device_(device, T::KIND, true, false)?)
}

/// Returns a contiguous copy of `tensor` on the host. Blocks until the calling thread's stream has computed it.
pub fn download(tensor: &Tensor) -> Result<Tensor> {
    let mut buffer =
        allocate_host_tensor(tensor.numel(), tensor.kind(), tensor.device())?.f_view(&tensor.size()[..])?;
    buffer.f_copy_(tensor)?;
    Ok(buffer)
}
