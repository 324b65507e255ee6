//! Allocator tuning for the job and its decoder processes.

/// Makes malloc retain freed memory. Each layer and frame frees megabytes that the next would fault in again.
pub fn configure_allocator() {
    // SAFETY: these calls only set the allocator's thresholds.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 20);
    }
}
