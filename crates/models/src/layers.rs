//! Linear layers, layer normalization and attention. The placement selects libtorch or a CPU kernel for each.

use adscope_kernels::{
    Convolution, ConvolutionGeometry, Epilogue, FusedLayerNorm, HEAD_WIDTH, Int8Linear, Int8Rows, PackedKeys,
};
use anyhow::Result;
use tch::kind::Element;
use tch::{Device, Kind, Tensor};

use super::device::Precision;
use super::transfer::upload;
use super::weights::WeightScope;

/// Borrows the elements of a contiguous CPU tensor of type `T`. Panics for any other tensor.
pub fn as_slice<T: Element>(tensor: &Tensor) -> &[T] {
    assert!(tensor.kind() == T::KIND && tensor.device() == Device::Cpu && tensor.is_contiguous());
    // SAFETY: the layout was just checked, and the borrow keeps the storage alive.
    unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), tensor.numel()) }
}

/// [`as_slice`] for float32.
pub fn as_f32_slice(tensor: &Tensor) -> &[f32] {
    as_slice(tensor)
}

/// Concatenates `parts` on `device` in one asynchronous upload, zero-padding each to `min_length` elements.
///
/// Panics if memory cannot be allocated, as tch's operators do.
pub fn concat_on_device<T: Element + Copy>(parts: &[&[T]], min_length: usize, device: Device) -> Tensor {
    let element_count = parts.iter().map(|part| part.len().max(min_length)).sum();
    let tensor = upload(element_count, device, |mut remaining: &mut [T]| {
        for part in parts {
            let destination = remaining.split_off_mut(..part.len().max(min_length)).expect("the lengths were summed");
            destination[..part.len()].copy_from_slice(part);
            destination[part.len()..].fill(T::ZERO);
        }
    });
    tensor.unwrap_or_else(|error| panic!("{error:#}"))
}

/// Allocates an uninitialized float32 CPU tensor of `shape`. `fill` must write every element.
pub fn build_tensor(shape: &[i64], fill: impl FnOnce(&mut [f32])) -> Tensor {
    let tensor = Tensor::empty(shape, (Kind::Float, Device::Cpu));
    // SAFETY: the tensor is new, contiguous and not yet shared.
    fill(unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), tensor.numel()) });
    tensor
}

/// The GELU variant that a model was trained with. The difference is below the int8 quantization error.
#[derive(Clone, Copy, Debug)]
pub enum Gelu {
    /// Uses the error function.
    Exact,
    /// Uses the tanh approximation.
    Tanh,
}

/// `x * weight' + bias`.
pub enum Linear {
    /// The weight and bias, for libtorch.
    Torch(Tensor, Option<Tensor>),
    /// Weights packed for the int8 kernel.
    Int8(Int8Linear),
    /// Weights packed for the int16 kernel.
    Int16(Convolution),
}

/// The result of [`Linear::prepare_input`], reusable by any layer of the same variant and input width.
pub struct LinearInput {
    /// The original input if `quantized` is set, otherwise the normalized input.
    tensor: Tensor,
    quantized: Option<Int8Rows>,
}

impl Linear {
    /// Loads `weight` and `bias`.
    pub fn load(scope: &WeightScope, input_width: i64, output_width: i64) -> Result<Self> {
        Self::load_with_bias(scope, &[output_width, input_width], Some(scope.load_tensor("bias", &[output_width])?))
    }

    /// Loads `weight`. All dimensions of `shape` after the first are flattened into the input width.
    pub fn load_with_bias(scope: &WeightScope, shape: &[i64], bias: Option<Tensor>) -> Result<Self> {
        let input_width = shape[1..].iter().product::<i64>() as usize;
        Self::load_packed(scope, shape, bias, |weight, bias| Int8Linear::new(weight, bias, input_width).map(Self::Int8))
    }

    /// Like [`Linear::load_with_bias`], but never int8: raw pixels and audio have small signals on large offsets.
    pub fn load_high_precision(scope: &WeightScope, shape: &[i64], bias: Tensor) -> Result<Self> {
        Self::load_packed(scope, shape, Some(bias), |weight, bias| {
            Convolution::new_dense(ConvolutionGeometry::POINTWISE, weight, bias?).map(Self::Int16)
        })
    }

    fn load_packed(
        scope: &WeightScope,
        shape: &[i64],
        bias: Option<Tensor>,
        pack: impl Fn(&[f32], Option<&[f32]>) -> Option<Self>,
    ) -> Result<Self> {
        let pack_tensor =
            |weight: &Tensor| pack(as_f32_slice(&weight.to_kind(Kind::Float)), bias.as_ref().map(as_f32_slice));
        if scope.placement.precision == Precision::Int8
            && let Some(packed) = scope.map_tensor("weight", shape, pack_tensor)?
        {
            return Ok(packed);
        }
        Ok(Self::Torch(scope.load_tensor("weight", shape)?.flatten(1, -1), bias))
    }

    /// Applies `norm`, if given, and quantizes `x` for an int8 layer.
    pub fn prepare_input(&self, x: &Tensor, norm: Option<&LayerNormalization>) -> LinearInput {
        let Self::Int8(packed) = self else {
            return LinearInput {
                tensor: norm.map_or_else(|| x.shallow_clone(), |norm| norm.forward(x)),
                quantized: None,
            };
        };
        let norm = norm.map(|layer| FusedLayerNorm {
            weight: as_f32_slice(&layer.weight),
            bias: as_f32_slice(&layer.bias),
            epsilon: layer.epsilon as f32,
        });
        LinearInput {
            tensor: x.shallow_clone(),
            quantized: Some(packed.quantize_rows(as_f32_slice(&x.contiguous()), norm)),
        }
    }

