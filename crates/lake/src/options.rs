//! Tunable parameters of a lake writer.

use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

/// Timeouts, retention periods and file sizes of a lake writer. Tests use smaller values than the defaults.
#[derive(Clone, Debug)]
pub struct LakeOptions {
    /// Interval between heartbeats of the lease holder.
    pub heartbeat_interval: Duration,
    /// Time without a heartbeat after which another writer may acquire the lease.
    pub lease_timeout: Duration,
    /// Retention period of a run's last manifest and of the files with its new rows.
    pub run_retention: Duration,
    /// Retention period of a replaced file, for snapshots that are still being read.
    pub replaced_file_retention: Duration,
    /// Retention period of a file that the same run both wrote and replaced.
    pub intermediate_file_retention: Duration,
    /// Lower bound of the compaction target size, which applies to small tables.
    pub min_file_bytes: u64,
    /// Upper bound of the compaction target size, which applies to large tables.
    pub max_file_bytes: u64,
}

impl Default for LakeOptions {
    fn default() -> Self {
        Self {
            heartbeat_interval: Duration::from_secs(5),
            lease_timeout: Duration::from_secs(60),
            run_retention: 7 * 24 * HOUR,
            replaced_file_retention: 24 * HOUR,
            intermediate_file_retention: HOUR,
            min_file_bytes: 16 << 20,
            max_file_bytes: 128 << 20,
        }
    }
}
