//! Break features derived from frame embeddings: prompt logits, and similarity across a cut.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor};

use super::signal_series::{SignalSeries, compute_max};
use crate::analysis::similarity::{CutWindows, iter_pairs};
use crate::lake::rows::Frame;
use crate::models::siglip::embed_texts_cached;

/// A frame is black if its `highlight` signal is below this value.
pub const BLACK_THRESHOLD: f32 = 24.0;
/// Converts cosine similarities to logits; approximately SigLIP's logit scale.
const LOGIT_SCALE: f64 = 100.0;
/// Clamp on the difference between two prompt groups' logits for one frame.
const MAX_PROMPT_LOGIT: f64 = 6.0;

/// The prompts that frames are compared with. `prompts.toml` documents each list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BreakPrompts {
    advert: Vec<String>,
    programme: Vec<String>,
    end_card: Vec<String>,
    advert_frames: Vec<String>,
    programme_frames: Vec<String>,
    subjects: Vec<String>,
    categories: BTreeMap<String, Vec<String>>,
}

impl BreakPrompts {
    /// Returns the prompts used to train a new detector.
    pub fn built_in() -> Self {
        toml::from_str(include_str!("prompts.toml")).expect("prompts.toml is valid")
    }

    /// Iterates over the category names in sorted order.
    pub fn category_names(&self) -> impl Iterator<Item = &String> {
        self.categories.keys()
    }

    /// Embeds the prompts with the text encoder of `model`. Returns one CPU matrix per prompt group.
    pub fn compute_embeddings(&self, model: &str, device: Device) -> Result<BTreeMap<String, Tensor>> {
        let expand_templates = |templates: &[String]| -> Vec<String> {
            templates
                .iter()
                .flat_map(|template| self.subjects.iter().map(|subject| template.replace("{}", subject)))
                .collect()
        };
        let (advert_style, programme_style) =
            (expand_templates(&self.advert_frames), expand_templates(&self.programme_frames));
        let named_lists = [
            ("advert", &self.advert),
            ("programme", &self.programme),
            ("end_card", &self.end_card),
            ("manner", &advert_style),
            ("plain", &programme_style),
        ];
        let categories = self.categories.iter().map(|(name, texts)| (format!("category.{name}"), texts));
        let lists: Vec<_> =
            named_lists.into_iter().map(|(name, texts)| (name.to_owned(), texts)).chain(categories).collect();
        let texts: Vec<String> = lists.iter().flat_map(|(_, texts)| texts.iter().cloned()).collect();
        let sizes: Vec<i64> = lists.iter().map(|(_, texts)| texts.len() as i64).collect();
        let vectors = Tensor::from_slice2(&embed_texts_cached(model, &texts, device)?).split_with_sizes(sizes, 0);
        let mut groups: BTreeMap<_, _> = lists.into_iter().map(|(name, _)| name).zip(vectors).collect();
        let style_direction =
            groups["manner"].mean_dim(0, true, Kind::Float) - groups["plain"].mean_dim(0, true, Kind::Float);
        groups.insert("manner".into(), style_direction);
        groups.remove("plain");
        Ok(groups)
    }
}

/// The logits of one frame against the prompt groups and the linear probe; NaN if unavailable.
#[derive(Clone, Copy)]
pub struct FrameLogits {
    pub advert: f32,
    pub advert_style: f32,
    pub end_card: f32,
    pub probe: f32,
}

impl FrameLogits {
    pub const UNAVAILABLE: Self =
        Self { advert: f32::NAN, advert_style: f32::NAN, end_card: f32::NAN, probe: f32::NAN };
}

/// The embeddings and logits of a video's non-black frames.
pub struct VisualFeatures {
    /// Timestamp of each frame in seconds.
    pub times: Vec<f64>,
    /// Frame embeddings, one per row.
    pub embeddings: Tensor,
    pub(super) frame_logits: Vec<FrameLogits>,
    /// For each frame, one logit per category.
    pub(super) category_logits: Vec<Vec<f32>>,
}

