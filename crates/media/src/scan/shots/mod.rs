//! Detects shot boundaries from a downsampled copy of every frame.
//!
//! Each frame is classified once, in order, from about one second of frames on either side, so memory is bounded.

mod cut;
mod descriptor;
mod gradual;
mod window;

use std::collections::VecDeque;

use descriptor::ShotFrameDescriptor;
use serde::{Deserialize, Serialize};
use window::FrameWindow;
pub use window::MIN_SHOT_S;

/// Context on each side of a frame: its duration in seconds, and its minimum and maximum frame counts.
const WINDOW_RADIUS: (f64, usize, usize) = (1.2, 4, 150);
/// A fade or dissolve within this many seconds after another boundary is part of that boundary.
const MIN_GRADUAL_GAP_S: f64 = 0.5;

/// How a shot begins.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Transition {
    /// The first shot of a video.
    Start,
    /// A hard cut.
    Cut,
    /// A fade through black or white.
    Fade,
    /// A cross-fade.
    Dissolve,
}

impl Transition {
    /// Its name in the `shots` table.
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Cut => "cut",
            Self::Fade => "fade",
            Self::Dissolve => "dissolve",
        }
    }
}

/// The shot detection state of one video.
pub struct ShotDetector {
    sensitivity: f32,
    frames: VecDeque<ShotFrameDescriptor>,
    /// Index in `frames` of the next frame to classify.
    next_index: usize,
    /// Start time and transition of the current shot.
    current_shot: Option<(f64, Transition)>,
    fade_detector: gradual::FadeDetector,
}

impl ShotDetector {
    /// If `starts_midstream`, the first frame continues a shot that began long before it.
    pub fn new(sensitivity: f32, starts_midstream: bool) -> Self {
        Self {
            sensitivity,
            frames: VecDeque::new(),
            next_index: 0,
            current_shot: starts_midstream.then_some((f64::NEG_INFINITY, Transition::Start)),
            fade_detector: gradual::FadeDetector::new(starts_midstream),
        }
    }

    /// Adds the next downsampled frame.
    pub fn push_frame(&mut self, time_s: f64, rgb: Vec<u8>, maybe_corrupt: bool) {
        self.frames.push_back(ShotFrameDescriptor::new(time_s, rgb, maybe_corrupt, self.frames.back()));
    }

    /// Returns the transition, if any, at the oldest unclassified frame; `None` while its context is incomplete.
    pub fn classify_next_frame(&mut self, at_end: bool) -> Option<Option<Transition>> {
        let exceeds_radius = |span_s: f64, frame_count: usize| {
            (span_s > WINDOW_RADIUS.0 && frame_count > WINDOW_RADIUS.1) || frame_count > WINDOW_RADIUS.2
        };
        let time_s = self.frames.get(self.next_index)?.time_s;
        if !at_end && !exceeds_radius(self.frames.back()?.time_s - time_s, self.frames.len() - 1 - self.next_index) {
            return None;
        }
        while self.next_index > 1 && exceeds_radius(time_s - self.frames[1].time_s, self.next_index - 1) {
            self.frames.pop_front();
            self.next_index -= 1;
        }
        let window = FrameWindow {
            frames: self.frames.make_contiguous(),
            index: self.next_index,
            sensitivity: self.sensitivity,
        };
        let is_fade = self.fade_detector.detect_fade(&window);
        let boundary = match self.current_shot.map(|(start_s, transition)| (time_s - start_s, transition)) {
            None => Some(Transition::Start),
            Some((elapsed_s, _)) if elapsed_s < MIN_SHOT_S || window.is_too_close_to_end() => None,
            Some(_) if cut::is_cut(&window, window.index) => Some(Transition::Cut),
            Some((elapsed_s, _)) if elapsed_s < MIN_GRADUAL_GAP_S => None,
            Some(_) if is_fade || gradual::is_white_fade(&window) => Some(Transition::Fade),
            Some((elapsed_s, Transition::Dissolve)) if elapsed_s < 2.0 * MIN_GRADUAL_GAP_S => None,
            Some(_) => gradual::is_dissolve(&window).then_some(Transition::Dissolve),
        };
        self.current_shot = boundary.map(|transition| (time_s, transition)).or(self.current_shot);
        self.next_index += 1;
        Some(boundary)
    }
}
