//! Tracks text lines across sampled frames, so that each line is recognized once.

use std::sync::Arc;

use anyhow::Result;

use super::detection::FrameDetections;
use super::edge_signature::{EdgeSignature, LineSimilarity};
use super::rows::Observation;
use crate::extract::{ModelRunner, PendingResult};
use crate::media::RgbImage;
use crate::models::ocr::{Quad, Recognition, TextRecognizer};

/// A detection with this fraction of its area inside a tracked line is that line or a part of it.
const MIN_OVERLAP: f32 = 0.7;
/// Maximum factor by which a moving line's aspect ratio may change.
const MAX_ASPECT_RATIO_CHANGE: f32 = 1.06;
/// Round or square shapes are often recognized as one character, so a single character needs this confidence.
const MIN_SINGLE_CHARACTER_CONFIDENCE: f32 = 0.9;

enum RecognitionState {
    Pending(PendingResult<Recognition>),
    Ready(Recognition),
}

impl RecognitionState {
    fn wait(self) -> Result<Recognition> {
        match self {
            Self::Pending(pending) => pending.wait(),
            Self::Ready(recognition) => Ok(recognition),
        }
    }
}

/// A line's recognition, and the indices of the first and last frames that show it.
struct PendingObservation {
    recognition: RecognitionState,
    first_frame: usize,
    last_frame: usize,
    bounds: Vec<f32>,
}

/// A line that may still be on screen.
struct LineTrack {
    observation: PendingObservation,
    quad: Quad,
    signature: EdgeSignature,
}

/// Whether `fine` is a tighter box for the line at `coarse`, or one of several lines that `coarse` merges.
fn is_refinement_of(fine: &Quad, coarse: &Quad) -> bool {
    let get_line_length = |quad: &Quad| quad.aspect_ratio() * quad.height();
    let is_lower = (1.15..4.0).contains(&(coarse.height() / fine.height()));
    is_lower
        && fine.compute_overlap_fraction(coarse) > MIN_OVERLAP
        && get_line_length(fine) > 0.5 * get_line_length(coarse)
}

/// Tracks the text lines of one video.
pub struct LineTracker {
    recognizer: Arc<ModelRunner<TextRecognizer>>,
    /// If false, every detected line is recognized.
    tracking_enabled: bool,
    min_confidence: f32,
    /// Index of the next frame.
    frame_index: usize,
    previous_image: Option<RgbImage>,
    tracks: Vec<LineTrack>,
    finished_observations: Vec<PendingObservation>,
}

impl LineTracker {
    pub fn new(recognizer: Arc<ModelRunner<TextRecognizer>>, tracking_enabled: bool, min_confidence: f32) -> Self {
        Self {
            recognizer,
            tracking_enabled,
            min_confidence,
            frame_index: 0,
            previous_image: None,
            tracks: Vec::new(),
            finished_observations: Vec::new(),
        }
    }

    /// Whether [`Self::push_detections`] may have to wait for a recognition if `image` is the next frame.
    pub fn may_block_on(&self, image: &RgbImage) -> bool {
        self.tracking_enabled
            && self.tracks.iter().any(|track| {
                matches!(&track.observation.recognition, RecognitionState::Pending(result) if !result.is_ready())
                    && track.signature.compare_region(image, &track.quad) == LineSimilarity::Changed
            })
    }

