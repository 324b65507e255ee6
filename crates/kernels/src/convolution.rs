//! Convolutions on channels-last feature maps.
//!
//! Dense convolutions run in int16, which is twice as fast as float32 and needs no calibration: each input strip is
//! quantized to 14 bits, and each output's weights to as many bits as cannot overflow its sum. Depthwise convolutions
//! are memory-bound and stay in float32.

use crate::epilogue::Epilogue;
use crate::geometry::{ConvolutionGeometry, PaddedStrip};
use crate::native::{InstructionSet, get_best_instruction_set};
use crate::panels::{ColumnScaling, PackedPanels, QuantizedRows, STEP_BYTES};
use crate::simd::{FloatVector, Simd, VECTOR_WIDTH, find_max_magnitude, map_lanes, round_to_bits, with_simd};

const MAX_QUANTIZED_INPUT: f32 = 8191.0;
/// Upper bound on the sum of the magnitudes of one output's quantized weights.
const MAX_WEIGHT_L1_NORM: usize = 1 << 18;
/// Number of pixels that a depthwise convolution accumulates at once.
const TILE_PIXEL_COUNT: usize = 8;

enum ConvolutionWeights {
    Dense(PackedPanels<false>),
    /// For each [`VECTOR_WIDTH`] channels: the bias, then the weight at each kernel position.
    Depthwise(Vec<FloatVector>),
}

/// A convolution with packed weights.
pub struct Convolution {
    instruction_set: InstructionSet,
    geometry: ConvolutionGeometry,
    input_channel_count: usize,
    weights: ConvolutionWeights,
}

impl Convolution {
    /// Creates a dense convolution. `weight` is `[output channels, input channels, kernel rows, kernel columns]`.
    pub fn new_dense(geometry: ConvolutionGeometry, weight: &[f32], bias: &[f32]) -> Option<Self> {
        Some(Self::pack_dense(get_best_instruction_set()?, geometry, weight, bias))
    }

    /// Creates a depthwise convolution. `weight` is `[channels, kernel rows, kernel columns]`.
    pub fn new_depthwise(geometry: ConvolutionGeometry, weight: &[f32], bias: &[f32]) -> Option<Self> {
        Some(Self::pack_depthwise(get_best_instruction_set()?, geometry, weight, bias))
    }

    pub(crate) fn pack_dense(
        instruction_set: InstructionSet,
        geometry: ConvolutionGeometry,
        weight: &[f32],
        bias: &[f32],
    ) -> Self {
        let ([row_count, column_count], weights_per_output) = (geometry.kernel_size, weight.len() / bias.len());
        let (input_channel_count, kernel_area) =
            (weights_per_output / (row_count * column_count), row_count * column_count);
        let run_bytes = (2 * column_count * input_channel_count).next_multiple_of(STEP_BYTES);
        let quantize_column = |output: usize, bytes: &mut [u8]| {
            let weights = &weight[output * weights_per_output..][..weights_per_output];
            let l1_norm = weights.iter().map(|weight| weight.abs()).sum::<f32>();
            // Rounding can add up to 0.5 to the magnitude of each weight.
            let scale = (l1_norm / (MAX_WEIGHT_L1_NORM - weights_per_output) as f32)
                .max(find_max_magnitude(weights) / f32::from(i16::MAX));
            for (row, run) in bytes.chunks_mut(run_bytes).enumerate() {
                for (column, quantized_weights) in
                    run.as_chunks_mut().0.chunks_mut(input_channel_count).take(column_count).enumerate()
                {
                    for (quantized, weight) in quantized_weights
                        .iter_mut()
                        .zip(weights[row * column_count + column..].iter().step_by(kernel_area))
                    {
                        *quantized = ((weight / scale + 0.5f32.copysign(*weight)) as i16).to_le_bytes();
                    }
                }
            }
            ColumnScaling { initial_sum: 0, scale, bias: bias[output] }
        };
        Self {
            instruction_set,
            geometry,
            input_channel_count,
            weights: ConvolutionWeights::Dense(PackedPanels::new(
                bias.len(),
                row_count * run_bytes / STEP_BYTES,
                quantize_column,
            )),
        }
    }

    pub(crate) fn pack_depthwise(
        instruction_set: InstructionSet,
        geometry: ConvolutionGeometry,
        weight: &[f32],
        bias: &[f32],
    ) -> Self {
        let (input_channel_count, kernel_area, mut packed) =
            (bias.len(), geometry.kernel_size[0] * geometry.kernel_size[1], Vec::new());
        for first_channel in (0..input_channel_count).step_by(VECTOR_WIDTH) {
            let gather_lanes = |values: &[f32], stride, offset| {
                map_lanes(|lane| values.get((first_channel + lane) * stride + offset).copied().unwrap_or(0.0))
            };
            packed.push(gather_lanes(bias, 1, 0));
            packed.extend((0..kernel_area).map(|position| gather_lanes(weight, kernel_area, position)));
        }
        Self { instruction_set, geometry, input_channel_count, weights: ConvolutionWeights::Depthwise(packed) }
    }

