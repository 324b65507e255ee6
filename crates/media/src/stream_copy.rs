//! Finds the closed GOPs that can be stream-copied into another file, which is fast and lossless.
//!
//! This requires progressive, upright H.264 in a single format. Any other file is re-encoded.

use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;

use ffmpeg_next::ffi;
use ffmpeg_next::packet::Ref;

use super::clock::SECOND;
use super::demuxer::Demuxer;
use super::h264::H264Header;
use super::streams::{StreamInfo, StreamKind};
use super::{DecodedFrame, MediaError, MediaLimits, OutputFormat};

/// Maximum size of H.264's decoded picture buffer.
const MAX_REORDERED_FRAMES: usize = 16;

/// A compressed frame. These are delivered in decode order.
pub struct EncodedFrame {
    /// Presentation time, in seconds from the first displayed frame.
    pub time_s: f64,
    pub(super) packet: ffmpeg_next::Packet,
}

/// A video whose frames can be stream-copied.
pub struct StreamCopySource {
    pub(super) stream: Rc<StreamInfo>,
    pub(super) header: H264Header,
    /// Maximum number of frames that precede a frame in decode order and follow it in presentation order.
    pub(super) reorder_depth: usize,
    /// The corrected timestamp of time zero.
    origin: i64,
    /// The first and last PTS of each closed GOP.
    gops: Vec<RangeInclusive<i64>>,
}

impl StreamCopySource {
    /// Scans the packets of `path`, whose first frame is `first`. Returns `None` if they cannot be copied.
    pub fn scan_packets(path: &Path, limits: MediaLimits, first: &DecodedFrame) -> Result<Option<Self>, MediaError> {
        let Some(origin) = first
            .stored
            .timestamp()
            .filter(|_| first.time_s == 0.0 && OutputFormat::from_frame(first).matches_frame(first))
        else {
            return Ok(None);
        };
        let (mut demuxer, mut source, mut recent_pts) = (Demuxer::open(path, &limits)?, None, Vec::new());
        while let Some(packet) = demuxer.read_packet()? {
            if packet.stream.kind != StreamKind::Video {
                continue;
            }
            let create_source = || {
                let (stream, header) = (packet.stream.clone(), H264Header::from_parameters(&packet.stream.parameters)?);
                Some(Self { stream, header, reorder_depth: 0, origin, gops: Vec::new() })
            };
            source = source.or_else(create_source).filter(|source| Rc::ptr_eq(&source.stream, &packet.stream));
            if source.as_mut().and_then(|source| source.add_packet(&packet.inner, &mut recent_pts)).is_none() {
                return Ok(None);
            }
        }
        Ok(source.filter(|source| !source.gops.is_empty()))
    }

    /// Adds `packet`, given the PTS of the preceding packets in `recent_pts`. Returns `None` if it prevents copying.
    fn add_packet(&mut self, packet: &ffmpeg_next::Packet, recent_pts: &mut Vec<i64>) -> Option<()> {
        // Timestamps closer than the container's time base would collide.
        let pts = packet.pts().filter(|pts| recent_pts.iter().all(|other| (pts - other).abs() > SECOND / 500))?;
        let is_idr = self.header.parse_packet(packet.data()?)?.is_idr;
        // SAFETY: the packet is alive.
        let is_discarded = unsafe { (*packet.as_ptr()).flags } & ffi::AV_PKT_FLAG_DISCARD != 0;
        let reordered_count = recent_pts.iter().filter(|other| **other > pts).count();
        let is_in_order = self.gops.last().is_none_or(|gop| pts > *if is_idr { gop.end() } else { gop.start() });
        if !is_in_order
            || reordered_count > if is_idr { 0 } else { MAX_REORDERED_FRAMES }
            || (is_discarded && pts >= self.origin)
        {
            return None;
        }
        self.reorder_depth = self.reorder_depth.max(reordered_count);
        recent_pts.push(pts);
        recent_pts.drain(..recent_pts.len().saturating_sub(4 * MAX_REORDERED_FRAMES));
        if is_idr && pts >= self.origin {
            self.gops.push(pts..=pts);
        } else if let Some(gop) = self.gops.last_mut() {
            *gop = *gop.start()..=pts.max(*gop.end());
        }
        Some(())
    }

    /// Returns the PTS ranges of the GOPs that satisfy `predicate`, given their first and last times in seconds.
    pub(super) fn select_gops(&self, predicate: impl Fn(f64, f64) -> bool) -> Vec<RangeInclusive<i64>> {
        let to_seconds = |pts: &i64| (pts - self.origin) as f64 / SECOND as f64;
        self.gops.iter().filter(|gop| predicate(to_seconds(gop.start()), to_seconds(gop.end()))).cloned().collect()
    }
}
