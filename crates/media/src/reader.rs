//! Decodes a file's video and audio onto one timeline.
//!
//! The first frame is at zero and frame times increase strictly. Everything decodable is delivered, and errors are
//! reported at the end. Memory use is bounded for any file size and stream interleaving.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;

use ffmpeg_next::{ffi, frame};
use serde::{Deserialize, Serialize};

use super::clock::{SECOND, Timestamps, to_seconds};
use super::corruption::{CorruptionTracker, DecodeStart};
use super::decoder::{DecodeMode, DecoderOptions, StreamDecoder};
use super::demuxer::{Demuxer, EntryPoint};
use super::packets::StreamPacket;
use super::split::TimeRange;
use super::streams::{StreamInfo, StreamKind};
use super::totals::{ReadSummary, ReadTotals, VideoTotals};
use super::{DecodedFrame, EncodedFrame, MediaError, MediaLimits, StreamCopySource, ffmpeg_log};

/// Maximum number of audio blocks (about a minute) that are buffered until the first frame defines time zero.
const MAX_EARLY_AUDIO_BLOCKS: usize = 3000;

/// One result of [`MediaReader::read_item`].
pub enum MediaItem {
    /// A decoded frame.
    Frame(DecodedFrame),
    /// A compressed frame, selected by [`MediaReader::enable_stream_copy`].
    Encoded(EncodedFrame),
    /// The start time in seconds, if known, and a block of audio in its stored format. The time may be negative.
    Audio(Option<f64>, frame::Audio),
    /// A packet was read, but it has produced no output yet.
    Pending,
}

/// Read progress within a file.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// Position on the timeline.
    pub seconds: f64,
    /// Fraction of the file that has been read, from 0 to 1.
    pub share: f64,
}

/// Decodes one file, or the video of one time range.
pub struct MediaReader {
    demuxer: Demuxer,
    limits: MediaLimits,
    options: DecoderOptions,
    skips_audio: bool,
    /// Whether NVDEC has been used for any frame.
    pub(crate) used_hardware: bool,
    decoders: [Option<StreamDecoder>; 2],
    ended: bool,
    /// Corrected PTS ranges of the GOPs that are delivered without decoding.
    copied_gops: Vec<RangeInclusive<i64>>,
    frame_queue: VecDeque<MediaItem>,
    audio_queue: VecDeque<frame::Audio>,
    /// The corrected timestamp of time zero. The times below count from it, in microseconds.
    pub(crate) origin: Option<i64>,
    last_frame: Option<(i64, Rc<frame::Video>)>,
    frame_count: usize,
    video_end: i64,
    audio_end: Option<i64>,
    corruption: CorruptionTracker,
}

impl MediaReader {
    /// Opens `path`. Fails immediately if its header exceeds `limits`.
    pub fn open(path: &Path, limits: MediaLimits, mode: DecodeMode) -> Result<Self, MediaError> {
        Self::open_with_options(path, limits, mode.into())
    }

    pub(crate) fn open_with_options(
        path: &Path,
        limits: MediaLimits,
        options: DecoderOptions,
    ) -> Result<Self, MediaError> {
        let demuxer = Demuxer::open(path, &limits)?;
        limits.check_header(&demuxer, path)?;
        Ok(Self::new(demuxer, limits, options, None))
    }

    /// Opens the video of `path` at the entry point of `range`. Returns `None` if that cannot be found.
    pub(crate) fn open_range(
        path: &Path,
        limits: MediaLimits,
        options: DecoderOptions,
        range: &TimeRange,
    ) -> Result<Option<Self>, MediaError> {
        let demuxer = match &range.entry_point {
            Some(entry) => Demuxer::open_at(path, &limits, entry)?,
            None => Some(Demuxer::open(path, &limits)?),
        };
        // The header was checked when the ranges were planned, so probing can only have rejected cover art.
        ffmpeg_log::FRAME_SIZE_ERRORS.take_flag();
        let start = range.entry_point.as_ref().zip(range.origin).map(|(entry, origin)| DecodeStart::EntryPoint {
            keyframe_s: to_seconds(entry.pts - origin),
            range_start_s: range.times_s.start,
        });
        let reader = demuxer.map(|demuxer| Self::new(demuxer, limits, options, start));
        Ok(reader.map(|reader| Self { origin: range.origin, skips_audio: true, ..reader }))
    }

