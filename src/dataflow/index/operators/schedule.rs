//! The source of the dataflow: it turns returned credits into tasks, and closes epochs.

use std::time::Instant;

use timely::container::CapacityContainerBuilder;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concat, ConnectLoop, Exchange, Feedback, OkErr};

use super::executor::Executor;
use crate::corpus::MediaLocation;
use crate::dataflow::index::coordinator::{CoordinatorAction, POLL_INTERVAL, SharedCoordinator};
use crate::dataflow::index::messages::{VideoTask, WorkerCommand, WorkerReport};

/// This worker's tasks that read a file, and its batches of tasks that need only stored rows.
type TaskStreams<'scope> = (StreamVec<'scope, u64, (VideoTask, MediaLocation)>, StreamVec<'scope, u64, Vec<VideoTask>>);

pub trait ScheduleTasks<'scope> {
    /// Must be called on the output of a feedback edge that adds one to the epoch.
    fn schedule_tasks(self, coordinator: Option<SharedCoordinator>, executor: &Executor) -> TaskStreams<'scope>;
}

impl<'scope> ScheduleTasks<'scope> for StreamVec<'scope, u64, WorkerReport> {
    fn schedule_tasks(self, coordinator: Option<SharedCoordinator>, executor: &Executor) -> TaskStreams<'scope> {
        let (position_edge, positions) = self.scope().feedback(1);
        let commands = issue_commands(self.concat(positions), coordinator);
        let runner = executor.runner.clone();
        let (batches, replies): (StreamVec<_, _>, StreamVec<_, _>) = commands
            .exchange(|(worker_index, _): &(usize, WorkerCommand)| *worker_index as u64)
            .ok_err(move |(_, command)| match command {
                WorkerCommand::RunTasks(tasks) => Ok(tasks),
                WorkerCommand::ReportPositions => Err(Some(WorkerReport::Positions(runner.get_positions()))),
                WorkerCommand::Stop => {
                    runner.request_stop();
                    Err(None)
                }
            });
        replies.flat_map(|reply| reply).connect_loop(position_edge);
        batches.ok_err(|mut tasks: Vec<VideoTask>| match tasks[0].location.take() {
            Some(location) => Ok((tasks.remove(0), location)),
            None => Err(tasks),
        })
    }
}

/// Feeds `reports` to the coordinator, and emits its commands with the index of their worker.
fn issue_commands(
    reports: StreamVec<'_, u64, WorkerReport>,
    coordinator: Option<SharedCoordinator>,
) -> StreamVec<'_, u64, (usize, WorkerCommand)> {
    let scope = reports.scope();
    let mut builder = OperatorBuilder::new("Schedule".into(), scope);
    let activator = scope.activator_for(builder.operator_info().address);
    let (output, commands) = builder.new_output();
    let mut output = OutputBuilder::<_, CapacityContainerBuilder<_>>::from(output);
    // The input has no path to the output, so the coordinator's capability alone decides when an epoch closes.
    let mut input = builder.new_input_connection(reports, pact::Exchange::new(|_| 0), []);
    builder.build(move |mut capabilities| {
        let mut capability = capabilities.pop().filter(|_| coordinator.is_some());
        let mut next_poll = Instant::now();
        move |_frontiers| {
            let Some(mut coordinator) = coordinator.as_ref().map(|shared| shared.borrow_mut()) else { return };
            input.for_each(|time, reports: &mut Vec<WorkerReport>| {
                let epoch = time.least().expect("every report has an epoch") - 1;
                // A task that outlasts the stop timeout is never committed, so it must not be counted.
                let reports = reports.drain(..).filter(|_| capability.is_some());
                reports.for_each(|report| coordinator.handle_report(epoch, report));
            });
            let mut output = output.activate();
            while let Some(open_epoch) = &mut capability {
                match coordinator.poll_action() {
                    Some(CoordinatorAction::Send(commands)) => {
                        output.session(open_epoch).give_iterator(commands.into_iter())
                    }
                    Some(CoordinatorAction::CloseEpoch) => open_epoch.downgrade(&(open_epoch.time() + 1)),
                    Some(CoordinatorAction::Finish) => capability = None,
                    None => break,
                }
            }
            if capability.is_some() && Instant::now() >= next_poll {
                next_poll = Instant::now() + POLL_INTERVAL;
                activator.activate_after(POLL_INTERVAL);
            }
        }
    });
    commands
}
