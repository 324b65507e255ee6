//! Runs trained segmenters and taggers on stored features.
//!
//! Training builds its inputs with the same code, so inference and training inputs are identical.

mod ensemble;
pub mod segmenter;
pub mod source;
pub mod tagger;
pub mod text;

pub use segmenter::SegmenterEnsemble;
pub use tagger::TaggerEnsemble;
