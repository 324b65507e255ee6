//! The messages between a job and its decoder process, encoded with bincode on the child's standard input and output.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::output::DecodeEvent;
use super::request::DecodeRequest;
use super::sampler::SampledRange;
use crate::split::{SplitPolicy, TimeRange};
use crate::totals::ReadTotals;
use crate::{MediaError, Position};

/// Incremented whenever a change to decoding or shot detection changes rows. Part of the stage fingerprints.
pub const VERSION: u32 = 1;
/// Incremented whenever the encoding of a message changes.
const PROTOCOL_VERSION: u32 = 2;

/// Returns the first bytes that a decoder process writes. The parent accepts only its own versions.
pub fn format_handshake() -> String {
    format!("adscope {} decoder {VERSION} protocol {PROTOCOL_VERSION}\n", env!("CARGO_PKG_VERSION"))
}

/// The part of a file that one command decodes.
#[derive(Clone, Serialize, Deserialize)]
pub enum PassKind {
    /// The video and the audio. With a policy, a file that should be split yields [`PassResult::NeedsSplit`].
    Whole(Option<SplitPolicy>),
    /// The audio. The pass also reads the video packets, and sends a [`DecoderReply::Range`] for each time range.
    Audio(SplitPolicy),
    /// The video of one time range.
    Video(TimeRange),
}

/// Tells the decoder process to run one pass.
#[derive(Serialize, Deserialize)]
pub struct DecoderCommand {
    pub file: OsString,
    pub request: DecodeRequest,
    pub kind: PassKind,
    /// The CUDA device for hardware decoding. A process is only ever given one.
    pub gpu_index: Option<usize>,
}

/// A message from the decoder process.
#[derive(Serialize, Deserialize)]
pub enum DecoderReply {
    Event(DecodeEvent),
    /// The next time range of the file.
    Range(TimeRange),
    /// A heartbeat, with the amount of the file that this pass has decoded.
    Progress(Position),
    /// The last reply to a command.
    Done(Result<PassResult, MediaError>, PassStatistics),
}

/// How a pass ended.
#[derive(Serialize, Deserialize)]
pub enum PassResult {
    Complete(Box<PassOutput>),
    /// The file is longer than [`SplitPolicy::max_unsplit_s`]. No event was sent.
    NeedsSplit,
    /// The range's entry point was not found.
    SeekFailed,
    /// An error occurred during hardware decoding. The events must be discarded and the pass repeated on the CPU.
    HardwareFailed,
}

/// The result of a complete pass.
#[derive(Serialize, Deserialize)]
pub struct PassOutput {
    pub totals: ReadTotals,
    pub sampled: SampledRange,
}

/// The resources that a pass used.
#[derive(Default, Serialize, Deserialize)]
pub struct PassStatistics {
    pub cpu_time: Duration,
    pub used_hardware: bool,
    /// Why the process has no CUDA device, if it tried to create one.
    pub device_error: Option<String>,
}
