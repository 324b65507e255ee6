//! Groups images into backbone inputs at a fixed rate: single images, or clips centered on each sample time.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::extract::scan::SamplingSpec;
use crate::media::{RgbImage, TargetSize};
use crate::models::structuring::backbone::{BackboneInput, CLIP_FRAMES_PER_S};

/// Clips last about two seconds, so a higher rate would mostly repeat frames.
const MAX_CLIPS_PER_S: f64 = 1.0;

/// A backbone's input for one sample time.
pub struct ClipSample {
    /// The sample time, in seconds from the first displayed frame.
    pub time_s: f64,
    /// One image for each input frame of the backbone.
    pub images: Vec<Arc<RgbImage>>,
}

/// The start of a time range that continues an earlier one.
#[derive(Default)]
struct ClipRangeHead {
    /// The time of the first clip whose images are all in the range.
    first_clip_s: Option<f64>,
    /// The images until that clip is complete. They also complete the clips that cross the seam.
    images: Vec<RgbImage>,
}

/// Buffers at most one clip of images, and the head of its time range.
pub struct ClipSampler {
    frames_per_clip: usize,
    image_side: usize,
    samples_per_s: f64,
    recent_images: VecDeque<Arc<RgbImage>>,
    clip_index: usize,
    range_head: Option<ClipRangeHead>,
}

impl ClipSampler {
    /// Produces `samples_per_s` samples per second for a backbone with the input format `input`.
    pub fn new(input: &BackboneInput, samples_per_s: f64) -> Self {
        let frames_per_clip = input.frame_count();
        let samples_per_s = if frames_per_clip > 1 { samples_per_s.min(MAX_CLIPS_PER_S) } else { samples_per_s };
        Self {
            frames_per_clip,
            image_side: input.size,
            samples_per_s,
            recent_images: VecDeque::new(),
            clip_index: 0,
            range_head: None,
        }
    }

    /// The frames that [`Self::push`] needs.
    pub fn sampling_spec(&self) -> SamplingSpec {
        let frames_per_s = if self.frames_per_clip > 1 { CLIP_FRAMES_PER_S } else { self.samples_per_s };
        SamplingSpec { frames_per_s, every_shot: false, size: TargetSize::CenterCrop(self.image_side) }
    }

    /// Adds `build_image`, and returns the samples that it completes.
    pub fn push(&mut self, image: RgbImage) -> Vec<ClipSample> {
        let time_s = image.time_s;
        if self.frames_per_clip == 1 {
            return vec![ClipSample { time_s, images: vec![Arc::new(image)] }];
        }
        let half_clip_s = (self.frames_per_clip / 2) as f64 / CLIP_FRAMES_PER_S;
        if let Some(head) = &mut self.range_head {
            if head.first_clip_s.is_none() {
                self.clip_index = ((time_s + half_clip_s) * self.samples_per_s).ceil() as usize;
            }
            let next_clip_s = self.clip_index as f64 / self.samples_per_s;
            if *head.first_clip_s.get_or_insert(next_clip_s) == next_clip_s {
                head.images.push(image.clone());
            }
        }
        self.recent_images.push_back(Arc::new(image));
        let samples = self.collect_clips_until(time_s - half_clip_s);
        while self.recent_images.get(1).is_some_and(|second| second.time_s <= self.frame_time(0)) {
            self.recent_images.pop_front();
        }
        samples
    }

    /// Declares, before any image, that this sampler will be passed to [`Self::append_range`].
    pub fn start_continuation(&mut self) {
        self.range_head = Some(ClipRangeHead::default());
    }

    /// Continues with the state of `next`, which sampled the following time range. Returns the clips across the seam.
    pub fn append_range(&mut self, mut next: Self) -> Vec<ClipSample> {
        let Some(ClipRangeHead { first_clip_s: Some(first_clip_s), images }) = next.range_head.take() else {
            return Vec::new();
        };
        let samples = images.into_iter().flat_map(|image| self.push(image));
        let samples = samples.filter(|sample| sample.time_s < first_clip_s).collect();
        if next.clip_center_s() > first_clip_s {
            *self = next;
        }
        samples
    }

    /// Returns the samples that remain at the end of the video.
    pub fn finish(&mut self) -> Vec<ClipSample> {
        self.recent_images.back().map(|last| last.time_s).map_or_else(Vec::new, |end_s| self.collect_clips_until(end_s))
    }

    fn clip_center_s(&self) -> f64 {
        self.clip_index as f64 / self.samples_per_s
    }

    /// Latest image time for index `frame` of the next clip. Images arrive up to one frame after their sample time.
    fn frame_time(&self, frame: usize) -> f64 {
        self.clip_center_s() + (frame as f64 - (self.frames_per_clip / 2) as f64 + 0.99) / CLIP_FRAMES_PER_S
    }

    fn collect_clips_until(&mut self, time_s: f64) -> Vec<ClipSample> {
        let mut samples = Vec::new();
        while self.clip_center_s() <= time_s {
            let count_images_until =
                |frame| self.recent_images.partition_point(|image| image.time_s <= self.frame_time(frame));
            let images = (0..self.frames_per_clip)
                .map(|frame| self.recent_images[count_images_until(frame).saturating_sub(1)].clone())
                .collect();
            samples.push(ClipSample { time_s: self.clip_center_s(), images });
            self.clip_index += 1;
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clip_is_centered_on_its_time_and_padded_with_edge_frames() {
        let mut sampler = ClipSampler::new(&BackboneInput::slowfast(), 2.0);
        let build_image = |frame: usize| RgbImage { time_s: frame as f64 / 15.0, width: frame, ..RgbImage::default() };
        let mut samples: Vec<_> = (0..70).flat_map(|frame| sampler.push(build_image(frame))).collect();
        assert!(sampler.recent_images.len() <= 33);
        samples.extend(sampler.finish());
        assert_eq!(samples.iter().map(|sample| sample.time_s).collect::<Vec<_>>(), [0.0, 1.0, 2.0, 3.0, 4.0]);
        for (second, sample) in samples.iter().enumerate() {
            let expected: Vec<_> = (0..32).map(|frame| (15 * second + frame).saturating_sub(16).min(69)).collect();
            assert_eq!(sample.images.iter().map(|image| image.width).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn joined_ranges_yield_the_clips_of_a_single_pass() {
        let sample_ranges = |seams: &[usize]| {
            let create_sampler = || ClipSampler::new(&BackboneInput::slowfast(), 1.0);
            let (mut joined, mut samples) = (create_sampler(), Vec::new());
            for &[start, end] in seams.array_windows() {
                let mut sampler = create_sampler();
                if start > 0 {
                    sampler.start_continuation();
                }
                let build_image =
                    |frame: usize| RgbImage { time_s: frame as f64 / 15.0, width: frame, ..RgbImage::default() };
                let range_samples: Vec<_> = (start..end).flat_map(|frame| sampler.push(build_image(frame))).collect();
                match start {
                    0 => joined = sampler,
                    _ => samples.extend(joined.append_range(sampler)),
                }
                samples.extend(range_samples);
            }
            samples.extend(joined.finish());
            let list_frames = |sample: ClipSample| sample.images.iter().map(|image| image.width).collect::<Vec<_>>();
            samples.into_iter().map(|sample| (sample.time_s, list_frames(sample))).collect::<Vec<_>>()
        };
        for seam in 40..70 {
            assert_eq!(sample_ranges(&[0, seam, 130, 135, 135, 200, 210]), sample_ranges(&[0, 210]), "seam at {seam}");
        }
    }
}
