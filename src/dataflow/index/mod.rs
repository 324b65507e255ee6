//! The indexing job, as one dataflow that is the same on one worker and on a thousand. `graph.rs` has the whole chain.
//!
//! A timestamp is a commit epoch: when the frontier passes an epoch, the rows staged in it are committed together.
//! Worker 0 holds the lake's lease, assigns tasks against credits and commits. Every worker runs the [`Work`] and stages
//! its own rows. Invariant: a video's rows depend only on its content and the job.

mod cache_keys;
mod config;
mod coordinator;
mod graph;
mod guard;
mod messages;
mod operators;
mod plan;
mod plan_state;
mod run;
mod run_record;
mod scheduler;
mod scratch;
mod stage_streams;
mod summary;
mod task_runner;
mod video_state;
mod work;

pub use config::Index;
pub use plan::{PlanPolicy, PlanReason};
pub use run::{IndexResult, Onlooker};
pub use stage_streams::{Finished, StageStreams};
pub use summary::{FailedVideo, PlannedVideo, Progress, RunStatus, RunSummary};
pub use work::{Models, Work};
