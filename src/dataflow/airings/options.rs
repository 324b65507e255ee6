//! The input and output types of the airings search.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::lake::Address;

/// The inputs of one worker. `job` must be equal on all workers.
pub struct AiringsOptions<'a> {
    /// The job settings.
    pub job: &'a Job,
    /// The lake, with the run's videos committed.
    pub lake: &'a Address,
    /// The directory of known spots, which only the lease holder reads. If `None`, the lake keeps its known spots.
    pub spots: Option<&'a Address>,
    /// Number of threads on this worker, which determines its fraction of the recordings.
    pub thread_count: usize,
    /// If set on any worker, the search ends early and sets the flag on all of them. The next run resumes it.
    pub stop_flag: &'a Arc<AtomicBool>,
}

/// The result of a search.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AiringsSummary {
    /// Number of stale recordings that were searched.
    #[serde(rename = "searched")]
    pub searched_recording_count: usize,
    /// Number of airings in the lake.
    #[serde(rename = "airings")]
    pub airing_count: usize,
    /// Number of known spots in the lake.
    #[serde(rename = "known_spots")]
    pub known_spot_count: usize,
    /// Number of repeats that this run discovered.
    #[serde(rename = "new_spots")]
    pub new_spot_count: usize,
    /// The id and error message of each known spot whose file could not be read.
    pub failed_spots: Vec<(String, String)>,
}
