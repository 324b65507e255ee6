//! What ends a run early: Ctrl-C, SIGTERM and `--deadline`.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

use adscope::formats::parsing::parse_time;

/// Passes the deadline to a cluster's child processes, so that a restart does not extend it.
const INHERITED_DEADLINE: &str = "ADSCOPE_INHERITED_DEADLINE";
const MAX_DEADLINE: Duration = Duration::from_secs(366 * 86_400);

/// The first signal asks the job to stop, and a second Ctrl-C ends the process at once.
pub struct SignalHandler {
    pub stop: Arc<AtomicBool>,
    last_signal: Arc<AtomicI32>,
}

impl SignalHandler {
    pub fn install() -> Result<Self> {
        let (stop, received) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicI32::new(0)));
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
        let handler = Self { stop: stop.clone(), last_signal: received.clone() };
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            let mut first_signal_at = None;
            for signal in signals.forever() {
                // One request may arrive twice, through the process group and through a supervisor.
                if first_signal_at.get_or_insert_with(std::time::Instant::now).elapsed() > Duration::from_millis(300)
                    && signal == SIGINT
                {
                    signal_hook::low_level::exit(128 + signal);
                }
                let is_first = received.swap(signal, Ordering::Relaxed) == 0;
                stop.store(true, Ordering::Relaxed);
                if is_first {
                    tracing::info!("stopping after the finished videos are committed");
                }
            }
        })?;
        Ok(handler)
    }

    /// 128 plus the signal number, or 1 if the signal went to another process of the job.
    pub fn get_exit_status(&self) -> u8 {
        match self.last_signal.load(Ordering::Relaxed) {
            0 => 1,
            signal => 128 + signal as u8,
        }
    }
}

/// A duration from now, or an absolute time.
#[derive(Clone, Copy)]
pub struct Deadline(SystemTime);

impl FromStr for Deadline {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        match seconds.or_else(|| humantime::parse_duration(text).ok()) {
            Some(duration) => {
                ensure!(duration <= MAX_DEADLINE, "the deadline must be within a year");
                Ok(Self(SystemTime::now() + duration))
            }
            None => {
                let time = parse_time(text).context("expected a duration such as 90m or 6h, or a date and time")?;
                Ok(Self(time.into()))
            }
        }
    }
}

impl Deadline {
    /// The absolute time. It must be called before the process starts any thread.
    pub fn resolve_time(self) -> SystemTime {
        let inherited = std::env::var(INHERITED_DEADLINE).ok().and_then(|text| humantime::parse_rfc3339(&text).ok());
        let time = inherited.unwrap_or(self.0).max(SystemTime::UNIX_EPOCH);
        // SAFETY: no other thread runs yet.
        unsafe { std::env::set_var(INHERITED_DEADLINE, humantime::format_rfc3339(time).to_string()) };
        time
    }
}