    /// Applies the layer to `x`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_prepared(&self.prepare_input(x, None))
    }

    /// Applies the layer to a prepared `input`.
    pub fn forward_prepared(&self, input: &LinearInput) -> Tensor {
        self.forward_with_epilogue(input, Epilogue::Identity)
    }

    /// Applies the layer, then GELU.
    pub fn forward_gelu(&self, input: &LinearInput, variant: Gelu) -> Tensor {
        match (self, variant) {
            (Self::Torch(..), Gelu::Exact) => self.forward_prepared(input).gelu("none"),
            (Self::Torch(..), Gelu::Tanh) => self.forward_prepared(input).gelu("tanh"),
            _ => self.forward_with_epilogue(input, Epilogue::Gelu),
        }
    }

    /// Applies the layer and dropout, then adds `residual`.
    pub fn forward_residual(&self, residual: &Tensor, x: &Tensor, dropout: f64) -> Tensor {
        match self {
            Self::Torch(..) => self.forward(x).dropout(dropout, dropout > 0.0) + residual,
            _ => self.forward_with_epilogue(
                &self.prepare_input(x, None),
                Epilogue::AddResidual(as_f32_slice(&residual.contiguous())),
            ),
        }
    }

    /// The `Torch` variant ignores `epilogue`.
    fn forward_with_epilogue(&self, LinearInput { tensor: x, quantized }: &LinearInput, epilogue: Epilogue) -> Tensor {
        let get_output_shape = |output_width: usize| [&x.size()[..x.dim() - 1], &[output_width as i64]].concat();
        match self {
            Self::Torch(weight, bias) => x.linear(weight, bias.as_ref()),
            Self::Int8(packed) => build_tensor(&get_output_shape(packed.output_count()), |y| {
                packed.forward(quantized.as_ref().expect("the input of an int8 layer must be quantized"), epilogue, y);
            }),
            Self::Int16(packed) => {
                // Each sequence is passed as a one-row feature map, so it gets its own quantization scale.
                let (length, output_width) = (x.size()[1] as usize, packed.compute_output_shape([1, 1])[2]);
                build_tensor(&get_output_shape(output_width), |y| {
                    for (x, y) in x.contiguous().unbind(0).iter().zip(y.chunks_mut(length * output_width)) {
                        packed.forward(as_f32_slice(x), [1, length], epilogue, y);
                    }
                })
            }
        }
    }
}

/// Layer normalisation over the last dimension.
pub struct LayerNormalization {
    weight: Tensor,
    bias: Tensor,
    epsilon: f64,
}

impl LayerNormalization {
    /// Loads `weight` and `bias`.
    pub fn load(scope: &WeightScope, width: i64, epsilon: f64) -> Result<Self> {
        Ok(Self { weight: scope.load_tensor("weight", &[width])?, bias: scope.load_tensor("bias", &[width])?, epsilon })
    }

    /// Normalizes `x`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        x.layer_norm(self.weight.size(), Some(&self.weight), Some(&self.bias), self.epsilon, false)
    }
}

/// Keys and values that queries attend to.
pub enum KeyValues {
    /// For libtorch, each `[batch, head_count, length, head_width]`.
    Torch(Tensor, Tensor),
    /// For the bf16 kernel, one for each sequence of the batch.
    Packed(Vec<PackedKeys>),
}

/// Masking and dropout for attention.
#[derive(Clone, Copy, Default)]
pub struct AttentionOptions<'a> {
    /// True where a key may be attended to; broadcast to `[batch, head_count, query_count, key_count]`.
    pub mask: Option<&'a Tensor>,
    /// Whether a query attends only to keys up to its own position.
    pub is_causal: bool,
    /// The dropout probability for attention weights and sublayer outputs; 0 for inference.
    pub dropout: f64,
}

/// Reshapes `[batch, length, width]` to `[batch, head_count, length, head_width]`.
pub fn split_heads(x: &Tensor, head_count: i64) -> Tensor {
    x.unflatten(2, [head_count, -1]).transpose(1, 2)
}

impl KeyValues {
    /// Takes `[batch, length, width]` tensors. `pack` selects the bf16 kernel where possible; it supports no mask.
    pub fn new(keys: &Tensor, values: &Tensor, head_count: i64, pack: bool) -> Self {
        let pack_sequence = |index| {
            PackedKeys::new(as_f32_slice(&keys.get(index)), as_f32_slice(&values.get(index)), head_count as usize)
        };
        let can_pack = pack && keys.size()[2] == head_count * HEAD_WIDTH as i64;
        match can_pack.then(|| (0..keys.size()[0]).map(pack_sequence).collect()).flatten() {
            Some(packed) => Self::Packed(packed),
            None => Self::Torch(split_heads(keys, head_count), split_heads(values, head_count)),
        }
    }

    /// Computes attention for `[batch, length, width]` queries. The output has the same shape.
    pub fn attend(&self, queries: &Tensor, options: AttentionOptions) -> Tensor {
        match self {
            Self::Torch(keys, values) => {
                let AttentionOptions { mask, is_causal: causal, dropout } = options;
                let queries = split_heads(queries, keys.size()[1]);
                let attended =
                    Tensor::scaled_dot_product_attention(&queries, keys, values, mask, dropout, causal, None, false);
                attended.transpose(1, 2).flatten(2, 3)
            }
            Self::Packed(sequences) => build_tensor(&queries.size(), |output| {
                let sequence_size = output.len() / sequences.len();
                for ((keys, queries), output) in sequences
                    .iter()
                    .zip(as_f32_slice(queries).chunks(sequence_size))
                    .zip(output.chunks_mut(sequence_size))
                {
                    keys.compute_attention(queries, output);
                }
            }),
        }
    }
}
