//! Voice activity detection (VAD): packs the voiced segments of an audio track into windows for Whisper.
//!
//! A full window is split at a pause, so windows are independent and can be transcribed in any order.

use std::collections::VecDeque;

use earshot::Detector;

use crate::media::SAMPLE_RATE;
use crate::models::whisper::WINDOW_SAMPLE_COUNT;

/// Samples per VAD frame (16 ms).
const FRAME_SAMPLE_COUNT: usize = 256;
const FRAME_DURATION_S: f64 = FRAME_SAMPLE_COUNT as f64 / SAMPLE_RATE as f64;
/// Voice scores are averaged over this many frames, so that a click or a drum beat does not count as voice.
const SMOOTHING_FRAME_COUNT: usize = 16;
const VOICE_THRESHOLD: f32 = 0.6;
/// Frames kept on both sides of a voiced segment, because the detector misses quiet words that Whisper transcribes.
const PADDING_FRAME_COUNT: usize = 75;
/// A segment with fewer voiced frames, next to a longer one across a pause, is treated as a Whisper timestamp error.
const MIN_SEGMENT_FRAME_COUNT: usize = 30;
const TARGET_PEAK: f32 = 0.4;
const MAX_GAIN: f32 = 10.0;
const MAX_WINDOW_FRAME_COUNT: usize = WINDOW_SAMPLE_COUNT / FRAME_SAMPLE_COUNT;
/// After this many unvoiced frames the window is flushed, so the next segment gets its own language detection.
const MAX_PAUSE_FRAME_COUNT: usize = MAX_WINDOW_FRAME_COUNT * 2 / 3;

#[derive(Clone)]
struct VadFrame {
    /// Frame index in the audio track.
    index: usize,
    voice_score: f32,
    samples: [f32; FRAME_SAMPLE_COUNT],
}

/// Up to 30 s of audio, with long pauses removed.
#[derive(Clone, Default)]
pub struct SpeechWindow(Vec<VadFrame>);

impl SpeechWindow {
    /// Returns the samples, amplified towards `TARGET_PEAK` if their peak is lower.
    pub fn to_normalized_samples(&self) -> Vec<f32> {
        let samples = self.0.iter().flat_map(|frame| frame.samples);
        let peak = samples.clone().fold(0.0, |peak, sample| sample.abs().max(peak));
        let gain = (TARGET_PEAK / peak).clamp(1.0, MAX_GAIN);
        samples.map(|sample| gain * sample).collect()
    }

    /// Duration in seconds.
    pub fn duration_s(&self) -> f64 {
        self.0.len() as f64 * FRAME_DURATION_S
    }

    /// Total duration of the voiced frames, in seconds.
    pub fn voiced_duration_s(&self) -> f64 {
        filter_voiced_frames(&self.0).count() as f64 * FRAME_DURATION_S
    }

    /// Returns the part of the window from `start_s` on.
    pub fn slice_from(&self, start_s: f64) -> Self {
        Self(self.get_frames_between(start_s, f64::INFINITY).to_vec())
    }

    /// Maps the voiced frames between the window times `start_s` and `end_s` to a span of the track, if there are any.
    pub fn map_to_track_span(&self, start_s: f64, end_s: f64) -> Option<(f64, f64)> {
        // Whisper's timestamps are imprecise, and a small excess at either end may cross a removed pause.
        let segments: Vec<_> =
            self.get_frames_between(start_s, end_s).chunk_by(|left, right| right.index == left.index + 1).collect();
        let max_voiced_count = segments.iter().map(|segment| filter_voiced_frames(segment).count()).max()?;
        let mut voiced_frames = segments
            .into_iter()
            .filter(|segment| filter_voiced_frames(segment).count() >= max_voiced_count.min(MIN_SEGMENT_FRAME_COUNT))
            .flat_map(filter_voiced_frames);
        let first_index = voiced_frames.next()?.index;
        Some((
            first_index as f64 * FRAME_DURATION_S,
            (voiced_frames.next_back().map_or(first_index, |last| last.index) + 1) as f64 * FRAME_DURATION_S,
        ))
    }