    fn new(demuxer: Demuxer, limits: MediaLimits, options: DecoderOptions, start: Option<DecodeStart>) -> Self {
        let file_start =
            if demuxer.packets().is_broadcast_format() { DecodeStart::Broadcast } else { DecodeStart::FirstFrame };
        Self {
            corruption: CorruptionTracker::new(start.unwrap_or(file_start)),
            demuxer,
            limits,
            options,
            skips_audio: false,
            used_hardware: false,
            decoders: [None, None],
            ended: false,
            copied_gops: Vec::new(),
            frame_queue: VecDeque::new(),
            audio_queue: VecDeque::new(),
            origin: None,
            last_frame: None,
            frame_count: 0,
            video_end: 0,
            audio_end: None,
        }
    }

    /// Whether the newly opened file at `path` has video and is longer than `duration_s`. If its header declares no
    /// duration, this reads packets and then reopens the file.
    pub(crate) fn has_video_longer_than(&mut self, path: &Path, duration_s: f64) -> Result<bool, MediaError> {
        if self.demuxer.stream(StreamKind::Video).is_none() {
            return Ok(false);
        }
        if let Some(declared_s) = self.demuxer.packets().declared_duration_s() {
            return Ok(declared_s > duration_s);
        }
        let is_longer = self.demuxer.read_beyond(duration_s)?;
        if !is_longer {
            *self = Self::open_with_options(path, self.limits, self.options)?;
        }
        Ok(is_longer)
    }

    /// Returns the entry point that the last call of [`Self::read_item`] read, if any.
    pub(crate) fn take_entry_point(&mut self) -> Option<EntryPoint> {
        self.demuxer.entry_point.take()
    }

    /// Records the frames that the decoder has skipped so far, for a pass that ends before the file does.
    pub(crate) fn record_skipped_frames(&mut self) {
        if let (Some(decoder), Some(origin), Some((last_time, _))) =
            (&self.decoders[StreamKind::Video as usize], self.origin, &self.last_frame)
        {
            let skipped_times =
                decoder.pending_pts.iter().flatten().map(|pts| pts - origin).filter(|time| time < last_time);
            skipped_times.for_each(|time| self.corruption.record_dropped_frame(to_seconds(time)));
        }
    }

    /// Whether a video error occurred after NVDEC was used. Only the software decoder can tell if the file caused it.
    pub(crate) fn has_hardware_error(&self) -> bool {
        self.used_hardware && self.corruption.video_errors.first_error_s.is_some()
    }

    /// The nominal frame rate, if the file has video.
    pub fn nominal_fps(&self) -> Option<f64> {
        self.demuxer.stream(StreamKind::Video).map(|stream| 1.0 / to_seconds(stream.frame_period))
    }

    /// The initial sample rate and channel count, if the file has audio.
    pub fn audio_format(&self) -> Option<(u32, u16)> {
        let parameters = self.demuxer.stream(StreamKind::Audio)?.parameters.clone();
        let decoder = ffmpeg_next::codec::Context::from_parameters(parameters).ok()?.decoder().audio().ok()?;
        Some((decoder.rate(), decoder.channels()))
    }

    /// Skips decoding for each GOP that satisfies `predicate`, given its first and last frame times in seconds.
    pub fn enable_stream_copy(&mut self, source: &StreamCopySource, predicate: impl Fn(f64, f64) -> bool) {
        self.copied_gops = source.select_gops(predicate);
    }

    /// The current read progress.
    pub fn position(&self) -> Position {
        let seconds = to_seconds(self.video_end.max(self.audio_end.unwrap_or(0)));
        Position { seconds, share: self.demuxer.packets().fraction_read().min(1.0) }
    }

    /// Returns the next item, or `None` at the end. Each call reads a bounded amount of the file.
    pub fn read_item(&mut self) -> Result<Option<MediaItem>, MediaError> {
        if let Some(item) = self.pop_ready_item()? {
            return Ok(Some(item));
        }
        if self.ended {
            return Ok(None);
        }
        match self.demuxer.read_packet()? {
            Some(packet) => self.process_packet(packet)?,
            None => {
                self.decode_packet(StreamKind::Video, None)?;
                self.decode_packet(StreamKind::Audio, None)?;
                self.ended = true;
            }
        }
        Ok(Some(self.pop_ready_item()?.unwrap_or(MediaItem::Pending)))
    }

