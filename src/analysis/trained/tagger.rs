//! Builds a trained tagger's input from a scene, and runs ensembles of taggers.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tch::Device;
use tch::nn::VarStore;

use super::ensemble::{average_scores, format_cache_key, open_checkpoints};
use super::source::{FeatureSource, find_nearest_frame};
use super::text::{SceneTokenizer, TextInputConfig};
use crate::job::Job;
use crate::lake::rows::{Scene, Tag, VideoRows};
use crate::metrics::MAX_LABELS_PER_SCENE;
use crate::models::device::SharedModel;
use crate::models::structuring::bert::{self, Bert, BertInput};
use crate::models::structuring::checkpoint::{self, Checkpoint};
use crate::models::structuring::parameters::LoadMode;
use crate::models::structuring::replicas::DeviceReplicas;
use crate::models::structuring::serde_f32;
use crate::models::structuring::tagger::{SceneClassifier, SceneFrameBatch, TaggerArchitecture};

/// The `kind` of its checkpoints.
pub const CHECKPOINT_KIND: &str = "tagger";
/// Checkpoint key of the u8 tensor that contains `tokenizer.json`.
pub const TOKENIZER_KEY: &str = "tokenizer";
/// Longer scenes are subsampled uniformly to this many frames.
const MAX_SCENE_FRAME_COUNT: usize = 32;
const SCENE_BATCH_SIZE: usize = 32;

/// The `model` object in the metadata of a tagger checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaggerConfig {
    /// Class names, in logit order.
    pub labels: Vec<String>,
    /// The group of each label, or an empty string.
    pub groups: Vec<String>,
    /// The input embeddings, if there is a visual branch.
    pub features: Option<FeatureSource>,
    /// The text branch, if any.
    pub text: Option<TextBranchConfig>,
    /// Dimensions of the model.
    #[serde(rename = "shape")]
    pub architecture: TaggerArchitecture,
}

/// The text branch of a [`TaggerConfig`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TextBranchConfig {
    /// The text sources and token limit.
    #[serde(rename = "reading")]
    pub input: TextInputConfig,
    /// The encoder's architecture.
    pub encoder: bert::BertConfig,
    /// Whether the encoder kept its pretrained weights.
    pub frozen: bool,
}

/// The model input for one scene.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SceneInput {
    /// Concatenated frame embeddings.
    #[serde(with = "serde_f32")]
    pub frames: Vec<f32>,
    /// Tokenized OCR and speech.
    pub tokens: BertInput,
}

impl TaggerConfig {
    /// Builds the model input for each of `scenes`. `tokenizer` is required if there is a text branch.
    pub fn build_inputs(
        &self,
        rows: &VideoRows,
        scenes: &[Scene],
        tokenizer: Option<&SceneTokenizer>,
    ) -> Result<Vec<SceneInput>> {
        let mut inputs = vec![SceneInput::default(); scenes.len()];
        if let Some(source) = &self.features {
            let embeddings = source.select_embeddings(rows)?;
            for (input, &Scene { start_s, end_s, .. }) in inputs.iter_mut().zip(scenes) {
                let [first, end] = [start_s, end_s].map(|time_s| embeddings.partition_point(|frame| frame.0 < time_s));
                let (first, frame_count) = match end.saturating_sub(first) {
                    0 => (find_nearest_frame(&embeddings, start_s.midpoint(end_s), (start_s, end_s)), 1),
                    frame_count => (first, frame_count),
                };
                let sample_count = frame_count.min(MAX_SCENE_FRAME_COUNT);
                (0..sample_count).for_each(|index| {
                    input.frames.extend_from_slice(embeddings[first + index * frame_count / sample_count].1)
                });
            }
        }
        if let Some(tokenizer) = tokenizer {
            inputs
                .iter_mut()
                .zip(tokenizer.tokenize_scenes(rows, scenes)?)
                .for_each(|(input, tokens)| input.tokens = tokens);
        }
        Ok(inputs)
    }

    /// Concatenates the frames of `inputs` on `device`, if there is a visual branch.
    pub fn collate_frames<'a>(
        &self,
        inputs: impl Iterator<Item = &'a SceneInput>,
        device: Device,
    ) -> Option<SceneFrameBatch> {
        let scenes: Vec<_> = inputs.map(|input| &input.frames[..]).collect();
        self.features.as_ref().map(|source| SceneFrameBatch::new(&scenes, source.embedding_dim as i64, device))
    }

    fn validate_job(&self, job: &Job) -> Result<()> {
        self.features.iter().try_for_each(|source| source.validate_job(job))?;
        if let Some(TextBranchConfig { input, .. }) = &self.text {
            ensure!(job.ocr.enabled || !input.ocr, "the model requires on-screen text, but [ocr] is disabled");
            ensure!(job.speech.enabled || !input.speech, "the model requires speech, but [speech] is disabled");
        }
        Ok(())
    }
}

/// One trained tagger on one device.
struct TrainedTagger {
    directory: PathBuf,
    config: TaggerConfig,
    classifier: SharedModel<SceneClassifier>,
    text: Option<(SceneTokenizer, SharedModel<Bert>)>,
    device: Device,
}

