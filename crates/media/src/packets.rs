//! Reads the packets of the selected video and audio streams in file order, with timestamps in microseconds.
//!
//! When a broadcast replaces a selected stream, reading continues with its replacement.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use ffmpeg_next::{Rational, Rescale, ffi};

use super::clock::{SECOND, Timestamps};
use super::open::{InputFile, InputSegment};
use super::seek::{KeyframeLocation, SeekMethod};
use super::streams::{self, StreamInfo, StreamKind};
use super::{MediaError, MediaLimits, ffmpeg_log, mpegts};

/// The time base of all timestamps.
pub const MICROSECONDS: Rational = Rational(1, SECOND as i32);
/// Maximum read-ahead, in packets and in bytes.
const MAX_READ_AHEAD: (usize, usize) = (192, 32 << 20);
/// This many consecutive read errors are treated as end of file.
const MAX_CONSECUTIVE_ERRORS: usize = 100;

/// A video or audio packet.
pub struct StreamPacket {
    /// The stream that it belongs to.
    pub stream: Rc<StreamInfo>,
    /// FFmpeg's packet.
    pub inner: ffmpeg_next::Packet,
    /// Whether the container indicates data loss in or directly after this packet.
    pub has_data_loss: bool,
}

impl StreamPacket {
    /// The packet's timing fields.
    pub fn timestamps(&self) -> Timestamps {
        Timestamps { dts: self.inner.dts(), pts: self.inner.pts(), duration: self.inner.duration() }
    }

    /// Replaces the packet's timing fields.
    pub fn set_timestamps(&mut self, timestamps: Timestamps) {
        self.inner.set_dts(timestamps.dts);
        self.inner.set_pts(timestamps.pts);
        self.inner.set_duration(timestamps.duration);
    }
}

/// Reads one file from start to end.
pub struct PacketReader {
    source: Arc<InputFile>,
    segment: InputSegment,
    stream_infos: HashMap<usize, Option<Rc<StreamInfo>>>,
    /// For each [`StreamKind`], the selected stream and the byte offset in the segment at which it was selected.
    selected_streams: [Option<(Rc<StreamInfo>, isize)>; 2],
    /// Streams that overlap a selected stream, and are therefore alternative tracks rather than replacements.
    ignored_streams: Vec<usize>,
    read_ahead_queue: VecDeque<StreamPacket>,
    read_ahead_bytes: usize,
    segment_ended: bool,
    /// The minimum and maximum timestamps over all streams.
    time_range: Option<(i64, i64)>,
    /// Whether the container is truncated or corrupt.
    pub is_corrupt: bool,
}

impl PacketReader {
    /// Opens `path` and selects its streams.
    pub fn open(path: &Path, limits: MediaLimits) -> Result<Self, MediaError> {
        let packets = Self::open_segment(InputFile::open(path, limits)?, 0)?;
        if packets.selected_streams.iter().all(Option::is_none) {
            return Err(MediaError::Unreadable("the file has no video or audio stream".into()));
        }
        Ok(packets)
    }

    /// Opens `path` so that the keyframe at `location` is the next packet. Returns `None` if it cannot be found.
    pub fn open_at(path: &Path, limits: MediaLimits, location: &KeyframeLocation) -> Result<Option<Self>, MediaError> {
        let mut packets = Self::open_segment(InputFile::open(path, limits)?, location.segment_start)?;
        let is_positioned = ffmpeg_log::run_demuxer(|| location.seek_before(&mut packets.segment)).is_some();
        packets.source.check_read_error()?;
        while is_positioned && let Some(packet) = packets.read_packet()? {
            let is_video = packet.stream.kind == StreamKind::Video;
            if packets.segment.start != location.segment_start
                || (is_video && packet.inner.position() > location.byte_offset)
            {
                break;
            }
            if is_video && packet.inner.is_key() && packet.inner.position() == location.byte_offset {
                packets.read_ahead_bytes += packet.inner.size();
                packets.read_ahead_queue.push_front(packet);
                return Ok(Some(packets));
            }
        }
        Ok(None)
    }

