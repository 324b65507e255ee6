//! Converts decoded frames to progressive, upright SDR RGB images with square pixels.
//!
//! An image depends only on the source frame and the target size.

use std::rc::{Rc, Weak};

use ffmpeg_next::format::Pixel;
use ffmpeg_next::frame;

use super::color::ColorProperties;
use super::downsample::{DOWNSAMPLED_HEIGHT, DOWNSAMPLED_WIDTH, downsample_frame};
use super::halve::halve_frame;
use super::scaler::{PixelLayout, ScalerCache};
use super::{DecodedFrame, MediaError, RgbImage, TargetSize};

/// Wider images are scaled in YUV and then converted to RGB, which is three times as fast. Narrower images would lose
/// too much chroma resolution that way.
const MAX_DIRECT_WIDTH: usize = 640;

/// Converts frames, and caches scalers and intermediate results.
#[derive(Default)]
pub struct FrameConverter {
    scalers: ScalerCache,
    rgb_scalers: ScalerCache,
    /// The most recently scaled frame, and its deinterlaced and successively halved versions.
    pyramid: (Weak<frame::Video>, Vec<Rc<frame::Video>>),
}

impl FrameConverter {
    /// Converts `frame` to `size`, downscaling by area averaging.
    pub fn convert_frame(&mut self, frame: &DecodedFrame, size: TargetSize) -> Result<RgbImage, MediaError> {
        let (display_width, display_height) = frame.display_size();
        let (width, height) = size.compute_dimensions(display_width, display_height);
        let rgb = match size {
            TargetSize::CenterCrop(_) => {
                // The cap bounds the upscaled size of a frame with an extreme aspect ratio.
                let scale_side =
                    |side: usize| (side * width).div_ceil(display_width.min(display_height)).min(16 * width);
                let (scaled_width, scaled_height) = (scale_side(display_width), scale_side(display_height));
                let uncropped = self.convert_to_rgb(frame, (scaled_width, scaled_height))?;
                let rows = uncropped.chunks_exact(3 * scaled_width).skip((scaled_height - height) / 2).take(height);
                rows.flat_map(|row| &row[(scaled_width - width) / 2 * 3..][..3 * width]).copied().collect()
            }
            _ => self.convert_to_rgb(frame, (width, height))?,
        };
        Ok(RgbImage { time_s: frame.time_s, width, height, rgb })
    }

    fn convert_to_rgb(&mut self, frame: &DecodedFrame, size: (usize, usize)) -> Result<Vec<u8>, MediaError> {
        let stored_size = frame.transform.transform_size(size);
        let downsampled = (size == (DOWNSAMPLED_WIDTH, DOWNSAMPLED_HEIGHT))
            .then(|| downsample_frame(&frame.stored, stored_size))
            .flatten();
        let stored = downsampled.map_or_else(|| self.scale_frame(frame, stored_size), Ok)?;
        Ok(frame.transform.transform_pixels::<3>(stored, size))
    }

    /// Returns the smallest pyramid level of `frame` that is at least `width` by `height`.
    fn select_pyramid_level(&mut self, frame: &DecodedFrame, (width, height): (usize, usize)) -> Rc<frame::Video> {
        if self.pyramid.0.as_ptr() != Rc::as_ptr(&frame.stored) {
            self.pyramid = (Rc::downgrade(&frame.stored), vec![frame.to_progressive()]);
        }
        let (levels, mut level) = (&mut self.pyramid.1, 0);
        while levels[level].width() as usize >= 2 * width && levels[level].height() as usize >= 2 * height {
            if level + 1 == levels.len() {
                let Some(half) = halve_frame(&levels[level]) else { break };
                levels.push(Rc::new(half));
            }
            level += 1;
        }
        levels[level].clone()
    }

    fn scale_frame(&mut self, frame: &DecodedFrame, (width, height): (usize, usize)) -> Result<Vec<u8>, MediaError> {
        let (source, color) =
            (self.select_pyramid_level(frame, (width, height)), ColorProperties::from_frame(&frame.stored));
        let source_layout = PixelLayout { color, ..PixelLayout::from_frame(&source) };
        let format = if color.hdr.is_some() { Pixel::RGB48LE } else { Pixel::RGB24 };
        let target_layout = PixelLayout {
            format,
            width: width as u32,
            height: height as u32,
            color: ColorProperties { full_range: true, ..color },
        };
        let intermediate_layout = PixelLayout { format: Pixel::YUV420P, color, ..target_layout };
        let output =
            if source_layout.format == intermediate_layout.format && format == Pixel::RGB24 && width > MAX_DIRECT_WIDTH
            {
                self.rgb_scalers.scale_frame(
                    self.scalers.scale_frame(&source, source_layout, intermediate_layout)?,
                    intermediate_layout,
                    target_layout,
                )?
            } else {
                self.scalers.scale_frame(&source, source_layout, target_layout)?
            };
        let rows = output.data(0).chunks_exact(output.stride(0));
        let mut rgb = Vec::with_capacity(3 * width * height);
        match color.hdr.map(|hdr| hdr.create_tone_mapper()) {
            None => rows.for_each(|row| rgb.extend_from_slice(&row[..3 * width])),
            Some(tone_map) => rows.flat_map(|row| &row.as_chunks::<6>().0[..width]).for_each(|pixel| {
                rgb.extend(tone_map(
                    [0, 2, 4].map(|offset| f32::from(u16::from_le_bytes([pixel[offset], pixel[offset + 1]])) / 65535.0),
                ));
            }),
        }
        Ok(rgb)
    }
}
