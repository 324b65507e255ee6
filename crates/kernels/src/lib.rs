//! CPU kernels for adscope's models: int8 linear layers and int16 convolutions on AVX2 and AVX-512, and bf16 attention.
//!
//! If the CPU lacks the instructions, the constructors return `None` and the caller falls back to a general runtime.

#![cfg_attr(not(target_arch = "x86_64"), allow(unused, reason = "no instruction set calls the kernels there"))]

mod convolution;
mod epilogue;
mod geometry;
mod linear;
mod panels;
mod simd;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
#[cfg(not(target_arch = "x86_64"))]
mod unsupported;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use convolution::Convolution;
pub use epilogue::Epilogue;
pub use geometry::ConvolutionGeometry;
pub use linear::{FusedLayerNorm, Int8Linear, Int8Rows};
pub use simd::HEAD_WIDTH;
#[cfg(not(target_arch = "x86_64"))]
use unsupported as native;
#[cfg(target_arch = "x86_64")]
use x86 as native;

pub use self::native::{PackedKeys, has_bf16};

/// Whether the integer kernels can run.
pub fn has_int8() -> bool {
    native::get_best_instruction_set().is_some()
}
