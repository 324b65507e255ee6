//! An int8 linear layer, with one scale per row of the input and of the weights. A row's result depends only on that
//! row, never on its batch.
//!
//! Transformers have a few outlier channels, which would leave the other channels only one or two quantization levels.
//! Inputs and weights are therefore rotated by the same Hadamard matrix first, which preserves every dot product and
//! spreads each outlier over a block.

use crate::epilogue::Epilogue;
use crate::native::{InstructionSet, get_best_instruction_set};
use crate::panels::{ColumnScaling, PackedPanels, QuantizedRows, STEP_BYTES};
use crate::simd::{FloatVector, Simd, VECTOR_WIDTH, find_max_magnitude, map_lanes, round_to_bits, with_simd};

/// Size of the Hadamard transform. Rows are zero-padded to a multiple of it.
const BLOCK_SIZE: usize = 128;
/// Prefetch distance in the input, in elements.
const PREFETCH_DISTANCE: usize = 8 * BLOCK_SIZE;
/// Signs applied to each block before the rotation, which would otherwise concentrate the block's mean in one element.
const SIGN_PATTERN: [f32; BLOCK_SIZE] = {
    let (mut signs, mut index) = ([1.0; BLOCK_SIZE], 0);
    while index < BLOCK_SIZE {
        // A quadratic form of the index bits has the lowest possible correlation with every Hadamard row.
        if (index & (index >> 1)).count_ones() % 2 == 1 {
            signs[index] = -1.0;
        }
        index += 1;
    }
    signs
};

/// Layer normalization fused into quantization, while the row is in cache.
#[derive(Clone, Copy)]
pub struct FusedLayerNorm<'a> {
    /// Per-channel scale.
    pub weight: &'a [f32],
    /// Per-channel offset, added after scaling.
    pub bias: &'a [f32],
    /// Added to the variance.
    pub epsilon: f32,
}

/// Rows quantized by [`Int8Linear::quantize_rows`], valid for any layer with the same input width.
pub struct Int8Rows {
    input_count: usize,
    bytes: Vec<u8>,
    row_offsets: Vec<usize>,
    scales: Vec<f32>,
}

/// A linear layer whose int8 weights are packed in the order in which the kernel reads them.
pub struct Int8Linear {
    instruction_set: InstructionSet,
    input_count: usize,
    panels: PackedPanels<true>,
}

impl Int8Linear {
    /// Quantizes and packs `weight`, which has one row of `input_count` values per output.
    pub fn new(weight: &[f32], bias: Option<&[f32]>, input_count: usize) -> Option<Self> {
        Some(Self::with_instruction_set(get_best_instruction_set()?, weight, bias, input_count))
    }

    pub(crate) fn with_instruction_set(
        instruction_set: InstructionSet,
        weight: &[f32],
        bias: Option<&[f32]>,
        input_count: usize,
    ) -> Self {
        Self {
            instruction_set,
            input_count,
            panels: with_simd!(instruction_set, simd => pack_weights(simd, weight, bias, input_count)),
        }
    }

    /// Number of values in an output row.
    pub fn output_count(&self) -> usize {
        self.panels.output_count
    }

    /// Quantizes the rows of `x`, after applying `norm` if it is given.
    pub fn quantize_rows(&self, x: &[f32], norm: Option<FusedLayerNorm>) -> Int8Rows {
        with_simd!(self.instruction_set, simd => quantize_input_rows(simd, x, norm, self.input_count))
    }

    /// Writes one output row to `y` for each row of `x`.
    pub fn forward(&self, x: &Int8Rows, epilogue: Epilogue, y: &mut [f32]) {
        assert_eq!(x.input_count, self.input_count, "the rows were quantized for a different input width");
        let rows = QuantizedRows {
            bytes: &x.bytes,
            row_offsets: &x.row_offsets,
            scales: &x.scales,
            run_count: 1,
            run_stride: 0,
        };
        with_simd!(self.instruction_set, simd => self.panels.multiply_rows(simd, &rows, epilogue, y));
    }
}

#[inline(always)]
fn pack_weights<L: Simd>(simd: L, weight: &[f32], bias: Option<&[f32]>, input_count: usize) -> PackedPanels<true> {
    let mut row = RotatedRow::new(input_count);
    PackedPanels::new(
        weight.len() / input_count,
        input_count.next_multiple_of(BLOCK_SIZE) / STEP_BYTES,
        #[inline(always)]
        |output, bytes| {
            // Rotating both operands multiplies every dot product by `BLOCK_SIZE`.
            let scale = row.rotate_and_quantize(simd, &weight[output * input_count..][..input_count], 127, 0, bytes)
                / BLOCK_SIZE as f32;
            let initial_sum =
                -L::INPUT_ZERO_POINT * bytes.iter().map(|byte| i32::from(byte.cast_signed())).sum::<i32>();
            ColumnScaling { initial_sum, scale, bias: bias.map_or(0.0, |bias| bias[output]) }
        },
    )
}

