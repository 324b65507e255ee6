//! Zero-shot label probabilities from frame embeddings. In each frame, the labels of an exclusive set and a negative
//! class sum to 1, and a scene takes the time-weighted mean. Scores are therefore comparable across scenes and videos.

use std::ops::Range;

use anyhow::{Result, ensure};
use tch::Tensor;

use super::taxonomy::Taxonomy;
use crate::lake::rows::{Frame, Scene};

/// Prompts that match any frame. They form the negative class that every label competes with.
const NEUTRAL_PROMPTS: [&str; 2] = ["a photo", "a blank screen"];
/// Added to the logit of the neutral prompts.
const NEUTRAL_LOGIT_MARGIN: f32 = 1.0;
/// Number of frames per matrix product, which bounds memory for long recordings.
const FRAME_BATCH_SIZE: usize = 1024;

/// Classifies frames by their similarity to a taxonomy's prompts.
pub struct PromptClassifier {
    /// Concatenated unit vectors, multiplied by the model's logit scale.
    embeddings: Vec<f32>,
    embedding_dim: usize,
    /// The prompt indices of each label. The neutral prompts come first.
    label_prompt_ranges: Vec<Range<usize>>,
    /// For each exclusive set: its label indices, and the indices of its negative prompts.
    sets: Vec<(Vec<usize>, Range<usize>)>,
}

impl PromptClassifier {
    /// Lists the neutral prompts, then those of each label, then the negative prompts of each set.
    pub fn list_prompts(taxonomy: &Taxonomy) -> Vec<String> {
        let labels = taxonomy.labels.iter().flat_map(|label| &label.prompts);
        let sets = taxonomy.sets.iter().flat_map(|set| &set.negative_prompts);
        NEUTRAL_PROMPTS.map(String::from).into_iter().chain(labels.chain(sets).cloned()).collect()
    }

    /// `embeddings` holds a unit vector for each of [`Self::list_prompts`], and `scale` is the model's logit scale.
    pub fn new(taxonomy: &Taxonomy, embeddings: &[Vec<f32>], scale: f32) -> Self {
        let mut end = NEUTRAL_PROMPTS.len();
        let mut allocate_range = |prompts: &[String]| {
            end += prompts.len();
            end - prompts.len()..end
        };
        let label_prompt_ranges = taxonomy.labels.iter().map(|label| allocate_range(&label.prompts)).collect();
        let sets = taxonomy
            .sets
            .iter()
            .map(|set| (set.label_indices.clone(), allocate_range(&set.negative_prompts)))
            .collect();
        let embedding_dim = embeddings[0].len();
        Self {
            embeddings: embeddings.iter().flatten().map(|value| value * scale).collect(),
            embedding_dim,
            label_prompt_ranges,
            sets,
        }
    }

    /// Returns the probability of each label in each of `frames`.
    pub fn classify_frames(&self, frames: &[Frame]) -> Result<Vec<Vec<f32>>> {
        let prompts = Tensor::f_from_slice(&self.embeddings)?.f_view([-1, self.embedding_dim as i64])?.f_tr()?;
        let mut probabilities = Vec::with_capacity(frames.len());
        for batch in frames.chunks(FRAME_BATCH_SIZE) {
            let mut embeddings = Vec::with_capacity(batch.len() * self.embedding_dim);
            for frame in batch {
                ensure!(
                    frame.embedding.len() == self.embedding_dim,
                    "embeddings of `{}` have {} dimensions, but the prompt embeddings have {}",
                    frame.model,
                    frame.embedding.len(),
                    self.embedding_dim
                );
                embeddings.extend_from_slice(&frame.embedding);
            }
            let logits =
                Tensor::f_from_slice(&embeddings)?.f_view([-1, self.embedding_dim as i64])?.f_matmul(&prompts)?;
            let logits = Vec::<f32>::try_from(logits.f_view([-1])?)?;
            probabilities.extend(
                logits
                    .chunks(self.embeddings.len() / self.embedding_dim)
                    .map(|frame| self.compute_probabilities(frame)),
            );
        }
        Ok(probabilities)
    }

    /// A label's logit is the maximum over its prompts, so the number of prompts does not bias it.
    fn compute_probabilities(&self, logits: &[f32]) -> Vec<f32> {
        let find_max_logit =
            |prompts: &Range<usize>| logits[prompts.clone()].iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let neutral = find_max_logit(&(0..NEUTRAL_PROMPTS.len())) + NEUTRAL_LOGIT_MARGIN;
        let mut scores: Vec<_> =
            self.label_prompt_ranges.iter().map(|prompts| (find_max_logit(prompts) - neutral).exp()).collect();
        for (labels, negative_prompts) in &self.sets {
            let total = (find_max_logit(negative_prompts) - neutral).exp().max(1.0)
                + labels.iter().map(|&label| scores[label]).sum::<f32>();
            labels.iter().for_each(|&label| scores[label] /= total);
        }
        scores
    }
}

/// Returns the indices of the frames that represent `scene`, each with its fraction of the scene's duration.
pub fn compute_frame_weights(frames: &[Frame], scene: &Scene) -> Vec<(usize, f32)> {
    let [first, end] = [scene.start_s, scene.end_s].map(|time_s| frames.partition_point(|frame| frame.time_s < time_s));
    if first >= end {
        // Keyframes are selected on visual change, so the preceding one still represents the scene.
        return if frames.is_empty() { Vec::new() } else { vec![(first.saturating_sub(1), 1.0)] };
    }
    let get_start_s = |frame_index: usize| match frame_index {
        _ if frame_index == first => scene.start_s,
        _ if frame_index == end => scene.end_s,
        _ => frames[frame_index - 1].time_s.midpoint(frames[frame_index].time_s),
    };
    (first..end)
        .map(|frame_index| {
            (
                frame_index,
                ((get_start_s(frame_index + 1) - get_start_s(frame_index)) / (scene.end_s - scene.start_s)) as f32,
            )
        })
        .collect()
}
