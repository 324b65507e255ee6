//! Accumulates per-video match results. Retracting a result restores the state that would exist without it.

use std::collections::BTreeMap;

use ordered_float::OrderedFloat;
use serde::{Deserialize, Serialize};

use super::bootstrap;
use super::boundaries::BoundaryCounts;
use super::matching::{VideoMatchResult, VideoScore};
use super::ranking::{ByThreshold, LabelRanking, RankingEntry, compute_mean};

/// Selects optional parts of a summary. The default computes only the scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SummaryOptions {
    /// Number of bootstrap resamples for confidence intervals.
    pub resample_count: usize,
    /// Number of lowest-scoring videos to list.
    pub worst_video_count: usize,
    /// Whether to include precision-recall curves and the ids of videos that occur on one side only.
    pub include_lists: bool,
}

impl SummaryOptions {
    /// The defaults of `adscope eval`.
    pub const FULL: Self = Self { resample_count: 1000, worst_video_count: 10, include_lists: true };
}

/// The accumulated match results, or one worker's shard of them.
#[derive(Default)]
pub struct MetricAccumulator {
    rankings: BTreeMap<u32, LabelRanking>,
    /// Bootstrap bucket and multiplicity of each video.
    videos: BTreeMap<VideoScore, (u16, i32)>,
}

/// Summary of one label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LabelSummary {
    pub truth_count: u64,
    pub prediction_count: u64,
    pub average_precisions: ByThreshold,
    pub precision_curve: Vec<f64>,
    pub resampled_aps: Vec<f64>,
}

/// Summary of an accumulator. Summaries of disjoint shards merge into the summary of their union.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EvaluationSummary {
    pub(super) options: SummaryOptions,
    pub(super) labels: BTreeMap<u32, LabelSummary>,
    pub(super) boundaries: BTreeMap<u16, BoundaryCounts>,
    pub(super) common_video_count: usize,
    pub(super) truth_only: Vec<String>,
    pub(super) predictions_only: Vec<String>,
    pub(super) worst_videos: Vec<VideoScore>,
}

impl MetricAccumulator {
    /// Adds `result` with `multiplicity`. A negative value retracts it.
    pub fn add_result(&mut self, result: &VideoMatchResult, multiplicity: i32) {
        if let Some(video) = &result.video_score {
            self.videos.entry(video.clone()).or_insert((result.bucket, 0)).1 += multiplicity;
        }
        for label_group in result.true_labels.chunk_by(u32::eq) {
            self.invalidate_ranking(label_group[0])
                .truth_counts
                .push((result.bucket, i64::from(multiplicity) * label_group.len() as i64));
        }
        for label_group in result.detections.chunk_by(|left, right| left.label == right.label) {
            self.invalidate_ranking(label_group[0].label)
                .entries
                .extend(label_group.iter().map(|detection| RankingEntry::new(detection, result.bucket, multiplicity)));
        }
    }

    fn invalidate_ranking(&mut self, label: u32) -> &mut LabelRanking {
        let ranking = self.rankings.entry(label).or_default();
        ranking.cached_average_precisions = None;
        ranking
    }

    /// Computes the summary. Only labels that changed since the last call are ranked again.
    pub fn summarize(&mut self, options: SummaryOptions) -> EvaluationSummary {
        let mut summary =
            EvaluationSummary { options, labels: self.summarize_labels(options), ..EvaluationSummary::default() };
        self.videos.retain(|_, (_, multiplicity)| *multiplicity != 0);
        for (video, (bucket, _)) in &self.videos {
            summary.boundaries.entry(*bucket).or_default().add_scaled(video.boundaries, 1);
            match (video.has_truth, video.has_predictions) {
                (true, true) => summary.common_video_count += 1,
                _ if !options.include_lists => {}
                (true, false) => summary.truth_only.push(video.video_id.clone()),
                (false, _) => summary.predictions_only.push(video.video_id.clone()),
            }
        }
        if options.worst_video_count > 0 {
            summary.worst_videos = select_worst_videos(
                self.videos.keys().filter(|video| video.has_truth && video.has_predictions),
                options,
            );
        }
        summary
    }

    fn summarize_labels(&mut self, options: SummaryOptions) -> BTreeMap<u32, LabelSummary> {
        let average_precisions: Vec<_> = self.rankings.values_mut().map(LabelRanking::consolidate_and_score).collect();
        let rankings: Vec<_> = self
            .rankings
            .values()
            .zip(&average_precisions)
            .map(|(ranking, average_precisions)| (ranking, compute_mean(*average_precisions)))
            .collect();
        let resampled_aps = if options.resample_count > 0 {
            bootstrap::resample_average_precisions(&rankings, options.resample_count)
        } else {
            vec![Vec::new(); rankings.len()]
        };
        let summaries = self.rankings.iter().zip(average_precisions).zip(resampled_aps).map(
            |(((&label, ranking), average_precisions), resampled_aps)| {
                let (truth_count, prediction_count) = (ranking.truth_count(), ranking.prediction_count());
                let precision_curve = if options.include_lists && truth_count > 0 {
                    ranking.compute_precision_curve()
                } else {
                    Vec::new()
                };
                (
                    label,
                    LabelSummary { truth_count, prediction_count, average_precisions, precision_curve, resampled_aps },
                )
            },
        );
        summaries.collect()
    }
}

fn select_worst_videos<'a>(videos: impl Iterator<Item = &'a VideoScore>, options: SummaryOptions) -> Vec<VideoScore> {
    let mut videos: Vec<_> = videos.collect();
    videos.sort_by_key(|video| (OrderedFloat(video.score()), OrderedFloat(video.boundaries.f1()), &video.video_id));
    videos.into_iter().take(options.worst_video_count).cloned().collect()
}

impl EvaluationSummary {
    /// Merges the summaries of disjoint `shards`.
    pub fn from_shards(shards: impl IntoIterator<Item = Self>) -> Self {
        let mut merged = Self::default();
        for shard in shards {
            merged.options = shard.options;
            merged.labels.extend(shard.labels);
            for (bucket, counts) in shard.boundaries {
                merged.boundaries.entry(bucket).or_default().add_scaled(counts, 1);
            }
            merged.common_video_count += shard.common_video_count;
            merged.truth_only.extend(shard.truth_only);
            merged.predictions_only.extend(shard.predictions_only);
            merged.worst_videos.extend(shard.worst_videos);
        }
        merged.truth_only.sort();
        merged.predictions_only.sort();
        merged.worst_videos = select_worst_videos(merged.worst_videos.iter(), merged.options);
        merged
    }
}
