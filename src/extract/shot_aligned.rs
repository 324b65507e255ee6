//! Joins time ranges for a consumer whose state resets at every shot, such as keyframe selection.
//!
//! The images before a range's first shot boundary are buffered, and later passed to the previous range's consumer.
//! Each consumer thus receives whole shots, and the rows equal those of a single pass.

use anyhow::Result;

use super::scan::SamplingSpec;
use super::{FrameConsumer, downcast_consumer};
use crate::lake::rows::VideoRows;
use crate::media::RgbImage;

/// Maximum number of buffered images. A shot that continues for longer is split there.
const MAX_LEADING_IMAGES: usize = 64;

/// Wraps a consumer of images whose `finish` appends its rows.
pub struct ShotAlignedConsumer {
    /// The consumers of the earlier ranges that have been joined.
    completed: Vec<Box<dyn FrameConsumer>>,
    current: Box<dyn FrameConsumer>,
    /// Images that belong to the previous range's last shot.
    leading_images: Vec<RgbImage>,
    is_buffering: bool,
}

impl ShotAlignedConsumer {
    pub fn wrap(consumer: Box<dyn FrameConsumer>) -> Box<dyn FrameConsumer> {
        Box::new(Self { completed: Vec::new(), current: consumer, leading_images: Vec::new(), is_buffering: false })
    }
}

impl FrameConsumer for ShotAlignedConsumer {
    fn sampling_spec(&self) -> Option<SamplingSpec> {
        self.current.sampling_spec()
    }

    fn start_continuation(&mut self) {
        self.is_buffering = true;
    }

    fn start_shot(&mut self, start_s: f64) -> Result<()> {
        self.is_buffering = false;
        self.current.start_shot(start_s)
    }

    fn push_image(&mut self, image: RgbImage) -> Result<()> {
        if !self.is_buffering {
            return self.current.push_image(image);
        }
        self.leading_images.push(image);
        self.is_buffering = self.leading_images.len() < MAX_LEADING_IMAGES;
        Ok(())
    }

    fn append_range(&mut self, next: Box<dyn FrameConsumer>) -> Result<()> {
        let next = downcast_consumer::<Self>(next)?;
        next.leading_images.into_iter().try_for_each(|image| self.current.push_image(image))?;
        if !next.is_buffering {
            self.current.flush()?;
            self.completed.push(std::mem::replace(&mut self.current, next.current));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.current.flush()
    }

    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        self.completed.into_iter().chain([self.current]).try_for_each(|consumer| consumer.finish(rows))
    }
}
