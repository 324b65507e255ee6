//! AVX-512 with VNNI: 32 registers of 16 lanes, and single-instruction integer multiply-accumulate.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::simd::{FloatVector, Simd, VECTOR_WIDTH};

/// A value exists only if the CPU supports AVX-512 with VNNI.
#[derive(Clone, Copy)]
pub struct Vnni(());

impl Vnni {
    pub fn detect() -> Option<Self> {
        let has_avx512 = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
        (has_avx512 && is_x86_feature_detected!("avx512vnni")).then_some(Self(()))
    }
}

/// Returns a mask of the first `length` lanes.
#[inline(always)]
pub fn build_lane_mask(length: usize) -> __mmask16 {
    ((1u32 << length.min(VECTOR_WIDTH)) - 1) as u16
}

impl Simd for Vnni {
    type Accumulator = __m512i;
    const LANE_COUNT: usize = 16;
    const TILE_ROW_COUNT: usize = 8;
    const TILE_REGISTER_COUNT: usize = 3;
    const INPUT_ZERO_POINT: i32 = 128;

    fn run_vectorized<T>(self, operation: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn run_with_features<T>(operation: impl FnOnce() -> T) -> T {
            operation()
        }
        // SAFETY: `self` exists only if the CPU supports these features.
        unsafe { run_with_features(operation) }
    }

    #[inline(always)]
    fn add_products<const IS_INT8: bool>(self, sums: __m512i, input: i32, weights: __m512i) -> __m512i {
        // SAFETY: as in `run_vectorized`.
        unsafe {
            let input = _mm512_set1_epi32(input);
            if IS_INT8 { _mm512_dpbusd_epi32(sums, input, weights) } else { _mm512_dpwssd_epi32(sums, input, weights) }
        }
    }

    #[inline(always)]
    fn apply_hadamard(self, values: FloatVector) -> FloatVector {
        // SAFETY: as in `run_vectorized`, and both types are 64 bytes with no invalid values.
        unsafe {
            let mut x: __m512 = transmute(values);
            // In each butterfly, the upper lane of a pair receives the difference.
            macro_rules! butterfly {
                ($partner:expr, $upper:literal) => {
                    x = _mm512_fmadd_ps(
                        x,
                        _mm512_mask_blend_ps($upper, _mm512_set1_ps(1.0), _mm512_set1_ps(-1.0)),
                        $partner,
                    )
                };
            }
            butterfly!(_mm512_permute_ps::<0b10_11_00_01>(x), 0xAAAA);
            butterfly!(_mm512_permute_ps::<0b01_00_11_10>(x), 0xCCCC);
            butterfly!(_mm512_shuffle_f32x4::<0b10_11_00_01>(x, x), 0xF0F0);
            butterfly!(_mm512_shuffle_f32x4::<0b01_00_11_10>(x, x), 0xFF00);
            transmute(x)
        }
    }

    #[inline(always)]
    fn prefetch_address<const INTO_L1: bool>(self, address: *const u8) {
        super::prefetch::prefetch_address::<INTO_L1>(address);
    }

    #[inline(always)]
    fn load_vector(self, values: &[f32]) -> FloatVector {
        // SAFETY: as in `apply_hadamard`, and the mask covers only values inside the slice.
        values.first_chunk().copied().unwrap_or_else(|| unsafe {
            transmute::<__m512, FloatVector>(_mm512_maskz_loadu_ps(build_lane_mask(values.len()), values.as_ptr()))
        })
    }

    #[inline(always)]
    fn store_vector(self, values: FloatVector, y: &mut [f32]) {
        // SAFETY: as in `load_vector`.
        unsafe {
            _mm512_mask_storeu_ps(y.as_mut_ptr(), build_lane_mask(y.len()), transmute::<FloatVector, __m512>(values))
        }
    }
}
