//! Loads pretrained tensors into a model: as constants for inference, or as variables for fine-tuning.
//!
//! Variables keep their pretrained names, so a fine-tuned checkpoint has the same keys as the original model.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use tch::{Device, Kind, Tensor, nn};

use crate::device::{Placement, Precision};

/// Whether tensors are loaded for inference or for training.
pub enum LoadMode<'a> {
    /// Constants on the given device, with the given compute dtype.
    Inference(Device, Kind),
    /// f32 variables under the given path, with the given compute dtype.
    Training(nn::Path<'a>, Kind),
}

impl<'a> LoadMode<'a> {
    /// Selects the fastest dtype for inference on `device`.
    pub fn for_inference(device: Device) -> Self {
        Self::Inference(device, if device.is_cuda() { Kind::Half } else { select_training_precision(device) })
    }

    /// Selects the fastest dtype for fine-tuning on the device of `path`.
    pub fn for_training(path: nn::Path<'a>) -> Self {
        let precision = select_training_precision(path.device());
        Self::Training(path, precision)
    }
}

/// Returns bf16 on a CPU that supports it, otherwise f32: older GPUs lack bf16, and f16 needs loss scaling.
pub fn select_training_precision(device: Device) -> Kind {
    if device == Device::Cpu && adscope_kernels::has_bf16() { Kind::BFloat16 } else { Kind::Float }
}

/// Named tensors, each of which can be taken once.
pub struct ParameterLoader<'a> {
    tensors: HashMap<String, Tensor>,
    mode: LoadMode<'a>,
}

impl<'a> ParameterLoader<'a> {
    /// Creates a loader for `tensors`.
    pub fn new(tensors: HashMap<String, Tensor>, mode: LoadMode<'a>) -> Self {
        Self { tensors, mode }
    }

    /// Whether the tensor `name` exists and has not been taken.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// Iterates over the names of the tensors that have not been taken.
    pub fn remaining_names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Whether tensors are loaded as variables.
    pub fn is_training(&self) -> bool {
        matches!(self.mode, LoadMode::Training(..))
    }

    /// The compute dtype.
    pub fn precision(&self) -> Kind {
        let (LoadMode::Inference(_, kind) | LoadMode::Training(_, kind)) = self.mode;
        kind
    }

    /// The compute device.
    pub fn device(&self) -> Device {
        match &self.mode {
            LoadMode::Inference(device, _) => *device,
            LoadMode::Training(path, _) => path.device(),
        }
    }

    /// The compute device and precision.
    pub fn placement(&self) -> Placement {
        let precision = match self.precision() {
            Kind::BFloat16 => Precision::Bfloat,
            Kind::Half => Precision::Half,
            _ => Precision::Full,
        };
        Placement { device: self.device(), precision }
    }

    /// Calls [`Self::take_weight`] for each name that starts with `prefix`.
    pub fn take_weights_with_prefix(&mut self, prefix: &str) -> Result<HashMap<String, Tensor>> {
        let mut names: Vec<_> =
            self.remaining_names().filter(|name| name.starts_with(prefix)).map(String::from).collect();
        // The optimizer's resume state is keyed by variable creation order.
        names.sort();
        names.into_iter().map(|name| self.take_weight(&name).map(|weight| (name, weight))).collect()
    }

    /// Takes a trainable tensor, as f32.
    pub fn take_weight(&mut self, name: &str) -> Result<Tensor> {
        self.take_tensor(name, true)
    }

    /// Takes a non-trainable tensor, as f32.
    pub fn take_buffer(&mut self, name: &str) -> Result<Tensor> {
        self.take_tensor(name, false)
    }

    fn take_tensor(&mut self, name: &str, is_trainable: bool) -> Result<Tensor> {
        let tensor =
            self.tensors.remove(name).with_context(|| format!("missing tensor `{name}`"))?.to_kind(Kind::Float);
        Ok(match &self.mode {
            LoadMode::Inference(device, _) => tensor.to(*device),
            LoadMode::Training(root, _) => {
                let mut components = name.split('.');
                let leaf_name = components.next_back().unwrap_or(name);
                let path = components.fold(root.clone(), |path, component| path.sub(component));
                path.add(leaf_name, tensor.to(root.device()).copy(), is_trainable)
            }
        })
    }
}

/// Reads all tensors of the safetensors file at `path`.
pub fn read_tensors(path: &Path) -> Result<HashMap<String, Tensor>> {
    let tensors =
        Tensor::read_safetensors(path).with_context(|| format!("cannot read the weights in {}", path.display()))?;
    Ok(tensors.into_iter().collect())
}
