//! The Prometheus metrics of one model on one device, and their totals for the debug log.

use std::sync::atomic::AtomicU64;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tch::Device;

use crate::models::device::format_device;
use crate::telemetry::register;

type ModelLabels = [(&'static str, String); 2];

static BATCH_SIZE: LazyLock<Family<ModelLabels, Histogram>> = LazyLock::new(|| {
    let create_histogram: fn() -> _ = || Histogram::new(exponential_buckets(1.0, 2.0, 10));
    let help = "Inputs per batch or decoding step";
    register("adscope_model_batch_size", help, Family::new_with_constructor(create_histogram))
});
static QUEUE_SECONDS: LazyLock<Family<ModelLabels, Histogram>> = LazyLock::new(|| {
    let create_histogram: fn() -> _ = || Histogram::new(exponential_buckets(0.001, 2.0, 14));
    let help = "Time from the submission of an input to the start of its batch";
    register("adscope_model_queue_seconds", help, Family::new_with_constructor(create_histogram))
});
static BUSY_SECONDS: LazyLock<Family<ModelLabels, Counter<f64, AtomicU64>>> = LazyLock::new(|| {
    register("adscope_model_busy_seconds", "Time spent in batches, summed over threads", Family::default())
});
static OUT_OF_MEMORY_COUNT: LazyLock<Family<ModelLabels, Counter>> = LazyLock::new(|| {
    register("adscope_model_out_of_memory_errors", "Batches that ran out of device memory", Family::default())
});

#[derive(Default)]
struct ModelTotals {
    load_time: Duration,
    input_count: usize,
    queue_time: Duration,
    batch_count: usize,
    /// Exceeds `input_count` for a model whose inputs take several steps.
    batch_size_sum: usize,
    busy_time: Duration,
}

pub struct ModelMetrics {
    labels: ModelLabels,
    totals: Mutex<ModelTotals>,
}

impl ModelMetrics {
    pub fn new(model_name: &str, device: Device) -> Self {
        Self { labels: [("model", model_name.to_owned()), ("device", format_device(device))], totals: Mutex::default() }
    }

    pub fn record_load_time(&self, load_time: Duration) {
        self.totals.lock().unwrap().load_time = load_time;
    }

    /// Records the time that one input waited for its batch.
    pub fn record_queue_time(&self, queue_time: Duration) {
        QUEUE_SECONDS.get_or_create(&self.labels).observe(queue_time.as_secs_f64());
        let mut totals = self.totals.lock().unwrap();
        totals.input_count += 1;
        totals.queue_time += queue_time;
    }

    /// Records one batch or decoding step.
    pub fn record_batch(&self, batch_size: usize, busy_time: Duration) {
        BATCH_SIZE.get_or_create(&self.labels).observe(batch_size as f64);
        BUSY_SECONDS.get_or_create(&self.labels).inc_by(busy_time.as_secs_f64());
        let mut totals = self.totals.lock().unwrap();
        totals.batch_count += 1;
        totals.batch_size_sum += batch_size;
        totals.busy_time += busy_time;
    }

    pub fn record_out_of_memory(&self) {
        OUT_OF_MEMORY_COUNT.get_or_create(&self.labels).inc();
    }

    pub fn log_totals(&self) {
        let ([(_, model), (_, device)], totals) = (&self.labels, self.totals.lock().unwrap());
        tracing::debug!(
            model,
            device,
            load_s = totals.load_time.as_secs_f64(),
            batch_count = totals.batch_count,
            input_count = totals.input_count,
            mean_batch_size = totals.batch_size_sum as f64 / totals.batch_count.max(1) as f64,
            busy_s = totals.busy_time.as_secs_f64(),
            queue_s = totals.queue_time.as_secs_f64(),
            "model statistics"
        );
    }
}
