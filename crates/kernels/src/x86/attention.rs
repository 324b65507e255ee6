//! Unmasked attention in bf16. Queries are processed in tiles whose scores stay in the L1 cache.

use std::arch::x86_64::*;

use super::avx512::build_lane_mask;
use super::detection::has_bf16;
use crate::simd::HEAD_WIDTH;

const LANE_COUNT: usize = 16;
/// A tile's accumulators occupy 24 of the 32 vector registers.
const TILE_ROWS: usize = 6;
const TILE_COLUMNS: usize = 64;
const TILE_VECTORS: usize = TILE_COLUMNS / LANE_COUNT;
const HEAD_STEPS: usize = HEAD_WIDTH / 2;
/// Polynomial approximation of `2^x` on `[0, 1]`, highest degree first, with a relative error of about 1e-4.
const EXP2_COEFFICIENTS: [f32; 4] = [0.077_067, 0.227_645, 0.695_117, 1.0];

/// One step along the reduction dimension, for all columns of a tile. Each lane holds two bf16 values.
type PanelStep = [__m512i; TILE_VECTORS];
type TileAccumulators = [__m512; TILE_VECTORS];

/// The keys and values of one sequence, packed once for any number of queries.
pub struct PackedKeys {
    head_count: usize,
    sequence_length: usize,
    /// For each head, one panel per 64 keys.
    keys: Vec<PanelStep>,
    /// For each head, one step per two value rows.
    values: Vec<PanelStep>,
}

impl PackedKeys {
    /// Packs `keys` and `values`, which have one row of `head_count * HEAD_WIDTH` elements per position.
    pub fn new(keys: &[f32], values: &[f32], head_count: usize) -> Option<Self> {
        has_bf16().then(|| Self::pack_if_supported(keys, values, head_count)).flatten()
    }

    /// Like [`Self::new`], but ignores the limit that `ATEN_CPU_CAPABILITY` sets.
    pub(crate) fn pack_if_supported(keys: &[f32], values: &[f32], head_count: usize) -> Option<Self> {
        assert_eq!(keys.len(), values.len(), "keys and values differ in length");
        let is_supported = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512bf16");
        // SAFETY: the required CPU features were just detected.
        is_supported.then(|| unsafe { Self::pack_sequence(keys, values, head_count) })
    }

