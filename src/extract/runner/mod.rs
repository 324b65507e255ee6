//! Runs one model on the inputs of all videos in a process.
//!
//! On the CPU each input is a separate pool task, so that no result depends on timing. On GPUs inputs from all videos
//! share a queue, from which device threads take batches, each thread on its own CUDA stream.

mod batching;
mod device_thread;
mod metrics;
mod model;
mod queue;
mod replica;
#[cfg(test)]
mod tests;
mod watchdog;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
pub use model::{BatchModel, BatchSession};
use tch::Device;

use self::device_thread::DeviceThread;
use self::queue::RequestQueue;
use self::replica::{ModelLoader, Replica};
use self::watchdog::{DeviceHeartbeat, wait_for_hung_device};
use super::consumer::ExtractionContext;
use super::pool::{ComputePool, PendingResult, spawn_inference_thread};
use super::timings::StageTimings;
use crate::models::cuda::get_memory_bytes;
use crate::models::device::format_device;

/// A device that takes longer than this for one batch is considered hung.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(120);
/// Each device thread may use `1 / MEMORY_DIVISOR` of its device's memory. The default job has seven per device.
const MEMORY_DIVISOR: usize = 8;

enum RunnerBackend<M: BatchModel> {
    Cpu(Arc<ComputePool>),
    Batching { queue: Arc<RequestQueue<M::Input, M::Output>>, watchdog: Option<JoinHandle<()>> },
}

/// The handle through which a stage submits inputs to a model. Dropping it fails any input that is incomplete on a GPU.
pub struct ModelRunner<M: BatchModel> {
    replicas: Vec<Arc<Replica<M>>>,
    backend: RunnerBackend<M>,
}

impl<M: BatchModel> ModelRunner<M> {
    /// Starts `load` on each device of `context` in the background, so that models load in parallel with each other.
    pub fn new(
        context: &ExtractionContext,
        load: impl Fn(Device) -> Result<M> + Send + Sync + 'static,
    ) -> Result<Self> {
        let devices = context.devices.as_slice();
        if devices != [Device::Cpu] {
            return Self::spawn_batching(devices, context.pool.timings(), load);
        }
        let replica = Arc::new(Replica::new(Device::Cpu, Arc::new(load)));
        let replicas = vec![replica.clone()];
        context.pool.spawn(M::STAGE, move || replica.get_or_load_model().map(drop));
        Ok(Self { replicas, backend: RunnerBackend::Cpu(context.pool.clone()) })
    }

    /// Creates a runner that batches inputs on `devices`, even on the CPU.
    pub fn spawn_batching(
        devices: &[Device],
        timings: &Arc<StageTimings>,
        load: impl Fn(Device) -> Result<M> + Send + Sync + 'static,
    ) -> Result<Self> {
        let memory_sizes: Vec<_> = devices.iter().map(|&device| (device, get_memory_bytes(device))).collect();
        Self::spawn_device_threads(&memory_sizes, DEVICE_TIMEOUT, timings, Arc::new(load))
    }

    /// `devices` pairs each device with the size of its memory in bytes, if it has its own.
    fn spawn_device_threads(
        devices: &[(Device, Option<usize>)],
        timeout: Duration,
        timings: &Arc<StageTimings>,
        load: ModelLoader<M>,
    ) -> Result<Self> {
        let queue = Arc::new(RequestQueue::new(M::MAX_BATCH_COST, devices.len()));
        let (exit_sender, exit_signal) = crossbeam_channel::bounded(0);
        let (mut replicas, mut heartbeats) = (Vec::new(), Vec::new());
        for &(device, memory_bytes) in devices {
            let replica = Arc::new(Replica::new(device, load.clone()));
            let memory_budget = memory_bytes.unwrap_or(usize::MAX) / MEMORY_DIVISOR;
            for _ in 0..M::THREADS_PER_DEVICE {
                let (heartbeat, exit_sender) = (Arc::new(DeviceHeartbeat::default()), exit_sender.clone());
                heartbeats.push((device, heartbeat.clone()));
                let (replica, queue, timings) = (replica.clone(), queue.clone(), timings.clone());
                let device_thread = DeviceThread { replica, queue, heartbeat, timings, memory_budget };
                spawn_inference_thread(M::NAME.to_owned(), move || {
                    device_thread.run();
                    drop(exit_sender);
                })?;
            }
            replicas.push(replica);
        }
        let monitored_queue = queue.clone();
        let watchdog = std::thread::Builder::new().name("watchdog".into()).spawn(move || {
            if let Some(device) = wait_for_hung_device(&heartbeats, timeout, &exit_signal) {
                let (device, model) = (format_device(device), M::NAME);
                monitored_queue.close(&anyhow!(
                    "device {device} is hung: a batch of model {model} did not complete within {timeout:?}; \
                     check nvidia-smi and the kernel log"
                ));
            }
        })?;
        Ok(Self { replicas, backend: RunnerBackend::Batching { queue, watchdog: Some(watchdog) } })
    }

    /// Queues one input, blocking while the queue is full.
    pub fn submit(&self, input: M::Input) -> PendingResult<M::Output> {
        match &self.backend {
            RunnerBackend::Cpu(pool) => {
                let (replica, submit_time) = (self.replicas[0].clone(), Instant::now());
                pool.spawn(M::STAGE, move || {
                    let (model, start_time) = (replica.get_or_load_model()?, Instant::now());
                    replica.metrics.record_queue_time(start_time - submit_time);
                    let output = model.run_batch(&[&input])?.remove(0);
                    replica.metrics.record_batch(1, start_time.elapsed());
                    Ok(output)
                })
            }
            RunnerBackend::Batching { queue, .. } => {
                let shape = M::get_shape_bucket(&input);
                queue.push(input, shape)
            }
        }
    }
}

impl<M: BatchModel> Drop for ModelRunner<M> {
    fn drop(&mut self) {
        if let RunnerBackend::Batching { queue, watchdog } = &mut self.backend {
            queue.close(&anyhow!("the runner of model {} was stopped", M::NAME));
            // No thread may use CUDA while the process exits. The watchdog returns when all have exited or one hangs.
            let _ = watchdog.take().map(JoinHandle::join);
        }
        self.replicas.iter().for_each(|replica| replica.metrics.log_totals());
    }
}
