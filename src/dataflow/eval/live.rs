//! Scores a job while it runs. The final report equals that of `adscope eval` on the finished lake.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use timely::worker::Worker;

use super::evaluator::Evaluator;
use super::truth::GroundTruth;
use crate::formats::annotations;
use crate::lake::rows::{Scene, Tag};
use crate::metrics::{EvaluationReport, EvaluationScores, MAX_LABELS_PER_SCENE, SummaryOptions};

/// The delay before the next summary request, as a multiple of the duration of the previous one.
const IDLE_TIME_FACTOR: u32 = 10;

/// Scores videos as they finish.
pub struct LiveScore(Option<LiveScoreState>);

struct LiveScoreState {
    evaluator: Evaluator,
    truth: GroundTruth,
    /// Ground truth is submitted when a video's predictions arrive, so the running score covers finished videos only.
    submitted_truth_ids: HashSet<String>,
    has_changed: bool,
    requested_at: Option<Instant>,
    next_request_at: Instant,
    latest_scores: Option<EvaluationScores>,
}

impl LiveScore {
    /// Builds the dataflow; every worker must call this. Only worker 0 needs `truth`. On others, methods are no-ops.
    pub fn new(worker: &mut Worker, truth: Option<GroundTruth>) -> Self {
        Self(Evaluator::new(worker, MAX_LABELS_PER_SCENE).zip(truth).map(|(evaluator, truth)| LiveScoreState {
            evaluator,
            truth,
            submitted_truth_ids: HashSet::new(),
            has_changed: false,
            requested_at: None,
            next_request_at: Instant::now(),
            latest_scores: None,
        }))
    }

    /// Inserts or replaces a video's predictions. Empty `scenes` remove them.
    pub fn update_video(&mut self, video_id: &str, scenes: &[Scene], tags: &[Tag]) {
        let Some(LiveScoreState { evaluator, truth, submitted_truth_ids, has_changed, .. }) = &mut self.0 else {
            return;
        };
        let segments = annotations::convert_to_segments(scenes, tags, |tag| {
            let position = truth.labels.find_index(&tag.label);
            match position {
                Some(position) => truth.labels.set_group_if_empty(position, &tag.label_group),
                None => increment_count(&mut truth.skipped_labels, &tag.label),
            }
            position
        });
        let scored_id =
            truth.submit_predictions(evaluator, video_id, (!segments.is_empty()).then(|| Arc::new(segments)));
        if truth.videos.contains_key(scored_id) && submitted_truth_ids.insert(scored_id.to_owned()) {
            evaluator.set_truth(scored_id, truth.videos.get(scored_id).cloned());
        }
        *has_changed = true;
    }

    /// Returns the latest scores of the finished videos. Does not block: call it between worker steps.
    pub fn poll_scores(&mut self) -> Option<EvaluationScores> {
        let state = self.0.as_mut()?;
        if let Some(summary) = state.evaluator.poll_summary() {
            let elapsed = state.requested_at.take().map_or(Duration::ZERO, |requested_at| requested_at.elapsed());
            state.next_request_at = Instant::now() + IDLE_TIME_FACTOR * elapsed;
            state.latest_scores = Some(EvaluationScores::from_summary(&state.truth.labels, &summary));
        }
        let is_ready = state.requested_at.is_none() && Instant::now() >= state.next_request_at;
        if is_ready && !state.submitted_truth_ids.is_empty() && std::mem::take(&mut state.has_changed) {
            state.evaluator.request_summary(SummaryOptions::default());
            state.requested_at = Some(Instant::now());
        }
        state.latest_scores
    }

    /// Returns the full report. Ground-truth videos without predictions count as false negatives.
    pub fn finish(self, worker: &mut Worker) -> Option<EvaluationReport> {
        let LiveScoreState { mut evaluator, truth, submitted_truth_ids, .. } = self.0?;
        for (id, scenes) in truth.videos.iter().filter(|(id, _)| !submitted_truth_ids.contains(*id)) {
            evaluator.set_truth(id, Some(scenes.clone()));
        }
        Some(truth.build_report(&evaluator.wait_for_summary(worker, SummaryOptions::FULL)))
    }
}

fn increment_count(counts: &mut BTreeMap<String, usize>, name: &str) {
    match counts.get_mut(name) {
        Some(count) => *count += 1,
        None => _ = counts.insert(name.to_owned(), 1),
    }
}
