//! Sources of a model's tensors: a memory-mapped safetensors file or a closure.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use tch::{Device, Kind, Tensor};

use super::device::Placement;

/// The file that holds a hub model's weights.
pub const WEIGHTS_FILE: &str = "model.safetensors";

/// Provides tensors by name.
pub trait WeightSource {
    /// Returns the tensor `name`, or an error if its shape is not `shape`.
    fn load_tensor(&self, name: &str, shape: &[i64]) -> Result<Tensor>;

    /// Passes the tensor `name` to `read`, without copying if possible. `read` must not retain a view of it.
    fn with_tensor(&self, name: &str, shape: &[i64], read: &mut dyn FnMut(&Tensor)) -> Result<()> {
        read(&self.load_tensor(name, shape)?);
        Ok(())
    }
}

impl<F: Fn(&str, &[i64]) -> Result<Tensor>> WeightSource for F {
    fn load_tensor(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        self(name, shape)
    }
}

/// A memory-mapped safetensors file. Only requested tensors are read.
pub struct SafetensorsFile {
    path: PathBuf,
    map: Mmap,
    data_start: usize,
    metadata: Metadata,
}

impl SafetensorsFile {
    /// Memory-maps `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let open_file = || {
            // SAFETY: model files are replaced, never rewritten in place.
            let map = unsafe { Mmap::map(&std::fs::File::open(path)?) }?;
            let (header, metadata) = SafeTensors::read_metadata(&map)?;
            anyhow::Ok(Self { path: path.to_owned(), map, data_start: 8 + header, metadata })
        };
        open_file().with_context(|| format!("cannot read the weights in {}", path.display()))
    }

    /// Returns the shape of the tensor `name`, if it exists.
    pub fn get_shape(&self, name: &str) -> Option<Vec<i64>> {
        self.metadata.info(name).map(|info| info.shape.iter().map(|&size| size as i64).collect())
    }

    /// Returns a view into the mapping, which it must not outlive, and its byte range.
    fn view_tensor(&self, name: &str, shape: &[i64]) -> Result<(Tensor, std::ops::Range<usize>)> {
        let path = self.path.display();
        let info = self
            .metadata
            .info(name)
            .with_context(|| format!("{path} has no tensor {name}; check the model's architecture"))?;
        ensure!(
            self.get_shape(name).as_deref() == Some(shape),
            "{path}: {name} has shape {:?}, expected {shape:?}",
            info.shape
        );
        let kind = match info.dtype {
            Dtype::F32 => Kind::Float,
            Dtype::F16 => Kind::Half,
            Dtype::BF16 => Kind::BFloat16,
            Dtype::I64 => Kind::Int64,
            other => bail!("{path}: {name} has unsupported dtype {other:?}"),
        };
        let byte_range = self.data_start + info.data_offsets.0..self.data_start + info.data_offsets.1;
        let element_count = shape.iter().product();
        // SAFETY: `read_metadata` checked that the range lies in the map and fits the shape.
        let flat = unsafe {
            Tensor::f_from_blob(self.map[byte_range.clone()].as_ptr(), &[element_count], &[1], kind, Device::Cpu)
        }?;
        Ok((flat.view(shape), byte_range))
    }
}

impl WeightSource for SafetensorsFile {
    fn load_tensor(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let mut copy = Tensor::new();
        self.with_tensor(name, shape, &mut |view| copy = view.copy())?;
        Ok(copy)
    }

    fn with_tensor(&self, name: &str, shape: &[i64], read: &mut dyn FnMut(&Tensor)) -> Result<()> {
        let (view, byte_range) = self.view_tensor(name, shape)?;
        read(&view);
        // SAFETY: the mapping is read-only, so released pages reload unchanged. Releasing them lowers the resident size.
        let _ = unsafe {
            self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, byte_range.start, byte_range.len())
        };
        Ok(())
    }
}

/// A name prefix within a [`WeightSource`], and the placement that its tensors are loaded to.
#[derive(Clone)]
pub struct WeightScope<'a> {
    source: &'a dyn WeightSource,
    prefix: String,
    /// The device and precision of loaded tensors.
    pub placement: Placement,
}

impl<'a> WeightScope<'a> {
    /// Creates the root scope of `source`.
    pub fn new(source: &'a dyn WeightSource, placement: Placement) -> Self {
        Self { source, prefix: String::new(), placement }
    }

    /// Returns the child scope `name`.
    pub fn with_prefix(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..*self }
    }

    /// Loads a tensor to the placement. One that already matches is not copied, so a variable keeps its gradient.
    pub fn load_tensor(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        if self.placement.device.is_cuda() {
            // Uploading from the memory-mapped file saves a copy on the host.
            return self.map_tensor(name, shape, |tensor| self.to_placement(tensor));
        }
        Ok(self.to_placement(&self.source.load_tensor(&format!("{}{name}", self.prefix), shape)?))
    }

    /// Applies `read` to a tensor as stored, ignoring the placement. The result must not be a view of it.
    pub fn map_tensor<T>(&self, name: &str, shape: &[i64], read: impl Fn(&Tensor) -> T) -> Result<T> {
        let mut result = None;
        self.source.with_tensor(&format!("{}{name}", self.prefix), shape, &mut |tensor| result = Some(read(tensor)))?;
        result.context("the weight source did not provide the tensor")
    }

    fn to_placement(&self, tensor: &Tensor) -> Tensor {
        tensor.to_device(self.placement.device).to_kind(self.placement.kind())
    }
}
