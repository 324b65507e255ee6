//! Corrects timestamp discontinuities so that a file has one continuous timeline.
//!
//! Video is the reference: after a discontinuity its next frame directly follows the previous one, and audio adopts the
//! same offset, so the two stay in sync. A gap in only one stream is not a discontinuity and is preserved. All times
//! are in microseconds.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// Microseconds per second.
pub const SECOND: i64 = 1_000_000;
/// In a broadcast stream, a longer gap in both video and audio is a discontinuity; a shorter one is signal loss.
const MAX_DROPOUT: i64 = 10 * SECOND;
/// In any container, an audio timestamp this far ahead of the video is invalid.
const MAX_AUDIO_LEAD: i64 = 600 * SECOND;
/// Timestamps that deviate by less than this are continuous.
const MAX_JITTER: i64 = SECOND / 10;
/// Maximum difference between PTS and DTS, in addition to the usual 16 frames of reordering.
const MAX_REORDER_DELAY: i64 = 2 * SECOND;

/// Converts `microseconds` to seconds.
pub fn to_seconds(microseconds: i64) -> f64 {
    microseconds as f64 / SECOND as f64
}

/// The timing fields of a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timestamps {
    /// Decode timestamp.
    pub dts: Option<i64>,
    /// Presentation timestamp.
    pub pts: Option<i64>,
    /// Duration; 0 if unknown.
    pub duration: i64,
}

impl Timestamps {
    fn decode_time(&self) -> Option<i64> {
        self.dts.or(self.pts)
    }

    fn presentation_time(&self) -> Option<i64> {
        self.pts.or(self.dts)
    }

    fn with_offset(self, offset: i64) -> Self {
        Self { dts: self.dts.map(|dts| dts + offset), pts: self.pts.map(|pts| pts + offset), ..self }
    }

    fn without_times(self) -> Self {
        Self { dts: None, pts: None, ..self }
    }
}

/// The timestamp offsets of one file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TimestampCorrector {
    /// Whether the container allows timestamp discontinuities, as broadcast formats do.
    allows_discontinuities: bool,
    video_offset: i64,
    /// Expected DTS of the next video packet.
    next_video_dts: Option<i64>,
    /// Latest presentation end time of the frames so far.
    video_end: i64,
    /// Candidates for the audio offset.
    recent_video_offsets: VecDeque<i64>,
    audio_offset: i64,
    next_audio_pts: Option<i64>,
    /// Latest uncorrected audio timestamp. It shows whether the audio continued through a gap in the video.
    last_raw_audio_pts: Option<i64>,
}

impl TimestampCorrector {
    /// `allows_discontinuities` is true for broadcast formats.
    pub fn new(allows_discontinuities: bool) -> Self {
        Self { allows_discontinuities, recent_video_offsets: [0].into(), ..Self::default() }
    }

    /// Expected DTS of the next video packet.
    pub fn video_position(&self) -> Option<i64> {
        self.next_video_dts
    }

    /// Records that an audio packet was read. It is corrected later, once the surrounding video offsets are known.
    pub fn record_audio_packet(&mut self, timestamps: Timestamps) {
        let is_continuous = |time: &i64| self.last_raw_audio_pts.is_none_or(|last| (time - last).abs() < MAX_DROPOUT);
        self.last_raw_audio_pts = timestamps.presentation_time().filter(is_continuous).or(self.last_raw_audio_pts);
    }

