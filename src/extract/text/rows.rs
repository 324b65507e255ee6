//! Merges the observations of a text line into one row, and assigns its start and end times.

use crate::lake::rows::{Shot, TextLine};
use crate::models::ocr::Recognition;

/// Maximum number of consecutive frames in which a line may be undetected, as happens while it moves.
const MAX_MISSED_FRAMES: usize = 1;
/// Two different texts that both have this confidence are different lines.
const HIGH_CONFIDENCE: f32 = 0.96;
/// Below [`HIGH_CONFIDENCE`], two texts with this normalized Levenshtein similarity are the same line.
const MIN_TEXT_SIMILARITY: f64 = 0.7;

/// One recognition of a line, and the indices of the first and last sampled frames that it applies to.
#[derive(Clone, Debug)]
pub struct Observation {
    pub recognition: Recognition,
    pub first_frame: usize,
    pub last_frame: usize,
    /// Left, top, right and bottom, as fractions of the frame size.
    pub bounds: Vec<f32>,
}

impl Observation {
    fn normalize_text(&self) -> String {
        self.recognition
            .text
            .chars()
            .filter(|character| character.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect()
    }

    fn distance(&self, other: &Self) -> f32 {
        self.bounds.iter().zip(&other.bounds).map(|(left, right)| (left - right).abs()).sum()
    }

    fn overlaps(&self, other: &Self) -> bool {
        let (left, right) = (&self.bounds, &other.bounds);
        let get_center_y = |bounds: &[f32]| bounds[1].midpoint(bounds[3]);
        left[0] < right[2]
            && right[0] < left[2]
            && ((left[1]..left[3]).contains(&get_center_y(right)) || (right[1]..right[3]).contains(&get_center_y(left)))
    }
}

/// A row being merged: its best observation, extended to the whole frame range, and its latest observation.
struct MergedLine {
    best: Observation,
    latest: Observation,
}

impl MergedLine {
    fn is_continued_by(&self, next: &Observation) -> bool {
        let (best_text, next_text) = (self.best.normalize_text(), next.normalize_text());
        if self.best.last_frame >= next.first_frame && !self.latest.overlaps(next) {
            return false;
        }
        let is_low_confidence = self.best.recognition.confidence.min(next.recognition.confidence) < HIGH_CONFIDENCE;
        let is_misrecognized =
            is_low_confidence && strsim::normalized_levenshtein(&best_text, &next_text) >= MIN_TEXT_SIMILARITY;
        best_text == next_text || (self.latest.overlaps(next) && (is_misrecognized || self.is_partial_prefix_of(next)))
    }

    /// Whether this line appeared in one frame as a prefix of `next`, as when text is typed or slides in.
    fn is_partial_prefix_of(&self, next: &Observation) -> bool {
        let (best_text, next_text) = (self.best.normalize_text(), next.normalize_text());
        self.latest.first_frame == self.latest.last_frame
            && next_text.len() > best_text.len()
            && next_text.starts_with(&best_text)
            && best_text.len() > 2
    }

