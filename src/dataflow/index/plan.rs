//! Computes what each video needs, as a differential join of the corpus listing and the lake's records.
//!
//! Only digests cross the exchange. They refer to worker 0's listing and records by index.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::rc::Rc;

use differential_dataflow::input::Input;
use serde::{Deserialize, Serialize};
use timely::dataflow::operators::{Exchange, Inspect, Probe};
use timely::worker::Worker;

use super::cache_keys::StageCacheKeys;
use crate::corpus::{CorpusEntry, CorpusListing, FileVersion, VideoDetails};
use crate::job::Stage;
use crate::lake::ExtraValues;
use crate::lake::rows::Video;

/// A row of `videos`: its id, its own columns and the corpus manifest's.
pub type VideoRecord = (String, Video, ExtraValues);

/// Why a video is in the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanReason {
    /// It is not in the lake.
    New,
    /// Its file has a different size, date or URI.
    Changed,
    /// It failed before, and is retried.
    Retry,
    /// The job has changed.
    Stale,
    /// Only its columns in the corpus manifest have changed, or its file is back.
    Described,
    /// Its file is no longer in the corpus.
    Missing,
    /// Its file is no longer in the corpus, and its rows are removed.
    Prune,
}

/// One video's entry in the plan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlanStep {
    pub reason: PlanReason,
    /// The stages to run, unless the file turns out to be a copy.
    pub stages: Vec<Stage>,
    /// The video's index in the listing, if the step has its file or must report that it does not exist.
    pub listing_index: Option<usize>,
    /// The video's index in the lake's records.
    pub record_index: Option<usize>,
}

