//! Computes the features that an ablation needs and the lake lacks, in one decode, and caches them in its directory.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};

use crate::extract::Extractor;
use crate::extract::backbones::imports::FeatureFileWriter;
use crate::job::{FeatureSettings, Job, Stage};
use crate::lake::rows::VideoRows;
use crate::models::structuring::backbone::BackboneSpec;
use crate::train::dataset::AnnotatedDataset;

/// Imports the features of `models` into `dataset`, first computing those that are not cached in `directory`.
pub fn ensure_features(
    dataset: &mut AnnotatedDataset,
    models: &[String],
    settings: &FeatureSettings,
    directory: &Path,
) -> Result<()> {
    let ids = [&dataset.split.train[..], &dataset.split.validation, &dataset.split.test].concat();
    let (mut files, mut missing) = (Vec::new(), Vec::new());
    for model in models {
        let spec = BackboneSpec::open(model, settings.size)?;
        let key = blake3::hash(format!("{} {} {} {ids:?}", spec.label, spec.fingerprint, settings.per_s).as_bytes());
        let file = directory.join(format!("{}-{}.parquet", spec.label.replace('/', "-"), &key.to_hex()[..8]));
        if !files.contains(&file) {
            missing.extend((!file.exists()).then(|| (model.clone(), spec.label, file.clone())));
            files.push(file);
        }
    }
    if !missing.is_empty() {
        compute_features(dataset, &ids, &missing, settings, directory)?;
    }
    dataset.import_features(&files)
}

/// For each `(model, label, file)` in `requested`, writes the model's features to the file.
fn compute_features(
    dataset: &AnnotatedDataset,
    ids: &[String],
    requested: &[(String, String, PathBuf)],
    settings: &FeatureSettings,
    directory: &Path,
) -> Result<()> {
    std::fs::create_dir_all(directory).with_context(|| format!("cannot create directory {}", directory.display()))?;
    let models = requested.iter().map(|(model, ..)| model.clone()).collect();
    let features = FeatureSettings { enabled: true, models, imports: Vec::new(), ..settings.clone() };
    let extractor =
        Extractor::new(Arc::new(Job { features, ..Job::default() }), dataset.worker_count, dataset.devices.clone())?;
    let get_temporary_path = |file: &Path| file.with_added_extension("partial");
    let exports = requested.iter().map(|(.., file)| FeatureFileWriter::new(File::create(get_temporary_path(file))?));
    let mut exports = exports.collect::<Result<Vec<_>>>()?;
    let extract_features = |_: &str, file: &Path| {
        let mut rows = VideoRows::default();
        extractor.extract_features(file, &[Stage::Shots, Stage::Features], &mut rows, &AtomicBool::new(false))?;
        Ok(rows.features)
    };
    dataset.process_video_files(ids, extract_features, |id, features| {
        exports.iter_mut().zip(requested).try_for_each(|(export, (_, label, _))| {
            export.write_features(id, &features.iter().filter(|row| row.model == *label).collect::<Vec<_>>())
        })
    })?;
    for (export, (.., file)) in exports.into_iter().zip(requested) {
        export.finish()?;
        std::fs::rename(get_temporary_path(file), file)?;
    }
    Ok(())
}
