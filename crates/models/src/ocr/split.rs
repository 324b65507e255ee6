//! Splits an ONNX model into a [`Trunk`] and a smaller ONNX model that consumes the trunk's output.
//!
//! The split is at the last node, before any unsupported operator, whose output is the only tensor that later nodes
//! need. Any model therefore runs, and those with PP-OCR's architecture run faster.

use std::collections::{HashMap, HashSet};

use adscope_kernels::{Convolution, ConvolutionGeometry};
use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;

use super::onnx::{ModelProto, NodeProto, TensorProto, ValueInfoProto, decode_all};
use super::trunk::{Trunk, TrunkEpilogue, TrunkOperation, TrunkStep};

/// Splits a model that ONNX Runtime has optimized: constants folded, biases and activations fused.
pub fn split_model(optimized_model: Bytes) -> Result<(Trunk, Vec<u8>)> {
    let mut model = ModelProto::decode(optimized_model)?;
    let graph = &mut model.graph;
    let (nodes, constants) = (decode_all::<NodeProto>(&graph.nodes)?, decode_all::<TensorProto>(&graph.constants)?);
    let (image_input, outputs) = (graph.inputs.first().context("the model has no input")?.clone(), &graph.outputs);
    let list_consumed_names = |index: usize| {
        let inputs = nodes[index..].iter().flat_map(|node| &node.inputs);
        inputs.chain(outputs.iter().map(|output| &output.name)).map(String::as_str)
    };
    let mut builder = TrunkBuilder {
        constants: constants.iter().map(|constant| (constant.name.as_str(), constant)).collect(),
        value_indices: [(image_input.name.as_str(), 0)].into(),
        steps: Vec::new(),
    };
    // The last node is never taken, because the remaining model must not be empty.
    let mut trunk_node_count = 0;
    for (index, node) in nodes[..nodes.len().saturating_sub(1)].iter().enumerate() {
        let Some(step) = builder.convert_node(node) else { break };
        builder.steps.push(step);
        builder.value_indices.insert(&node.outputs[0], index + 1);
        if list_consumed_names(index + 1)
            .all(|name| builder.value_indices.get(name).is_none_or(|value| *value == index + 1))
        {
            trunk_node_count = index + 1;
        }
    }
    builder.steps.truncate(trunk_node_count);
    let (trunk_inputs, remaining_inputs): (HashSet<_>, HashSet<_>) = (
        nodes[..trunk_node_count].iter().flat_map(|node| &node.inputs).collect(),
        list_consumed_names(trunk_node_count).collect(),
    );
    let mut is_needed = constants
        .iter()
        .map(|constant| !trunk_inputs.contains(&constant.name) || remaining_inputs.contains(constant.name.as_str()));
    graph.constants.retain(|_| is_needed.next() == Some(true));
    graph.nodes.drain(..trunk_node_count);
    graph.inputs = vec![
        nodes[..trunk_node_count]
            .last()
            .map_or(image_input.clone(), |node| ValueInfoProto::new_float32(&node.outputs[0])),
    ];
    Ok((Trunk::fuse_steps(builder.steps), model.encode_to_vec()))
}

struct TrunkBuilder<'a> {
    constants: HashMap<&'a str, &'a TensorProto>,
    /// The trunk's value index for each tensor name.
    value_indices: HashMap<&'a str, usize>,
    steps: Vec<TrunkStep>,
}

