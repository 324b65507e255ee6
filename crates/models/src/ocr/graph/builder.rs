//! Maps each supported ONNX operator, including ONNX Runtime's fused ones, to tch.
//!
//! Feature maps keep the placement's precision. Reshaping one converts it to float32, so the attention layers and the
//! classifier cannot overflow. Shapes are int64 tensors on the host, so reading them does not synchronize the device.

use anyhow::{Result, bail, ensure};
use tch::{Kind, TchError, Tensor};

use super::convolution::{
    build_average_pool, build_convolution, build_max_pool, build_transposed_convolution, build_upsampling,
};
use super::operator::{GraphOperator, NodeContext, box_operator};

/// Returns an error if the operator or one of its attributes is not supported.
pub fn build_operator(context: &NodeContext) -> Result<GraphOperator> {
    let (input_count, alpha) = (context.node.inputs.len(), context.get_float("alpha", 1.0));
    Ok(match context.node.operator.as_str() {
        "Conv" | "FusedConv" => build_convolution(context)?,
        "ConvTranspose" => build_transposed_convolution(context)?,
        "MaxPool" => build_max_pool(context)?,
        "AveragePool" => build_average_pool(context)?,
        "Resize" => build_upsampling(context)?,
        "GlobalAveragePool" => box_operator(1, |inputs, mask| mask.compute_spatial_mean(inputs[0])),
        "ReduceMean" => match (&context.get_axes()?[..], context.get_integer("keepdims", 1)) {
            ([2, 3], 1) => box_operator(1, |inputs, mask| mask.compute_spatial_mean(inputs[0])),
            (&[axis @ (1 | -1)], 1) => build_unary(move |x| x.f_mean_dim(axis, true, None)),
            (axes, keepdims) => bail!("axes {axes:?} with keepdims {keepdims} are not supported"),
        },

        "Add" => build_binary(Tensor::f_add),
        "Sub" => build_binary(Tensor::f_sub),
        "Mul" => build_binary(Tensor::f_mul),
        "Div" => build_binary(Tensor::f_div),
        "Relu" => build_unary(Tensor::f_relu),
        "Sigmoid" => build_unary(Tensor::f_sigmoid),
        "HardSwish" => build_unary(Tensor::f_hardswish),
        "Gelu" => build_unary(|x| x.f_gelu("none")),
        "QuickGelu" if alpha == 1.0 => build_unary(Tensor::f_silu),

        "MatMul" | "FusedMatMul" => build_matrix_product(context)?,
        "LayerNormalization" | "SkipLayerNormalization" | "SimplifiedLayerNormalization" => build_layer_norm(context)?,
        "Softmax" => {
            let axis = context.get_integer("axis", -1);
            box_operator(1, move |inputs, mask| {
                Ok(match inputs[0].dim() {
                    4 => mask.mask_attention_scores(inputs[0])?.f_softmax(axis, Kind::Float)?,
                    _ => inputs[0].f_softmax(axis, Kind::Float)?,
                })
            })
        }

        "Concat" => {
            let axis = context.get_integer("axis", 0);
            box_operator(input_count, move |inputs, _| Ok(Tensor::f_cat(inputs, axis)?))
        }
        "Shape" if context.node.attributes.is_empty() => build_unary(|x| Tensor::f_from_slice(&x.size())),
        "Reshape" => box_operator(2, |inputs, _| {
            let (input_shape, shape) = (inputs[0].size(), Vec::<i64>::try_from(inputs[1])?);
            let resolve_size =
                |(axis, size)| if size == 0 { input_shape.get(axis).copied().unwrap_or(0) } else { size };
            Ok(widen_to_float32(inputs[0])?
                .f_reshape(Vec::from_iter(shape.into_iter().enumerate().map(resolve_size)))?)
        }),
        "Transpose" => {
            let permutation = context.node.get_attribute("perm").integers;
            build_unary(move |x| widen_to_float32(x)?.f_permute(&permutation[..]))
        }
        "Squeeze" => {
            let axis = get_single_value(&context.get_axes()?)?;
            build_unary(move |x| widen_to_float32(x)?.f_squeeze_dim(axis))
        }
        "Unsqueeze" => {
            let axis = get_single_value(&context.get_axes()?)?;
            build_unary(move |x| x.f_unsqueeze(axis))
        }
        "Slice" => {
            let get_argument = |index, default| match index < input_count {
                true => get_single_value(&Vec::try_from(context.get_constant(index)?)?),
                false => Ok(default),
            };
            let (start, end) = (get_argument(1, 0)?, get_argument(2, i64::MAX)?);
            let (axis, step) = (get_argument(3, 0)?, get_argument(4, 1)?);
            build_unary(move |x| x.f_slice(axis, start, end, step))
        }
        _ => bail!("the operator is not supported"),
    })
}

