//! Decodes a long file as several time ranges at once.
//!
//! One pass decodes all audio, so that it has no seams, and plans the ranges as it reads the video packets. Each range
//! gets a thread and a sink as soon as a decoder slot is free. Ranges are joined in time order, so the result does not
//! depend on the number of slots or on timing.

use std::panic::resume_unwind;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{OnceLock, mpsc};
use std::thread;

use super::failure::Failure;
use super::protocol::{DecoderReply, PassKind, PassOutput, PassResult};
use super::seam;
use super::session::{DecodeSession, SinkFactory};
use super::shots::MIN_SHOT_S;
use super::sink::EventSink;
use super::slots::SlotGuard;
use crate::split::{SplitPolicy, TimeRange};

/// Maximum number of ranges that are started but not yet joined. It bounds memory if one range is slow.
const MAX_UNJOINED_RANGES: usize = 256;

/// The reason why a split decode ended early.
#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    /// The file must be decoded in a single pass.
    #[error("the video cannot be split at {0:.1} s")]
    InvalidSeam(f64),
    #[error(transparent)]
    Failed(#[from] Failure),
}

/// The output and the sink of one pass, or of several consecutive ranges.
pub struct DecodedPart<S> {
    start_s: f64,
    pub output: PassOutput,
    pub sink: S,
}

impl<S: EventSink> DecodedPart<S> {
    fn new(start_s: f64, result: PassResult, sink: S) -> Result<Self, SplitError> {
        match result {
            PassResult::Complete(output) => Ok(Self { start_s, output: *output, sink }),
            _ => Err(SplitError::InvalidSeam(start_s)),
        }
    }

    fn append_range(&mut self, next: Self) -> Result<(), SplitError> {
        let (sampled, next_sampled) = (&mut self.output.sampled, next.output.sampled);
        if !seam::is_consistent(sampled.end_frame.as_ref(), next_sampled.start_frame.as_ref()) {
            return Err(SplitError::InvalidSeam(next.start_s));
        }
        // Both ranges may have detected one gradual transition, each on its own side of the seam.
        let min_start_s = sampled.boundaries.last().map_or(0.0, |(start_s, _)| start_s + MIN_SHOT_S);
        sampled.boundaries.extend(next_sampled.boundaries.into_iter().filter(|(start_s, _)| *start_s >= min_start_s));
        sampled.end_frame = next_sampled.end_frame;
        self.output.totals.video.append(next.output.totals.video);
        Ok(self.sink.append_range(next.sink).map_err(Failure::Fatal)?)
    }
}

/// Decodes the session's file as time ranges, and returns the joined output.
pub fn decode_ranges<S: EventSink>(
    session: &DecodeSession,
    policy: SplitPolicy,
    create_sink: &SinkFactory<S>,
) -> Result<DecodedPart<S>, SplitError> {
    let first_error = OnceLock::new();
    // The error is stored before the other passes are cancelled, so their `Failure::Stopped` never replaces it.
    let abort = &|error: SplitError| {
        first_error.get_or_init(|| error);
        session.watchdog.is_aborted.store(true, Relaxed);
    };
    let parts = thread::scope(|scope| {
        let (range_sender, ranges) = mpsc::channel();
        let (thread_sender, range_threads) = mpsc::sync_channel(MAX_UNJOINED_RANGES);
        let audio_thread = scope.spawn(move || decode_audio(session, policy, create_sink, range_sender).map_err(abort));
        scope.spawn(move || {
            ranges.into_iter().try_for_each(|range| {
                let slot = session.acquire_slot(true).map_err(|failure| abort(failure.into()))?;
                let thread = scope.spawn(move || decode_range(session, slot, range, create_sink).map_err(abort));
                thread_sender.send(thread).map_err(drop)
            })
        });
        let mut parts =
            range_threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        let mut video = parts.next()?.ok()?;
        parts.try_for_each(|next| video.append_range(next?).map_err(abort)).ok()?;
        Some((video, audio_thread.join().unwrap_or_else(|panic| resume_unwind(panic)).ok()?))
    });
    session.watchdog.is_aborted.store(false, Relaxed);
    match (first_error.into_inner(), parts) {
        (None, Some((mut video, audio))) => {
            // Only the audio pass has read the whole container.
            video.output.totals.video = std::mem::replace(&mut video.output.totals, audio.output.totals).video;
            video.sink.attach_audio(audio.sink);
            Ok(video)
        }
        (error, _) => Err(error.expect("each pass that fails calls `abort`")),
    }
}

fn decode_audio<S: EventSink>(
    session: &DecodeSession,
    policy: SplitPolicy,
    create_sink: &SinkFactory<S>,
    range_sender: mpsc::Sender<TimeRange>,
) -> Result<DecodedPart<S>, SplitError> {
    let (mut guard, mut sink) = (session.acquire_slot(false)?, create_sink().map_err(Failure::Fatal)?);
    let result = session.run_pass(&mut guard.slot, PassKind::Audio(policy), None, &mut |reply| {
        match reply {
            DecoderReply::Event(event) => sink.push_event(event)?,
            // The receiver is only dropped after an abort, which also cancels this pass.
            DecoderReply::Range(range) => drop(range_sender.send(range)),
            _ => {}
        }
        Ok(())
    });
    DecodedPart::new(0.0, result?, sink)
}

fn decode_range<S: EventSink>(
    session: &DecodeSession,
    slot: SlotGuard,
    range: TimeRange,
    create_sink: &SinkFactory<S>,
) -> Result<DecodedPart<S>, SplitError> {
    let start_s = range.times_s.start;
    let create_range_sink = || {
        let mut sink = create_sink()?;
        if start_s > 0.0 {
            sink.start_continuation();
        }
        Ok(sink)
    };
    // The slot is released before the sink waits for its last model results.
    let (result, mut sink) = session.run_with_fallback(slot, &PassKind::Video(range), &create_range_sink)?;
    sink.end_range().map_err(Failure::Fatal)?;
    DecodedPart::new(start_s, result, sink)
}
