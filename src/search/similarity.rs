//! Scores each scene by the highest cosine similarity between one of its frames and a text or image query.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::catalog::SceneCatalog;
use super::embedding_index::EmbeddingIndex;
use super::query::{EvidenceSource, MatchEvidence};
use super::store::IndexSegment;

/// Maps a cosine similarity to `max_score * sigmoid((cosine - midpoint) / temperature)`.
pub struct ScoreCalibration {
    source: EvidenceSource,
    midpoint: f32,
    temperature: f32,
    max_score: f32,
}

/// SigLIP's cosine for a matching caption is 0.1 to 0.2. `max_score` ranks an exact text match above any visual match.
pub const TEXT_QUERY_CALIBRATION: ScoreCalibration =
    ScoreCalibration { source: EvidenceSource::Description, midpoint: 0.11, temperature: 0.02, max_score: 0.9 };
/// The cosine is about 0.5 for unrelated images, and above 0.9 for copies of one image.
pub const IMAGE_QUERY_CALIBRATION: ScoreCalibration =
    ScoreCalibration { source: EvidenceSource::Image, midpoint: 0.78, temperature: 0.06, max_score: 1.0 };

/// The query's embedding under each model in the lake. There is more than one only during a model migration.
pub struct QueryEmbeddings<'a>(BTreeMap<&'a str, Vec<f32>>);

impl<'a> QueryEmbeddings<'a> {
    pub fn compute(
        segments: &'a [IndexSegment<EmbeddingIndex>],
        embed_query: impl Fn(&str) -> Result<Vec<f32>>,
    ) -> Result<Self> {
        let mut embeddings = BTreeMap::new();
        for (model, dimension) in segments.iter().flat_map(IndexSegment::list_models) {
            if !embeddings.contains_key(model) {
                embeddings.insert(model, embed_query(model)?);
            }
            ensure!(
                embeddings[model].len() == dimension,
                "query embedding has {} dimensions, but the lake's `{model}` embeddings have {dimension}",
                embeddings[model].len()
            );
        }
        Ok(Self(embeddings))
    }
}

/// Each scene's highest cosine similarity, and the timestamp of that frame.
pub struct SceneSimilarities {
    best_frames: Vec<(f32, f64)>,
    calibration: ScoreCalibration,
}

impl SceneSimilarities {
    pub fn compute(
        query: &QueryEmbeddings,
        calibration: ScoreCalibration,
        catalog: &SceneCatalog,
        segments: &[IndexSegment<EmbeddingIndex>],
    ) -> Self {
        let mut best_frames = vec![(f32::NEG_INFINITY, 0.0); catalog.scenes.len()];
        for segment in segments {
            let cosines = segment.compute_similarities(|model| &query.0[model]);
            for (video_id, rows) in segment.video_rows.iter() {
                let scene_range = catalog.get_scene_range(video_id);
                for (&cosine, &time_s) in cosines[rows.clone()].iter().zip(&segment.times_s[rows]) {
                    let improved_scenes = best_frames[catalog.find_overlapping_scenes(&scene_range, (time_s, time_s))]
                        .iter_mut()
                        .filter(|best_frame| cosine > best_frame.0);
                    improved_scenes.for_each(|best_frame| *best_frame = (cosine, time_s));
                }
            }
        }
        Self { best_frames, calibration }
    }

    /// Returns a score from 0 to 1, which is 0 for a scene without frames.
    pub fn compute_score(&self, scene_index: usize) -> f32 {
        let ScoreCalibration { midpoint, temperature, max_score, .. } = self.calibration;
        max_score / (1.0 + ((midpoint - self.best_frames[scene_index].0) / temperature).exp())
    }

    pub fn build_evidence(&self, scene_index: usize) -> MatchEvidence {
        MatchEvidence {
            source: self.calibration.source,
            score: self.compute_score(scene_index),
            time_s: Some(self.best_frames[scene_index].1),
            text: None,
        }
    }
}
