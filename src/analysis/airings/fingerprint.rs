//! The contiguous fingerprints of a time range, and the join keys derived from them.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::time::{STEPS_PER_TICK, seconds_to_ticks, ticks_to_seconds};
use crate::lake::rows::{Fingerprint, Spot};

/// Distance from a key to its check hash.
const CHECK_HASH_DELAY_TICKS: i32 = 5;
const AUDIO_CODE_FLAG: u32 = 1 << 26;

/// The hashes of a recording, an excerpt or a spot. A hash of 0 marks a blank tick.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FingerprintSequence {
    /// Duration in ticks.
    pub tick_count: i32,
    /// One hash per tick for each framing. Empty without video.
    pub video_hashes: Vec<Vec<u32>>,
    /// One hash per tick. Empty without audio.
    pub audio_hashes: Vec<u32>,
    /// Step and hash of each onset, in time order.
    pub landmarks: Vec<(i32, u32)>,
}

/// The bits of a hash that must match exactly, with their position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JoinKey {
    /// The value to join on, less than [`JoinKey::CODE_COUNT`].
    pub code: u32,
    /// Position in steps.
    pub step: i32,
    /// A later hash, which distinguishes a true match from a collision.
    pub check_hash: u32,
}

impl JoinKey {
    /// A code that recurs within this many steps is dropped, so a slate of any duration produces few keys.
    pub const DEDUP_WINDOW_STEPS: i32 = 40 * STEPS_PER_TICK;
    /// Size of the code space.
    pub const CODE_COUNT: usize = AUDIO_CODE_FLAG as usize + (1 << 24);

    /// Whether the key is derived from an audio landmark.
    pub fn is_audio(&self) -> bool {
        self.code >= AUDIO_CODE_FLAG
    }

    /// Whether the check hashes are similar, or one of them is blank.
    pub fn matches_check_hash(&self, other: &Self) -> bool {
        self.check_hash == 0 || other.check_hash == 0 || (self.check_hash ^ other.check_hash).count_ones() <= 10
    }
}

fn cast_to_unsigned(hashes: &[i32]) -> &[u32] {
    bytemuck::cast_slice(hashes)
}

fn unpack_landmark(landmark: &i64) -> (i32, u32) {
    ((landmark >> 32) as i32, *landmark as u32)
}

/// Returns the hash at `tick`, or 0 if `tick` is out of range.
pub(super) fn get_hash(hashes: &[u32], tick: i32) -> u32 {
    usize::try_from(tick).ok().and_then(|tick| hashes.get(tick)).copied().unwrap_or(0)
}

impl FingerprintSequence {
    /// Concatenates all `fingerprints` rows of one video.
    pub fn from_rows(rows: &[Fingerprint]) -> Self {
        let video_hashes: Vec<u32> = rows.iter().flat_map(|row| cast_to_unsigned(&row.picture)).copied().collect();
        let audio_hashes: Vec<u32> = rows.iter().flat_map(|row| cast_to_unsigned(&row.sound)).copied().collect();
        Self {
            tick_count: video_hashes.len().max(audio_hashes.len()) as i32,
            video_hashes: Vec::from_iter((!video_hashes.is_empty()).then_some(video_hashes)),
            audio_hashes,
            landmarks: rows.iter().flat_map(|row| &row.landmarks).map(unpack_landmark).collect(),
        }
    }

    /// Reads the hashes of a `spots` row.
    pub fn from_spot(spot: &Spot) -> Self {
        let tick_count = seconds_to_ticks(spot.duration_s).max(1);
        Self {
            tick_count,
            video_hashes: cast_to_unsigned(&spot.picture).chunks(tick_count as usize).map(<[u32]>::to_vec).collect(),
            audio_hashes: cast_to_unsigned(&spot.sound).to_vec(),
            landmarks: spot.landmarks.iter().map(unpack_landmark).collect(),
        }
    }

