//! The frames around the one that is being classified.

use super::descriptor::ShotFrameDescriptor;

/// Minimum shot duration in seconds, unless the whole video is shorter.
pub const MIN_SHOT_S: f64 = 0.11;

/// The frame at `index`, which is being classified, and its context.
pub struct FrameWindow<'a> {
    pub frames: &'a [ShotFrameDescriptor],
    pub index: usize,
    pub sensitivity: f32,
}

impl FrameWindow<'_> {
    /// Whether a shot starting here would be shorter than [`MIN_SHOT_S`]. The last frame lasts as long as the previous.
    pub fn is_too_close_to_end(&self) -> bool {
        let [.., previous, last] = self.frames else { return false };
        2.0 * last.time_s - previous.time_s - self.frames[self.index].time_s < MIN_SHOT_S
    }

    /// Returns the index of the nearest frame that is at least `offset_s` (signed) from the frame at `index`.
    pub fn find_frame_at_offset(&self, index: usize, offset_s: f64) -> Option<usize> {
        let time_s = self.frames[index].time_s + offset_s;
        if offset_s < 0.0 {
            self.frames.partition_point(|frame| frame.time_s <= time_s).checked_sub(1)
        } else {
            Some(self.frames.partition_point(|frame| frame.time_s < time_s)).filter(|index| *index < self.frames.len())
        }
    }
}
