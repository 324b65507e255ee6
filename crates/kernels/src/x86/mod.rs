//! The kernels' x86-64 instruction sets.

mod attention;
pub mod avx2;
pub mod avx512;
mod detection;
mod prefetch;

pub use attention::PackedKeys;
pub use detection::{InstructionSet, get_best_instruction_set, has_bf16};
