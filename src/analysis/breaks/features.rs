//! The break detector's input features, per keyframe segment and per cut. An unavailable feature is NaN.
//!
//! Features are invariant to the recording's gain. A segment's features come from its own shot only, so scores do not
//! blur across cuts. The feature names are stored in checkpoints.

use std::collections::BTreeMap;

use anyhow::Result;
use tch::Tensor;

use super::signal_series::{SignalColumn, SignalSeries, compute_max, compute_mean, compute_min};
use super::visual_features::{BLACK_THRESHOLD, FrameLogits, VisualFeatures};
use crate::analysis::similarity::MIN_OVERLAP_S;
use crate::lake::rows::{Shot, TextLine, VideoRows};

/// Features that separate advertising from programme, in the order of [`KeyframeSegment::features`].
pub const SEGMENT_FEATURE_NAMES: &[&str] =
    &["probe", "prompts", "manner", "shot_length", "saturation", "tonality", "bass", "treble", "standing_text"];
/// Features that detect a splice of unrelated footage, in the order of [`BreakFeatures::compute_splice_features`].
pub const SPLICE_FEATURE_NAMES: &[&str] =
    &["likeness_2s", "likeness_6s", "likeness_15s", "hush", "black", "bass", "treble", "tonality", "text_carries_on"];
/// Features that detect the end of an advert, in the order of [`BreakFeatures::compute_advert_end_features`].
pub const ADVERT_END_FEATURE_NAMES: &[&str] = &["last_frame", "last_seconds", "motion"];

/// Text displayed for longer than this many seconds counts as a caption or a channel logo.
const MIN_PERSISTENT_TEXT_S: f64 = 8.0;

/// The time range of a shot that one keyframe represents.
pub struct KeyframeSegment {
    /// Start, in seconds.
    pub start_s: f64,
    /// End, in seconds.
    pub end_s: f64,
    /// Index of its frame in [`VisualFeatures`].
    pub frame_index: Option<usize>,
    /// The values of [`SEGMENT_FEATURE_NAMES`].
    pub features: Vec<f32>,
}

/// Computes the features of one video.
pub struct BreakFeatures<'a> {
    shots: &'a [Shot],
    /// Features derived from the frame embeddings.
    pub visual: VisualFeatures,
    pub(super) signals: SignalSeries,
    /// Intervals with persistent text, then intervals in which text spans a cut. `None` if OCR did not run.
    text_intervals: Option<[IntervalSet; 2]>,
}

/// Sorted, disjoint time intervals.
struct IntervalSet(Vec<(f64, f64)>);

impl IntervalSet {
    fn from_spans(spans: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut spans: Vec<_> = spans.filter(|(start_s, end_s)| start_s < end_s).collect();
        spans.sort_by(|left, right| left.0.total_cmp(&right.0));
        spans.dedup_by(|next, previous| {
            let overlaps = next.0 <= previous.1;
            previous.1 = if overlaps { previous.1.max(next.1) } else { previous.1 };
            overlaps
        });
        Self(spans)
    }

    fn evaluate_indicator(&self, time_s: f64) -> f32 {
        f32::from(self.0.get(self.0.partition_point(|span| span.1 <= time_s)).is_some_and(|span| span.0 <= time_s))
    }
}

impl<'a> BreakFeatures<'a> {
    /// `embeddings` is passed to [`VisualFeatures::new`]. `has_ocr` distinguishes a video without text from one on
    /// which OCR did not run.
    pub fn new(rows: &'a VideoRows, embeddings: &BTreeMap<String, Tensor>, has_ocr: bool) -> Result<Self> {
        let signals = SignalSeries::from_rows(&rows.signals);
        let iter_text_spans = || rows.ocr.iter().map(|&TextLine { start_s, end_s, .. }| (start_s, end_s));
        let persistent_text = IntervalSet::from_spans(
            iter_text_spans().filter(|(start_s, end_s)| end_s - start_s > MIN_PERSISTENT_TEXT_S),
        );
        let spanning_text = IntervalSet::from_spans(
            iter_text_spans().map(|(start_s, end_s)| (start_s + MIN_OVERLAP_S, end_s - MIN_OVERLAP_S)),
        );
        let visual = VisualFeatures::new(&rows.frames, &signals, embeddings)?;
        Ok(Self {
            shots: &rows.shots,
            visual,
            signals,
            text_intervals: has_ocr.then_some([persistent_text, spanning_text]),
        })
    }

