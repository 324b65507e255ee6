//! The blocking functions that the operators apply to a video. None of them knows about timely.

mod context;
mod features;
mod file;
mod staging;

pub use context::TaskRunner;
pub use file::HashedTask;
pub use staging::{EpochStagers, StagedVideo};