    /// Writes one attention output row to `output` for each row of `queries`.
    pub fn compute_attention(&self, queries: &[f32], output: &mut [f32]) {
        assert_eq!(queries.len(), output.len(), "queries and output differ in length");
        // SAFETY: `pack_if_supported` detected the required CPU features.
        unsafe { self.attend_all_heads(queries, output) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    fn pack_sequence(keys: &[f32], values: &[f32], head_count: usize) -> Self {
        let width = head_count * HEAD_WIDTH;
        let sequence_length = keys.len() / width;
        let (panel_count, pair_count) = (sequence_length.div_ceil(TILE_COLUMNS), sequence_length.div_ceil(2));
        let (packed_keys, packed_values) = (
            allocate_zeroed_steps(head_count * panel_count * HEAD_STEPS),
            allocate_zeroed_steps(head_count * pair_count),
        );
        let mut packed = Self { head_count, sequence_length, keys: packed_keys, values: packed_values };
        // The input is read sequentially, one position at a time.
        for (position, row) in keys.chunks_exact(width).enumerate() {
            prefetch_values(keys.chunks(width).nth(position + 1).unwrap_or_default());
            for (head, key) in row.as_chunks::<HEAD_WIDTH>().0.iter().enumerate() {
                let panel = &mut packed.keys[(head * panel_count + position / TILE_COLUMNS) * HEAD_STEPS..];
                for (step, pair) in as_lanes_mut(panel).iter_mut().zip(scale_to_bf16_pairs(key, 1.0)) {
                    step[position % TILE_COLUMNS] = pair;
                }
            }
        }
        for (pair, rows) in values.chunks(2 * width).enumerate() {
            prefetch_values(values.chunks(2 * width).nth(pair + 1).unwrap_or_default());
            for head in 0..head_count {
                for (vector, lanes) in packed.values[head * pair_count + pair].iter_mut().enumerate() {
                    let offset = head * HEAD_WIDTH + vector * LANE_COUNT;
                    let both_rows = to_bf16(load_masked(rows, offset), load_masked(rows, offset + width));
                    let even = _mm512_cvtepu16_epi32(_mm512_castsi512_si256(both_rows));
                    let odd = _mm512_cvtepu16_epi32(_mm512_extracti64x4_epi64::<1>(both_rows));
                    *lanes = _mm512_or_si512(even, _mm512_slli_epi32::<16>(odd));
                }
            }
        }
        packed
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    fn attend_all_heads(&self, queries: &[f32], output: &mut [f32]) {
        let (width, panel_count) = (self.head_count * HEAD_WIDTH, self.sequence_length.div_ceil(TILE_COLUMNS));
        let mut scores = vec![[_mm512_setzero_ps(); TILE_VECTORS]; TILE_ROWS * panel_count];
        let mut weights = vec![[0; HEAD_STEPS]; TILE_ROWS * panel_count];
        for head in 0..self.head_count {
            let mut offset = head * HEAD_WIDTH;
            while offset < queries.len() {
                let (queries, output) = (&queries[offset..], &mut output[offset..]);
                for row in TILE_ROWS..2 * TILE_ROWS {
                    for rows in [queries, output] {
                        prefetch_values(rows.get(row * width..row * width + HEAD_WIDTH).unwrap_or_default());
                    }
                }
                offset += width
                    * match queries.len().div_ceil(width) {
                        TILE_ROWS.. => self.attend_rows::<TILE_ROWS>(head, queries, &mut scores, &mut weights, output),
                        4.. => self.attend_rows::<4>(head, queries, &mut scores, &mut weights, output),
                        _ => self.attend_rows::<1>(head, queries, &mut scores, &mut weights, output),
                    };
            }
        }
    }

    /// Computes one head's attention for `ROWS` queries, and returns `ROWS`.
    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    fn attend_rows<const ROWS: usize>(
        &self,
        head: usize,
        queries: &[f32],
        scores: &mut [TileAccumulators],
        weights: &mut [[u32; HEAD_STEPS]],
        output: &mut [f32],
    ) -> usize {
        let (width, panel_count, pair_count) = (
            self.head_count * HEAD_WIDTH,
            self.sequence_length.div_ceil(TILE_COLUMNS),
            self.sequence_length.div_ceil(2),
        );
        let scale = std::f32::consts::LOG2_E / (HEAD_WIDTH as f32).sqrt();
        for (row, pairs) in weights[..ROWS].iter_mut().enumerate() {
            *pairs = scale_to_bf16_pairs(&queries[row * width..], scale);
        }
        for panel in 0..panel_count {
            let keys = &self.keys[(head * panel_count + panel) * HEAD_STEPS..][..HEAD_STEPS];
            multiply_tile::<ROWS>(weights.as_flattened(), HEAD_STEPS, keys, &mut scores[panel..], panel_count);
        }
        let mut totals = [0.0; ROWS];
        for (row, total) in totals.iter_mut().enumerate() {
            *total = compute_softmax_terms(
                &mut scores[row * panel_count..][..panel_count],
                self.sequence_length,
                &mut weights[row * panel_count..],
            );
        }
        multiply_tile::<ROWS>(
            weights.as_flattened(),
            panel_count * HEAD_STEPS,
            &self.values[head * pair_count..][..pair_count],
            scores,
            1,
        );
        for row in 0..ROWS {
            for (vector, sum) in scores[row].iter().enumerate() {
                store_masked(
                    output,
                    row * width + vector * LANE_COUNT,
                    _mm512_mul_ps(*sum, _mm512_set1_ps(totals[row].recip())),
                );
            }
        }
        ROWS
    }
}

/// Writes the softmax's numerators for the first `length` scores, and returns its denominator.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn compute_softmax_terms(scores: &mut [TileAccumulators], length: usize, weights: &mut [[u32; HEAD_STEPS]]) -> f32 {
    let (mut maximum, last) = ([_mm512_set1_ps(f32::MIN); TILE_VECTORS], scores.len() - 1);
    for (vector, score) in scores[last].iter_mut().enumerate() {
        *score = _mm512_mask_mov_ps(
            maximum[0],
            build_lane_mask(length.saturating_sub(last * TILE_COLUMNS + vector * LANE_COUNT)),
            *score,
        );
    }
    for sums in scores.iter() {
        for (maximum, sum) in maximum.iter_mut().zip(sums) {
            *maximum = _mm512_max_ps(*maximum, *sum);
        }
    }
    let [a, b, c, d] = maximum;
    let maximum = _mm512_set1_ps(_mm512_reduce_max_ps(_mm512_max_ps(_mm512_max_ps(a, b), _mm512_max_ps(c, d))));
    let mut total = _mm512_setzero_ps();
    for (sums, weights) in scores.iter().zip(weights) {
        let compute_exponential = |vector: usize| compute_exp2(_mm512_sub_ps(sums[vector], maximum));
        let [a, b, c, d] =
            [compute_exponential(0), compute_exponential(1), compute_exponential(2), compute_exponential(3)];
        total = _mm512_add_ps(total, _mm512_add_ps(_mm512_add_ps(a, b), _mm512_add_ps(c, d)));
        *weights = pack_bf16_pairs([a, b, c, d]);
    }
    _mm512_reduce_add_ps(total)
}

/// Multiplies rows of `inputs`, `input_stride` apart, by `panel`, and writes rows of `outputs`, `output_stride` apart.
#[inline(never)]
#[target_feature(enable = "avx512f,avx512bf16")]
fn multiply_tile<const ROWS: usize>(
    inputs: &[u32],
    input_stride: usize,
    panel: &[PanelStep],
    outputs: &mut [TileAccumulators],
    output_stride: usize,
) {
    // SAFETY: both types are 64 bytes with no invalid values.
    let to_bf16_vector = |lanes| unsafe { std::mem::transmute::<__m512i, __m512bh>(lanes) };
    let mut rows = [inputs; ROWS];
    for row in 0..ROWS {
        rows[row] = &inputs[row * input_stride..][..panel.len()];
    }
    let mut sums = [[_mm512_setzero_ps(); TILE_VECTORS]; ROWS];
    for (step, columns) in panel.iter().enumerate() {
        for row in 0..ROWS {
            let input = to_bf16_vector(_mm512_set1_epi32(rows[row][step] as i32));
            for vector in 0..TILE_VECTORS {
                sums[row][vector] = _mm512_dpbf16_ps(sums[row][vector], input, to_bf16_vector(columns[vector]));
            }
        }
    }
    for row in 0..ROWS {
        outputs[row * output_stride] = sums[row];
    }
}

/// Converts the first `HEAD_WIDTH` elements of `values`, multiplied by `scale`, to bf16 pairs.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn scale_to_bf16_pairs(values: &[f32], scale: f32) -> [u32; HEAD_STEPS] {
    let values = &values[..HEAD_WIDTH];
    let load_scaled = |vector: usize| _mm512_mul_ps(load_masked(values, vector * LANE_COUNT), _mm512_set1_ps(scale));
    pack_bf16_pairs([load_scaled(0), load_scaled(1), load_scaled(2), load_scaled(3)])
}

#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn pack_bf16_pairs([a, b, c, d]: TileAccumulators) -> [u32; HEAD_STEPS] {
    // SAFETY: both types are 128 bytes with no invalid values.
    unsafe { std::mem::transmute([to_bf16(a, b), to_bf16(c, d)]) }
}

