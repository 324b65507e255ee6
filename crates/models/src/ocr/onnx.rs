//! The subset of the ONNX protobuf schema that adscope reads. Tags are those of `onnx.proto`.
//!
//! Messages that are only re-encoded are kept as bytes, so that their unknown fields survive.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use prost::Message;
use tch::Tensor;

const FLOAT32: i32 = 1;
const INT64: i32 = 7;

#[derive(Clone, Message)]
pub struct ModelProto {
    #[prost(int64, tag = 1)]
    ir_version: i64,
    #[prost(message, required, tag = 7)]
    pub graph: GraphProto,
    #[prost(bytes = "bytes", repeated, tag = 8)]
    operator_sets: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = 14)]
    metadata: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = 25)]
    functions: Vec<Bytes>,
}

#[derive(Clone, Message)]
pub struct GraphProto {
    /// Encoded [`NodeProto`] messages, in topological order.
    #[prost(bytes = "bytes", repeated, tag = 1)]
    pub nodes: Vec<Bytes>,
    #[prost(string, tag = 2)]
    name: String,
    /// Encoded [`TensorProto`] messages.
    #[prost(bytes = "bytes", repeated, tag = 5)]
    pub constants: Vec<Bytes>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<ValueInfoProto>,
}

#[derive(Clone, Message)]
pub struct ValueInfoProto {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(bytes = "vec", tag = 2)]
    encoded_type: Vec<u8>,
}

impl ValueInfoProto {
    /// A float32 tensor of any shape.
    pub fn new_float32(name: &str) -> Self {
        // An encoded `TypeProto`: field 1 (`tensor_type`, two bytes) holds field 1 (`elem_type`).
        Self { name: name.into(), encoded_type: vec![0x0a, 2, 0x08, FLOAT32 as u8] }
    }
}

#[derive(Message)]
pub struct NodeProto {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<AttributeProto>,
}

impl NodeProto {
    /// Returns the attribute `name`, or an empty attribute if it is absent.
    pub fn get_attribute(&self, name: &str) -> AttributeProto {
        self.attributes.iter().find(|attribute| attribute.name == name).cloned().unwrap_or_default()
    }
}

#[derive(Clone, Message)]
pub struct AttributeProto {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, optional, tag = 2)]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    pub integer: Option<i64>,
    #[prost(bytes = "vec", tag = 4)]
    pub text: Vec<u8>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub integers: Vec<i64>,
}

#[derive(Message)]
pub struct TensorProto {
    #[prost(int64, repeated, tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    data_type: i32,
    #[prost(float, repeated, tag = 4)]
    float_data: Vec<f32>,
    #[prost(int64, repeated, tag = 7)]
    int64_data: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "bytes", tag = 9)]
    raw_data: Bytes,
}

impl TensorProto {
    /// Returns the values if they are float32 and stored inline.
    pub fn to_f32_vec(&self) -> Option<Vec<f32>> {
        let values = [bytemuck::pod_collect_to_vec(&self.raw_data), self.float_data.clone()].concat();
        (self.data_type == FLOAT32 && values.len() as i64 == self.shape.iter().product::<i64>()).then_some(values)
    }

    /// Copies an inline float32 or int64 constant to a CPU tensor.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let values = match (self.data_type, self.to_f32_vec()) {
            (_, Some(values)) => Tensor::f_from_slice(&values)?,
            (INT64, _) => {
                Tensor::f_from_slice(&[bytemuck::pod_collect_to_vec(&self.raw_data), self.int64_data.clone()].concat())?
            }
            (data_type, _) => bail!("constant {} is external or has unsupported data type {data_type}", self.name),
        };
        Ok(values.f_view(&self.shape[..])?)
    }
}

#[derive(Message)]
struct MetadataEntryProto {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
}

/// Returns the value of `key` in the metadata of an encoded `model`.
pub fn read_metadata(model: Bytes, key: &str) -> Result<Option<String>> {
    let entries = decode_all::<MetadataEntryProto>(&ModelProto::decode(model)?.metadata)?;
    Ok(entries.into_iter().find(|entry| entry.key == key).map(|entry| entry.value))
}

/// Decodes each of `messages`.
pub fn decode_all<T: Message + Default>(messages: &[Bytes]) -> Result<Vec<T>> {
    messages.iter().map(|message| T::decode(message.clone()).context("the graph is malformed")).collect()
}
