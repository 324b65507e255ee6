//! The input and output types of a search. The output types define the format of `search --json`.

use image::RgbImage;
use serde::Serialize;

/// A search query. A scene must match every criterion that is set.
#[derive(Clone, Debug)]
pub struct SearchQuery {
    /// A description or phrase, in any language.
    pub text: Option<String>,
    /// An example image.
    pub image: Option<RgbImage>,
    /// Labels that a scene must have.
    pub tags: Vec<String>,
    /// Minimum score for a label in `tags` to match.
    pub min_tag_score: f32,
    /// Whether to match `text` only against OCR and speech, which loads no model.
    pub text_match_only: bool,
    /// Replaces the model named in the lake, which may be a directory on another host.
    pub model_override: Option<String>,
    /// Maximum number of results.
    pub limit: usize,
}

/// A scene in the results.
#[derive(Clone, Debug, Serialize)]
pub struct SearchHit {
    /// The scene's video.
    pub video_id: String,
    /// Location of the indexed file.
    pub uri: String,
    /// The scene's index in the video, or `None` for a fixed-duration segment of a video without scenes.
    pub scene: Option<i32>,
    /// Start, in seconds.
    pub start_s: f64,
    /// End, in seconds.
    pub end_s: f64,
    /// Relevance from 0 to 1.
    pub score: f32,
    /// The matches by descending score, followed by the tags.
    #[serde(rename = "why")]
    pub evidence: Vec<MatchEvidence>,
}

/// One match that contributes to a [`SearchHit`].
#[derive(Clone, Debug, Serialize)]
pub struct MatchEvidence {
    /// The kind of match.
    pub source: EvidenceSource,
    /// Score from 0 to 1. OCR and speech matches of a scene have one combined score.
    pub score: f32,
    /// Timestamp in seconds, or `None` for a tag.
    pub time_s: Option<f64>,
    /// The matching line or label.
    pub text: Option<String>,
}

/// The kind of a [`MatchEvidence`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceSource {
    /// A frame is similar to the query text.
    #[serde(rename = "picture")]
    Description,
    /// A frame is similar to the query image.
    Image,
    /// On-screen text matches the query text.
    Ocr,
    /// Speech matches the query text.
    Speech,
    /// The scene has the label.
    Tag,
}
