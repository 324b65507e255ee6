//! Trains the scene tagger.

mod scenes;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use scenes::{SceneDataset, TaggerBatch};
use serde_json::json;
use tch::nn::VarStore;
use tch::{Device, Tensor};

use super::dataset::AnnotatedDataset;
use super::losses::Loss;
use super::options::TaggerOptions;
use super::trainer::{
    self, OutputOptions, TrainableModel, TrainingConfig, TrainingRun, TrainingSet, ValidationMetrics,
};
use crate::analysis::trained::source::FRAMES_SOURCE;
use crate::analysis::trained::tagger::{CHECKPOINT_KIND, TOKENIZER_KEY, TaggerConfig, TextBranchConfig};
use crate::analysis::trained::text::{SceneTokenizer, TextInputConfig};
use crate::models::siglip;
use crate::models::structuring::bert::{Bert, PretrainedBert};
use crate::models::structuring::checkpoint::Checkpoint;
use crate::models::structuring::parameters::{LoadMode, select_training_precision};
use crate::models::structuring::tagger::{DbofConfig, SceneClassifier, TaggerArchitecture};

struct TaggerModel<'a> {
    variables: VarStore,
    classifier: SceneClassifier,
    /// The text encoder, unless it is frozen.
    bert: Option<Bert>,
    constants: Vec<(String, Tensor)>,
    dataset: &'a AnnotatedDataset,
    validation: SceneDataset<'a>,
    batch_size: usize,
}

impl TaggerModel<'_> {
    fn compute_logits(&self, batch: &TaggerBatch, training: bool) -> Tensor {
        let text_embeddings =
            self.bert.as_ref().map(|bert| bert.encode_texts(&batch.tokens.iter().collect::<Vec<_>>(), training));
        self.classifier.compute_logits(
            batch.frames.as_ref(),
            text_embeddings.as_ref().or(batch.text_embeddings.as_ref()),
            training,
        )
    }
}

impl TrainableModel<TaggerBatch> for TaggerModel<'_> {
    fn variables(&self) -> &VarStore {
        &self.variables
    }

    fn compute_loss(&self, batch: TaggerBatch) -> Result<Tensor> {
        Ok(Loss::Bce.compute_batch_mean(&self.compute_logits(&batch, true), &batch.targets))
    }

    fn validate(&self) -> Result<Option<ValidationMetrics>> {
        let all_indices: Vec<_> = (0..self.validation.example_count()).collect();
        let logits = all_indices.chunks(self.batch_size).map(|indices| {
            Ok(self
                .compute_logits(&self.validation.load_batch(indices, &mut Rng::with_seed(0))?, false)
                .to(Device::Cpu))
        });
        self.dataset.validate_tags(&logits.collect::<Result<Vec<_>>>()?, Loss::Bce)
    }

    fn constant_tensors(&self) -> Vec<(String, Tensor)> {
        self.constants.iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
    }
}