impl VisualFeatures {
    /// `prompt_embeddings` comes from [`BreakPrompts::compute_embeddings`] and may also contain a `probe` vector.
    pub fn new(frames: &[Frame], signals: &SignalSeries, prompt_embeddings: &BTreeMap<String, Tensor>) -> Result<Self> {
        let is_black = |frame: &Frame| {
            compute_max(signals.get_values_between(|row| &row.highlight, frame.time_s - 0.1, frame.time_s + 0.1))
                < BLACK_THRESHOLD
        };
        let frames: Vec<_> = frames.iter().filter(|frame| !is_black(frame)).collect();
        let times = frames.iter().map(|frame| frame.time_s).collect();
        if frames.is_empty() {
            return Ok(Self {
                times,
                embeddings: Tensor::new(),
                frame_logits: Vec::new(),
                category_logits: Vec::new(),
            });
        }
        let embedding_dim = prompt_embeddings["advert"].size()[1] as usize;
        ensure!(
            frames.iter().all(|frame| frame.embedding.len() == embedding_dim),
            "frame embeddings must have the {embedding_dim} dimensions of the break detector's prompt embeddings"
        );
        let values = frames.iter().map(|frame| frame.embedding.as_slice()).collect::<Vec<_>>().concat();
        let embeddings = Tensor::from_slice(&values).view([-1, embedding_dim as i64]);

        let compute_group_logits = |group: &Tensor| (embeddings.matmul(&group.tr()) * LOGIT_SCALE).logsumexp(1, false);
        let programme = compute_group_logits(&prompt_embeddings["programme"]);
        let compute_relative_logits = |name: &str| {
            (compute_group_logits(&prompt_embeddings[name]) - &programme).clamp(-MAX_PROMPT_LOGIT, MAX_PROMPT_LOGIT)
        };
        let probe =
            prompt_embeddings.get("probe").map_or_else(|| programme.full_like(f64::NAN), |probe| embeddings.mv(probe));
        let columns = Tensor::stack(
            &[
                compute_relative_logits("advert"),
                compute_group_logits(&prompt_embeddings["manner"]),
                compute_relative_logits("end_card"),
                probe,
            ],
            1,
        );
        let columns = Vec::<f32>::try_from(columns.flatten(0, 1))?;
        let frame_logits = columns.as_chunks().0.iter().map(|&[advert, advert_style, end_card, probe]| FrameLogits {
            advert,
            advert_style,
            end_card,
            probe,
        });
        let category_logits = prompt_embeddings
            .iter()
            .filter(|(name, _)| name.starts_with("category."))
            .map(|(_, group)| compute_group_logits(group));
        let category_logits = Tensor::stack(&category_logits.collect::<Vec<_>>(), 1);
        let category_count = category_logits.size()[1] as usize;
        let category_logits =
            Vec::<f32>::try_from(category_logits.flatten(0, 1))?.chunks(category_count).map(<[f32]>::to_vec).collect();
        Ok(Self { times, frame_logits: frame_logits.collect(), category_logits, embeddings })
    }

    /// Returns the indices of the frames with timestamps in `start_s..end_s`.
    pub fn find_frames_between(&self, start_s: f64, end_s: f64) -> Range<usize> {
        self.times.partition_point(|&time_s| time_s < start_s)..self.times.partition_point(|&time_s| time_s < end_s)
    }

    /// For each of the ascending `radii_s`, returns the maximum cosine similarity of a frame pair across `cut_s`.
    pub fn compute_max_similarities<const N: usize>(&self, cut_s: f64, radii_s: [f64; N]) -> Result<[f32; N]> {
        let find_windows = |radius_s| CutWindows::find(&self.times, cut_s, radius_s, usize::MAX);
        let Some(CutWindows { before, after }) = find_windows(radii_s[N - 1]) else { return Ok([f32::NAN; N]) };
        // These windows are too wide for a banded matrix, so the cosines come from one matrix product.
        let select_rows = |window: &Range<usize>| self.embeddings.narrow(0, window.start as i64, window.len() as i64);
        let cosines = Vec::<f32>::try_from(select_rows(&before).matmul(&select_rows(&after).tr()).flatten(0, 1))?;
        let get_cosine =
            |(row, column): (usize, usize)| cosines[(row - before.start) * after.len() + column - after.start];
        Ok(radii_s.map(|radius_s| {
            find_windows(radius_s)
                .map_or(f32::NAN, |windows| compute_max(iter_pairs(&windows.before, &windows.after).map(get_cosine)))
        }))
    }
}