    /// Returns the location of the most recently returned video `packet`, if it is an intact keyframe that
    /// [`Self::open_at`] can find. A stream that replaced another one may be unknown to a newly opened demuxer.
    pub fn locate_keyframe(&self, packet: &StreamPacket) -> Option<KeyframeLocation> {
        let (inner, stream_index) = (&packet.inner, packet.stream.index);
        let (_, selected_offset) = self.selected_streams[StreamKind::Video as usize].as_ref()?;
        if !inner.is_key() || inner.is_corrupt() || inner.position() < 0 || *selected_offset >= 0 {
            return None;
        }
        let time_base = self.segment.input.stream(stream_index)?.time_base();
        let [pts, dts] = [inner.pts()?, inner.dts().or(inner.pts())?].map(|time| time.rescale(MICROSECONDS, time_base));
        let method = match self.segment.input.format().name() {
            _ if self.is_broadcast_format() => SeekMethod::Bytes,
            "matroska,webm" => SeekMethod::find_cluster(&self.segment, stream_index, pts)?,
            _ => SeekMethod::Timestamp(pts.min(dts)),
        };
        Some(KeyframeLocation {
            segment_start: self.segment.start,
            stream_index,
            byte_offset: inner.position(),
            method,
        })
    }

    fn open_segment(source: Arc<InputFile>, start: u64) -> Result<Self, MediaError> {
        let mut packets = Self {
            segment: source.open_segment(start)?,
            source,
            stream_infos: HashMap::new(),
            selected_streams: [None, None],
            ignored_streams: Vec::new(),
            read_ahead_queue: VecDeque::new(),
            read_ahead_bytes: 0,
            segment_ended: false,
            time_range: None,
            is_corrupt: false,
        };
        packets.selected_streams =
            streams::select_streams(&packets.segment.input).map(|index| Some((packets.get_stream_info(index?)?, -1)));
        Ok(packets)
    }

    fn get_stream_info(&mut self, index: usize) -> Option<Rc<StreamInfo>> {
        let input = &self.segment.input;
        self.stream_infos
            .entry(index)
            .or_insert_with(|| StreamInfo::from_stream(input, &input.stream(index)?).map(Rc::new))
            .clone()
    }

    /// The selected stream of `kind`.
    pub fn stream(&self, kind: StreamKind) -> Option<&StreamInfo> {
        self.selected_streams[kind as usize].as_ref().map(|(stream, _)| &**stream)
    }

    /// Whether the format may start mid-GOP, allows timestamp discontinuities and declares no duration.
    pub fn is_broadcast_format(&self) -> bool {
        // SAFETY: an open input has a format.
        unsafe { (*self.segment.input.format().as_ptr()).flags & ffi::AVFMT_TS_DISCONT != 0 }
    }

    /// FFmpeg's duration estimate, which is wrong if the file has timestamp discontinuities.
    pub fn estimated_duration_s(&self) -> f64 {
        self.segment.input.duration().max(0) as f64 / SECOND as f64
    }

    /// The duration that the header declares, if any. Formats measure it either from zero or from the first packet;
    /// this returns the smaller interpretation.
    pub fn declared_duration_s(&self) -> Option<f64> {
        // SAFETY: the input is open.
        let context = unsafe { &*self.segment.input.as_ptr() };
        let is_declared =
            context.duration_estimation_method == ffi::AVDurationEstimationMethod::AVFMT_DURATION_FROM_STREAM;
        let mut duration = context.duration.saturating_sub(context.start_time.max(0));
        // For a truncated AVI file, FFmpeg reduces the duration but keeps the declared frame count.
        let video = self.stream(StreamKind::Video).and_then(|video| self.segment.input.stream(video.index));
        if let Some(video) = video.filter(|_| self.segment.input.format().name() == "avi") {
            duration = Some(video.frames())
                .filter(|frame_count| *frame_count < 1 << 30)
                .unwrap_or(0)
                .rescale(video.time_base(), MICROSECONDS);
        }
        (is_declared && !self.is_broadcast_format() && duration > 0).then_some(duration as f64 / SECOND as f64)
    }

    /// The range of uncorrected timestamps read so far, over all streams.
    pub fn duration_read_s(&self) -> f64 {
        self.time_range.map_or(0.0, |(first, last)| (last - first) as f64 / SECOND as f64)
    }

    /// The fraction of the file's bytes that precedes the next packet.
    pub fn fraction_read(&self) -> f64 {
        let byte_offset = self.read_ahead_queue.iter().find_map(|next| u64::try_from(next.inner.position()).ok());
        byte_offset.map_or(f64::from(self.segment_ended), |byte_offset| {
            (self.segment.start + byte_offset) as f64 / self.source.byte_count as f64
        })
    }

    /// Returns the next packet of the same stream as `packet`, if it is in the read-ahead queue.
    pub fn peek_next_in_stream(&self, packet: &StreamPacket) -> Option<&StreamPacket> {
        self.read_ahead_queue.iter().find(|next| Rc::ptr_eq(&next.stream, &packet.stream))
    }

