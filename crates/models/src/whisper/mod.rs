//! Whisper: transcribes up to 30 s of audio to text and timestamp tokens. Each window is encoded once, for both
//! language detection and transcription.
//!
//! [`Whisper::transcribe_window`] decodes one window and [`WhisperBatch`] decodes many at once, by the same rules.

mod batch;
mod config;
mod decoding;
mod logits;
mod mel;
mod model;
mod sequence;
mod transcript;

pub use batch::WhisperBatch;
pub use config::{MODEL_FILES, WhisperConfig};
pub use mel::WINDOW_SAMPLE_COUNT;
pub use model::Whisper;
pub use sequence::{CHINESE_PROMPT, DecodingOptions};
pub use transcript::{Token, Transcript, has_repetition_loop};