    /// Summarizes a file that has been read to its end.
    pub fn finish(self) -> Result<ReadSummary, MediaError> {
        self.into_totals().summarize()
    }

    pub(crate) fn into_totals(self) -> ReadTotals {
        let (packets, has_packets) = (self.demuxer.packets(), self.corruption.has_video_packets());
        let CorruptionTracker { video_errors, audio_errors, .. } = self.corruption;
        ReadTotals {
            video: VideoTotals {
                frame_count: self.frame_count,
                end: self.video_end,
                has_packets,
                errors: video_errors,
            },
            audio_end: self.audio_end,
            audio_errors,
            declared_duration_s: packets.declared_duration_s(),
            duration_read_s: packets.duration_read_s(),
            is_container_corrupt: packets.is_corrupt,
        }
    }

    fn pop_ready_item(&mut self) -> Result<Option<MediaItem>, MediaError> {
        if let Some(frame) = self.frame_queue.pop_front() {
            return Ok(Some(frame));
        }
        let awaits_video = self.origin.is_none() && !self.ended && self.demuxer.stream(StreamKind::Video).is_some();
        if self.audio_queue.is_empty() || (awaits_video && self.audio_queue.len() < MAX_EARLY_AUDIO_BLOCKS) {
            return Ok(None);
        }
        let Some(block) = self.audio_queue.pop_front() else { return Ok(None) };
        let origin = *self.origin.get_or_insert(block.timestamp().unwrap_or(0));
        let start = block.timestamp().map(|time| time - origin);
        let end = start.or(self.audio_end).unwrap_or(0) + block.samples() as i64 * SECOND / i64::from(block.rate());
        self.audio_end = self.audio_end.max(Some(end));
        self.limits.check_duration(to_seconds(end))?;
        Ok(Some(MediaItem::Audio(start.map(to_seconds), block)))
    }

    fn process_packet(&mut self, packet: StreamPacket) -> Result<(), MediaError> {
        let (kind, stream) = (packet.stream.kind, &packet.stream);
        if kind == StreamKind::Audio && self.skips_audio {
            return Ok(());
        }
        if kind == StreamKind::Video
            && self.options.mode == DecodeMode::AudioOnly
            && let Some(origin) = self.origin
        {
            let Timestamps { dts, pts, duration } = packet.timestamps();
            self.video_end = self.video_end.max(pts.or(dts).map_or(self.video_end, |time| time - origin) + duration);
            return Ok(());
        }
        if let Some(time) = packet.inner.pts().filter(|time| kind == StreamKind::Video && self.is_copied(*time)) {
            return self.enqueue_encoded_frame(packet.inner, time);
        }
        if !self.decoders[kind as usize].as_ref().is_some_and(|decoder| Rc::ptr_eq(&decoder.stream, stream)) {
            self.decode_packet(kind, None)?;
            let decoder = StreamDecoder::open(stream, &self.limits, self.options);
            self.decoders[kind as usize] =
                decoder.inspect_err(|_| self.corruption.record_undecodable_stream(stream)).ok();
        }
        self.decode_packet(kind, Some(&packet))
    }

    fn is_copied(&self, time: i64) -> bool {
        self.copied_gops
            .get(self.copied_gops.partition_point(|gop| *gop.end() < time))
            .is_some_and(|gop| gop.contains(&time))
    }

    /// Drains the video decoder, then enqueues `packet` without decoding it.
    fn enqueue_encoded_frame(&mut self, packet: ffmpeg_next::Packet, pts: i64) -> Result<(), MediaError> {
        self.decode_packet(StreamKind::Video, None)?;
        self.decoders[StreamKind::Video as usize] = None;
        let time = pts - *self.origin.get_or_insert(pts);
        self.video_end = self.video_end.max(time + packet.duration());
        self.frame_count += 1;
        self.frame_queue.push_back(MediaItem::Encoded(EncodedFrame { time_s: to_seconds(time), packet }));
        Ok(())
    }

