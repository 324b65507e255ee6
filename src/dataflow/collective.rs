//! One-off exchanges between all workers. Each call builds a small dataflow, so every worker must make it.

use std::cell::RefCell;
use std::rc::Rc;

use timely::ExchangeData;
use timely::dataflow::StreamVec;
use timely::dataflow::operators::vec::{Map, ToStream};
use timely::dataflow::operators::{Exchange, Probe};
use timely::worker::Worker;

/// Runs `transform` on each worker's `records` to completion, and returns the outputs that arrive on this worker.
pub fn collect_outputs<Input: 'static, Output: 'static>(
    worker: &mut Worker,
    name: &str,
    records: Vec<Input>,
    transform: impl for<'scope> FnOnce(StreamVec<'scope, u64, Input>) -> StreamVec<'scope, u64, Output>,
) -> Vec<Output> {
    let received = Rc::new(RefCell::new(Vec::new()));
    let probe = worker.dataflow_named::<u64, _, _>(name, |scope| {
        let received = received.clone();
        transform(records.to_stream(scope)).map(move |output| received.borrow_mut().push(output)).probe().0
    });
    worker.step_or_park_while(None, || !probe.done());
    received.take()
}

/// Sends each of `records` to the worker that `route` selects, modulo the worker count, and returns those received.
pub fn exchange_records<T: ExchangeData>(
    worker: &mut Worker,
    records: Vec<T>,
    route: impl Fn(&T) -> u64 + 'static,
) -> Vec<T> {
    collect_outputs(worker, "exchange", records, |records| records.exchange(route))
}

/// Returns on every worker the `value` that exactly one worker provides.
pub fn broadcast_value<T: ExchangeData + Clone>(worker: &mut Worker, value: Option<T>) -> T {
    let worker_count = worker.peers() as u64;
    let copies = value.into_iter().flat_map(|value| (0..worker_count).map(move |index| (index, value.clone())));
    let mut received = exchange_records(worker, copies.collect(), |(worker_index, _)| *worker_index);
    received.pop().expect("one worker provides the value").1
}
