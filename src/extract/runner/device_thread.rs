//! The loop that takes batches from the queue and runs them on one stream of one device.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Error, Result, anyhow};

use super::model::BatchModel;
use super::queue::{InferenceRequest, RequestQueue, sum_costs};
use super::replica::Replica;
use super::watchdog::DeviceHeartbeat;
use crate::extract::timings::StageTimings;
use crate::models::cuda::use_dedicated_stream;
use crate::models::device::format_device;

pub struct DeviceThread<M: BatchModel> {
    pub replica: Arc<Replica<M>>,
    pub queue: Arc<RequestQueue<M::Input, M::Output>>,
    pub heartbeat: Arc<DeviceHeartbeat>,
    pub timings: Arc<StageTimings>,
    /// The device memory that this thread's batches may use, in bytes.
    pub memory_budget: usize,
}

impl<M: BatchModel> DeviceThread<M> {
    /// Serves requests until the queue is closed. A failure to load the model or start a session closes the queue.
    pub fn run(self) {
        if let Err(error) = catch_panic(|| self.serve_requests()) {
            self.queue.close(&error);
        }
    }

    fn serve_requests(&self) -> Result<()> {
        let description = format!("model {} on {}", M::NAME, format_device(self.replica.device));
        self.call_device(|| use_dedicated_stream(self.replica.device)).context(description.clone())?;
        let model = self.timings.measure_cpu_time(M::STAGE, || self.replica.get_or_load_model())?;
        let affordable_cost = self.memory_budget / model.estimate_bytes_per_cost_unit().max(1);
        let mut max_cost = affordable_cost.clamp(1, M::MAX_BATCH_COST);
        loop {
            let mut in_flight = Vec::new();
            let Err(error) = self.run_session(model, max_cost, &mut in_flight) else { return Ok(()) };
            let can_shrink = in_flight.len() > 1 || max_cost > sum_costs(&in_flight).max(1);
            if is_out_of_memory(&error) && can_shrink {
                max_cost = max_cost.div_ceil(2);
                tracing::warn!("{description} ran out of device memory; retrying with half the maximum batch size");
                self.replica.metrics.record_out_of_memory();
                self.queue.requeue(in_flight);
            } else if in_flight.is_empty() {
                return Err(error.context(description));
            } else {
                let create_error = || anyhow!("{description}: {error:#}");
                self.queue.complete(in_flight.iter().map(|request| (request.id, Err(create_error()))));
            }
        }
    }

    /// Steps one session until the queue is closed. After an error, `in_flight` holds the incomplete requests.
    fn run_session(&self, model: &M, max_cost: usize, in_flight: &mut Vec<InferenceRequest<M::Input>>) -> Result<()> {
        let mut session = self.call_device(|| model.start_session(max_cost))?;
        loop {
            let batch = if in_flight.is_empty() {
                self.queue.wait_for_batch(max_cost, M::MAX_QUEUE_DELAY)
            } else {
                self.queue.poll_batch(max_cost.saturating_sub(sum_costs(in_flight)))
            };
            let Some(batch) = batch else { return Ok(()) };
            let (start_time, previous_count) = (Instant::now(), in_flight.len());
            for request in &batch {
                self.replica.metrics.record_queue_time(start_time - request.submit_time);
            }
            in_flight.extend(batch);
            let admitted: Vec<_> =
                in_flight[previous_count..].iter().map(|request| (request.id, &request.input)).collect();
            let outputs = self.call_device(|| session.step(&admitted))?;
            self.replica.metrics.record_batch(in_flight.len(), start_time.elapsed());
            in_flight.retain(|request| outputs.iter().all(|(id, _)| *id != request.id));
            self.queue.complete(outputs.into_iter().map(|(id, output)| (id, Ok(output))));
        }
    }

    fn call_device<T>(&self, device_call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.timings.measure_cpu_time(M::STAGE, || self.heartbeat.monitor_call(|| catch_panic(device_call)))
    }
}

/// Converts a panic to an error: tch's infallible operators panic with libtorch's message.
fn catch_panic<T>(function: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(function)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(anyhow!("{}", message.unwrap_or("the model panicked")))
    })
}

/// libtorch reports allocation failures only in the text of an exception.
fn is_out_of_memory(error: &Error) -> bool {
    let message = format!("{error:#}");
    message.contains("out of memory") || message.contains("ALLOC_FAILED")
}
