//! Compares the kernels with float64 references, on seeded shapes that do not fill their tiles.
//!
//! Each test is instantiated per instruction set, and is ignored if `build.rs` did not detect that set.

use fastrand::Rng;

use crate::x86::InstructionSet;
use crate::x86::avx2::Avx2;
use crate::x86::avx512::Vnni;
use crate::{Convolution, ConvolutionGeometry, Epilogue, FusedLayerNorm, HEAD_WIDTH, Int8Linear, PackedKeys};

const MISSING_FEATURE_MESSAGE: &str =
    "this CPU lacks an instruction set of the build host; rebuild after `cargo clean -p adscope-kernels`";

macro_rules! define_integer_kernel_tests {
    ($module:ident, $host_cfg:meta, $ignore_reason:literal, $instruction_set:expr) => {
        mod $module {
            use super::*;

            define_integer_kernel_tests!(@tests $host_cfg, $ignore_reason, $instruction_set, {
                linear_error_is_below_three_percent_and_rows_are_batch_independent => check_linear_layer,
                quantization_applies_fused_layer_norm => check_fused_layer_norm,
                convolution_error_is_below_a_fifth_of_a_percent => check_convolution,
                maximum_convolution_sum_does_not_overflow => check_maximum_convolution_sum,
            });
        }
    };
    (@tests $host_cfg:meta, $ignore_reason:literal, $instruction_set:expr, { $($test:ident => $check:ident,)* }) => {$(
        #[test]
        #[cfg_attr(not($host_cfg), ignore = $ignore_reason)]
        fn $test() {
            $check($instruction_set.expect(MISSING_FEATURE_MESSAGE));
        }
    )*};
}

define_integer_kernel_tests!(avx2, host_avx2, "requires AVX2 and FMA", Avx2::detect().map(InstructionSet::Avx2));
define_integer_kernel_tests!(vnni, host_avx512_vnni, "requires AVX-512 VNNI", Vnni::detect().map(InstructionSet::Vnni));

fn generate_values(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

fn compute_dot_product(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(left, right)| f64::from(left * right)).sum()
}

/// Asserts that the L2 norm of the error is below `tolerance` times the L2 norm of `expected`.
#[track_caller]
fn assert_relative_error(actual: &[f32], expected: &[f64], tolerance: f64, seed: u64) {
    assert_eq!(actual.len(), expected.len());
    let squared_error: f64 = actual.iter().zip(expected).map(|(left, right)| (f64::from(*left) - right).powi(2)).sum();
    let relative_error = (squared_error / expected.iter().map(|value| value * value).sum::<f64>()).sqrt();
    assert!(relative_error < tolerance, "seed {seed}: relative error {relative_error} exceeds {tolerance}");
}

/// Returns each epilogue with its expected result for `outputs`. The identity is last.
fn list_epilogue_cases(outputs: Vec<f64>, residual: &[f32]) -> [(Epilogue<'_>, Vec<f64>); 4] {
    let compute_gelu = |x: &f64| 0.5 * x * (1.0 + (0.797_884_56 * (x + 0.044_715 * x.powi(3))).tanh());
    [
        (Epilogue::Gelu, outputs.iter().map(compute_gelu).collect()),
        (Epilogue::Relu, outputs.iter().map(|x| x.max(0.0)).collect()),
        (Epilogue::AddResidual(residual), outputs.iter().zip(residual).map(|(a, b)| a + f64::from(*b)).collect()),
        (Epilogue::Identity, outputs),
    ]
}

fn check_linear_layer(instruction_set: InstructionSet) {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (row_count, input_count, output_count) = (rng.usize(1..230), rng.usize(8..300), rng.usize(16..150));
        let [mut x, weight, bias, residual] =
            [row_count * input_count, output_count * input_count, output_count, row_count * output_count]
                .map(|count| generate_values(&mut rng, count));
        // One outlier channel, as in trained transformers.
        x.iter_mut().step_by(input_count).for_each(|value| *value *= 30.0);
        let layer = Int8Linear::with_instruction_set(instruction_set, &weight, Some(&bias), input_count);
        let compute_row = |x| {
            let parameters = weight.chunks(input_count).zip(&bias);
            parameters.map(move |(weight, bias)| compute_dot_product(x, weight) + f64::from(*bias))
        };
        let reference: Vec<_> = x.chunks(input_count).flat_map(compute_row).collect();
        let (quantized, mut y) = (layer.quantize_rows(&x, None), vec![f32::NAN; row_count * output_count]);
        for (epilogue, expected) in list_epilogue_cases(reference, &residual) {
            layer.forward(&quantized, epilogue, &mut y);
            assert_relative_error(&y, &expected, 0.03, seed);
        }
        let last_row = layer.quantize_rows(&x[(row_count - 1) * input_count..], None);
        let mut unbatched_output = vec![0.0; output_count];
        layer.forward(&last_row, Epilogue::Identity, &mut unbatched_output);
        assert_eq!(unbatched_output, y[(row_count - 1) * output_count..], "seed {seed}");
    }
}

