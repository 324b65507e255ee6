//! The output of decoding a file: a stream of events, then a summary.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::shots::Transition;
use crate::RgbImage;

/// Shots and images arrive in time order, and so does audio. The two sequences are only approximately interleaved.
#[derive(Debug, Serialize, Deserialize)]
pub enum DecodeEvent {
    /// A shot starts at this time in seconds. The first one starts at 0.
    ShotStart(f64),
    /// An image for the sampling spec at this index of the request.
    Image(usize, RgbImage),
    /// The next mono samples.
    Audio(Vec<f32>),
}

/// A shot, with times in seconds from the first displayed frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DetectedShot {
    /// Start time.
    pub start_s: f64,
    /// End time, which is the start of the next shot.
    pub end_s: f64,
    /// How the shot begins.
    pub transition: Transition,
}

/// Properties of a completely decoded file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DecodeSummary {
    /// Decoded duration in seconds.
    pub duration_s: f64,
    /// Display width of the first frame; 0 without video.
    pub width: i32,
    /// Display height of the first frame; 0 without video.
    pub height: i32,
    /// Mean frame rate; 0 without video.
    pub fps: f64,
    /// Whether any audio was decoded.
    pub has_audio: bool,
    /// The shots, which partition the duration; empty without video.
    pub shots: Vec<DetectedShot>,
    /// Describes the errors, if only part of the file could be decoded.
    pub corruption: Option<String>,
    /// CPU time of the decoder processes.
    pub cpu_time: Duration,
}
