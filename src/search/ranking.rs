//! Combines the visual, text and tag scores of each scene into a ranked list of results.

use super::catalog::SceneCatalog;
use super::query::{EvidenceSource, MatchEvidence, SearchHit, SearchQuery};
use super::similarity::SceneSimilarities;
use super::text_matches::TextMatches;

/// Score multiplier for all but the best scene of a video, so that one video does not dominate the results.
const SAME_VIDEO_PENALTY: f32 = 0.7;
/// Scenes and evidence that score below this are omitted.
const MIN_RESULT_SCORE: f32 = 0.05;

/// The per-scene scores of each criterion of `query`.
pub struct SceneRanker<'a> {
    pub query: &'a SearchQuery,
    pub catalog: SceneCatalog,
    pub tag_scores: Vec<Vec<f32>>,
    pub text_matches: Option<TextMatches<'a>>,
    pub description_similarities: Option<SceneSimilarities>,
    pub image_similarities: Option<SceneSimilarities>,
}

impl SceneRanker<'_> {
    /// Combines the visual and text scores by noisy-OR. Tags only filter, unless the query has nothing else.
    fn score_scene(&self, scene_index: usize) -> Option<f32> {
        let min_tag_score = self.tag_scores.iter().map(|scores| scores[scene_index]).fold(1.0, f32::min);
        let visual_score =
            self.description_similarities.as_ref().map_or(0.0, |similarities| similarities.compute_score(scene_index));
        let text_score = self
            .text_matches
            .as_ref()
            .map(|text_matches| visual_score + (1.0 - visual_score) * text_matches.scores[scene_index]);
        let image_score = self.image_similarities.as_ref().map(|similarities| similarities.compute_score(scene_index));
        let score = match (text_score, image_score) {
            (Some(text_score), Some(image_score)) => (text_score * image_score).sqrt(),
            _ => text_score.or(image_score).unwrap_or(min_tag_score),
        };
        (min_tag_score > 0.0 && min_tag_score >= self.query.min_tag_score && score >= MIN_RESULT_SCORE).then_some(score)
    }

    fn rank_scenes(&self) -> Vec<(usize, f32)> {
        let by_descending_score =
            |left: &(usize, f32), right: &(usize, f32)| right.1.total_cmp(&left.1).then(left.0.cmp(&right.0));
        let scene_indices = 0..self.catalog.scenes.len();
        let mut ranking: Vec<_> =
            scene_indices.filter_map(|scene_index| Some((scene_index, self.score_scene(scene_index)?))).collect();
        for video_scenes in ranking
            .chunk_by_mut(|left, right| self.catalog.video_indices[left.0] == self.catalog.video_indices[right.0])
        {
            video_scenes.sort_unstable_by(by_descending_score);
            video_scenes.iter_mut().skip(1).for_each(|(_, score)| *score *= SAME_VIDEO_PENALTY);
        }
        ranking.sort_unstable_by(by_descending_score);
        ranking.truncate(self.query.limit);
        ranking
    }

    /// Returns the `query.limit` best scenes with their evidence.
    pub fn build_hits(&self) -> Vec<SearchHit> {
        let (scene_indices, scores): (Vec<_>, Vec<_>) = self.rank_scenes().into_iter().unzip();
        let mut line_evidence =
            self.text_matches.iter().flat_map(|text_matches| text_matches.collect_evidence(&scene_indices));
        let build_hit = |(&scene_index, score)| {
            let mut evidence = line_evidence.next().unwrap_or_default();
            evidence.extend(
                self.description_similarities
                    .iter()
                    .chain(&self.image_similarities)
                    .map(|similarities| similarities.build_evidence(scene_index)),
            );
            evidence.sort_by(|left, right| right.score.total_cmp(&left.score));
            evidence.truncate(evidence.partition_point(|entry| entry.score >= MIN_RESULT_SCORE).max(1));
            evidence.extend(self.query.tags.iter().zip(&self.tag_scores).map(|(label, scores)| MatchEvidence {
                source: EvidenceSource::Tag,
                score: scores[scene_index],
                time_s: None,
                text: Some(label.clone()),
            }));
            let (video_id, video) = &self.catalog.videos[self.catalog.video_indices[scene_index]];
            let (video_id, uri, scene_row) = (video_id.clone(), video.uri.clone(), &self.catalog.scenes[scene_index]);
            let scene = self.catalog.get_index_in_video(scene_index);
            SearchHit { video_id, uri, scene, start_s: scene_row.start_s, end_s: scene_row.end_s, score, evidence }
        };
        scene_indices.iter().zip(scores).map(build_hit).collect()
    }
}
