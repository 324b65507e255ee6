//! Records the inputs of each recording's last search. The state is committed after the rows that it describes.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::analysis::airings::{self, RecordingSchedule};
use crate::lake::rows::Spot;
use crate::lake::{Snapshot, Stager};

/// The name includes the format version, so a new version makes every recording stale.
const ATTACHMENT_NAME: &str = "airings-v1";

/// Returns a 64-bit digest that is stable across builds.
fn compute_digest(value: &impl Serialize) -> u64 {
    let mut hasher = blake3::Hasher::new();
    bincode::serialize_into(&mut hasher, value).expect("writing to a hasher cannot fail");
    u64::from_le_bytes(bytemuck::pod_read_unaligned(&hasher.finalize().as_bytes()[..8]))
}

/// Returns the digest of the inputs that all recordings share.
pub fn compute_library_digest(known_spots: &[Spot], discovers_repeats: bool) -> u64 {
    let contents = known_spots.iter().map(|spot| (&spot.spot_id, compute_digest(&(&spot.picture, &spot.sound))));
    compute_digest(&(airings::VERSION, contents.collect::<Vec<_>>(), discovers_repeats))
}

/// The current input digests of the recordings that must be searched, by schedule index.
pub type StaleRecordings = BTreeMap<usize, InputDigests>;

/// Digests of the inputs that determine a recording's rows.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct InputDigests {
    /// Digest of the `videos` rows of the recording and its neighbors.
    recordings_digest: u64,
    /// Digest of the known spots and the settings.
    library_digest: u64,
}

/// Input digests of all searched recordings.
#[derive(Default, Serialize, Deserialize)]
pub struct SearchState {
    /// Keyed by the digest of the video id.
    input_digests: BTreeMap<u64, InputDigests>,
    /// Whether airings may have been removed, which can leave a repeat with fewer than two.
    pub needs_recount: bool,
}

impl SearchState {
    pub fn read(snapshot: &Snapshot) -> Result<Self> {
        let Some(file) = snapshot.attachment(ATTACHMENT_NAME) else { return Ok(Self::default()) };
        bincode::deserialize(&file.get()?).with_context(|| format!("{file} is corrupt"))
    }

    /// Forgets the recordings that are not in `schedule`, and returns whether there were any.
    pub fn remove_missing_recordings(&mut self, schedule: &RecordingSchedule) -> bool {
        let keys: HashSet<_> =
            schedule.recordings.iter().map(|recording| compute_digest(&recording.video_id)).collect();
        let has_missing = self.input_digests.extract_if(.., |key, _| !keys.contains(key)).count() > 0;
        self.needs_recount |= has_missing;
        has_missing
    }

    pub fn find_stale_recordings(&self, schedule: &RecordingSchedule, library_digest: u64) -> StaleRecordings {
        let mut stale = StaleRecordings::new();
        for (index, recording) in schedule.recordings.iter().enumerate() {
            let recordings_digest = compute_digest(&&schedule.recordings[schedule.get_neighbor_range(index)]);
            let digests = InputDigests { recordings_digest, library_digest };
            if self.input_digests.get(&compute_digest(&recording.video_id)) != Some(&digests) {
                stale.insert(index, digests);
            }
        }
        stale
    }

    /// Marks a recording as searched. If it was searched before, it may have lost airings.
    pub fn record_search(&mut self, video_id: &str, digests: InputDigests) {
        self.needs_recount |= self.input_digests.insert(compute_digest(&video_id), digests).is_some();
    }

    pub fn stage(&self, stager: &mut Stager) -> Result<()> {
        stager.add_attachment(ATTACHMENT_NAME, &mut bincode::serialize(self)?.as_slice())
    }
}
