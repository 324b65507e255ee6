//! Matches recording fingerprints against spots, without I/O. `dataflow::airings` distributes the work.
//!
//! Equal keys produce hits, and hits with a common offset produce candidates. Each candidate is verified tick by tick,
//! and the resulting [`AlignedRun`]s are grouped into [`AiringMatch`]es. Only keys are joined, so the cost is linear in
//! the duration of the recordings.

mod airing_match;
mod align;
mod channel;
mod fingerprint;
mod join;
mod library;
pub mod repeats;
mod schedule;
pub mod segments;
mod time;
mod vote;

pub use airing_match::{AiringMatch, AiringVersion};
pub use align::{AlignedRun, TickMatchCounts};
pub use fingerprint::{FingerprintSequence, JoinKey};
pub use join::FingerprintIndex;
pub use library::SpotLibrary;
pub use schedule::{Recording, RecordingSchedule};

/// Incremented whenever a change to the matching changes rows.
pub const VERSION: u32 = 1;
