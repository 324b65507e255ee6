//! The operator through which all blocking or heavy work runs, so that no timely worker ever blocks.
//!
//! Invariant: a result is emitted in the epoch of its input or a later one, never behind the output frontier.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::thread_pool::ThreadPool;

/// Applies a function to each record on a [`ThreadPool`]. Results are emitted in the order of completion, and a panic in
/// the function resumes on the timely worker.
pub trait MapAsync<'scope, Input> {
    /// Emits each result in the epoch of its input, and holds the capability for that epoch until then.
    fn map_async<Output: Send + 'static>(
        self,
        name: &str,
        pool: &ThreadPool,
        function: impl Fn(Input) -> Output + Send + Sync + 'static,
    ) -> StreamVec<'scope, u64, Output>;

    /// For calls that may outlast many epochs: the frontier advances while they run, and each result is emitted in the
    /// earliest epoch that is still open. Results of calls that are still running when the input closes are discarded.
    fn map_async_detached<Output: Send + 'static>(
        self,
        name: &str,
        pool: &ThreadPool,
        function: impl Fn(Input) -> Output + Send + Sync + 'static,
    ) -> StreamVec<'scope, u64, Output>;
}

impl<'scope, Input: Send + 'static> MapAsync<'scope, Input> for StreamVec<'scope, u64, Input> {
    fn map_async<Output: Send + 'static>(
        self,
        name: &str,
        pool: &ThreadPool,
        function: impl Fn(Input) -> Output + Send + Sync + 'static,
    ) -> StreamVec<'scope, u64, Output> {
        build_operator(self, name, pool.clone(), Arc::new(function), true)
    }

    fn map_async_detached<Output: Send + 'static>(
        self,
        name: &str,
        pool: &ThreadPool,
        function: impl Fn(Input) -> Output + Send + Sync + 'static,
    ) -> StreamVec<'scope, u64, Output> {
        build_operator(self, name, pool.clone(), Arc::new(function), false)
    }
}

fn build_operator<'scope, Input: Send + 'static, Output: Send + 'static>(
    stream: StreamVec<'scope, u64, Input>,
    name: &str,
    pool: ThreadPool,
    function: Arc<dyn Fn(Input) -> Output + Send + Sync>,
    holds_epochs: bool,
) -> StreamVec<'scope, u64, Output> {
    let worker = stream.scope().worker();
    stream.unary_frontier(Pipeline, name, move |capability, info| {
        let activator = Arc::new(worker.sync_activator_for(info.address.to_vec()));
        let (result_sender, results) = crossbeam_channel::unbounded();
        let mut capability = Some(capability);
        let mut in_flight_by_epoch = BTreeMap::<u64, usize>::new();
        move |(input, frontier), output| {
            input.for_each(|time, records| {
                let epoch = *time.least().expect("every record has an epoch");
                for record in records.drain(..) {
                    *in_flight_by_epoch.entry(epoch).or_default() += 1;
                    let (function, sender, activator) = (function.clone(), result_sender.clone(), activator.clone());
                    pool.spawn(move || {
                        // The closure consumes `function`, so what that owns is released before the dataflow can end.
                        let result = catch_unwind(AssertUnwindSafe(move || function(record)));
                        // Either call fails only if the dataflow has ended.
                        let _ = sender.send((epoch, result));
                        let _ = activator.activate();
                    });
                }
            });

            let Some(mut open_epoch) = capability.take() else { return };
            for (epoch, result) in results.try_iter() {
                *in_flight_by_epoch.entry(epoch).or_default() -= 1;
                let result = result.unwrap_or_else(|payload| resume_unwind(payload));
                output.session(&open_epoch.delayed(&epoch.max(*open_epoch.time()))).give(result);
            }
            in_flight_by_epoch.retain(|_, count| *count > 0);
            let oldest_in_flight = in_flight_by_epoch.keys().next().filter(|_| holds_epochs);
            if let Some(epoch) = frontier.frontier().iter().chain(oldest_in_flight).min() {
                open_epoch.downgrade(epoch);
                capability = Some(open_epoch);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use timely::dataflow::InputHandle;
    use timely::dataflow::operators::{Inspect, Probe};

    use super::*;

    /// Sends a blocked call in epoch 0 and a quick one in epoch 1. Returns the epoch and value of each result, and
    /// whether epoch 0 was still open after the quick call had returned.
    fn run_blocked_call(is_detached: bool) -> (Vec<(u64, &'static str)>, bool) {
        timely::execute_directly(move |worker| {
            let (pool, results) = (ThreadPool::new("test", 2).unwrap(), Rc::new(RefCell::new(Vec::new())));
            let (unblock_sender, unblock_receiver) = crossbeam_channel::unbounded::<()>();
            let function = move |name| {
                if name == "blocked" {
                    unblock_receiver.recv().unwrap();
                }
                name
            };
            let mut input = InputHandle::new();
            let probe = worker.dataflow(|scope| {
                let (stream, results): (StreamVec<u64, _>, _) = (input.to_stream(scope), results.clone());
                let mapped = match is_detached {
                    true => stream.map_async_detached("Test", &pool, function),
                    false => stream.map_async("Test", &pool, function),
                };
                let log_event = move |event: Result<(&timely::progress::Stamp<u64>, &Vec<_>), &[u64]>| {
                    if let Ok((stamp, names)) = event {
                        results.borrow_mut().extend(names.iter().map(|name| (*stamp.least().unwrap(), *name)));
                    }
                };
                mapped.inspect_core(log_event).probe().0
            });
            input.send("blocked");
            input.advance_to(1);
            input.send("quick");
            input.flush();
            worker.step_or_park_while(None, || results.borrow().is_empty());
            (0..10).for_each(|_| _ = worker.step());
            let was_epoch_held = probe.less_equal(&0);
            unblock_sender.send(()).unwrap();
            worker.step_or_park_while(None, || results.borrow().len() < 2);
            (results.take(), was_epoch_held)
        })
    }

    #[test]
    fn call_holds_its_epoch_but_blocks_no_other_record() {
        assert_eq!(run_blocked_call(false), (vec![(1, "quick"), (0, "blocked")], true));
    }

    #[test]
    fn detached_call_lets_the_frontier_advance_and_joins_the_open_epoch() {
        assert_eq!(run_blocked_call(true), (vec![(1, "quick"), (1, "blocked")], false));
    }
}
