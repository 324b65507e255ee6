//! Selects how an OCR model is executed.

use std::path::Path;

use anyhow::{Context, Result};

use super::graph::TensorGraph;
use super::runtime::{SessionPool, optimize_model};
use crate::device::Placement;

pub enum OcrEngine {
    /// One image at a time on the CPU, with adscope's kernels and ONNX Runtime.
    PerImage(SessionPool),
    /// Padded batches on any device, with tch.
    Batched(TensorGraph),
}

impl OcrEngine {
    /// Loads the fastest engine for `placement`. A model that tch cannot execute runs on the CPU, with a warning.
    pub fn load(path: &Path, placement: Placement) -> Result<Self> {
        if !placement.device.is_cuda() {
            return SessionPool::new(path, placement.precision).map(Self::PerImage);
        }
        Self::load_batched(path, placement).or_else(|error| {
            if error.is::<tch::TchError>() {
                return Err(error);
            }
            let engine = Self::load(path, Placement::fastest(tch::Device::Cpu))?;
            tracing::warn!("an OCR model runs on the CPU, which is much slower: {error:#}");
            Ok(engine)
        })
    }

    /// Loads the engine that GPUs use, on any device.
    pub fn load_batched(path: &Path, placement: Placement) -> Result<Self> {
        let graph = optimize_model(path).and_then(|model| TensorGraph::new(model.into(), placement));
        graph.map(Self::Batched).with_context(|| format!("cannot load {}", path.display()))
    }
}