    /// Creates the `spots` row of a discovered repeat. Its id is a digest of its hashes.
    pub fn to_spot(&self) -> Spot {
        let video_hashes: Vec<i32> = bytemuck::cast_vec(self.video_hashes.concat());
        let audio_hashes: Vec<i32> = bytemuck::cast_vec(self.audio_hashes.clone());
        let bytes: Vec<u8> = video_hashes.iter().chain(&audio_hashes).flat_map(|hash| hash.to_le_bytes()).collect();
        Spot {
            spot_id: format!("repeat-{}", &blake3::hash(&bytes).to_hex()[..16]),
            known: false,
            duration_s: ticks_to_seconds(self.tick_count),
            source: String::new(),
            framings: self.video_hashes.len() as i32,
            picture: video_hashes,
            sound: audio_hashes,
            landmarks: self.landmarks.iter().map(|&(step, hash)| i64::from(step) << 32 | i64::from(hash)).collect(),
        }
    }

    /// Returns the ticks in `span`, which must be in range, with positions relative to `span.start`.
    pub fn slice(&self, span: Range<i32>) -> Self {
        let slice_hashes =
            |hashes: &Vec<u32>| hashes.get(span.start as usize..span.end as usize).unwrap_or_default().to_vec();
        let [start, end] = [span.start, span.end]
            .map(|tick| self.landmarks.partition_point(|landmark| landmark.0 < tick * STEPS_PER_TICK));
        Self {
            tick_count: span.end - span.start,
            video_hashes: self.video_hashes.iter().map(slice_hashes).collect(),
            audio_hashes: slice_hashes(&self.audio_hashes),
            landmarks: self.landmarks[start..end]
                .iter()
                .map(|&(step, hash)| (step - span.start * STEPS_PER_TICK, hash))
                .collect(),
        }
    }

    /// Appends `next`, which must have at most one framing.
    pub fn append(&mut self, next: &Self) {
        let (start, end) = (self.tick_count, self.tick_count + next.tick_count);
        let append_hashes = |hashes: &mut Vec<u32>, next_hashes: &[u32]| {
            if !hashes.is_empty() || !next_hashes.is_empty() {
                hashes.resize(start as usize, 0);
                hashes.extend(next_hashes);
                hashes.resize(end as usize, 0);
            }
        };
        self.video_hashes.resize(self.video_hashes.len().max(next.video_hashes.len()), Vec::new());
        if let Some(video_hashes) = self.video_hashes.first_mut() {
            append_hashes(video_hashes, next.video_hashes.first().map_or(&[], Vec::as_slice));
        }
        append_hashes(&mut self.audio_hashes, &next.audio_hashes);
        self.landmarks.extend(next.landmarks.iter().map(|&(step, hash)| (step + start * STEPS_PER_TICK, hash)));
        self.tick_count = end;
    }

    /// Returns the keys under which a spot is indexed.
    pub fn compute_index_keys(&self) -> Vec<JoinKey> {
        self.compute_keys(1, |_| true)
    }

    /// Returns the keys that a recording looks up: those accepted by `code_filter`, from every second video hash.
    pub fn compute_lookup_keys(&self, code_filter: impl Fn(u32) -> bool) -> Vec<JoinKey> {
        self.compute_keys(2, code_filter)
    }

    fn compute_keys(&self, stride: usize, code_filter: impl Fn(u32) -> bool) -> Vec<JoinKey> {
        let video_keys = (0..self.tick_count).step_by(stride).flat_map(|tick| {
            self.video_hashes.iter().filter(move |hashes| get_hash(hashes, tick) != 0).map(move |hashes| JoinKey {
                code: get_hash(hashes, tick) % AUDIO_CODE_FLAG,
                step: tick * STEPS_PER_TICK,
                check_hash: get_hash(hashes, tick + CHECK_HASH_DELAY_TICKS),
            })
        });
        let audio_keys = self.landmarks.iter().map(|&(step, hash)| JoinKey {
            code: AUDIO_CODE_FLAG | (hash >> 4 & 0xff_ffff),
            step,
            check_hash: get_hash(&self.audio_hashes, step / STEPS_PER_TICK + CHECK_HASH_DELAY_TICKS),
        });
        let mut last_step_by_code = HashMap::new();
        let is_new = |key: &JoinKey| {
            last_step_by_code
                .insert(key.code, key.step)
                .is_none_or(|last_step| key.step - last_step > JoinKey::DEDUP_WINDOW_STEPS)
        };
        video_keys.chain(audio_keys).filter(|key| code_filter(key.code)).filter(is_new).collect()
    }
}
