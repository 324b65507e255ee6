//! A downsampled frame and the distance measures of shot detection. Distances are in 8-bit levels.

use crate::{DOWNSAMPLED_HEIGHT as HEIGHT, DOWNSAMPLED_WIDTH as WIDTH};

/// Block size and search radius of motion compensation, as horizontal and vertical pixel counts.
const BLOCK_SIZE: (usize, usize) = (16, 9);
const SEARCH_RADIUS: (usize, usize) = (8, 5);

/// The shot detector's representation of one frame.
pub struct ShotFrameDescriptor {
    pub time_s: f64,
    pub maybe_corrupt: bool,
    rgb: Vec<u8>,
    /// The mean level over all channels.
    pub brightness: f32,
    /// The distance from the previous frame.
    pub delta: f32,
}

fn sum_absolute_differences(left: &[u8], right: &[u8]) -> u32 {
    // Blocks of 16 compile to one instruction.
    let blocks = left.as_chunks::<16>().0.iter().zip(right.as_chunks::<16>().0);
    blocks
        .map(|(left, right)| {
            left.iter().zip(right).map(|(left, right)| (i32::from(*left) - i32::from(*right)).abs()).sum::<i32>() as u32
        })
        .sum()
}

impl ShotFrameDescriptor {
    pub fn new(time_s: f64, rgb: Vec<u8>, maybe_corrupt: bool, previous: Option<&ShotFrameDescriptor>) -> Self {
        let brightness = rgb.iter().map(|level| u32::from(*level)).sum::<u32>() as f32 / rgb.len() as f32;
        let mut descriptor = Self { time_s, maybe_corrupt, rgb, brightness, delta: 0.0 };
        descriptor.delta = previous.map_or(0.0, |previous| descriptor.distance(previous));
        descriptor
    }

    /// The mean absolute difference from `other`.
    pub fn distance(&self, other: &ShotFrameDescriptor) -> f32 {
        sum_absolute_differences(&self.rgb, &other.rgb) as f32 / self.rgb.len() as f32
    }

    /// The mean absolute difference from `other` after block matching.
    pub fn compute_motion_compensated_distance(&self, other: &ShotFrameDescriptor) -> f32 {
        let get_byte_offset = |x: usize, y: usize| 3 * (y * WIDTH + x);
        let mut total = 0;
        for (x, y) in
            (0..HEIGHT).step_by(BLOCK_SIZE.1).flat_map(|y| (0..WIDTH).step_by(BLOCK_SIZE.0).map(move |x| (x, y)))
        {
            let x_range = x.saturating_sub(SEARCH_RADIUS.0)..=(x + SEARCH_RADIUS.0).min(WIDTH - BLOCK_SIZE.0);
            let y_range = y.saturating_sub(SEARCH_RADIUS.1)..=(y + SEARCH_RADIUS.1).min(HEIGHT - BLOCK_SIZE.1);
            let compute_block_cost = |(u, v)| -> u32 {
                let rows = (0..BLOCK_SIZE.1).map(|row| (get_byte_offset(x, y + row), get_byte_offset(u, v + row)));
                rows.map(|(left, right)| {
                    sum_absolute_differences(
                        &self.rgb[left..][..3 * BLOCK_SIZE.0],
                        &other.rgb[right..][..3 * BLOCK_SIZE.0],
                    )
                })
                .sum()
            };
            total +=
                y_range.flat_map(|v| x_range.clone().map(move |u| (u, v))).map(compute_block_cost).min().unwrap_or(0);
        }
        total as f32 / self.rgb.len() as f32
    }

    /// The mean absolute difference from an equal blend of `a` and `b`.
    pub fn compute_distance_from_blend(&self, a: &ShotFrameDescriptor, b: &ShotFrameDescriptor) -> f32 {
        let blend: Vec<u8> = a.rgb.iter().zip(&b.rgb).map(|(a, b)| a.midpoint(*b)).collect();
        sum_absolute_differences(&self.rgb, &blend) as f32 / self.rgb.len() as f32
    }

    fn gray_levels(&self) -> impl Iterator<Item = f32> {
        self.rgb.as_chunks::<3>().0.iter().map(|[r, g, b]| (f32::from(*r) + f32::from(*g) + f32::from(*b)) / 3.0)
    }

    /// The standard deviation of the gray levels.
    pub fn contrast(&self) -> f32 {
        (self.gray_levels().map(|gray| (gray - self.brightness).powi(2)).sum::<f32>() / (WIDTH * HEIGHT) as f32).sqrt()
    }

    /// The Pearson correlation of the gray levels, which a lighting change leaves near 1; 0 if either frame is uniform.
    /// Pixels that are black in both frames are excluded, because letterbox bars would correlate any two frames.
    pub fn correlation(&self, other: &ShotFrameDescriptor) -> f32 {
        let non_black = self.gray_levels().zip(other.gray_levels()).filter(|(left, right)| left.max(*right) > 4.0);
        let terms =
            non_black.map(|(left, right)| [1.0, left, right, left * left, right * right, left * right].map(f64::from));
        let sums = terms.fold([0.0; 6], |sums, terms| std::array::from_fn(|index| sums[index] + terms[index]));
        let [_, left, right, aa, bb, ab] = sums.map(|sum| sum / sums[0].max(1.0));
        ((ab - left * right) / (((aa - left * left) * (bb - right * right)).abs().sqrt() + 1.0)) as f32
    }
}
