//! Detects commercial breaks and the spots in them.
//!
//! Three logistic models score the [`features`]: whether a segment is advertising, whether a cut splices unrelated
//! footage, and whether an advert ends at a cut. An Ad-Net can replace the first. Viterbi decoding with a duration
//! model then selects the breaks, so break boundaries are always cuts.

pub mod features;
mod signal_series;
mod visual_features;
mod viterbi;
mod weights;

use anyhow::{Result, ensure};
pub use signal_series::SignalSeries;
pub use weights::{BreakDetectorConfig, CHECKPOINT_KIND, EMBEDDING_KEY_PREFIX, LOGISTIC_MODELS, MAX_Z_SCORE};

use self::features::BreakFeatures;
use self::signal_series::compute_mean;
use self::viterbi::{ScoredCut, SpotSpan};
use self::weights::{BreakDetectorWeights, parse_built_in_checkpoint};
use crate::job::{BreakSettings, Job};
use crate::lake::rows::{Break, BreakSpot, VideoRows};
use crate::models::adnet;
use crate::models::device::{Devices, SharedModel};
use crate::models::structuring::checkpoint::Checkpoint;

/// Increment when a change to this module changes its rows.
const VERSION: u32 = 1;
// Clamps on the logits of the three models.
const MAX_SEGMENT_LOGIT: f64 = 5.0;
const MAX_SPLICE_LOGIT: f64 = 6.0;
const MAX_ADVERT_END_LOGIT: f64 = 2.5;
/// A spot's category is null below this probability.
const MIN_CATEGORY_PROBABILITY: f32 = 0.4;

/// Detects commercial breaks. It runs on the CPU, because its matrices are too small to be worth a GPU transfer.
pub struct BreakDetector {
    weights: SharedModel<BreakDetectorWeights>,
    settings: BreakSettings,
    /// The category names of the job's Ad-Net, if it has one.
    adnet_categories: Option<Vec<String>>,
    is_ocr_enabled: bool,
}

fn logit_to_probability(logit: f64) -> f32 {
    (1.0 / (1.0 + (-logit).exp())) as f32
}

/// Maps an Ad-Net logit, in hundredths, to a bounded logit. Raw logits grow with training regardless of accuracy.
fn squash_adnet_logit(scaled_logit: f32) -> f64 {
    4.0 * (f64::from(scaled_logit) / 25.0).tanh()
}

impl BreakDetector {
    /// Loads the job's detector, or the built-in one. Call once per process.
    pub fn load(job: &Job, devices: &Devices) -> Result<Self> {
        let (mut weights, adnet) = match open_checkpoint(job)? {
            Some(checkpoint) if checkpoint.metadata.kind == CHECKPOINT_KIND => {
                (BreakDetectorWeights::from_checkpoint(&checkpoint)?, None)
            }
            adnet => (
                BreakDetectorWeights::load_built_in()?,
                adnet.map(|checkpoint| checkpoint.parse_model_config::<adnet::AdNetConfig>()).transpose()?,
            ),
        };
        let (training_model, model) = (&weights.config.frames_model, job.frames.model_name());
        // Compare the last path component: a local model is identified by its directory name only.
        if job.frames.enabled && training_model.rsplit('/').next() != model.rsplit('/').next() {
            tracing::warn!(
                "the break detector was trained on {training_model} embeddings; with {model} its linear probe is disabled"
            );
            weights.embeddings =
                weights.config.prompts.compute_embeddings(&job.frames.model, devices.primary_device())?;
        }
        let adnet = adnet.map(|config| config.categories);
        Ok(Self {
            weights: SharedModel::new(weights),
            settings: job.breaks.clone(),
            adnet_categories: adnet,
            is_ocr_enabled: job.ocr.enabled,
        })
    }

    /// Loads a trained detector with default settings, for embeddings of the model that it was trained on.
    pub fn from_checkpoint(checkpoint: &Checkpoint, is_ocr_enabled: bool) -> Result<Self> {
        Ok(Self {
            weights: SharedModel::new(BreakDetectorWeights::from_checkpoint(checkpoint)?),
            settings: BreakSettings::default(),
            adnet_categories: None,
            is_ocr_enabled,
        })
    }

