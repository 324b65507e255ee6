//! The phases of a run: planning, the indexing dataflow, airings, and the final commit.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use timely::dataflow::{ProbeHandle, Stream};
use timely::worker::Worker;

use super::cache_keys::StageCacheKeys;
use super::config::Index;
use super::coordinator::{Coordinator, POLL_INTERVAL, SharedCoordinator};
use super::graph::{GraphInputs, build_graph};
use super::messages::WorkerRegistration;
use super::operators::{ContentIndex, Executor, SharedScore, score_stored_videos};
use super::plan::compute_plan;
use super::plan_state::PlanState;
use super::run_record::RunRecord;
use super::scratch::ScratchDirectory;
use super::stage_streams::{Finished, StageStreams};
use super::summary::{Progress, RunStatus, RunSummary};
use super::task_runner::TaskRunner;
use crate::dataflow::airings;
use crate::dataflow::collective::{broadcast_value, exchange_records};
use crate::dataflow::eval::{GroundTruth, LiveScore};
use crate::lake::LakeWriter;
use crate::metrics::EvaluationReport;

/// The number of videos that a worker downloads ahead of its decoders.
const DOWNLOAD_AHEAD_COUNT: usize = 2;

/// The inputs and callbacks that only worker 0 uses.
#[derive(Default)]
pub struct Onlooker<'a> {
    /// The ground truth against which the job is scored while it runs.
    pub truth: Option<GroundTruth>,
    /// Called several times a second while there is work.
    pub progress: Option<&'a mut dyn FnMut(&Progress)>,
}

/// The result of a run.
pub struct IndexResult {
    /// The same on every worker.
    pub summary: RunSummary,
    /// The final score, on worker 0, if there was ground truth.
    pub score: Option<EvaluationReport>,
}

/// What worker 0 broadcasts before the indexing dataflow is built.
#[derive(Clone, Serialize, Deserialize)]
struct RunParameters {
    run_id: String,
    recipes: String,
    download_count: usize,
    is_scored: bool,
}