impl TrunkBuilder<'_> {
    /// Returns the equivalent trunk step, or `None` if `node` is unsupported.
    fn convert_node(&self, node: &NodeProto) -> Option<TrunkStep> {
        let (has_text, get_integers) =
            (|name, text: &[u8]| node.get_attribute(name).text == text, |name| node.get_attribute(name).integers);
        let (operation, input_count) = match node.operator.as_str() {
            "Conv" | "FusedConv" => (self.convert_convolution(node)?, 1),
            "Gelu" => (TrunkOperation::Gelu, 1),
            "Add" => (TrunkOperation::Add, 2),
            "Mul" => (TrunkOperation::Multiply, 2),
            "GlobalAveragePool" => (TrunkOperation::Mean, 1),
            "ReduceMean" if get_integers("axes") == [2, 3] && node.get_attribute("keepdims").integer != Some(0) => {
                (TrunkOperation::Mean, 1)
            }
            "Concat" if node.get_attribute("axis").integer == Some(1) => (TrunkOperation::Concat, node.inputs.len()),
            "MaxPool"
                if parse_window(node)?
                    == (ConvolutionGeometry {
                        kernel_size: [2, 2],
                        padding_after: [1, 1],
                        ..ConvolutionGeometry::POINTWISE
                    }) =>
            {
                (TrunkOperation::MaxPool, 1)
            }
            "Resize" if has_text("mode", b"nearest") && has_text("nearest_mode", b"floor") => {
                let [1.0, 1.0, y_scale, x_scale] = self.get_constant_input(node, 2)?.to_f32_vec()?[..] else {
                    return None;
                };
                let is_integer_scale = y_scale.fract() + x_scale.fract() == 0.0
                    && has_text("coordinate_transformation_mode", b"asymmetric");
                (is_integer_scale.then_some(TrunkOperation::Upsample([y_scale as i64, x_scale as i64]))?, 1)
            }
            _ => return None,
        };
        let inputs = node.inputs.get(..input_count)?.iter().map(|name| self.value_indices.get(name.as_str()).copied());
        Some(TrunkStep { operation, inputs: inputs.collect::<Option<_>>().filter(|_| node.outputs.len() == 1)? })
    }

    fn get_constant_input(&self, node: &NodeProto, input: usize) -> Option<&TensorProto> {
        self.constants.get(node.inputs.get(input)?.as_str()).copied()
    }

    fn convert_convolution(&self, node: &NodeProto) -> Option<TrunkOperation> {
        let (weight, window) = (self.get_constant_input(node, 1)?, parse_window(node)?);
        let [output_channels, input_channels, _, _] = weight.shape[..] else { return None };
        let bias = match node.inputs.len() {
            2 => vec![0.0; output_channels as usize],
            3 => self.get_constant_input(node, 2)?.to_f32_vec()?,
            _ => return None,
        };
        let epilogue =
            match (&node.get_attribute("activation").text[..], &node.get_attribute("activation_params").floats[..]) {
                (b"", _) => TrunkEpilogue::Identity,
                (b"Relu", _) => TrunkEpilogue::Relu,
                (b"HardSigmoid", &[slope, offset]) => {
                    TrunkEpilogue::HardSigmoid { slope: slope.into(), offset: offset.into() }
                }
                _ => return None,
            };
        let layer = match node.get_attribute("group").integer.unwrap_or(1) {
            1 => Convolution::new_dense(window, &weight.to_f32_vec()?, &bias),
            group_count if (group_count, 1) == (output_channels, input_channels) => {
                Convolution::new_depthwise(window, &weight.to_f32_vec()?, &bias)
            }
            _ => None,
        };
        Some(TrunkOperation::Convolve(layer?, epilogue))
    }
}

/// Parses the kernel size, stride and padding. Returns `None` for dilation or input-dependent padding.
pub fn parse_window(node: &NodeProto) -> Option<ConvolutionGeometry> {
    let get_pair = |name, index: usize| {
        let values = node.get_attribute(name).integers;
        Some([usize::try_from(*values.get(index)?).ok()?, usize::try_from(*values.get(index + 1)?).ok()?])
    };
    let (size, stride) = (get_pair("kernel_shape", 0)?, get_pair("strides", 0).unwrap_or([1, 1]));
    let (before, after) = match &node.get_attribute("auto_pad").text[..] {
        b"" | b"NOTSET" => (get_pair("pads", 0).unwrap_or_default(), get_pair("pads", 2).unwrap_or_default()),
        b"SAME_UPPER" if stride == [1, 1] => (size.map(|side| (side - 1) / 2), size.map(|side| side / 2)),
        _ => return None,
    };
    get_pair("dilations", 0).is_none_or(|dilations| dilations == [1, 1]).then_some(ConvolutionGeometry {
        kernel_size: size,
        stride,
        padding_before: before,
        padding_after: after,
    })
}
