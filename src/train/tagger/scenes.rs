//! The tagger's training examples, spooled to disk.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::analysis::trained::tagger::{SceneInput, TaggerConfig};
use crate::analysis::trained::text::SceneTokenizer;
use crate::formats::spool::Spool;
use crate::lake::rows::{TextLine, Utterance};
use crate::lake::table::Row;
use crate::models::structuring::bert::{Bert, BertInput};
use crate::models::structuring::serde_f32;
use crate::models::structuring::standardizer::RunningMoments;
use crate::models::structuring::tagger::SceneFrameBatch;
use crate::train::dataset::{AnnotatedDataset, encode_multi_hot};
use crate::train::trainer::TrainingSet;

#[derive(Serialize, Deserialize)]
struct LabeledScene {
    input: SceneInput,
    labels: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct TextEmbedding(#[serde(with = "serde_f32")] Vec<f32>);

/// The scenes of one training step.
pub struct TaggerBatch {
    pub frames: Option<SceneFrameBatch>,
    pub tokens: Vec<BertInput>,
    /// The output of the frozen encoder, if there is one.
    pub text_embeddings: Option<Tensor>,
    pub targets: Tensor,
}

/// The scenes of one partition, with their statistics.
pub struct SceneDataset<'a> {
    examples: Spool<LabeledScene>,
    /// Excluded from the dataset's hash, because their low-order bits depend on the device.
    text_embeddings: Spool<TextEmbedding>,
    config: &'a TaggerConfig,
    device: Device,
    pub frame_moments: RunningMoments,
    pub text_moments: RunningMoments,
    /// The ids of all tokens that occur.
    pub vocabulary: BTreeSet<u32>,
}

impl<'a> SceneDataset<'a> {
    /// Spools the scenes of the videos `ids` to `directory`. `frozen_bert`, if given, encodes each scene once.
    pub fn prepare(
        dataset: &AnnotatedDataset,
        ids: &[String],
        config: &'a TaggerConfig,
        (tokenizer, frozen_bert): (Option<&SceneTokenizer>, Option<&Bert>),
        directory: &Path,
    ) -> Result<Self> {
        let mut scenes = Self {
            examples: Spool::new(directory)?,
            text_embeddings: Spool::new(directory)?,
            config,
            device: dataset.devices.primary_device(),
            frame_moments: RunningMoments::new(config.features.as_ref().map_or(0, |source| source.embedding_dim)),
            text_moments: RunningMoments::new(config.architecture.text_dim.unwrap_or(0) as usize),
            vocabulary: BTreeSet::new(),
        };
        let mut tables: Vec<&str> = config.features.iter().map(|source| &source.table[..]).collect();
        tables.extend(tokenizer.iter().flat_map(|_| [TextLine::TABLE, Utterance::TABLE]));
        for video in dataset.read_videos(ids, &tables) {
            let (id, rows) = video?;
            let truth = dataset.get_ground_truth(&id);
            let inputs = config.build_inputs(&rows, &truth.scenes, tokenizer)?;
            if let Some(bert) = frozen_bert.filter(|_| !inputs.is_empty()) {
                let vectors = bert.encode_texts(&inputs.iter().map(|input| &input.tokens).collect::<Vec<_>>(), false);
                for vector in vectors.to(Device::Cpu).unbind(0) {
                    let vector = Vec::<f32>::try_from(vector)?;
                    scenes.text_moments.add_vectors(&vector);
                    scenes.text_embeddings.push(&TextEmbedding(vector))?;
                }
            }
            for (input, labels) in inputs.into_iter().zip(&truth.labels) {
                scenes.frame_moments.add_vectors(&input.frames);
                scenes.vocabulary.extend(&input.tokens.ids);
                scenes.examples.push(&LabeledScene { input, labels: labels.clone() })?;
            }
        }
        Ok(scenes)
    }

    pub fn content_hash(&self) -> String {
        self.examples.content_hash()
    }
}

impl TrainingSet for SceneDataset<'_> {
    type Batch = TaggerBatch;

    fn example_count(&self) -> usize {
        self.examples.len()
    }

    fn load_batch(&self, indices: &[usize], _: &mut Rng) -> Result<TaggerBatch> {
        let examples = self.examples.get_many(indices.iter().copied())?;
        let text_embeddings = (!self.text_embeddings.is_empty())
            .then(|| self.text_embeddings.get_many(indices.iter().copied()))
            .transpose()?;
        let stack_embeddings = |vectors: Vec<TextEmbedding>| {
            let values: Vec<f32> = vectors.into_iter().flat_map(|vector| vector.0).collect();
            Tensor::from_slice(&values).view([indices.len() as i64, -1]).to(self.device)
        };
        Ok(TaggerBatch {
            frames: self.config.collate_frames(examples.iter().map(|example| &example.input), self.device),
            text_embeddings: text_embeddings.map(stack_embeddings),
            targets: encode_multi_hot(examples.iter().map(|example| &example.labels), self.config.labels.len())
                .to(self.device),
            tokens: examples.into_iter().map(|example| example.input.tokens).collect(),
        })
    }
}
