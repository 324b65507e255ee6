//! Caches swscale contexts and their output buffers across frames.

use ffmpeg_next::format::Pixel;
use ffmpeg_next::software::scaling::{Context, Flags};
use ffmpeg_next::{ffi, frame};

use super::MediaError;
use super::color::ColorProperties;

/// A file needs one scaler per requested size, and new ones when its format changes.
const MAX_SCALERS: usize = 8;

/// A frame's pixel format, dimensions and color properties.
#[derive(Clone, Copy, PartialEq)]
pub struct PixelLayout {
    pub format: Pixel,
    pub width: u32,
    pub height: u32,
    pub color: ColorProperties,
}

impl PixelLayout {
    /// Reads the layout of `frame`.
    pub fn from_frame(frame: &frame::Video) -> Self {
        Self {
            format: frame.format(),
            width: frame.width(),
            height: frame.height(),
            color: ColorProperties::from_frame(frame),
        }
    }
}

/// The most recently created scalers.
#[derive(Default)]
pub struct ScalerCache(Vec<([PixelLayout; 2], Context, frame::Video)>);

impl ScalerCache {
    /// Converts `source` from layout `from` to layout `to`, downscaling by area averaging.
    pub fn scale_frame(
        &mut self,
        source: &frame::Video,
        from: PixelLayout,
        to: PixelLayout,
    ) -> Result<&frame::Video, MediaError> {
        let cached_index = self.0.iter().position(|(layouts, ..)| *layouts == [from, to]);
        if cached_index.is_none() {
            // By default adjacent RGB pixels share their chroma, which changes cosine similarities by up to 0.04.
            let flags = Flags::AREA | Flags::FULL_CHR_H_INT;
            let mut context =
                Context::get(from.format, from.width, from.height, to.format, to.width, to.height, flags)?;
            // SAFETY: the context is alive and the tables are static. Where no matrix applies the call does nothing.
            unsafe {
                let [from, to] = [from.color, to.color]
                    .map(|color| (ffi::sws_getCoefficients(color.matrix), color.full_range.into()));
                ffi::sws_setColorspaceDetails(context.as_mut_ptr(), from.0, from.1, to.0, to.1, 0, 1 << 16, 1 << 16);
            }
            // swscale writes whole pixel blocks, and skips the last block of a row if the stride is too small for it.
            let mut output = frame::Video::new(to.format, to.width + 64, to.height);
            output.set_width(to.width);
            self.0.truncate(MAX_SCALERS - 1);
            self.0.insert(0, ([from, to], context, output));
        }
        let (_, context, output) = &mut self.0[cached_index.unwrap_or(0)];
        context.run(source, output)?;
        Ok(output)
    }
}
