//! An executable graph node, and the information that it is built from.

use std::collections::HashMap;

use anyhow::{Context, Result};
use tch::Tensor;

use super::padding::PaddingMask;
use crate::device::Placement;
use crate::ocr::onnx::{NodeProto, TensorProto};

type OperatorFunction = dyn Fn(&[&Tensor], &PaddingMask) -> Result<Tensor> + Send;

/// Computes a node's first output from its first `input_count` inputs. Any other input is a constant that it holds.
pub struct GraphOperator {
    pub input_count: usize,
    pub function: Box<OperatorFunction>,
}

pub fn box_operator(
    input_count: usize,
    function: impl Fn(&[&Tensor], &PaddingMask) -> Result<Tensor> + Send + 'static,
) -> GraphOperator {
    GraphOperator { input_count, function: Box::new(function) }
}

pub struct NodeContext<'a> {
    pub node: &'a NodeProto,
    pub constants: &'a HashMap<&'a str, &'a TensorProto>,
    pub placement: Placement,
}

impl NodeContext<'_> {
    /// Returns the node's input at `index` as a CPU tensor, or an error if it is not a constant.
    pub fn get_constant(&self, index: usize) -> Result<Tensor> {
        let constant = self.node.inputs.get(index).and_then(|name| self.constants.get(name.as_str()));
        constant.with_context(|| format!("input {index} must be a constant"))?.to_tensor()
    }

    /// Converts `weight` to the placement's precision, and copies it to its device.
    pub fn upload_weight(&self, weight: &Tensor) -> Result<Tensor> {
        Ok(weight.f_to_kind(self.placement.kind())?.f_contiguous()?.f_to_device(self.placement.device)?)
    }

    pub fn get_integer(&self, name: &str, default: i64) -> i64 {
        self.node.get_attribute(name).integer.unwrap_or(default)
    }

    pub fn get_float(&self, name: &str, default: f64) -> f64 {
        self.node.get_attribute(name).float.map_or(default, f64::from)
    }

    /// Returns `axes`, which is an attribute in older operator sets and the second input in newer ones.
    pub fn get_axes(&self) -> Result<Vec<i64>> {
        let axes = self.node.get_attribute("axes").integers;
        Ok(if axes.is_empty() { self.get_constant(1)?.try_into()? } else { axes })
    }
}
