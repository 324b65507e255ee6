//! Detects fades through black or white, and dissolves. Each yields one boundary at its midpoint.

use super::cut::is_cut;
use super::descriptor::ShotFrameDescriptor;
use super::window::FrameWindow;

/// Brightness below which a frame is black, and above which a fade-in is complete.
const BLACK_THRESHOLDS: (f32, f32) = (12.0, 24.0);
/// Maximum time between a fade's boundary and the end of its black frames, in seconds.
const MAX_FADE_LEAD_S: f64 = 0.8;
/// Half of each candidate dissolve duration, in seconds.
const HALF_DURATIONS_S: [f64; 4] = [0.1, 0.2, 0.4, 0.7];
/// Minimum motion-compensated distance between the endpoints of a dissolve.
const MIN_DISSOLVE_DISTANCE: f32 = 14.0;
/// Maximum distance of a dissolve's midpoint from an equal blend, as a fraction of the distance between its endpoints.
const MAX_BLEND_RESIDUAL: f32 = 0.25;
/// Maximum correlation between the endpoints of a dissolve.
const MAX_CORRELATION: f32 = 0.5;

fn is_black(frame: &ShotFrameDescriptor) -> bool {
    frame.brightness < BLACK_THRESHOLDS.0 && frame.contrast() < BLACK_THRESHOLDS.0
}

/// Tracks fades to and from black.
pub struct FadeDetector {
    /// Whether a bright frame has occurred since the last fade.
    was_bright: bool,
    black_since_s: Option<f64>,
}

impl FadeDetector {
    pub fn new(was_bright: bool) -> Self {
        Self { was_bright, black_since_s: None }
    }

    /// Returns whether the current frame is the boundary of a fade. Must be called for every frame.
    pub fn detect_fade(&mut self, window: &FrameWindow) -> bool {
        let (frame, lookahead) = (&window.frames[window.index], &window.frames[window.index..]);
        if !is_black(frame) {
            self.black_since_s = None;
            self.was_bright |= frame.brightness > BLACK_THRESHOLDS.1;
            return false;
        }
        let since_s = *self.black_since_s.get_or_insert(frame.time_s);
        let Some(black_count) = lookahead.iter().position(|frame| !is_black(frame)).filter(|_| self.was_bright) else {
            return false;
        };
        let boundary_s =
            since_s.midpoint(lookahead[black_count].time_s).max(lookahead[black_count].time_s - MAX_FADE_LEAD_S);
        let bright_offset = lookahead
            .iter()
            .position(|frame| frame.brightness > BLACK_THRESHOLDS.1)
            .filter(|_| frame.time_s >= boundary_s || black_count == 1);
        let Some(bright_offset) = bright_offset else { return false };
        self.was_bright = false;
        // If the black frames end with a cut, that cut is the boundary.
        !(black_count..=bright_offset).any(|offset| is_cut(window, window.index + offset))
    }
}

/// Whether the current frame is the peak of a fade through white. White frames are often a flash or a background, so
/// the content before and after must differ.
pub fn is_white_fade(window: &FrameWindow) -> bool {
    let frame = &window.frames[window.index];
    let is_peak = window.frames.get(window.index + 1).is_some_and(|next| next.brightness < frame.brightness);
    let is_dimmer = |index: &usize| window.frames[*index].brightness < frame.brightness - 3.0 * BLACK_THRESHOLDS.1;
    frame.brightness > 255.0 - BLACK_THRESHOLDS.1
        && is_peak
        && HALF_DURATIONS_S.into_iter().any(|half_s| {
            let [first, last] =
                [-half_s, half_s].map(|offset_s| window.find_frame_at_offset(window.index, offset_s).filter(is_dimmer));
            first.zip(last).is_some_and(|(first, last)| {
                let rise = frame.brightness - window.frames[first].brightness.max(window.frames[last].brightness);
                window.frames[first + 1..=last].iter().all(|frame| frame.delta < 0.6 * rise)
                    && is_content_change(window, first, last)
            })
        })
}

/// Whether the current frame is the midpoint of a dissolve.
pub fn is_dissolve(window: &FrameWindow) -> bool {
    HALF_DURATIONS_S.into_iter().any(|half_s| {
        let Some(fit) = BlendFit::fit_at(window, window.index, half_s)
            .filter(|fit| fit.residual < MAX_BLEND_RESIDUAL * fit.endpoint_distance)
        else {
            return false;
        };
        // Every part of a long dissolve is a blend; the midpoint has the highest score over a wider window.
        let score_wide_window = |index: usize| {
            BlendFit::fit_at(window, index, 1.5 * half_s)
                .or(BlendFit::fit_at(window, index, half_s))
                .map_or(0.0, |fit| fit.score())
        };
        let endpoint_brightness = [fit.first_index, fit.last_index].map(|index| window.frames[index].brightness);
        let brightness_range = endpoint_brightness[0].min(endpoint_brightness[1]) - BLACK_THRESHOLDS.1
            ..endpoint_brightness[0].max(endpoint_brightness[1]) + BLACK_THRESHOLDS.1;
        let is_fade = window.frames[fit.first_index..fit.last_index]
            .iter()
            .any(|frame| !brightness_range.contains(&frame.brightness));
        !is_fade && is_content_change(window, fit.first_index, fit.last_index) && {
            let score = score_wide_window(window.index);
            (window.index + 1..=fit.last_index).all(|later_index| score_wide_window(later_index) <= score)
        }
    })
}

/// Whether the content changes between the frames at `first` and `last` without a cut.
fn is_content_change(window: &FrameWindow, first: usize, last: usize) -> bool {
    let (left, right) = (&window.frames[first], &window.frames[last]);
    left.contrast().min(right.contrast()) > BLACK_THRESHOLDS.0
        && left.correlation(right) < MAX_CORRELATION
        && left.compute_motion_compensated_distance(right) * window.sensitivity > MIN_DISSOLVE_DISTANCE
        && !(first + 1..=last).any(|index| window.frames[index].maybe_corrupt || is_cut(window, index))
}

/// Compares a frame with an equal blend of two frames at the same time offset before and after it.
struct BlendFit {
    first_index: usize,
    last_index: usize,
    /// The distance between those two frames.
    endpoint_distance: f32,
    residual: f32,
}

impl BlendFit {
    fn fit_at(window: &FrameWindow, index: usize, half_s: f64) -> Option<Self> {
        let (first, last) = (window.find_frame_at_offset(index, -half_s)?, window.find_frame_at_offset(index, half_s)?);
        let (left, right) = (&window.frames[first], &window.frames[last]);
        let endpoint_distance = Some(left.distance(right))
            .filter(|endpoint_distance| endpoint_distance * window.sensitivity > MIN_DISSOLVE_DISTANCE)?;
        Some(Self {
            first_index: first,
            last_index: last,
            endpoint_distance,
            residual: window.frames[index].compute_distance_from_blend(left, right),
        })
    }

    fn score(&self) -> f32 {
        self.endpoint_distance - 2.0 * self.residual
    }
}
