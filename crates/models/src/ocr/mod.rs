//! PP-OCR: a detection model locates text lines and a recognition model transcribes them.

mod detector;
mod dictionary;
mod engine;
mod graph;
mod onnx;
mod paths;
mod postprocess;
mod quad;
mod recognizer;
mod runtime;
mod split;
mod trunk;

pub use detector::{SIZE_ALIGNMENT, TextDetector};
pub use paths::OcrModelPaths;
pub use quad::Quad;
pub use recognizer::{Recognition, TextRecognizer};
pub use runtime::{SessionPool, load_runtime};
