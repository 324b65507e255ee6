//! Rewrites a recording with its breaks replaced, in bounded memory.
//!
//! Video and audio are both spliced at the break's timestamps, so they cannot drift apart.

use std::path::Path;

use anyhow::{Context, Result};

use super::audio::{PcmFormat, decode_audio};
use super::inventory::Inventory;
use super::loudness::LoudnessMeter;
use super::planning::{BreakPlan, ReplacementPlan};
use super::pod;
use crate::media::{
    AudioResampler, DecodeMode, DecodedFrame, EncodingOptions, MediaItem, MediaLimits, MediaReader, OutputFormat,
    StreamCopySource, VideoWriter,
};

/// Target loudness of spots if the program is silent (EBU R 128).
const DEFAULT_LOUDNESS_LUFS: f64 = -23.0;

/// Receives the current position in seconds. Returning an error cancels rendering.
type RenderProgressCallback<'a> = dyn FnMut(f64) -> Result<()> + 'a;

/// Whether `time_s` is at or after `splice_s`, allowing 1 ms for timestamp rounding.
fn is_at_or_after(time_s: f64, splice_s: f64) -> bool {
    time_s + 0.001 >= splice_s
}

/// Writes `recording` to `output_path` with the breaks of `plan` replaced.
pub fn render_video(
    recording: &Path,
    (plan, inventory): (&ReplacementPlan, &Inventory),
    limits: MediaLimits,
    (output_path, encoding): (&Path, &EncodingOptions),
    on_progress: &mut RenderProgressCallback,
) -> Result<()> {
    let breaks: Vec<_> = plan.breaks.iter().filter(|break_plan| break_plan.skip_reason.is_none()).collect();
    breaks
        .iter()
        .flat_map(|break_plan| &break_plan.spots)
        .try_for_each(|scheduled_spot| pod::validate_spot_duration(scheduled_spot, inventory, limits))?;
    let mut reader = MediaReader::open(recording, limits, DecodeMode::Playback)?;
    let format = reader.audio_format().map(|(sample_rate, channel_count)| {
        let sample_rate = if matches!(sample_rate, 32_000 | 44_100) { sample_rate as usize } else { 48_000 };
        (sample_rate, if matches!(channel_count, 1 | 6) { channel_count.into() } else { 2 })
    });
    let fps = reader.nominal_fps().context("recording has no video stream")?.min(60.0);
    let program_lufs = format.map(|format| measure_program_loudness(recording, plan, limits, format)).transpose()?;
    let target_lufs = program_lufs.flatten().unwrap_or(DEFAULT_LOUDNESS_LUFS);

    let first_frame = decode_first_frame(recording, limits)?;
    let copy_source = if encoding.allows_stream_copy {
        StreamCopySource::scan_packets(recording, limits, &first_frame)?
    } else {
        None
    };
    if let Some(copy_source) = &copy_source {
        // Only GOPs that contain a splice are decoded. The others are stream-copied or dropped.
        let list_splice_times = || breaks.iter().flat_map(|break_plan| [break_plan.start_s, break_plan.end_s]);
        reader.enable_stream_copy(copy_source, |first_s, last_s| {
            list_splice_times().all(|splice_s| is_at_or_after(first_s, splice_s) == is_at_or_after(last_s, splice_s))
        });
    }
    let output_format = OutputFormat::from_frame(&first_frame);
    let mut writer = VideoWriter::create((output_path, encoding), (&output_format, copy_source), fps, format)?;
    let frame_source = pod::PodFrameSource::new(inventory, limits);
    let mut video_splicer =
        VideoSplicer { breaks: &breaks, frame_source, output_format, fps, pod_frame_count: 0, needs_key_frame: false };
    let mut audio_splicer = format.map(|format| AudioSplicer {
        breaks: &breaks,
        inventory,
        limits,
        format,
        target_lufs,
        resampler: AudioResampler::new(format.0, format.1),
        written_sample_count: 0,
        pod_samples: Vec::new(),
    });
    while let Some(item) = reader.read_item()? {
        match (item, &mut audio_splicer) {
            (MediaItem::Frame(frame), _)
                if video_splicer.advance_to_frame(frame.time_s, &mut writer, on_progress)? =>
            {
                let is_key_frame = std::mem::take(&mut video_splicer.needs_key_frame);
                writer.write_frame(&video_splicer.output_format.convert_frame(&frame)?, frame.time_s, is_key_frame)?;
            }
            (MediaItem::Encoded(frame), _)
                if video_splicer.advance_to_frame(frame.time_s, &mut writer, on_progress)? =>
            {
                writer.copy_frame(&frame)?
            }
            (MediaItem::Audio(start_s, audio_frame), Some(audio_splicer)) => {
                let mut chunks = Vec::new();
                audio_splicer.resampler.push_block(start_s, &audio_frame, &mut |chunk| chunks.push(chunk.to_vec()))?;
                chunks.iter_mut().try_for_each(|samples| audio_splicer.write_samples(samples, &mut writer))?;
            }
            _ => {}
        }
    }
    let duration_s = reader.finish()?.duration_s;
    video_splicer.write_pod_frames_until(duration_s, &mut writer)?;
    audio_splicer.map_or(Ok(()), |audio_splicer| audio_splicer.finish(duration_s, &mut writer))?;
    writer.finish()
}