fn build_unary(function: impl Fn(&Tensor) -> Result<Tensor, TchError> + Send + 'static) -> GraphOperator {
    box_operator(1, move |inputs, _| Ok(function(inputs[0])?))
}

fn build_binary(function: fn(&Tensor, &Tensor) -> Result<Tensor, TchError>) -> GraphOperator {
    box_operator(2, move |inputs, _| Ok(function(inputs[0], inputs[1])?))
}

fn get_single_value(values: &[i64]) -> Result<i64> {
    let [value] = values else { bail!("expected one axis, got {values:?}") };
    Ok(*value)
}

fn widen_to_float32(x: &Tensor) -> Result<Tensor, TchError> {
    if x.kind() == Kind::Half { x.f_to_kind(Kind::Float) } else { Ok(x.shallow_clone()) }
}

fn build_matrix_product(context: &NodeContext) -> Result<GraphOperator> {
    let is_set = |name| context.get_integer(name, 0) != 0;
    ensure!(!is_set("transBatchA") && !is_set("transBatchB"), "transposed batch dimensions are not supported");
    let (is_transposed, alpha) = (["transA", "transB"].map(is_set), context.get_float("alpha", 1.0));
    Ok(box_operator(2, move |inputs, _| {
        let get_operand = |index: usize| match is_transposed[index] {
            true => widen_to_float32(inputs[index])?.f_transpose(-1, -2)?.f_contiguous(),
            false => widen_to_float32(inputs[index]),
        };
        let product = get_operand(0)?.f_matmul(&get_operand(1)?)?;
        Ok(if alpha == 1.0 { product } else { product.f_mul_scalar(alpha)? })
    }))
}

fn build_layer_norm(context: &NodeContext) -> Result<GraphOperator> {
    ensure!(context.get_integer("axis", -1) == -1, "only the last axis can be normalized");
    let (epsilon, input_count) = (context.get_float("epsilon", 1e-5), context.node.inputs.len());
    let normalize = move |x: &Tensor, weight: &Tensor, bias: Option<&Tensor>| {
        Ok(widen_to_float32(x)?.f_layer_norm(weight.size(), Some(weight), bias, epsilon, false)?)
    };
    Ok(match (context.node.operator.as_str(), input_count) {
        ("LayerNormalization", 2..=3) => {
            box_operator(input_count, move |inputs, _| normalize(inputs[0], inputs[1], inputs.get(2).copied()))
        }
        // The inputs are the value, the residual, the weight, the bias, and a bias that is added before normalizing.
        ("SkipLayerNormalization", 3..=5) => box_operator(input_count, move |inputs, _| {
            let sum = inputs.get(4).into_iter().try_fold(inputs[0].f_add(inputs[1])?, |sum, bias| sum.f_add(bias))?;
            normalize(&sum, inputs[2], inputs.get(3).copied())
        }),
        ("SimplifiedLayerNormalization", 2) => box_operator(2, move |inputs, _| {
            let x = widen_to_float32(inputs[0])?;
            let inverse_rms = x.f_mul(&x)?.f_mean_dim(-1, true, None)?.f_add_scalar(epsilon)?.f_rsqrt()?;
            Ok(x.f_mul(&inverse_rms)?.f_mul(inputs[1])?)
        }),
        _ => bail!("{input_count} inputs are not supported"),
    })
}
