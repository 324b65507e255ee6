//! The bounded queue between video threads and a model's device threads.
//!
//! The queue owns every reply channel until the request completes, so it can fail requests that a hung thread holds.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use crossbeam_channel::Sender;

use super::batching::{ShapeBucket, compute_cost, select_batch};
use crate::extract::pool::PendingResult;

/// The queue holds this many full batches per device before [`RequestQueue::push`] blocks.
const QUEUED_BATCHES_PER_DEVICE: usize = 4;

/// One input that is queued or in flight.
pub struct InferenceRequest<I> {
    pub id: u64,
    pub input: I,
    pub shape: ShapeBucket,
    pub submit_time: Instant,
}

/// Returns the unpadded cost of `requests`.
pub fn sum_costs<I>(requests: &[InferenceRequest<I>]) -> usize {
    requests.iter().map(|request| compute_cost(request.shape)).sum()
}

struct QueueState<I, O> {
    /// Oldest first.
    requests: Vec<InferenceRequest<I>>,
    /// The unpadded cost of `requests`.
    queued_cost: usize,
    reply_senders: HashMap<u64, Sender<Result<O>>>,
    next_id: u64,
    /// Set when the queue is closed: the error that every later request receives.
    error_message: Option<String>,
}

pub struct RequestQueue<I, O> {
    state: Mutex<QueueState<I, O>>,
    batch_available: Condvar,
    capacity_available: Condvar,
    max_batch_cost: usize,
    max_queued_cost: usize,
}

impl<I, O> RequestQueue<I, O> {
    pub fn new(max_batch_cost: usize, device_count: usize) -> Self {
        Self {
            state: Mutex::new(QueueState {
                requests: Vec::new(),
                queued_cost: 0,
                reply_senders: HashMap::new(),
                next_id: 0,
                error_message: None,
            }),
            batch_available: Condvar::new(),
            capacity_available: Condvar::new(),
            max_batch_cost,
            max_queued_cost: QUEUED_BATCHES_PER_DEVICE * max_batch_cost * device_count,
        }
    }

    /// Queues `input`, blocking while the queue is full.
    pub fn push(&self, input: I, shape: ShapeBucket) -> PendingResult<O> {
        let (reply_sender, pending_result) = PendingResult::channel();
        let is_full = |state: &mut QueueState<I, O>| state.queued_cost >= self.max_queued_cost;
        let mut state = self.capacity_available.wait_while(self.state.lock().unwrap(), is_full).unwrap();
        if let Some(message) = &state.error_message {
            let _ = reply_sender.send(Err(anyhow!("{message}")));
            return pending_result;
        }
        let id = state.next_id;
        state.next_id += 1;
        state.reply_senders.insert(id, reply_sender);
        state.requests.push(InferenceRequest { id, input, shape, submit_time: Instant::now() });
        state.queued_cost += compute_cost(shape);
        // In between, device threads sleep until the oldest request's deadline.
        if state.requests.len() == 1 || state.queued_cost >= self.max_batch_cost {
            self.batch_available.notify_all();
        }
        pending_result
    }

    /// Takes a batch of up to `max_cost` once it is full or its oldest request has waited for `max_delay`.
    ///
    /// Returns `None` once the queue is closed.
    pub fn wait_for_batch(&self, max_cost: usize, max_delay: Duration) -> Option<Vec<InferenceRequest<I>>> {
        let mut state = self.state.lock().unwrap();
        while state.error_message.is_none() {
            let remaining_delay =
                state.requests.first().map(|oldest| max_delay.saturating_sub(oldest.submit_time.elapsed()));
            state = match remaining_delay {
                None => self.batch_available.wait(state).unwrap(),
                Some(delay) if delay.is_zero() || state.queued_cost >= max_cost => {
                    return Some(self.remove_batch(&mut state, max_cost));
                }
                Some(delay) => self.batch_available.wait_timeout(state, delay).unwrap().0,
            };
        }
        None
    }

    /// Takes a possibly empty batch of up to `max_cost` without blocking. Returns `None` once the queue is closed.
    pub fn poll_batch(&self, max_cost: usize) -> Option<Vec<InferenceRequest<I>>> {
        let mut state = self.state.lock().unwrap();
        let oldest_fits = state.requests.first().is_some_and(|oldest| compute_cost(oldest.shape) <= max_cost);
        let batch = if oldest_fits { self.remove_batch(&mut state, max_cost) } else { Vec::new() };
        state.error_message.is_none().then_some(batch)
    }

    fn remove_batch(&self, state: &mut QueueState<I, O>, max_cost: usize) -> Vec<InferenceRequest<I>> {
        let shapes: Vec<_> = state.requests.iter().map(|request| request.shape).collect();
        let selected = select_batch(&shapes, max_cost);
        let mut is_selected = (0..).map(|index| selected.binary_search(&index).is_ok());
        let batch: Vec<_> = state.requests.extract_if(.., |_| is_selected.next() == Some(true)).collect();
        state.queued_cost -= sum_costs(&batch);
        self.capacity_available.notify_all();
        batch
    }

    /// Returns `requests` to the front of the queue, to be retried.
    pub fn requeue(&self, requests: Vec<InferenceRequest<I>>) {
        let mut state = self.state.lock().unwrap();
        if state.error_message.is_none() {
            state.queued_cost += sum_costs(&requests);
            state.requests.splice(..0, requests);
            self.batch_available.notify_all();
        }
    }

    /// Sends each result to the submitter of the request with that id.
    pub fn complete(&self, results: impl IntoIterator<Item = (u64, Result<O>)>) {
        for (id, result) in results {
            // The lock is released before the send, which wakes a thread that may preempt this one.
            let reply_sender = self.state.lock().unwrap().reply_senders.remove(&id);
            if let Some(reply_sender) = reply_sender {
                let _ = reply_sender.send(result);
            }
        }
    }

    /// Fails every queued, in-flight and future request with `error`, and makes the device threads exit.
    pub fn close(&self, error: &Error) {
        let mut state = self.state.lock().unwrap();
        let message = state.error_message.get_or_insert_with(|| format!("{error:#}")).clone();
        for (_, reply_sender) in state.reply_senders.drain() {
            let _ = reply_sender.send(Err(anyhow!("{message}")));
        }
        state.requests.clear();
        state.queued_cost = 0;
        self.batch_available.notify_all();
        self.capacity_available.notify_all();
    }
}