impl Index {
    /// Runs the job. Every worker calls this, and an error on one must end the others, as a `Cluster` ensures.
    ///
    /// `attach_operators` receives the videos that are staged on this worker.
    pub fn run(
        &self,
        worker: &mut Worker,
        onlooker: Onlooker,
        attach_operators: impl for<'scope> FnOnce(Stream<'scope, u64, Vec<Finished>>),
    ) -> Result<IndexResult> {
        self.run_with_streams(worker, onlooker, |streams| attach_operators(streams.after_staging()))
    }

    /// As [`Index::run`], but `attach_operators` receives the stream after every stage and after the commit.
    pub fn run_with_streams(
        &self,
        worker: &mut Worker,
        Onlooker { truth, progress }: Onlooker,
        attach_operators: impl for<'scope> FnOnce(StageStreams<'scope>),
    ) -> Result<IndexResult> {
        let started_at = SystemTime::now();
        let cache_keys = StageCacheKeys::new(&self.job, &*self.work)?;
        let (mut plan, writer) = if worker.index() == 0 { PlanState::load(self)? } else { Default::default() };
        plan.steps = compute_plan(worker, &cache_keys, self.policy, &plan.listing, &plan.records);
        if self.dry_run {
            let summary =
                RunSummary { status: RunStatus::Planned, plan: plan.describe_steps(), ..plan.build_initial_summary() };
            return Ok(IndexResult { summary, score: None });
        }

        let parameters = writer.as_ref().map(|writer| RunParameters {
            run_id: writer.run_id().into(),
            recipes: cache_keys.to_json(),
            download_count: if plan.has_downloads() { DOWNLOAD_AHEAD_COUNT } else { 0 },
            is_scored: truth.is_some(),
        });
        let parameters = broadcast_value(worker, parameters);
        let run_record = RunRecord::new(self, &plan.listing.root, &parameters.recipes, started_at, worker.peers())?;
        let mut score = parameters.is_scored.then(|| LiveScore::new(worker, truth));
        let (executor, registrations) = self.start_executor(worker, cache_keys, &parameters)?;
        let content_index = ContentIndex::distribute(worker, plan.list_stored_hashes());
        let coordinator = writer.as_ref().map(|writer| {
            // With one task queued locally, a worker never waits for a round trip to worker 0.
            let prefetch_count = parameters.download_count.max(1);
            let mut coordinator = Coordinator::new(self, plan, run_record.clone(), registrations, prefetch_count);
            if let Some(Err(error)) = score.as_mut().map(|score| score_stored_videos(score, &writer.snapshot())) {
                coordinator.record_error(error);
            }
            Rc::new(RefCell::new(coordinator))
        });

        let (writer, score) = (Arc::new(Mutex::new(writer)), Rc::new(RefCell::new(score)));
        let inputs = GraphInputs {
            executor,
            content_index,
            coordinator: coordinator.clone(),
            writer: writer.clone(),
            score: score.clone(),
        };
        let probe = worker.dataflow_named("index", |scope| build_graph(scope, inputs, attach_operators));
        let Some(coordinator) = coordinator else {
            worker.step_or_park_while(None, || !probe.done());
            self.match_airings(worker, None)?;
            return Ok(IndexResult { summary: broadcast_value(worker, None), score: None });
        };
        step_with_progress(worker, &probe, &coordinator, &score, progress);

        let mut writer = writer.lock().unwrap().take().expect("worker 0 holds the lease");
        let (mut summary, indexing_result) = coordinator.borrow_mut().take_result();
        let result = indexing_result.and_then(|()| self.match_airings(worker, Some(&mut writer))).map(|airings| {
            (summary.airings, summary.status) = (airings, self.get_final_status());
            let mut score = score.take()?;
            coordinator.borrow().list_removed_ids().iter().for_each(|video_id| score.update_video(video_id, &[], &[]));
            score.finish(worker)
        });
        let score = run_record.finish_run(writer, &mut summary, result)?;
        Ok(IndexResult { summary: broadcast_value(worker, Some(summary)), score })
    }

    /// Starts this worker's threads. On worker 0, also returns the registrations of all workers.
    fn start_executor(
        &self,
        worker: &mut Worker,
        cache_keys: StageCacheKeys,
        parameters: &RunParameters,
    ) -> Result<(Executor, Vec<WorkerRegistration>)> {
        let worker_index = worker.index();
        ensure!(
            parameters.recipes == cache_keys.to_json(),
            "process {worker_index} has different models than process 0"
        );
        let (scratch, crashed_video_ids) = ScratchDirectory::create(&self.lake.to_string())?;
        if self.handles_fault_signals {
            scratch.install_fault_handlers();
        }
        let concurrency = self.work.videos_at_once().max(1);
        let runner = TaskRunner::new(self, cache_keys, scratch)?;
        let executor = Executor::new(runner, parameters.run_id.clone(), concurrency, parameters.download_count)?;
        let registration = WorkerRegistration { worker_index, concurrency, crashed_video_ids };
        Ok((executor, exchange_records(worker, vec![registration], |_| 0)))
    }

    /// Runs the corpus-wide join on the committed videos, unless the job is stopping. Worker 0 passes the `writer`.
    fn match_airings(&self, worker: &mut Worker, writer: Option<&mut LakeWriter>) -> Result<airings::AiringsSummary> {
        if broadcast_value(worker, writer.is_some().then(|| self.poll_stop())) {
            return Ok(Default::default());
        }
        let options = airings::AiringsOptions {
            job: &self.job,
            lake: &self.lake,
            spots: self.spots.as_ref(),
            thread_count: self.workers,
            stop_flag: &self.stop,
        };
        self.enforce_deadline(|| airings::search_airings(worker, &options, writer))
    }

    /// Runs `function`, which checks only the stop flag, and sets that flag when the deadline passes.
    fn enforce_deadline<T>(&self, function: impl FnOnce() -> T) -> T {
        let (running, finished) = crossbeam_channel::bounded::<()>(0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while finished.recv_timeout(POLL_INTERVAL).is_err_and(|error| error.is_timeout()) && !self.poll_stop() {
                }
            });
            let _running = running;
            function()
        })
    }

    fn get_final_status(&self) -> RunStatus {
        match self.stop.load(Ordering::Relaxed) {
            false => RunStatus::Done,
            true if self.is_past_deadline() => RunStatus::Deadline,
            true => RunStatus::Stopped,
        }
    }
}

/// Steps worker 0 until the dataflow ends, and passes the progress to `on_progress` after each step.
fn step_with_progress(
    worker: &mut Worker,
    probe: &ProbeHandle<u64>,
    coordinator: &SharedCoordinator,
    score: &SharedScore,
    mut on_progress: Option<&mut dyn FnMut(&Progress)>,
) {
    while !probe.done() {
        worker.step_or_park(Some(POLL_INTERVAL));
        let score = score.borrow_mut().as_mut().and_then(LiveScore::poll_scores);
        if let Some((progress, on_progress)) = coordinator.borrow().measure_progress().zip(on_progress.as_mut()) {
            on_progress(&Progress { score, ..progress });
        }
    }
}