#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn to_bf16(first: __m512, second: __m512) -> __m512i {
    // SAFETY: both types are 64 bytes with no invalid values.
    unsafe { std::mem::transmute(_mm512_cvtne2ps_pbh(second, first)) }
}

/// Prefetches `values`. The hardware prefetcher predicts neither masked loads nor loads with a stride of one row.
#[inline]
fn prefetch_values(values: &[f32]) {
    values.chunks(LANE_COUNT).for_each(|line| super::prefetch::prefetch_address::<true>(line.as_ptr().cast()));
}

fn allocate_zeroed_steps(count: usize) -> Vec<PanelStep> {
    // SAFETY: all-zero bytes are a valid vector.
    vec![unsafe { std::mem::zeroed() }; count]
}

/// Reinterprets `steps` as 32-bit lanes, so that they can be packed one at a time.
fn as_lanes_mut(steps: &mut [PanelStep]) -> &mut [[u32; TILE_COLUMNS]] {
    // SAFETY: both element types are 256 bytes with no invalid values, and the source has the stricter alignment.
    unsafe { std::slice::from_raw_parts_mut(steps.as_mut_ptr().cast(), steps.len()) }
}

/// Loads 16 values from `offset`; lanes past the end of `values` are zero.
#[inline]
#[target_feature(enable = "avx512f")]
fn load_masked(values: &[f32], offset: usize) -> __m512 {
    // SAFETY: the mask covers only values inside the slice.
    unsafe {
        _mm512_maskz_loadu_ps(
            build_lane_mask(values.len().saturating_sub(offset)),
            values.as_ptr().wrapping_add(offset),
        )
    }
}

/// Stores the lanes of `vector` that fit in `values` from `offset`.
#[inline]
#[target_feature(enable = "avx512f")]
fn store_masked(values: &mut [f32], offset: usize, vector: __m512) {
    // SAFETY: the mask covers only values inside the slice.
    unsafe {
        _mm512_mask_storeu_ps(
            values.as_mut_ptr().wrapping_add(offset),
            build_lane_mask(values.len().saturating_sub(offset)),
            vector,
        )
    }
}

/// Returns `2^x`.
#[inline]
#[target_feature(enable = "avx512f")]
fn compute_exp2(x: __m512) -> __m512 {
    // The lower bound avoids subnormal results, which are slow.
    let x = _mm512_max_ps(x, _mm512_set1_ps(-100.0));
    let fraction = _mm512_sub_ps(x, _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(x));
    let mut power = _mm512_set1_ps(EXP2_COEFFICIENTS[0]);
    for &coefficient in &EXP2_COEFFICIENTS[1..] {
        power = _mm512_fmadd_ps(power, fraction, _mm512_set1_ps(coefficient));
    }
    _mm512_scalef_ps(power, x)
}
