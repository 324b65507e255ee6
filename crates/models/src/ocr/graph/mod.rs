//! Executes an OCR model's ONNX graph with tch operators, on batches of images of different sizes.
//!
//! An image's output does not depend on the other images in its batch, apart from rounding. Running a batch never
//! synchronizes the device.

mod builder;
mod convolution;
mod operator;
mod padding;

use std::collections::{HashMap, HashSet};

use adscope_media::RgbImage;
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use prost::Message;
use tch::{Kind, Tensor};

use self::builder::build_operator;
use self::operator::{GraphOperator, NodeContext};
use self::padding::upload_images;
use super::onnx::{ModelProto, NodeProto, TensorProto, decode_all};
use crate::device::Placement;

/// The index of the input images among a graph's values.
const INPUT_INDEX: usize = 0;

struct GraphStep {
    operator_name: String,
    operator: GraphOperator,
    input_indices: Vec<usize>,
    output_index: usize,
    /// The values that no later step reads.
    released_indices: Vec<usize>,
}

/// A graph with one input and one output, and its weights on a device.
pub struct TensorGraph {
    placement: Placement,
    /// One entry per value: the tensor of a constant, or `None` for a value that is computed.
    constants: Vec<Option<Tensor>>,
    steps: Vec<GraphStep>,
    output_index: usize,
}

impl TensorGraph {
    /// Loads a model that ONNX Runtime has optimized. The error names the first node that is not supported.
    pub fn new(optimized_model: Bytes, placement: Placement) -> Result<Self> {
        let graph = ModelProto::decode(optimized_model)?.graph;
        let ([input, ..], [output]) = (&graph.inputs[..], &graph.outputs[..]) else {
            bail!("the model must have an input and one output");
        };
        let (nodes, initializers) =
            (decode_all::<NodeProto>(&graph.nodes)?, decode_all::<TensorProto>(&graph.constants)?);
        let initializers: HashMap<_, _> = initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        let mut value_indices = HashMap::from([(input.name.as_str(), INPUT_INDEX)]);
        let (mut constants, mut steps) = (vec![None], Vec::new());
        for (node_index, node) in nodes.iter().enumerate() {
            let describe_node = || format!("node {node_index} ({})", node.operator);
            let operator = build_operator(&NodeContext { node, constants: &initializers, placement })
                .with_context(describe_node)?;
            let mut input_indices = Vec::new();
            for name in node.inputs.get(..operator.input_count).with_context(describe_node)? {
                if !value_indices.contains_key(name.as_str()) {
                    let initializer =
                        initializers.get(name.as_str()).with_context(|| format!("{name} is undefined"))?;
                    value_indices.insert(name, constants.len());
                    constants.push(Some(place_constant(initializer.to_tensor()?, placement)?));
                }
                input_indices.push(value_indices[name.as_str()]);
            }
            let (output_index, operator_name) = (constants.len(), node.operator.clone());
            value_indices.insert(node.outputs.first().with_context(describe_node)?, output_index);
            constants.push(None);
            steps.push(GraphStep {
                operator_name,
                operator,
                input_indices,
                output_index,
                released_indices: Vec::new(),
            });
        }
        let output_index = *value_indices.get(output.name.as_str()).context("no node computes the model's output")?;
        let mut read_later = HashSet::from([output_index]);
        for step in steps.iter_mut().rev() {
            step.released_indices =
                step.input_indices.iter().copied().filter(|index| read_later.insert(*index)).collect();
        }
        Ok(Self { placement, constants, steps, output_index })
    }

    /// Returns the batch's output on the device. Each image is paired with the width that it is zero-padded to.
    pub fn forward(&self, images: &[(&RgbImage, usize)]) -> Result<Tensor> {
        let (input, mask) = upload_images(images, self.placement)?;
        let mut values = Vec::from_iter(self.constants.iter().map(|_| None));
        values[INPUT_INDEX] = Some(input);
        for step in &self.steps {
            let get_value = |&index: &usize| values[index].as_ref().or(self.constants[index].as_ref());
            let inputs: Option<Vec<_>> = step.input_indices.iter().map(get_value).collect();
            let output = (step.operator.function)(&inputs.expect("steps are in topological order"), &mask)
                .with_context(|| format!("operator {} failed", step.operator_name))?;
            values[step.output_index] = Some(output);
            step.released_indices.iter().for_each(|&index| values[index] = None);
        }
        values.swap_remove(self.output_index).context("the model's output is a constant")
    }
}

/// Keeps shapes on the host, and gives constants that are applied to feature maps the precision of those.
fn place_constant(constant: Tensor, placement: Placement) -> Result<Tensor> {
    Ok(match (constant.kind(), constant.dim()) {
        (Kind::Int64, _) => constant,
        (_, 4) => constant.f_to_kind(placement.kind())?.f_to_device(placement.device)?,
        _ => constant.f_to_device(placement.device)?,
    })
}
