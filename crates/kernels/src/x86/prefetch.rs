//! Software prefetching, which all x86-64 instruction sets share.

use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};

/// Prefetches `address` into the L1 cache if `INTO_L1`, else into L2.
#[inline(always)]
pub fn prefetch_address<const INTO_L1: bool>(address: *const u8) {
    // SAFETY: every x86-64 CPU supports SSE, and a prefetch never faults, whatever the address.
    unsafe {
        if INTO_L1 { _mm_prefetch::<_MM_HINT_T0>(address.cast()) } else { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}
