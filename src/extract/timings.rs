//! Per-stage timings. Threads outnumber cores, so computation is measured in CPU time and storage I/O in wall time.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Accumulates durations by stage name.
#[derive(Default)]
pub struct StageTimings(Mutex<BTreeMap<&'static str, Duration>>);

impl StageTimings {
    /// Runs `task` and adds this thread's CPU time to `stage`.
    pub fn measure_cpu_time<T>(&self, stage: &'static str, task: impl FnOnce() -> T) -> T {
        let start = get_thread_cpu_time();
        let result = task();
        self.add_duration(stage, get_thread_cpu_time() - start);
        result
    }

    /// Runs `task` and adds the elapsed wall time to `stage`.
    pub fn measure_wall_time<T>(&self, stage: &'static str, task: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = task();
        self.add_duration(stage, start.elapsed());
        result
    }

    /// Adds an externally measured `duration` to `stage`.
    pub fn add_duration(&self, stage: &'static str, duration: Duration) {
        *self.0.lock().unwrap().entry(stage).or_default() += duration;
    }

    /// Returns the total of each stage.
    pub fn get_totals(&self) -> Vec<(&'static str, Duration)> {
        self.0.lock().unwrap().iter().map(|(stage, duration)| (*stage, *duration)).collect()
    }
}

fn get_thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
