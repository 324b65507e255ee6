//! Opens an annotated dataset and reads its rows.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::ground_truth::{self, VideoGroundTruth};
use crate::analysis::trained::source::FeatureSource;
use crate::extract::backbones::imports::ImportedFeatures;
use crate::formats::annotations::{AnnotationRole, Annotations, LabelSet};
use crate::lake::rows::{Feature, Frame, VideoRows};
use crate::lake::table::Row;
use crate::lake::{Address, Snapshot};
use crate::models::device::{DeviceChoice, Devices};
use crate::train::split::DatasetSplit;

/// The input files and compute resources of a training run.
#[derive(Clone, Debug)]
pub struct DatasetOptions {
    /// The lake, which is opened read-only.
    pub lake: Address,
    /// Location of the ground truth, in any format that `adscope eval` reads.
    pub truth: String,
    /// The label list. Defaults to the labels in the ground truth.
    pub label_file: Option<PathBuf>,
    /// A table that assigns videos to partitions (see [`DatasetSplit::new`]).
    pub split_file: Option<PathBuf>,
    /// Parquet files or directories with externally computed features.
    pub import_paths: Vec<PathBuf>,
    /// Directory of the SigLIP model that embedded the lake's frames, if it is not on the hub.
    pub frames_model: Option<String>,
    /// The compute device.
    pub device: DeviceChoice,
    /// Number of threads. Defaults to the number of cores.
    pub worker_count: Option<std::num::NonZeroU16>,
}

/// The videos that are both annotated and in the lake.
pub struct AnnotatedDataset {
    /// Class names.
    pub labels: Vec<String>,
    /// The videos of each partition.
    pub split: DatasetSplit,
    /// The compute devices.
    pub devices: Devices,
    /// Number of threads.
    pub worker_count: usize,
    frames_model: Option<String>,
    pub(super) label_list: LabelSet,
    snapshot: Snapshot,
    pub(super) ground_truth: BTreeMap<String, VideoGroundTruth>,
    imports: Vec<ImportedFeatures>,
}

impl AnnotatedDataset {
    /// Reads the annotations and joins them with the lake. `seed` selects the validation videos unless the split file
    /// lists some.
    pub fn open(options: &DatasetOptions, seed: u64) -> Result<Self> {
        let (devices, snapshot) = (Devices::find(options.device)?, Snapshot::open(&options.lake)?);
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        let worker_count = options.worker_count.map_or(core_count, |worker_count| worker_count.get().into());
        tch::set_num_threads(worker_count as i32);
        crate::extract::configure_allocator();
        let mut annotations = Annotations::read_address(&options.truth, AnnotationRole::GroundTruth)?;
        let label_list =
            options.label_file.as_deref().map_or_else(|| Ok(annotations.labels.to_sorted()), LabelSet::read)?;
        for (label, use_count) in annotations.remap_labels(&label_list)? {
            tracing::warn!(
                "`{label}` is not in the label list, so its {use_count} occurrences in the ground truth are skipped"
            );
        }
        let truth =
            ground_truth::join_annotations(&snapshot, annotations.videos).with_context(|| options.truth.clone())?;
        let split = DatasetSplit::new(&truth.keys().cloned().collect::<Vec<_>>(), options.split_file.as_deref(), seed)?;
        let DatasetSplit { train, validation, test } = &split;
        tracing::info!("{} training, {} validation and {} test videos", train.len(), validation.len(), test.len());
        let mut dataset = Self {
            labels: label_list.names().into(),
            split,
            devices,
            worker_count,
            frames_model: options.frames_model.clone(),
            label_list,
            snapshot,
            ground_truth: truth,
            imports: Vec::new(),
        };
        dataset.import_features(&options.import_paths)?;
        Ok(dataset)
    }

    /// Imports features from the Parquet files or directories in `paths`.
    pub fn import_features(&mut self, paths: &[PathBuf]) -> Result<()> {
        if !paths.is_empty() {
            self.imports.push(ImportedFeatures::load(paths, &std::env::temp_dir())?);
        }
        Ok(())
    }

    /// Returns the annotations of the video `id`, in any partition.
    pub fn get_ground_truth(&self, id: &str) -> &VideoGroundTruth {
        &self.ground_truth[id]
    }

    /// Whether the lake has any row in `table`.
    pub fn has_rows(&self, table: &str) -> bool {
        self.snapshot.row_count(table) > 0
    }

    /// Streams the rows of `tables` for the videos `ids`.
    pub fn read_videos(&self, ids: &[String], tables: &[&str]) -> impl Iterator<Item = Result<(String, VideoRows)>> {
        let imports = if tables.contains(&Feature::TABLE) { &self.imports[..] } else { &[] };
        self.snapshot.load_videos(ids.to_vec(), tables).map(move |video| {
            let (id, mut rows) = video?;
            imports.iter().try_for_each(|imports| imports.merge_into(&id, &mut rows.features))?;
            Ok((id, rows))
        })
    }

    /// Finds the embeddings that match `name`: `frames`, a model name or a model directory.
    pub fn find_feature_source(&self, name: &str) -> Result<FeatureSource> {
        let first = [&self.split.train, &self.split.validation, &self.split.test].into_iter().flatten().take(1);
        let (id, rows) = self
            .read_videos(&first.cloned().collect::<Vec<_>>(), &[Frame::TABLE, Feature::TABLE])
            .next()
            .context("the dataset has no videos")??;
        FeatureSource::find(name, &rows).with_context(|| format!("{id} in {}", self.snapshot.root()))
    }

    /// Returns the hub name or directory of the model that produced `frames`.
    pub fn resolve_frames_model<'a>(&'a self, frames: &'a FeatureSource) -> &'a str {
        self.frames_model.as_ref().unwrap_or(&frames.model)
    }

    /// Adds a hash of the ground truth, and the training and validation video ids, to `provenance`.
    pub fn add_provenance(&self, mut provenance: Value) -> Value {
        let segments: Vec<_> =
            self.split.train.iter().chain(&self.split.validation).map(|id| &self.ground_truth[id].segments).collect();
        provenance["truth"] = json!(blake3::hash(json!(segments).to_string().as_bytes()).to_string());
        provenance["trained_on"] = json!(self.split.train);
        provenance["validated_on"] = json!(self.split.validation);
        provenance
    }
}
