//! Reads a file's video and audio packets with corrected timestamps.
//!
//! Each stream keeps its order. Audio is delayed relative to video, so that the video offsets around it are known.

use std::collections::VecDeque;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::clock::{SECOND, TimestampCorrector, to_seconds};
use super::packets::{PacketReader, StreamPacket};
use super::seek::KeyframeLocation;
use super::streams::{StreamInfo, StreamKind};
use super::{MediaError, MediaLimits};

/// Maximum audio delay, in microseconds of video and in queued packets.
const MAX_AUDIO_DELAY: (i64, usize) = (2 * SECOND, 1024);

/// A keyframe at which demuxing can start, with the same timestamps as if the file were read from its start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EntryPoint {
    /// The corrected PTS of the keyframe.
    pub pts: i64,
    location: KeyframeLocation,
    /// The state directly before the keyframe.
    corrector: TimestampCorrector,
}

/// Reads one file, from its start or from an [`EntryPoint`].
pub struct Demuxer {
    packets: PacketReader,
    corrector: TimestampCorrector,
    /// Audio packets, each with the video position at which it was read.
    audio_queue: VecDeque<(StreamPacket, Option<i64>)>,
    /// The entry point of the most recently returned video packet, if it has one.
    pub entry_point: Option<EntryPoint>,
}

impl Demuxer {
    /// Opens `path` and selects its streams.
    pub fn open(path: &Path, limits: &MediaLimits) -> Result<Self, MediaError> {
        let packets = PacketReader::open(path, *limits)?;
        let corrector = TimestampCorrector::new(packets.is_broadcast_format());
        Ok(Self { packets, corrector, audio_queue: VecDeque::new(), entry_point: None })
    }

    /// Opens `path` at `entry`. Returns `None` if the keyframe cannot be found.
    pub fn open_at(path: &Path, limits: &MediaLimits, entry: &EntryPoint) -> Result<Option<Self>, MediaError> {
        let (packets, corrector) = (PacketReader::open_at(path, *limits, &entry.location)?, entry.corrector.clone());
        Ok(packets.map(|packets| Self { packets, corrector, audio_queue: VecDeque::new(), entry_point: None }))
    }

    /// Reads packets until their durations in either stream add up to more than `duration_s`; false if they never do.
    pub fn read_beyond(&mut self, duration_s: f64) -> Result<bool, MediaError> {
        let mut durations = [0, 0];
        while let Some(packet) = self.read_packet()? {
            let duration = &mut durations[packet.stream.kind as usize];
            *duration += packet.inner.duration();
            if to_seconds(*duration) > duration_s {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The underlying packet reader.
    pub fn packets(&self) -> &PacketReader {
        &self.packets
    }

    /// The selected stream of `kind`.
    pub fn stream(&self, kind: StreamKind) -> Option<&StreamInfo> {
        self.packets.stream(kind)
    }

    /// Returns the next packet, or `None` at the end of the file.
    pub fn read_packet(&mut self) -> Result<Option<StreamPacket>, MediaError> {
        while !self.is_audio_ready() {
            let Some(packet) = self.packets.read_packet()? else { break };
            if packet.stream.kind == StreamKind::Video {
                return Ok(Some(self.correct_video(packet)));
            }
            self.corrector.record_audio_packet(packet.timestamps());
            self.audio_queue.push_back((packet, self.corrector.video_position()));
        }
        let Some((mut packet, video_position)) = self.audio_queue.pop_front() else { return Ok(None) };
        let next_timestamps = self.audio_queue.front().map(|(packet, _)| packet.timestamps());
        packet.set_timestamps(self.corrector.correct_audio(packet.timestamps(), next_timestamps, video_position));
        Ok(Some(packet))
    }

    fn is_audio_ready(&self) -> bool {
        let Some((_, video_position)) = self.audio_queue.front() else { return false };
        let is_delay_over = self
            .corrector
            .video_position()
            .is_some_and(|current| video_position.is_none_or(|queued| current - queued > MAX_AUDIO_DELAY.0));
        is_delay_over || self.audio_queue.len() > MAX_AUDIO_DELAY.1
    }

    fn correct_video(&mut self, mut packet: StreamPacket) -> StreamPacket {
        let keyframe = self.packets.locate_keyframe(&packet).map(|location| (location, self.corrector.clone()));
        let mut timestamps = packet.timestamps();
        if timestamps.duration <= 0 {
            timestamps.duration = packet.stream.frame_period;
        }
        let next_timestamps = self.packets.peek_next_in_stream(&packet).map(StreamPacket::timestamps);
        packet.set_timestamps(
            self.corrector
                .correct_video(timestamps, next_timestamps, || self.packets.has_discontinuity_indicator(&packet)),
        );
        // Concatenated recordings also have continuity counter errors, but no gap in their timestamps.
        let gap = next_timestamps
            .and_then(|next| next.dts)
            .zip(timestamps.dts)
            .map(|(next, dts)| next - dts - timestamps.duration);
        let has_gap = gap.is_some_and(|time| (4 * timestamps.duration..10 * SECOND).contains(&time));
        packet.has_data_loss |= packet.inner.is_corrupt() && has_gap;
        self.entry_point = keyframe.zip(packet.inner.pts()).map(|((location, corrector), pts)| EntryPoint {
            pts,
            location,
            corrector,
        });
        packet
    }
}
