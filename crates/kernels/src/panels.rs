//! Integer matrix multiplication (GEMM) for linear layers and convolutions.
//!
//! Weights are packed once into panels of 48 columns. A panel stays in cache while it is multiplied by tiles of 8 rows.

use crate::epilogue::Epilogue;
use crate::simd::{Simd, VECTOR_WIDTH, map_lanes};

const TILE_ROWS: usize = 8;
const TILE_COLUMNS: usize = 48;
/// Number of input rows that fit in the L2 cache together with a panel.
const BLOCK_ROWS: usize = 32 * TILE_ROWS;
/// Bytes of an input row that one step multiplies.
pub const STEP_BYTES: usize = 4;
/// Bytes of the next panel that a tile prefetches per step.
const PREFETCH_BYTES: usize = 16;

/// One value per panel column: the packed weights of a step, or an accumulator.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct PanelRow([i32; TILE_COLUMNS]);

/// The parameters that dequantize the sums of a panel's columns.
#[repr(C)]
struct PanelScaling {
    initial_sums: PanelRow,
    scales: [f32; TILE_COLUMNS],
    bias: [f32; TILE_COLUMNS],
}

/// The dequantization parameters of one output column.
pub struct ColumnScaling {
    /// Initial accumulator value, which cancels the input's zero point.
    pub initial_sum: i32,
    pub scale: f32,
    pub bias: f32,
}

/// Quantized inputs. Each row consists of `run_count` runs of equal length, `run_stride` bytes apart.
pub struct QuantizedRows<'a> {
    pub bytes: &'a [u8],
    pub row_offsets: &'a [usize],
    pub scales: &'a [f32],
    pub run_count: usize,
    pub run_stride: usize,
}

/// Packed weights: int8 if `IS_INT8`, else int16.
pub struct PackedPanels<const IS_INT8: bool> {
    pub output_count: usize,
    step_count: usize,
    weights: Vec<PanelRow>,
    scalings: Vec<PanelScaling>,
}

impl<const IS_INT8: bool> PackedPanels<IS_INT8> {
    /// Packs the `step_count` steps of weights that `quantize_column` writes for each output.
    #[inline(always)]
    pub fn new(
        output_count: usize,
        step_count: usize,
        mut quantize_column: impl FnMut(usize, &mut [u8]) -> ColumnScaling,
    ) -> Self {
        let weights = Vec::with_capacity(output_count.div_ceil(TILE_COLUMNS) * step_count);
        let (mut packed, mut rows) = (Self { output_count, step_count, weights, scalings: Vec::new() }, Vec::new());
        rows.resize(TILE_COLUMNS * step_count, [0; STEP_BYTES]);
        for first_column in (0..output_count).step_by(TILE_COLUMNS) {
            let (initial_sums, zeros) = (PanelRow([0; TILE_COLUMNS]), [0.0; TILE_COLUMNS]);
            let mut scaling = PanelScaling { initial_sums, scales: zeros, bias: zeros };
            for (column, row) in rows.chunks_mut(step_count).enumerate().take(output_count - first_column) {
                let ColumnScaling { initial_sum, scale, bias } =
                    quantize_column(first_column + column, row.as_flattened_mut());
                (scaling.initial_sums.0[column], scaling.scales[column], scaling.bias[column]) =
                    (initial_sum, scale, bias);
            }
            let pack_step =
                |step| PanelRow(std::array::from_fn(|column| i32::from_le_bytes(rows[column * step_count + step])));
            packed.weights.extend((0..step_count).map(pack_step));
            packed.scalings.push(scaling);
        }
        packed
    }

