//! Convolutions and pooling on padded `[batch, channels, height, width]` tensors.
//!
//! None of them calls cuDNN, which plans each new input shape for far longer than it takes to run. A dense convolution
//! is a matrix product, and a depthwise one uses libtorch's own kernel.

use adscope_kernels::ConvolutionGeometry;
use anyhow::{Context, Result, bail, ensure};
use tch::{Kind, Tensor};

use super::operator::{GraphOperator, NodeContext, box_operator};
use crate::ocr::split::parse_window;

/// The geometry of a sliding window, each pair as height and width.
#[derive(Clone, Copy)]
struct SlidingWindow {
    size: [i64; 2],
    stride: [i64; 2],
    padding_before: [i64; 2],
    padding_after: [i64; 2],
}

impl SlidingWindow {
    fn parse(context: &NodeContext) -> Result<Self> {
        let ConvolutionGeometry { kernel_size, stride, padding_before, padding_after } =
            parse_window(context.node).context("its dilation or padding mode is not supported")?;
        ensure!(context.get_integer("ceil_mode", 0) == 0, "ceil_mode is not supported");
        let [size, stride, padding_before, padding_after] =
            [kernel_size, stride, padding_before, padding_after].map(|pair| pair.map(|value| value as i64));
        Ok(Self { size, stride, padding_before, padding_after })
    }

    fn has_padding(&self) -> bool {
        self.padding_before != [0, 0] || self.padding_after != [0, 0]
    }

    fn pad_maps(&self, maps: Tensor, value: f64) -> Result<Tensor> {
        let ([top, left], [bottom, right]) = (self.padding_before, self.padding_after);
        Ok(if self.has_padding() { maps.f_pad([left, right, top, bottom], "constant", value)? } else { maps })
    }
}

/// A linear layer on the channels at each position.
struct ChannelProjection {
    /// `[1, output channels, input channels]`.
    weight: Tensor,
    /// `[output channels, 1]`.
    bias: Option<Tensor>,
}

impl ChannelProjection {
    fn new(context: &NodeContext, weight: &Tensor, bias: Option<Tensor>) -> Result<Self> {
        let bias = bias.map(|bias| context.upload_weight(&bias.f_unsqueeze(1)?)).transpose()?;
        Ok(Self { weight: context.upload_weight(&weight.f_unsqueeze(0)?)?, bias })
    }

    /// Takes `[batch, ..., height, width]`, whose middle dimensions are the input channels.
    fn forward(&self, maps: &Tensor) -> Result<Tensor> {
        let [batch_size, .., height, width] = maps.size()[..] else { bail!("expected feature maps, got {maps:?}") };
        let columns = maps.f_contiguous()?.f_view([batch_size, -1, height * width])?.f_to_kind(self.weight.kind())?;
        let weight = self.weight.f_expand([batch_size, -1, -1], false)?;
        let product = match &self.bias {
            Some(bias) => bias.f_baddbmm(&weight, &columns, 1, 1)?,
            None => weight.f_bmm(&columns)?,
        };
        Ok(product.f_view([batch_size, -1, height, width])?)
    }
}

/// Builds `Conv`, or ONNX Runtime's `FusedConv`.
pub fn build_convolution(context: &NodeContext) -> Result<GraphOperator> {
    let (window, mut weight) = (SlidingWindow::parse(context)?, context.get_constant(1)?);
    let (output_channel_count, group_channel_count, _, _) = weight.size4()?;
    let mut bias = match context.node.inputs.len() {
        2 => None,
        3 => Some(context.get_constant(2)?),
        input_count => bail!("{input_count} inputs are not supported"),
    };
    let activation = context.node.get_attribute("activation").text;
    let activate: fn(Tensor) -> _ = match (&activation[..], &context.node.get_attribute("activation_params").floats[..])
    {
        (b"", _) => Ok,
        (b"Relu", _) => |mut maps| maps.f_relu_(),
        (b"HardSigmoid", &[slope, offset]) => {
            let unscaled_bias = bias.unwrap_or_else(|| Tensor::zeros([output_channel_count], tch::kind::FLOAT_CPU));
            (weight, bias) = (weight * f64::from(slope), Some(unscaled_bias * f64::from(slope) + f64::from(offset)));
            |mut maps| maps.f_clamp_(0.0, 1.0)
        }
        _ => bail!("activation {} is not supported", String::from_utf8_lossy(&activation)),
    };

    let group_count = context.get_integer("group", 1);
    if group_count == 1 {
        let projection = ChannelProjection::new(context, &weight.f_flatten(1, 3)?, bias)?;
        return Ok(box_operator(1, move |inputs, mask| {
            let SlidingWindow { size, stride, .. } = window;
            let maps = if (size, stride, window.has_padding()) == ([1, 1], [1, 1], false) {
                inputs[0].shallow_clone()
            } else {
                let padded = window.pad_maps(mask.fill_padding(inputs[0], 0.0)?, 0.0)?;
                let patches = padded.f_unfold(2, size[0], stride[0])?.f_unfold(3, size[1], stride[1])?;
                patches.f_permute([0, 1, 4, 5, 2, 3])?
            };
            Ok(activate(projection.forward(&maps)?)?)
        }));
    }
    ensure!(
        (group_count, group_channel_count) == (output_channel_count, 1)
            && window.padding_before == window.padding_after,
        "a grouped convolution must be depthwise and have symmetric padding"
    );
    let (weight, bias) = (context.upload_weight(&weight)?, bias.map(|bias| context.upload_weight(&bias)).transpose()?);
    Ok(box_operator(1, move |inputs, mask| {
        let maps = mask.fill_padding(inputs[0], 0.0)?.f_to_kind(weight.kind())?.f_contiguous()?;
        let (dilation, is_transposed, output_padding) = ([1, 1], false, [0, 0]);
        let (benchmark, deterministic, use_cudnn, allow_tf32) = (false, false, false, false);
        Ok(activate(maps.f_internal_convolution(
            &weight,
            bias.as_ref(),
            window.stride,
            window.padding_before,
            dilation,
            is_transposed,
            output_padding,
            group_count,
            benchmark,
            deterministic,
            use_cudnn,
            allow_tf32,
        )?)?)
    }))
}

