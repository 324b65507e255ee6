//! Worker 0's inputs to a run: the corpus listing, the lake's records, and the plan that is computed from the two.

use std::collections::BTreeMap;

use anyhow::Result;

use super::config::Index;
use super::guard::validate_corpus;
use super::messages::VideoTask;
use super::plan::{PlanReason, PlanStep, VideoRecord};
use super::scheduler::QueueEntry;
use super::summary::{PlannedVideo, RunSummary};
use crate::corpus::{self, CorpusListing, MediaLocation, VideoDetails};
use crate::lake::{LakeWriter, Snapshot};

/// The lake property that holds the corpus address of the last run.
pub const CORPUS_PROPERTY: &str = "corpus";
/// The lake property that holds [`PlanState::crash_counts`] as JSON.
pub const CRASH_COUNTS_PROPERTY: &str = "strikes";

#[derive(Default)]
pub struct PlanState {
    pub listing: CorpusListing,
    pub records: Vec<VideoRecord>,
    pub steps: Vec<PlanStep>,
    /// By video id, the number of processes that crashed while it was in flight.
    pub crash_counts: BTreeMap<String, u32>,
}

impl PlanState {
    /// Lists the corpus, reads the lake's records and checks that they match. Takes the lease unless it is a dry run.
    pub fn load(index: &Index) -> Result<(Self, Option<LakeWriter>)> {
        let listing = corpus::list_corpus(&index.corpus, index.job.corpus.compile_name_pattern()?.as_ref())?;
        let has_files = listing.entries.iter().any(|entry| entry.file_version.is_some());
        // An empty corpus must not even create a lake.
        let may_write = !index.dry_run && (has_files || index.force);
        let writer = may_write.then(|| LakeWriter::open(&index.lake)).transpose()?;
        let snapshot = match &writer {
            Some(writer) => Some(writer.snapshot()),
            None => Snapshot::open_if_exists(&index.lake)?,
        };
        let records: Vec<_> = snapshot.iter().flat_map(Snapshot::scan_records).collect::<Result<_>>()?;
        let get_property = |key| snapshot.as_ref()?.property(key);
        if !index.force {
            validate_corpus(&listing, &records, get_property(CORPUS_PROPERTY), index.policy.prune)?;
        }
        let stored_counts = get_property(CRASH_COUNTS_PROPERTY).filter(|_| !index.policy.retry_failed);
        let crash_counts = stored_counts.map(serde_json::from_str).transpose()?.unwrap_or_default();
        Ok((Self { listing, records, steps: Vec::new(), crash_counts }, writer))
    }

    pub fn get_video_id(&self, step_index: usize) -> &str {
        match self.steps[step_index] {
            PlanStep { listing_index: Some(index), .. } => &self.listing.entries[index].id,
            PlanStep { record_index, .. } => &self.records[record_index.expect("an unlisted video has a record")].0,
        }
    }

    pub fn is_missing(&self, step_index: usize) -> bool {
        self.steps[step_index].listing_index.is_none()
    }

    pub fn has_downloads(&self) -> bool {
        (0..self.steps.len()).any(|step_index| matches!(self.get_location(step_index), Some(MediaLocation::Object(_))))
    }

    pub fn list_pruned_ids(&self) -> impl Iterator<Item = &str> {
        let step_indices = (0..self.steps.len()).filter(|&index| self.steps[index].reason == PlanReason::Prune);
        step_indices.map(|step_index| self.get_video_id(step_index))
    }

    /// The content hash and id of each video whose rows a copy could reuse. Empty if no step reads a file.
    pub fn list_stored_hashes(&self) -> Vec<(String, String)> {
        let reads_files = (0..self.steps.len()).any(|step_index| self.get_location(step_index).is_some());
        let records = self.records.iter().filter(|(_, video, _)| reads_files && !video.has_failed());
        records.map(|(video_id, video, _)| (video.content_hash.clone(), video_id.clone())).collect()
    }

    /// One entry for each step that needs a task.
    pub fn build_queue(&self) -> Vec<QueueEntry> {
        let step_indices = (0..self.steps.len()).filter(|&index| self.steps[index].reason != PlanReason::Prune);
        step_indices.map(|step_index| self.build_queue_entry(step_index)).collect()
    }

    pub fn build_queue_entry(&self, step_index: usize) -> QueueEntry {
        let PlanStep { reason, listing_index, record_index, .. } = self.steps[step_index];
        let version = listing_index.and_then(|index| self.listing.entries[index].file_version.as_ref());
        let record = record_index.map(|index| &self.records[index].1);
        QueueEntry {
            step_index,
            reason,
            reads_file: self.get_location(step_index).is_some(),
            size_bytes: version
                .map(|version| version.size)
                .or(record.map(|video| video.size_bytes as u64))
                .unwrap_or(0),
            duration_s: record.map_or(0.0, |video| video.duration_s),
            crash_count: self.get_crash_count(step_index),
        }
    }

    pub fn build_task(&self, step_index: usize) -> VideoTask {
        let PlanStep { stages, listing_index, record_index, .. } = &self.steps[step_index];
        let record = record_index.map(|index| &self.records[index]);
        let get_stored_details = || VideoDetails {
            extras: record.map(|(.., extras)| extras.clone()).unwrap_or_default(),
            ..VideoDetails::default()
        };
        VideoTask {
            step_index,
            video_id: self.get_video_id(step_index).into(),
            location: self.get_location(step_index).cloned(),
            is_missing: self.is_missing(step_index),
            details: listing_index.map_or_else(get_stored_details, |index| self.listing.entries[index].details.clone()),
            record: record.map(|(_, video, _)| video.clone()),
            stages: stages.clone(),
            crash_count: self.get_crash_count(step_index),
            dedup_decision: None,
        }
    }

    /// The counts before any task has run.
    pub fn build_initial_summary(&self) -> RunSummary {
        let mut is_planned = vec![false; self.records.len()];
        self.steps.iter().filter_map(|step| step.record_index).for_each(|index| is_planned[index] = true);
        let unplanned = self.records.iter().zip(is_planned).filter(|(_, is_planned)| !is_planned);
        let (missing, unchanged): (Vec<_>, Vec<_>) =
            unplanned.map(|((_, video, _), _)| video).partition(|video| video.missing);
        let task_steps = self.steps.iter().filter(|step| step.reason != PlanReason::Prune);
        RunSummary {
            unchanged: unchanged.len(),
            failed_before: unchanged.iter().filter(|video| video.has_failed()).count(),
            missing: missing.len() + task_steps.clone().filter(|step| step.listing_index.is_none()).count(),
            backlog: task_steps.count(),
            ..RunSummary::default()
        }
    }

    /// The plan as `--dry-run` shows it.
    pub fn describe_steps(&self) -> Vec<PlannedVideo> {
        let describe_step = |(step_index, step): (usize, &PlanStep)| PlannedVideo {
            video_id: self.get_video_id(step_index).into(),
            reason: step.reason,
            stages: step.stages.iter().map(|stage| stage.name().into()).collect(),
        };
        self.steps.iter().enumerate().map(describe_step).collect()
    }

    /// The file, if the step must read it.
    fn get_location(&self, step_index: usize) -> Option<&MediaLocation> {
        let PlanStep { stages, listing_index, .. } = &self.steps[step_index];
        let requires_decoding = stages.iter().any(|stage| stage.requires_decoding());
        listing_index.filter(|_| requires_decoding).map(|index| &self.listing.entries[index].source)
    }

    fn get_crash_count(&self, step_index: usize) -> u32 {
        self.crash_counts.get(self.get_video_id(step_index)).copied().unwrap_or(0)
    }
}
