//! Starts a job in this process or in supervised child processes.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;

use super::config::Timeouts;
use super::execution::Cluster;
use super::supervisor::{self, ClusterTopology};
use crate::telemetry;

/// How to start a job. The default is a single process without a metrics endpoint.
pub struct ClusterOptions {
    /// The processes to run on this host, or `None` to run the job in the calling process.
    pub topology: Option<ClusterTopology>,
    /// Timeouts for peer connections.
    pub timeouts: Timeouts,
    /// Maximum number of automatic restarts after losing a peer.
    pub max_restarts: u32,
    /// Where to serve Prometheus metrics. Each process adds its local index to a nonzero port.
    pub metrics_address: Option<SocketAddr>,
}

impl Default for ClusterOptions {
    fn default() -> Self {
        Self { topology: None, timeouts: Timeouts::default(), max_restarts: 3, metrics_address: None }
    }
}

impl ClusterOptions {
    /// Whether this process is a child of a supervisor, in which case `topology` is ignored.
    pub fn is_supervised() -> bool {
        supervisor::is_supervised()
    }

    /// Calls `job` in every process on this host, and returns the job's exit code.
    ///
    /// With a `topology`, this process becomes the supervisor: it executes its own command line again for each child,
    /// and the children call `job` when they reach this method.
    pub fn run_job(&self, job: impl FnOnce(&Cluster) -> Result<ExitCode>) -> Result<ExitCode> {
        let cluster = match (supervisor::load_inherited_cluster()?, &self.topology) {
            (Some(cluster), _) => cluster,
            (None, None) => Cluster::alone(),
            (None, Some(topology)) => {
                return supervisor::supervise_job(topology, self.timeouts, self.max_restarts).map(ExitCode::from);
            }
        };
        if let Some(mut address) = self.metrics_address {
            if address.port() != 0 {
                address.set_port(address.port().saturating_add(cluster.local_index() as u16));
            }
            tracing::info!("metrics at http://{}/metrics", telemetry::serve_metrics(address)?);
        }
        job(&cluster)
    }
}
