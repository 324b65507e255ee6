//! The geometry of a text line in an image.

use adscope_media::RgbImage;

/// A position or vector in pixels: x to the right, y downward.
pub type Point2d = [f32; 2];

/// A parallelogram around a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quad {
    /// The top-left corner, relative to the text direction.
    pub origin: Point2d,
    /// From `origin` to the top-right corner.
    pub width_vector: Point2d,
    /// From `origin` to the bottom-left corner.
    pub height_vector: Point2d,
}

impl Quad {
    /// Returns the point at these fractions of the width and height.
    pub fn interpolate_point(&self, width_fraction: f32, height_fraction: f32) -> Point2d {
        [0, 1].map(|axis| {
            self.origin[axis] + width_fraction * self.width_vector[axis] + height_fraction * self.height_vector[axis]
        })
    }

    /// The line height, including its margin.
    pub fn height(&self) -> f32 {
        self.height_vector[0].hypot(self.height_vector[1])
    }

    /// Width divided by height.
    pub fn aspect_ratio(&self) -> f32 {
        self.width_vector[0].hypot(self.width_vector[1]) / self.height()
    }

    /// The axis-aligned bounding box: left, top, right and bottom.
    pub fn bounds(&self) -> [f32; 4] {
        let get_extremum = |select: fn(f32, f32) -> f32, axis: usize| {
            self.origin[axis] + select(self.width_vector[axis], 0.0) + select(self.height_vector[axis], 0.0)
        };
        [get_extremum(f32::min, 0), get_extremum(f32::min, 1), get_extremum(f32::max, 0), get_extremum(f32::max, 1)]
    }

    /// Returns the fraction of the bounding box that lies within the bounding box of `other`.
    pub fn compute_overlap_fraction(&self, other: &Self) -> f32 {
        let (bounds, other) = (self.bounds(), other.bounds());
        let compute_axis_overlap = |axis: usize| {
            let intersection = bounds[axis + 2].min(other[axis + 2]) - bounds[axis].max(other[axis]);
            intersection.max(0.0) / (bounds[axis + 2] - bounds[axis])
        };
        compute_axis_overlap(0) * compute_axis_overlap(1)
    }

    /// Translates by `offset`, then multiplies by `scale`.
    pub fn translate_and_scale(&self, offset: Point2d, scale: Point2d) -> Self {
        let scale_point = |point: Point2d| [point[0] * scale[0], point[1] * scale[1]];
        let origin = scale_point([self.origin[0] + offset[0], self.origin[1] + offset[1]]);
        Self { origin, width_vector: scale_point(self.width_vector), height_vector: scale_point(self.height_vector) }
    }

    /// Crops the quad from `image` and rectifies it to `width` by `height` pixels with bilinear interpolation.
    pub fn crop_image(&self, image: &RgbImage, width: usize, height: usize) -> RgbImage {
        let pixels = image.rgb.as_chunks::<3>().0;
        // Returns the two pixel indices adjacent to `position`, and the weight of the second in 1/256 units.
        let find_neighbors = |position: f32, size: usize| {
            let fixed_point = ((position * 256.0 - 128.0) as usize).min((size - 1) * 256);
            (fixed_point / 256, (fixed_point / 256 + 1).min(size - 1), fixed_point as u32 % 256)
        };
        let mut rgb = Vec::with_capacity(width * height);
        for row in 0..height {
            rgb.extend((0..width).map(|column| {
                let [x, y] =
                    self.interpolate_point((column as f32 + 0.5) / width as f32, (row as f32 + 0.5) / height as f32);
                let ((left, right, x_weight), (top, bottom, y_weight)) =
                    (find_neighbors(x, image.width), find_neighbors(y, image.height));
                let blend = |a: u32, b: u32, weight: u32| a * (256 - weight) + b * weight;
                let [upper, lower] = [top, bottom].map(|y| [left, right].map(|x| pixels[y * image.width + x]));
                [0, 1, 2].map(|channel| {
                    let [upper, lower] =
                        [upper, lower].map(|[a, b]| blend(a[channel].into(), b[channel].into(), x_weight));
                    ((blend(upper, lower, y_weight) + (1 << 15)) >> 16) as u8
                })
            }));
        }
        RgbImage { time_s: image.time_s, width, height, rgb: rgb.into_flattened() }
    }
}
