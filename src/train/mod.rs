//! Datasets, losses and the training loop. Training never modifies the lake.

pub mod ablation;
pub mod backbone;
pub mod broadcast;
pub mod dataset;
pub mod evaluate;
pub mod losses;
pub mod options;
pub mod segmenter;
pub mod split;
pub mod tagger;
pub mod trainer;
