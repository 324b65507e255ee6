//! The cluster flags that `index` and `eval` share.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::UsageError;
use adscope::dataflow::cluster::{Cluster, ClusterOptions, ClusterSecret, ClusterTopology, Timeouts, parse_host_file};

/// Flags that select the processes and hosts of a job.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Run as N processes on this host
    #[arg(long, value_name = "N", conflicts_with = "hosts", value_parser = clap::value_parser!(u16).range(1..=256))]
    processes: Option<u16>,
    /// Run on multiple hosts: a file with one HOST[:PORT] line per process
    #[arg(long, value_name = "FILE", requires = "process")]
    hosts: Option<PathBuf>,
    /// Zero-based index of this process in the host file
    #[arg(long, value_name = "I", requires = "hosts")]
    process: Option<usize>,
    /// Address to listen on for peers [default: this process's address in the host file]
    #[arg(long, value_name = "HOST:PORT", requires = "hosts")]
    listen: Option<String>,
    /// File with the shared secret [default: $ADSCOPE_SECRET, else ~/.config/adscope/cluster-secret]
    #[arg(long, value_name = "FILE", requires = "hosts")]
    secret_file: Option<PathBuf>,
    /// Maximum time for all peers to connect
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_timeout)]
    join_timeout: Duration,
    /// Maximum time without a heartbeat before a peer is considered lost
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = parse_timeout)]
    peer_timeout: Duration,
    /// Maximum number of automatic restarts after losing a peer
    #[arg(long, value_name = "N", default_value_t = ClusterOptions::default().max_restarts)]
    restarts: u32,
    /// Serve Prometheus metrics at /metrics [default IP: loopback]. Other processes on the host use the next ports
    #[arg(long, value_name = "[IP:]PORT", value_parser = parse_metrics_address)]
    metrics: Option<SocketAddr>,
}

impl ClusterArgs {
    /// Calls `job` in every process on this host: directly for a single-process job, and otherwise in supervised child
    /// processes with the same command line.
    pub fn run(&self, job: impl FnOnce(&Cluster) -> Result<ExitCode>) -> Result<ExitCode> {
        // Only the supervisor reads the host file and the secret file, which may be pipes.
        let topology =
            if ClusterOptions::is_supervised() { None } else { self.build_topology().map_err(UsageError)? };
        let timeouts = Timeouts { join: self.join_timeout, peer: self.peer_timeout };
        ClusterOptions { topology, timeouts, max_restarts: self.restarts, metrics_address: self.metrics }.run_job(job)
    }

    fn build_topology(&self) -> Result<Option<ClusterTopology>> {
        let (Some(file), Some(process_index)) = (&self.hosts, self.process) else {
            return Ok(self.processes.filter(|&count| count > 1).map(|count| ClusterTopology::Local(count.into())));
        };
        let addresses = read_host_file(file).with_context(|| format!("host file {}", file.display()))?;
        let last_index = addresses.len() - 1;
        ensure!(
            process_index <= last_index,
            "--process {process_index} is not in {}, which has processes 0 to {last_index}",
            file.display()
        );
        let secret = ClusterSecret::load_or_create(self.secret_file.as_deref())?;
        Ok(Some(ClusterTopology::Hosts { addresses, process_index, listen_address: self.listen.clone(), secret }))
    }
}

fn read_host_file(file: &Path) -> Result<Vec<String>> {
    parse_host_file(&adscope::formats::parsing::decode_text(&std::fs::read(file)?)?)
}

/// Parses a number of seconds, or a duration with a unit such as `5min`.
fn parse_timeout(text: &str) -> Result<Duration> {
    let timeout = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    };
    ensure!((1..=86_400).contains(&timeout.as_secs()), "the timeout must be between 1 second and 1 day");
    Ok(timeout)
}

fn parse_metrics_address(text: &str) -> Result<SocketAddr> {
    Ok(text.parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse())?)
}
