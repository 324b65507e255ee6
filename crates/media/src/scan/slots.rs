//! Bounds the number of decoder processes, and keeps idle ones for reuse.

use std::sync::{Condvar, Mutex};

use super::failure::Failure;
use super::process::DecoderProcess;
use super::watchdog::{POLL_INTERVAL, Watchdog};

/// The permission to run one pass at a time.
#[derive(Default)]
pub struct DecoderSlot {
    /// The CUDA device that the slot's process may decode on.
    pub gpu_index: Option<usize>,
    /// The idle process, if one has been started.
    pub process: Option<DecoderProcess>,
}

/// A semaphore whose permits are [`DecoderSlot`]s.
pub struct SlotSemaphore {
    free_slots: Mutex<Vec<DecoderSlot>>,
    slot_released: Condvar,
}

impl SlotSemaphore {
    /// Creates `cpu_slot_count` slots without a GPU, and one slot for each entry of `gpu_indices`.
    pub fn new(cpu_slot_count: usize, gpu_indices: &[usize]) -> Self {
        let devices = std::iter::repeat_n(None, cpu_slot_count).chain(gpu_indices.iter().copied().map(Some));
        let slots = devices.map(|gpu_index| DecoderSlot { gpu_index, process: None }).collect();
        Self { free_slots: Mutex::new(slots), slot_released: Condvar::new() }
    }

    /// Blocks until a slot is free. Among several, it selects by `prefers_gpu`, and then one that has a process.
    pub fn acquire(&self, prefers_gpu: bool, watchdog: &Watchdog) -> Result<SlotGuard<'_>, Failure> {
        let mut free_slots = self.free_slots.lock().unwrap();
        loop {
            watchdog.check_cancelled()?;
            let rank_slot = |slot: &DecoderSlot| (slot.gpu_index.is_some() == prefers_gpu, slot.process.is_some());
            if let Some(index) = (0..free_slots.len()).max_by_key(|index| rank_slot(&free_slots[*index])) {
                return Ok(SlotGuard { slot: free_slots.remove(index), semaphore: self });
            }
            free_slots = self.slot_released.wait_timeout(free_slots, POLL_INTERVAL).unwrap().0;
        }
    }
}

/// An acquired slot, which is released on drop.
pub struct SlotGuard<'a> {
    pub slot: DecoderSlot,
    semaphore: &'a SlotSemaphore,
}

impl Drop for SlotGuard<'_> {
    fn drop(&mut self) {
        self.semaphore.free_slots.lock().unwrap().push(std::mem::take(&mut self.slot));
        self.semaphore.slot_released.notify_one();
    }
}
