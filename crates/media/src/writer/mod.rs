//! Encodes H.264 video and AAC audio into one file. Both streams start at time zero.

mod audio;
mod encoding;
mod video;

use std::path::Path;

use anyhow::{Context as _, Result};
use ffmpeg_next::format::context::Output;
use ffmpeg_next::{Dictionary, format};

use self::audio::AudioOutputStream;
pub use self::encoding::EncodingOptions;
use self::video::VideoOutputStream;
use super::{EncodedFrame, OutputFormat, OutputFrame, StreamCopySource};

/// A video file being written.
pub struct VideoWriter {
    output: Output,
    video: VideoOutputStream,
    audio: Option<AudioOutputStream>,
}

impl VideoWriter {
    /// Creates `path` for frames in `output_format` or copied from `copy_source`, at a nominal rate of `fps`.
    /// `audio` is the sample rate and channel count, or `None` for no audio stream.
    pub fn create(
        (path, encoding): (&Path, &EncodingOptions),
        (output_format, copy_source): (&OutputFormat, Option<StreamCopySource>),
        fps: f64,
        audio: Option<(usize, usize)>,
    ) -> Result<Self> {
        let path = path.to_str().context("the path is not UTF-8")?;
        let mut output = format::output_as(&format!("file:{path}"), encoding.container)?;
        let video = VideoOutputStream::add_to_output(&mut output, encoding, output_format.layout, copy_source, fps)?;
        let audio = audio
            .map(|(sample_rate, channel_count)| {
                AudioOutputStream::add_to_output(&mut output, sample_rate, channel_count)
            })
            .transpose()?;
        output.write_header_with(Dictionary::from_iter([("movflags", "faststart")]))?;
        Ok(Self { output, video, audio })
    }

    /// Encodes `frame` with presentation time `time_s`. `is_keyframe` forces an IDR frame.
    pub fn write_frame(&mut self, frame: &OutputFrame, time_s: f64, is_keyframe: bool) -> Result<()> {
        self.video.encode_frame(frame, time_s, is_keyframe, &mut self.output)
    }

    /// Stream-copies `frame`. Only complete GOPs may be copied.
    pub fn copy_frame(&mut self, frame: &EncodedFrame) -> Result<()> {
        self.video.copy_frame(frame, &mut self.output)
    }

    /// Appends interleaved `samples`, if the file has an audio stream.
    pub fn write_audio(&mut self, samples: &[f32]) -> Result<()> {
        self.audio.as_mut().map_or(Ok(()), |audio| audio.add_samples(samples, &mut self.output))
    }

    /// Flushes the encoders and writes the trailer.
    pub fn finish(mut self) -> Result<()> {
        self.video.flush(&mut self.output)?;
        self.audio.map_or(Ok(()), |audio| audio.finish(&mut self.output))?;
        Ok(self.output.write_trailer()?)
    }
}
