//! Decoding and encoding through FFmpeg.
//!
//! [`MediaReader`] returns a file's frames and audio on one continuous timeline that starts at the first displayed
//! frame. [`FrameConverter`] converts frames to upright RGB images, and [`AudioResampler`] converts audio to gapless
//! samples. All irregularities of input files are handled in this crate. [`scan`] runs all three in the
//! `adscope-decoder` process.

mod allocator;
mod clock;
mod color;
mod corruption;
mod decoder;
mod deinterlace;
mod demuxer;
mod downmix;
mod downsample;
mod ffmpeg_log;
mod frame;
mod frame_converter;
mod h264;
mod halve;
mod hardware;
pub mod library;
mod limits;
mod mpegts;
mod open;
mod output_format;
mod packets;
mod reader;
mod resampler;
mod scaler;
pub mod scan;
mod seek;
mod split;
mod stream_copy;
mod streams;
mod totals;
mod writer;

pub use allocator::configure_allocator;
pub use decoder::DecodeMode;
pub use downmix::Downmixer;
pub use downsample::{DOWNSAMPLED_HEIGHT, DOWNSAMPLED_WIDTH};
pub use frame::DecodedFrame;
pub use frame_converter::FrameConverter;
pub use limits::MediaLimits;
pub use output_format::{OutputFormat, OutputFrame};
pub use reader::{MediaItem, MediaReader, Position};
pub use resampler::AudioResampler;
use serde::{Deserialize, Serialize};
pub use stream_copy::{EncodedFrame, StreamCopySource};
pub use totals::ReadSummary;
pub use writer::{EncodingOptions, VideoWriter};

/// An error that prevents reading a file.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum MediaError {
    /// The file is not decodable media.
    #[error("{0}")]
    Unreadable(String),
    /// The file exceeds one of the [`MediaLimits`].
    #[error("{0}")]
    OverLimit(String),
    /// An I/O error, which may be transient.
    #[error("{0}")]
    Storage(String),
}

impl From<ffmpeg_next::Error> for MediaError {
    fn from(error: ffmpeg_next::Error) -> Self {
        Self::Unreadable(format!("cannot be decoded: {error}"))
    }
}

/// Sample rate of the audio that is delivered for analysis, in hertz.
pub const SAMPLE_RATE: usize = 16_000;

/// An upright frame with square pixels, as packed row-major 8-bit RGB.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RgbImage {
    /// Seconds from the first displayed frame.
    pub time_s: f64,
    /// Width in pixels.
    pub width: usize,
    /// Height in pixels.
    pub height: usize,
    /// `width * height * 3` bytes.
    #[serde(with = "serde_bytes")]
    pub rgb: Vec<u8>,
}

/// The requested size of a converted frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TargetSize {
    /// Stretched to this width and height.
    Exact(usize, usize),
    /// Downscaled, never upscaled, so that the longer side is at most this length.
    MaxSide(usize),
    /// The central square, scaled to this side length.
    CenterCrop(usize),
}

impl TargetSize {
    /// Returns the output dimensions for a frame with the display size `width` by `height`.
    pub fn compute_dimensions(self, width: usize, height: usize) -> (usize, usize) {
        let (width, height) = match self {
            Self::Exact(width, height) => (width, height),
            Self::CenterCrop(side) => (side, side),
            Self::MaxSide(side) => {
                let scale = (side as f64 / width.max(height) as f64).min(1.0);
                ((width as f64 * scale).round() as usize, (height as f64 * scale).round() as usize)
            }
        };
        (width.max(1), height.max(1))
    }
}
