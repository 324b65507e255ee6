//! The corpus-wide join of fingerprints that finds airings.
//!
//! It runs after a run's videos are committed and derives the stale recordings from the lake, so a crash in between
//! loses nothing. Searched recordings become stale again only when the known spots or their neighbors change.
//!
//! It is a broadcast join: each process indexes the spots, and the recordings are sharded over all threads of all
//! processes, which read their inputs from the lake and stage their own rows. The lease holder commits them.

mod discover;
mod known_spots;
mod lake_session;
mod options;
mod pass;
mod recordings;
mod state;
mod worker_group;

pub use known_spots::validate_options;
pub use options::{AiringsOptions, AiringsSummary};
pub use pass::search_airings;
