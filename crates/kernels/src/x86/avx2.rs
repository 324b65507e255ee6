//! AVX2: 16 registers of 8 lanes.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::simd::{FloatVector, Simd, VECTOR_WIDTH};

/// A value exists only if the CPU supports AVX2 and FMA.
#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }
}

impl Simd for Avx2 {
    type Accumulator = __m256i;
    const LANE_COUNT: usize = 8;
    const TILE_ROW_COUNT: usize = 4;
    const TILE_REGISTER_COUNT: usize = 2;
    /// Pairs of products are summed in 16 bits, which 7-bit inputs cannot overflow.
    const INPUT_ZERO_POINT: i32 = 64;

    fn run_vectorized<T>(self, operation: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma")]
        fn run_with_features<T>(operation: impl FnOnce() -> T) -> T {
            operation()
        }
        // SAFETY: `self` exists only if the CPU supports these features.
        unsafe { run_with_features(operation) }
    }

    #[inline(always)]
    fn add_products<const IS_INT8: bool>(self, sums: __m256i, input: i32, weights: __m256i) -> __m256i {
        // SAFETY: as in `run_vectorized`.
        unsafe {
            let input = _mm256_set1_epi32(input);
            let (left, right) =
                if IS_INT8 { (_mm256_maddubs_epi16(input, weights), _mm256_set1_epi16(1)) } else { (input, weights) };
            _mm256_add_epi32(sums, _mm256_madd_epi16(left, right))
        }
    }

    #[inline(always)]
    fn apply_hadamard(self, values: FloatVector) -> FloatVector {
        // SAFETY: as in `run_vectorized`, and both types are 64 bytes with no invalid values.
        unsafe {
            let mut halves: [__m256; 2] = transmute(values);
            // In each butterfly, the upper lane of a pair receives the difference.
            for x in &mut halves {
                let signs = _mm256_setr_ps(1.0, -1.0, 1.0, -1.0, 1.0, -1.0, 1.0, -1.0);
                *x = _mm256_fmadd_ps(*x, signs, _mm256_permute_ps::<0b10_11_00_01>(*x));
                let signs = _mm256_setr_ps(1.0, 1.0, -1.0, -1.0, 1.0, 1.0, -1.0, -1.0);
                *x = _mm256_fmadd_ps(*x, signs, _mm256_permute_ps::<0b01_00_11_10>(*x));
                let signs = _mm256_setr_ps(1.0, 1.0, 1.0, 1.0, -1.0, -1.0, -1.0, -1.0);
                *x = _mm256_fmadd_ps(*x, signs, _mm256_permute2f128_ps::<1>(*x, *x));
            }
            transmute([_mm256_add_ps(halves[0], halves[1]), _mm256_sub_ps(halves[0], halves[1])])
        }
    }

    #[inline(always)]
    fn prefetch_address<const INTO_L1: bool>(self, address: *const u8) {
        super::prefetch::prefetch_address::<INTO_L1>(address);
    }

    #[inline(always)]
    fn load_vector(self, values: &[f32]) -> FloatVector {
        values.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0.0; VECTOR_WIDTH];
            padded[..values.len()].copy_from_slice(values);
            padded
        })
    }

    #[inline(always)]
    fn store_vector(self, values: FloatVector, y: &mut [f32]) {
        match y.first_chunk_mut() {
            Some(full_vector) => *full_vector = values,
            None => y.copy_from_slice(&values[..y.len()]),
        }
    }
}
