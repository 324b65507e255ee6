//! The models that structure adverts (backbones, the scene segmenter and the tagger), and their checkpoint format.

pub mod backbone;
pub mod bert;
pub mod checkpoint;
pub mod parameters;
pub mod replicas;
pub mod serde_f32;
pub mod standardizer;
pub mod tagger;
pub mod tcn;
