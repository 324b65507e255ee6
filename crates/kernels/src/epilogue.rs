//! Elementwise operations that are fused into a layer's output store.

use crate::simd::{FloatVector, Simd, map_lanes, round_to_bits};

/// Polynomial approximation of `2^x` on `[-0.5, 0.5]`, with a relative error of 1e-4.
const EXP2_COEFFICIENTS: [f32; 4] = [0.055_171_67, 0.242_611_12, 0.693_260_97, 0.999_928_06];
/// GELU is `x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 x^3))`, or `x / (1 + 2^(x * (a * x^2 + b)))` with `[a, b]`.
const GELU_COEFFICIENTS: [f32; 2] = [-0.102_943_24, -2.302_208];

/// The operation applied to each output of a layer before it is stored.
#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    /// No operation.
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// The tanh approximation of GELU.
    Gelu,
    /// Adds the element of this slice that has the same index.
    AddResidual(&'a [f32]),
}

impl<'a> Epilogue<'a> {
    /// Returns the epilogue for the outputs from index `start` on.
    #[inline(always)]
    pub(crate) fn skip_outputs(self, start: usize) -> Self {
        if let Self::AddResidual(residual) = self { Self::AddResidual(&residual[start..]) } else { self }
    }

    /// Applies the epilogue to `values` and stores as many of them as fit in `y`.
    #[inline(always)]
    pub(crate) fn apply_and_store(self, simd: impl Simd, values: FloatVector, y: &mut [f32]) {
        let values = match self {
            Self::Identity => values,
            Self::Relu => map_lanes(|lane| if values[lane] > 0.0 { values[lane] } else { 0.0 }),
            Self::Gelu => apply_gelu(values),
            Self::AddResidual(residual) => {
                let residual = simd.load_vector(residual);
                map_lanes(|lane| values[lane] + residual[lane])
            }
        };
        simd.store_vector(values, y);
    }
}

#[inline(always)]
fn apply_gelu(mut values: FloatVector) -> FloatVector {
    for x in &mut values {
        let exponent = (*x * (*x * *x).mul_add(GELU_COEFFICIENTS[0], GELU_COEFFICIENTS[1])).clamp(-60.0, 60.0);
        let integer_bits = round_to_bits(exponent, 1.0, 0);
        let fraction = exponent - (f32::from_bits(integer_bits) - f32::from_bits(round_to_bits(0.0, 1.0, 0)));
        let power = fraction
            .mul_add(EXP2_COEFFICIENTS[0], EXP2_COEFFICIENTS[1])
            .mul_add(fraction, EXP2_COEFFICIENTS[2])
            .mul_add(fraction, EXP2_COEFFICIENTS[3]);
        // The integer part is added directly to the float's exponent field.
        *x /= 1.0 + f32::from_bits(power.to_bits().wrapping_add(integer_bits << 23));
    }
    values
}
