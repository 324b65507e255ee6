//! Scores each scene's OCR and speech lines against the query text, weighting terms by inverse document frequency.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use super::catalog::SceneCatalog;
use super::query::{EvidenceSource, MatchEvidence};
use super::store::IndexSegment;
use super::terms::{QueryTerm, WeightedPattern, parse_terms};
use super::text_index::TextIndex;

/// Score if one line contains the whole query.
const PHRASE_MATCH_SCORE: f32 = 0.95;
/// Score if the scene contains every term, but not as one phrase.
const ALL_TERMS_MATCH_SCORE: f32 = 0.85;
/// Fuzzy matching applies only to terms with an exact match in fewer videos than this.
const FUZZY_VIDEO_COUNT_LIMIT: usize = 20;

/// A line that matches a term.
struct LineMatch {
    segment_index: usize,
    line_index: usize,
    scene_range: Range<usize>,
    score: f32,
}

/// A query's text matches in the lake.
pub struct TextMatches<'a> {
    /// Each scene's score, from 0 to 1.
    pub scores: Vec<f32>,
    segments: &'a [(EvidenceSource, IndexSegment<TextIndex>)],
    matches: Vec<LineMatch>,
}

impl<'a> TextMatches<'a> {
    pub fn compute(
        query: &str,
        catalog: &SceneCatalog,
        segments: &'a [(EvidenceSource, IndexSegment<TextIndex>)],
    ) -> Result<Self> {
        let mut text_matches = Self { scores: vec![0.0; catalog.scenes.len()], segments, matches: Vec::new() };
        let (Some(phrase), subterms) = parse_terms(query) else { return Ok(text_matches) };
        let mut total_weight = 0.0;
        for subterm in &subterms {
            let (match_scores, weight) = text_matches.match_term(subterm, catalog)?;
            text_matches
                .scores
                .iter_mut()
                .zip(match_scores)
                .for_each(|(score, match_score)| *score += weight * match_score);
            total_weight += weight;
        }
        let (match_scores, _) = text_matches.match_term(&phrase, catalog)?;
        for (score, match_score) in text_matches.scores.iter_mut().zip(match_scores) {
            // The exponent of 1.5 discounts partial matches, such as "red" for "red car at night".
            let matched_fraction = *score / total_weight.max(f32::MIN_POSITIVE);
            *score = (ALL_TERMS_MATCH_SCORE * matched_fraction * matched_fraction.sqrt())
                .max(PHRASE_MATCH_SCORE * match_score);
        }
        Ok(text_matches)
    }

    /// Records the matches of `term`. Returns each scene's best match score, and the term's IDF weight.
    fn match_term(&mut self, term: &QueryTerm, catalog: &SceneCatalog) -> Result<(Vec<f32>, f32)> {
        let (first_match_index, mut match_scores) = (self.matches.len(), vec![0.0; catalog.scenes.len()]);
        let count_videos = |match_scores: &[f32]| {
            let mut videos: Vec<_> =
                catalog.video_indices.iter().zip(match_scores).filter(|(_, match_score)| **match_score > 0.0).collect();
            videos.dedup_by_key(|(video, _)| **video);
            videos.len()
        };
        for pattern in term.build_exact_patterns()? {
            self.match_pattern(&pattern, catalog, &mut match_scores);
        }
        let video_count = count_videos(&match_scores);
        if video_count < FUZZY_VIDEO_COUNT_LIMIT
            && let Some(pattern) = term.build_fuzzy_pattern()?
        {
            self.match_pattern(&pattern, catalog, &mut match_scores);
        }
        let weight = (1.0 + catalog.videos.len() as f32 / video_count.max(1) as f32).ln();
        self.matches[first_match_index..].iter_mut().for_each(|line_match| line_match.score *= weight);
        Ok((match_scores, weight))
    }

    fn match_pattern(
        &mut self,
        (pattern, match_score): &WeightedPattern,
        catalog: &SceneCatalog,
        match_scores: &mut [f32],
    ) {
        for (segment_index, (_, segment)) in self.segments.iter().enumerate() {
            let mut matching_lines = segment.find_matching_lines(pattern).into_iter().peekable();
            for (video_id, rows) in segment.video_rows.iter() {
                while let Some(line_index) = matching_lines.next_if(|line_index| rows.contains(line_index)) {
                    let scene_range = catalog
                        .find_overlapping_scenes(&catalog.get_scene_range(video_id), segment.time_ranges_s[line_index]);
                    match_scores[scene_range.clone()]
                        .iter_mut()
                        .for_each(|best_score| *best_score = match_score.max(*best_score));
                    self.matches.push(LineMatch { segment_index, line_index, scene_range, score: *match_score });
                }
            }
        }
    }

    /// Returns, for each of `scene_indices`, its highest-scoring OCR line and speech line.
    pub fn collect_evidence(&self, scene_indices: &[usize]) -> Vec<Vec<MatchEvidence>> {
        let mut line_scores: BTreeMap<_, BTreeMap<_, f32>> =
            scene_indices.iter().map(|&scene_index| (scene_index, BTreeMap::new())).collect();
        for line_match in &self.matches {
            for (_, line_scores) in line_scores.range_mut(line_match.scene_range.clone()) {
                *line_scores.entry((line_match.segment_index, line_match.line_index)).or_default() += line_match.score;
            }
        }
        let find_best_line = |scene_index: usize, source: EvidenceSource| {
            let candidates = line_scores[&scene_index]
                .iter()
                .filter(|((segment_index, _), _)| self.segments[*segment_index].0 == source);
            let (&(segment_index, line_index), _) = candidates.min_by(|left, right| right.1.total_cmp(left.1))?;
            let segment = &self.segments[segment_index].1;
            let (time_s, text) = (segment.time_ranges_s[line_index].0, Some(segment.get_original_text(line_index)));
            Some(MatchEvidence { source, score: self.scores[scene_index], time_s: Some(time_s), text })
        };
        let collect_scene_evidence = |&scene_index: &usize| {
            [EvidenceSource::Ocr, EvidenceSource::Speech]
                .into_iter()
                .filter_map(move |source| find_best_line(scene_index, source))
        };
        scene_indices.iter().map(|scene_index| collect_scene_evidence(scene_index).collect()).collect()
    }
}
