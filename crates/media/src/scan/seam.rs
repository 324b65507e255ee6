//! Verifies a seam: the boundary between two time ranges.
//!
//! Both ranges decode the first frame after their seam. If the results differ, the later range did not start at a true
//! random access point or has a different timeline, and the file must be decoded in a single pass.

use serde::{Deserialize, Serialize};

/// Maximum mean absolute difference, in 8-bit levels. It allows for the loop filter that only NVDEC applies.
const MAX_MEAN_DIFFERENCE: usize = 1;

/// The first frame at or after a seam.
#[derive(Serialize, Deserialize)]
pub struct SeamFrame {
    pub time_s: f64,
    pub maybe_corrupt: bool,
    /// The downsampled frame.
    pub rgb: Vec<u8>,
}

/// Whether two ranges agree at their seam. A frame is `None` if the video ends before the seam.
pub fn is_consistent(earlier: Option<&SeamFrame>, later: Option<&SeamFrame>) -> bool {
    match (earlier, later) {
        // Error concealment depends on earlier frames, so the ranges cannot be expected to agree.
        (Some(earlier), _) if earlier.maybe_corrupt => true,
        (Some(earlier), Some(later)) => {
            let difference: usize =
                earlier.rgb.iter().zip(&later.rgb).map(|(left, right)| usize::from(left.abs_diff(*right))).sum();
            earlier.time_s == later.time_s && difference <= MAX_MEAN_DIFFERENCE * earlier.rgb.len()
        }
        (earlier, later) => earlier.is_none() && later.is_none(),
    }
}
