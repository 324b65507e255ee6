//! Runs a job's processes as children with this process's command line, and restarts them a bounded number of times.
//!
//! A child never outlives its supervisor, and all children of one attempt exit before the next attempt starts.

use std::io::IsTerminal;
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::config::{ProcessConfig, RESTART_EXIT_CODE, Timeouts};
use super::execution::Cluster;
use super::hosts;
use super::secret::ClusterSecret;

/// Holds a child's [`ProcessConfig`] as JSON. The child inherits its listening socket as standard input.
const PROCESS_CONFIG_ENV_VAR: &str = "ADSCOPE_PROCESS_CONFIG";
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Time for the remaining children to exit after one has failed. Stalled children are then killed.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(5);

/// Which processes of a job this host runs.
pub enum ClusterTopology {
    /// This number of processes, all on this host, on ephemeral loopback ports.
    Local(usize),
    /// One process of a host file.
    Hosts {
        /// Address of each process.
        addresses: Vec<String>,
        /// Index of the process to run.
        process_index: usize,
        /// Overrides `addresses[process_index]` as the address to bind.
        listen_address: Option<String>,
        /// Secret that authenticates peers.
        secret: ClusterSecret,
    },
}

pub fn is_supervised() -> bool {
    std::env::var_os(PROCESS_CONFIG_ENV_VAR).is_some()
}

/// Returns the cluster that the parent supervisor configured, or `None` if this process has no supervisor.
pub fn load_inherited_cluster() -> Result<Option<Cluster>> {
    let Ok(config) = std::env::var(PROCESS_CONFIG_ENV_VAR) else { return Ok(None) };
    let config: ProcessConfig = serde_json::from_str(&config).ok().context("invalid ADSCOPE_PROCESS_CONFIG")?;
    let listener = TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let null_device = std::fs::File::open("/dev/null")?;
    // SAFETY: both descriptors are open. Replacing standard input lets the port close when `listener` is dropped.
    unsafe { libc::dup2(null_device.as_raw_fd(), libc::STDIN_FILENO) };
    Ok(Some(Cluster::from_config(config, listener)))
}

/// Runs the job with at most `max_restarts` restarts, and returns its exit code.
pub fn supervise_job(topology: &ClusterTopology, timeouts: Timeouts, max_restarts: u32) -> Result<u8> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    for attempt in 0..=max_restarts {
        if attempt > 0 {
            tracing::warn!("restarting the job ({attempt} of {max_restarts})");
        }
        let mut children = start_children(topology, timeouts, attempt)?;
        if let Some(exit_code) = wait_for_children(&mut children, timeouts, &mut signals)? {
            return Ok(exit_code);
        }
    }
    bail!("the job failed after {max_restarts} restarts: fix the cause and rerun the command")
}

/// A child process that is killed on drop.
struct SupervisedChild {
    process_index: usize,
    child: Child,
    status: Option<ExitStatus>,
    last_running_at: Instant,
}

impl Drop for SupervisedChild {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl SupervisedChild {
    fn send_signal(&self, signal: i32) {
        // SAFETY: `kill` has no preconditions, and the pid of a child that has not been reaped cannot be reused.
        unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
    }

    fn is_stopped(&self) -> bool {
        // SAFETY: `siginfo_t` is plain data, which `waitid` fills in or leaves zeroed.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.child.id(), &mut info, libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT);
            info.si_pid() != 0
        }
    }

    /// Records the exit status, and kills a child that has been stopped for longer than the peer timeout.
    fn poll_status(&mut self, timeouts: Timeouts) -> Result<()> {
        if !self.is_stopped() {
            self.last_running_at = Instant::now();
        } else if self.last_running_at.elapsed() > timeouts.peer + Duration::from_secs(1) {
            self.child.kill()?;
        }
        self.status = self.child.try_wait()?;
        if let Some(signal) = self.status.and_then(|status| status.signal()) {
            tracing::error!("process {} was terminated by signal {signal}", self.process_index);
        }
        Ok(())
    }
}