fn check_fused_layer_norm(instruction_set: InstructionSet) {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let input_count = rng.usize(8..300);
        let [x, norm_weight, norm_bias, weight] =
            [1, 1, 1, 64].map(|row_count| generate_values(&mut rng, row_count * input_count));
        let x: Vec<_> = x.iter().map(|value| 5.0 * value + 20.0).collect();
        let mean = x.iter().sum::<f32>() / input_count as f32;
        let deviation = (x.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / input_count as f32 + 1.0).sqrt();
        let normalize = |index: usize| (x[index] - mean) / deviation * norm_weight[index] + norm_bias[index];
        let normalized: Vec<_> = (0..input_count).map(normalize).collect();
        let layer = Int8Linear::with_instruction_set(instruction_set, &weight, None, input_count);
        let norm = FusedLayerNorm { weight: &norm_weight, bias: &norm_bias, epsilon: 1.0 };
        let mut y = [f32::NAN; 64];
        layer.forward(&layer.quantize_rows(&x, Some(norm)), Epilogue::Identity, &mut y);
        let expected: Vec<_> = weight.chunks(input_count).map(|row| compute_dot_product(&normalized, row)).collect();
        assert_relative_error(&y, &expected, 0.03, seed);
    }
}

fn check_convolution(instruction_set: InstructionSet) {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut draw_pair = |min, max| [(); 2].map(|()| rng.usize(min..=max));
        let geometry = ConvolutionGeometry {
            kernel_size: draw_pair(1, 3),
            stride: draw_pair(1, 2),
            padding_before: draw_pair(0, 2),
            padding_after: draw_pair(0, 2),
        };
        // Two of every ten feature maps are too large for one strip.
        let input_size = if seed % 10 < 2 { draw_pair(70, 90) } else { draw_pair(3, 12) };
        let ([input_count, dense_output_count], is_dense) = (draw_pair(1, 60), seed % 2 == 0);
        let [output_count, group_size] = if is_dense { [dense_output_count, input_count] } else { [input_count, 1] };
        let [row_count, column_count] = geometry.compute_output_size(input_size);
        let kernel_area = geometry.kernel_size[0] * geometry.kernel_size[1];
        let (filter_length, output_length) = (group_size * kernel_area, row_count * column_count * output_count);
        let [x, weight, bias, residual] =
            [input_size[0] * input_size[1] * input_count, output_count * filter_length, output_count, output_length]
                .map(|count| generate_values(&mut rng, count));
        let reference = (0..output_length).map(|index| {
            let pixel = [index / output_count / column_count, index / output_count % column_count];
            let output_channel = index % output_count;
            let filter = &weight[output_channel * filter_length..][..filter_length];
            let terms = filter.iter().enumerate().filter_map(|(index, weight)| {
                let kernel_position = [index % kernel_area / geometry.kernel_size[1], index % geometry.kernel_size[1]];
                let [row, column] = [0, 1].map(|axis| {
                    let padded = pixel[axis] * geometry.stride[axis] + kernel_position[axis];
                    padded.checked_sub(geometry.padding_before[axis]).filter(|position| *position < input_size[axis])
                });
                let input_channel = if is_dense { index / kernel_area } else { output_channel };
                Some(f64::from(weight * x[(row? * input_size[1] + column?) * input_count + input_channel]))
            });
            terms.sum::<f64>() + f64::from(bias[output_channel])
        });
        let pack_weights = if is_dense { Convolution::pack_dense } else { Convolution::pack_depthwise };
        let (layer, mut y) = (pack_weights(instruction_set, geometry, &weight, &bias), vec![f32::NAN; output_length]);
        for (epilogue, expected) in list_epilogue_cases(reference.collect(), &residual) {
            layer.forward(&x, input_size, epilogue, &mut y);
            assert_relative_error(&y, &expected, 0.002, seed);
        }
    }
}

fn check_maximum_convolution_sum(instruction_set: InstructionSet) {
    let layer = Convolution::pack_dense(instruction_set, ConvolutionGeometry::POINTWISE, &[-3.0; 4000], &[0.0]);
    let mut y = [0.0];
    layer.forward(&[-2.0; 4000], [1, 1], Epilogue::Identity, &mut y);
    assert!((y[0] / 24_000.0 - 1.0).abs() < 0.01, "expected 24000, got {y:?}");
}

#[test]
#[cfg_attr(not(host_avx512_bf16), ignore = "requires AVX-512 BF16")]
fn attention_error_is_below_two_percent() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (head_count, key_count, query_count) = (rng.usize(1..4), rng.usize(1..200), rng.usize(1..20));
        let width = head_count * HEAD_WIDTH;
        let [keys, values, mut queries] =
            [key_count, key_count, query_count].map(|row_count| generate_values(&mut rng, row_count * width));
        queries.iter_mut().for_each(|value| *value *= 8.0);
        let mut expected = Vec::new();
        for (query, head) in queries.chunks(HEAD_WIDTH).zip((0..head_count).cycle()) {
            let offset = head * HEAD_WIDTH;
            let weights: Vec<_> =
                keys.chunks(width).map(|key| (compute_dot_product(query, &key[offset..]) / 8.0).exp()).collect();
            expected.extend((offset..offset + HEAD_WIDTH).map(|column| {
                let terms =
                    weights.iter().zip(values.chunks(width)).map(|(weight, row)| weight * f64::from(row[column]));
                terms.sum::<f64>() / weights.iter().sum::<f64>()
            }));
        }
        let packed = PackedKeys::pack_if_supported(&keys, &values, head_count).expect(MISSING_FEATURE_MESSAGE);
        let mut actual = vec![f32::NAN; queries.len()];
        packed.compute_attention(&queries, &mut actual);
        assert_relative_error(&actual, &expected, 0.02, seed);
    }
}
