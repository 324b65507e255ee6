//! Tests of the batching backend on the CPU, with a model whose batches are controlled through channels.

use anyhow::{bail, ensure};
use crossbeam_channel::{Receiver, Sender, unbounded};

use super::*;

/// Returns the input and the size of its batch. A negative input is a device error.
struct EchoModel<const THREAD_COUNT: usize> {
    /// Receives the inputs of each batch when it starts.
    started_batches: Sender<Vec<i32>>,
    /// Each batch blocks until this yields a message or is disconnected.
    permits: Receiver<()>,
    /// A larger batch panics as libtorch does when it is out of memory.
    max_allocatable_count: usize,
}

impl<const THREAD_COUNT: usize> BatchModel for EchoModel<THREAD_COUNT> {
    type Input = i32;
    type Output = (i32, usize);
    const STAGE: &'static str = "test";
    const NAME: &'static str = "echo";
    const MAX_BATCH_COST: usize = 8;
    const THREADS_PER_DEVICE: usize = THREAD_COUNT;

    /// Inputs from 100 are four times as wide.
    fn get_shape_bucket(input: &i32) -> [usize; 2] {
        [1, if *input >= 100 { 4 } else { 1 }]
    }

    fn estimate_bytes_per_cost_unit(&self) -> usize {
        1_000
    }

    fn run_batch(&self, inputs: &[&i32]) -> Result<Vec<(i32, usize)>> {
        let _ = self.started_batches.send(inputs.iter().map(|input| **input).collect());
        let _ = self.permits.recv();
        assert!(inputs.len() <= self.max_allocatable_count, "CUDA out of memory");
        ensure!(inputs.iter().all(|input| **input >= 0), "illegal memory access");
        Ok(inputs.iter().map(|input| (**input, inputs.len())).collect())
    }
}

struct EchoOptions {
    memory_bytes: Option<usize>,
    max_allocatable_count: usize,
    timeout: Duration,
}

const DEFAULT_OPTIONS: EchoOptions =
    EchoOptions { memory_bytes: None, max_allocatable_count: usize::MAX, timeout: DEVICE_TIMEOUT };

/// Returns the runner, the inputs of each started batch, and the sender of permits.
fn spawn_echo_runner<const THREAD_COUNT: usize>(
    EchoOptions { memory_bytes, max_allocatable_count, timeout }: EchoOptions,
) -> (ModelRunner<EchoModel<THREAD_COUNT>>, Receiver<Vec<i32>>, Sender<()>) {
    let ((batch_sender, started_batches), (permit_sender, permits)) = (unbounded(), unbounded());
    let load = Arc::new(move |_| {
        Ok(EchoModel { started_batches: batch_sender.clone(), permits: permits.clone(), max_allocatable_count })
    });
    let runner = ModelRunner::spawn_device_threads(&[(Device::Cpu, memory_bytes)], timeout, &Arc::default(), load);
    (runner.unwrap(), started_batches, permit_sender)
}

/// Queues `inputs` while the only device thread is busy, checks their outputs, and returns their batch sizes.
fn collect_batch_sizes(options: EchoOptions, inputs: &[i32]) -> Vec<usize> {
    let (runner, started_batches, permit_sender) = spawn_echo_runner::<1>(options);
    runner.submit(0);
    started_batches.recv().unwrap();
    let results: Vec<_> = inputs.iter().map(|input| runner.submit(*input)).collect();
    drop(permit_sender);
    let (outputs, batch_sizes): (Vec<_>, Vec<_>) = results.into_iter().map(|result| result.wait().unwrap()).unzip();
    assert_eq!(outputs, inputs);
    batch_sizes
}