    /// Whether the container signals a discontinuity at `packet`, which must be the most recently returned one.
    pub fn has_discontinuity_indicator(&self, packet: &StreamPacket) -> bool {
        let position = u64::try_from(packet.inner.position());
        position
            .is_ok_and(|position| mpegts::has_discontinuity_indicator(&self.source.file, self.segment.start + position))
    }

    /// Returns the next packet, or `None` at the end of the file.
    pub fn read_packet(&mut self) -> Result<Option<StreamPacket>, MediaError> {
        loop {
            self.read_ahead()?;
            if let Some(packet) = self.read_ahead_queue.pop_front() {
                self.read_ahead_bytes -= packet.inner.size();
                if self.select_packet(&packet) {
                    return Ok(Some(packet));
                }
                continue;
            }
            let Some(start) = self.segment.end.get().filter(|end| **end > self.segment.start) else { return Ok(None) };
            match Self::open_segment(self.source.clone(), *start) {
                Ok(next) => *self = Self { is_corrupt: self.is_corrupt, ..next },
                Err(MediaError::Unreadable(_)) => (self.is_corrupt, self.segment.end) = (true, Arc::default()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns whether `packet` belongs to a selected stream. Selects its stream if that replaces the current one.
    fn select_packet(&mut self, packet: &StreamPacket) -> bool {
        let (kind, byte_offset) = (packet.stream.kind as usize, packet.inner.position());
        let is_current_active = match &self.selected_streams[kind] {
            Some((selected, _)) if Rc::ptr_eq(selected, &packet.stream) => return true,
            _ if !self.is_broadcast_format() || self.ignored_streams.contains(&packet.stream.index) => return false,
            // The last packet of a replaced stream is only flushed at the end of the file.
            Some((_, selected_offset)) if byte_offset < *selected_offset => return false,
            Some((selected, _)) => self
                .read_ahead_queue
                .iter()
                .any(|next| Rc::ptr_eq(&next.stream, selected) && next.inner.position() > byte_offset),
            None => false,
        };
        if is_current_active {
            self.ignored_streams.push(packet.stream.index);
        } else {
            self.selected_streams[kind] = Some((packet.stream.clone(), byte_offset));
        }
        !is_current_active
    }

    fn read_ahead(&mut self) -> Result<(), MediaError> {
        let mut error_count = 0;
        while !self.segment_ended
            && self.read_ahead_queue.len() < MAX_READ_AHEAD.0
            && self.read_ahead_bytes < MAX_READ_AHEAD.1
        {
            let mut inner = ffmpeg_next::Packet::empty();
            match ffmpeg_log::run_demuxer(|| inner.read(&mut self.segment.input)) {
                Ok(()) => self.enqueue_packet(inner),
                Err(error) => {
                    self.source.check_read_error()?;
                    error_count += 1;
                    self.is_corrupt |= error != ffmpeg_next::Error::Eof;
                    self.segment_ended = error == ffmpeg_next::Error::Eof || error_count == MAX_CONSECUTIVE_ERRORS;
                }
            }
        }
        self.is_corrupt |= ffmpeg_log::CONTAINER_ERRORS.take_flag();
        Ok(())
    }

    fn enqueue_packet(&mut self, inner: ffmpeg_next::Packet) {
        let Some(time_base) = self.segment.input.stream(inner.stream()).map(|stream| stream.time_base()) else {
            return;
        };
        // The clamp prevents overflow when timestamps are added or subtracted.
        let to_microseconds = |time: i64| time.rescale(time_base, MICROSECONDS).clamp(-(1 << 56), 1 << 56);
        let duration = to_microseconds(inner.duration()).max(0);
        let timestamps =
            Timestamps { dts: inner.dts().map(to_microseconds), pts: inner.pts().map(to_microseconds), duration };
        if let Some(time) = timestamps.pts.or(timestamps.dts) {
            let (first, last) = self.time_range.unwrap_or((time, time));
            self.time_range = Some((first.min(time), last.max(time + duration)));
        }
        // A decoder would treat an empty packet as end of stream.
        if let Some(stream) = self.get_stream_info(inner.stream()).filter(|_| inner.size() > 0) {
            let mut packet =
                StreamPacket { stream, has_data_loss: inner.is_corrupt() && !self.is_broadcast_format(), inner };
            packet.set_timestamps(timestamps);
            self.read_ahead_bytes += packet.inner.size();
            self.read_ahead_queue.push_back(packet);
        }
    }
}
