//! Input limits, checked against the header where it is reliable and otherwise while the file is read.

use std::path::Path;

use super::clock::SECOND;
use super::demuxer::Demuxer;
use super::streams::StreamKind;
use super::{MediaError, ffmpeg_log};

/// The largest input that a [`super::MediaReader`] accepts.
#[derive(Clone, Copy, Debug)]
pub struct MediaLimits {
    /// Maximum duration, in seconds.
    pub max_duration_s: f64,
    /// Maximum number of pixels per frame.
    pub max_frame_pixels: u64,
}

impl MediaLimits {
    /// Value for FFmpeg's `max_pixels` option, which counts a frame's padding.
    pub(super) fn max_padded_pixels(&self) -> i64 {
        self.max_frame_pixels.saturating_add(self.max_frame_pixels / 8).saturating_add(1 << 16).min(i32::MAX as u64)
            as i64
    }

    pub(super) fn frame_size_error(&self) -> MediaError {
        MediaError::OverLimit(format!("frame size exceeds {} pixels (limits.max_frame_pixels)", self.max_frame_pixels))
    }

    pub(super) fn check_frame_size(&self, pixel_count: u64) -> Result<(), MediaError> {
        if pixel_count > self.max_frame_pixels { Err(self.frame_size_error()) } else { Ok(()) }
    }

    pub(super) fn check_duration(&self, duration_s: f64) -> Result<(), MediaError> {
        if duration_s <= self.max_duration_s {
            return Ok(());
        }
        Err(MediaError::OverLimit(format!("duration exceeds {} s (limits.max_duration_s)", self.max_duration_s)))
    }

    /// Checks a newly opened file without decoding it.
    pub(super) fn check_header(&self, demuxer: &Demuxer, path: &Path) -> Result<(), MediaError> {
        let pixel_count = demuxer.stream(StreamKind::Video).map(|stream| stream.pixel_count);
        // Probing reports a size of 0 for rejected frames. The log message alone could refer to cover art.
        if ffmpeg_log::FRAME_SIZE_ERRORS.take_flag() && pixel_count == Some(0) {
            return Err(self.frame_size_error());
        }
        self.check_frame_size(pixel_count.unwrap_or(0))?;
        if demuxer.packets().estimated_duration_s() <= self.max_duration_s {
            return Ok(());
        }
        if let Some(duration_s) = demuxer.packets().declared_duration_s() {
            return self.check_duration(duration_s);
        }
        // Timestamp discontinuities invalidate a broadcast stream's estimated duration, so measure it from the packets.
        let (mut packet_scan, mut first_pts) = (Demuxer::open(path, self)?, None);
        while let Some(packet) = packet_scan.read_packet()? {
            let Some(pts) = packet.inner.pts() else { continue };
            self.check_duration((pts - *first_pts.get_or_insert(pts)) as f64 / SECOND as f64)?;
        }
        Ok(())
    }
}