    /// Writes the outputs for each of `rows` to `y`.
    #[inline(always)]
    pub fn multiply_rows(&self, simd: impl Simd, rows: &QuantizedRows, epilogue: Epilogue, y: &mut [f32]) {
        let (row_count, steps_per_run) = (rows.row_offsets.len(), self.step_count.div_ceil(rows.run_count));
        let row_extent = (rows.run_count - 1) * rows.run_stride + steps_per_run * STEP_BYTES;
        assert_eq!(row_count * self.output_count, y.len(), "output length does not match the input row count");
        assert!(
            rows.row_offsets.iter().all(|offset| offset + row_extent <= rows.bytes.len()),
            "a row extends past the end of the input buffer"
        );
        let mut sums = [PanelRow([0; TILE_COLUMNS]); TILE_ROWS];
        for first_row in (0..row_count).step_by(BLOCK_ROWS) {
            for (panel_index, (panel, scaling)) in
                self.weights.chunks_exact(self.step_count).zip(&self.scalings).enumerate()
            {
                let width = TILE_COLUMNS.min(self.output_count - panel_index * TILE_COLUMNS);
                for (tile, tile_row) in
                    (first_row..row_count.min(first_row + BLOCK_ROWS)).step_by(TILE_ROWS).enumerate()
                {
                    let row_offsets = &rows.row_offsets[tile_row..row_count.min(tile_row + TILE_ROWS)];
                    let get_output_offset =
                        |row: usize| (tile_row + row) * self.output_count + panel_index * TILE_COLUMNS;
                    // The hardware prefetcher does not predict accesses with a stride of one row.
                    for row in 0..row_offsets.len() {
                        for element in
                            [0, VECTOR_WIDTH, 2 * VECTOR_WIDTH].map(|element| get_output_offset(row) + element)
                        {
                            simd.prefetch_address::<true>(y.as_ptr().wrapping_add(element).cast());
                            if let Epilogue::AddResidual(residual) = epilogue {
                                simd.prefetch_address::<true>(residual.as_ptr().wrapping_add(element).cast());
                            }
                        }
                    }
                    // Weights come from main memory, so each tile prefetches a part of the next panel.
                    let prefetch_offset =
                        tile.min(size_of::<PanelRow>() / PREFETCH_BYTES - 1) * self.step_count * PREFETCH_BYTES;
                    let prefetch_address = panel.as_ptr_range().end.cast::<u8>().wrapping_add(prefetch_offset);
                    GemmTile::<IS_INT8> {
                        rows,
                        panel,
                        steps_per_run,
                        initial_sums: &scaling.initial_sums,
                        prefetch_address,
                    }
                    .accumulate_columns(simd, row_offsets, width, &mut sums);
                    for (row, sums) in sums[..row_offsets.len()].iter().enumerate() {
                        let y = &mut y[get_output_offset(row)..][..width];
                        scaling.dequantize_sums(
                            simd,
                            sums,
                            rows.scales[tile_row + row],
                            epilogue.skip_outputs(get_output_offset(row)),
                            y,
                        );
                    }
                }
            }
        }
    }
}

impl PanelScaling {
    #[inline(always)]
    fn dequantize_sums(&self, simd: impl Simd, sums: &PanelRow, row_scale: f32, epilogue: Epilogue, y: &mut [f32]) {
        let scaling = self.scales.as_chunks::<VECTOR_WIDTH>().0.iter().zip(self.bias.as_chunks::<VECTOR_WIDTH>().0);
        for (vector_index, (sums, (scales, bias))) in
            sums.0.as_chunks::<VECTOR_WIDTH>().0.iter().zip(scaling).enumerate()
        {
            if vector_index * VECTOR_WIDTH < y.len() {
                let values = map_lanes(|lane| (sums[lane] as f32).mul_add(scales[lane] * row_scale, bias[lane]));
                epilogue.skip_outputs(vector_index * VECTOR_WIDTH).apply_and_store(
                    simd,
                    values,
                    &mut y[vector_index * VECTOR_WIDTH..],
                );
            }
        }
    }
}

