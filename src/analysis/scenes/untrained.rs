//! Scores cuts without a trained model: a scene starts where there is no visual, OCR or speech continuity.
//!
//! Each score depends on a window of a few seconds, so the cost is linear in the video's duration.

use crate::analysis::boundaries::{SceneBoundary, suppress_non_maxima};
use crate::analysis::similarity::{BandedSimilarityMatrix, SIMILARITY_RADII_S, find_text_continuity};
use crate::lake::rows::VideoRows;

/// Radius of non-maximum suppression, in seconds.
const MIN_SCENE_S: f64 = 1.5;

/// Returns the candidate scene boundaries, in time order.
pub fn score_boundaries(rows: &VideoRows) -> Vec<SceneBoundary> {
    let cuts: Vec<f64> = rows.shots.iter().skip(1).map(|shot| shot.start_s).collect();
    let [has_ocr_overlap, has_speech_overlap] = find_text_continuity(rows, &cuts);
    let frames: Vec<_> = rows.frames.iter().map(|frame| (frame.time_s, &frame.embedding[..])).collect();
    let similarities = BandedSimilarityMatrix::new(&frames, SIMILARITY_RADII_S[2]);
    let score_cut = |(cut_index, &time_s): (usize, &f64)| {
        // Logistic regression weights, fitted on montages. A maximum far above the mean indicates a recurring shot.
        let visual_logit = match SIMILARITY_RADII_S.map(|radius_s| similarities.compare_across(time_s, radius_s)) {
            [Some(adjacent), Some(short_range), Some(long_range)] => {
                13.4 - 13.0 * adjacent.max - 9.0 * short_range.max - 15.0 * long_range.max + 18.0 * long_range.mean
            }
            _ => 0.5,
        };
        let logit =
            visual_logit - 0.8 * f32::from(has_ocr_overlap[cut_index]) - 0.4 * f32::from(has_speech_overlap[cut_index]);
        SceneBoundary { time_s, score: 1.0 / (1.0 + (-logit).exp()) }
    };
    suppress_non_maxima(&cuts.iter().enumerate().map(score_cut).collect::<Vec<_>>(), MIN_SCENE_S)
}
