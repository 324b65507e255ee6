//! Builds the training samples of the detector's three logistic models, and fits its linear probe.

use anyhow::{Result, ensure};
use serde::Serialize;
use tch::{Device, Kind, Tensor};

use super::labels::is_advert;
use super::splice::LabeledRecording;
use crate::analysis::breaks::features::{BreakFeatures, KeyframeSegment, SEGMENT_FEATURE_NAMES};

/// Segment features are averaged over windows of this many seconds, because a spot is scored by its mean logit.
const WINDOW_S: f64 = 8.0;
/// A cut matches a labeled boundary if it is less than this many seconds away.
const BOUNDARY_TOLERANCE_S: f64 = 0.5;
/// L2 penalty of the probe, relative to its mean squared error.
const RIDGE_PENALTY: f64 = 0.02;
const FOLD_COUNT: usize = 8;

/// One training sample of a logistic model.
#[derive(Serialize)]
pub struct LogisticSample {
    pub features: Vec<f32>,
    pub target: bool,
    /// Its weight in the loss.
    pub weight: f32,
}

/// Accumulates the samples of the three logistic models.
#[derive(Default)]
pub struct TrainingSamples {
    segment_samples: Vec<LogisticSample>,
    /// For each of `segment_samples`, its mean frame embedding and the index of its video.
    embeddings: Vec<(Tensor, usize)>,
    video_count: usize,
    splice_samples: Vec<LogisticSample>,
    advert_end_samples: Vec<LogisticSample>,
}

/// Gives both classes the same total weight, so that the model's logit is a log-likelihood ratio.
fn balance_class_weights(samples: &mut [LogisticSample]) {
    let sum_weights =
        |target: bool| samples.iter().filter(|sample| sample.target == target).map(|sample| sample.weight).sum::<f32>();
    let totals = [sum_weights(false), sum_weights(true)];
    samples.iter_mut().for_each(|sample| sample.weight /= 2.0 * totals[usize::from(sample.target)]);
}

impl TrainingSamples {
    pub fn add_segments(&mut self, recording: &LabeledRecording, features: &BreakFeatures) {
        let mut segments = features.compute_segments();
        segments.retain(|segment| segment.frame_index.is_some());
        let get_window_key = |segment: &KeyframeSegment| {
            let middle_s = segment.start_s.midpoint(segment.end_s);
            ((middle_s / WINDOW_S) as usize, is_advert(&recording.breaks, middle_s))
        };
        for segments in segments.chunk_by(|left, right| get_window_key(left) == get_window_key(right)) {
            let durations = Tensor::from_slice(&Vec::from_iter(
                segments.iter().map(|segment| (segment.end_s - segment.start_s) as f32),
            ));
            let duration_s = durations.sum(None).double_value(&[]);
            let compute_weighted_mean = |rows: Tensor| (&durations / duration_s).matmul(&rows);
            let frame_indices = Tensor::from_slice(&Vec::from_iter(
                segments.iter().filter_map(|segment| Some(segment.frame_index? as i64)),
            ));
            self.embeddings.push((
                compute_weighted_mean(features.visual.embeddings.index_select(0, &frame_indices)),
                self.video_count,
            ));
            let mean_features = compute_weighted_mean(Tensor::from_slice2(&Vec::from_iter(
                segments.iter().map(|segment| &segment.features),
            )));
            // Windows of one video are correlated, so its total weight grows with the square root of its duration.
            let weight = (duration_s / recording.rows.video.duration_s.sqrt()) as f32;
            let features = (0..SEGMENT_FEATURE_NAMES.len() as i64)
                .map(|index| mean_features.double_value(&[index]) as f32)
                .collect();
            self.segment_samples.push(LogisticSample { features, target: get_window_key(&segments[0]).1, weight });
        }
        self.video_count += 1;
    }

