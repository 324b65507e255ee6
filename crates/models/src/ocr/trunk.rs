//! Runs a model's leading convolutional layers on adscope's CPU kernels.
//!
//! They account for nearly all of its work. ONNX Runtime uses float32 and reorders memory around each activation.

use adscope_kernels::{Convolution, Epilogue};
use anyhow::Result;
use tch::{Kind, Tensor};

use crate::layers::{as_f32_slice, build_tensor};

/// The operation fused after a convolution.
#[derive(Clone, Copy, PartialEq)]
pub enum TrunkEpilogue {
    Identity,
    Relu,
    Gelu,
    /// `slope * x + offset`, clamped to 0..=1.
    HardSigmoid {
        slope: f64,
        offset: f64,
    },
    /// Adds the step's second input.
    Add,
}

pub enum TrunkOperation {
    Convolve(Convolution, TrunkEpilogue),
    Gelu,
    /// Global average pooling.
    Mean,
    Add,
    Multiply,
    /// `x + x * y`.
    MultiplyAdd,
    /// Concatenation along the channel axis.
    Concat,
    /// Nearest-neighbor upsampling by these vertical and horizontal factors.
    Upsample([i64; 2]),
    /// 2x2 max pooling with stride 1, padded at the bottom and right.
    MaxPool,
}

/// `inputs` are value indices: value 0 is the image, and step `n` produces value `n + 1`.
pub struct TrunkStep {
    pub operation: TrunkOperation,
    pub inputs: Vec<usize>,
}

/// A sequence of steps on `[rows, columns, channels]` feature maps. The last step produces the output.
pub struct Trunk(Vec<TrunkStep>);

impl Trunk {
    /// Fuses each step into its predecessor where possible, which saves a pass over memory.
    pub fn fuse_steps(steps: Vec<TrunkStep>) -> Self {
        let consumed_values: Vec<_> = steps.iter().flat_map(|step| step.inputs.clone()).collect();
        let (mut fused, mut renumbered) = (Vec::<TrunkStep>::new(), vec![0]);
        for (previous, mut step) in steps.into_iter().enumerate() {
            let is_only_consumer = step.inputs.contains(&previous)
                && consumed_values.iter().filter(|index| **index == previous).count() == 1;
            step.inputs.iter_mut().for_each(|input| *input = renumbered[*input]);
            let other = step.inputs.iter().copied().find(|input| *input != fused.len());
            match (fused.last_mut().filter(|_| is_only_consumer), &step.operation) {
                (
                    Some(TrunkStep {
                        operation: TrunkOperation::Convolve(_, epilogue @ TrunkEpilogue::Identity), ..
                    }),
                    TrunkOperation::Gelu,
                ) => {
                    *epilogue = TrunkEpilogue::Gelu;
                }
                (
                    Some(TrunkStep {
                        operation: TrunkOperation::Convolve(_, epilogue @ TrunkEpilogue::Identity),
                        inputs,
                    }),
                    TrunkOperation::Add,
                ) => {
                    *epilogue = TrunkEpilogue::Add;
                    inputs.extend(other);
                }
                (Some(TrunkStep { operation: operation @ TrunkOperation::Multiply, inputs }), TrunkOperation::Add)
                    if other == Some(inputs[0]) =>
                {
                    *operation = TrunkOperation::MultiplyAdd;
                }
                _ => fused.push(step),
            }
            renumbered.push(fused.len());
        }
        Self(fused)
    }

    /// The number of steps after fusion.
    pub fn layer_count(&self) -> usize {
        self.0.len()
    }

    pub fn forward(&self, image: Tensor) -> Result<Tensor> {
        let mut values = vec![image];
        for (index, TrunkStep { operation, inputs }) in self.0.iter().enumerate() {
            let result = operation.forward(&inputs.iter().map(|&input| &values[input]).collect::<Vec<_>>())?;
            // Freeing inputs immediately lets the allocator reuse memory that is still in the CPU cache.
            for &input in
                inputs.iter().filter(|input| self.0[index + 1..].iter().all(|step| !step.inputs.contains(input)))
            {
                values[input] = Tensor::new();
            }
            values.push(result);
        }
        Ok(values.swap_remove(self.0.len()))
    }
}

impl TrunkOperation {
    fn forward(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let (x, (row_count, column_count, channel_count)) = (inputs[0], inputs[0].size3()?);
        Ok(match self {
            Self::Convolve(layer, epilogue) => {
                let size = [row_count as usize, column_count as usize];
                let shape = layer.compute_output_shape(size).map(|length| length as i64);
                let convolve = |kernel_epilogue| {
                    build_tensor(&shape, |y| layer.forward(as_f32_slice(x), size, kernel_epilogue, y))
                };
                match *epilogue {
                    TrunkEpilogue::Identity => convolve(Epilogue::Identity),
                    TrunkEpilogue::Relu => convolve(Epilogue::Relu),
                    TrunkEpilogue::Gelu => convolve(Epilogue::Gelu),
                    TrunkEpilogue::HardSigmoid { slope, offset } => {
                        (convolve(Epilogue::Identity) * slope + offset).clamp(0.0, 1.0)
                    }
                    TrunkEpilogue::Add if inputs[1].size() == shape => {
                        convolve(Epilogue::AddResidual(as_f32_slice(inputs[1])))
                    }
                    TrunkEpilogue::Add => convolve(Epilogue::Identity).f_add(inputs[1])?,
                }
            }
            Self::Gelu => x.gelu("none"),
            Self::Mean => x.mean_dim(&[0, 1][..], true, Kind::Float),
            Self::Add => x.f_add(inputs[1])?,
            Self::Multiply => x.f_mul(inputs[1])?,
            Self::MultiplyAdd => x.f_mul(&(inputs[1] + 1.0))?,
            Self::Concat => Tensor::f_cat(inputs, 2)?,
            Self::Upsample([y_factor, x_factor]) => {
                let repeated = x
                    .view([row_count, 1, column_count, 1, channel_count])
                    .expand([-1, *y_factor, -1, *x_factor, -1], false);
                repeated.contiguous().view([row_count * y_factor, column_count * x_factor, channel_count])
            }
            Self::MaxPool => build_tensor(&x.size(), |y| {
                max_pool_2x2(as_f32_slice(x), (column_count * channel_count) as usize, channel_count as usize, y)
            }),
        })
    }
}

/// Implements [`TrunkOperation::MaxPool`] for rows of `pitch` values.
fn max_pool_2x2(x: &[f32], pitch: usize, channel_count: usize, y: &mut [f32]) {
    let select_max = |a: f32, b: f32| if a > b { a } else { b };
    let mut column_maxima = vec![0.0; pitch];
    for (index, (row, y)) in x.chunks(pitch).zip(y.chunks_mut(pitch)).enumerate() {
        let below = x.chunks(pitch).nth(index + 1).unwrap_or(row);
        column_maxima.iter_mut().zip(row.iter().zip(below)).for_each(|(maximum, (a, b))| *maximum = select_max(*a, *b));
        y.copy_from_slice(&column_maxima);
        y.iter_mut()
            .zip(&column_maxima[channel_count..])
            .for_each(|(maximum, right)| *maximum = select_max(*maximum, *right));
    }
}
