//! A process's temporary directory: its downloads, and a marker that names the videos in flight in case it crashes.
//!
//! A crash is attributed to a video only on evidence: a fault signal, or an out-of-memory kill. A plain `kill -9` or a
//! power cut is attributed to none.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// Locked while its process lives, and written to when the process receives a fault signal.
const FAULT_FILE: &str = "fault";
const MARKER_FILE: &str = "in-flight.json";

static FAULT_DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

#[derive(Default, Serialize, Deserialize)]
struct CrashMarker {
    video_ids: Vec<String>,
    /// The kernel's count of out-of-memory kills when the marker was written.
    oom_kill_count: u64,
}

/// Deleted on drop, or else by the next process that indexes the same lake on this host.
pub struct ScratchDirectory {
    directory: TempDir,
    fault_file: File,
    marker_file: File,
    in_flight_ids: Mutex<Vec<String>>,
}

impl ScratchDirectory {
    /// Returns a new directory, and the videos that were in flight when earlier processes for `lake` crashed.
    pub fn create(lake: &str) -> Result<(Self, Vec<String>)> {
        let prefix = format!("adscope-{}-", &blake3::hash(lake.as_bytes()).to_hex()[..12]);
        let parent = std::env::temp_dir();
        let create_directory = || -> Result<_> {
            let directory = tempfile::Builder::new().prefix(&prefix).tempdir_in(&parent)?;
            // The file is named only once it is locked, or another process could conclude that this one is dead.
            let fault_file = tempfile::NamedTempFile::new_in(&directory)?;
            fault_file.as_file().lock()?;
            let marker_file = File::create(directory.path().join(MARKER_FILE))?;
            Ok((fault_file.persist(directory.path().join(FAULT_FILE))?, marker_file, directory))
        };
        let (fault_file, marker_file, directory) =
            create_directory().with_context(|| format!("cannot write in {}", parent.display()))?;
        let user_id = fault_file.metadata()?.uid();
        let siblings = fs::read_dir(&parent)?.flatten().filter(|entry| {
            let is_owned = || entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user_id);
            entry.file_name().to_string_lossy().starts_with(&prefix) && is_owned()
        });
        let crashed_video_ids = siblings.filter_map(|entry| reclaim_directory(&entry.path())).flatten().collect();
        Ok((Self { directory, fault_file, marker_file, in_flight_ids: Mutex::default() }, crashed_video_ids))
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Makes a fault signal write to the fault file before it ends the process.
    pub fn install_fault_handlers(&self) {
        FAULT_DESCRIPTOR.store(self.fault_file.as_raw_fd(), Ordering::Relaxed);
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE] {
            // SAFETY: a zeroed `sigaction` is valid, and the handler makes only async-signal-safe calls.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = handle_fault as *const () as usize;
                action.sa_flags = libc::SA_RESETHAND | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }

    /// Runs `function` with `video_id` in the crash marker.
    pub fn mark_in_flight<T>(&self, video_id: &str, function: impl FnOnce() -> T) -> T {
        self.update_marker(|video_ids| video_ids.push(video_id.into()));
        let result = function();
        self.update_marker(|video_ids| video_ids.retain(|other| other != video_id));
        result
    }

    fn update_marker(&self, update: impl FnOnce(&mut Vec<String>)) {
        let mut video_ids = self.in_flight_ids.lock().unwrap();
        update(&mut video_ids);
        let marker = CrashMarker { video_ids: video_ids.clone(), oom_kill_count: read_oom_kill_count() };
        // Padded and overwritten in place, because ext4 flushes a file that is truncated and rewritten.
        let mut json = serde_json::to_vec(&marker).unwrap_or_default();
        let previous_length = self.marker_file.metadata().map_or(0, |metadata| metadata.len() as usize);
        json.resize(json.len().max(previous_length), b' ');
        // The marker matters only after a crash, so a full disk must not stop the job.
        let _ = self.marker_file.write_all_at(&json, 0);
    }
}

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        let _ =
            FAULT_DESCRIPTOR.compare_exchange(self.fault_file.as_raw_fd(), -1, Ordering::Relaxed, Ordering::Relaxed);
    }
}

extern "C" fn handle_fault(signal: libc::c_int) {
    // SAFETY: both calls are async-signal-safe. The default action has been restored, so `raise` ends the process.
    unsafe {
        libc::write(FAULT_DESCRIPTOR.load(Ordering::Relaxed), c"!".as_ptr().cast(), 1);
        libc::raise(signal);
    }
}

/// Deletes `directory` if its process is dead, and returns the videos that were in flight if it crashed.
fn reclaim_directory(directory: &Path) -> Option<Vec<String>> {
    let fault_file = File::open(directory.join(FAULT_FILE)).ok()?;
    fault_file.try_lock().ok()?;
    let marker =
        fs::read(directory.join(MARKER_FILE)).ok().and_then(|bytes| serde_json::from_slice::<CrashMarker>(&bytes).ok());
    fs::remove_dir_all(directory).ok()?;
    let had_fault = fault_file.metadata().ok()?.len() > 0;
    marker.filter(|marker| had_fault || read_oom_kill_count() > marker.oom_kill_count).map(|marker| marker.video_ids)
}

fn read_oom_kill_count() -> u64 {
    let parse_count = |text: String| text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
    fs::read_to_string("/proc/vmstat").ok().and_then(parse_count).unwrap_or(0)
}
