//! Settings that the supervisor, its children and their peers exchange.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::secret::ClusterSecret;

/// Exit code with which a process requests a restart from its supervisor (`EX_TEMPFAIL`).
pub const RESTART_EXIT_CODE: i32 = 75;

/// Named values that must be equal on all processes, such as `("lake", address)`. A mismatch is reported by name.
pub type SharedConfig<'a> = &'a [(&'a str, String)];

/// Timeouts for peer connections.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timeouts {
    /// Maximum time for all peers to connect.
    pub join: Duration,
    /// Maximum time without a message from a connected peer.
    pub peer: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { join: Duration::from_secs(60), peer: Duration::from_secs(20) }
    }
}

/// Configuration that a supervisor passes to each child process.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProcessConfig {
    pub process_index: usize,
    pub addresses: Vec<String>,
    pub local_index: usize,
    pub local_process_count: usize,
    pub shares_terminal: bool,
    pub attempt: u32,
    pub secret: ClusterSecret,
    pub timeouts: Timeouts,
}
