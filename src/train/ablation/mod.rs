//! Trains and evaluates the variants of an ablation file, and formats the results as a table.
//!
//! A model's directory name encodes its configuration, so variants that share a model train it once, and a rerun
//! resumes where the previous run stopped.

mod config;
mod features;

use std::collections::HashSet;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
pub use config::AblationConfig;
use config::{AblationVariant, BackboneVariant, SeedCounts};
use serde::Serialize;

use super::dataset::AnnotatedDataset;
use super::evaluate::{EnsembleEvaluation, EnsembleOptions, evaluate_ensemble};
use super::losses::Loss;
use super::options::{BackboneOptions, SegmenterOptions, TaggerOptions};
use super::trainer::OutputOptions;
use super::{backbone, segmenter, tagger};
use crate::analysis::trained::source::FRAMES_SOURCE;
use crate::models::structuring::backbone::BackboneSpec;
use crate::models::structuring::checkpoint;

/// The result of one variant.
#[derive(Debug, Serialize)]
pub struct VariantResult {
    /// The variant's name.
    pub name: String,
    /// Its segmenters' checkpoints.
    pub segmenters: Vec<PathBuf>,
    /// Its taggers' checkpoints.
    pub taggers: Vec<PathBuf>,
    /// Its metrics.
    #[serde(flatten)]
    pub evaluation: EnsembleEvaluation,
}

/// Runs every variant, and writes `table.md` and `table.json` to `output.directory`.
pub fn run_ablation(
    mut dataset: AnnotatedDataset,
    config: &AblationConfig,
    output: &OutputOptions,
) -> Result<Vec<VariantResult>> {
    dataset.import_features(&config.features.imports)?;
    let feature_sources = prepare_backbones(&mut dataset, config, output)?;
    let mut runner =
        AblationRunner { dataset: &dataset, config, output, feature_sources, trained_directories: HashSet::new() };
    let mut results = Vec::new();
    for variant in &config.variants {
        tracing::info!("variant {}", variant.name);
        results.push(runner.run_variant(variant).with_context(|| format!("variant {}", variant.name))?);
    }
    checkpoint::write_json(&output.directory.join("table.json"), &results)?;
    checkpoint::write_atomically(&output.directory.join("table.md"), |path| {
        Ok(std::fs::write(path, format_table(config, &results))?)
    })?;
    Ok(results)
}

fn create_nested_output(output: &OutputOptions, kind: &str, name: &str) -> OutputOptions {
    OutputOptions { directory: output.directory.join(kind).join(name), ..output.clone() }
}

fn format_directory_name((name, loss): BackboneVariant) -> String {
    format!("{name}{}", loss.map_or("", |loss| if loss == Loss::Focal { "-tuned-focal" } else { "-tuned" }))
}

/// Fine-tunes backbones and computes their features. Returns each backbone's feature source name in `dataset`.
fn prepare_backbones<'a>(
    dataset: &mut AnnotatedDataset,
    config: &'a AblationConfig,
    output: &OutputOptions,
) -> Result<Vec<(BackboneVariant<'a>, String)>> {
    let is_stored = |dataset: &AnnotatedDataset, (name, loss): BackboneVariant| {
        dataset.find_feature_source(&config.backbones[name]).is_ok() && loss.is_none()
    };
    // Fail on an unavailable model before any training starts.
    for (name, _) in
        config.list_backbone_variants().into_iter().filter(|&backbone_variant| !is_stored(dataset, backbone_variant))
    {
        let model = &config.backbones[name];
        ensure!(
            model != FRAMES_SOURCE,
            "backbone `{name}` is the lake's `frames` table, which must have rows and cannot be fine-tuned"
        );
        BackboneSpec::open(model, config.features.size).with_context(|| format!("backbone `{name}`"))?;
    }
    let (mut feature_sources, mut computed) = (Vec::new(), Vec::new());
    for backbone_variant @ (name, loss) in config.list_backbone_variants() {
        let mut model = config.backbones[name].clone();
        if let Some(loss) = loss {
            let (options, output) = (
                BackboneOptions { loss, ..config.backbone },
                create_nested_output(output, "backbones", &format_directory_name(backbone_variant)),
            );
            model = backbone::train_backbone(dataset, &model, &options, config.seed, output)?
                .directory
                .to_string_lossy()
                .into();
        }
        if !is_stored(dataset, backbone_variant) {
            computed.push(model.clone());
            model = BackboneSpec::open(&model, config.features.size)?.label;
        }
        feature_sources.push((backbone_variant, model));
    }
    features::ensure_features(dataset, &computed, &config.features, &output.directory.join("features"))?;
    Ok(feature_sources)
}

struct AblationRunner<'a> {
    dataset: &'a AnnotatedDataset,
    config: &'a AblationConfig,
    output: &'a OutputOptions,
    feature_sources: Vec<(BackboneVariant<'a>, String)>,
    trained_directories: HashSet<PathBuf>,
}

