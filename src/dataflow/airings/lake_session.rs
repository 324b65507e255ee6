//! Keeps all workers on the same version of the lake. Any worker stages rows, and only the lease holder commits.

use anyhow::{Context, Result};

use super::worker_group::WorkerGroup;
use crate::lake::{Address, LakeWriter, Snapshot, Stager};

pub struct LakeSession<'a> {
    /// `Some` on the lease holder only.
    writer: Option<&'a mut LakeWriter>,
    snapshot: Snapshot,
}

impl<'a> LakeSession<'a> {
    /// Opens the lease holder's version of the lake at `root` on every worker.
    pub fn open(workers: &mut WorkerGroup, root: &Address, writer: Option<&'a mut LakeWriter>) -> Result<Self> {
        let snapshot = open_committed_version(workers, root, writer.as_deref())?;
        Ok(Self { writer, snapshot })
    }

    pub fn is_lease_holder(&self) -> bool {
        self.writer.is_some()
    }

    /// The lake as of the last commit.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn create_stager(&self) -> Stager {
        Stager::new(self.snapshot.root(), self.snapshot.run_id())
    }

    /// Commits every worker's `stager` atomically. `stage_shared` adds what all workers have in common, on one of them.
    pub fn commit(
        &mut self,
        workers: &mut WorkerGroup,
        mut stager: Stager,
        stage_shared: impl FnOnce(&mut Stager) -> Result<()>,
    ) -> Result<()> {
        let stage_result = if self.is_lease_holder() { stage_shared(&mut stager) } else { Ok(()) };
        let mut changes = workers.all_gather(stage_result.and_then(|()| stager.flush()))?;
        changes.retain(|changes| !changes.is_empty());
        if !changes.is_empty() {
            workers.check_all(self.writer.as_mut().map_or(Ok(()), |writer| writer.commit(changes)))?;
            self.snapshot = open_committed_version(workers, self.snapshot.root(), self.writer.as_deref())?;
        }
        Ok(())
    }
}

fn open_committed_version(workers: &mut WorkerGroup, root: &Address, writer: Option<&LakeWriter>) -> Result<Snapshot> {
    let snapshot = writer.map(LakeWriter::snapshot);
    let versions = workers.all_gather(Ok(snapshot.as_ref().map(Snapshot::version)))?;
    let version = versions.into_iter().flatten().next().context("no worker holds the lake's lease")?;
    workers.check_all(snapshot.map_or_else(|| Snapshot::open_version(root, version), Ok))
}
