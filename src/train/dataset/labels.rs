//! Class labels: their descriptions, prior probabilities and multi-hot targets.

use std::path::Path;

use anyhow::{Result, ensure};
use tch::Tensor;
use tempfile::NamedTempFile;

use super::annotated::AnnotatedDataset;
use crate::analysis::tags::{Taxonomy, TaxonomyLabel};
use crate::job::TagSettings;

impl AnnotatedDataset {
    /// Returns each label's group and prompts, from the taxonomy at `path` or the default one, or else from its name.
    pub fn describe_labels(&self, path: Option<&Path>) -> Result<Vec<TaxonomyLabel>> {
        ensure!(!self.labels.is_empty(), "the ground truth has no labels");
        let load_taxonomy =
            |path: &Path| Taxonomy::load(&TagSettings { taxonomy: path.into(), ..TagSettings::default() });
        let (configured, name_only) = (
            load_taxonomy(path.unwrap_or(&TagSettings::default().taxonomy))?,
            load_taxonomy(self.write_label_file()?.path())?,
        );
        let describe_label = |(name, label_index): (&String, u32)| {
            let mut matching_labels =
                configured.labels.iter().chain(&name_only.labels).filter(|label| label.name == *name);
            let mut groups = [self.label_list.group(label_index)]
                .into_iter()
                .chain(matching_labels.clone().map(|label| &label.group[..]));
            let group = groups.find(|group| !group.is_empty()).unwrap_or_default().into();
            let prompts = matching_labels
                .find(|label| !label.prompts.is_empty())
                .map_or_else(|| vec![name.clone()], |label| label.prompts.clone());
            TaxonomyLabel { name: name.clone(), group, prompts, keywords: Vec::new() }
        };
        Ok(self.labels.iter().zip(0..).map(describe_label).collect())
    }

    /// Writes a temporary taxonomy file that contains only the label names and groups.
    pub fn write_label_file(&self) -> Result<NamedTempFile> {
        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(NamedTempFile::new()?);
        writer.write_record(["label", "group"])?;
        self.labels
            .iter()
            .zip(0..)
            .try_for_each(|(name, label_index)| writer.write_record([name, self.label_list.group(label_index)]))?;
        Ok(writer.into_inner()?)
    }

    /// Returns the logit of each label's smoothed frequency in the training set, to initialize a classifier's bias.
    pub fn compute_prior_logits(&self) -> Tensor {
        let (mut counts, mut scene_count) = (vec![1f32; self.labels.len()], 2.0);
        for labels in self.split.train.iter().flat_map(|id| &self.ground_truth[id].labels) {
            labels.iter().for_each(|&label| counts[label] += 1.0);
            scene_count += 1.0;
        }
        (Tensor::from_slice(&counts) / scene_count).logit(None)
    }
}

/// Returns one row per scene, with 1 at the index of each of its labels.
pub fn encode_multi_hot<'a>(scenes: impl Iterator<Item = &'a Vec<usize>>, label_count: usize) -> Tensor {
    let mut values = Vec::new();
    for scene in scenes {
        let row_offset = values.len();
        values.resize(row_offset + label_count, 0f32);
        scene.iter().for_each(|label| values[row_offset + label] = 1.0);
    }
    Tensor::from_slice(&values).view([-1, label_count as i64])
}
