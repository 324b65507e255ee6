//! Identifies the stored embeddings that a model takes as input. A mismatch is an error, before decoding if possible.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::analysis::similarity::TimedEmbedding;
use crate::job::Job;
use crate::lake::rows::VideoRows;
use crate::models::structuring::backbone::BackboneSpec;

/// The source name that selects the `frames` table, regardless of its model.
pub const FRAMES_SOURCE: &str = "frames";

/// The embeddings of one model in the lake.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeatureSource {
    /// `frames` or `features`.
    pub table: String,
    /// The table's `model` column.
    pub model: String,
    /// Length of an embedding.
    #[serde(rename = "width")]
    pub embedding_dim: usize,
}

impl FeatureSource {
    /// Finds the source in `rows` that matches `name`: `frames`, a model name, or a model directory.
    pub fn find(name: &str, rows: &VideoRows) -> Result<Self> {
        let sources = list_stored_sources(rows);
        let local_spec = Path::new(name).is_dir().then(|| BackboneSpec::open(name, None).ok()).flatten();
        let name = local_spec.as_ref().filter(|_| name != FRAMES_SOURCE).map_or(name, |spec| &spec.label);
        let is_exact_match =
            |source: &&FeatureSource| source.model == name || (source.table == FRAMES_SOURCE && name == FRAMES_SOURCE);
        let is_resized_match =
            |source: &&FeatureSource| source.model.strip_prefix(name).is_some_and(|suffix| suffix.starts_with('@'));
        let resized_matches: Vec<_> = sources.iter().filter(is_resized_match).collect();
        match (sources.iter().find(is_exact_match), &resized_matches[..]) {
            (Some(source), _) | (None, &[source]) => Ok(source.clone()),
            (None, []) => {
                bail!(
                    "found no features of `{name}`, only {}; add the model to [features] in the job file",
                    format_sources(&sources)
                )
            }
            (None, _) => bail!("`{name}` is ambiguous between {}", format_sources(&sources)),
        }
    }

    /// Returns this source's embeddings in `rows`, in time order. Fails if there are none.
    pub fn select_embeddings<'a>(&self, rows: &'a VideoRows) -> Result<Vec<TimedEmbedding<'a>>> {
        let matching = iter_embeddings(rows).filter(|(table, model, _)| *table == self.table && *model == self.model);
        let mut embeddings: Vec<_> = matching.map(|(_, _, embedding)| embedding).collect();
        let is_valid =
            !embeddings.is_empty() && embeddings.iter().all(|(_, vector)| vector.len() == self.embedding_dim);
        ensure!(
            is_valid,
            "the model requires {self}, but {} has {}",
            rows.video.uri,
            format_sources(&list_stored_sources(rows))
        );
        embeddings.sort_by(|left, right| left.0.total_cmp(&right.0));
        Ok(embeddings)
    }

    /// Fails if `job` does not produce these embeddings.
    pub fn validate_job(&self, job: &Job) -> Result<()> {
        if self.table == FRAMES_SOURCE {
            ensure!(job.frames.enabled, "the model requires {self}, but [frames] is disabled");
            let model = job.frames.model_name();
            ensure!(model == self.model, "the model requires {self}, but [frames] has the model `{model}`");
            return Ok(());
        }
        ensure!(job.features.enabled, "the model requires {self}, but [features] is disabled");
        let specs = job.features.models.iter().map(|name| BackboneSpec::open(name, job.features.size));
        let labels = specs.map(|spec| Ok(spec?.label)).collect::<Result<Vec<_>>>()?;
        let is_provided = labels.contains(&self.model) || !job.features.imports.is_empty();
        ensure!(is_provided, "the model requires {self}, but the models in [features] are {labels:?}");
        Ok(())
    }
}

impl std::fmt::Display for FeatureSource {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} of `{}` ({} dimensions)", self.table, self.model, self.embedding_dim)
    }
}

fn iter_embeddings(rows: &VideoRows) -> impl Iterator<Item = (&'static str, &str, TimedEmbedding<'_>)> {
    let frames = rows.frames.iter().map(|row| (FRAMES_SOURCE, &row.model[..], (row.time_s, &row.embedding[..])));
    frames.chain(rows.features.iter().map(|row| ("features", &row.model[..], (row.time_s, &row.embedding[..]))))
}

fn list_stored_sources(rows: &VideoRows) -> Vec<FeatureSource> {
    let distinct: BTreeSet<_> =
        iter_embeddings(rows).map(|(table, model, (_, vector))| (table, model, vector.len())).collect();
    distinct
        .into_iter()
        .map(|(table, model, embedding_dim)| FeatureSource { table: table.into(), model: model.into(), embedding_dim })
        .collect()
}

fn format_sources(sources: &[FeatureSource]) -> String {
    let names: Vec<_> = sources.iter().map(FeatureSource::to_string).collect();
    if names.is_empty() { "none".into() } else { names.join(" and ") }
}

/// Returns the index of the frame nearest to `time_s`, preferring frames within `start_s..end_s`.
pub fn find_nearest_frame(frames: &[TimedEmbedding], time_s: f64, (start_s, end_s): (f64, f64)) -> usize {
    let next = frames.partition_point(|frame| frame.0 < time_s);
    let [before, after] = [next.saturating_sub(1), next.min(frames.len() - 1)];
    let compute_distance =
        |index: usize| (!(start_s..end_s).contains(&frames[index].0), (frames[index].0 - time_s).abs());
    if compute_distance(before) <= compute_distance(after) { before } else { after }
}