#[test]
fn queued_inputs_are_batched_up_to_the_cost_limit() {
    assert_eq!(collect_batch_sizes(DEFAULT_OPTIONS, &Vec::from_iter(0..10)), [8, 8, 8, 8, 8, 8, 8, 8, 2, 2]);
    let metrics = crate::telemetry::encode_metrics();
    for name in ["batch_size_count", "queue_seconds_sum", "busy_seconds_total"] {
        assert!(metrics.contains(&format!(r#"adscope_model_{name}{{model="echo",device="cpu"}}"#)), "{metrics}");
    }
}

#[test]
fn inputs_are_batched_by_shape_bucket() {
    assert_eq!(collect_batch_sizes(DEFAULT_OPTIONS, &[1, 101, 2, 102, 3]), [3, 2, 3, 2, 3]);
}

#[test]
fn batch_size_follows_device_memory() {
    let options = EchoOptions { memory_bytes: Some(24_000), ..DEFAULT_OPTIONS };
    assert_eq!(collect_batch_sizes(options, &[1, 2, 3, 4]), [3, 3, 3, 1]);
}

#[test]
fn out_of_memory_halves_the_batch_size_and_retries() {
    let options = EchoOptions { max_allocatable_count: 3, ..DEFAULT_OPTIONS };
    assert_eq!(collect_batch_sizes(options, &Vec::from_iter(0..8)), [2; 8]);
}

#[test]
fn out_of_memory_for_a_single_input_is_an_error() {
    let (runner, _, _) = spawn_echo_runner::<1>(EchoOptions { max_allocatable_count: 0, ..DEFAULT_OPTIONS });
    assert_eq!(runner.submit(1).wait().unwrap_err().to_string(), "model echo on cpu: CUDA out of memory");
}

#[test]
fn next_batch_starts_while_the_previous_one_runs() {
    let (runner, started_batches, permit_sender) = spawn_echo_runner::<2>(DEFAULT_OPTIONS);
    let results = [1, 2].map(|input| {
        let result = runner.submit(input);
        assert_eq!(started_batches.recv().unwrap(), [input]);
        result
    });
    assert!(!results.iter().any(PendingResult::is_ready));
    drop(permit_sender);
    assert_eq!(results.map(|result| result.wait().unwrap()), [(1, 1), (2, 1)]);
}

#[test]
fn device_error_fails_only_its_batch() {
    let (runner, _, _) = spawn_echo_runner::<1>(DEFAULT_OPTIONS);
    assert_eq!(runner.submit(-1).wait().unwrap_err().to_string(), "model echo on cpu: illegal memory access");
    assert_eq!(runner.submit(1).wait().unwrap(), (1, 1));
}

#[test]
fn load_error_fails_every_input() {
    let runner = ModelRunner::<EchoModel<2>>::spawn_batching(&[Device::Cpu], &Arc::default(), |_| bail!("no weights"));
    let runner = runner.unwrap();
    // More inputs than the queue holds.
    let results: Vec<_> = (0..100).map(|input| runner.submit(input)).collect();
    assert!(results.into_iter().all(|result| result.wait().unwrap_err().to_string() == "no weights"));
}

#[test]
fn watchdog_fails_running_queued_and_blocked_inputs_of_a_hung_device() {
    let options = EchoOptions { timeout: Duration::from_millis(500), ..DEFAULT_OPTIONS };
    let (runner, _, _permit_sender) = spawn_echo_runner::<1>(options);
    let results: Vec<_> = (0..100).map(|input| runner.submit(input)).collect();
    for result in results {
        let message = result.wait().unwrap_err().to_string();
        assert!(message.starts_with("device cpu is hung: a batch of model echo did not complete within"), "{message}");
    }
    // Must not wait for the hung thread.
    drop(runner);
}

#[test]
fn idle_thread_waits_for_a_full_batch_until_the_delay_expires() {
    let queue = RequestQueue::<i32, ()>::new(4, 1);
    let take_batch_size = |delay| queue.wait_for_batch(4, delay).unwrap().len();
    std::thread::scope(|threads| {
        let batch_size = threads.spawn(|| take_batch_size(Duration::from_secs(3_600)));
        (0..5).for_each(|input| drop(queue.push(input, [1, 1])));
        assert_eq!(batch_size.join().unwrap(), 4);
    });
    assert_eq!(take_batch_size(Duration::from_millis(1)), 1);
}