    /// Decodes `packet`; `None` drains the decoder.
    fn decode_packet(&mut self, kind: StreamKind, packet: Option<&StreamPacket>) -> Result<(), MediaError> {
        let Some(decoder) = &mut self.decoders[kind as usize] else { return Ok(()) };
        let (frames, failed) = decoder.decode_packet(packet.map(|packet| &packet.inner));
        self.used_hardware |= decoder.used_hardware;
        let failed = failed || packet.is_some_and(|packet| packet.has_data_loss);
        if kind == StreamKind::Audio {
            let is_valid = |block: &frame::Audio| block.samples() > 0 && (1000..=768_000).contains(&block.rate());
            let blocks: Vec<_> = frames.into_iter().map(frame::Audio::from).filter(is_valid).collect();
            self.corruption.record_audio_packet(failed, !blocks.is_empty(), to_seconds(self.audio_end.unwrap_or(0)));
            self.audio_queue.extend(blocks);
            return Ok(());
        }
        if ffmpeg_log::FRAME_SIZE_ERRORS.take_flag() {
            return Err(self.limits.frame_size_error());
        }
        let time = packet.and_then(|packet| packet.inner.pts().or(packet.inner.dts()));
        let time_s = time.zip(self.origin).map_or(self.video_end, |(time, origin)| time - origin);
        self.corruption.record_video_packet(
            to_seconds(time_s),
            decoder.thread_count,
            ffmpeg_log::VIDEO_ERRORS.take_flag() || failed,
        );
        let frames: Vec<_> = frames.into_iter().map(frame::Video::from).collect();
        if frames.iter().any(frame::Video::is_interlaced) {
            decoder.disable_drop_detection();
        }
        while let Some(time) = decoder.pop_dropped_pts(packet.is_none()) {
            self.corruption.record_dropped_frame(self.origin.map_or(0.0, |origin| to_seconds(time - origin)));
        }
        let stream = decoder.stream.clone();
        frames.into_iter().try_for_each(|frame| self.enqueue_frame(frame, &stream))
    }

    /// Assigns a timeline position to `stored` and enqueues it.
    fn enqueue_frame(&mut self, stored: frame::Video, stream: &StreamInfo) -> Result<(), MediaError> {
        self.limits.check_frame_size(u64::from(stored.width()) * u64::from(stored.height()))?;
        let first_audio_pts = self.audio_queue.front().and_then(|block| block.timestamp());
        let origin = *self.origin.get_or_insert(stored.timestamp().or(first_audio_pts).unwrap_or(0));
        let pts = stored.timestamp().map(|time| time - origin);
        let time = match (&self.last_frame, pts) {
            (None, _) => pts.unwrap_or(0).max(0),
            (Some((last, _)), Some(time)) if time > *last => time,
            // A single duplicate timestamp must not shift later frames, and constant timestamps must not stop time.
            (Some((last, _)), Some(time)) if time == *last => last + SECOND / 1000,
            (Some(_), _) => self.video_end,
        };
        self.limits.check_duration(to_seconds(time))?;
        let duration = stored.packet().duration;
        let end = time + if duration > SECOND / 1000 { duration } else { stream.frame_period };
        self.video_end = if self.options.mode == DecodeMode::AudioOnly { end.max(self.video_end) } else { end };
        self.frame_count += 1;

        // SAFETY: the frame is alive.
        let concealed = unsafe { (*stored.as_ptr()).decode_error_flags } & ffi::FF_DECODE_ERROR_CONCEALMENT_ACTIVE != 0;
        let maybe_corrupt = self.corruption.record_frame(to_seconds(time), stored.is_key(), concealed);
        let (transform, stored) = (stream.transform.or_from_frame(&stored), Rc::new(stored));
        let previous = self.last_frame.replace((time, stored.clone())).map(|(_, frame)| frame);
        let previous = previous.filter(|_| stored.is_interlaced());
        self.frame_queue.push_back(MediaItem::Frame(DecodedFrame {
            time_s: to_seconds(time),
            maybe_corrupt,
            stored,
            previous,
            transform,
        }));
        Ok(())
    }
}
