//! The receiver of a file's events, for files that may be decoded in several passes.

use anyhow::Result;

use super::output::DecodeEvent;

/// Receives the events of one pass. The sinks of a split file run on separate threads, and are then joined into one.
///
/// A sink is dropped if its pass is repeated, so it must have no effect other than its own state.
pub trait EventSink: Send + Sized {
    /// Announces, before any event, that this sink will be passed to [`Self::append_range`].
    fn start_continuation(&mut self);

    /// Receives the next event.
    fn push_event(&mut self, event: DecodeEvent) -> Result<()>;

    /// Signals the end of a time range. The sink should release its buffers, because it may wait for earlier ranges.
    fn end_range(&mut self) -> Result<()>;

    /// Joins the sink of the following time range.
    fn append_range(&mut self, next: Self) -> Result<()>;

    /// Joins the sink that has received all audio of the file, and nothing else.
    fn attach_audio(&mut self, audio: Self);
}
