//! Cancellation and timeouts for the decoder processes of one file.
//!
//! Only time spent waiting for a decoder counts, so a slow consumer or a suspended job is never mistaken for a stall.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::process::ChildStdout;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::failure::Failure;
use super::settings::LimitSettings;

/// Interval at which a blocked thread checks for cancellation.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// State that all passes over one file share.
pub struct Watchdog<'a> {
    limits: &'a LimitSettings,
    stop_flag: &'a AtomicBool,
    /// Set when one pass has failed, to end the others.
    pub is_aborted: AtomicBool,
    active_pass_count: AtomicU32,
    /// The mean wait of the active passes, accumulated in nanoseconds. Concurrent waits thus count once.
    total_wait_ns: AtomicU64,
}

impl<'a> Watchdog<'a> {
    pub fn new(limits: &'a LimitSettings, stop_flag: &'a AtomicBool) -> Self {
        Self { limits, stop_flag, is_aborted: false.into(), active_pass_count: 0.into(), total_wait_ns: 0.into() }
    }

    /// Returns [`Failure::Stopped`] if the job is stopping or another pass has failed.
    pub fn check_cancelled(&self) -> Result<(), Failure> {
        if self.stop_flag.load(Relaxed) || self.is_aborted.load(Relaxed) { Err(Failure::Stopped) } else { Ok(()) }
    }

    /// Starts a pass that reads from `pipe`.
    pub fn create_reader<'b>(&'b self, pipe: &'b mut ChildStdout) -> TimeoutReader<'b> {
        self.active_pass_count.fetch_add(1, Relaxed);
        TimeoutReader { pipe, watchdog: self, failure: None }
    }

    /// Blocks until `pipe` is readable.
    fn wait_for_data(&self, pipe: &ChildStdout) -> Result<(), Failure> {
        let (LimitSettings { max_decode_s, max_stall_s, .. }, mut stall) = (self.limits, Duration::ZERO);
        loop {
            let mut descriptor = libc::pollfd { fd: pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            let start = Instant::now();
            // SAFETY: one open descriptor is passed.
            let is_readable = unsafe { libc::poll(&mut descriptor, 1, POLL_INTERVAL.as_millis() as i32) } > 0;
            let wait = start.elapsed().min(POLL_INTERVAL);
            let mean_wait_ns = (wait / self.active_pass_count.load(Relaxed).max(1)).as_nanos() as u64;
            let total_wait = Duration::from_nanos(self.total_wait_ns.fetch_add(mean_wait_ns, Relaxed) + mean_wait_ns);
            if total_wait.as_secs_f64() > *max_decode_s {
                return Err(Failure::OverLimit(format!("decoding took over {max_decode_s} s (limits.max_decode_s)")));
            }
            if is_readable {
                return Ok(());
            }
            self.check_cancelled()?;
            stall += wait;
            if stall.as_secs_f64() > *max_stall_s {
                return Err(Failure::Crashed(format!("the decoder stalled for {max_stall_s} s (limits.max_stall_s)")));
            }
        }
    }
}

/// A decoder's output. Reading fails on a timeout or on cancellation.
pub struct TimeoutReader<'a> {
    pipe: &'a mut ChildStdout,
    watchdog: &'a Watchdog<'a>,
    /// The cause of the last read error, unless the pipe itself failed.
    pub failure: Option<Failure>,
}

impl Read for TimeoutReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.failure = self.watchdog.wait_for_data(self.pipe).err();
        if self.failure.is_some() { Err(io::ErrorKind::TimedOut.into()) } else { self.pipe.read(buffer) }
    }
}

impl Drop for TimeoutReader<'_> {
    fn drop(&mut self) {
        self.watchdog.active_pass_count.fetch_sub(1, Relaxed);
    }
}
