//! Decides whether the lease holder is still running, from its process ID and its heartbeats.
//!
//! A wrong decision can delay or abort a run, but never corrupts the lake.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{DateTime, Utc};

use crate::manifest::{LeaseHolder, Manifest};
use crate::{Address, LakeOptions, layout};

fn read_last_heartbeat(root: &Address, manifest: &Manifest) -> Result<DateTime<Utc>> {
    let heartbeat_file = root.join(&layout::format_heartbeat_path(&manifest.run_id)).stat()?;
    Ok(heartbeat_file.map_or(manifest.committed_at, |heartbeat_file| heartbeat_file.modified))
}

fn is_older_than(time: DateTime<Utc>, age: Duration) -> bool {
    time + age < Utc::now()
}

/// Returns whether the holder in `manifest` appears to be running. Does not wait for a heartbeat.
pub fn is_held(root: &Address, manifest: &Manifest) -> Result<bool> {
    Ok(manifest.holder.as_ref().is_some_and(|holder| is_alive(holder) != Some(false))
        && !is_older_than(read_last_heartbeat(root, manifest)?, LakeOptions::default().lease_timeout))
}

/// Returns whether `holder` has exited or its lease has expired. May block for up to `options.lease_timeout`.
pub fn is_abandoned(root: &Address, manifest: &Manifest, holder: &LeaseHolder, options: &LakeOptions) -> Result<bool> {
    let is_holder_alive = is_alive(holder);
    if is_holder_alive == Some(false) {
        return Ok(true);
    }
    let last_heartbeat = read_last_heartbeat(root, manifest)?;
    if is_holder_alive == Some(true) && !is_older_than(last_heartbeat, options.lease_timeout) {
        return Ok(false);
    }
    // Clocks differ between hosts, so the absence of heartbeats must also be observed on the local clock.
    tracing::info!("waiting for a heartbeat from run {} on {}", manifest.run_id, holder.host);
    let wait_start = Instant::now();
    loop {
        thread::sleep(options.heartbeat_interval / 5);
        if read_last_heartbeat(root, manifest)? != last_heartbeat {
            return Ok(false);
        }
        let is_expired = is_older_than(last_heartbeat, options.lease_timeout);
        let observation_time = if is_expired { 2 * options.heartbeat_interval } else { options.lease_timeout };
        if wait_start.elapsed() >= observation_time {
            return Ok(true);
        }
    }
}

/// Returns the lease holder record of this process.
pub fn describe_current_process() -> Result<LeaseHolder> {
    let (host, pid) = (gethostname::gethostname().to_string_lossy().into_owned(), std::process::id());
    let (pid_namespace, start_ticks) = read_pid_namespace().zip(read_process_start_ticks(pid)).unwrap_or_default();
    Ok(LeaseHolder {
        host,
        pid,
        acquired_at: Utc::now(),
        pid_namespace,
        start_ticks,
        token: layout::generate_unique_id()?,
    })
}

/// Returns whether the holder's process exists, or `None` if it is not visible from this PID namespace.
fn is_alive(holder: &LeaseHolder) -> Option<bool> {
    if read_pid_namespace()? != holder.pid_namespace {
        return None;
    }
    match read_process_start_ticks(holder.pid) {
        Some(start_ticks) => Some(start_ticks == holder.start_ticks),
        None if std::path::Path::new(&format!("/proc/{}", holder.pid)).exists() => Some(false),
        None => {
            // SAFETY: signal 0 is never delivered. The call only tests for a process that /proc may hide.
            let status = unsafe { libc::kill(holder.pid.try_into().ok()?, 0) };
            (status != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)).then_some(false)
        }
    }
}

fn read_pid_namespace() -> Option<String> {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot_id.trim(), std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

/// Returns the start time of process `pid` in clock ticks since boot, or `None` if it is absent or a zombie.
fn read_process_start_ticks(pid: u32) -> Option<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The first field after the command name is field 3 (state); the start time is field 22.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(18)?.parse().ok()
}
