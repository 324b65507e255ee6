//! Detects the available instruction sets at run time.

use std::sync::LazyLock;

use super::avx2::Avx2;
use super::avx512::Vnni;

/// An instruction set with integer kernels.
#[derive(Clone, Copy)]
pub enum InstructionSet {
    Avx2(Avx2),
    Vnni(Vnni),
}

/// Returns the fastest instruction set that the CPU supports, limited by libtorch's `ATEN_CPU_CAPABILITY` variable.
pub fn get_best_instruction_set() -> Option<InstructionSet> {
    static BEST_INSTRUCTION_SET: LazyLock<Option<InstructionSet>> = LazyLock::new(|| {
        let max_capability = std::env::var("ATEN_CPU_CAPABILITY").unwrap_or("avx512".into());
        let avx2 = Avx2::detect().filter(|_| max_capability != "default").map(InstructionSet::Avx2);
        Vnni::detect().filter(|_| max_capability == "avx512").map(InstructionSet::Vnni).or(avx2)
    });
    *BEST_INSTRUCTION_SET
}

/// Whether the bf16 kernels can run.
pub fn has_bf16() -> bool {
    matches!(get_best_instruction_set(), Some(InstructionSet::Vnni(_))) && is_x86_feature_detected!("avx512bf16")
}
