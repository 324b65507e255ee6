//! The decoder processes of one job process, and the entry points for decoding a file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use anyhow::anyhow;

use super::failure::Failure;
use super::output::{DecodeEvent, DecodeSummary};
use super::parallel::{SplitError, decode_ranges};
use super::program::{DecoderProgram, find_decoder_program};
use super::protocol::{DecoderReply, PassKind, PassOutput, PassResult};
use super::request::DecodeRequest;
use super::session::{DecodeSession, SinkFactory};
use super::sink::EventSink;
use super::slots::SlotSemaphore;
use super::watchdog::Watchdog;
use crate::Position;
use crate::split::SplitPolicy;

/// A bounded number of long-lived decoder processes, started on demand. By default there is one per core, plus one.
pub struct DecoderPool {
    program: DecoderProgram,
    slots: SlotSemaphore,
    progress_by_file: Mutex<HashMap<PathBuf, Arc<Mutex<Position>>>>,
}

impl Default for DecoderPool {
    fn default() -> Self {
        Self::new(DecoderProgram::open(find_decoder_program()))
    }
}

impl DecoderPool {
    fn new(program: DecoderProgram) -> Self {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        Self { program, slots: SlotSemaphore::new(core_count + 1, &[]), progress_by_file: Mutex::default() }
    }

    /// Creates a pool that runs the decoder executable at `path`.
    pub fn with_program(path: impl Into<PathBuf>) -> Self {
        Self::new(DecoderProgram::open(Ok(path.into())))
    }

    /// Allows `cpu_process_count` processes, plus one for each CUDA device ordinal in `gpu_indices`. Those use NVDEC
    /// for suitable streams, and the CPU for others. The total must be at least 1.
    pub fn with_capacity(self, cpu_process_count: usize, gpu_indices: &[usize]) -> Self {
        Self { slots: SlotSemaphore::new(cpu_process_count, gpu_indices), ..self }
    }

    /// Decodes `file` in a single pass on the CPU. An error from `on_event` ends it as [`Failure::Fatal`].
    pub fn decode_file(
        &self,
        file: &Path,
        request: &DecodeRequest,
        stop_flag: &AtomicBool,
        on_event: &mut dyn FnMut(DecodeEvent) -> anyhow::Result<()>,
    ) -> Result<DecodeSummary, Failure> {
        self.run_session(file, request, stop_flag, |session| {
            let mut guard = session.acquire_slot(false)?;
            let result = session.run_pass(&mut guard.slot, PassKind::Whole(None), None, &mut |reply| match reply {
                DecoderReply::Event(event) => on_event(event),
                _ => Ok(()),
            });
            session.summarize(expect_complete(result?)?)
        })
    }

    /// Decodes `file` into sinks from `create_sink`, and returns them joined into one. It uses NVDEC if the pool has a
    /// GPU, and decodes time ranges in parallel if `split_policy` applies to the file.
    pub fn decode_into_sink<S: EventSink>(
        &self,
        file: &Path,
        request: &DecodeRequest,
        split_policy: Option<SplitPolicy>,
        stop_flag: &AtomicBool,
        create_sink: &SinkFactory<S>,
    ) -> Result<(DecodeSummary, S), Failure> {
        self.run_session(file, request, stop_flag, |session| {
            let decode_whole =
                |policy| session.run_with_fallback(session.acquire_slot(true)?, &PassKind::Whole(policy), create_sink);
            let (result, sink) = match (decode_whole(split_policy)?, split_policy) {
                ((PassResult::NeedsSplit, _), Some(policy)) => match decode_ranges(session, policy, create_sink) {
                    Ok(joined) => return Ok((session.summarize(joined.output)?, joined.sink)),
                    Err(SplitError::Failed(failure)) => return Err(failure),
                    Err(error @ SplitError::InvalidSeam(_)) => {
                        tracing::info!("{}: {error}; decoding it in a single pass", file.display());
                        *session.progress.lock().unwrap() = Position::default();
                        decode_whole(None)?
                    }
                },
                (whole, _) => whole,
            };
            Ok((session.summarize(expect_complete(result)?)?, sink))
        })
    }

    /// How much of `file` has been decoded, over all its time ranges; `None` unless it is being decoded.
    pub fn position(&self, file: &Path) -> Option<Position> {
        let progress = *self.progress_by_file.lock().unwrap().get(file)?.lock().unwrap();
        (progress.seconds > 0.0).then_some(Position { share: progress.share.clamp(0.0, 1.0), ..progress })
    }

    fn run_session<T>(
        &self,
        file: &Path,
        request: &DecodeRequest,
        stop_flag: &AtomicBool,
        decode: impl FnOnce(&DecodeSession) -> T,
    ) -> T {
        let progress = Arc::default();
        self.progress_by_file.lock().unwrap().insert(file.into(), Arc::clone(&progress));
        let (program, slots, watchdog) = (&self.program, &self.slots, Watchdog::new(&request.limits, stop_flag));
        let result = decode(&DecodeSession {
            program,
            slots,
            file,
            request,
            watchdog,
            progress: &progress,
            cpu_time: Mutex::default(),
        });
        self.progress_by_file.lock().unwrap().remove(file);
        result
    }
}

fn expect_complete(result: PassResult) -> anyhow::Result<PassOutput> {
    match result {
        PassResult::Complete(output) => Ok(*output),
        _ => Err(anyhow!("the decoder did not complete a single CPU pass")),
    }
}