    /// Corrects a video packet's timestamps. `next_timestamps` belongs to the next video packet. `is_signaled` returns
    /// whether the container signals a discontinuity at this one.
    pub fn correct_video(
        &mut self,
        mut timestamps: Timestamps,
        next_timestamps: Option<Timestamps>,
        is_signaled: impl FnOnce() -> bool,
    ) -> Timestamps {
        if let Timestamps { dts: Some(dts), pts: Some(pts), duration } = timestamps
            && self.allows_discontinuities
            && (pts - dts).abs() > MAX_REORDER_DELAY + 16 * duration
        {
            timestamps = timestamps.without_times();
        }
        let (Some(decode_time), Some(presentation_time)) = (timestamps.decode_time(), timestamps.presentation_time())
        else {
            return self.skip_video_packet(timestamps);
        };
        if let Some(expected) = self.next_video_dts {
            let compute_deviation = |time: i64| time + self.video_offset - expected;
            // Without a DTS, frame reordering alone moves timestamps backward.
            let max_backward_step =
                if timestamps.dts.is_some() { 3 * MAX_JITTER } else { MAX_REORDER_DELAY } + 4 * timestamps.duration;
            let is_jump = compute_deviation(decode_time) < -max_backward_step
                || compute_deviation(decode_time) > MAX_JITTER + timestamps.duration;
            let is_back_on_timeline = |time: i64| {
                compute_deviation(time) >= -max_backward_step
                    && (compute_deviation(decode_time) < 0 || time < decode_time - max_backward_step)
            };
            if is_jump
                && next_timestamps.and_then(|timestamps| timestamps.decode_time()).is_some_and(is_back_on_timeline)
            {
                return self.skip_video_packet(timestamps.without_times());
            }
            let audio_continued = self.last_raw_audio_pts.is_some_and(|time| (decode_time - time).abs() < MAX_DROPOUT);
            let is_forward_jump = compute_deviation(decode_time) > MAX_DROPOUT && !audio_continued;
            if compute_deviation(decode_time) < -max_backward_step
                || (self.allows_discontinuities
                    && compute_deviation(decode_time).abs() > MAX_JITTER
                    && (is_forward_jump || is_signaled()))
            {
                self.video_offset = self.video_end - presentation_time;
                self.last_raw_audio_pts = None;
                self.recent_video_offsets.push_back(self.video_offset);
                self.recent_video_offsets.drain(..self.recent_video_offsets.len().saturating_sub(8));
            }
        } else {
            self.video_end = presentation_time;
        }
        self.next_video_dts = Some(decode_time + self.video_offset + timestamps.duration);
        self.video_end = self.video_end.max(presentation_time + self.video_offset + timestamps.duration);
        timestamps.with_offset(self.video_offset)
    }

    /// Advances past a video packet that has no usable timestamps.
    fn skip_video_packet(&mut self, timestamps: Timestamps) -> Timestamps {
        self.next_video_dts = self.next_video_dts.map(|expected| expected + timestamps.duration);
        timestamps
    }

    /// Corrects an audio packet's timestamps. `video_position` is [`Self::video_position`] when the packet was read.
    pub fn correct_audio(
        &mut self,
        timestamps: Timestamps,
        next_timestamps: Option<Timestamps>,
        video_position: Option<i64>,
    ) -> Timestamps {
        let Some(time) = timestamps.presentation_time() else {
            self.next_audio_pts = self.next_audio_pts.map(|expected| expected + timestamps.duration);
            return timestamps;
        };
        let is_continuous = |time: i64| {
            self.next_audio_pts.is_some_and(|expected| (time + self.audio_offset - expected).abs() < MAX_JITTER)
        };
        if !is_continuous(time) {
            if next_timestamps
                .and_then(|timestamps| timestamps.presentation_time())
                .is_some_and(|time| is_continuous(time - timestamps.duration))
            {
                return self.correct_audio(timestamps.without_times(), None, video_position);
            }
            self.audio_offset = self.select_audio_offset(time, video_position);
        }
        self.next_audio_pts = Some(time + self.audio_offset + timestamps.duration);
        timestamps.with_offset(self.audio_offset)
    }

