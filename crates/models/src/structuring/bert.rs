//! BERT encoder: one embedding per variable-length text.
//!
//! Fine-tuning updates only the word embeddings of tokens that occur in the training set. Adam would leave the others
//! unchanged anyway, and word embeddings are half of a multilingual model's parameters.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor, nn};

use super::parameters::{self, LoadMode, ParameterLoader};
use crate::device::Placement;
use crate::files::ModelLocation;
use crate::layers::LayerNormalization;
use crate::transformer::{self, AttentionOptions, TransformerBlock};
use crate::weights::{self, WeightScope, WeightSource};

const EMBEDDINGS_PREFIX: &str = "bert.embeddings";
const ENCODER_PREFIX: &str = "bert.encoder.layer";
const WORD_EMBEDDINGS_KEY: &str = "bert.embeddings.word_embeddings.weight";
/// Maps a token id to its row in [`WORD_DELTAS_KEY`]. Row 0 stays zero and serves tokens absent from the training set.
const DELTA_INDICES_KEY: &str = "bert.word_slots";
/// Learned offsets added to the pretrained word embeddings.
const WORD_DELTAS_KEY: &str = "bert.word_changes";
/// Texts are bucketed by length, with at least this many padded tokens per bucket.
const MIN_BUCKET_TOKEN_COUNT: usize = 512;

/// The fields of `config.json` that the encoder uses.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the field names are defined by transformers")]
pub struct BertConfig {
    pub hidden_size: i64,
    pub intermediate_size: i64,
    pub num_hidden_layers: i64,
    pub num_attention_heads: i64,
    pub max_position_embeddings: usize,
    pub type_vocab_size: i64,
    pub layer_norm_eps: f64,
    pub hidden_dropout_prob: f64,
}

/// A tokenized text of two segments.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BertInput {
    /// Token ids, including special tokens.
    pub ids: Vec<u32>,
    /// Number of tokens with token type 0.
    pub first_segment_length: usize,
}

/// The files of a pretrained model, read into host memory.
pub struct PretrainedBert {
    /// Architecture parameters.
    pub config: BertConfig,
    /// The content of its `tokenizer.json`.
    pub tokenizer_json: Vec<u8>,
    /// Hash of its configuration, tokenizer and weights.
    pub fingerprint: String,
    tensors: HashMap<String, Tensor>,
}

impl PretrainedBert {
    /// Reads the model `name`, downloading it if needed.
    pub fn open(name: &str) -> Result<Self> {
        let model = ModelLocation(name);
        let config: serde_json::Value = model.read_json("config.json")?;
        let (model_type, activation) = (&config["model_type"], &config["hidden_act"]);
        ensure!(
            model_type == "bert" && activation == "gelu",
            "{name} has model_type {model_type} and hidden_act {activation}, expected bert and gelu"
        );
        let config: BertConfig = serde_json::from_value(config).with_context(|| format!("config.json of {name}"))?;
        let is_divisible = config.num_attention_heads > 0 && config.hidden_size % config.num_attention_heads == 0;
        ensure!(is_divisible, "config.json of {name}: hidden_size is not a multiple of num_attention_heads");
        let normalize_name = |(name, tensor): (String, Tensor)| {
            let name = name.trim_start_matches("bert.").replace(".gamma", ".weight").replace(".beta", ".bias");
            let name = format!("bert.{name}");
            let is_used = (name.starts_with(EMBEDDINGS_PREFIX) || name.starts_with(ENCODER_PREFIX))
                && !name.ends_with("position_ids");
            is_used.then_some((name, tensor))
        };
        Ok(Self {
            config,
            tokenizer_json: std::fs::read(model.fetch_file("tokenizer.json")?)?,
            fingerprint: model.hash_files(&["config.json", "tokenizer.json", weights::WEIGHTS_FILE])?,
            tensors: parameters::read_tensors(&model.fetch_file(weights::WEIGHTS_FILE)?)?
                .into_iter()
                .filter_map(normalize_name)
                .collect(),
        })
    }

    /// Returns the weights with their checkpoint keys.
    pub fn named_tensors(&self) -> Vec<(String, Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
    }

    /// Builds the encoder with its pretrained weights. `mode` must be [`LoadMode::Inference`].
    pub fn build_frozen(&self, mode: LoadMode) -> Result<Bert> {
        Bert::new(self.named_tensors().into_iter().collect(), &self.config, true, mode)
    }