/// Returns the integrated loudness of `recording` outside all breaks of `plan`, or `None` if that audio is silent.
fn measure_program_loudness(
    recording: &Path,
    plan: &ReplacementPlan,
    limits: MediaLimits,
    format: PcmFormat,
) -> Result<Option<f64>> {
    let break_ranges_s = plan.breaks.iter().map(|break_plan| break_plan.start_s..break_plan.end_s);
    let mut meter = LoudnessMeter::new(format, break_ranges_s)?;
    decode_audio(recording, limits, Some(format), &mut |samples| meter.add_samples(samples))?;
    meter.compute_loudness()
}

fn decode_first_frame(recording: &Path, limits: MediaLimits) -> Result<DecodedFrame> {
    let mut reader = MediaReader::open(recording, limits, DecodeMode::Playback)?;
    loop {
        if let MediaItem::Frame(frame) = reader.read_item()?.context("recording has no decodable frame")? {
            return Ok(frame);
        }
    }
}

/// Splices the video stream.
struct VideoSplicer<'a> {
    /// Breaks that have not ended yet.
    breaks: &'a [&'a BreakPlan],
    frame_source: pod::PodFrameSource<'a>,
    output_format: OutputFormat,
    fps: f64,
    /// Number of frames written for the first of `breaks`.
    pod_frame_count: usize,
    /// Whether the recording's next frame follows a break, and so must be a key frame.
    needs_key_frame: bool,
}

impl VideoSplicer<'_> {
    /// Writes the pod frames before `time_s`. Returns whether the recording's frame at `time_s` is outside every break.
    fn advance_to_frame(
        &mut self,
        time_s: f64,
        writer: &mut VideoWriter,
        on_progress: &mut RenderProgressCallback,
    ) -> Result<bool> {
        on_progress(time_s)?;
        self.write_pod_frames_until(time_s, writer)?;
        Ok(self.breaks.first().is_none_or(|next_break| !is_at_or_after(time_s, next_break.start_s)))
    }

    /// Writes the pod frames before `time_s`, at the recording's nominal frame rate.
    fn write_pod_frames_until(&mut self, time_s: f64, writer: &mut VideoWriter) -> Result<()> {
        while let Some(break_plan) = self.breaks.first() {
            let [frame_start_s, frame_midpoint_s] =
                [0.0, 0.5].map(|fraction| break_plan.start_s + (self.pod_frame_count as f64 + fraction) / self.fps);
            if frame_midpoint_s < break_plan.end_s.min(time_s) {
                let (frame, is_first_frame) =
                    self.frame_source.render_frame(break_plan, frame_midpoint_s, &mut self.output_format)?;
                writer.write_frame(&frame, frame_start_s, is_first_frame || self.pod_frame_count == 0)?;
                self.pod_frame_count += 1;
            } else if is_at_or_after(time_s, break_plan.end_s) {
                (self.breaks, self.pod_frame_count, self.needs_key_frame) = (&self.breaks[1..], 0, true);
            } else {
                break;
            }
        }
        Ok(())
    }
}

/// Splices the audio stream.
struct AudioSplicer<'a> {
    breaks: &'a [&'a BreakPlan],
    inventory: &'a Inventory,
    limits: MediaLimits,
    format: PcmFormat,
    target_lufs: f64,
    resampler: AudioResampler,
    /// Number of samples written, over all channels.
    written_sample_count: usize,
    /// Audio of the first of `breaks`, rendered when that break starts.
    pod_samples: Vec<f32>,
}

impl AudioSplicer<'_> {
    fn to_sample_index(&self, time_s: f64) -> usize {
        (time_s * self.format.0 as f64).round() as usize * self.format.1
    }

    /// Writes the recording's next `samples`, replacing those inside a break.
    fn write_samples(&mut self, samples: &mut [f32], writer: &mut VideoWriter) -> Result<()> {
        let (chunk_start, chunk_end) = (self.written_sample_count, self.written_sample_count + samples.len());
        while let Some(break_plan) =
            self.breaks.first().filter(|break_plan| self.to_sample_index(break_plan.start_s) < chunk_end)
        {
            let (break_start, break_end) =
                (self.to_sample_index(break_plan.start_s), self.to_sample_index(break_plan.end_s));
            if self.pod_samples.is_empty() {
                let frame_count = (break_end - break_start) / self.format.1;
                self.pod_samples = pod::render_audio(
                    break_plan,
                    self.inventory,
                    self.limits,
                    self.format,
                    self.target_lufs,
                    frame_count,
                )?;
            }
            let (overlap_start, overlap_end) = (break_start.max(chunk_start), break_end.clamp(chunk_start, chunk_end));
            samples[overlap_start - chunk_start..overlap_end - chunk_start]
                .copy_from_slice(&self.pod_samples[overlap_start - break_start..overlap_end - break_start]);
            if break_end > chunk_end {
                break;
            }
            (self.breaks, self.pod_samples) = (&self.breaks[1..], Vec::new());
        }
        self.written_sample_count = chunk_end;
        writer.write_audio(samples)
    }

    /// Pads the audio with silence to `duration_s`, since a break may extend past the end of the recording's audio.
    fn finish(mut self, duration_s: f64, writer: &mut VideoWriter) -> Result<()> {
        let mut remaining_samples = Vec::new();
        self.resampler.finish(&mut |samples| remaining_samples.extend_from_slice(samples));
        self.write_samples(&mut remaining_samples, writer)?;
        while self.written_sample_count < self.to_sample_index(duration_s) {
            let missing_sample_count = self.to_sample_index(duration_s) - self.written_sample_count;
            self.write_samples(&mut vec![0.0; missing_sample_count.min(self.to_sample_index(1.0))], writer)?;
        }
        Ok(())
    }
}
