//! Training for Ad-Net and the break detector.

mod adnet;
mod detector;
mod edl;
mod labels;
mod samples;
mod splice;

pub use adnet::{AdnetMetrics, AdnetTraining};
pub use detector::DetectorTraining;
pub use labels::{DetectionMetrics, LabeledSources, PARTITION_NAMES};