    /// Builds the encoder with variables under `path`, to be trained in `precision` on the token ids in `vocabulary`.
    pub fn build_trainable(&self, path: &nn::Path, precision: Kind, vocabulary: &BTreeSet<u32>) -> Result<Bert> {
        let mut tensors: HashMap<_, _> = self.named_tensors().into_iter().collect();
        let mut delta_indices = vec![
            0;
            tensors.get(WORD_EMBEDDINGS_KEY).context("the text model has no word embeddings")?.size()[0]
                as usize
        ];
        for (&token, delta_index) in vocabulary.iter().zip(1i64..) {
            *delta_indices
                .get_mut(token as usize)
                .with_context(|| format!("token id {token} exceeds the text model's vocabulary"))? = delta_index;
        }
        let deltas = Tensor::zeros([vocabulary.len() as i64 + 1, self.config.hidden_size], tch::kind::FLOAT_CPU);
        tensors
            .extend([(DELTA_INDICES_KEY.into(), Tensor::from_slice(&delta_indices)), (WORD_DELTAS_KEY.into(), deltas)]);
        Bert::new(tensors, &self.config, false, LoadMode::Training(path.clone(), precision))
    }
}

/// The encoder.
pub struct Bert {
    word_embeddings: Tensor,
    /// The tensors [`DELTA_INDICES_KEY`] and [`WORD_DELTAS_KEY`]; `None` if the encoder is frozen.
    word_deltas: Option<(Tensor, Tensor)>,
    position_embeddings: Tensor,
    token_type_embeddings: Tensor,
    norm: LayerNormalization,
    /// Transformer weights. Variables stay in f32, and each step casts them once to the placement's precision.
    encoder: HashMap<String, Tensor>,
    placement: Placement,
    config: BertConfig,
}

impl Bert {
    /// Builds the encoder from `tensors`, named by checkpoint key.
    pub fn new(
        mut tensors: HashMap<String, Tensor>,
        config: &BertConfig,
        is_frozen: bool,
        mode: LoadMode,
    ) -> Result<Self> {
        let word_embeddings =
            tensors.remove(WORD_EMBEDDINGS_KEY).context("the text model has no word embeddings")?.to_kind(Kind::Float);
        let (delta_indices, hidden_size) = (tensors.remove(DELTA_INDICES_KEY), config.hidden_size);
        let mut parameters = ParameterLoader::new(tensors, mode);
        let (device, placement) = (parameters.device(), parameters.placement());
        let word_deltas = (!is_frozen).then(|| {
            anyhow::Ok((
                delta_indices.with_context(|| format!("missing tensor `{DELTA_INDICES_KEY}`"))?.to(device),
                parameters.take_weight(WORD_DELTAS_KEY)?,
            ))
        });
        let (embeddings, mut encoder) = (
            parameters.take_weights_with_prefix(EMBEDDINGS_PREFIX)?,
            parameters.take_weights_with_prefix(ENCODER_PREFIX)?,
        );
        if !parameters.is_training() {
            encoder.values_mut().for_each(|tensor| *tensor = tensor.to_kind(placement.kind()));
        }
        let source = create_weight_source(&embeddings);
        let scope = WeightScope::new(&source, Placement::full_precision(device)).with_prefix(EMBEDDINGS_PREFIX);
        let bert = Self {
            word_embeddings: word_embeddings.to(device),
            word_deltas: word_deltas.transpose()?,
            position_embeddings: scope
                .load_tensor("position_embeddings.weight", &[config.max_position_embeddings as i64, hidden_size])?,
            token_type_embeddings: scope
                .load_tensor("token_type_embeddings.weight", &[config.type_vocab_size, hidden_size])?,
            norm: LayerNormalization::load(&scope.with_prefix("LayerNorm"), hidden_size, config.layer_norm_eps)?,
            encoder,
            placement,
            config: config.clone(),
        };
        bert.build_blocks()?;
        Ok(bert)
    }

    fn build_blocks(&self) -> Result<Vec<TransformerBlock>> {
        let BertConfig { hidden_size: width, num_attention_heads: heads, intermediate_size: hidden, .. } = self.config;
        let shape = transformer::BlockConfig {
            width,
            head_count: heads,
            hidden_width: hidden,
            epsilon: self.config.layer_norm_eps,
        };
        let source = create_weight_source(&self.encoder);
        let scope = WeightScope::new(&source, self.placement).with_prefix(ENCODER_PREFIX);
        TransformerBlock::load_all(&scope, self.config.num_hidden_layers, shape, &transformer::BERT)
    }

    /// Returns the non-trainable tensors that a checkpoint must contain in addition to the variables.
    pub fn constant_tensors(&self) -> Vec<(String, Tensor)> {
        let delta_indices = self.word_deltas.iter().map(|(delta_indices, _)| (DELTA_INDICES_KEY, delta_indices));
        delta_indices
            .chain([(WORD_EMBEDDINGS_KEY, &self.word_embeddings)])
            .map(|(name, tensor)| (name.into(), tensor.shallow_clone()))
            .collect()
    }