/// The command-line options that change the plan.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PlanPolicy {
    /// Remove videos whose file is no longer in the corpus.
    pub prune: bool,
    /// Retry videos that failed before.
    pub retry_failed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct ListingDigest {
    index: usize,
    /// `None` if the file does not exist.
    file_digest: Option<u64>,
    details_hash: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct RecordDigest {
    index: usize,
    file_digest: u64,
    details_hash: i64,
    is_missing: bool,
    has_failed: bool,
    has_transient_error: bool,
    fingerprints: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum JoinInput {
    Listing(ListingDigest),
    Record(RecordDigest),
}

/// Every worker calls this. Worker 0 passes `listing` and `records` and receives a step for each video that is not up to date.
pub fn compute_plan(
    worker: &mut Worker,
    cache_keys: &StageCacheKeys,
    policy: PlanPolicy,
    listing: &CorpusListing,
    records: &[VideoRecord],
) -> Vec<PlanStep> {
    let steps = Rc::new(RefCell::new(Vec::new()));
    let mut planner = VideoPlanner { cache_keys: cache_keys.clone(), policy, stale_stage_cache: HashMap::new() };
    let (mut input, probe) = worker.dataflow_named::<u64, _, _>("plan", |scope| {
        let (input, digests) = scope.new_collection::<(String, JoinInput), isize>();
        let planned = digests.reduce(move |_video_id, digests, output| {
            let (mut entry, mut record) = (None, None);
            for (digest, _) in digests {
                match digest {
                    JoinInput::Listing(digest) => entry = Some(digest),
                    JoinInput::Record(digest) => record = Some(digest),
                }
            }
            output.extend(planner.plan_video(entry, record).map(|step| (step, 1_isize)));
        });
        let steps = steps.clone();
        let collected_steps = planned.map(|(_video_id, step)| step).inner.exchange(|_| 0);
        (input, collected_steps.inspect(move |(step, ..)| steps.borrow_mut().push(step.clone())).probe().0)
    });
    for (index, entry) in listing.entries.iter().enumerate() {
        input.insert((entry.id.clone(), JoinInput::Listing(digest_entry(index, entry))));
    }
    for (index, (video_id, video, _)) in records.iter().enumerate() {
        if !listing.unreadable_directories.iter().any(|directory| Path::new(video_id).starts_with(directory)) {
            input.insert((video_id.clone(), JoinInput::Record(digest_record(index, video))));
        }
    }
    input.close();
    worker.step_or_park_while(None, || !probe.done());
    let mut steps = steps.take();
    steps.sort_unstable();
    steps
}

fn digest_entry(index: usize, entry: &CorpusEntry) -> ListingDigest {
    let file_digest = entry.file_version.as_ref().map(|version| digest_file(&entry.source.to_string(), version));
    ListingDigest { index, file_digest, details_hash: hash_details(&entry.details) }
}

fn digest_record(index: usize, video: &Video) -> RecordDigest {
    RecordDigest {
        index,
        file_digest: digest_file(&video.uri, &get_recorded_version(video)),
        details_hash: video.details_hash,
        is_missing: video.missing,
        has_failed: video.has_failed(),
        has_transient_error: video.has_failed() && video.error_kind == "storage",
        fingerprints: video.stages.clone(),
    }
}

/// The version that the video's file had when it was read.
pub fn get_recorded_version(video: &Video) -> FileVersion {
    FileVersion {
        size: video.size_bytes as u64,
        modified: video.modified_at.unwrap_or_default(),
        etag: video.etag.clone(),
    }
}

fn digest_file(uri: &str, version: &FileVersion) -> u64 {
    let mut hasher = DefaultHasher::new();
    (uri, version.size, version.modified, &version.etag).hash(&mut hasher);
    hasher.finish()
}

/// The value of `videos.details_hash`. It is stored, so it must be the same in every release.
pub fn hash_details(details: &VideoDetails) -> i64 {
    if *details == VideoDetails::default() {
        return 0;
    }
    let hash = blake3::hash(&serde_json::to_vec(details).expect("the details serialize to JSON"));
    i64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

struct VideoPlanner {
    cache_keys: StageCacheKeys,
    policy: PlanPolicy,
    /// Most videos have the same fingerprints, so each distinct value is compared with the job once.
    stale_stage_cache: HashMap<(String, bool), Vec<Stage>>,
}

impl VideoPlanner {
    fn find_stale_stages(&mut self, fingerprints: &str, has_file: bool) -> Vec<Stage> {
        let compute_stages = || self.cache_keys.plan_update(fingerprints, has_file).stale;
        self.stale_stage_cache.entry((fingerprints.into(), has_file)).or_insert_with(compute_stages).clone()
    }

    fn plan_video(&mut self, entry: Option<&ListingDigest>, record: Option<&RecordDigest>) -> Option<PlanStep> {
        let build_step = |reason, stages, entry: Option<&ListingDigest>| {
            let (listing_index, record_index) = (entry.map(|entry| entry.index), record.map(|record| record.index));
            Some(PlanStep { reason, stages, listing_index, record_index })
        };
        let Some(record) = record else { return build_step(PlanReason::New, self.find_stale_stages("", true), entry) };
        let Some(present) = entry.filter(|entry| entry.file_digest.is_some() || record.has_transient_error) else {
            let stages =
                if record.has_failed { Vec::new() } else { self.find_stale_stages(&record.fingerprints, false) };
            return match record.is_missing {
                _ if self.policy.prune && entry.is_none() => build_step(PlanReason::Prune, Vec::new(), None),
                false => build_step(PlanReason::Missing, stages, None),
                true if stages.is_empty() => None,
                true => build_step(PlanReason::Stale, stages, None),
            };
        };
        let has_decoder_changed = record.fingerprints != self.cache_keys.failure_fingerprint();
        if record.has_failed && (record.has_transient_error || self.policy.retry_failed || has_decoder_changed) {
            return build_step(PlanReason::Retry, self.find_stale_stages("", true), entry);
        }
        if present.file_digest != Some(record.file_digest) {
            return build_step(PlanReason::Changed, self.find_stale_stages("", true), entry);
        }
        let stages = if record.has_failed { Vec::new() } else { self.find_stale_stages(&record.fingerprints, true) };
        let have_details_changed = record.is_missing || present.details_hash != record.details_hash;
        match stages.is_empty() {
            false => build_step(PlanReason::Stale, stages, entry),
            true if have_details_changed => build_step(PlanReason::Described, stages, entry),
            true => None,
        }
    }
}