    /// Adds the next frame and the lines that were detected in it, if detection ran.
    pub fn push_detections(
        &mut self,
        FrameDetections { frame: image, lines: mut detections, small_lines }: FrameDetections,
    ) -> Result<()> {
        let superseded =
            self.tracks.extract_if(.., |track| small_lines.iter().any(|fine| is_refinement_of(fine, &track.quad)));
        self.finished_observations.extend(superseded.map(|track| track.observation));
        detections.retain(|quad| !small_lines.iter().any(|fine| is_refinement_of(fine, quad)));
        let is_new = |fine: &&Quad| detections.iter().all(|quad| fine.compute_overlap_fraction(quad) < MIN_OVERLAP);
        detections.extend(small_lines.iter().filter(is_new).collect::<Vec<_>>());
        let mut unmatched = Vec::new();
        for mut track in std::mem::take(&mut self.tracks) {
            let similarity = if self.tracking_enabled {
                track.signature.compare_region(&image, &track.quad)
            } else {
                LineSimilarity::Different
            };
            let overlaps = |quad: &Quad| {
                quad.compute_overlap_fraction(&track.quad).max(track.quad.compute_overlap_fraction(quad)) > MIN_OVERLAP
            };
            let has_grown = detections.iter().any(|quad| {
                overlaps(quad)
                    && quad.aspect_ratio() > track.quad.aspect_ratio() + 0.5
                    && quad.compute_overlap_fraction(&track.quad) < 0.9
            });
            match similarity {
                LineSimilarity::Same if !has_grown => {
                    detections.retain(|quad| {
                        quad.compute_overlap_fraction(&track.quad) < MIN_OVERLAP
                            && track.quad.compute_overlap_fraction(quad) < 0.9
                    });
                    track.observation.last_frame = self.frame_index;
                    self.tracks.push(track);
                }
                // A change this small may not trigger detection, so the line is recognized again at the same position.
                LineSimilarity::Changed if !detections.iter().any(overlaps) => {
                    let recognition = track.observation.recognition.wait()?;
                    if recognition.confidence >= self.min_confidence {
                        self.start_track(&image, track.quad, false);
                    }
                    self.finished_observations.push(PendingObservation {
                        recognition: RecognitionState::Ready(recognition),
                        ..track.observation
                    });
                }
                _ => unmatched.push(track),
            }
        }
        for quad in detections {
            let is_same_line = |track: &LineTrack| {
                let is_within_factor = |a: f32, b: f32, factor| a.max(b) < a.min(b) * factor;
                self.tracking_enabled
                    && is_within_factor(quad.aspect_ratio(), track.quad.aspect_ratio(), MAX_ASPECT_RATIO_CHANGE)
                    && track.signature.compare_region(&image, &quad) == LineSimilarity::Same
            };
            match unmatched.iter().position(is_same_line).map(|index| unmatched.remove(index)) {
                Some(LineTrack { observation, .. }) => {
                    let (observation, signature) = (
                        PendingObservation { last_frame: self.frame_index, ..observation },
                        EdgeSignature::compute(&image, &quad),
                    );
                    self.tracks.push(LineTrack { observation, quad, signature });
                }
                None => self.start_track(&image, quad, self.tracking_enabled),
            }
        }
        // A moving line is only located by detection, which runs on every second frame.
        let (recently_lost, expired): (Vec<_>, Vec<_>) =
            unmatched.into_iter().partition(|track| track.observation.last_frame + 1 == self.frame_index);
        self.tracks.extend(recently_lost);
        self.finished_observations.extend(expired.into_iter().map(|track| track.observation));
        (self.frame_index, self.previous_image) = (self.frame_index + 1, Some(image));
        Ok(())
    }

    fn start_track(&mut self, image: &RgbImage, quad: Quad, check_previous: bool) {
        let (signature, state) = (
            EdgeSignature::compute(image, &quad),
            RecognitionState::Pending(self.recognizer.submit(TextRecognizer::crop_line(image, &quad))),
        );
        let previous = self
            .previous_image
            .as_ref()
            .filter(|previous| check_previous && signature.compare_region(previous, &quad) == LineSimilarity::Same);
        let sides = [image.width, image.height].into_iter().cycle();
        let bounds =
            quad.bounds().into_iter().zip(sides).map(|(edge, side)| (edge / side as f32).clamp(0.0, 1.0)).collect();
        let observation = PendingObservation {
            recognition: state,
            first_frame: self.frame_index - usize::from(previous.is_some()),
            last_frame: self.frame_index,
            bounds,
        };
        self.tracks.push(LineTrack { observation, quad, signature });
    }

    /// Ends all tracks, at the end of a time range.
    pub fn end_tracks(&mut self) {
        self.finished_observations.extend(self.tracks.drain(..).map(|track| track.observation));
        self.previous_image = None;
    }

    /// Adds the observations of the following time range, whose tracks must have ended. A line that crosses the seam
    /// has an observation on each side, and [`super::rows::merge_observations`] joins them.
    pub fn append_range(&mut self, next: Self) {
        let offset = self.frame_index;
        self.finished_observations.extend(next.finished_observations.into_iter().map(|observation| {
            PendingObservation {
                first_frame: observation.first_frame + offset,
                last_frame: observation.last_frame + offset,
                ..observation
            }
        }));
        self.frame_index += next.frame_index;
    }

    /// Returns the observations that pass the confidence thresholds.
    pub fn finish(self) -> Result<Vec<Observation>> {
        let mut observations = Vec::new();
        for PendingObservation { recognition: state, first_frame, last_frame, bounds } in
            self.finished_observations.into_iter().chain(self.tracks.into_iter().map(|track| track.observation))
        {
            let recognition = state.wait()?;
            let character_count = recognition
                .text
                .chars()
                .filter(|character| character.is_alphabetic() || character.is_ascii_digit())
                .count();
            if recognition.confidence >= self.min_confidence
                && (character_count > 1
                    || (character_count == 1 && recognition.confidence >= MIN_SINGLE_CHARACTER_CONFIDENCE))
            {
                observations.push(Observation { recognition, first_frame, last_frame, bounds });
            }
        }
        Ok(observations)
    }
}