    pub fn add_cuts(&mut self, recording: &LabeledRecording, features: &BreakFeatures) -> Result<()> {
        let break_boundaries: Vec<f64> =
            recording.breaks.iter().flat_map(|&(start_s, end_s)| [start_s, end_s]).collect();
        for cut_s in recording.rows.shots.iter().skip(1).map(|shot| shot.start_s) {
            let is_splice = recording
                .splice_times
                .as_ref()
                .unwrap_or(&break_boundaries)
                .iter()
                .any(|splice_s| (splice_s - cut_s).abs() < BOUNDARY_TOLERANCE_S);
            // An EDL does not mark the splices inside a break, so those cuts are unlabeled.
            if is_splice || recording.splice_times.is_some() || !is_advert(&recording.breaks, cut_s) {
                let is_advert_end = is_splice && is_advert(&recording.breaks, cut_s - 2.0 * BOUNDARY_TOLERANCE_S);
                self.splice_samples.push(LogisticSample {
                    features: features.compute_splice_features(cut_s)?,
                    target: is_splice,
                    weight: 1.0,
                });
                self.advert_end_samples.push(LogisticSample {
                    features: features.compute_advert_end_features(cut_s),
                    target: is_advert_end,
                    weight: 1.0,
                });
            }
        }
        Ok(())
    }

    /// Returns the samples of each logistic model, and the probe.
    pub fn finish(mut self) -> Result<([Vec<LogisticSample>; 3], Tensor)> {
        let has_class = |samples: &[LogisticSample], target: bool| samples.iter().any(|sample| sample.target == target);
        ensure!(has_class(&self.segment_samples, true), "the training videos contain no advertising");
        ensure!(has_class(&self.segment_samples, false), "the training videos contain no programme");
        ensure!(
            has_class(&self.advert_end_samples, true) && has_class(&self.splice_samples, false),
            "the training videos need a break that ends on a cut, and a cut that is not a break boundary"
        );
        balance_class_weights(&mut self.segment_samples);
        balance_class_weights(&mut self.advert_end_samples);
        let (scores, probe) = self.fit_probe()?;
        self.segment_samples.iter_mut().zip(scores).for_each(|(sample, score)| sample.features[0] = score);
        Ok(([self.segment_samples, self.splice_samples, self.advert_end_samples], probe))
    }

    /// Fits cross-validated ridge regressions. Returns each window's out-of-fold score, and the mean weight vector.
    fn fit_probe(&self) -> Result<(Vec<f32>, Tensor)> {
        let embeddings = Tensor::stack(&Vec::from_iter(self.embeddings.iter().map(|(embedding, _)| embedding)), 0);
        let collect_column = |get_value: fn(&LogisticSample) -> f32| {
            Tensor::from_slice(&Vec::from_iter(self.segment_samples.iter().map(get_value)))
        };
        let (sample_weights, targets) =
            (collect_column(|sample| sample.weight), collect_column(|sample| if sample.target { 1.0 } else { -1.0 }));
        // With fewer videos than folds, contiguous ranges of windows are held out instead of whole videos.
        let assign_fold = |(index, &(_, video_index)): (usize, &(Tensor, usize))| {
            (if self.video_count < FOLD_COUNT {
                index * FOLD_COUNT / self.embeddings.len()
            } else {
                video_index % FOLD_COUNT
            }) as i64
        };
        let folds = Tensor::from_slice(&Vec::from_iter(self.embeddings.iter().enumerate().map(assign_fold)));
        let (mean_embedding, embedding_dim) = (sample_weights.matmul(&embeddings), embeddings.size()[1]);
        let centered = &embeddings - &mean_embedding;
        let (mut scores, mut probe) = (targets.zeros_like(), mean_embedding.zeros_like());
        for fold in 0..FOLD_COUNT as i64 {
            let held_out_mask = folds.eq(fold).to_kind(Kind::Float);
            let weighted = centered.tr() * (&sample_weights - &sample_weights * &held_out_mask);
            let gram =
                weighted.matmul(&centered) + Tensor::eye(embedding_dim, (Kind::Float, Device::Cpu)) * RIDGE_PENALTY;
            let weights =
                weighted.mv(&targets).unsqueeze(1).f_cholesky_solve(&gram.f_linalg_cholesky(false)?, false)?.squeeze();
            scores += centered.mv(&weights) * held_out_mask;
            probe += weights / FOLD_COUNT as f64;
        }
        Ok((Vec::try_from(scores + mean_embedding.dot(&probe))?, probe))
    }
}
