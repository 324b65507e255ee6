//! Computes a file's duration, frame rate and error report from the totals of one or several decoding passes.

use serde::{Deserialize, Serialize};

use super::MediaError;
use super::clock::{SECOND, to_seconds};
use super::corruption::StreamErrors;

/// Audio that ends more than this after the video extends the duration; a shorter excess is encoder padding.
const MAX_AUDIO_PADDING: i64 = SECOND;

/// Properties of a completely read file.
pub struct ReadSummary {
    /// Duration in seconds.
    pub duration_s: f64,
    /// Mean frame rate; 0 without frames.
    pub fps: f64,
    /// Whether any audio was decoded.
    pub has_audio: bool,
    /// Describes the errors, if only part of the file could be decoded.
    pub corruption: Option<String>,
}

/// The totals of the video stream, or of one time range of it.
#[derive(Default, Serialize, Deserialize)]
pub struct VideoTotals {
    pub frame_count: usize,
    /// End time of the last frame, in microseconds.
    pub end: i64,
    /// Whether any packet was sent to a decoder.
    pub has_packets: bool,
    pub errors: StreamErrors,
}

impl VideoTotals {
    /// Adds the totals of the following time range.
    pub fn append(&mut self, next: Self) {
        self.frame_count += next.frame_count;
        self.end = self.end.max(next.end);
        self.has_packets |= next.has_packets;
        self.errors.merge(next.errors);
    }
}

/// The totals of one decoding pass.
#[derive(Serialize, Deserialize)]
pub struct ReadTotals {
    pub video: VideoTotals,
    /// End time of the audio, in microseconds.
    pub audio_end: Option<i64>,
    pub audio_errors: StreamErrors,
    pub declared_duration_s: Option<f64>,
    /// The range of timestamps over all streams, in seconds.
    pub duration_read_s: f64,
    pub is_container_corrupt: bool,
}

impl ReadTotals {
    /// The decoded duration, in seconds.
    pub fn duration_s(&self) -> f64 {
        let audio_end = self.audio_end.unwrap_or(0);
        let audio_sets_duration = self.video.frame_count == 0 || audio_end > self.video.end + MAX_AUDIO_PADDING;
        to_seconds(if audio_sets_duration { audio_end } else { self.video.end })
    }

    /// Summarizes a file that has been read to its end. Fails if nothing was decoded.
    pub fn summarize(&self) -> Result<ReadSummary, MediaError> {
        let (duration_s, corruption) = (self.duration_s(), self.format_errors());
        if duration_s <= 0.0 {
            let cause = corruption.map_or(String::new(), |corruption| format!(": {corruption}"));
            return Err(MediaError::Unreadable(format!("neither video nor audio could be decoded{cause}")));
        }
        let VideoTotals { frame_count, end, .. } = self.video;
        let fps = if frame_count == 0 { 0.0 } else { frame_count as f64 / to_seconds(end) };
        Ok(ReadSummary { duration_s, fps, has_audio: self.audio_end.is_some(), corruption })
    }

    fn format_errors(&self) -> Option<String> {
        let codecs = self.video.errors.undecodable_codecs.iter().chain(&self.audio_errors.undecodable_codecs);
        let mut messages: Vec<_> = codecs.map(|codec| format!("cannot open a decoder for codec '{codec}'")).collect();
        let duration_s = self.duration_s();
        let is_truncated =
            |declared_s: &f64| self.duration_read_s.max(duration_s) < declared_s - (0.002 * declared_s).max(0.5);
        match self.declared_duration_s.filter(is_truncated) {
            Some(declared_s) => messages.push(format!("the data ends at {duration_s:.1} s of {declared_s:.1} s")),
            None if self.is_container_corrupt => messages.push("the container is truncated or corrupt".into()),
            None => {}
        }
        if self.video.frame_count == 0 && self.video.has_packets {
            messages.push("no frame could be decoded".into());
        } else {
            messages.extend(self.video.errors.format_first_error("video"));
        }
        messages.extend(self.audio_errors.format_first_error("audio"));
        (!messages.is_empty()).then(|| messages.join("; "))
    }
}
