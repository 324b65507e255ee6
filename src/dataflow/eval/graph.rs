//! The evaluation dataflow.
//!
//! ```text
//! inputs ─ match (sharded by video) ─ split by label ─ accumulate (sharded by label) ─ summaries to worker 0
//! ```
//!
//! Worker 0 updates inputs and requests a summary, which closes the epoch. It has at most one pending request, so an
//! accumulator never receives updates from a later epoch than the request that it answers.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::VecCollection;
use differential_dataflow::input::{Input, InputSession};
use ordered_float::OrderedFloat;
use serde::{Deserialize, Serialize};
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::Input as _;
use timely::dataflow::operators::generic::Operator;
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::{InputHandleVec, Stream};
use timely::worker::Worker;

use crate::formats::annotations::AnnotatedSegment;
use crate::metrics::{EvaluationSummary, MetricAccumulator, SummaryOptions, VideoMatchResult, merge_scenes_below};
use crate::telemetry;

/// A large value that is compared by version only. Equal versions must hold equal values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Versioned<V, T>(pub V, pub Arc<T>);

impl<V: Ord, T> Ord for Versioned<V, T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<V: Ord, T> PartialOrd for Versioned<V, T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<V: Ord, T> PartialEq for Versioned<V, T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<V: Ord, T> Eq for Versioned<V, T> {}

/// An input for one video. A video has at most one of each variant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum VideoInput {
    Truth(Versioned<u64, Vec<AnnotatedSegment>>),
    /// The predicted scenes and the maximum number of labels per scene.
    Predicted(Versioned<u64, Vec<AnnotatedSegment>>, usize),
    /// Predicted boundaries with a lower score are removed.
    Threshold(OrderedFloat<f64>),
}

/// A match result, versioned by the inputs that produced it.
type VersionedMatchResult = Versioned<(u64, u64, Option<OrderedFloat<f64>>), VideoMatchResult>;

/// One worker's summary, and the number of videos that it has matched since its previous summary.
pub type WorkerSummary = (EvaluationSummary, usize);

/// Worker 0's input and output handles. Dropping them closes the dataflow.
pub struct EvaluationHandles {
    pub inputs: InputSession<u64, (String, VideoInput), isize>,
    pub requests: InputHandleVec<u64, SummaryOptions>,
    pub summaries: Rc<RefCell<Vec<WorkerSummary>>>,
}

pub fn build_dataflow(worker: &mut Worker) -> EvaluationHandles {
    let (summaries, matched_count) = (Rc::new(RefCell::new(Vec::new())), Rc::new(Cell::new(0)));
    let (worker_index, worker_count, received_summaries) = (worker.index(), worker.peers(), summaries.clone());
    let (inputs, requests) = worker.dataflow::<u64, _, _>(|scope| {
        let (inputs, video_inputs) = scope.new_collection();
        let (requests, request_stream) = scope.new_input::<Vec<SummaryOptions>>();
        let shards = match_videos(video_inputs, matched_count.clone())
            .flat_map(move |(_, result)| split_by_worker(result.1, worker_count, worker_index));
        accumulate_results(shards, request_stream.broadcast(), matched_count).sink(
            Exchange::new(|_: &WorkerSummary| 0),
            "Answers",
            move |(input, _)| {
                input.for_each(|_, summaries: &mut Vec<WorkerSummary>| {
                    received_summaries.borrow_mut().append(summaries)
                });
            },
        );
        (inputs, requests)
    });
    EvaluationHandles { inputs, requests, summaries }
}

fn match_videos(
    inputs: VecCollection<'_, u64, (String, VideoInput)>,
    matched_count: Rc<Cell<usize>>,
) -> VecCollection<'_, u64, (String, VersionedMatchResult)> {
    inputs.reduce_named("Match", move |video_id, inputs, output| {
        let (mut truth, mut predicted, mut max_labels_per_scene, mut threshold) = (None, None, 0, None);
        for (input, _) in inputs {
            match input {
                VideoInput::Truth(scenes) => truth = Some(scenes),
                VideoInput::Predicted(scenes, max_labels) => {
                    (predicted, max_labels_per_scene) = (Some(scenes), *max_labels)
                }
                VideoInput::Threshold(value) => threshold = Some(*value),
            }
        }
        let version = (truth.map_or(0, |scenes| scenes.0), predicted.map_or(0, |scenes| scenes.0), threshold);
        let [truth, predicted] = [truth, predicted].map(|side| side.map(|scenes| scenes.1.as_slice()));
        let result = measure_stage("match", || {
            let merged = predicted.zip(threshold).map(|(scenes, threshold)| merge_scenes_below(scenes, threshold.0));
            VideoMatchResult::new(video_id, truth, merged.as_deref().or(predicted), max_labels_per_scene)
        });
        matched_count.set(matched_count.get() + 1);
        output.push((Versioned(version, Arc::new(result)), 1));
    })
}

fn split_by_worker(
    result: Arc<VideoMatchResult>,
    worker_count: usize,
    worker_index: usize,
) -> Vec<(usize, Arc<VideoMatchResult>)> {
    if worker_count == 1 {
        return vec![(worker_index, result)];
    }
    result
        .split_by_label(worker_count, worker_index)
        .into_iter()
        .map(|(worker, shard)| (worker, Arc::new(shard)))
        .collect()
}

fn accumulate_results<'scope>(
    shards: VecCollection<'scope, u64, (usize, Arc<VideoMatchResult>)>,
    requests: Stream<'scope, u64, Vec<SummaryOptions>>,
    matched_count: Rc<Cell<usize>>,
) -> Stream<'scope, u64, Vec<WorkerSummary>> {
    let by_worker = Exchange::new(|((worker, _), ..): &((usize, Arc<VideoMatchResult>), u64, isize)| *worker as u64);
    shards.inner.binary_frontier(requests, by_worker, Pipeline, "Tally", |_, _| {
        let (mut accumulator, mut pending_request) = (MetricAccumulator::default(), None);
        move |(shards, frontier), (requests, _), output| {
            shards.for_each(|_, shards| {
                shards.drain(..).for_each(|((_, shard), _, diff)| accumulator.add_result(&shard, diff as i32))
            });
            requests.for_each(|time, request_stream: &mut Vec<SummaryOptions>| {
                pending_request = time.retain_least(0).zip(request_stream.pop())
            });
            if let Some((time, options)) = pending_request.take_if(|(time, _)| !frontier.less_equal(time.time())) {
                output
                    .session(&time)
                    .give((measure_stage("rank", || accumulator.summarize(options)), matched_count.take()));
            }
        }
    })
}

fn measure_stage<T>(stage: &str, function: impl FnOnce() -> T) -> T {
    let started_at = std::time::Instant::now();
    let result = function();
    telemetry::add_stage_seconds(stage, started_at.elapsed().as_secs_f64());
    result
}
