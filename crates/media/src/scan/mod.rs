//! Decodes a video in child processes, detects its shots, and delivers the images and audio that stages request.
//!
//! [`DecoderPool`] is the parent's side and [`serve_commands`] the child's. The output depends only on the file and the
//! request, and the images of one [`SamplingSpec`] do not depend on the other specs.

mod child;
mod failure;
mod output;
mod parallel;
mod pass;
mod pool;
mod process;
mod program;
mod protocol;
mod request;
mod sampler;
mod seam;
mod session;
mod settings;
mod shots;
mod sink;
mod slots;
mod watchdog;

pub use child::serve_commands;
pub use failure::Failure;
pub use output::{DecodeEvent, DecodeSummary, DetectedShot};
pub use pool::DecoderPool;
pub use program::{find_decoder_program, set_decoder_program};
pub use protocol::VERSION;
pub use request::{DOWNSAMPLED_SIZE, DecodeRequest, SamplingSpec};
pub use settings::{LimitSettings, ShotSettings};
pub use shots::Transition;

pub use sink::EventSink;

pub use crate::Position;
pub use crate::split::SplitPolicy;
