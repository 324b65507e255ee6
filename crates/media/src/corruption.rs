//! Tracks read and decode errors, and the frames that they may have corrupted.
//!
//! A recording that only starts between two keyframes is not corrupt.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::streams::{StreamInfo, StreamKind};

/// In a broadcast stream, errors before this time are ignored: frames may reference others that were not recorded.
const STREAM_START_TOLERANCE_S: f64 = 0.3;

/// The errors of the video or of the audio.
#[derive(Default, Serialize, Deserialize)]
pub struct StreamErrors {
    /// Time of the earliest decoding error, in seconds.
    pub first_error_s: Option<f64>,
    /// Names of the codecs for which no decoder could be opened.
    pub undecodable_codecs: BTreeSet<String>,
}

impl StreamErrors {
    fn record_error(&mut self, time_s: f64) {
        self.first_error_s = Some(self.first_error_s.map_or(time_s, |first_s| first_s.min(time_s)).max(0.0));
    }

    /// Adds the errors of another time range.
    pub fn merge(&mut self, other: Self) {
        other.first_error_s.into_iter().for_each(|time_s| self.record_error(time_s));
        self.undecodable_codecs.extend(other.undecodable_codecs);
    }

    pub fn format_first_error(&self, stream_name: &str) -> Option<String> {
        self.first_error_s.map(|first_s| format!("{stream_name} stream is corrupt, first error near {first_s:.1} s"))
    }
}

/// Where decoding starts, which determines the errors that are expected at first.
#[derive(Clone, Copy, Default)]
pub enum DecodeStart {
    /// At the start of a file that begins with a keyframe.
    #[default]
    FirstFrame,
    /// At the start of a broadcast recording, which may be within a GOP.
    Broadcast,
    /// At a time range's entry point. In an open GOP, frames before `keyframe_s` lack their references. Errors before
    /// `range_start_s` are reported by the previous range, which has all references.
    EntryPoint { keyframe_s: f64, range_start_s: f64 },
}

/// The errors of one decoding pass.
#[derive(Default)]
pub struct CorruptionTracker {
    start: DecodeStart,
    pub video_errors: StreamErrors,
    pub audio_errors: StreamErrors,
    audio_started: bool,
    /// Audio errors that no valid audio has followed yet. Trailing tags and padding are not corruption.
    pending_audio_errors_s: Vec<f64>,
    /// Times of the video packets that the decoder's threads may still be processing.
    in_flight_times_s: VecDeque<f64>,
    /// Frames may be corrupt from the first time until the first keyframe after the second.
    corrupt_range_s: Option<(f64, f64)>,
}

impl CorruptionTracker {
    pub fn new(start: DecodeStart) -> Self {
        Self { start, ..Self::default() }
    }

    /// Whether [`Self::record_video_packet`] has been called.
    pub fn has_video_packets(&self) -> bool {
        !self.in_flight_times_s.is_empty()
    }

    /// Records that no decoder could be opened for `stream`.
    pub fn record_undecodable_stream(&mut self, stream: &StreamInfo) {
        let errors = if stream.kind == StreamKind::Video { &mut self.video_errors } else { &mut self.audio_errors };
        errors.undecodable_codecs.insert(stream.parameters.id().name().into());
    }

    /// Records the result of decoding an audio packet.
    pub fn record_audio_packet(&mut self, failed: bool, produced_audio: bool, time_s: f64) {
        if failed && self.audio_started {
            self.pending_audio_errors_s.push(time_s);
        }
        if produced_audio || self.pending_audio_errors_s.len() > 2 {
            self.pending_audio_errors_s.drain(..).for_each(|time_s| self.audio_errors.record_error(time_s));
        }
        self.audio_started |= produced_audio;
    }

    /// Records a packet sent to the video decoder. `failed` may refer to any of the last `thread_count` packets.
    pub fn record_video_packet(&mut self, time_s: f64, thread_count: usize, failed: bool) {
        self.in_flight_times_s.push_back(time_s);
        self.in_flight_times_s.drain(..self.in_flight_times_s.len().saturating_sub(thread_count));
        if failed {
            let earliest_s = self.in_flight_times_s.iter().copied().fold(time_s, f64::min);
            self.record_video_error(earliest_s);
        }
    }

    /// Records a frame that the decoder dropped. Frames before the first keyframe only lacked their references.
    pub fn record_dropped_frame(&mut self, time_s: f64) {
        let is_reported = match self.start {
            DecodeStart::EntryPoint { range_start_s, .. } => time_s >= range_start_s,
            _ => time_s > 0.0,
        };
        if is_reported {
            self.video_errors.record_error(time_s);
        }
    }

    fn record_video_error(&mut self, time_s: f64) {
        let (is_reported, affects_frames) = match self.start {
            DecodeStart::FirstFrame => (true, true),
            DecodeStart::Broadcast => (time_s > STREAM_START_TOLERANCE_S, time_s > STREAM_START_TOLERANCE_S),
            DecodeStart::EntryPoint { keyframe_s, range_start_s } => (time_s >= range_start_s, time_s >= keyframe_s),
        };
        if is_reported {
            self.video_errors.record_error(time_s);
        }
        if affects_frames {
            let (from_s, to_s) = self.corrupt_range_s.unwrap_or((time_s, time_s));
            self.corrupt_range_s = Some((from_s.min(time_s), to_s.max(time_s)));
        }
    }

    /// Records a decoded frame, and returns whether it may be corrupt.
    pub fn record_frame(&mut self, time_s: f64, is_keyframe: bool, concealed: bool) -> bool {
        if concealed {
            self.record_video_error(time_s);
        }
        self.corrupt_range_s = self.corrupt_range_s.filter(|(_, to_s)| !is_keyframe || time_s <= *to_s);
        self.corrupt_range_s.is_some_and(|(from_s, _)| time_s >= from_s)
    }
}
