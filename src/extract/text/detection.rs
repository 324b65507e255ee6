//! Submits the changed horizontal bands of each frame to the text detector, and collects the detected lines.

use std::ops::Range;

use anyhow::Result;
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use super::change_detector::{ChangeDetector, StaticChangeDetector, to_pixel_range};
use crate::extract::{ModelRunner, PendingResult};
use crate::job::OcrSettings;
use crate::media::RgbImage;
use crate::models::ocr::{Quad, SIZE_ALIGNMENT, TextDetector};

/// The coarse pass misses or merges lines below this height, in detector input pixels.
const MIN_COARSE_LINE_HEIGHT: f32 = 12.0;

/// A frame and its detected lines, in frame coordinates.
pub struct FrameDetections {
    pub frame: RgbImage,
    pub lines: Vec<Quad>,
    /// Lines from the fine pass, at twice the resolution, that are too small for the coarse pass.
    pub small_lines: Vec<Quad>,
}

/// A range of rows of a resized frame, submitted to the detector.
struct PendingBand {
    rows: Range<usize>,
    frame_size: [usize; 2],
    lines: PendingResult<Vec<Quad>>,
}

impl PendingBand {
    /// Returns the lines below `max_height`, in the coordinates of `frame`.
    fn wait(self, frame: &RgbImage, max_height: f32) -> Result<Vec<Quad>> {
        let Self { rows, frame_size: size, lines } = self;
        let scale = [frame.width as f32 / size[0] as f32, frame.height as f32 / size[1] as f32];
        // A line truncated by the band's edge is unchanged; otherwise the band would have included it.
        let is_complete = |quad: &Quad| {
            let [_, top, _, bottom] = quad.bounds();
            let is_truncated =
                (top < 1.0 && rows.start > 0) || (bottom > rows.len() as f32 - 1.0 && rows.end < size[1]);
            !is_truncated || bottom - top > SIZE_ALIGNMENT as f32
        };
        let retained = lines.wait()?.into_iter().filter(|quad| is_complete(quad) && quad.height() < max_height);
        Ok(retained.map(|quad| quad.translate_and_scale([0.0, rows.start as f32], scale)).collect())
    }
}

/// A frame whose detection results are outstanding.
pub struct PendingDetection {
    pub frame: RgbImage,
    coarse_bands: Vec<PendingBand>,
    fine_bands: Vec<PendingBand>,
}

impl PendingDetection {
    pub fn is_ready(&self) -> bool {
        self.coarse_bands.iter().chain(&self.fine_bands).all(|band| band.lines.is_ready())
    }

    pub fn wait(self) -> Result<FrameDetections> {
        let wait_for_bands = |bands: Vec<PendingBand>, max_height| {
            bands.into_iter().map(|band| band.wait(&self.frame, max_height)).collect::<Result<Vec<_>>>()
        };
        let (lines, small_lines) = (
            wait_for_bands(self.coarse_bands, f32::MAX)?.concat(),
            wait_for_bands(self.fine_bands, 2.0 * MIN_COARSE_LINE_HEIGHT)?.concat(),
        );
        Ok(FrameDetections { frame: self.frame, lines, small_lines })
    }
}

/// Per-video state that selects the bands to run detection on.
#[derive(Default)]
pub struct DetectionScheduler {
    resizer: Resizer,
    change_detector: ChangeDetector,
    static_change_detector: StaticChangeDetector,
}

impl DetectionScheduler {
    /// Submits the selected bands of the next frame to `detector`.
    pub fn submit_frame(
        &mut self,
        frame: RgbImage,
        settings: &OcrSettings,
        detector: &ModelRunner<TextDetector>,
    ) -> Result<PendingDetection> {
        let area_ratio = (f64::from(settings.search_pixels) / (frame.width * frame.height) as f64).min(1.0);
        let count_blocks =
            |side: usize| ((side as f64 * area_ratio.sqrt() / SIZE_ALIGNMENT as f64).round() as usize).max(1);
        let size = [frame.width, frame.height].map(|side| count_blocks(side) * SIZE_ALIGNMENT);
        let submit_band = |resized_frame: &RgbImage, rows: Range<usize>| {
            let band_image = RgbImage {
                height: rows.len(),
                rgb: resized_frame.rgb[to_pixel_range(rows.clone(), 3 * resized_frame.width)].into(),
                ..*resized_frame
            };
            PendingBand {
                rows,
                frame_size: [resized_frame.width, resized_frame.height],
                lines: detector.submit(band_image),
            }
        };
        let coarse_frame = self.resize_image(&frame, size)?;
        let bands = if settings.track {
            self.change_detector.select_bands(&coarse_frame)
        } else {
            Vec::from_iter(Some(0..coarse_frame.height))
        };
        let coarse_bands = bands.into_iter().map(|rows| submit_band(&coarse_frame, rows)).collect();
        let bands = if settings.track && area_ratio <= 0.5 {
            self.static_change_detector.select_bands(&coarse_frame)
        } else {
            Vec::new()
        };
        let mut fine_bands = Vec::new();
        if !bands.is_empty() {
            let fine_frame = self.resize_image(&frame, size.map(|side| 2 * side))?;
            fine_bands.extend(bands.into_iter().map(|rows| submit_band(&fine_frame, 2 * rows.start..2 * rows.end)));
        }
        Ok(PendingDetection { frame, coarse_bands, fine_bands })
    }

    fn resize_image(&mut self, frame: &RgbImage, [width, height]: [usize; 2]) -> Result<RgbImage> {
        let mut rgb = vec![0; width * height * 3];
        let source = TypedImageRef::<U8x3>::from_buffer(frame.width as u32, frame.height as u32, &frame.rgb)?;
        let mut target = TypedImage::<U8x3>::from_buffer(width as u32, height as u32, &mut rgb)?;
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom));
        self.resizer.resize_typed(&source, &mut target, &options)?;
        Ok(RgbImage { time_s: frame.time_s, width, height, rgb })
    }
}
