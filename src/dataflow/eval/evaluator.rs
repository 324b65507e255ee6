//! Worker 0's interface to the evaluation dataflow. It stores each video's inputs, so that updates can retract them.

use std::collections::HashMap;
use std::sync::Arc;

use ordered_float::OrderedFloat;
use timely::worker::Worker;

use super::graph::{self, EvaluationHandles, Versioned, VideoInput};
use crate::formats::annotations::AnnotatedSegment;
use crate::metrics::{EvaluationSummary, SummaryOptions};

/// A video's scenes, in time order.
pub type SharedScenes = Arc<Vec<AnnotatedSegment>>;

const TRUTH_SLOT: usize = 0;
const PREDICTIONS_SLOT: usize = 1;
const THRESHOLD_SLOT: usize = 2;

/// Maintains the metrics incrementally. Only videos that change are rematched.
pub struct Evaluator {
    handles: EvaluationHandles,
    inputs: HashMap<String, [Option<VideoInput>; 3]>,
    last_version: u64,
    max_labels_per_scene: usize,
    threshold: f64,
    worker_count: usize,
    has_pending_request: bool,
    matched_video_count: usize,
}

impl Evaluator {
    /// Builds the dataflow; every worker must call this. Returns `None` except on worker 0. Other workers only step.
    pub fn new(worker: &mut Worker, max_labels_per_scene: usize) -> Option<Self> {
        let (handles, worker_count) = (graph::build_dataflow(worker), worker.peers());
        let (inputs, threshold) = (HashMap::new(), f64::NEG_INFINITY);
        let evaluator = Self {
            handles,
            inputs,
            last_version: 0,
            max_labels_per_scene,
            threshold,
            worker_count,
            has_pending_request: false,
            matched_video_count: 0,
        };
        (worker.index() == 0).then_some(evaluator)
    }

    /// Inserts, replaces or removes a video's ground truth.
    pub fn set_truth(&mut self, video_id: &str, scenes: Option<SharedScenes>) {
        let input = scenes.map(|scenes| VideoInput::Truth(self.assign_version(scenes)));
        self.set_input(video_id, TRUTH_SLOT, input);
    }

    /// Inserts, replaces or removes a video's predictions.
    pub fn set_predictions(&mut self, video_id: &str, scenes: Option<SharedScenes>) {
        if self.predictions(video_id) != scenes.as_ref() {
            let input =
                scenes.map(|scenes| VideoInput::Predicted(self.assign_version(scenes), self.max_labels_per_scene));
            self.set_input(video_id, PREDICTIONS_SLOT, input);
            self.apply_threshold(video_id);
        }
    }

    /// Returns the current predictions of a video.
    pub fn predictions(&self, video_id: &str) -> Option<&SharedScenes> {
        match &self.inputs.get(video_id)?[PREDICTIONS_SLOT] {
            Some(VideoInput::Predicted(scenes, _)) => Some(&scenes.1),
            _ => None,
        }
    }

    /// Returns the id of every video that has ever had ground truth or predictions.
    pub fn video_ids(&self) -> Vec<String> {
        self.inputs.keys().cloned().collect()
    }

    /// Removes the predicted boundaries that score below `threshold`, and restores the others.
    pub fn set_threshold(&mut self, threshold: f64) {
        self.threshold = threshold;
        self.video_ids().iter().for_each(|video_id| self.apply_threshold(video_id));
    }

    /// Requests a summary of the changes so far, unless a request is pending.
    pub fn request_summary(&mut self, options: SummaryOptions) {
        if !std::mem::replace(&mut self.has_pending_request, true) {
            let EvaluationHandles { inputs, requests, .. } = &mut self.handles;
            let next_epoch = inputs.time() + 1;
            requests.send(options);
            requests.advance_to(next_epoch);
            inputs.advance_to(next_epoch);
            inputs.flush();
        }
    }

    /// Returns the requested summary once every worker has sent its shard.
    pub fn poll_summary(&mut self) -> Option<EvaluationSummary> {
        if self.handles.summaries.borrow().len() < self.worker_count {
            return None;
        }
        let (shards, matched_counts): (Vec<_>, Vec<_>) = self.handles.summaries.take().into_iter().unzip();
        (self.has_pending_request, self.matched_video_count) = (false, matched_counts.iter().sum());
        Some(EvaluationSummary::from_shards(shards))
    }

    /// Steps the worker until it has a summary of all changes so far.
    pub fn wait_for_summary(&mut self, worker: &mut Worker, options: SummaryOptions) -> EvaluationSummary {
        loop {
            let had_pending_request = self.has_pending_request;
            self.request_summary(options);
            worker.step_or_park_while(None, || self.handles.summaries.borrow().len() < self.worker_count);
            if let Some(summary) = self.poll_summary().filter(|_| !had_pending_request) {
                return summary;
            }
        }
    }

    /// Number of videos that were matched for the last summary.
    pub fn matched_video_count(&self) -> usize {
        self.matched_video_count
    }

    fn assign_version(&mut self, scenes: SharedScenes) -> Versioned<u64, Vec<AnnotatedSegment>> {
        self.last_version += 1;
        Versioned(self.last_version, scenes)
    }

    /// Sets the video's threshold just above its highest removed boundary score, so it changes only if its scenes do.
    fn apply_threshold(&mut self, video_id: &str) {
        let scenes = self.predictions(video_id).map_or(&[][..], |scenes| scenes);
        let scores = scenes.iter().skip(1).filter_map(|scene| scene.boundary_score);
        let max_removed_score = scores.filter(|&score| score < self.threshold).map(OrderedFloat).max();
        self.set_input(
            video_id,
            THRESHOLD_SLOT,
            max_removed_score.map(|score| VideoInput::Threshold(score.0.next_up().into())),
        );
    }

    fn set_input(&mut self, video_id: &str, slot: usize, input: Option<VideoInput>) {
        let current_input = &mut self.inputs.entry(video_id.to_owned()).or_default()[slot];
        if *current_input != input {
            let changes = [(std::mem::replace(current_input, input.clone()), -1), (input, 1)];
            for (input, diff) in changes.into_iter().filter_map(|(input, diff)| Some((input?, diff))) {
                self.handles.inputs.update((video_id.to_owned(), input), diff);
            }
        }
    }
}
