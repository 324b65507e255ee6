//! A 2D or 3D convolution fused with its batch normalization.
//!
//! Fine-tuning keeps the pretrained running statistics, so an output never depends on the rest of its batch.

use anyhow::{Result, ensure};
use tch::{Kind, Tensor};

use crate::structuring::parameters::ParameterLoader;

/// Differences between the PyTorch and TensorFlow exports of one architecture.
#[derive(Clone, Copy)]
pub struct ConvStyle {
    pub epsilon: f64,
    /// Whether to use TensorFlow's `SAME` padding, which puts the odd pixel at the bottom and right.
    pub uses_same_padding: bool,
}

impl ConvStyle {
    pub const PYTORCH: Self = Self { epsilon: 1e-5, uses_same_padding: false };
    pub const TENSORFLOW: Self = Self { epsilon: 1e-3, uses_same_padding: true };
}

struct BatchNorm {
    gain: Tensor,
    mean: Tensor,
    variance: Tensor,
}

pub struct FusedConv {
    weight: Tensor,
    bias: Tensor,
    /// `None` once folded. In training it is folded on each call, so that its variables receive gradients.
    batch_norm: Option<BatchNorm>,
    stride: Vec<i64>,
    style: ConvStyle,
}

impl FusedConv {
    /// Loads the convolution `name` and the batch norm `norm_name`. Without a batch norm, the convolution has a bias.
    pub fn load(
        parameters: &mut ParameterLoader,
        name: &str,
        norm_name: Option<&str>,
        stride: &[i64],
        style: ConvStyle,
    ) -> Result<Self> {
        let weight = parameters.take_weight(&format!("{name}.weight"))?;
        ensure!(
            weight.dim() == stride.len() + 2,
            "`{name}` has shape {:?}, expected {} dimensions",
            weight.size(),
            stride.len() + 2
        );
        let bias = parameters.take_weight(&format!("{}.bias", norm_name.unwrap_or(name)))?;
        let norm = norm_name.map(|norm| {
            anyhow::Ok(BatchNorm {
                gain: parameters.take_weight(&format!("{norm}.weight"))?,
                mean: parameters.take_buffer(&format!("{norm}.running_mean"))?,
                variance: parameters.take_buffer(&format!("{norm}.running_var"))?,
            })
        });
        let mut conv = Self { weight, bias, batch_norm: norm.transpose()?, stride: stride.to_vec(), style };
        if !parameters.is_training() {
            let (weight, bias) = conv.fold_batch_norm(parameters.precision())?;
            (conv.weight, conv.bias, conv.batch_norm) = (weight.movedim(1, -1).contiguous().movedim(-1, 1), bias, None);
        }
        Ok(conv)
    }

    pub fn output_channel_count(&self) -> i64 {
        self.weight.size()[0]
    }

    fn fold_batch_norm(&self, kind: Kind) -> Result<(Tensor, Tensor)> {
        let Some(BatchNorm { gain, mean, variance }) = &self.batch_norm else {
            return Ok((self.weight.to_kind(kind), self.bias.to_kind(kind)));
        };
        let scale = gain.f_mul(&(variance + self.style.epsilon).rsqrt())?;
        let weight = self.weight.transpose(0, -1).f_mul(&scale)?.transpose(0, -1);
        Ok((weight.to_kind(kind), self.bias.f_sub(&mean.f_mul(&scale)?)?.to_kind(kind)))
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (weight, bias) = self.fold_batch_norm(input.kind())?;
        let (kernel_shape, input_shape) = (weight.size(), input.size());
        let mut padding: Vec<i64> = kernel_shape[2..].iter().map(|kernel| kernel / 2).collect();
        let mut input = input.shallow_clone();
        if self.style.uses_same_padding && self.stride[0] > 1 {
            let stride = self.stride[0];
            let [row_padding, column_padding] = [2, 3].map(|axis| {
                ((input_shape[axis] - 1) / stride * stride + kernel_shape[axis] - input_shape[axis]).max(0)
            });
            input = input.constant_pad_nd([
                column_padding / 2,
                column_padding - column_padding / 2,
                row_padding / 2,
                row_padding - row_padding / 2,
            ]);
            padding.fill(0);
        }
        let (dilation, output_padding) = (vec![1; padding.len()], vec![0; padding.len()]);
        Ok(input.f_convolution(
            &weight,
            Some(bias),
            &self.stride,
            padding,
            dilation,
            false,
            output_padding,
            input_shape[1] / kernel_shape[1],
        )?)
    }
}

/// Convolutions separated by ReLU, with a skip connection.
pub struct ResidualBlock {
    pub convs: Vec<FusedConv>,
    pub shortcut: Option<FusedConv>,
}

impl ResidualBlock {
    pub fn forward(&self, input: Tensor) -> Result<Tensor> {
        let mut output = self.convs[0].forward(&input)?;
        for conv in &self.convs[1..] {
            output = conv.forward(&output.relu_())?;
        }
        let identity = match &self.shortcut {
            Some(shortcut) => shortcut.forward(&input)?,
            None => input,
        };
        Ok(output.f_add_(&identity)?.relu_())
    }

    pub fn output_channel_count(&self) -> i64 {
        self.convs[self.convs.len() - 1].output_channel_count()
    }
}
