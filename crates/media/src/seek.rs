//! Finds a video keyframe again after its file is reopened.
//!
//! FFmpeg's seeking is approximate, so a seek only has to land before the keyframe. The caller then reads packets until
//! it reaches the keyframe's byte offset.

use std::sync::atomic::Ordering::Relaxed;

use ffmpeg_next::ffi;
use serde::{Deserialize, Serialize};

use super::open::InputSegment;

/// A byte seek lands this far before the keyframe, so that the demuxer and its parsers are synchronized there.
const BYTE_SEEK_MARGIN: i64 = 1 << 16;

/// The location of a keyframe's packet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyframeLocation {
    /// Byte offset of its segment in the file.
    pub segment_start: u64,
    /// Index of its stream in the segment.
    pub stream_index: usize,
    /// Byte offset of the packet in the segment.
    pub byte_offset: isize,
    /// How to reach it.
    pub method: SeekMethod,
}

/// How to position a demuxer before a keyframe. Timestamps are in the stream's time base.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SeekMethod {
    /// By byte offset. Broadcast formats can resynchronize anywhere, but their timestamps may be discontinuous.
    Bytes,
    /// Through the container's index.
    Timestamp(i64),
    /// Through an index entry that is added first. Without cues, FFmpeg would read a Matroska file up to the target.
    Cluster { timestamp: i64, byte_offset: i64 },
}

impl SeekMethod {
    /// Returns the method for the Matroska keyframe with `pts`, which `segment` must already have read.
    pub fn find_cluster(segment: &InputSegment, stream_index: usize, pts: i64) -> Option<Self> {
        let stream = segment.input.stream(stream_index)?;
        // SAFETY: the call only reads the stream's index, and the entry is copied before the demuxer runs again.
        let entry = unsafe {
            ffi::avformat_index_get_entry_from_timestamp(stream.as_ptr().cast_mut(), pts, ffi::AVSEEK_FLAG_BACKWARD)
                .as_ref()?
        };
        Some(Self::Cluster { timestamp: entry.timestamp, byte_offset: entry.pos })
    }
}

impl KeyframeLocation {
    /// Positions the newly opened `segment` at or before the keyframe. Returns `None` if FFmpeg cannot seek.
    pub fn seek_before(&self, segment: &mut InputSegment) -> Option<()> {
        let (target, flags) = match self.method {
            SeekMethod::Bytes => {
                let target = (self.byte_offset as i64 - BYTE_SEEK_MARGIN).max(0);
                segment.table_scan_start.store(segment.start + target as u64, Relaxed);
                (target, ffi::AVSEEK_FLAG_BYTE)
            }
            SeekMethod::Timestamp(timestamp) => (timestamp, ffi::AVSEEK_FLAG_BACKWARD),
            SeekMethod::Cluster { timestamp, byte_offset } => {
                let mut stream = segment.input.stream_mut(self.stream_index)?;
                // SAFETY: the stream is alive.
                unsafe {
                    ffi::av_add_index_entry(stream.as_mut_ptr(), byte_offset, timestamp, 0, 0, ffi::AVINDEX_KEYFRAME)
                };
                (timestamp, ffi::AVSEEK_FLAG_BACKWARD)
            }
        };
        let stream_index = segment.input.stream(self.stream_index)?.index() as i32;
        // SAFETY: the input is open and has this stream.
        (unsafe { ffi::av_seek_frame(segment.input.as_mut_ptr(), stream_index, target, flags) } >= 0).then_some(())
    }
}
