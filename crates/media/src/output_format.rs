//! Converts any frame to one output format: progressive 8-bit YUV with square pixels, letterboxed or pillarboxed.
//!
//! A frame that already has that format is passed through without a copy.

use std::rc::Rc;

use ffmpeg_next::format::Pixel;
use ffmpeg_next::{ffi, frame};

use super::color::ColorProperties;
use super::scaler::{PixelLayout, ScalerCache};
use super::{DecodedFrame, FrameConverter, MediaError, TargetSize};

/// Aspect ratios that differ by less than this fraction are stretched instead of padded.
const MAX_ASPECT_DISTORTION: f64 = 0.03;

/// A frame in an [`OutputFormat`]. Cloning shares the pixel buffer.
#[derive(Clone)]
pub struct OutputFrame(pub(super) Rc<frame::Video>);

/// The frame format of an output video.
pub struct OutputFormat {
    pub(super) layout: PixelLayout,
    converter: FrameConverter,
    scalers: ScalerCache,
}

impl OutputFormat {
    /// Uses the display size of `frame`, rounded up to even dimensions, and its color matrix unless that is BT.2020.
    pub fn from_frame(frame: &DecodedFrame) -> Self {
        let (width, height) = frame.display_size();
        let [width, height] = [width, height].map(|side| side.next_multiple_of(2) as u32);
        let matrix =
            Some(ColorProperties::from_frame(&frame.stored).matrix).filter(|matrix| *matrix != ffi::SWS_CS_BT2020);
        let color = ColorProperties { matrix: matrix.unwrap_or(ffi::SWS_CS_ITU709), full_range: false, hdr: None };
        let layout = PixelLayout { format: Pixel::YUV420P, width, height, color };
        Self { layout, converter: FrameConverter::default(), scalers: ScalerCache::default() }
    }

    /// Whether `frame` is already stored in this format.
    pub(super) fn matches_frame(&self, frame: &DecodedFrame) -> bool {
        let is_untransformed = frame.transform.is_upright() && !frame.stored.is_interlaced();
        is_untransformed && PixelLayout::from_frame(&frame.stored) == self.layout
    }

    /// Returns a black frame.
    pub fn create_black_frame(&self) -> OutputFrame {
        OutputFrame(Rc::new(self.allocate_black_frame()))
    }

    fn allocate_black_frame(&self) -> frame::Video {
        let mut black_frame = frame::Video::new(self.layout.format, self.layout.width, self.layout.height);
        for (plane, level) in [16, 128, 128].into_iter().enumerate() {
            black_frame.data_mut(plane).fill(level);
        }
        black_frame
    }

    /// Scales `frame` to fit this format, centered and uncropped.
    pub fn convert_frame(&mut self, frame: &DecodedFrame) -> Result<OutputFrame, MediaError> {
        let (width, height) = frame.display_size();
        let aspect_ratio =
            (width as f64 / height as f64) / (f64::from(self.layout.width) / f64::from(self.layout.height));
        let fit_side = |side: u32, fraction: f64| match fraction < 1.0 - MAX_ASPECT_DISTORTION {
            true => ((f64::from(side) * fraction / 2.0).round() as u32).max(1) * 2,
            false => side,
        };
        let content_layout = PixelLayout {
            width: fit_side(self.layout.width, aspect_ratio),
            height: fit_side(self.layout.height, 1.0 / aspect_ratio),
            ..self.layout
        };
        let is_direct = frame.transform.is_upright() && ColorProperties::from_frame(&frame.stored).hdr.is_none();
        let source = if is_direct {
            frame.to_progressive()
        } else {
            Rc::new(self.convert_to_display_rgb(frame, content_layout)?)
        };
        if content_layout == self.layout && PixelLayout::from_frame(&source) == content_layout {
            return Ok(OutputFrame(source));
        }
        let mut padded = self.allocate_black_frame();
        let scaled = self.scalers.scale_frame(&source, PixelLayout::from_frame(&source), content_layout)?;
        let margins = [self.layout.width - content_layout.width, self.layout.height - content_layout.height]
            .map(|padding| padding as usize / 4 * 2);
        for plane in 0..3 {
            let [left, top] = margins.map(|margin| if plane == 0 { margin } else { margin / 2 });
            let (width, stride) = (scaled.plane_width(plane) as usize, padded.stride(plane));
            let rows = padded.data_mut(plane).chunks_exact_mut(stride).skip(top);
            for (row, source_row) in rows.zip(scaled.data(plane).chunks_exact(scaled.stride(plane))) {
                row[left..][..width].copy_from_slice(&source_row[..width]);
            }
        }
        Ok(OutputFrame(Rc::new(padded)))
    }

    /// Converts a frame that needs rotation or tone mapping to RGB at the size of `layout`.
    fn convert_to_display_rgb(
        &mut self,
        frame: &DecodedFrame,
        layout: PixelLayout,
    ) -> Result<frame::Video, MediaError> {
        let image =
            self.converter.convert_frame(frame, TargetSize::Exact(layout.width as usize, layout.height as usize))?;
        let mut rgb = frame::Video::new(Pixel::RGB24, layout.width, layout.height);
        let stride = rgb.stride(0);
        for (row, source_row) in rgb.data_mut(0).chunks_exact_mut(stride).zip(image.rgb.chunks_exact(3 * image.width)) {
            row[..source_row.len()].copy_from_slice(source_row);
        }
        Ok(rgb)
    }
}
