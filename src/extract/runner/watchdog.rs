//! Detects a device call that never returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use tch::Device;

/// A timeout is counted in this many polls rather than in wall time, so that suspending the process cannot trigger it.
const POLLS_PER_TIMEOUT: u32 = 10;

/// The progress of one device thread: a counter that is odd while a device call is running.
#[derive(Default)]
pub struct DeviceHeartbeat(AtomicU64);

impl DeviceHeartbeat {
    /// Runs `device_call`, which must not panic, under the watchdog's timeout.
    pub fn monitor_call<T>(&self, device_call: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, Ordering::Relaxed);
        let result = device_call();
        self.0.fetch_add(1, Ordering::Relaxed);
        result
    }
}

/// Returns the first device whose call exceeds `timeout`, or `None` once every sender of `exit_signal` is dropped.
pub fn wait_for_hung_device(
    heartbeats: &[(Device, Arc<DeviceHeartbeat>)],
    timeout: Duration,
    exit_signal: &Receiver<()>,
) -> Option<Device> {
    let mut observations = vec![(0, 0); heartbeats.len()];
    while exit_signal.recv_timeout(timeout / POLLS_PER_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
        for ((device, heartbeat), (previous_counter, stalled_poll_count)) in heartbeats.iter().zip(&mut observations) {
            let counter = heartbeat.0.load(Ordering::Relaxed);
            let is_stalled = counter % 2 == 1 && counter == *previous_counter;
            (*previous_counter, *stalled_poll_count) = (counter, if is_stalled { *stalled_poll_count + 1 } else { 0 });
            if *stalled_poll_count >= POLLS_PER_TIMEOUT {
                return Some(*device);
            }
        }
    }
    None
}
