//! The writer lease: the exclusive right to append to the manifest log.
//!
//! A writer acquires the lease by writing the next manifest with itself as `holder`. That conditional write alone
//! guarantees safety, because the previous holder can no longer create its next version. Heartbeats and process IDs
//! only decide when a takeover is attempted.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use chrono::Utc;

use crate::liveness::{describe_current_process, is_abandoned};
use crate::manifest::{FORMAT_VERSION, Manifest};
use crate::storage::ignore_not_found;
use crate::{Address, LakeOptions, Snapshot, layout};

/// An acquired lease and the last version that its holder wrote.
pub struct Lease {
    snapshot: Snapshot,
    heartbeat_thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Lease {
    /// Acquires the lease of the lake at `root`. Fails if a live writer holds it.
    pub fn acquire(root: &Address, options: &LakeOptions) -> Result<Self> {
        let previous = match Manifest::load_latest(root)? {
            Some(previous) => previous,
            None => create_initial_manifest(root)?,
        };
        if let Some(holder) = &previous.holder {
            ensure!(
                is_abandoned(root, &previous, holder, options)?,
                "another job is writing to {root}: run {}, process {} on {}, since {}. Wait for it or stop it; \
                 the lease of a crashed job expires automatically",
                previous.run_id,
                holder.pid,
                holder.host,
                holder.acquired_at.format("%F %T UTC"),
            );
            tracing::info!("run {} did not finish; resuming from its last commit", previous.run_id);
        }

        let holder = describe_current_process()?;
        let run_id = format!("{:08}-{}", previous.run_count + 1, holder.acquired_at.format("%Y%m%dT%H%M%SZ"));
        let mut next = Manifest { run_count: previous.run_count + 1, run_id, holder: Some(holder), ..previous.clone() };
        let last_manifest = (previous.version > 0).then(|| layout::format_manifest_path(previous.version));
        for path in std::mem::take(&mut next.new_files).into_values().flatten().chain(last_manifest) {
            next.retain_file(path, previous.committed_at + options.run_retention);
        }
        let mut lease = Self { snapshot: Snapshot::new(root, previous, None), heartbeat_thread: None };
        lease.append_manifest(next)?;
        lease.heartbeat_thread = Some(start_heartbeat(
            root.join(&layout::format_heartbeat_path(lease.snapshot.run_id())),
            options.heartbeat_interval,
        )?);
        if root.as_path().is_none() {
            let probe = root.join(&layout::format_staged_path(lease.snapshot.run_id(), "probe"));
            let supports_conditional_writes = probe.put_if_absent(b"first")? && !probe.put_if_absent(b"second")?;
            ensure!(
                supports_conditional_writes,
                "the server of {root} ignores conditional writes (If-None-Match), which a lake requires"
            );
        }
        Ok(lease)
    }

    /// The last version that this writer wrote.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Fails if another writer has acquired the lease.
    pub fn ensure_held(&self) -> Result<()> {
        self.ensure_latest_version(self.snapshot.version())
    }

    /// Writes `next` as the next version of the lake.
    pub fn append_manifest(&mut self, mut next: Manifest) -> Result<()> {
        let root = self.snapshot.root().clone();
        (next.version, next.committed_at) = (self.snapshot.version() + 1, Utc::now());
        next.retained_until.retain(|_, expires_at| *expires_at > next.committed_at);
        // Old manifests are deleted, so a long-paused writer could find its next version absent. The latest version is
        // therefore checked before and after the write.
        self.ensure_held()?;
        let write_result =
            root.join(&layout::format_manifest_path(next.version)).put_if_absent(&serde_json::to_vec(&next)?);
        // A writer that wins the race may garbage-collect the temporary file of this write.
        ensure!(ignore_not_found(write_result)? == Some(true), self.format_takeover_message());
        self.ensure_latest_version(next.version)?;
        self.snapshot = Snapshot::new(&root, next, Some(&self.snapshot));
        Ok(())
    }

    /// Releases the lease, so that the next writer does not wait for the timeout.
    pub fn release(&mut self) -> Result<()> {
        if !self.stop_heartbeat() {
            return Ok(());
        }
        self.append_manifest(Manifest { holder: None, ..self.snapshot.manifest().clone() })?;
        self.snapshot.root().join(&layout::format_heartbeat_path(self.snapshot.run_id())).delete()
    }

    /// Replaces `error` with a takeover error if the lease was lost. The new holder deletes this writer's staged files,
    /// which otherwise surfaces as an unrelated I/O error.
    pub fn map_takeover_error(&self, error: anyhow::Error) -> anyhow::Error {
        match Manifest::load_latest(self.snapshot.root()) {
            Ok(Some(latest)) if latest.run_id != self.snapshot.run_id() => {
                anyhow::Error::msg(self.format_takeover_message())
            }
            _ => error,
        }
    }

    /// Returns whether the heartbeat thread was running.
    fn stop_heartbeat(&mut self) -> bool {
        let Some((stop_sender, thread_handle)) = self.heartbeat_thread.take() else { return false };
        drop(stop_sender);
        thread_handle.join().ok();
        true
    }

    fn ensure_latest_version(&self, version: u64) -> Result<()> {
        let latest = Manifest::find_latest_version(self.snapshot.root())?;
        ensure!(latest >= version, "the log of {} has been deleted or is no longer mounted", self.snapshot.root());
        ensure!(latest == version, self.format_takeover_message());
        Ok(())
    }

    fn format_takeover_message(&self) -> String {
        format!("another job is writing to {} and has acquired its lease; aborting this run", self.snapshot.root())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.stop_heartbeat();
    }
}

/// Creates the version-0 manifest of a new lake. Fails if `root` contains other files.
fn create_initial_manifest(root: &Address) -> Result<Manifest> {
    let mut foreign_file = None;
    root.walk(|entry| {
        // File managers and file servers create hidden files, and a concurrent writer may have just started the log.
        let is_hidden = entry.name.split('/').any(|part| part.starts_with('.'));
        if is_hidden || entry.name == layout::format_manifest_path(1) {
            return ControlFlow::Continue(());
        }
        foreign_file = Some(entry.name);
        ControlFlow::Break(())
    })?;
    if let Some(name) = foreign_file
        && Manifest::find_latest_version(root)? == 0
    {
        bail!("{root} is not a lake and is not empty (it contains {name}): specify a new or empty directory");
    }
    Ok(Manifest { format: FORMAT_VERSION, lake_id: layout::generate_unique_id()?, ..Manifest::default() })
}

fn start_heartbeat(heartbeat: Address, interval: Duration) -> Result<(mpsc::Sender<()>, JoinHandle<()>)> {
    let (stop_sender, stop_receiver) = mpsc::channel();
    let thread_handle = thread::Builder::new().name("heartbeat".into()).spawn(move || {
        while stop_receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            if let Err(error) = heartbeat.put(Utc::now().to_rfc3339().as_bytes()) {
                tracing::debug!("cannot write the heartbeat: {error:#}");
            }
        }
    })?;
    Ok((stop_sender, thread_handle))
}