/// Builds a `ConvTranspose` whose windows do not overlap, as a projection followed by a pixel shuffle.
pub fn build_transposed_convolution(context: &NodeContext) -> Result<GraphOperator> {
    let (window, weight) = (SlidingWindow::parse(context)?, context.get_constant(1)?);
    let scale = window.size[0];
    let has_output_padding = context.node.get_attribute("output_padding").integers.iter().any(|size| *size != 0);
    ensure!(
        [window.size, window.stride] == [[scale; 2]; 2]
            && !(window.has_padding() || has_output_padding)
            && context.get_integer("group", 1) == 1,
        "its kernel must be square and equal to its stride, without padding or groups"
    );
    let repeat_bias = || anyhow::Ok(context.get_constant(2)?.f_unsqueeze(1)?.f_repeat([1, scale * scale])?.f_view(-1)?);
    let bias = (context.node.inputs.len() > 2).then(repeat_bias).transpose()?;
    let projection = ChannelProjection::new(context, &weight.f_flatten(1, 3)?.f_transpose(0, 1)?, bias)?;
    Ok(box_operator(1, move |inputs, _| Ok(projection.forward(inputs[0])?.f_pixel_shuffle(scale)?)))
}

/// Builds `MaxPool`.
pub fn build_max_pool(context: &NodeContext) -> Result<GraphOperator> {
    let window = SlidingWindow::parse(context)?;
    Ok(box_operator(1, move |inputs, mask| {
        let padded = window.pad_maps(mask.fill_padding(inputs[0], f64::NEG_INFINITY)?, f64::NEG_INFINITY)?;
        Ok(padded.f_max_pool2d(window.size, window.stride, [0, 0], [1, 1], false)?)
    }))
}

/// Builds an `AveragePool` whose windows do not overlap.
pub fn build_average_pool(context: &NodeContext) -> Result<GraphOperator> {
    let window = SlidingWindow::parse(context)?;
    ensure!(window.size == window.stride && !window.has_padding(), "its kernel must equal its stride, without padding");
    Ok(box_operator(1, move |inputs, mask| {
        Ok(mask.fill_padding(inputs[0], 0.0)?.f_avg_pool2d(window.size, window.stride, [0, 0], false, true, None)?)
    }))
}

/// Builds a `Resize` that repeats each pixel a whole number of times.
pub fn build_upsampling(context: &NodeContext) -> Result<GraphOperator> {
    let has_text = |name, text: &[u8]| context.node.get_attribute(name).text == text;
    let scales = Vec::<f64>::try_from(context.get_constant(2)?.f_to_kind(Kind::Double)?)?;
    let [1.0, 1.0, y_scale, x_scale] = scales[..] else { bail!("scales {scales:?} are not supported") };
    ensure!(
        has_text("mode", b"nearest")
            && has_text("nearest_mode", b"floor")
            && has_text("coordinate_transformation_mode", b"asymmetric")
            && y_scale.fract() + x_scale.fract() == 0.0,
        "only nearest-neighbor upsampling by whole factors is supported"
    );
    Ok(box_operator(1, move |inputs, _| {
        let (_, _, height, width) = inputs[0].size4()?;
        Ok(inputs[0].f_upsample_nearest2d([height * y_scale as i64, width * x_scale as i64], None, None)?)
    }))
}
