//! Motion-adaptive deinterlacing at the time of the first field. Static regions keep the detail of both fields.

use ffmpeg_next::frame;

use super::downsample::get_planar_depth;

/// Returns a progressive copy of `current`, or `None` if it is not planar YUV. `previous` is the preceding frame.
pub fn deinterlace_frame(current: &frame::Video, previous: Option<&frame::Video>) -> Option<frame::Video> {
    let depth = get_planar_depth(current)?;
    let get_layout = |frame: &frame::Video| (frame.format(), frame.width(), frame.height());
    let previous = previous.filter(|previous| get_layout(previous) == get_layout(current));
    let mut output = current.clone();
    for plane in 0..3 {
        match depth {
            8 => interpolate_second_field::<u8>(&mut output, current, previous, plane),
            _ => interpolate_second_field::<u16>(&mut output, current, previous, plane),
        }
    }
    Some(output)
}

trait PixelSample: bytemuck::Pod + Ord {
    /// Averages `neighbors`, and clamps the result to `woven` plus or minus the largest difference in `pairs`.
    fn interpolate_adaptive(woven: Self, neighbors: [Self; 2], pairs: [[Self; 2]; 3]) -> Self;
    fn interpolate_linear(a: Self, b: Self) -> Self;
}

macro_rules! sample {
    ($type:ty) => {
        impl PixelSample for $type {
            #[inline]
            fn interpolate_adaptive(woven: Self, [above, below]: [Self; 2], [a, b, c]: [[Self; 2]; 3]) -> Self {
                let motion = a[0].abs_diff(a[1]).max(b[0].abs_diff(b[1])).max(c[0].abs_diff(c[1]));
                above.midpoint(below).max(woven.saturating_sub(motion)).min(woven.saturating_add(motion))
            }

            #[inline]
            fn interpolate_linear(left: Self, right: Self) -> Self {
                left.midpoint(right)
            }
        }
    };
}
sample!(u8);
sample!(u16);

fn get_row<T: PixelSample>(frame: &frame::Video, plane: usize, y: usize) -> &[T] {
    bytemuck::cast_slice(
        &frame.data(plane)[y * frame.stride(plane)..][..frame.plane_width(plane) as usize * size_of::<T>()],
    )
}

/// Replaces the second field's rows in one plane.
fn interpolate_second_field<T: PixelSample>(
    output: &mut frame::Video,
    current: &frame::Video,
    previous: Option<&frame::Video>,
    plane: usize,
) {
    let (width, height) = (current.plane_width(plane) as usize, current.plane_height(plane) as usize);
    let stride = output.stride(plane);
    for y in (usize::from(current.is_top_first())..height).step_by(2).filter(|_| height > 1) {
        let row_indices = [if y > 0 { y - 1 } else { 1 }, y, if y + 1 < height { y + 1 } else { y - 1 }];
        let [above, woven, below] = row_indices.map(|y| &get_row::<T>(current, plane, y)[..width]);
        let output = bytemuck::cast_slice_mut(&mut output.data_mut(plane)[y * stride..][..width * size_of::<T>()]);
        let output: &mut [T] = &mut output[..width];
        let Some(previous) = previous else {
            (0..width).for_each(|x| output[x] = T::interpolate_linear(above[x], below[x]));
            continue;
        };
        let [previous_above, previous_woven, previous_below] =
            row_indices.map(|y| &get_row::<T>(previous, plane, y)[..width]);
        for x in 0..width {
            let pairs = [[above[x], previous_above[x]], [woven[x], previous_woven[x]], [below[x], previous_below[x]]];
            output[x] = T::interpolate_adaptive(woven[x], [above[x], below[x]], pairs);
        }
    }
}