/// Trains a tagger on the feature source named `features` and on the lake's OCR and speech.
pub fn train_tagger(
    dataset: &AnnotatedDataset,
    features: &str,
    options: &TaggerOptions,
    seed: u64,
    output: OutputOptions,
) -> Result<Checkpoint> {
    options.validate()?;
    let (device, taxonomy) = (dataset.devices.primary_device(), dataset.describe_labels(options.taxonomy.as_deref())?);
    let features = (!options.no_visual).then(|| dataset.find_feature_source(features)).transpose()?;
    let text = open_text_model(dataset, options)?;
    ensure!(features.is_some() || text.is_some(), "--no-picture requires OCR or speech rows, but the lake has none");
    let prompt_source =
        features.as_ref().filter(|source| source.table == FRAMES_SOURCE && !options.no_prompts).cloned();
    let [expansion, group_count, cluster_count] =
        [options.expansion_factor, options.group_count, options.cluster_count].map(|size| size as i64);
    let architecture = TaggerArchitecture {
        label_count: dataset.labels.len() as i64,
        visual: features.as_ref().map(|source| DbofConfig {
            feature_dim: source.embedding_dim as i64,
            expansion,
            group_count,
            cluster_count,
        }),
        text_dim: text.as_ref().map(|(_, model)| model.encoder.hidden_size),
        uses_prompts: prompt_source.is_some(),
        dropout: options.dropout,
    };
    let groups = taxonomy.iter().map(|label| label.group.clone()).collect();
    let (pretrained, text) = text.unzip();
    let config = TaggerConfig { labels: dataset.labels.clone(), groups, features, text, architecture };

    let tokenizer = pretrained
        .as_ref()
        .zip(config.text.as_ref())
        .map(|(bert, text)| SceneTokenizer::new(&bert.tokenizer_json, text.input));
    let tokenizer = tokenizer.transpose().with_context(|| options.text_model.clone())?;
    let frozen = pretrained
        .as_ref()
        .filter(|_| options.freeze_text)
        .map(|bert| bert.build_frozen(LoadMode::for_inference(device)))
        .transpose()?;
    let prepare_partition =
        |ids| SceneDataset::prepare(dataset, ids, &config, (tokenizer.as_ref(), frozen.as_ref()), &output.directory);
    let (scenes, validation) =
        (prepare_partition(&dataset.split.train)?, prepare_partition(&dataset.split.validation)?);

    trainer::set_torch_seed(seed);
    let variables = VarStore::new(device);
    let mut classifier = SceneClassifier::new(&variables.root(), &config.architecture);
    let prompts: Vec<_> = taxonomy.iter().filter(|_| prompt_source.is_some()).map(|label| &label.prompts[..]).collect();
    if let Some(visual) = &mut classifier.visual {
        visual.standardizer.fit(&scenes.frame_moments);
        if let Some((embeddings, source)) = visual.prompt_embeddings.as_mut().zip(prompt_source) {
            embeddings.f_copy_(&embed_label_prompts(
                dataset.resolve_frames_model(&source),
                &prompts,
                source.embedding_dim,
                device,
            )?)?;
        }
    }
    if let Some(text) = classifier.text.as_mut().filter(|_| options.freeze_text) {
        text.standardizer.fit(&scenes.text_moments);
    }
    tch::no_grad(|| classifier.fusion.bs.iter_mut().for_each(|bias| bias.copy_(&dataset.compute_prior_logits())));
    let (mut bert, mut constants) = (None, Vec::new());
    if let Some(pretrained) = &pretrained {
        if options.freeze_text {
            constants = pretrained.named_tensors();
        } else {
            let trainable_bert =
                pretrained.build_trainable(&variables.root(), select_training_precision(device), &scenes.vocabulary)?;
            (constants, bert) = (trainable_bert.constant_tensors(), Some(trainable_bert));
        }
        constants.push((TOKENIZER_KEY.into(), Tensor::from_slice(&pretrained.tokenizer_json)));
    }

    let TaggerOptions { epoch_count, batch_size, learning_rate, classifier_learning_rate, ema_decay, .. } = *options;
    let epoch_count = epoch_count
        .unwrap_or_else(|| TaggerOptions::MIN_SCHEDULE.compute_epoch_count(scenes.example_count(), batch_size));
    let (examples, text_model) =
        ([scenes.content_hash(), validation.content_hash()], pretrained.as_ref().map(|bert| &bert.fingerprint));
    let learning_rates = vec![learning_rate, classifier_learning_rate];
    let run = TrainingRun {
        output,
        kind: CHECKPOINT_KIND,
        metric: "mAP",
        model_config: serde_json::to_value(&config)?,
        provenance: dataset
            .add_provenance(json!({ "examples": examples, "text_model": text_model, "prompts": prompts })),
        config: TrainingConfig::with_adam(epoch_count, batch_size, seed, learning_rates, ema_decay),
    };
    trainer::train_model(
        &run,
        &scenes,
        &TaggerModel { variables, classifier, bert, constants, dataset, validation, batch_size },
    )
}

/// Opens the text encoder, or returns `None` if both text sources are disabled or empty.
fn open_text_model(
    dataset: &AnnotatedDataset,
    options: &TaggerOptions,
) -> Result<Option<(PretrainedBert, TextBranchConfig)>> {
    let [ocr, speech] = [("ocr", options.no_ocr), ("speech", options.no_speech)].map(|(table, is_disabled)| {
        let is_missing = !is_disabled && !dataset.has_rows(table);
        if is_missing {
            tracing::warn!("the lake's `{table}` table is empty, so the tagger does not use it");
        }
        !is_disabled && !is_missing
    });
    if !ocr && !speech {
        return Ok(None);
    }
    let pretrained = PretrainedBert::open(&options.text_model)?;
    let input = TextInputConfig {
        ocr,
        speech,
        max_token_count: options.max_token_count.min(pretrained.config.max_position_embeddings),
    };
    let model = TextBranchConfig { input, encoder: pretrained.config.clone(), frozen: options.freeze_text };
    Ok(Some((pretrained, model)))
}

/// Returns one row per label: the normalized mean embedding of its prompts, multiplied by the model's logit scale.
fn embed_label_prompts(model: &str, prompts: &[&[String]], embedding_dim: usize, device: Device) -> Result<Tensor> {
    let describe_failure =
        || format!("cannot embed the labels' prompts with `{model}` (see --frames-model and --no-prompts)");
    let mut embeddings =
        siglip::embed_texts_cached(model, &prompts.concat(), device).with_context(describe_failure)?.into_iter();
    let compute_mean = |prompts: &&[String]| {
        let values: Vec<f32> = embeddings.by_ref().take(prompts.len()).flatten().collect();
        let sum = Tensor::from_slice(&values).f_view([-1, embedding_dim as i64])?.sum_dim_intlist(0, false, None);
        anyhow::Ok(&sum / sum.norm().clamp_min(1e-12))
    };
    let means = prompts.iter().map(compute_mean).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::stack(&means, 0) * f64::from(siglip::load_logit_parameters(model)?.scale))
}