    /// Like [`Self::map_to_track_span`], for a phrase of at most `max_duration_s`. Whisper extends phrases over
    /// music, which the detector can score as voice, so a longer span is replaced by its longest segment that fits.
    pub fn map_phrase_to_track_span(&self, start_s: f64, end_s: f64, max_duration_s: f64) -> Option<(f64, f64)> {
        let full_span = self.map_to_track_span(start_s, end_s)?;
        let voiced_indices: Vec<_> =
            filter_voiced_frames(self.get_frames_between(start_s, end_s)).map(|frame| frame.index).collect();
        let segments = voiced_indices
            .chunk_by(|left, right| right - left < PADDING_FRAME_COUNT)
            .filter(|segment| segment.len() >= MIN_SEGMENT_FRAME_COUNT);
        let spans = segments.map(|indices| {
            (indices[0] as f64 * FRAME_DURATION_S, (indices[indices.len() - 1] + 1) as f64 * FRAME_DURATION_S)
        });
        let candidates =
            [full_span].into_iter().chain(spans).filter(|(start_s, end_s)| end_s - start_s <= max_duration_s);
        candidates.max_by(|left, right| (left.1 - left.0).total_cmp(&(right.1 - right.0))).or(Some(full_span))
    }

    fn get_frames_between(&self, start_s: f64, end_s: f64) -> &[VadFrame] {
        let to_index = |time_s: f64| ((time_s / FRAME_DURATION_S).round() as usize).min(self.0.len());
        &self.0[to_index(start_s.min(end_s))..to_index(end_s)]
    }
}

fn filter_voiced_frames(frames: &[VadFrame]) -> impl DoubleEndedIterator<Item = &VadFrame> {
    frames.iter().filter(|frame| frame.voice_score > VOICE_THRESHOLD)
}

fn compute_mean_score<'a>(frames: impl IntoIterator<Item = &'a VadFrame>) -> f32 {
    frames.into_iter().map(|frame| frame.voice_score).sum::<f32>() / SMOOTHING_FRAME_COUNT as f32
}

/// Packs a stream of samples into windows.
#[derive(Default)]
pub struct WindowPacker {
    detector: Box<Detector>,
    /// Trailing samples that do not fill a frame yet.
    partial_frame: Vec<f32>,
    frame_count: usize,
    /// The most recent frames: the leading padding of a voiced segment that starts now.
    recent_frames: VecDeque<VadFrame>,
    /// Frames before this index belong in a window; those before `packed_end` have been added to one.
    padded_voice_end: usize,
    packed_end: usize,
    window_frames: Vec<VadFrame>,
}

impl WindowPacker {
    /// Appends `samples` and returns the windows that they complete.
    pub fn push_samples(&mut self, samples: &[f32]) -> Vec<SpeechWindow> {
        let mut buffer = std::mem::take(&mut self.partial_frame);
        buffer.extend(samples.iter().map(|sample| sample.clamp(-1.0, 1.0)));
        let (frames, remainder) = buffer.as_chunks::<FRAME_SAMPLE_COUNT>();
        self.partial_frame = remainder.to_vec();
        let score_and_push = |samples: &[f32; FRAME_SAMPLE_COUNT]| {
            let score = self.detector.predict_f32(samples);
            self.push_frame(*samples, score)
        };
        frames.iter().filter_map(score_and_push).collect()
    }

    /// Returns the current window, unless it is empty, and starts a new one.
    pub fn flush_window(&mut self) -> Option<SpeechWindow> {
        (!self.window_frames.is_empty()).then(|| SpeechWindow(std::mem::take(&mut self.window_frames)))
    }

    fn push_frame(&mut self, samples: [f32; FRAME_SAMPLE_COUNT], score: f32) -> Option<SpeechWindow> {
        self.recent_frames.push_back(VadFrame { index: self.frame_count, voice_score: score, samples });
        self.frame_count += 1;
        if self.recent_frames.len() > PADDING_FRAME_COUNT + SMOOTHING_FRAME_COUNT / 2 {
            self.recent_frames.pop_front();
        }
        if compute_mean_score(self.recent_frames.iter().rev().take(SMOOTHING_FRAME_COUNT)) > VOICE_THRESHOLD {
            self.padded_voice_end = self.frame_count + PADDING_FRAME_COUNT - SMOOTHING_FRAME_COUNT / 2;
        }
        if self.frame_count > self.padded_voice_end {
            return (self.frame_count > self.padded_voice_end + MAX_PAUSE_FRAME_COUNT)
                .then(|| self.flush_window())
                .flatten();
        }
        self.window_frames.extend(self.recent_frames.iter().filter(|frame| frame.index >= self.packed_end).cloned());
        self.packed_end = self.frame_count;
        (self.window_frames.len() > MAX_WINDOW_FRAME_COUNT).then(|| self.split_at_pause())
    }

