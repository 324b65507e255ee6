//! The indexing dataflow.

use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concat, ConnectLoop, Feedback, Probe};
use timely::dataflow::{ProbeHandle, Scope};

use super::coordinator::SharedCoordinator;
use super::messages::WorkerReport;
use super::operators::{
    AnalyzeVideos, CommitEpochs, ContentIndex, Evaluate, Executor, ExtractFeatures, FindCopies, HashFiles,
    LoadFeatures, ScheduleTasks, SharedScore, SharedWriter, StageRows,
};
use super::stage_streams::StageStreams;

/// What one worker contributes to the dataflow.
pub struct GraphInputs {
    pub executor: Executor,
    /// This worker's shard of the content hashes in the lake.
    pub content_index: ContentIndex,
    /// Present on worker 0.
    pub coordinator: Option<SharedCoordinator>,
    /// Holds the lease on worker 0, and is empty elsewhere.
    pub writer: SharedWriter,
    /// Empty if the run has no ground truth.
    pub score: SharedScore,
}

/// Builds the dataflow, and returns a probe that is done when the last epoch is committed.
pub fn build_graph<'scope>(
    scope: Scope<'scope, u64>,
    GraphInputs { executor, content_index, coordinator, writer, score }: GraphInputs,
    attach_operators: impl FnOnce(StageStreams<'scope>),
) -> ProbeHandle<u64> {
    let (feedback_edge, credits) = scope.feedback(1);

    let (file_tasks, stored_tasks) = credits.schedule_tasks(coordinator.clone(), &executor);
    let decoded = file_tasks.hash_files(&executor).find_copies(content_index).extract_features(&executor);
    let features = decoded.concat(stored_tasks.load_features(&executor));
    let segmented = features.clone().segment_scenes(&executor);
    let tagged = segmented.clone().tag_scenes(&executor);
    let analyzed = tagged.clone().detect_breaks(&executor);
    let (staged, task_reports, changes) = analyzed.clone().stage_rows(&executor);
    let commits = changes.commit_epochs(coordinator, writer, &executor);
    let evaluated = staged.clone().evaluate(score);

    task_reports.concat(commits.clone().map(WorkerReport::Committed)).connect_loop(feedback_edge);
    let probe = commits.clone().probe().0;
    evaluated.probe_with(&probe);
    attach_operators(StageStreams { features, segmented, tagged, analyzed, staged, commits });
    probe
}