/// The product of one panel and up to `TILE_ROWS` rows, all of which lie within the input buffer.
struct GemmTile<'a, const IS_INT8: bool> {
    rows: &'a QuantizedRows<'a>,
    panel: &'a [PanelRow],
    steps_per_run: usize,
    initial_sums: &'a PanelRow,
    prefetch_address: *const u8,
}

impl<const IS_INT8: bool> GemmTile<'_, IS_INT8> {
    /// Accumulates the first `width` columns, in the largest blocks that fit in the registers.
    #[inline(always)]
    fn accumulate_columns<L: Simd>(
        &self,
        simd: L,
        row_offsets: &[usize],
        width: usize,
        sums: &mut [PanelRow; TILE_ROWS],
    ) {
        for (row_offsets, sums) in row_offsets.chunks(L::TILE_ROW_COUNT).zip(sums.chunks_mut(L::TILE_ROW_COUNT)) {
            for column in (0..width).step_by(L::TILE_REGISTER_COUNT * L::LANE_COUNT) {
                match (
                    row_offsets.len().min(L::TILE_ROW_COUNT),
                    (width - column).div_ceil(L::LANE_COUNT).min(L::TILE_REGISTER_COUNT),
                ) {
                    (1, 3) => self.run_microkernel::<L, 1, 3>(simd, row_offsets, column, sums),
                    (1, _) => self.run_microkernel::<L, 1, 2>(simd, row_offsets, column, sums),
                    (..=4, 3) => self.run_microkernel::<L, 4, 3>(simd, row_offsets, column, sums),
                    (..=4, _) => self.run_microkernel::<L, 4, 2>(simd, row_offsets, column, sums),
                    (_, 1) => self.run_microkernel::<L, TILE_ROWS, 1>(simd, row_offsets, column, sums),
                    (_, 2) => self.run_microkernel::<L, TILE_ROWS, 2>(simd, row_offsets, column, sums),
                    _ => self.run_microkernel::<L, TILE_ROWS, 3>(simd, row_offsets, column, sums),
                }
            }
        }
    }

    #[inline(always)]
    fn run_microkernel<L: Simd, const ROWS: usize, const WIDTH: usize>(
        &self,
        simd: L,
        row_offsets: &[usize],
        column: usize,
        output_sums: &mut [PanelRow],
    ) {
        assert!(column.is_multiple_of(L::LANE_COUNT) && column + WIDTH * L::LANE_COUNT <= TILE_COLUMNS);
        let get_vectors =
            |columns: &PanelRow| columns.0.as_ptr().wrapping_add(column).cast::<[L::Accumulator; WIDTH]>();
        let last_row = row_offsets.len() - 1;
        let inputs: [_; ROWS] =
            std::array::from_fn(|row| self.rows.bytes.as_ptr().wrapping_add(row_offsets[row.min(last_row)]));
        simd.run_vectorized(
            #[inline(always)]
            // SAFETY: the vectors are aligned and lie within their `PanelRow`, and `multiply_rows` checked the rows.
            || unsafe {
                let mut sums = [get_vectors(self.initial_sums).read(); ROWS];
                for (run, steps) in self.panel.chunks(self.steps_per_run).enumerate() {
                    for (step, weights) in steps.iter().enumerate() {
                        simd.prefetch_address::<false>(self.prefetch_address.wrapping_add(step * PREFETCH_BYTES));
                        let weights = get_vectors(weights).read();
                        for (sums, input) in sums.iter_mut().zip(inputs) {
                            let input = input
                                .add(run * self.rows.run_stride + step * STEP_BYTES)
                                .cast::<i32>()
                                .read_unaligned();
                            for (sums, weights) in sums.iter_mut().zip(weights) {
                                *sums = simd.add_products::<IS_INT8>(*sums, input, weights);
                            }
                        }
                    }
                }
                for (output_sums, sums) in output_sums[..ROWS].iter_mut().zip(sums) {
                    output_sums.0.as_mut_ptr().add(column).cast::<[L::Accumulator; WIDTH]>().write(sums);
                }
            },
        );
    }
}
