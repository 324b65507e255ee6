//! The interface through which a stage receives decoded frames and audio.

use std::any::{Any, type_name};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::ComputePool;
use super::scan::SamplingSpec;
use crate::job::Job;
use crate::lake::rows::VideoRows;
use crate::media::RgbImage;
use crate::models::device::Devices;

/// State that all stages of a process share.
#[derive(Clone)]
pub struct ExtractionContext {
    /// The job's settings.
    pub job: Arc<Job>,
    /// The thread pool for model inference.
    pub pool: Arc<ComputePool>,
    /// The devices that models run on.
    pub devices: Devices,
}

/// One stage's state for one video. Calls arrive in time order on one thread, so inference belongs on the pool.
///
/// A long video has one consumer per time range, which are joined with [`FrameConsumer::append_range`]. Audio is never
/// split, so a consumer of both images and audio prevents splitting.
///
/// An error is a model or device failure: it stops the job and is never attributed to the video.
pub trait FrameConsumer: Any + Send {
    /// The frames that the stage needs.
    fn sampling_spec(&self) -> Option<SamplingSpec> {
        None
    }

    /// Whether the stage needs audio.
    fn needs_audio(&self) -> bool {
        false
    }

    /// Starts a shot. Subsequent images belong to it.
    fn start_shot(&mut self, _start_s: f64) -> Result<()> {
        Ok(())
    }

    /// Receives the next image of [`FrameConsumer::sampling_spec`].
    fn push_image(&mut self, _image: RgbImage) -> Result<()> {
        Ok(())
    }

    /// Receives the next mono samples at [`crate::media::SAMPLE_RATE`]. They are gapless from time zero.
    fn push_audio(&mut self, _samples: &[f32]) -> Result<()> {
        Ok(())
    }

    /// Announces, before any image, that this consumer's time range continues an earlier one.
    fn start_continuation(&mut self) {}

    /// Signals the end of a time range. The consumer should release its buffers, as it may wait for earlier ranges.
    fn end_range(&mut self) -> Result<()> {
        Ok(())
    }

    /// Joins `next`, the same stage's consumer of the following time range. Required for consumers of images.
    fn append_range(&mut self, _next: Box<dyn FrameConsumer>) -> Result<()> {
        bail!("{} cannot join time ranges", type_name::<Self>())
    }

    /// Signals the end of the video. Work submitted here overlaps with that of the other stages.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Adds the stage's rows to its cleared tables. `rows.video` and `rows.shots` are already filled.
    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()>;
}

/// Recovers the concrete type of the argument of [`FrameConsumer::append_range`].
pub fn downcast_consumer<T: FrameConsumer>(consumer: Box<dyn FrameConsumer>) -> Result<Box<T>> {
    (consumer as Box<dyn Any>)
        .downcast()
        .map_err(|_| anyhow!("the next range's consumer is not a {}", type_name::<T>()))
}
