//! Distinguishes usage errors from job failures.

/// An error in the arguments or the job file. The process exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct UsageError(pub anyhow::Error);
