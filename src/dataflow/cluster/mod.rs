//! Runs one timely closure on one or more processes.
//!
//! Timely never receives a socket error: on a link failure the process logs one line and exits with
//! [`RESTART_EXIT_CODE`], and its supervisor restarts it. A single process opens no socket and spawns no thread.

mod config;
mod execution;
mod handshake;
mod hosts;
mod link;
mod options;
mod peers;
mod rendezvous;
mod secret;
mod supervisor;

pub use config::{RESTART_EXIT_CODE, SharedConfig, Timeouts};
pub use execution::Cluster;
pub use hosts::parse_host_file;
pub use options::ClusterOptions;
pub use secret::ClusterSecret;
pub use supervisor::ClusterTopology;
