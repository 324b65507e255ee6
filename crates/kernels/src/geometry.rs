//! Convolution geometry, and the padded strip of a feature map that is processed at a time.
//!
//! Feature maps are stored as `[rows, columns, channels]`.

use std::ops::Range;

use crate::simd::VECTOR_WIDTH;

/// Approximate number of input bytes that fit in the L2 cache together with the weights and outputs.
const STRIP_BYTES: usize = 192 << 10;

/// A convolution's kernel size, stride and padding. Each pair is `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConvolutionGeometry {
    /// Input pixels per output pixel.
    pub kernel_size: [usize; 2],
    /// Distance between the windows of adjacent outputs, in input pixels.
    pub stride: [usize; 2],
    /// Zero padding at the top and left.
    pub padding_before: [usize; 2],
    /// Zero padding at the bottom and right.
    pub padding_after: [usize; 2],
}

impl ConvolutionGeometry {
    /// A 1x1 convolution, which is equivalent to a linear layer.
    pub const POINTWISE: Self =
        Self { kernel_size: [1; 2], stride: [1; 2], padding_before: [0; 2], padding_after: [0; 2] };

    /// Returns the output size for an input of `input_size`.
    pub fn compute_output_size(&self, input_size: [usize; 2]) -> [usize; 2] {
        let get_padded_size = |axis: usize| self.padding_before[axis] + input_size[axis] + self.padding_after[axis];
        [0, 1].map(|axis| {
            (get_padded_size(axis) + self.stride[axis]).saturating_sub(self.kernel_size[axis]) / self.stride[axis]
        })
    }
}

/// A padded copy of some rows of a feature map. Up to [`VECTOR_WIDTH`] values may be read past the end of any window.
pub struct PaddedStrip<'a, T> {
    geometry: ConvolutionGeometry,
    feature_map: &'a [f32],
    input_size: [usize; 2],
    channel_count: usize,
    /// Number of output rows whose input the strip holds.
    band_height: usize,
    pub values: Vec<T>,
    /// Distance between rows, in elements.
    pub row_stride: usize,
    /// Offset in `values` of the window of each output pixel of a band.
    pub window_offsets: Vec<usize>,
}

impl<'a, T: Copy + Default> PaddedStrip<'a, T> {
    pub fn new(
        geometry: ConvolutionGeometry,
        feature_map: &'a [f32],
        input_size: [usize; 2],
        channel_count: usize,
    ) -> Self {
        assert_eq!(
            feature_map.len(),
            input_size[0] * input_size[1] * channel_count,
            "feature map length does not match its size and channel count"
        );
        let ([vertical_stride, horizontal_stride], [row_count, column_count]) =
            (geometry.stride, geometry.compute_output_size(input_size));
        let row_stride = (geometry.padding_before[1] + input_size[1] + geometry.padding_after[1]) * channel_count;
        let max_band_height =
            (STRIP_BYTES / (size_of::<T>() * row_stride * vertical_stride).max(1)).max(geometry.kernel_size[0]);
        let band_height = row_count.div_ceil(row_count.div_ceil(max_band_height).max(1)).max(1);
        let values =
            vec![
                T::default();
                ((band_height - 1) * vertical_stride + geometry.kernel_size[0]) * row_stride + VECTOR_WIDTH + 64
            ];
        let origin = values.as_ptr().align_offset(64);
        let list_row_offsets = |row: usize| {
            (0..column_count).map(move |column| {
                origin + row * vertical_stride * row_stride + column * horizontal_stride * channel_count
            })
        };
        Self {
            geometry,
            feature_map,
            input_size,
            channel_count,
            band_height,
            values,
            row_stride,
            window_offsets: (0..band_height).flat_map(list_row_offsets).collect(),
        }
    }

    /// Splits the output into bands that fit the strip, and returns each band's row range and pixel range.
    pub fn list_bands(&self) -> Vec<(Range<usize>, Range<usize>)> {
        let [row_count, column_count] = self.geometry.compute_output_size(self.input_size);
        let bands = (0..row_count)
            .step_by(self.band_height)
            .map(|first_row| first_row..row_count.min(first_row + self.band_height));
        bands
            .filter(|_| column_count > 0)
            .map(|band| (band.clone(), band.start * column_count..band.end * column_count))
            .collect()
    }

    /// Returns the rows of the padded feature map that `band` reads.
    fn get_input_row_range(&self, band: &Range<usize>) -> Range<usize> {
        band.start * self.geometry.stride[0]..(band.end - 1) * self.geometry.stride[0] + self.geometry.kernel_size[0]
    }

    /// Returns the values in `rows` of the padded feature map, excluding the padding.
    fn get_unpadded_rows(&self, rows: Range<usize>) -> &'a [f32] {
        let to_unpadded_row = |row: usize| row.saturating_sub(self.geometry.padding_before[0]).min(self.input_size[0]);
        &self.feature_map[to_unpadded_row(rows.start) * self.input_size[1] * self.channel_count
            ..to_unpadded_row(rows.end) * self.input_size[1] * self.channel_count]
    }

    /// Returns the input values that `band` reads.
    pub fn get_band_input(&self, band: &Range<usize>) -> &'a [f32] {
        self.get_unpadded_rows(self.get_input_row_range(band))
    }

    /// Copies the input of `band` into the strip, applying `convert` to each value.
    #[inline(always)]
    pub fn load_band(&mut self, band: &Range<usize>, convert: impl Fn(f32) -> T) {
        for (strip_row, row) in self.get_input_row_range(band).enumerate() {
            let (source, start) = (
                self.get_unpadded_rows(row..row + 1),
                self.window_offsets[0] + self.geometry.padding_before[1] * self.channel_count,
            );
            let target =
                &mut self.values[start + strip_row * self.row_stride..][..self.input_size[1] * self.channel_count];
            target[source.len()..].fill(T::default());
            for (target, value) in target.iter_mut().zip(source) {
                *target = convert(*value);
            }
        }
    }
}
