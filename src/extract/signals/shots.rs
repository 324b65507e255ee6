//! Builds Ad-Net's input for each shot, for both training and indexing.
//!
//! A long shot is split into several segments. A segment is emitted once its audio has arrived, so memory is bounded.

use std::array::from_fn;
use std::collections::VecDeque;

use super::spectrum::SpectrumAnalyzer;
use crate::extract::scan::SamplingSpec;
use crate::media::{RgbImage, SAMPLE_RATE, TargetSize};
use crate::models::adnet::{BAND_COUNT, KEYFRAME_COUNT, KEYFRAME_SIZE, SPECTROGRAM_COLUMN_COUNT, ShotInput};

const MAX_SEGMENT_S: f64 = 10.0;
/// Maximum offset between decoded video and audio. A stream that lags by more has ended.
const MAX_AUDIO_LAG_S: f64 = 120.0;

/// A shot, or a segment of a long shot.
pub struct ShotSegment {
    /// Start, in seconds from the first displayed frame.
    pub start_s: f64,
    /// End, in seconds from the first displayed frame.
    pub end_s: f64,
    /// Its keyframes and spectrogram.
    pub input: ShotInput,
}

/// Converts decode events to shot segments.
#[derive(Default)]
pub struct ShotSegmenter {
    start_s: f64,
    images: Vec<RgbImage>,
    /// Segments whose spectrogram has not been computed.
    pending_segments: VecDeque<ShotSegment>,
    samples: VecDeque<f32>,
    /// Timeline index of the first element of `samples`.
    dropped_sample_count: usize,
    spectrum: SpectrumAnalyzer,
}

fn to_sample_index(time_s: f64) -> usize {
    (time_s * SAMPLE_RATE as f64) as usize
}

impl ShotSegmenter {
    /// The frames that [`Self::push_image`] needs.
    pub const SAMPLING_SPEC: SamplingSpec =
        SamplingSpec { frames_per_s: 3.0, every_shot: true, size: TargetSize::CenterCrop(KEYFRAME_SIZE) };

    /// Ends the current segment at `time_s`, which is the start of a shot or the end of the video.
    pub fn end_segment(&mut self, time_s: f64) {
        let image_count = self.images.len();
        if image_count > 0 {
            let keyframes = (0..KEYFRAME_COUNT).map(|keyframe_index| {
                &self.images[(2 * keyframe_index + 1) * image_count / (2 * KEYFRAME_COUNT)].rgb[..]
            });
            let input = ShotInput { frames: keyframes.collect::<Vec<_>>().concat(), spectrogram: Vec::new() };
            self.pending_segments.push_back(ShotSegment { start_s: self.start_s, end_s: time_s, input });
            self.images.clear();
            self.start_s = time_s;
        }
    }

    /// Adds the next image.
    pub fn push_image(&mut self, image: RgbImage) {
        if image.time_s >= self.start_s + MAX_SEGMENT_S {
            self.end_segment(image.time_s);
        }
        self.images.push(image);
    }

    /// Adds the next audio samples.
    pub fn push_audio(&mut self, samples: &[f32]) {
        self.samples.extend(samples);
        self.drop_samples_before(
            (self.dropped_sample_count + self.samples.len()).saturating_sub(to_sample_index(2.0 * MAX_AUDIO_LAG_S)),
        );
    }

    /// Returns the next complete segment. With `at_end`, all segments are complete.
    pub fn pop_segment(&mut self, at_end: bool) -> Option<ShotSegment> {
        let (sample_count, video_time_s) = (self.dropped_sample_count + self.samples.len(), self.start_s);
        let is_complete = |shot: &mut ShotSegment| {
            at_end || to_sample_index(shot.end_s) <= sample_count || shot.end_s < video_time_s - MAX_AUDIO_LAG_S
        };
        let mut shot = self.pending_segments.pop_front_if(is_complete)?;
        let (first, end) = (to_sample_index(shot.start_s), to_sample_index(shot.end_s));
        shot.input.spectrogram =
            (0..SPECTROGRAM_COLUMN_COUNT).flat_map(|column| self.compute_mel_column(first, end, column)).collect();
        self.drop_samples_before(end);
        Some(shot)
    }

    fn drop_samples_before(&mut self, sample: usize) {
        let count = sample.saturating_sub(self.dropped_sample_count).min(self.samples.len());
        self.samples.drain(..count);
        self.dropped_sample_count += count;
    }

    /// Returns mel bands up to 7.6 kHz, mapping -90 dBFS to 0 and 0 dBFS to 255. Columns span samples `first..end`.
    fn compute_mel_column(&mut self, first: usize, end: usize, column: usize) -> [u8; BAND_COUNT] {
        let start = first
            + (end - first).saturating_sub(SpectrumAnalyzer::WINDOW_SIZE) * column / (SPECTROGRAM_COLUMN_COUNT - 1);
        let read_sample = |index: usize| {
            index
                .checked_sub(self.dropped_sample_count)
                .filter(|_| index < end)
                .and_then(|index| self.samples.get(index))
        };
        let power = self.spectrum.compute_power((start..).map(|index| read_sample(index).copied().unwrap_or(0.0)));
        let get_band_edge = |band: usize| {
            SpectrumAnalyzer::frequency_to_bin((730.0 * 11.4f32.powf(band as f32 / BAND_COUNT as f32) - 700.0) as usize)
        };
        from_fn(|band| {
            (255.0 + 255.0 / 9.0 * power[get_band_edge(band)..get_band_edge(band + 1)].iter().sum::<f32>().log10())
                as u8
        })
    }
}