    fn extend(&mut self, next: Observation) {
        let (first_frame, last_frame) = (self.best.first_frame, self.best.last_frame.max(next.last_frame));
        let compute_score = |observation: &Observation| {
            observation.recognition.confidence + 0.02 * observation.normalize_text().chars().count() as f32
        };
        if self.is_partial_prefix_of(&next) || compute_score(&next) > compute_score(&self.best) {
            self.best = next.clone();
        }
        (self.best.first_frame, self.best.last_frame, self.latest) = (first_frame, last_frame, next);
    }
}

/// Merges `observations` into rows. `times_s` holds the time of each sampled frame.
pub fn merge_observations(
    mut observations: Vec<Observation>,
    times_s: &[f64],
    shots: &[Shot],
    duration_s: f64,
) -> Vec<TextLine> {
    let compare_position = |a: &Observation, b: &Observation| {
        a.first_frame
            .cmp(&b.first_frame)
            .then(a.bounds[1].total_cmp(&b.bounds[1]))
            .then(a.bounds[0].total_cmp(&b.bounds[0]))
    };
    observations.sort_by(compare_position);
    let (mut open, mut closed) = (Vec::<MergedLine>::new(), Vec::new());
    for next in observations {
        closed.extend(
            open.extract_if(.., |line| line.best.last_frame + MAX_MISSED_FRAMES + 1 < next.first_frame)
                .map(|line| line.best),
        );
        let candidates = open.iter_mut().filter(|line| line.is_continued_by(&next));
        match candidates.min_by(|a, b| a.latest.distance(&next).total_cmp(&b.latest.distance(&next))) {
            Some(line) => line.extend(next),
            None => open.push(MergedLine { best: next.clone(), latest: next }),
        }
    }
    closed.extend(open.into_iter().map(|line| line.best));
    closed.sort_by(compare_position);

    // If there is a cut between two sampled frames, the text most likely changed at that cut.
    let find_boundary_before = |frame_index: usize| match (
        frame_index.checked_sub(1).map(|previous_index| times_s[previous_index]),
        times_s.get(frame_index),
    ) {
        (None, _) => 0.0,
        (_, None) => duration_s,
        (Some(previous_s), Some(&time_s)) => {
            let cut = shots.get(shots.partition_point(|shot| shot.start_s <= previous_s)).map(|shot| shot.start_s);
            cut.filter(|cut_s| *cut_s <= time_s).unwrap_or(previous_s.midpoint(time_s))
        }
    };
    let build_row =
        |Observation { recognition: Recognition { text, confidence }, first_frame, last_frame, bounds }| TextLine {
            start_s: find_boundary_before(first_frame),
            end_s: find_boundary_before(last_frame + 1),
            text,
            confidence,
            r#box: bounds,
        };
    closed.into_iter().map(build_row).filter(|row| row.start_s < row.end_s).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Merges observations of (text, confidence, first frame, last frame, top) in a 5 s video with a cut at 1.9 s.
    fn merge_test_observations(observations: &[(&str, f32, usize, usize, f32)]) -> Vec<(String, f64, f64)> {
        let build_observation =
            |&(text, confidence, first_frame, last_frame, top): &(&str, _, _, _, f32)| Observation {
                recognition: Recognition { text: text.into(), confidence },
                first_frame,
                last_frame,
                bounds: vec![0.2, top, 0.8, top + 0.1],
            };
        let times_s: Vec<_> = (0..10).map(|frame_index| f64::from(frame_index) / 2.0).collect();
        let shots = [0.0, 1.9].map(|start_s| Shot { start_s, ..Shot::default() });
        let rows = merge_observations(observations.iter().map(build_observation).collect(), &times_s, &shots, 5.0);
        rows.into_iter().map(|row| (row.text, row.start_s, row.end_s)).collect()
    }

    #[test]
    fn moving_typed_or_misrecognized_line_merges_into_one_row() {
        let expected = [("Big sale".to_owned(), 0.0, 1.9)];
        assert_eq!(merge_test_observations(&[("Big sale", 0.99, 0, 0, 0.1), ("Big Sale", 0.98, 2, 3, 0.5)]), expected);
        assert_eq!(merge_test_observations(&[("Big", 1.0, 0, 0, 0.1), ("Big sale", 0.9, 1, 3, 0.1)]), expected);
        assert_eq!(merge_test_observations(&[("Big sale", 0.99, 0, 1, 0.1), ("Biq sale", 0.8, 2, 3, 0.1)]), expected);
    }

    #[test]
    fn changed_price_and_duplicate_text_get_separate_rows() {
        let prices = merge_test_observations(&[("Only 19.99", 0.99, 4, 6, 0.1), ("Only 29.99", 0.99, 7, 9, 0.1)]);
        assert_eq!(prices, [("Only 19.99".to_owned(), 1.9, 3.25), ("Only 29.99".to_owned(), 3.25, 5.0)]);
        assert_eq!(merge_test_observations(&[("Sale", 0.99, 0, 3, 0.1), ("Sale", 0.99, 1, 3, 0.7)]).len(), 2);
    }
}
