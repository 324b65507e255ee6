//! A decoded frame and its display transform: rotation, flips and pixel aspect ratio.

use std::rc::Rc;

use ffmpeg_next::format::stream::Stream;
use ffmpeg_next::{Rational, frame, packet};

use super::deinterlace::deinterlace_frame;

/// A frame in its stored format, with its timeline position. Cloning shares the pixel buffer.
#[derive(Clone)]
pub struct DecodedFrame {
    /// Seconds from the first displayed frame.
    pub time_s: f64,
    /// Whether the frame has errors or may reference a frame that does.
    pub maybe_corrupt: bool,
    pub(super) stored: Rc<frame::Video>,
    /// The preceding frame, if this one is interlaced.
    pub(super) previous: Option<Rc<frame::Video>>,
    pub(super) transform: DisplayTransform,
}

impl DecodedFrame {
    /// Returns the stored pixels, deinterlaced if necessary.
    pub(super) fn to_progressive(&self) -> Rc<frame::Video> {
        let deinterlaced =
            self.stored.is_interlaced().then(|| deinterlace_frame(&self.stored, self.previous.as_deref()));
        deinterlaced.flatten().map_or_else(|| self.stored.clone(), Rc::new)
    }

    /// The width and height as displayed: upright, with square pixels.
    pub fn display_size(&self) -> (usize, usize) {
        let is_plausible = |ratio: &f64| (0.1..=10.0).contains(ratio);
        // The container's aspect ratio overrides the codec's.
        let ratio =
            [self.transform.pixel_aspect, self.stored.aspect_ratio()].map(f64::from).into_iter().find(is_plausible);
        let width = (f64::from(self.stored.width()) * ratio.unwrap_or(1.0)).round().max(1.0) as usize;
        self.transform.transform_size((width, self.stored.height() as usize))
    }
}

/// The pixel aspect ratio and orientation with which frames are displayed.
#[derive(Clone, Copy)]
pub struct DisplayTransform {
    pixel_aspect: Rational,
    transposed: bool,
    flipped_horizontally: bool,
    flipped_vertically: bool,
}

impl DisplayTransform {
    /// Reads the transform from the metadata of `stream`.
    pub fn from_stream(stream: &Stream) -> Self {
        // SAFETY: the stream is alive.
        let pixel_aspect = unsafe { (*stream.as_ptr()).sample_aspect_ratio }.into();
        let matrix = stream.side_data().find(|data| data.kind() == packet::side_data::Type::DisplayMatrix);
        Self::new(pixel_aspect, matrix.as_ref().map_or(&[], |matrix| matrix.data()))
    }

    /// Falls back to the display matrix of `frame` if the container specifies no rotation or flip.
    pub fn or_from_frame(self, frame: &frame::Video) -> Self {
        let matrix = frame.side_data(frame::side_data::Type::DisplayMatrix).filter(|_| self.is_upright());
        matrix.map_or(self, |matrix| Self::new(self.pixel_aspect, matrix.data()))
    }

    /// Whether frames need no rotation or flip.
    pub fn is_upright(&self) -> bool {
        !(self.transposed || self.flipped_horizontally || self.flipped_vertically)
    }

    fn new(pixel_aspect: Rational, matrix: &[u8]) -> Self {
        // A stored point (x, y) is displayed at (ax + cy, bx + dy).
        let read_matrix_entry =
            |index: usize| matrix.as_chunks().0.get(index).map_or(0, |bytes| i32::from_ne_bytes(*bytes));
        let [a, b, c, d] = [0, 1, 3, 4].map(read_matrix_entry);
        let transposed = b.unsigned_abs() > a.unsigned_abs();
        let (horizontal, vertical) = if transposed { (c, b) } else { (a, d) };
        Self { pixel_aspect, transposed, flipped_horizontally: horizontal < 0, flipped_vertically: vertical < 0 }
    }

    /// Converts stored dimensions to display dimensions, or the reverse.
    pub fn transform_size(&self, (width, height): (usize, usize)) -> (usize, usize) {
        if self.transposed { (height, width) } else { (width, height) }
    }

    /// Rotates and flips `stored` pixels of `N` bytes. `width` and `height` are the display dimensions.
    pub fn transform_pixels<const N: usize>(&self, stored: Vec<u8>, (width, height): (usize, usize)) -> Vec<u8> {
        if self.is_upright() {
            return stored;
        }
        let stored = stored.as_chunks::<N>().0;
        let mut upright = Vec::with_capacity(width * height);
        for y in 0..height {
            let y = if self.flipped_vertically { height - 1 - y } else { y };
            upright.extend((0..width).map(|x| {
                let x = if self.flipped_horizontally { width - 1 - x } else { x };
                stored[if self.transposed { x * height + y } else { y * width + x }]
            }));
        }
        upright.into_flattened()
    }
}
