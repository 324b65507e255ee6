//! Stages each video's rows on the worker that computed them, and flushes an epoch when the frontier passes it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{OkErr, Operator};

use super::executor::Executor;
use crate::dataflow::index::messages::{EpochChanges, WorkerReport};
use crate::dataflow::index::stage_streams::Finished;
use crate::dataflow::index::task_runner::{EpochStagers, StagedVideo};
use crate::dataflow::index::video_state::VideoState;
use crate::dataflow::map_async::MapAsync;
use crate::telemetry;

/// The staged videos, one report for each task, and one set of changes for each epoch that had a task.
type StagingStreams<'scope> =
    (StreamVec<'scope, u64, Finished>, StreamVec<'scope, u64, WorkerReport>, StreamVec<'scope, u64, EpochChanges>);

pub trait StageRows<'scope> {
    fn stage_rows(self, executor: &Executor) -> StagingStreams<'scope>;
}

impl<'scope> StageRows<'scope> for StreamVec<'scope, u64, VideoState> {
    fn stage_rows(self, executor: &Executor) -> StagingStreams<'scope> {
        let (runner, worker_index) = (executor.runner.clone(), self.scope().index());
        let stagers = Mutex::new(EpochStagers::new(runner.clone(), executor.run_id.clone()));
        let stage_or_flush = move |(epoch, video): (u64, Option<VideoState>)| {
            let mut stagers = stagers.lock().unwrap();
            if let Some(video) = video {
                return Ok((video.task.step_index, stagers.stage_video(epoch, video)));
            }
            let changes = stagers.flush_epoch(epoch).map_err(|error| format!("{error:#}"));
            let stage_seconds = runner.get_stage_seconds();
            stage_seconds.iter().for_each(|(stage, seconds)| telemetry::set_stage_seconds(stage, *seconds));
            Err(EpochChanges { worker_index, changes, stage_seconds })
        };
        let results = terminate_epochs(self).map_async("StageRows", &executor.staging_pool, stage_or_flush);
        let (videos, changes): (StreamVec<_, (usize, StagedVideo)>, _) = results.ok_err(|result| result);
        let reports =
            videos.clone().map(|(step_index, video)| WorkerReport::TaskFinished { step_index, outcome: video.outcome });
        (videos.flat_map(|(_, video)| video.finished), reports, changes)
    }
}

/// Pairs each record with its epoch, and emits `None` after the last record of each epoch that has any.
fn terminate_epochs<T: 'static>(records: StreamVec<'_, u64, T>) -> StreamVec<'_, u64, (u64, Option<T>)> {
    let mut open_epochs = BTreeMap::new();
    records.unary_frontier(Pipeline, "TerminateEpochs", move |_, _| {
        move |(input, frontier), output| {
            input.for_each(|time, records: &mut Vec<T>| {
                let capability = time.retain_least(0).expect("every record has an epoch");
                let epoch = *capability.time();
                output.session(&capability).give_iterator(records.drain(..).map(|record| (epoch, Some(record))));
                open_epochs.insert(epoch, capability);
            });
            for (epoch, capability) in open_epochs.extract_if(.., |epoch, _| !frontier.less_equal(epoch)) {
                output.session(&capability).give((epoch, None));
            }
        }
    })
}
