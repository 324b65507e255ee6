//! Commits an epoch, on worker 0, when the frontier shows that every worker has flushed it.
//!
//! Invariant: epochs are committed in order, and none after one has failed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Operator;

use super::executor::Executor;
use crate::dataflow::index::coordinator::SharedCoordinator;
use crate::dataflow::index::messages::{CommitResult, EpochChanges};
use crate::dataflow::index::run_record::EpochCommit;
use crate::dataflow::map_async::MapAsync;
use crate::lake::LakeWriter;

/// The lease, which the commit thread uses while the dataflow runs and the caller takes back afterwards.
pub type SharedWriter = Arc<Mutex<Option<LakeWriter>>>;

pub trait CommitEpochs<'scope> {
    fn commit_epochs(
        self,
        coordinator: Option<SharedCoordinator>,
        writer: SharedWriter,
        executor: &Executor,
    ) -> StreamVec<'scope, u64, CommitResult>;
}

impl<'scope> CommitEpochs<'scope> for StreamVec<'scope, u64, EpochChanges> {
    fn commit_epochs(
        self,
        coordinator: Option<SharedCoordinator>,
        writer: SharedWriter,
        executor: &Executor,
    ) -> StreamVec<'scope, u64, CommitResult> {
        let first_error = OnceLock::<String>::new();
        collect_epochs(self, coordinator).map_async("Commit", &executor.commit_pool, move |commit| {
            first_error.get().cloned().map_or(Ok(()), Err)?;
            let mut writer = writer.lock().unwrap();
            let result = commit.apply(writer.as_mut().expect("worker 0 holds the lease"));
            result.map_err(|error| first_error.get_or_init(|| format!("{error:#}")).clone())
        })
    }
}

/// Emits one commit for each epoch that the coordinator has closed, with the changes of all workers.
fn collect_epochs(
    changes: StreamVec<'_, u64, EpochChanges>,
    coordinator: Option<SharedCoordinator>,
) -> StreamVec<'_, u64, EpochCommit> {
    changes.unary_frontier(Exchange::new(|_| 0), "CollectEpochs", move |capability, _| {
        let mut capability = Some(capability);
        let mut changes_by_epoch = BTreeMap::<u64, Vec<EpochChanges>>::new();
        move |(input, frontier), output| {
            input.for_each(|time, changes| {
                changes_by_epoch.entry(*time.least().expect("every record has an epoch")).or_default().append(changes);
            });
            while let Some(mut open_epoch) =
                capability.take_if(|open_epoch| coordinator.is_none() || !frontier.less_equal(open_epoch.time()))
            {
                let epoch = *open_epoch.time();
                let changes = changes_by_epoch.remove(&epoch).unwrap_or_default();
                // The last epoch is never closed, so it has no commit and the capability is dropped here.
                if let Some(commit) =
                    coordinator.as_ref().and_then(|shared| shared.borrow_mut().prepare_commit(epoch, changes))
                {
                    output.session(&open_epoch).give(commit);
                    open_epoch.downgrade(&(epoch + 1));
                    capability = Some(open_epoch);
                }
            }
        }
    })
}