impl TrainedTagger {
    fn load(checkpoint: &Checkpoint, device: Device) -> Result<Self> {
        let (config, mut tensors, variables): (TaggerConfig, _, _) =
            (checkpoint.parse_model_config()?, checkpoint.read_tensors()?, VarStore::new(device));
        let classifier = SharedModel::new(SceneClassifier::new(&variables.root(), &config.architecture));
        checkpoint::copy_into_variables(&variables, &tensors)?;
        let text = config.text.as_ref().map(|text| {
            let tokenizer_json = Vec::<u8>::try_from(
                tensors.remove(TOKENIZER_KEY).with_context(|| format!("missing tensor `{TOKENIZER_KEY}`"))?,
            )?;
            let bert = Bert::new(tensors, &text.encoder, text.frozen, LoadMode::for_inference(device))?;
            anyhow::Ok((SceneTokenizer::new(&tokenizer_json, text.input)?, SharedModel::new(bert)))
        });
        Ok(Self { directory: checkpoint.directory.clone(), text: text.transpose()?, config, classifier, device })
    }

    /// Returns the label scores of each of `scenes`, concatenated.
    fn score_scenes(&self, rows: &VideoRows, scenes: &[Scene]) -> Result<Vec<f32>> {
        let _no_grad = tch::no_grad_guard();
        let inputs = self.config.build_inputs(rows, scenes, self.text.as_ref().map(|(tokenizer, _)| tokenizer));
        let mut scores = Vec::new();
        for inputs in inputs.with_context(|| self.directory.display().to_string())?.chunks(SCENE_BATCH_SIZE) {
            let tokens: Vec<_> = inputs.iter().map(|input| &input.tokens).collect();
            let text = self.text.as_ref().map(|(_, bert)| bert.encode_texts(&tokens, false));
            let logits = self.classifier.compute_logits(
                self.config.collate_frames(inputs.iter(), self.device).as_ref(),
                text.as_ref(),
                false,
            );
            scores.extend(Vec::<f32>::try_from(logits.sigmoid().view([-1]))?);
        }
        Ok(scores)
    }
}

/// An ensemble of trained taggers, replicated on each device together with their text encoders.
pub struct TaggerEnsemble {
    checkpoints: Vec<Checkpoint>,
    /// The configuration of the first member. All members have the same labels.
    config: TaggerConfig,
    replicas: DeviceReplicas<Vec<TrainedTagger>>,
}

impl TaggerEnsemble {
    /// Reads the metadata of the checkpoints in `directories`. Each of `devices` loads the weights on first use.
    pub fn open(directories: &[PathBuf], devices: &[Device]) -> Result<Self> {
        let checkpoints = open_tagger_checkpoints(directories)?;
        Ok(Self { config: checkpoints[0].parse_model_config()?, checkpoints, replicas: DeviceReplicas::new(devices) })
    }

    fn load_members(&self, device: Device) -> Result<Vec<TrainedTagger>> {
        let load_member = |checkpoint: &Checkpoint| {
            TrainedTagger::load(checkpoint, device).with_context(|| checkpoint.directory.display().to_string())
        };
        self.checkpoints.iter().map(load_member).collect()
    }

    /// Returns the cache key of the job's ensemble, without loading it. Fails if the job lacks the model's inputs.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let checkpoints = open_tagger_checkpoints(&job.tags.checkpoints)?;
        for checkpoint in &checkpoints {
            checkpoint
                .parse_model_config::<TaggerConfig>()?
                .validate_job(job)
                .with_context(|| checkpoint.directory.display().to_string())?;
        }
        Ok(format_cache_key(&checkpoints))
    }

    /// Returns the top 20 labels of each of `rows.scenes`, ordered by scene and then by descending score.
    pub fn tag_scenes(&self, rows: &VideoRows) -> Result<Vec<Tag>> {
        if rows.scenes.is_empty() {
            return Ok(Vec::new());
        }
        let TaggerConfig { labels, groups, .. } = &self.config;
        let scores = self.replicas.with_replica(
            |device| self.load_members(device),
            |members| average_scores(members.iter().map(|member| member.score_scenes(rows, &rows.scenes))),
        )?;
        let mut tags = Vec::with_capacity(scores.len());
        for (&Scene { scene, .. }, scores) in rows.scenes.iter().zip(scores.chunks(labels.len())) {
            let (first_index, labeled_scores) = (tags.len(), labels.iter().zip(groups).zip(scores));
            tags.extend(labeled_scores.map(|((label, group), &score)| Tag {
                scene,
                label: label.clone(),
                label_group: group.clone(),
                score,
            }));
            tags[first_index..].sort_by(|left, right| right.score.total_cmp(&left.score));
            tags.truncate(first_index + MAX_LABELS_PER_SCENE);
        }
        Ok(tags)
    }
}

fn open_tagger_checkpoints(directories: &[PathBuf]) -> Result<Vec<Checkpoint>> {
    let checkpoints = open_checkpoints(directories, CHECKPOINT_KIND)?;
    let first = checkpoints.first().context("an ensemble needs at least one tagger")?;
    let labels = first.parse_model_config::<TaggerConfig>()?.labels;
    for other in &checkpoints {
        let (first, directory) = (first.directory.display(), other.directory.display());
        ensure!(
            other.parse_model_config::<TaggerConfig>()?.labels == labels,
            "{directory} and {first} have different labels, so their scores cannot be averaged"
        );
    }
    Ok(checkpoints)
}
