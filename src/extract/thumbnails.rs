//! A small JPEG of each shot. A long recording keeps at most [`MAX_THUMBNAIL_COUNT`], at a uniform stride.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;

use super::scan::SamplingSpec;
use super::{ExtractionContext, FrameConsumer, downcast_consumer};
use crate::job::Job;
use crate::lake::rows::{Thumbnail, VideoRows};
use crate::media::{RgbImage, TargetSize};

/// Maximum number of thumbnails per video (about 4 MB).
const MAX_THUMBNAIL_COUNT: usize = 1024;
const JPEG_QUALITY: u8 = 65;

/// The stage's state that all videos share.
pub struct ThumbnailStage {
    max_side: usize,
}

impl ThumbnailStage {
    /// Reads the stage's settings, once per process.
    pub fn load(context: &ExtractionContext) -> Result<Self> {
        Ok(Self { max_side: context.job.thumbnails.size.get().into() })
    }

    /// Returns the version and settings that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        Ok(format!("thumbnails 1 size {}", job.thumbnails.size))
    }

    /// Creates the consumers for one video.
    pub fn create_consumers(&self) -> Vec<Box<dyn FrameConsumer>> {
        vec![Box::new(ThumbnailCollector {
            max_side: self.max_side,
            image_count: 0,
            stride: 1,
            is_continuation: false,
            thumbnails: Vec::new(),
        })]
    }
}

/// Keeps every `stride`-th image.
struct ThumbnailCollector {
    max_side: usize,
    image_count: usize,
    stride: usize,
    /// A later time range keeps every image, because the stride depends on the ranges before it.
    is_continuation: bool,
    thumbnails: Vec<Thumbnail>,
}

impl ThumbnailCollector {
    /// Counts the next image, and returns whether to keep it. Doubles the stride when the limit is reached.
    fn select_next(&mut self) -> bool {
        if self.image_count == MAX_THUMBNAIL_COUNT * self.stride && !self.is_continuation {
            self.thumbnails = std::mem::take(&mut self.thumbnails).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        self.image_count += 1;
        (self.image_count - 1).is_multiple_of(self.stride)
    }
}

impl FrameConsumer for ThumbnailCollector {
    fn sampling_spec(&self) -> Option<SamplingSpec> {
        Some(SamplingSpec { frames_per_s: 0.0, every_shot: true, size: TargetSize::MaxSide(self.max_side) })
    }

    fn push_image(&mut self, image: RgbImage) -> Result<()> {
        if self.select_next() {
            let (mut jpeg, width, height) = (Vec::new(), image.width as u32, image.height as u32);
            let mut encoder = JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY);
            encoder.encode(&image.rgb, width, height, ExtendedColorType::Rgb8)?;
            self.thumbnails.push(Thumbnail { time_s: image.time_s, jpeg: BASE64_STANDARD.encode(jpeg) });
        }
        Ok(())
    }

    fn start_continuation(&mut self) {
        self.is_continuation = true;
    }

    fn append_range(&mut self, next: Box<dyn FrameConsumer>) -> Result<()> {
        for thumbnail in downcast_consumer::<Self>(next)?.thumbnails {
            if self.select_next() {
                self.thumbnails.push(thumbnail);
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        rows.thumbnails.extend(self.thumbnails);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Collects one image per shot, in time ranges of 700 shots.
    fn collect_thumbnails(shot_count: usize) -> Vec<Thumbnail> {
        let collect_range = |first_shot: usize| {
            let mut collector = ThumbnailStage { max_side: 8 }.create_consumers().remove(0);
            if first_shot > 0 {
                collector.start_continuation();
            }
            for shot in first_shot..shot_count.min(first_shot + 700) {
                let image = RgbImage { time_s: shot as f64, width: 8, height: 4, rgb: [200, 30, 30].repeat(32) };
                collector.push_image(image).unwrap();
            }
            collector
        };
        let (mut collector, mut rows) = (collect_range(0), VideoRows::default());
        (700..shot_count)
            .step_by(700)
            .for_each(|first_shot| collector.append_range(collect_range(first_shot)).unwrap());
        collector.finish(&mut rows).unwrap();
        rows.thumbnails
    }

    #[test]
    fn each_shot_gets_a_jpeg_thumbnail() {
        let thumbnails = collect_thumbnails(3);
        assert_eq!(thumbnails.len(), 3);
        let image = image::load_from_memory(&BASE64_STANDARD.decode(&thumbnails[2].jpeg).unwrap()).unwrap().to_rgb8();
        assert_eq!(image.dimensions(), (8, 4));
        assert!(image[(3, 2)][0].abs_diff(200) < 10 && image[(3, 2)][2].abs_diff(30) < 10);
    }

    #[test]
    fn long_recording_is_subsampled_at_a_uniform_stride() {
        let times: Vec<_> = collect_thumbnails(2 * MAX_THUMBNAIL_COUNT + 100)
            .iter()
            .map(|thumbnail| thumbnail.time_s as usize)
            .collect();
        assert_eq!(times, (0..2 * MAX_THUMBNAIL_COUNT + 100).step_by(4).collect::<Vec<_>>());
    }
}
