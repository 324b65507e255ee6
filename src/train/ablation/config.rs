//! The ablation file: backbones, training options and the variants to compare.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::formats::parsing;
use crate::job::{self, FeatureSettings};
use crate::train::losses::Loss;
use crate::train::options::{BackboneOptions, SegmenterOptions, TaggerOptions};

/// Maximum number of seeds per backbone in an ensemble.
const MAX_SEED_COUNT: u64 = 100;

/// The content of an ablation file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AblationConfig {
    /// Seed of the validation split. Ensemble members use consecutive seeds starting from this one.
    pub seed: u64,
    /// Aliases for models: `frames`, a model in the lake, a hub name or a directory.
    pub backbones: BTreeMap<String, String>,
    /// Sampling rate and input size of the features that must be computed.
    pub features: FeatureSettings,
    /// Options for fine-tuning backbones.
    pub backbone: BackboneOptions,
    /// Options for training segmenters.
    pub segmenter: SegmenterOptions,
    /// Options for training taggers.
    pub tagger: TaggerOptions,
    /// The variants, one per table row.
    #[serde(rename = "variant")]
    pub variants: Vec<AblationVariant>,
}

/// One combination of segmenters and taggers.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AblationVariant {
    /// Its name in the table, and its directory name.
    pub name: String,
    /// Its segmenters. With no backbones, the untrained segmenter is used.
    pub segmenter: VariantSegmenters,
    /// Its taggers. With no backbones, the zero-shot tagger is used.
    pub tagger: VariantTaggers,
    /// Candidate thresholds. If empty, 0.05 to 0.95 in steps of 0.05.
    pub thresholds: Vec<f32>,
}

/// Number of seeds per backbone alias.
pub type SeedCounts = BTreeMap<String, u64>;

/// A variant's segmenters.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VariantSegmenters {
    /// Number of seeds per backbone alias.
    pub backbones: SeedCounts,
    /// Whether the backbones are fine-tuned first.
    pub finetune: bool,
    /// Whether the segmenters and their backbones are trained with focal loss.
    pub focal: bool,
    /// Whether to disable the auxiliary features, as in the paper.
    #[serde(rename = "plain")]
    pub no_auxiliary_features: bool,
}

/// A variant's taggers.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VariantTaggers {
    /// Number of seeds per backbone alias.
    pub backbones: SeedCounts,
    /// Whether the backbones are fine-tuned first.
    pub finetune: bool,
    /// Whether BERT's input includes the video's speech after the scene's OCR text.
    pub global_local: bool,
    /// The taxonomy of the zero-shot tagger. Defaults to the label names.
    pub taxonomy: Option<PathBuf>,
}

/// A backbone alias, and its fine-tuning loss if it is fine-tuned.
pub type BackboneVariant<'a> = (&'a str, Option<Loss>);

impl AblationConfig {
    /// Reads and validates the file at `path`. Relative paths in it are resolved against its directory.
    pub fn load(path: &Path) -> Result<Self> {
        let mut config: Self = parsing::read_toml(path)?;
        let absolute = std::path::absolute(path)?;
        config
            .resolve_and_validate(absolute.parent().unwrap_or(&absolute))
            .with_context(|| path.display().to_string())?;
        Ok(config)
    }

    fn resolve_and_validate(&mut self, directory: &Path) -> Result<()> {
        self.features.resolve_and_validate(directory).context("[features]")?;
        ensure!(self.features.models.is_empty(), "models belong in [backbones], not in [features]");
        self.backbone.image_size = self.backbone.image_size.or(self.features.size);
        self.backbone.validate().context("[backbone]")?;
        self.segmenter.validate().context("[segmenter]")?;
        self.tagger.validate().context("[tagger]")?;
        self.backbones
            .values_mut()
            .chain([&mut self.tagger.text_model])
            .for_each(|model| job::resolve_model_path(model, directory));
        let taxonomies = self.variants.iter_mut().map(|variant| &mut variant.tagger.taxonomy);
        for taxonomy in
            taxonomies.chain([&mut self.tagger.taxonomy]).flatten().filter(|path| directory.join(path).exists())
        {
            *taxonomy = directory.join(&taxonomy);
        }
        ensure!(!self.variants.is_empty(), "the file has no [[variant]] table");
        let mut names = HashSet::new();
        for name in self.backbones.keys().chain(self.variants.iter().map(|variant| &variant.name)) {
            let is_valid_name = name.starts_with(char::is_alphanumeric) && !name.contains(['/', '\\', '|', '\n']);
            ensure!(
                is_valid_name,
                "`{name}` is not a valid directory name: it must start with a letter or digit and must not contain /, \\ or |"
            );
        }
        for AblationVariant { name, segmenter, tagger, thresholds } in &self.variants {
            ensure!(names.insert(name.to_lowercase()), "duplicate variant name `{name}`");
            ensure!(
                thresholds.iter().all(|value| (0.0..=1.0).contains(value)),
                "`thresholds` of variant `{name}` must be from 0 to 1"
            );
            for (backbone, seed_count) in segmenter.backbones.iter().chain(&tagger.backbones) {
                ensure!(
                    self.backbones.contains_key(backbone),
                    "variant `{name}` uses `{backbone}`, which is not in [backbones]"
                );
                ensure!(
                    (1..=MAX_SEED_COUNT).contains(seed_count),
                    "variant `{name}` must have from 1 to {MAX_SEED_COUNT} seeds of `{backbone}`"
                );
            }
        }
        Ok(())
    }

    /// Returns the training loss of `segmenters`, and the fine-tuning loss of their backbones.
    pub fn select_losses(&self, segmenters: &VariantSegmenters) -> (Loss, Option<Loss>) {
        let select_loss = |default_loss| if segmenters.focal { Loss::Focal } else { default_loss };
        (select_loss(self.segmenter.loss), segmenters.finetune.then(|| select_loss(self.backbone.loss)))
    }

    /// Lists the distinct backbones that the variants use.
    pub fn list_backbone_variants(&self) -> Vec<BackboneVariant<'_>> {
        let mut backbone_variants = Vec::new();
        for AblationVariant { segmenter, tagger, .. } in &self.variants {
            let segmenter_backbones =
                segmenter.backbones.keys().map(|name| (&name[..], self.select_losses(segmenter).1));
            let tagger_backbones =
                tagger.backbones.keys().map(|name| (&name[..], tagger.finetune.then_some(self.backbone.loss)));
            for backbone_variant in segmenter_backbones.chain(tagger_backbones) {
                if !backbone_variants.contains(&backbone_variant) {
                    backbone_variants.push(backbone_variant);
                }
            }
        }
        backbone_variants
    }
}