    /// Partitions the video into segments, in time order.
    pub fn compute_segments(&self) -> Vec<KeyframeSegment> {
        let mut segments = Vec::new();
        for shot in self.shots {
            let (frames, times) = (self.visual.find_frames_between(shot.start_s, shot.end_s), &self.visual.times);
            if frames.is_empty() {
                segments.push(self.compute_segment(shot, shot.start_s, shot.end_s, None));
            }
            for frame_index in frames.clone() {
                let start_s = if frame_index == frames.start {
                    shot.start_s
                } else {
                    times[frame_index - 1].midpoint(times[frame_index])
                };
                let end_s = if frame_index + 1 == frames.end {
                    shot.end_s
                } else {
                    times[frame_index].midpoint(times[frame_index + 1])
                };
                segments.push(self.compute_segment(shot, start_s, end_s, Some(frame_index)));
            }
        }
        segments
    }

    fn compute_segment(&self, shot: &Shot, start_s: f64, end_s: f64, frame_index: Option<usize>) -> KeyframeSegment {
        let logits = frame_index.map_or(FrameLogits::UNAVAILABLE, |index| self.visual.frame_logits[index]);
        let average_column =
            |column: SignalColumn| compute_mean(self.signals.get_values_between(column, start_s, end_s));
        let features = vec![
            logits.probe,
            logits.advert,
            logits.advert_style,
            (shot.end_s - shot.start_s).clamp(0.5, 12.0).ln() as f32,
            average_column(|row| &row.saturation),
            average_column(|row| &row.tonality),
            average_column(|row| &row.bass),
            average_column(|row| &row.treble),
            self.text_intervals
                .as_ref()
                .map_or(f32::NAN, |[persistent_text, _]| persistent_text.evaluate_indicator(start_s.midpoint(end_s))),
        ];
        KeyframeSegment { start_s, end_s, frame_index, features }
    }

    /// Returns the values of [`SPLICE_FEATURE_NAMES`] at `cut_s`.
    pub fn compute_splice_features(&self, cut_s: f64) -> Result<Vec<f32>> {
        let get_values = |column: SignalColumn, start_s: f64, end_s: f64| {
            self.signals.get_values_between(column, cut_s + start_s, cut_s + end_s)
        };
        let compute_change = |column: SignalColumn| {
            (compute_mean(get_values(column, -4.0, -0.3)) - compute_mean(get_values(column, 0.3, 4.0))).abs().sqrt()
        };
        let [similarity_2s, similarity_6s, similarity_15s] =
            self.visual.compute_max_similarities(cut_s, [2.0, 6.0, 15.0])?;
        let loudness_drop = compute_max(get_values(|row| &row.loudness, -3.0, 3.0))
            - compute_min(get_values(|row| &row.quietest, -0.2, 0.2));
        let min_highlight = compute_min(get_values(|row| &row.highlight, -0.3, 0.3));
        Ok(vec![
            similarity_2s,
            similarity_6s,
            similarity_15s,
            loudness_drop.clamp(10.0, 60.0),
            if min_highlight.is_nan() { min_highlight } else { f32::from(min_highlight < BLACK_THRESHOLD) },
            compute_change(|row| &row.bass),
            compute_change(|row| &row.treble),
            compute_change(|row| &row.tonality),
            self.text_intervals.as_ref().map_or(f32::NAN, |[_, spanning_text]| spanning_text.evaluate_indicator(cut_s)),
        ])
    }

    /// Returns the values of [`ADVERT_END_FEATURE_NAMES`] at `cut_s`.
    pub fn compute_advert_end_features(&self, cut_s: f64) -> Vec<f32> {
        let iter_end_card_logits = |radius_s: f64| {
            self.visual.frame_logits[self.visual.find_frames_between(cut_s - radius_s, cut_s)]
                .iter()
                .map(|logits| logits.end_card)
        };
        let last_logit = iter_end_card_logits(8.0).next_back().unwrap_or(f32::NAN);
        let motion =
            compute_mean(self.signals.get_values_between(|row| &row.motion, cut_s - 1.5, cut_s - 0.4).map(f32::ln_1p));
        vec![last_logit, compute_max(iter_end_card_logits(4.0)).max(last_logit), motion]
    }
}