    /// Splits the window at the lowest mean voice score in its last third; ties go to the latest position.
    fn split_at_pause(&mut self) -> SpeechWindow {
        let score_around = |index: &usize| {
            compute_mean_score(
                &self.window_frames[index - SMOOTHING_FRAME_COUNT / 2..index + SMOOTHING_FRAME_COUNT / 2],
            )
        };
        let split_index = (MAX_WINDOW_FRAME_COUNT * 2 / 3..MAX_WINDOW_FRAME_COUNT - SMOOTHING_FRAME_COUNT)
            .rev()
            .min_by(|left, right| score_around(left).total_cmp(&score_around(right)));
        let remainder = self.window_frames.split_off(split_index.unwrap_or(MAX_WINDOW_FRAME_COUNT));
        SpeechWindow(std::mem::replace(&mut self.window_frames, remainder))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Packs a track of alternating silent and voiced segments with `durations_s`.
    pub fn pack_windows(durations_s: &[f64]) -> Vec<SpeechWindow> {
        let scores = durations_s.iter().zip([0.0, 1.0].iter().cycle());
        let scores =
            scores.flat_map(|(duration_s, score)| vec![*score; (duration_s / FRAME_DURATION_S).round() as usize]);
        let mut packer = WindowPacker::default();
        let completed: Vec<_> =
            scores.filter_map(|score| packer.push_frame([0.0; FRAME_SAMPLE_COUNT], score)).collect();
        completed.into_iter().chain(packer.flush_window()).collect()
    }

    #[test]
    fn silence_and_clicks_produce_no_window() {
        assert!(pack_windows(&[60.0, 0.08, 60.0]).is_empty());
    }

    #[test]
    fn pauses_are_removed_and_window_times_map_to_track_times() {
        let [window] = &pack_windows(&[8.0, 2.0, 10.0, 4.0, 5.0])[..] else { panic!("one window is expected") };
        assert!(window.duration_s() < 11.0);
        assert_eq!(window.map_to_track_span(0.0, 4.0), Some((8.0, 10.0)));
        assert_eq!(window.map_to_track_span(2.9, 30.0), Some((20.0, 24.0)), "the end of the first segment is ignored");
    }

    #[test]
    fn short_phrase_span_excludes_adjacent_music() {
        let [window] = &pack_windows(&[0.0, 20.0, 2.0, 2.0])[..] else { panic!("one window is expected") };
        assert_eq!(window.map_phrase_to_track_span(0.0, 30.0, 8.0), Some((22.0, 24.0)));
        assert_eq!(window.map_phrase_to_track_span(0.0, 30.0, 25.0), Some((0.0, 24.0)));
    }

    #[test]
    fn full_window_is_split_at_a_pause() {
        let [first, second] = &pack_windows(&[0.0, 24.0, 0.4, 16.0])[..] else { panic!("two windows are expected") };
        assert_eq!((first.map_to_track_span(0.0, 30.0), second.voiced_duration_s()), (Some((0.0, 24.0)), 16.0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_voiced_frame_is_in_exactly_one_window(frame_counts in prop::collection::vec(20..3000u32, 0..10)) {
            let durations_s: Vec<_> = frame_counts.iter().map(|count| f64::from(*count) * FRAME_DURATION_S).collect();
            let windows = pack_windows(&durations_s);
            let frames: Vec<_> = windows.iter().flat_map(|window| window.0.clone()).collect();
            prop_assert!(windows.iter().all(|window| window.0.len() <= MAX_WINDOW_FRAME_COUNT));
            prop_assert!(frames.is_sorted_by(|left, right| left.index < right.index));
            let expected_count: u32 = frame_counts.iter().skip(1).step_by(2).sum();
            prop_assert_eq!(filter_voiced_frames(&frames).count() as u32, expected_count);
        }
    }
}
