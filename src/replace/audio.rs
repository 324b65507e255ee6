//! Decodes a file's audio and measures its duration without decoding video frames.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::corpus::MediaLocation;
use crate::media::{AudioResampler, DecodeMode, MediaItem, MediaLimits, MediaReader, ReadSummary};

/// Sample rate in hertz, and channel count.
pub type PcmFormat = (usize, usize);

/// Passes the audio of `path` to `sink` as interleaved samples in `format`. With no `format`, only demuxes the file.
pub fn decode_audio(
    path: &Path,
    limits: MediaLimits,
    format: Option<PcmFormat>,
    sink: &mut impl FnMut(&[f32]),
) -> Result<ReadSummary> {
    let mut reader = MediaReader::open(path, limits, DecodeMode::AudioOnly)?;
    let mut resampler = format.map(|(sample_rate, channel_count)| AudioResampler::new(sample_rate, channel_count));
    while let Some(item) = reader.read_item()? {
        if let (MediaItem::Audio(start_s, audio_frame), Some(resampler)) = (item, &mut resampler) {
            resampler.push_block(start_s, &audio_frame, sink)?;
        }
    }
    resampler.iter_mut().for_each(|resampler| resampler.finish(sink));
    Ok(reader.finish()?)
}

/// Runs [`decode_audio`] on a spot and returns its duration in seconds. Fails if it is corrupt or has no video stream.
pub fn decode_spot_audio(
    location: &MediaLocation,
    limits: MediaLimits,
    format: Option<PcmFormat>,
    sink: &mut impl FnMut(&[f32]),
) -> Result<f64> {
    let summary = decode_audio(location.fetch_local_file(&std::env::temp_dir())?.path(), limits, format, sink)?;
    ensure!(summary.fps > 0.0, "file has no video stream");
    ensure!(summary.corruption.is_none(), "{}", summary.corruption.unwrap_or_default());
    Ok(summary.duration_s)
}
