//! Renders the video and audio of a replaced break: each spot at its planned time, with black and silence in between.

use anyhow::{Context, Result, ensure};

use super::audio::{PcmFormat, decode_spot_audio};
use super::inventory::Inventory;
use super::loudness::normalize_loudness;
use super::planning::{BreakPlan, ScheduledSpot};
use crate::corpus::LocalFile;
use crate::media::{DecodeMode, DecodedFrame, MediaItem, MediaLimits, MediaReader, OutputFormat, OutputFrame};

/// Maximum difference between a spot's actual duration and its duration in the inventory, in seconds.
const MAX_DURATION_ERROR_S: f64 = 0.5;

/// Returns `frame_count` interleaved audio frames for the break, with each spot normalized to `target_lufs`.
pub fn render_audio(
    plan: &BreakPlan,
    inventory: &Inventory,
    limits: MediaLimits,
    format @ (sample_rate, channel_count): PcmFormat,
    target_lufs: f64,
    frame_count: usize,
) -> Result<Vec<f32>> {
    let mut pod_samples = vec![0.0; frame_count * channel_count];
    let to_sample_index = |time_s: f64| {
        (((time_s - plan.start_s) * sample_rate as f64).round() as usize).min(frame_count) * channel_count
    };
    for scheduled_spot in &plan.spots {
        let slot = &mut pod_samples[to_sample_index(scheduled_spot.start_s)..to_sample_index(scheduled_spot.end_s)];
        let mut spot_samples = Vec::with_capacity(slot.len());
        let mut append_samples =
            |samples: &[f32]| spot_samples.extend(samples.iter().take(slot.len() - spot_samples.len()));
        decode_spot_audio(
            &inventory.spots[scheduled_spot.inventory_index].source,
            limits,
            Some(format),
            &mut append_samples,
        )
        .with_context(|| format_spot_context(scheduled_spot))?;
        normalize_loudness(&mut spot_samples, format, target_lufs)?;
        slot[..spot_samples.len()].copy_from_slice(&spot_samples);
    }
    Ok(pod_samples)
}

/// Verifies a spot's duration before output is written. Planning does not open a file whose duration is in the
/// inventory.
pub fn validate_spot_duration(
    scheduled_spot: &ScheduledSpot,
    inventory: &Inventory,
    limits: MediaLimits,
) -> Result<()> {
    let duration_s =
        decode_spot_audio(&inventory.spots[scheduled_spot.inventory_index].source, limits, None, &mut |_| {})
            .with_context(|| format_spot_context(scheduled_spot))?;
    let expected_s = scheduled_spot.end_s - scheduled_spot.start_s;
    ensure!(
        (duration_s - expected_s).abs() <= MAX_DURATION_ERROR_S,
        "{} has a duration of {duration_s:.2} s, expected {expected_s:.2} s",
        format_spot_context(scheduled_spot)
    );
    Ok(())
}

fn format_spot_context(scheduled_spot: &ScheduledSpot) -> String {
    format!("spot `{}`", scheduled_spot.spot_id)
}

/// Decodes the video frames of a break's spots.
pub struct PodFrameSource<'a> {
    inventory: &'a Inventory,
    limits: MediaLimits,
    active_spot: Option<(&'a ScheduledSpot, SpotDecoder)>,
}

struct SpotDecoder {
    reader: MediaReader,
    _file: LocalFile,
    current_frame: Option<OutputFrame>,
    next_frame: Option<DecodedFrame>,
}

impl<'a> PodFrameSource<'a> {
    pub fn new(inventory: &'a Inventory, limits: MediaLimits) -> Self {
        Self { inventory, limits, active_spot: None }
    }

    /// Returns the frame of `plan` at `time_s`, and whether it is a spot's first frame. `time_s` must not decrease.
    pub fn render_frame(
        &mut self,
        plan: &'a BreakPlan,
        time_s: f64,
        output_format: &mut OutputFormat,
    ) -> Result<(OutputFrame, bool)> {
        let Some(scheduled_spot) =
            plan.spots.iter().find(|scheduled_spot| (scheduled_spot.start_s..scheduled_spot.end_s).contains(&time_s))
        else {
            return Ok((output_format.create_black_frame(), false));
        };
        let active_spot = self.active_spot.take().filter(|(active, _)| std::ptr::eq(*active, scheduled_spot));
        let is_first_frame = active_spot.is_none();
        let mut decoder = active_spot
            .map_or_else(|| self.open_spot(scheduled_spot), |(_, decoder)| Ok(decoder))
            .with_context(|| format_spot_context(scheduled_spot))?;
        let frame = decoder
            .render_frame(time_s - scheduled_spot.start_s, output_format)
            .with_context(|| format_spot_context(scheduled_spot))?;
        self.active_spot = Some((scheduled_spot, decoder));
        Ok((frame, is_first_frame))
    }

    fn open_spot(&self, scheduled_spot: &ScheduledSpot) -> Result<SpotDecoder> {
        let file =
            self.inventory.spots[scheduled_spot.inventory_index].source.fetch_local_file(&std::env::temp_dir())?;
        let reader = MediaReader::open(file.path(), self.limits, DecodeMode::Playback)?;
        let mut decoder = SpotDecoder { reader, _file: file, current_frame: None, next_frame: None };
        decoder.take_next_frame()?;
        Ok(decoder)
    }
}

impl SpotDecoder {
    /// Returns the frame displayed `offset_s` seconds into the spot.
    fn render_frame(&mut self, offset_s: f64, output_format: &mut OutputFormat) -> Result<OutputFrame> {
        let mut latest_frame = None;
        while self.next_frame.as_ref().is_some_and(|next| next.time_s <= offset_s) {
            latest_frame = self.take_next_frame()?;
        }
        if let Some(frame) = latest_frame {
            self.current_frame = Some(output_format.convert_frame(&frame)?);
        }
        Ok(self.current_frame.clone().unwrap_or_else(|| output_format.create_black_frame()))
    }

    /// Returns the buffered frame and decodes the next one into the buffer.
    fn take_next_frame(&mut self) -> Result<Option<DecodedFrame>> {
        loop {
            match self.reader.read_item()? {
                Some(MediaItem::Frame(frame)) => return Ok(self.next_frame.replace(frame)),
                Some(_) => {}
                None => return Ok(self.next_frame.take()),
            }
        }
    }
}
