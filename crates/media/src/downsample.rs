//! Fast downsampling of every frame to 64x36, directly from its YUV planes and from a subset of their rows.

use std::ops::Range;

use ffmpeg_next::{ffi, frame};

use super::color::ColorProperties;

/// Width of a downsampled frame.
pub const DOWNSAMPLED_WIDTH: usize = 64;
/// Height of a downsampled frame.
pub const DOWNSAMPLED_HEIGHT: usize = 36;
/// Maximum number of source rows per output row. Their sum must fit in 16 bits.
const MAX_ROWS_PER_CELL: usize = 8;

/// Returns the bit depth of `frame` if it is three-plane YUV with positive strides.
pub fn get_planar_depth(frame: &frame::Video) -> Option<u32> {
    // SAFETY: descriptors are static, and the frame is alive.
    let (format, strides) = unsafe { (&*frame.format().descriptor()?.as_ptr(), (*frame.as_ptr()).linesize) };
    let is_planar = format.flags == ffi::AV_PIX_FMT_FLAG_PLANAR as u64 && format.comp[2].plane == 2;
    (is_planar && format.comp[0].shift == 0 && strides[..3].iter().all(|stride| *stride > 0))
        .then_some(format.comp[0].depth as u32)
}

/// Returns packed RGB in stored orientation; `None` for unsupported pixel formats. `width` and `height` must be even.
pub fn downsample_frame(frame: &frame::Video, (width, height): (usize, usize)) -> Option<Vec<u8>> {
    let depth = get_planar_depth(frame).filter(|depth| *depth <= 12)?;
    let downsample = |plane, width, height| match depth {
        8 => downsample_plane(frame, plane, frame.data(plane), (width, height), 1.0),
        _ => downsample_plane::<u16>(
            frame,
            plane,
            bytemuck::cast_slice(frame.data(plane)),
            (width, height),
            256.0 / (1 << depth) as f32,
        ),
    };
    let planes =
        [downsample(0, width, height), downsample(1, width / 2, height / 2), downsample(2, width / 2, height / 2)];
    let color = ColorProperties::from_frame(frame);
    let to_rgb = color.yuv_to_rgb();
    Some(match color.hdr.map(|hdr| hdr.create_tone_mapper()) {
        Some(tone_map) => pack_rgb(&planes, width, |yuv| tone_map(to_rgb(yuv))),
        None => pack_rgb(&planes, width, |yuv| to_rgb(yuv).map(|x| (x * 255.0 + 0.5) as u8)),
    })
}

fn pack_rgb([y, u, v]: &[Vec<f32>; 3], width: usize, convert: impl Fn([f32; 3]) -> [u8; 3]) -> Vec<u8> {
    let mut rgb = Vec::with_capacity(y.len());
    for (row, luma) in y.chunks_exact(width).enumerate() {
        let (u, v) = (&u[row / 2 * width / 2..], &v[row / 2 * width / 2..]);
        rgb.extend(luma.iter().enumerate().map(|(x, luma)| convert([*luma, u[x / 2], v[x / 2]])));
    }
    rgb.into_flattened()
}

/// Returns the nonempty range of `length` samples that belongs to cell `index` of `cell_count`.
fn get_cell_range(index: usize, cell_count: usize, length: usize) -> Range<usize> {
    let start = index * length / cell_count;
    start..((index + 1) * length / cell_count).max(start + 1)
}

/// Returns the mean of each cell of a plane, multiplied by `scale`.
fn downsample_plane<T: Copy + Into<u16>>(
    frame: &frame::Video,
    plane: usize,
    samples: &[T],
    (width, height): (usize, usize),
    scale: f32,
) -> Vec<f32> {
    let (column_count, row_count) = (frame.plane_width(plane) as usize, frame.plane_height(plane) as usize);
    let stride = frame.stride(plane) / size_of::<T>();
    let cells: Vec<_> = (0..width).map(|x| get_cell_range(x, width, column_count)).collect();
    let (mut means, mut sums) = (Vec::with_capacity(width * height), vec![0u16; column_count]);
    for y in 0..height {
        let mut band = get_cell_range(y, height, row_count);
        let mut step = band.len().div_ceil(MAX_ROWS_PER_CELL);
        if frame.is_interlaced() && band.len() > 1 {
            // Use one field only, so that a cut between the fields does not affect two frames.
            band.start += usize::from(band.start.is_multiple_of(2) != frame.is_top_first());
            step = step.next_multiple_of(2);
        }
        sums.fill(0);
        let band = band.step_by(step);
        let scale = scale / band.len() as f32;
        for row in band {
            for (sum, sample) in sums.iter_mut().zip(&samples[row * stride..][..column_count]) {
                *sum = sum.wrapping_add((*sample).into());
            }
        }
        means.extend(cells.iter().map(|cell| {
            sums[cell.clone()].iter().map(|sum| u32::from(*sum)).sum::<u32>() as f32 * scale / cell.len() as f32
        }));
    }
    means
}
