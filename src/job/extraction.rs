//! Settings for frame embeddings, OCR and speech recognition.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::paths::resolve_model_path;

/// The `[frames]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FrameSettings {
    /// Whether the stage runs.
    pub enabled: bool,
    /// A SigLIP model: a hub name or a directory.
    pub model: String,
    /// Frame sampling rate, per second.
    pub per_s: f64,
    /// Interval between keyframes in a continuously changing shot, in seconds.
    pub min_gap_s: f64,
    /// Interval between keyframes in a static shot, in seconds; 0 embeds every sampled frame.
    pub max_gap_s: f64,
    /// Mean color difference, from 0 to 1, at which a frame counts as changed.
    pub change: f32,
}

impl Default for FrameSettings {
    fn default() -> Self {
        let model = "google/siglip2-base-patch16-224".into();
        Self { enabled: true, model, per_s: 2.0, min_gap_s: 2.0, max_gap_s: 6.0, change: 0.04 }
    }
}

impl FrameSettings {
    pub(super) fn resolve_and_validate(&mut self, directory: &Path) -> Result<()> {
        resolve_model_path(&mut self.model, directory);
        ensure_in_range("per_s", self.per_s, 0.01, 60.0)?;
        ensure_in_range("min_gap_s", self.min_gap_s, 0.0, 60.0)?;
        ensure_in_range("max_gap_s", self.max_gap_s, 0.0, 60.0)?;
        ensure_in_range("change", self.change.into(), 0.0, 1.0)
    }

    /// The value of the `model` column: the hub name or the directory's base name, which is host-independent.
    pub fn model_name(&self) -> String {
        let directory_name = Some(Path::new(&self.model)).filter(|path| path.is_absolute()).and_then(Path::file_name);
        directory_name.map_or_else(|| self.model.clone(), |name| name.to_string_lossy().into_owned())
    }
}

/// The `[ocr]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OcrSettings {
    /// Whether the stage runs.
    pub enabled: bool,
    /// The text detection model: a hub name or a directory.
    pub detector: String,
    /// The text recognition model: a hub name or a directory.
    pub recogniser: String,
    /// Frame sampling rate, per second.
    pub per_s: f64,
    /// Pixel count of the detection input. Higher values detect smaller text.
    pub search_pixels: u32,
    /// Whether to run detection only in changed regions and to recognize each line only once.
    pub track: bool,
    /// Lines with a lower recognition confidence are dropped.
    pub min_confidence: f32,
}

impl Default for OcrSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            detector: "PaddlePaddle/PP-OCRv6_small_det_onnx".into(),
            recogniser: "PaddlePaddle/PP-OCRv6_small_rec_onnx".into(),
            per_s: 2.0,
            search_pixels: 640 * 352,
            track: true,
            min_confidence: 0.7,
        }
    }
}

impl OcrSettings {
    pub(super) fn resolve_and_validate(&mut self, directory: &Path) -> Result<()> {
        resolve_model_path(&mut self.detector, directory);
        resolve_model_path(&mut self.recogniser, directory);
        ensure_in_range("per_s", self.per_s, 0.01, 60.0)?;
        ensure_in_range("search_pixels", self.search_pixels.into(), 10_000.0, 2_100_000.0)?;
        ensure_in_range("min_confidence", self.min_confidence.into(), 0.0, 1.0)
    }
}

/// The `[speech]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SpeechSettings {
    /// Whether the stage runs.
    pub enabled: bool,
    /// A Whisper model: a hub name or a directory.
    pub model: String,
    /// The spoken language as a Whisper language code. If unset, it is detected for each 30 s window of speech.
    pub language: Option<String>,
}

impl Default for SpeechSettings {
    fn default() -> Self {
        Self { enabled: true, model: "openai/whisper-base".into(), language: None }
    }
}

impl SpeechSettings {
    pub(super) fn resolve_and_validate(&mut self, directory: &Path) -> Result<()> {
        resolve_model_path(&mut self.model, directory);
        self.language.iter_mut().for_each(|code| code.make_ascii_lowercase());
        Ok(())
    }
}

fn ensure_in_range(key: &str, value: f64, min: f64, max: f64) -> Result<()> {
    ensure!((min..=max).contains(&value), "{key} must be from {min} to {max}, not {value}");
    Ok(())
}
