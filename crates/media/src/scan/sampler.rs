//! Converts frames to shots and requested images, in time order.
//!
//! A frame is buffered until the shot detector has classified it. Images on a sampling grid are converted immediately,
//! while the frame is in the CPU cache. Of the other frames, just enough are retained that every shot has one.
//!
//! The sampler emits only what belongs to its time range; frames outside it are context for the detector. A shot's
//! representative image belongs to the range in which the shot starts.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::output::DecodeEvent;
use super::request::{DOWNSAMPLED_SIZE, DecodeRequest, SamplingSpec};
use super::seam::SeamFrame;
use super::shots::{MIN_SHOT_S, ShotDetector, Transition};
use crate::{DecodedFrame, FrameConverter, MediaError, RgbImage};

/// A shot's representative image is the middle frame of its first `SHOT_HEAD_S` seconds.
const SHOT_HEAD_S: f64 = 1.0;
/// Timestamps are rounded, so a frame this close before a sample time counts as being at it.
const TIME_TOLERANCE_S: f64 = 1e-4;

/// A frame that has not been emitted yet.
struct BufferedFrame {
    time_s: f64,
    /// The index of each spec that selects the frame, with its image if that belongs to the range.
    images: Vec<(usize, Option<RgbImage>)>,
    frame: Option<DecodedFrame>,
}

impl BufferedFrame {
    fn emit_images(self, emit: &mut impl FnMut(DecodeEvent)) {
        self.images
            .into_iter()
            .filter_map(|(spec_index, image)| Some(DecodeEvent::Image(spec_index, image?)))
            .for_each(emit);
    }
}

/// What the sampler found in its time range.
#[derive(Default, Serialize, Deserialize)]
pub struct SampledRange {
    /// The start time and transition of each shot.
    pub boundaries: Vec<(f64, Transition)>,
    pub frame_count: usize,
    /// The display size of the first frame.
    pub display_size: Option<(usize, usize)>,
    /// The first frame at or after the start of the range.
    pub start_frame: Option<SeamFrame>,
    /// The first frame at or after the end of the range.
    pub end_frame: Option<SeamFrame>,
}

/// The sampling state of one decoding pass.
pub struct FrameSampler<'a> {
    specs: &'a [SamplingSpec],
    range_s: Range<f64>,
    /// The next sample time of each spec.
    next_sample_s: Vec<f64>,
    converter: FrameConverter,
    detector: ShotDetector,
    /// Frames that the detector has not classified.
    unclassified: VecDeque<BufferedFrame>,
    /// Time of the first frame after the most recently retained one.
    first_unretained_s: f64,
    /// Start time of the current shot.
    shot_start_s: f64,
    /// The current shot's frames, until its representative image is selected.
    shot_head: Vec<BufferedFrame>,
    result: SampledRange,
}

impl<'a> FrameSampler<'a> {
    pub fn new(request: &'a DecodeRequest, range_s: Range<f64>) -> Self {
        let get_first_sample_s = |spec: &SamplingSpec| if spec.frames_per_s > 0.0 { 0.0 } else { f64::INFINITY };
        Self {
            specs: &request.sampling_specs,
            next_sample_s: request.sampling_specs.iter().map(get_first_sample_s).collect(),
            converter: FrameConverter::default(),
            detector: ShotDetector::new(request.shots.sensitivity, range_s.start > 0.0),
            range_s,
            unclassified: VecDeque::new(),
            first_unretained_s: 0.0,
            shot_start_s: 0.0,
            shot_head: Vec::new(),
            result: SampledRange::default(),
        }
    }

    /// Adds `frame`, and emits the events of all frames that can now be classified.
    pub fn push_frame(&mut self, frame: DecodedFrame, emit: &mut impl FnMut(DecodeEvent)) -> Result<(), MediaError> {
        let (time_s, is_in_range) = (frame.time_s, self.range_s.contains(&frame.time_s));
        let downsampled = self.converter.convert_frame(&frame, DOWNSAMPLED_SIZE)?;
        self.record_frame(&frame, &downsampled);
        let mut images = Vec::new();
        for (index, (spec, next_sample_s)) in self.specs.iter().zip(&mut self.next_sample_s).enumerate() {
            if time_s + TIME_TOLERANCE_S >= *next_sample_s {
                let next_s = (((time_s + TIME_TOLERANCE_S) * spec.frames_per_s).floor() + 1.0) / spec.frames_per_s;
                *next_sample_s = if spec.frames_per_s.is_finite() { next_s } else { 0.0 };
                let image = match spec.size {
                    _ if !is_in_range => None,
                    DOWNSAMPLED_SIZE => Some(downsampled.clone()),
                    size => Some(self.converter.convert_frame(&frame, size)?),
                };
                images.push((index, image));
            }
        }
        // The previous frame is retained only if a whole shot could lie between the last retained frame and this one.
        if time_s - self.first_unretained_s >= MIN_SHOT_S {
            self.first_unretained_s = time_s;
        } else if let Some(previous) = self.unclassified.back_mut() {
            previous.frame = None;
        }
        self.detector.push_frame(time_s, downsampled.rgb, frame.maybe_corrupt);
        let frame = self.specs.iter().any(|spec| spec.every_shot).then_some(frame);
        self.unclassified.push_back(BufferedFrame { time_s, images, frame });
        self.emit_classified(false, emit)
    }

