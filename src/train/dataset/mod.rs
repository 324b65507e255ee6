//! A lake snapshot joined with its annotations and split into partitions. Only the annotations are held in memory.

mod annotated;
mod ground_truth;
mod labels;
mod scoring;
mod video_files;

pub use annotated::{AnnotatedDataset, DatasetOptions};
pub use ground_truth::VideoGroundTruth;
pub use labels::encode_multi_hot;
pub use scoring::PredictionScorer;
