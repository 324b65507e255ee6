//! Runs the passes over one file, and accumulates their progress and CPU time.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::failure::Failure;
use super::output::{DecodeSummary, DetectedShot};
use super::process::DecoderProcess;
use super::program::DecoderProgram;
use super::protocol::{DecoderCommand, DecoderReply, PassKind, PassOutput, PassResult, PassStatistics};
use super::request::DecodeRequest;
use super::sink::EventSink;
use super::slots::{DecoderSlot, SlotGuard, SlotSemaphore};
use super::watchdog::Watchdog;
use crate::{Position, ReadSummary};

/// Creates the sink of one pass.
pub type SinkFactory<'a, S> = dyn Fn() -> anyhow::Result<S> + Sync + 'a;

/// The decoding of one file.
pub struct DecodeSession<'a> {
    pub program: &'a DecoderProgram,
    pub slots: &'a SlotSemaphore,
    pub file: &'a Path,
    pub request: &'a DecodeRequest,
    pub watchdog: Watchdog<'a>,
    /// The sum of the progress of all passes.
    pub progress: &'a Mutex<Position>,
    pub cpu_time: Mutex<Duration>,
}

impl<'a> DecodeSession<'a> {
    pub fn acquire_slot(&self, prefers_gpu: bool) -> Result<SlotGuard<'a>, Failure> {
        self.slots.acquire(prefers_gpu, &self.watchdog)
    }

    /// Runs one pass on the slot's GPU, if it has one. If that fails, repeats it on the CPU with a new sink.
    pub fn run_with_fallback<S: EventSink>(
        &self,
        mut guard: SlotGuard,
        kind: &PassKind,
        create_sink: &SinkFactory<S>,
    ) -> Result<(PassResult, S), Failure> {
        let run_attempt = |slot: &mut DecoderSlot, gpu_index| {
            let mut sink = create_sink()?;
            let result = self.run_pass(slot, kind.clone(), gpu_index, &mut |reply| match reply {
                DecoderReply::Event(event) => sink.push_event(event),
                _ => Ok(()),
            });
            Ok((result?, sink))
        };
        let (gpu_index, slot) = (guard.slot.gpu_index, &mut guard.slot);
        match run_attempt(slot, gpu_index) {
            Ok((PassResult::HardwareFailed, _)) => run_attempt(slot, None),
            Err(Failure::Crashed(cause)) if gpu_index.is_some() => {
                let output = run_attempt(slot, None)?;
                // The file is decodable, so the driver is the likely cause.
                tracing::warn!("{}: {cause}; this decoder continues without hardware decoding", self.file.display());
                slot.gpu_index = None;
                Ok(output)
            }
            result => result,
        }
    }

    /// Runs one pass in the slot's process. `on_reply` receives its events and time ranges.
    pub fn run_pass(
        &self,
        slot: &mut DecoderSlot,
        kind: PassKind,
        gpu_index: Option<usize>,
        on_reply: &mut dyn FnMut(DecoderReply) -> anyhow::Result<()>,
    ) -> Result<PassResult, Failure> {
        let file = std::path::absolute(self.file).map_err(|error| Failure::Storage(error.to_string()))?.into();
        let command = DecoderCommand { file, request: self.request.clone(), kind, gpu_index };
        let idle_process = slot.process.take().and_then(|mut process| process.is_running().then_some(process));
        let mut process = idle_process.map_or_else(|| DecoderProcess::spawn(self.program), Ok)?;
        let (start, mut reported) = (Instant::now(), Position::default());
        let result = process.run_command(&command, &self.watchdog, &mut |reply| match reply {
            DecoderReply::Progress(position) => {
                self.replace_progress(std::mem::replace(&mut reported, position), position);
                Ok(())
            }
            reply => on_reply(reply),
        });
        if !matches!(result, Ok((Ok(PassResult::Complete(_)), _))) {
            self.replace_progress(reported, Position::default());
        }
        // A process that has not finished its command is dropped here, which kills it.
        let (result, statistics) = result?;
        slot.process = Some(process);
        *self.cpu_time.lock().unwrap() += statistics.cpu_time;
        let result = result?;
        self.log_pass(&command.kind, &result, &statistics, start.elapsed());
        Ok(result)
    }

    /// Combines the output of the whole file with the CPU time of all passes.
    pub fn summarize(&self, PassOutput { totals, sampled }: PassOutput) -> Result<DecodeSummary, Failure> {
        let ReadSummary { duration_s, fps, has_audio, corruption } = totals.summarize()?;
        let end_times_s = sampled.boundaries.iter().skip(1).map(|(start_s, _)| *start_s).chain([duration_s]);
        let boundaries = sampled.boundaries.iter().zip(end_times_s);
        let shots =
            boundaries.map(|(&(start_s, transition), end_s)| DetectedShot { start_s, end_s, transition }).collect();
        let (width, height) = sampled.display_size.map_or((0, 0), |(width, height)| (width as i32, height as i32));
        let cpu_time = *self.cpu_time.lock().unwrap();
        Ok(DecodeSummary { duration_s, width, height, fps, has_audio, shots, corruption, cpu_time })
    }

    /// Replaces one pass's contribution to the progress.
    fn replace_progress(&self, old: Position, new: Position) {
        let mut progress = self.progress.lock().unwrap();
        progress.seconds += new.seconds - old.seconds;
        progress.share += new.share - old.share;
    }

    fn log_pass(&self, kind: &PassKind, result: &PassResult, statistics: &PassStatistics, wall_time: Duration) {
        let message = match result {
            PassResult::Complete(_) => "decoded",
            PassResult::NeedsSplit => "splitting into time ranges",
            PassResult::SeekFailed => "seek failed",
            PassResult::HardwareFailed => "hardware decoding failed; repeating on the CPU",
        };
        let part = match kind {
            PassKind::Whole(_) => "whole".into(),
            PassKind::Audio(_) => "audio".into(),
            PassKind::Video(range) => format!("{:.1?}", range.times_s),
        };
        tracing::debug!(
            file = %self.file.display(),
            %part,
            decoder = %if statistics.used_hardware { "nvdec" } else { "cpu" },
            wall_s = wall_time.as_secs_f32(),
            cpu_s = statistics.cpu_time.as_secs_f32(),
            cuda_error = statistics.device_error,
            "{message}"
        );
    }
}