    /// Returns the output's `[rows, columns, channels]` for an input of `input_size`.
    pub fn compute_output_shape(&self, input_size: [usize; 2]) -> [usize; 3] {
        let [row_count, column_count] = self.geometry.compute_output_size(input_size);
        [
            row_count,
            column_count,
            if let ConvolutionWeights::Dense(panels) = &self.weights {
                panels.output_count
            } else {
                self.input_channel_count
            },
        ]
    }

    /// Convolves the feature map `x` of `input_size` (rows, columns) and writes the result to `y`.
    pub fn forward(&self, x: &[f32], input_size: [usize; 2], epilogue: Epilogue, y: &mut [f32]) {
        assert_eq!(
            y.len(),
            self.compute_output_shape(input_size).iter().product(),
            "output length does not match the output shape"
        );
        match &self.weights {
            ConvolutionWeights::Dense(panels) => {
                let strip = PaddedStrip::new(self.geometry, x, input_size, self.input_channel_count);
                with_simd!(self.instruction_set, simd => self.convolve_dense(simd, panels, strip, epilogue, y));
            }
            ConvolutionWeights::Depthwise(weights) => {
                let strip = PaddedStrip::new(self.geometry, x, input_size, self.input_channel_count);
                with_simd!(self.instruction_set, simd => self.convolve_depthwise(simd, weights, strip, epilogue, y));
            }
        }
    }

    #[inline(always)]
    fn convolve_dense(
        &self,
        simd: impl Simd,
        panels: &PackedPanels<false>,
        mut strip: PaddedStrip<[u8; 2]>,
        epilogue: Epilogue,
        y: &mut [f32],
    ) {
        let window_offsets: Vec<_> = strip.window_offsets.iter().map(|offset| 2 * offset).collect();
        for (band, pixels) in strip.list_bands() {
            let scale = find_max_magnitude(strip.get_band_input(&band)) / MAX_QUANTIZED_INPUT;
            strip.load_band(
                &band,
                #[inline(always)]
                |value| (round_to_bits(value, scale.recip(), 0) as u16).to_le_bytes(),
            );
            let rows = QuantizedRows {
                bytes: strip.values.as_flattened(),
                row_offsets: &window_offsets[..pixels.len()],
                scales: &vec![scale; pixels.len()],
                run_count: self.geometry.kernel_size[0],
                run_stride: 2 * strip.row_stride,
            };
            let output_range = pixels.start * panels.output_count..pixels.end * panels.output_count;
            panels.multiply_rows(simd, &rows, epilogue.skip_outputs(output_range.start), &mut y[output_range]);
        }
    }

    #[inline(always)]
    fn convolve_depthwise(
        &self,
        simd: impl Simd,
        weights: &[FloatVector],
        mut strip: PaddedStrip<f32>,
        epilogue: Epilogue,
        y: &mut [f32],
    ) {
        let ([row_count, column_count], channel_count) = (self.geometry.kernel_size, self.input_channel_count);
        let offsets: Vec<_> = (0..row_count * column_count)
            .map(|position| position / column_count * strip.row_stride + position % column_count * channel_count)
            .collect();
        for (band, pixels) in strip.list_bands() {
            strip.load_band(&band, |value| value);
            for (first_pixel, window_offsets) in pixels
                .clone()
                .step_by(TILE_PIXEL_COUNT)
                .zip(strip.window_offsets[..pixels.len()].chunks(TILE_PIXEL_COUNT))
            {
                let get_window = |pixel: usize| {
                    strip.values.as_ptr().wrapping_add(window_offsets[pixel.min(window_offsets.len() - 1)])
                };
                let windows: [_; TILE_PIXEL_COUNT] = std::array::from_fn(get_window);
                for (channel, weights) in
                    (0..channel_count).step_by(VECTOR_WIDTH).zip(weights.chunks_exact(1 + offsets.len()))
                {
                    let mut sums = [weights[0]; TILE_PIXEL_COUNT];
                    for (offset, weights) in offsets.iter().zip(&weights[1..]) {
                        for (sums, window) in sums.iter_mut().zip(windows) {
                            // SAFETY: each window lies within the strip, which has spare capacity for the last vector.
                            let values = unsafe { window.add(offset + channel).cast::<FloatVector>().read_unaligned() };
                            *sums = map_lanes(|lane| values[lane].mul_add(weights[lane], sums[lane]));
                        }
                    }
                    for (pixel, sums) in (first_pixel..).zip(sums).take(window_offsets.len()) {
                        let output_range = pixel * channel_count + channel..(pixel + 1) * channel_count;
                        epilogue.skip_outputs(output_range.start).apply_and_store(simd, sums, &mut y[output_range]);
                    }
                }
            }
        }
    }
}