    /// Returns the version, settings and weights that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let BreakSettings { enabled: _, detector: _, bias, min_break_s, min_programme_s } = job.breaks;
        let weights = [Some(parse_built_in_checkpoint()?), open_checkpoint(job)?]
            .into_iter()
            .flatten()
            .map(|checkpoint| checkpoint.compute_fingerprint());
        let weights = weights.collect::<Vec<_>>().join(" ");
        Ok(format!("breaks {VERSION} {weights} bias {bias} least {min_break_s} {min_programme_s}"))
    }

    /// Computes the `breaks` and `break_spots` rows of one video.
    pub fn detect_breaks(&self, rows: &VideoRows) -> Result<(Vec<Break>, Vec<BreakSpot>)> {
        let features = BreakFeatures::new(rows, &self.weights.embeddings, self.is_ocr_enabled)?;
        let cuts = self.score_cuts(rows, &features)?;
        let mut spots = Vec::new();
        for (break_number, spans) in (0..).zip(viterbi::decode_breaks(&cuts, &self.settings)) {
            let break_logit = spans.iter().map(|span| span.logit).sum::<f64>() / spans.len() as f64;
            for (index, &SpotSpan { start_cut, end_cut, logit }) in spans.iter().enumerate() {
                let (start_s, end_s) = (cuts[start_cut].time_s, cuts[end_cut].time_s);
                let category = self
                    .classify_spot(&features, start_s, end_s)
                    .filter(|(_, score)| *score >= MIN_CATEGORY_PROBABILITY);
                spots.push(BreakSpot {
                    start_s,
                    end_s,
                    break_number,
                    // An interior spot scores at least the mean logit of its break.
                    score: logit_to_probability(if index > 0 && index + 1 < spans.len() {
                        logit.max(break_logit)
                    } else {
                        logit
                    }),
                    boundary_score: if index == 0 { 1.0 } else { logit_to_probability(cuts[start_cut].splice_logit) },
                    category: category.map(|(name, _)| name.clone()),
                    category_score: category.map_or(0.0, |(_, score)| score),
                });
            }
        }
        Ok((
            Break::from_spots(&spots).into_iter().map(|break_row| break_row.with_channel_times(&rows.video)).collect(),
            spots,
        ))
    }

    fn score_cuts(&self, rows: &VideoRows, features: &BreakFeatures) -> Result<Vec<ScoredCut>> {
        let BreakDetectorWeights { segment_model, splice_model, advert_end_model, .. } = &*self.weights;
        let (mut cuts, mut segments, mut cumulative_logit) =
            (vec![ScoredCut::default()], features.compute_segments().into_iter().peekable(), 0.0);
        // Without frame embeddings there is no evidence against a splice.
        let min_splice_logit = if rows.frames.is_empty() { 0.0 } else { f64::MIN };
        for shot in &rows.shots {
            while let Some(segment) = segments.next_if(|segment| segment.end_s <= shot.end_s) {
                let logit = match self.adnet_categories {
                    Some(_) => squash_adnet_logit(compute_mean(features.signals.get_values_between(
                        |row| &row.adnet_odds,
                        segment.start_s,
                        segment.end_s,
                    ))),
                    None => segment_model.compute_logit(&segment.features),
                };
                cumulative_logit += if logit.is_nan() {
                    0.0
                } else {
                    logit.clamp(-MAX_SEGMENT_LOGIT, MAX_SEGMENT_LOGIT) * (segment.end_s - segment.start_s)
                };
            }
            cuts.push(ScoredCut {
                time_s: shot.end_s,
                cumulative_logit,
                splice_logit: splice_model
                    .compute_logit(&features.compute_splice_features(shot.end_s)?)
                    .clamp(min_splice_logit, MAX_SPLICE_LOGIT),
                advert_end_logit: if self.adnet_categories.is_some() {
                    0.0
                } else {
                    advert_end_model
                        .compute_logit(&features.compute_advert_end_features(shot.end_s))
                        .clamp(-MAX_ADVERT_END_LOGIT, MAX_ADVERT_END_LOGIT)
                },
            });
        }
        Ok(cuts)
    }

    /// Returns the most probable category of the spot from `start_s` to `end_s`, and its probability.
    fn classify_spot(&self, features: &BreakFeatures, start_s: f64, end_s: f64) -> Option<(&String, f32)> {
        let weights: Vec<(&String, f32)> = match self.adnet_categories.as_ref().filter(|names| !names.is_empty()) {
            Some(names) => {
                let votes = features.signals.get_values_between(|row| &row.adnet_category, start_s, end_s);
                (0..)
                    .zip(names)
                    .map(|(index, name)| (name, votes.clone().filter(|&vote| vote as i32 == index).count() as f32))
                    .collect()
            }
            None => {
                // The weighting favors the frames that match best, since most frames of an advert omit the product.
                let frames = &features.visual.category_logits[features.visual.find_frames_between(start_s, end_s)];
                let compute_weight =
                    |index: usize| frames.iter().map(|logits| (logits[index] / 2.0).exp()).sum::<f32>().powi(2);
                self.weights
                    .config
                    .prompts
                    .category_names()
                    .enumerate()
                    .map(|(index, name)| (name, compute_weight(index)))
                    .collect()
            }
        };
        let total: f32 = weights.iter().map(|(_, weight)| weight).sum();
        let (name, weight) =
            weights.into_iter().max_by(|left, right| left.1.total_cmp(&right.1)).filter(|_| total > 0.0)?;
        Some((name, weight / total))
    }
}

/// Opens the checkpoint in `breaks.detector`, which may be a detector or an Ad-Net.
fn open_checkpoint(job: &Job) -> Result<Option<Checkpoint>> {
    let Some(directory) = &job.breaks.detector else { return Ok(None) };
    let checkpoint = Checkpoint::open_any(directory)?;
    let kind = checkpoint.metadata.kind.as_str();
    ensure!(
        [CHECKPOINT_KIND, adnet::CHECKPOINT_KIND].contains(&kind),
        "{} is a {kind} checkpoint, expected a detector or an adnet checkpoint",
        directory.display()
    );
    ensure!(kind == CHECKPOINT_KIND || job.signals.enabled, "an Ad-Net checkpoint requires `signals.enabled = true`");
    Ok(Some(checkpoint))
}

/// Opens the checkpoint in `breaks.detector` if it is an Ad-Net.
pub fn open_adnet_checkpoint(job: &Job) -> Result<Option<Checkpoint>> {
    Ok(open_checkpoint(job)?.filter(|checkpoint| checkpoint.metadata.kind == adnet::CHECKPOINT_KIND))
}
