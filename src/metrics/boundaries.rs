//! Matches scene boundaries and derives precision, recall and F1 from the counts.

use serde::{Deserialize, Serialize};

/// A predicted boundary matches a true one if their distance is strictly less than this.
pub const BOUNDARY_TOLERANCE_S: f64 = 0.5;

/// Counts of interior scene boundaries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BoundaryCounts {
    /// Predicted boundaries that match a true one.
    #[serde(rename = "tp")]
    pub true_positives: u64,
    /// Predicted boundaries without a match.
    #[serde(rename = "fp")]
    pub false_positives: u64,
    /// True boundaries without a match.
    #[serde(rename = "fn")]
    pub false_negatives: u64,
}

impl BoundaryCounts {
    /// Matches two sorted lists of boundary times one to one.
    pub fn from_times(truth: &[f64], predicted: &[f64]) -> Self {
        let (mut truth_index, mut predicted_index, mut true_positives) = (0, 0, 0);
        while truth_index < truth.len() && predicted_index < predicted.len() {
            if (truth[truth_index] - predicted[predicted_index]).abs() < BOUNDARY_TOLERANCE_S {
                (truth_index, predicted_index, true_positives) =
                    (truth_index + 1, predicted_index + 1, true_positives + 1);
            } else if truth[truth_index] < predicted[predicted_index] {
                truth_index += 1;
            } else {
                predicted_index += 1;
            }
        }
        Self {
            true_positives,
            false_positives: predicted.len() as u64 - true_positives,
            false_negatives: truth.len() as u64 - true_positives,
        }
    }

    /// Adds `other` multiplied by `weight`.
    pub fn add_scaled(&mut self, other: Self, weight: u64) {
        *self = Self {
            true_positives: self.true_positives + weight * other.true_positives,
            false_positives: self.false_positives + weight * other.false_positives,
            false_negatives: self.false_negatives + weight * other.false_negatives,
        };
    }

    /// The harmonic mean of precision and recall, or 1 if there are no true or predicted boundaries.
    pub fn f1(self) -> f64 {
        compute_ratio(2 * self.true_positives, self.false_positives + self.false_negatives)
    }

    /// The fraction of predicted boundaries that are true.
    pub fn precision(self) -> f64 {
        compute_ratio(self.true_positives, self.false_positives)
    }

    /// The fraction of true boundaries that were predicted.
    pub fn recall(self) -> f64 {
        compute_ratio(self.true_positives, self.false_negatives)
    }
}

fn compute_ratio(correct_count: u64, error_count: u64) -> f64 {
    if error_count == 0 { 1.0 } else { correct_count as f64 / (correct_count + error_count) as f64 }
}