#[inline(always)]
fn quantize_input_rows<L: Simd>(simd: L, x: &[f32], norm: Option<FusedLayerNorm>, input_count: usize) -> Int8Rows {
    let (row_count, padded_length) = (x.len() / input_count, input_count.next_multiple_of(BLOCK_SIZE));
    let (mut row, mut normalized) = (RotatedRow::new(input_count), vec![0.0; input_count]);
    let (mut bytes, mut scales) = (vec![0; row_count * padded_length], Vec::with_capacity(row_count));
    for (mut values, bytes) in x.chunks_exact(input_count).zip(bytes.chunks_exact_mut(padded_length)) {
        if let Some(norm) = norm {
            (0..input_count).step_by(VECTOR_WIDTH).for_each(|index| {
                simd.prefetch_address::<true>(values.as_ptr().wrapping_add(input_count + index).cast())
            });
            norm.normalize_row(values, &mut normalized);
            values = &normalized;
        }
        scales.push(row.rotate_and_quantize(simd, values, L::INPUT_ZERO_POINT - 1, L::INPUT_ZERO_POINT, bytes));
    }
    Int8Rows { input_count, bytes, scales, row_offsets: (0..row_count).map(|index| index * padded_length).collect() }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct HadamardBlock([FloatVector; BLOCK_SIZE / VECTOR_WIDTH]);

/// Scratch buffer for one rotated row.
struct RotatedRow(Vec<HadamardBlock>);

impl RotatedRow {
    fn new(input_count: usize) -> Self {
        Self(vec![HadamardBlock([[0.0; VECTOR_WIDTH]; BLOCK_SIZE / VECTOR_WIDTH]); input_count.div_ceil(BLOCK_SIZE)])
    }

    /// Rotates `values`, quantizes them to `zero_point ± max_level` in `bytes`, and returns the scale.
    #[inline(always)]
    fn rotate_and_quantize(
        &mut self,
        simd: impl Simd,
        values: &[f32],
        max_level: i32,
        zero_point: i32,
        bytes: &mut [u8],
    ) -> f32 {
        let ((full_blocks, remainder), mut padded) = (values.as_chunks::<BLOCK_SIZE>(), [0.0; BLOCK_SIZE]);
        padded[..remainder.len()].copy_from_slice(remainder);
        let mut peaks = [0.0; VECTOR_WIDTH];
        for (index, block) in self.0.iter_mut().enumerate() {
            block.0 = rotate_block(simd, full_blocks.get(index).unwrap_or(&padded));
            for vector in block.0 {
                peaks =
                    map_lanes(|lane| if vector[lane].abs() > peaks[lane] { vector[lane].abs() } else { peaks[lane] });
            }
        }
        let scale = find_max_magnitude(&peaks) / max_level as f32;
        for (bytes, block) in bytes.as_chunks_mut::<BLOCK_SIZE>().0.iter_mut().zip(&self.0) {
            for (byte, value) in bytes.iter_mut().zip(block.0.as_flattened()) {
                *byte = round_to_bits(*value, scale.recip(), zero_point) as u8;
            }
        }
        scale
    }
}

/// Returns the unnormalized Walsh-Hadamard transform of `values` multiplied by [`SIGN_PATTERN`].
#[inline(always)]
fn rotate_block(simd: impl Simd, values: &[f32; BLOCK_SIZE]) -> [FloatVector; BLOCK_SIZE / VECTOR_WIDTH] {
    let mut vectors = [[0.0; VECTOR_WIDTH]; BLOCK_SIZE / VECTOR_WIDTH];
    for (vector, (values, signs)) in vectors
        .iter_mut()
        .zip(values.as_chunks::<VECTOR_WIDTH>().0.iter().zip(SIGN_PATTERN.as_chunks::<VECTOR_WIDTH>().0))
    {
        simd.prefetch_address::<true>(values.as_ptr().wrapping_add(PREFETCH_DISTANCE).cast());
        *vector = simd.apply_hadamard(map_lanes(|lane| values[lane] * signs[lane]));
    }
    apply_butterflies(apply_butterflies(apply_butterflies(vectors)))
}

/// Returns the sums and differences of adjacent vectors. Three passes combine each vector with every other.
#[inline(always)]
fn apply_butterflies([a, b, c, d, e, f, g, h]: [FloatVector; 8]) -> [FloatVector; 8] {
    let add_vectors = |x: FloatVector, y: FloatVector| map_lanes(|lane| x[lane] + y[lane]);
    let subtract_vectors = |x: FloatVector, y: FloatVector| map_lanes(|lane| x[lane] - y[lane]);
    [
        add_vectors(a, b),
        add_vectors(c, d),
        add_vectors(e, f),
        add_vectors(g, h),
        subtract_vectors(a, b),
        subtract_vectors(c, d),
        subtract_vectors(e, f),
        subtract_vectors(g, h),
    ]
}

impl FusedLayerNorm<'_> {
    #[inline(always)]
    fn normalize_row(&self, values: &[f32], row: &mut [f32]) {
        let mean = compute_mean(values, |value| value);
        let inverse_deviation =
            (compute_mean(values, |value| (value - mean) * (value - mean)) + self.epsilon).sqrt().recip();
        for ((output, value), (weight, bias)) in row.iter_mut().zip(values).zip(self.weight.iter().zip(self.bias)) {
            *output = ((value - mean) * inverse_deviation).mul_add(*weight, *bias);
        }
    }
}

#[inline(always)]
fn compute_mean(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    // Independent accumulators hide the addition latency; they are reduced pairwise afterwards.
    let ((vectors, remainder), mut sums) = (values.as_chunks::<{ 4 * VECTOR_WIDTH }>(), [0.0; 4 * VECTOR_WIDTH]);
    for vector in vectors {
        sums.iter_mut().zip(vector).for_each(|(sum, value)| *sum += term(*value));
    }
    let sums = map_lanes(|lane| {
        (sums[lane] + sums[VECTOR_WIDTH + lane]) + (sums[2 * VECTOR_WIDTH + lane] + sums[3 * VECTOR_WIDTH + lane])
    });
    (sums.iter().sum::<f32>() + remainder.iter().map(|value| term(*value)).sum::<f32>()) / values.len() as f32
}
