//! Runs one command in the decoder process: decodes a whole file, its audio, or the video of one time range.

use std::path::Path;
use std::time::{Duration, Instant};

use super::output::DecodeEvent;
use super::protocol::{DecoderCommand, DecoderReply, PassKind, PassOutput, PassResult};
use super::sampler::FrameSampler;
use crate::decoder::DecoderOptions;
use crate::split::RangePlanner;
use crate::{AudioResampler, DecodeMode, Downmixer, MediaError, MediaItem, MediaReader, Position, SAMPLE_RATE};

/// Interval between progress replies, which show that the decoder has not stalled.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);
/// Ranges up to this duration in seconds are decoded on one thread, which uses the least CPU time. A longer one, and
/// the last one, may be the only work left.
const MAX_SINGLE_THREADED_S: f64 = 600.0;

/// The state of one command.
pub struct DecodePass<'a> {
    command: &'a DecoderCommand,
    send_reply: &'a mut dyn FnMut(DecoderReply),
    /// Samples that do not yet fill a second.
    buffered_samples: Vec<f32>,
    /// Whether NVDEC has been used for any frame.
    pub used_hardware: bool,
}

impl<'a> DecodePass<'a> {
    pub fn new(command: &'a DecoderCommand, send_reply: &'a mut dyn FnMut(DecoderReply)) -> Self {
        Self { command, send_reply, buffered_samples: Vec::new(), used_hardware: false }
    }

    /// Sends all replies but the last.
    pub fn run(&mut self) -> Result<PassResult, MediaError> {
        let DecoderCommand { file, request, kind, gpu_index } = self.command;
        let (path, limits) = (Path::new(file), (&request.limits).into());
        let options = DecoderOptions { gpu_index: *gpu_index, ..DecodeMode::Analysis.into() };
        let reader = match kind {
            PassKind::Whole(policy) => {
                let mut reader = MediaReader::open_with_options(path, limits, options)?;
                match policy {
                    Some(policy) if reader.has_video_longer_than(path, policy.max_unsplit_s)? => {
                        return Ok(PassResult::NeedsSplit);
                    }
                    _ => reader,
                }
            }
            PassKind::Audio(_) => MediaReader::open(path, limits, DecodeMode::AudioOnly)?,
            PassKind::Video(range) => {
                let is_single_threaded = range.times_s.end - range.times_s.start <= MAX_SINGLE_THREADED_S;
                match MediaReader::open_range(path, limits, DecoderOptions { is_single_threaded, ..options }, range)? {
                    Some(reader) => reader,
                    None => return Ok(PassResult::SeekFailed),
                }
            }
        };
        self.decode_items(reader)
    }

    fn decode_items(&mut self, mut reader: MediaReader) -> Result<PassResult, MediaError> {
        let DecoderCommand { request, kind, .. } = self.command;
        let range_s = if let PassKind::Video(range) = kind { range.times_s.clone() } else { 0.0..f64::INFINITY };
        let mut planner = if let PassKind::Audio(policy) = kind { Some(RangePlanner::new(*policy)) } else { None };
        let mut sampler = FrameSampler::new(request, range_s.clone());
        let (mut downmixer, mut resampler) = (Downmixer::default(), AudioResampler::new(SAMPLE_RATE, 1));
        // The positions between which the pass has decoded its own part of the file. The audio pass reports none.
        let (mut start, mut end, mut last_heartbeat) = (Position::default(), Position::default(), Instant::now());
        while !sampler.is_complete()
            && let Some(item) = reader.read_item()?
        {
            self.used_hardware = reader.used_hardware;
            match item {
                _ if reader.has_hardware_error() => return Ok(PassResult::HardwareFailed),
                MediaItem::Frame(frame) if planner.is_none() => {
                    sampler.push_frame(frame, &mut |event| self.send_event(event))?
                }
                MediaItem::Audio(start_s, block) if request.needs_audio => {
                    resampler
                        .push_block(start_s, &downmixer.mix_to_mono(&block), &mut |samples| self.send_audio(samples))?;
                }
                _ => {}
            }
            match (&mut planner, reader.position()) {
                (Some(planner), _) => {
                    let entry = reader.take_entry_point().zip(reader.origin);
                    let range = entry.and_then(|(entry_point, origin)| planner.push_entry_point(entry_point, origin));
                    range.into_iter().for_each(|range| (self.send_reply)(DecoderReply::Range(range)));
                }
                (None, position) if position.seconds < range_s.start => (start, end) = (position, position),
                (None, position) if position.seconds < range_s.end => end = position,
                _ => {}
            }
            if last_heartbeat.elapsed() > HEARTBEAT_INTERVAL {
                self.send_progress(start, end);
                last_heartbeat = Instant::now();
            }
        }
        reader.record_skipped_frames();
        if reader.has_hardware_error() {
            return Ok(PassResult::HardwareFailed);
        }
        planner.into_iter().for_each(|planner| (self.send_reply)(DecoderReply::Range(planner.finish(reader.origin))));
        resampler.finish(&mut |samples| self.send_audio(samples));
        let remaining_samples = std::mem::take(&mut self.buffered_samples);
        if !remaining_samples.is_empty() {
            self.send_event(DecodeEvent::Audio(remaining_samples));
        }
        self.send_progress(start, end);
        let mut totals = reader.into_totals();
        let sampled = sampler.finish(totals.duration_s(), &mut |event| self.send_event(event))?;
        totals.video.frame_count = sampled.frame_count;
        Ok(PassResult::Complete(Box::new(PassOutput { totals, sampled })))
    }

    fn send_event(&mut self, event: DecodeEvent) {
        (self.send_reply)(DecoderReply::Event(event));
    }

    fn send_progress(&mut self, start: Position, end: Position) {
        let progress = Position { seconds: end.seconds - start.seconds, share: end.share - start.share };
        (self.send_reply)(DecoderReply::Progress(progress));
    }

    /// Buffers `samples`, and sends each complete second.
    fn send_audio(&mut self, samples: &[f32]) {
        self.buffered_samples.extend_from_slice(samples);
        while self.buffered_samples.len() >= SAMPLE_RATE {
            let second = self.buffered_samples.drain(..SAMPLE_RATE).collect();
            self.send_event(DecodeEvent::Audio(second));
        }
    }
}
