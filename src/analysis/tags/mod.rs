//! Tags scenes. Every scene gets at least one tag, and a zero-shot score depends only on its own scene.

mod builtin_embeddings;
mod keywords;
pub mod normalization;
mod taxonomy;
mod visual;

use anyhow::Result;
use keywords::KeywordMatcher;
pub use taxonomy::{ExclusiveLabelSet, Taxonomy, TaxonomyLabel};
use visual::PromptClassifier;

use super::trained;
use crate::formats::annotations::UNTAGGED;
use crate::job::Job;
use crate::lake::rows::{Tag, VideoRows};
use crate::models::device::Devices;
use crate::models::lazy::FallibleOnceLock;
use crate::models::siglip;

/// Tags scenes.
pub struct SceneTagger(TaggerBackend);

enum TaggerBackend {
    ZeroShot(Box<ZeroShotTagger>),
    Trained(Box<trained::TaggerEnsemble>),
}

impl SceneTagger {
    /// Loads the job's taxonomy or opens its checkpoints. Call once per process.
    pub fn load(job: &Job, devices: &Devices) -> Result<Self> {
        if !job.tags.checkpoints.is_empty() {
            let ensemble = trained::TaggerEnsemble::open(&job.tags.checkpoints, devices.as_slice())?;
            return Ok(Self(TaggerBackend::Trained(ensemble.into())));
        }
        Ok(Self(TaggerBackend::ZeroShot(
            ZeroShotTagger::new(Taxonomy::load(&job.tags)?, job, devices.primary_device()).into(),
        )))
    }

    /// Returns the version, settings and weights that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        if !job.tags.checkpoints.is_empty() {
            return trained::TaggerEnsemble::compute_cache_key(job);
        }
        let taxonomy = blake3::hash(&bincode::serialize(&Taxonomy::load(&job.tags)?)?);
        Ok(format!("tags 1 taxonomy {taxonomy} min_score {}", job.tags.min_score))
    }

    /// Computes the `tags` rows of one video, ordered by scene and then by descending score.
    pub fn tag_scenes(&self, rows: &VideoRows) -> Result<Vec<Tag>> {
        match &self.0 {
            TaggerBackend::ZeroShot(tagger) => tagger.tag_scenes(rows),
            TaggerBackend::Trained(tagger) => tagger.tag_scenes(rows),
        }
    }
}

/// Matches a taxonomy's prompts against frame embeddings, and its keywords against OCR and speech.
struct ZeroShotTagger {
    taxonomy: Taxonomy,
    keyword_matcher: KeywordMatcher,
    /// Loaded for the first video that has frames.
    prompt_classifier: FallibleOnceLock<PromptClassifier>,
    frames_model: String,
    device: tch::Device,
    min_score: f32,
}

impl ZeroShotTagger {
    fn new(taxonomy: Taxonomy, job: &Job, device: tch::Device) -> Self {
        let (keyword_matcher, frames_model) = (KeywordMatcher::new(&taxonomy), job.frames.model.clone());
        Self {
            taxonomy,
            keyword_matcher,
            prompt_classifier: FallibleOnceLock::default(),
            frames_model,
            device,
            min_score: job.tags.min_score,
        }
    }

    fn tag_scenes(&self, rows: &VideoRows) -> Result<Vec<Tag>> {
        let labels = &self.taxonomy.labels;
        let uses_frames = !rows.frames.is_empty() && labels.iter().any(|label| !label.prompts.is_empty());
        let frames = if uses_frames { &rows.frames[..] } else { &[] };
        let probabilities =
            if uses_frames { self.get_prompt_classifier()?.classify_frames(frames)? } else { Vec::new() };
        let mut tags = Vec::new();
        for (scene, keywords) in rows.scenes.iter().zip(self.keyword_matcher.score_scenes(rows)) {
            let mut scores = vec![0.0; labels.len()];
            for (frame, weight) in visual::compute_frame_weights(frames, scene) {
                scores
                    .iter_mut()
                    .zip(&probabilities[frame])
                    .for_each(|(score, probability)| *score += weight * probability);
            }
            // Noisy-OR: each keyword is independent evidence.
            for ((label, _), keyword_score) in keywords {
                scores[label] += (1.0 - scores[label]) * keyword_score;
            }
            let max_score = scores.iter().copied().fold(0.0, f32::max);
            let mut scene_tags: Vec<_> = (labels.iter().zip(scores))
                .filter(|&(_, score)| score > 0.0 && score >= self.min_score.min(max_score))
                .map(|(label, score)| Tag {
                    scene: scene.scene,
                    label: label.name.clone(),
                    label_group: label.group.clone(),
                    score: score.min(1.0),
                })
                .collect();
            scene_tags.sort_by(|left, right| right.score.total_cmp(&left.score));
            if scene_tags.is_empty() {
                scene_tags.push(Tag { scene: scene.scene, label: UNTAGGED.into(), ..Tag::default() });
            }
            tags.append(&mut scene_tags);
        }
        Ok(tags)
    }

    fn get_prompt_classifier(&self) -> Result<&PromptClassifier> {
        self.prompt_classifier.get_or_try_init(|| {
            let texts = PromptClassifier::list_prompts(&self.taxonomy);
            let built_in = builtin_embeddings::load_embeddings(&siglip::hash_model(&self.frames_model)?, &texts);
            let embeddings =
                built_in.map_or_else(|| siglip::embed_texts_cached(&self.frames_model, &texts, self.device), Ok)?;
            Ok(PromptClassifier::new(
                &self.taxonomy,
                &embeddings,
                siglip::load_logit_parameters(&self.frames_model)?.scale,
            ))
        })
    }
}

#[cfg(test)]
mod tests;