    /// Whether all events of the range have been emitted.
    pub fn is_complete(&self) -> bool {
        let oldest = self.shot_head.first().or(self.unclassified.front());
        oldest.is_some_and(|buffered| buffered.time_s >= self.range_s.end)
    }

    /// Emits the remaining events. Unless [`Self::is_complete`], the video must have ended at `duration_s`.
    pub fn finish(mut self, duration_s: f64, emit: &mut impl FnMut(DecodeEvent)) -> Result<SampledRange, MediaError> {
        self.emit_classified(true, emit)?;
        self.emit_shot_head(duration_s, emit)?;
        Ok(self.result)
    }

    fn record_frame(&mut self, frame: &DecodedFrame, downsampled: &RgbImage) {
        let (result, time_s) = (&mut self.result, frame.time_s);
        result.frame_count += usize::from(self.range_s.contains(&time_s));
        result.display_size.get_or_insert_with(|| frame.display_size());
        for (seam_s, seam_frame) in
            [(self.range_s.start, &mut result.start_frame), (self.range_s.end, &mut result.end_frame)]
        {
            if time_s >= seam_s && seam_frame.is_none() {
                *seam_frame =
                    Some(SeamFrame { time_s, maybe_corrupt: frame.maybe_corrupt, rgb: downsampled.rgb.clone() });
            }
        }
    }

    fn emit_classified(&mut self, at_end: bool, emit: &mut impl FnMut(DecodeEvent)) -> Result<(), MediaError> {
        while let Some(boundary) = self.detector.classify_next_frame(at_end) {
            let Some(buffered) = self.unclassified.pop_front() else { break };
            if boundary.is_some() || buffered.time_s - self.shot_start_s >= SHOT_HEAD_S {
                self.emit_shot_head(buffered.time_s, emit)?;
            }
            if let Some(transition) = boundary {
                self.shot_start_s = if transition == Transition::Start { 0.0 } else { buffered.time_s };
                if self.range_s.contains(&self.shot_start_s) {
                    self.result.boundaries.push((self.shot_start_s, transition));
                    emit(DecodeEvent::ShotStart(self.shot_start_s));
                }
            }
            if boundary.is_some() || !self.shot_head.is_empty() {
                self.shot_head.push(buffered);
            } else {
                buffered.emit_images(emit);
            }
        }
        Ok(())
    }

    /// Emits the head of the current shot, up to `end_s`, adding an image for each `every_shot` spec that has none.
    fn emit_shot_head(&mut self, end_s: f64, emit: &mut impl FnMut(DecodeEvent)) -> Result<(), MediaError> {
        let Some(first) = self.shot_head.first() else { return Ok(()) };
        let middle_s = first.time_s.midpoint(end_s.min(first.time_s + SHOT_HEAD_S));
        let has_image = |spec_index| {
            self.shot_head.iter().flat_map(|buffered| &buffered.images).any(|(index, _)| *index == spec_index)
        };
        let missing_specs: Vec<_> = (0..self.specs.len())
            .filter(|spec_index| self.specs[*spec_index].every_shot && !has_image(*spec_index))
            .collect();
        let retained = self.shot_head.iter_mut().filter(|buffered| buffered.frame.is_some());
        let nearest =
            retained.min_by(|left, right| (left.time_s - middle_s).abs().total_cmp(&(right.time_s - middle_s).abs()));
        if let Some(BufferedFrame { frame: Some(frame), images, .. }) = nearest
            && self.range_s.contains(&self.shot_start_s)
        {
            for spec_index in missing_specs {
                images.push((spec_index, Some(self.converter.convert_frame(frame, self.specs[spec_index].size)?)));
            }
        }
        self.shot_head.drain(..).for_each(|buffered| buffered.emit_images(emit));
        Ok(())
    }
}