    /// Selects the offset for audio that starts or resumes at `time`.
    fn select_audio_offset(&self, time: i64, video_position: Option<i64>) -> i64 {
        let Some(reference_time) = video_position.or(self.next_audio_pts) else { return self.audio_offset };
        let is_monotonic = |offset: &i64| self.next_audio_pts.is_none_or(|expected| time + offset > expected - SECOND);
        // Offsets older than the current audio offset are obsolete.
        let current_index =
            self.recent_video_offsets.iter().rposition(|offset| *offset == self.audio_offset).unwrap_or(0);
        let offsets =
            self.recent_video_offsets.range(current_index..).copied().chain([self.audio_offset]).filter(is_monotonic);
        let compute_distance = |offset: &i64| (time + offset - reference_time).abs();
        match offsets.min_by_key(compute_distance) {
            Some(offset) if self.allows_discontinuities && compute_distance(&offset) < MAX_DROPOUT => offset,
            Some(offset)
                if !self.allows_discontinuities
                    && time + offset < self.next_video_dts.unwrap_or(reference_time) + MAX_AUDIO_LEAD =>
            {
                offset
            }
            _ => {
                self.next_audio_pts.map_or(reference_time, |expected| {
                    if reference_time - expected > SECOND { reference_time } else { expected }
                }) - time
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FRAME_DURATION: i64 = 40_000;

    fn make_timestamps(time: i64) -> Timestamps {
        Timestamps { dts: Some(time), pts: Some(time), duration: FRAME_DURATION }
    }

    /// Corrects video and audio with identical timestamps. Audio is delayed by 12 packets, as in the demuxer.
    fn correct_streams(video: &[i64], audio: &[Option<i64>]) -> (Vec<Option<i64>>, Vec<Option<i64>>) {
        let (mut corrector, mut audio_queue) = (TimestampCorrector::new(true), VecDeque::new());
        let (mut video_times, mut audio_times) = (Vec::new(), Vec::new());
        for index in 0..video.len() + 12 {
            if let Some((time, audio_time)) = video.get(index).zip(audio.get(index)) {
                audio_queue.push_back((*audio_time, corrector.video_position()));
                audio_time.inspect(|time| corrector.record_audio_packet(make_timestamps(*time)));
                video_times.push(
                    corrector
                        .correct_video(
                            make_timestamps(*time),
                            video.get(index + 1).copied().map(make_timestamps),
                            || false,
                        )
                        .pts,
                );
            }
            if index >= 12
                && let Some((time, video_position)) = audio_queue.pop_front()
            {
                audio_times.push(
                    time.and_then(|time| corrector.correct_audio(make_timestamps(time), None, video_position).pts),
                );
            }
        }
        (video_times, audio_times)
    }

    #[test]
    fn outlier_timestamp_does_not_shift_other_packets() {
        let times = [0, FRAME_DURATION, 5 * SECOND, 3 * FRAME_DURATION, -900 * SECOND, 5 * FRAME_DURATION];
        let expected = [Some(0), Some(FRAME_DURATION), None, Some(3 * FRAME_DURATION), None, Some(5 * FRAME_DURATION)];
        assert_eq!(correct_streams(&times, &[None; 6]).0, expected);
    }

    #[test]
    fn short_dropout_is_preserved_as_a_gap() {
        let times = [0, FRAME_DURATION, 3 * SECOND, 3 * SECOND + FRAME_DURATION];
        assert_eq!(correct_streams(&times, &times.map(Some)), (times.map(Some).to_vec(), times.map(Some).to_vec()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn video_and_audio_stay_in_sync_across_discontinuities(
            segments in prop::collection::vec((11..90_000i64, any::<bool>(), 20..60i64, 0..15i64), 1..6),
        ) {
            let (mut video, mut audio, mut segment_start) = (Vec::new(), Vec::new(), 0);
            for (segment_index, (jump_s, is_backward, frame_count, silent_count)) in segments.into_iter().enumerate() {
                segment_start += if segment_index == 0 { 0 } else if is_backward { -jump_s } else { jump_s } * SECOND;
                video.extend((0..frame_count).map(|frame| segment_start + frame * FRAME_DURATION));
                let get_audio_time = |frame| (frame >= silent_count).then_some(segment_start + frame * FRAME_DURATION);
                audio.extend((0..frame_count).map(get_audio_time));
                segment_start += frame_count * FRAME_DURATION;
            }
            let (video_times, audio_times) = correct_streams(&video, &audio);
            for index in 0..video.len() {
                prop_assert_eq!(video_times[index], Some(index as i64 * FRAME_DURATION));
                prop_assert_eq!(audio_times[index], audio[index].and(video_times[index]));
            }
        }
    }
}