impl AblationRunner<'_> {
    fn run_variant(&mut self, variant: &AblationVariant) -> Result<VariantResult> {
        let (dataset, config, AblationVariant { name, segmenter, tagger, thresholds }) =
            (self.dataset, self.config, variant);
        let (loss, fine_tuning_loss) = config.select_losses(segmenter);
        let mut options = SegmenterOptions { loss, ..config.segmenter };
        options.no_cuts |= segmenter.no_auxiliary_features;
        options.no_similarity |= segmenter.no_auxiliary_features;
        let flags = [(segmenter.focal, "-focal"), (segmenter.no_auxiliary_features, "-plain")];
        let segmenters = self.train_members(
            "segmenters",
            &segmenter.backbones,
            fine_tuning_loss,
            &flags,
            |features, seed, output| segmenter::train_segmenter(dataset, features, &options, seed, output).map(drop),
        )?;
        let options = TaggerOptions { no_speech: !tagger.global_local, ..config.tagger.clone() };
        let (fine_tuning_loss, flags) =
            (tagger.finetune.then_some(config.backbone.loss), [(tagger.global_local, "-speech")]);
        let taggers =
            self.train_members("taggers", &tagger.backbones, fine_tuning_loss, &flags, |features, seed, output| {
                tagger::train_tagger(dataset, features, &options, seed, output).map(drop)
            })?;
        let ensemble =
            EnsembleOptions { segmenters, taggers, taxonomy: tagger.taxonomy.clone(), thresholds: thresholds.clone() };
        let evaluation = evaluate_ensemble(dataset, &ensemble, &self.output.directory.join("variants").join(name))?;
        Ok(VariantResult { name: name.clone(), segmenters: ensemble.segmenters, taggers: ensemble.taggers, evaluation })
    }

    /// Returns the checkpoint directories of `members`, calling `train` for those that no earlier variant trained.
    fn train_members(
        &mut self,
        kind: &str,
        members: &SeedCounts,
        fine_tuning_loss: Option<Loss>,
        flags: &[(bool, &str)],
        train: impl Fn(&str, u64, OutputOptions) -> Result<()>,
    ) -> Result<Vec<PathBuf>> {
        let suffix: String = flags.iter().filter(|(is_set, _)| *is_set).map(|(_, suffix)| *suffix).collect();
        let mut directories = Vec::new();
        for (backbone_variant, features) in
            self.feature_sources.iter().filter(|((_, loss), _)| *loss == fine_tuning_loss)
        {
            for seed in (0..members.get(backbone_variant.0).copied().unwrap_or(0))
                .map(|seed_offset| self.config.seed.wrapping_add(seed_offset))
            {
                let output = create_nested_output(
                    self.output,
                    kind,
                    &format!("{}.seed{seed}{suffix}", format_directory_name(*backbone_variant)),
                );
                directories.push(output.directory.clone());
                if self.trained_directories.insert(output.directory.clone()) {
                    train(features, seed, output)?;
                }
            }
        }
        directories.sort();
        Ok(directories)
    }
}

/// Formats `results` as a Markdown table of test metrics, or of validation metrics if there are no test videos.
pub fn format_table(config: &AblationConfig, results: &[VariantResult]) -> String {
    let format_members = |members: &SeedCounts, flags: &[(bool, &str)]| {
        let named = members
            .iter()
            .map(|(name, seed_count)| if *seed_count > 1 { format!("{seed_count}×{name}") } else { name.clone() });
        let names = if members.is_empty() { "untrained".into() } else { named.collect::<Vec<_>>().join(" + ") };
        flags.iter().filter(|(is_set, _)| *is_set).fold(names, |text, (_, suffix)| format!("{text}, {suffix}"))
    };
    let partition = if results.iter().all(|result| result.evaluation.test.is_some()) { "Test" } else { "Validation" };
    let mut table = format!(
        "| Variant | Segmenter | Tagger | Threshold | {partition} F1 | mAP | F1 × mAP |\n{}|\n",
        "|---".repeat(7)
    );
    for (AblationVariant { name, segmenter, tagger, .. }, VariantResult { evaluation, .. }) in
        config.variants.iter().zip(results)
    {
        let flags = [
            (segmenter.no_auxiliary_features, "plain"),
            (segmenter.finetune, "fine-tuned"),
            (segmenter.focal, "focal"),
        ];
        let segmenters = format_members(&segmenter.backbones, &flags);
        let taggers = format_members(
            &tagger.backbones,
            &[(tagger.finetune, "fine-tuned"), (tagger.global_local, "global-local")],
        );
        let scores = evaluation.test.or(evaluation.validation).unwrap_or_default();
        let metrics = format!("{} | {:.3} | {:.3} | {:.3}", evaluation.threshold, scores.f1, scores.map, scores.score);
        let _ = writeln!(table, "| {name} | {segmenters} | {taggers} | {metrics} |");
    }
    table
}
