//! Finds videos with the same content, so that the models run once for each content hash.
//!
//! The hashes are sharded over all workers. Only a hash and its answer cross the exchange: the task and its file stay on
//! their worker, and no thread waits for the answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use timely::dataflow::StreamVec;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::vec::Map;
use timely::worker::Worker;

use crate::dataflow::collective::exchange_records;
use crate::dataflow::index::messages::DedupDecision;
use crate::dataflow::index::task_runner::HashedTask;

/// One worker's shard of the map from a content hash to the video that has, or is computing, its rows.
pub struct ContentIndex(HashMap<String, DedupDecision>);

impl ContentIndex {
    /// Distributes the content hashes and ids of `stored_videos`. Every worker calls this.
    pub fn distribute(worker: &mut Worker, stored_videos: Vec<(String, String)>) -> Self {
        let shard = exchange_records(worker, stored_videos, |(content_hash, _)| route_hash(content_hash));
        let to_decision = |video_id| DedupDecision::CopyFrom { video_id, lake_version: 0 };
        Self(shard.into_iter().map(|(content_hash, video_id)| (content_hash, to_decision(video_id))).collect())
    }

    /// The first task to claim a new hash computes it, and later ones are deferred.
    fn resolve_claim(
        &mut self,
        ContentClaim { step_index, content_hash, decision, .. }: ContentClaim,
    ) -> DedupDecision {
        decision.or_else(|| self.0.get(&content_hash).cloned()).unwrap_or_else(|| {
            self.0.insert(content_hash, DedupDecision::Defer { original_step: step_index });
            DedupDecision::Compute
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct ContentClaim {
    worker_index: usize,
    step_index: usize,
    content_hash: String,
    /// Set if no lookup is needed. Such a claim takes the same path, so that it does not overtake earlier tasks.
    decision: Option<DedupDecision>,
}

fn route_hash(content_hash: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(content_hash)
}

pub trait FindCopies<'scope> {
    fn find_copies(self, content_index: ContentIndex) -> StreamVec<'scope, u64, (HashedTask, DedupDecision)>;
}

impl<'scope> FindCopies<'scope> for StreamVec<'scope, u64, HashedTask> {
    fn find_copies(self, mut content_index: ContentIndex) -> StreamVec<'scope, u64, (HashedTask, DedupDecision)> {
        let worker_index = self.scope().index();
        let pending_tasks = Rc::new(RefCell::new(HashMap::new()));
        let answered_tasks = pending_tasks.clone();
        self.map(move |hashed: HashedTask| {
            let (step_index, content_hash) = (hashed.task.step_index, hashed.file_record.content_hash.clone());
            let decision =
                if hashed.file.is_ok() { hashed.task.dedup_decision.clone() } else { Some(DedupDecision::Compute) };
            pending_tasks.borrow_mut().insert(step_index, hashed);
            ContentClaim { worker_index, step_index, content_hash, decision }
        })
        .exchange(|claim: &ContentClaim| route_hash(&claim.content_hash))
        .map(move |claim: ContentClaim| (claim.worker_index, claim.step_index, content_index.resolve_claim(claim)))
        .exchange(|(worker_index, ..): &(usize, usize, DedupDecision)| *worker_index as u64)
        .map(move |(_, step_index, decision)| {
            (answered_tasks.borrow_mut().remove(&step_index).expect("each claim is answered once"), decision)
        })
    }
}
