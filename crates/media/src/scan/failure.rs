//! The errors of decoding and extraction, classified by how the job handles them.

use crate::MediaError;

/// The reason why a video produced no rows.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The file is not decodable media.
    #[error("{0}")]
    Unreadable(String),
    /// The file exceeds a limit.
    #[error("{0}")]
    OverLimit(String),
    /// The decoder process crashed or stalled. A retry may succeed.
    #[error("{0}")]
    Crashed(String),
    /// An I/O error, which may be transient.
    #[error("{0}")]
    Storage(String),
    /// The job's stop flag was set.
    #[error("stopped")]
    Stopped,
    /// A model, a device or the host failed. The job ends, and the failure is not attributed to the video.
    #[error("{0:#}")]
    Fatal(#[from] anyhow::Error),
}

impl From<MediaError> for Failure {
    fn from(error: MediaError) -> Self {
        match error {
            MediaError::Unreadable(cause) => Self::Unreadable(cause),
            MediaError::OverLimit(cause) => Self::OverLimit(cause),
            MediaError::Storage(cause) => Self::Storage(cause),
        }
    }
}