    /// Returns one row per text: the output at `[CLS]` or, for a frozen encoder, the mean over tokens, which is the
    /// better embedding without fine-tuning.
    pub fn encode_texts(&self, texts: &[&BertInput], training: bool) -> Tensor {
        let blocks = self.build_blocks().expect("`Bert::new` validated the block weights");
        let dropout = if training { self.config.hidden_dropout_prob } else { 0.0 };
        if !training && self.placement.device == Device::Cpu {
            // One text saturates a core, and unbatched results are bit-identical whatever the other texts are.
            let embeddings = texts.iter().map(|text| self.encode_padded(&blocks, &[text], text.ids.len(), dropout));
            return Tensor::cat(&embeddings.collect::<Vec<_>>(), 0);
        }
        self.encode_bucketed(&blocks, texts, dropout)
    }

    fn encode_bucketed(&self, blocks: &[TransformerBlock], texts: &[&BertInput], dropout: f64) -> Tensor {
        let mut order: Vec<_> = (0..texts.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(texts[index].ids.len()));
        let sorted_texts: Vec<_> = order.iter().map(|&index| texts[index]).collect();
        let (mut buckets, mut remaining) = (Vec::new(), &sorted_texts[..]);
        while let Some(max_length) = remaining.first().map(|text| text.ids.len()) {
            let similar_count = remaining.partition_point(|text| 4 * text.ids.len() > 3 * max_length);
            let bucket_size = similar_count
                .min(16 * MIN_BUCKET_TOKEN_COUNT / max_length)
                .max(MIN_BUCKET_TOKEN_COUNT / max_length)
                .clamp(1, remaining.len());
            buckets.push(self.encode_padded(blocks, &remaining[..bucket_size], max_length, dropout));
            remaining = &remaining[bucket_size..];
        }
        let order = Tensor::from_slice(&order.iter().map(|&index| index as i64).collect::<Vec<_>>());
        Tensor::cat(&buckets, 0).index_select(0, &order.argsort(0, false).to(self.word_embeddings.device()))
    }

    fn encode_padded(
        &self,
        blocks: &[TransformerBlock],
        texts: &[&BertInput],
        padded_length: usize,
        dropout: f64,
    ) -> Tensor {
        let build_padded_tensor = |get_value: fn(&BertInput, usize) -> i64| {
            let values: Vec<_> =
                texts.iter().flat_map(|text| (0..padded_length).map(move |index| get_value(text, index))).collect();
            Tensor::from_slice(&values).view([-1, padded_length as i64]).to(self.word_embeddings.device())
        };
        let ids = build_padded_tensor(|text, index| (*text.ids.get(index).unwrap_or(&text.ids[0])).into());
        let token_types = build_padded_tensor(|text, index| (index >= text.first_segment_length).into())
            .clamp_max(self.token_type_embeddings.size()[0] - 1);
        let is_token = build_padded_tensor(|text, index| (index < text.ids.len()).into());
        let embed = |embeddings: &Tensor, indices: &Tensor| Tensor::embedding(embeddings, indices, -1, false, false);
        let mut input_embeddings = embed(&self.word_embeddings, &ids)
            + embed(&self.token_type_embeddings, &token_types)
            + self.position_embeddings.narrow(0, 0, padded_length as i64);
        if let Some((delta_indices, deltas)) = &self.word_deltas {
            input_embeddings += embed(deltas, &delta_indices.take(&ids));
        }
        let mask = is_token.to_kind(Kind::Bool).view([-1, 1, 1, padded_length as i64]);
        let masking = AttentionOptions { mask: Some(&mask), is_causal: false, dropout };
        let inputs =
            self.norm.forward(&input_embeddings).dropout(dropout, dropout > 0.0).to_kind(self.placement.kind());
        let outputs = TransformerBlock::forward_all(blocks, inputs, masking);
        if self.word_deltas.is_some() {
            return outputs.select(1, 0).to_kind(Kind::Float);
        }
        let is_token = is_token.unsqueeze(2).to_kind(Kind::Float);
        (outputs * &is_token).sum_dim_intlist(1, false, None) / is_token.sum_dim_intlist(1, false, None)
    }
}

fn create_weight_source(tensors: &HashMap<String, Tensor>) -> impl WeightSource {
    |name: &str, shape: &[i64]| {
        let tensor = tensors.get(name).with_context(|| format!("missing tensor `{name}`"))?;
        ensure!(tensor.size() == shape, "tensor `{name}` has shape {:?}, expected {shape:?}", tensor.size());
        Ok(tensor.shallow_clone())
    }
}
