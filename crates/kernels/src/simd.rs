//! The SIMD operations that the kernels require. Each kernel is written once and compiled for each instruction set.
//!
//! Floating-point code is plain Rust on arrays. The compiler vectorizes it only if all of it is inlined into
//! [`Simd::run_vectorized`], hence `#[inline(always)]` throughout.

/// Number of lanes in a [`FloatVector`].
pub const VECTOR_WIDTH: usize = 16;
pub type FloatVector = [f32; VECTOR_WIDTH];
/// The attention head width that [`crate::PackedKeys`] supports.
pub const HEAD_WIDTH: usize = 64;

/// The operations of one instruction set. A value exists only if the CPU supports that set.
pub trait Simd: Copy {
    /// A vector register of 32-bit sums.
    type Accumulator: Copy;
    /// Number of sums in an accumulator.
    const LANE_COUNT: usize;
    /// Rows in a tile of `TILE_REGISTER_COUNT` accumulators per row; the remaining registers hold the operands.
    const TILE_ROW_COUNT: usize;
    const TILE_REGISTER_COUNT: usize;
    /// The int8 multiply takes one unsigned operand, so inputs are quantized to a smaller magnitude and offset by this.
    const INPUT_ZERO_POINT: i32;

    /// Runs `operation`, compiled with this instruction set enabled.
    fn run_vectorized<T>(self, operation: impl FnOnce() -> T) -> T;

    /// Adds to each lane the dot product of `input` and that lane of `weights`: four int8 if `IS_INT8`, else two int16.
    fn add_products<const IS_INT8: bool>(
        self,
        sums: Self::Accumulator,
        input: i32,
        weights: Self::Accumulator,
    ) -> Self::Accumulator;

    /// Returns the unnormalized Walsh-Hadamard transform of `values`.
    fn apply_hadamard(self, values: FloatVector) -> FloatVector;

    /// Prefetches `address` into the L1 cache if `INTO_L1`, else into L2.
    fn prefetch_address<const INTO_L1: bool>(self, address: *const u8);

    /// Loads the first [`VECTOR_WIDTH`] elements of `values`, zero-padded if there are fewer.
    fn load_vector(self, values: &[f32]) -> FloatVector;

    /// Stores as many of `values` as fit in `y`.
    fn store_vector(self, values: FloatVector, y: &mut [f32]);
}

/// Evaluates an expression with the [`Simd`] implementation of an `InstructionSet`.
macro_rules! with_simd {
    ($instruction_set:expr, $simd:ident => $operation:expr) => {
        match $instruction_set {
            InstructionSet::Avx2($simd) => $simd.run_vectorized(
                #[inline(always)]
                || $operation,
            ),
            InstructionSet::Vnni($simd) => $simd.run_vectorized(
                #[inline(always)]
                || $operation,
            ),
        }
    };
}
pub(crate) use with_simd;

/// Builds a vector by calling `compute_lane` with each lane index.
#[inline(always)]
pub fn map_lanes(compute_lane: impl Fn(usize) -> f32) -> FloatVector {
    let mut values = [0.0; VECTOR_WIDTH];
    for (lane, value) in values.iter_mut().enumerate() {
        *value = compute_lane(lane);
    }
    values
}

/// Returns the largest absolute value, and at least 1e-30 so that it is a valid divisor.
#[inline(always)]
pub fn find_max_magnitude(values: &[f32]) -> f32 {
    // Magnitudes have the same order as their bit patterns, and an integer maximum can be vectorized.
    let mut max_bits = 1e-30f32.to_bits();
    for value in values {
        max_bits = max_bits.max(value.abs().to_bits());
    }
    f32::from_bits(max_bits)
}

/// Returns `value * factor + zero_point`, rounded to an integer, in the low 22 bits.
#[inline(always)]
pub fn round_to_bits(value: f32, factor: f32, zero_point: i32) -> u32 {
    // Adding 1.5 * 2^23 leaves no mantissa bits for the fraction.
    value.mul_add(factor, (3 << 22) as f32 + zero_point as f32).to_bits()
}
