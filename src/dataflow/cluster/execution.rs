//! Builds the timely workers of one process and runs a closure on them.

use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use prometheus_client::metrics::gauge::Gauge;
use timely::communication::allocator::zero_copy::initialize::{CommsGuard, initialize_networking_from_sockets};
use timely::communication::allocator::{Allocator, AllocatorBuilder, ProcessBuilder, Thread};
use timely::communication::{Config, Hooks};
use timely::worker::Worker;

use super::config::{ProcessConfig, SharedConfig};
use super::peers::PeerSet;
use super::rendezvous;
use crate::telemetry;

/// This process's handle to the cluster that runs the job.
pub struct Cluster(Option<ClusterMember>);

struct ClusterMember {
    config: ProcessConfig,
    listener: Mutex<Option<TcpListener>>,
    peers: Arc<PeerSet>,
}

impl Cluster {
    /// Creates a single-process cluster.
    pub fn alone() -> Self {
        Self(None)
    }

    /// Creates the handle of a supervised child, which accepts its peers on `listener`.
    pub(super) fn from_config(config: ProcessConfig, listener: TcpListener) -> Self {
        let peers = Arc::new(PeerSet::new(config.clone()));
        Self(Some(ClusterMember { config, listener: Mutex::new(Some(listener)), peers }))
    }

    fn config(&self) -> Option<&ProcessConfig> {
        self.0.as_ref().map(|member| &member.config)
    }

    /// Zero-based index of this process.
    pub fn index(&self) -> usize {
        self.config().map_or(0, |config| config.process_index)
    }

    /// Number of processes in the job.
    pub fn process_count(&self) -> usize {
        self.config().map_or(1, |config| config.addresses.len())
    }

    /// Whether this is process 0, which commits and prints the result.
    pub fn is_leader(&self) -> bool {
        self.index() == 0
    }

    /// Zero-based index of this process among those on its host.
    pub fn local_index(&self) -> usize {
        self.config().map_or(0, |config| config.local_index)
    }

    /// Number of processes that share this host's cores and GPUs.
    pub fn local_process_count(&self) -> usize {
        self.config().map_or(1, |config| config.local_process_count)
    }

    /// Runs `worker_function` as this process's only timely worker, on the calling thread, until its dataflows complete.
    ///
    /// An error terminates all processes without a restart. A multi-process cluster can execute only once.
    pub fn execute<T>(
        &self,
        shared_config: SharedConfig,
        worker_function: impl FnOnce(&mut Worker) -> Result<T>,
    ) -> Result<T> {
        let (mut builders, network_guard) = self.build_allocators(shared_config, 1)?;
        self.finish_execution(run_worker(builders.remove(0), worker_function), network_guard)
    }

    /// Like [`Cluster::execute`], with one worker per thread. Every process uses the minimum `thread_count` over all
    /// processes. Returns the results of this process's workers in index order.
    pub fn execute_on_threads<T: Send + 'static>(
        &self,
        shared_config: SharedConfig,
        thread_count: usize,
        worker_function: impl Fn(&mut Worker) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let (builders, network_guard) = self.build_allocators(shared_config, thread_count.max(1))?;
        let (worker_function, (sender, receiver)) = (Arc::new(worker_function), mpsc::channel());
        for (worker_index, builder) in builders.into_iter().enumerate() {
            let (worker_function, sender) = (worker_function.clone(), sender.clone());
            std::thread::Builder::new().name(format!("worker-{worker_index}")).spawn(move || {
                let result = catch_unwind(AssertUnwindSafe(|| run_worker(builder, &*worker_function)));
                let _ = sender.send(
                    result.unwrap_or_else(|_| Err(anyhow!("a worker panicked"))).map(|value| (worker_index, value)),
                );
            })?;
        }
        drop(sender);
        // Return the first error immediately: the other workers would block on the failed one indefinitely.
        let mut results = self.finish_execution(receiver.iter().collect::<Result<Vec<_>>>(), network_guard)?;
        results.sort_by_key(|(worker_index, _)| *worker_index);
        Ok(results.into_iter().map(|(_, value)| value).collect())
    }

    fn build_allocators(
        &self,
        shared_config: SharedConfig,
        thread_count: usize,
    ) -> Result<(Vec<AllocatorBuilder>, Option<CommsGuard>)> {
        let Some(ClusterMember { config, listener, peers }) = &self.0 else {
            let config = if thread_count == 1 { Config::Thread } else { Config::Process(thread_count) };
            return Ok((config.try_build().map_err(anyhow::Error::msg)?.0, None));
        };
        let listener =
            listener.lock().expect("not poisoned").take().context("a multi-process cluster can execute only once")?;
        let (streams, thread_count) = rendezvous::connect_peers(config, listener, peers, shared_config, thread_count)?;
        let register_gauge = |name, help| telemetry::register(name, help, <Gauge>::default());
        register_gauge("adscope_processes", "Processes in the job").set(config.addresses.len() as i64);
        register_gauge("adscope_restarts", "Restarts of this process").set(config.attempt.into());
        let hooks = Hooks::default();
        let local_builders = ProcessBuilder::new_typed_vector(thread_count, hooks.refill.clone(), None);
        let (builders, guard) =
            initialize_networking_from_sockets(local_builders, streams, config.process_index, thread_count, hooks)?;
        Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Some(guard)))
    }

    fn finish_execution<T>(&self, result: Result<T>, network_guard: Option<CommsGuard>) -> Result<T> {
        if let (Err(error), Some(member)) = (&result, &self.0) {
            member.peers.report_failure(error);
            // Dropping the guard would block until the peers finish.
            std::mem::forget(network_guard);
        }
        result
    }
}

fn run_worker<T>(builder: AllocatorBuilder, worker_function: impl FnOnce(&mut Worker) -> Result<T>) -> Result<T> {
    let allocator = match builder {
        AllocatorBuilder::Thread(_) => Allocator::Thread(Thread::default()),
        AllocatorBuilder::Process(builder) => Allocator::Process(builder.build()),
        AllocatorBuilder::Tcp(builder) => Allocator::Tcp(builder.build()),
    };
    let mut worker = Worker::new(timely::WorkerConfig::default(), allocator, Some(Instant::now()));
    let result = worker_function(&mut worker);
    if result.is_ok() {
        while worker.has_dataflows() {
            worker.step_or_park(None);
        }
    } else if worker.peers() > 1 {
        // Dropping the worker would signal successful completion to its peers.
        std::mem::forget(worker);
    }
    result
}
