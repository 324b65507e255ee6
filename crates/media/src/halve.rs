//! 2x box downscaling in YUV. It is much faster than swscale, and leaves swscale a quarter of the pixels.

use ffmpeg_next::{ffi, frame};

use super::downsample::get_planar_depth;

/// Halves the width and height of `frame`; `None` unless it is planar YUV with even dimensions in every plane.
pub fn halve_frame(frame: &frame::Video) -> Option<frame::Video> {
    let depth = get_planar_depth(frame).filter(|depth| *depth <= 12)?;
    let is_even = |plane| frame.plane_width(plane).is_multiple_of(2) && frame.plane_height(plane).is_multiple_of(2);
    (0..3).all(is_even).then_some(())?;
    let mut half = frame::Video::new(frame.format(), frame.width() / 2, frame.height() / 2);
    // SAFETY: both frames are alive. Only metadata is copied.
    unsafe { ffi::av_frame_copy_props(half.as_mut_ptr(), frame.as_ptr()) };
    for plane in 0..3 {
        match depth {
            8 => halve_plane::<u8>(frame, &mut half, plane, |mean| mean as u8),
            _ => halve_plane::<u16>(frame, &mut half, plane, |mean| mean),
        }
    }
    Some(half)
}

fn halve_plane<T: bytemuck::Pod + Into<u16>>(
    frame: &frame::Video,
    half: &mut frame::Video,
    plane: usize,
    narrow: impl Fn(u16) -> T,
) {
    let (row_bytes, strides) =
        (half.plane_width(plane) as usize * size_of::<T>(), [frame.stride(plane), half.stride(plane)]);
    let row_pairs = frame.data(plane).chunks_exact(2 * strides[0]);
    for (row, row_pair) in half.data_mut(plane).chunks_exact_mut(strides[1]).zip(row_pairs) {
        let [above, below] =
            [0, strides[0]].map(|offset| bytemuck::cast_slice::<_, [T; 2]>(&row_pair[offset..][..2 * row_bytes]));
        let row: &mut [T] = bytemuck::cast_slice_mut(&mut row[..row_bytes]);
        for ((mean, above), below) in row.iter_mut().zip(above).zip(below) {
            let compute_sum = |[left, right]: [T; 2]| left.into().wrapping_add(right.into());
            *mean = narrow(compute_sum(*above).wrapping_add(compute_sum(*below)).wrapping_add(2) / 4);
        }
    }
}