fn start_children(topology: &ClusterTopology, timeouts: Timeouts, attempt: u32) -> Result<Vec<SupervisedChild>> {
    let (listeners, addresses, secret) = match topology {
        ClusterTopology::Local(process_count) => {
            let listeners =
                (0..*process_count).map(|process_index| Ok((process_index, TcpListener::bind("127.0.0.1:0")?)));
            let listeners = listeners.collect::<Result<Vec<_>>>().context("cannot listen on loopback")?;
            let addresses = listeners.iter().map(|(_, listener)| Ok(listener.local_addr()?.to_string()));
            let addresses = addresses.collect::<Result<Vec<_>>>()?;
            (listeners, addresses, ClusterSecret::generate_random()?)
        }
        ClusterTopology::Hosts { addresses, process_index, listen_address, secret } => {
            let listener = match listen_address {
                Some(address) => TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?,
                None => hosts::bind_listener(addresses, *process_index)?,
            };
            (vec![(*process_index, listener)], addresses.clone(), secret.clone())
        }
    };
    let start_child = |(process_index, listener): (usize, TcpListener)| {
        let is_on_same_host =
            |other: &&String| hosts::strip_port(other) == hosts::strip_port(&addresses[process_index]);
        let config = ProcessConfig {
            process_index,
            addresses: addresses.clone(),
            local_index: addresses[..process_index].iter().filter(is_on_same_host).count(),
            local_process_count: addresses.iter().filter(is_on_same_host).count(),
            shares_terminal: matches!(topology, ClusterTopology::Local(_)),
            attempt,
            secret: secret.clone(),
            timeouts,
        };
        let child = spawn_child(&config, listener).with_context(|| format!("cannot start process {process_index}"))?;
        Ok(SupervisedChild { process_index, child, status: None, last_running_at: Instant::now() })
    };
    listeners.into_iter().map(start_child).collect()
}

fn spawn_child(config: &ProcessConfig, listener: TcpListener) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(std::env::args_os().skip(1))
        .env(PROCESS_CONFIG_ENV_VAR, serde_json::to_string(config)?)
        .stdin(OwnedFd::from(listener));
    // SAFETY: `prctl` is safe to call between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    Ok(command.spawn()?)
}

/// Waits for one attempt. Returns the job's exit code, or `None` if the job should restart.
fn wait_for_children(
    children: &mut [SupervisedChild],
    timeouts: Timeouts,
    signals: &mut Signals,
) -> Result<Option<u8>> {
    let (mut received_signal, mut first_failure_at) = (None, None);
    loop {
        for signal in signals.pending() {
            received_signal = Some(signal);
            // The terminal already sent SIGINT to the children, and a second signal would skip their cleanup.
            if signal != SIGINT || !std::io::stderr().is_terminal() {
                children.iter().filter(|child| child.status.is_none()).for_each(|child| child.send_signal(signal));
            }
        }
        children.iter_mut().filter(|child| child.status.is_none()).try_for_each(|child| child.poll_status(timeouts))?;
        let exit_codes: Vec<_> = children.iter().filter_map(|child| child.status).map(|status| status.code()).collect();
        let fatal_exit_code = exit_codes.iter().flatten().find(|code| matches!(code, 1 | 2));
        if received_signal.is_none() && exit_codes.iter().any(|code| !matches!(code, Some(0 | 3))) {
            first_failure_at.get_or_insert_with(Instant::now);
        }
        let is_grace_period_over = first_failure_at.is_some_and(|failed_at| failed_at.elapsed() > EXIT_GRACE_PERIOD);
        if exit_codes.len() == children.len() || is_grace_period_over {
            let first_exit_code = children[0].status.and_then(|status| status.code());
            return Ok(match (first_exit_code, fatal_exit_code, received_signal) {
                // If the first child completed the job, its exit code takes precedence.
                (Some(code @ (0 | 3)), ..) | (_, Some(&code), _) => Some(code as u8),
                (Some(code), _, Some(_)) if code != RESTART_EXIT_CODE => Some(code as u8),
                (_, _, Some(signal)) => Some(128 + signal as u8),
                (_, None, None) => None,
            });
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
