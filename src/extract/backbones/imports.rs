//! Imports precomputed features from Parquet files with the columns `video_id`, `time_s`, `embedding` and `model`.
//!
//! The files are read once, in any row order, into a temporary file that is indexed by video.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::formats::spool::Spool;
use crate::lake::rows::Feature;
use crate::lake::table::Row;

/// Number of trailing bytes hashed per file. They include the Parquet footer, with each column's sizes and statistics.
const FOOTER_BYTES: u64 = 1 << 16;

/// The imported features of every video.
pub struct ImportedFeatures {
    batches: Spool<Vec<Feature>>,
    batch_indices_by_video: HashMap<String, Vec<usize>>,
}

impl ImportedFeatures {
    /// Reads the files and directories in `paths` into a temporary file in `scratch_directory`.
    pub fn load(paths: &[PathBuf], scratch_directory: &Path) -> Result<Self> {
        let mut imports = Self { batches: Spool::new(scratch_directory)?, batch_indices_by_video: HashMap::new() };
        let mut dimensions = HashMap::new();
        for path in list_parquet_files(paths)? {
            let mut read_file = || {
                let batches = ParquetRecordBatchReaderBuilder::try_new(File::open(&path)?)?.build()?;
                batches.into_iter().try_for_each(|batch| imports.add_batch(&batch?, &mut dimensions))
            };
            read_file().with_context(|| format!("cannot import features from {}", path.display()))?;
        }
        Ok(imports)
    }

    /// Hashes the size and the footer of each file.
    pub fn hash_files(paths: &[PathBuf]) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        for path in list_parquet_files(paths)? {
            let mut file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let size = file.metadata()?.len();
            file.seek(SeekFrom::Start(size.saturating_sub(FOOTER_BYTES)))?;
            hasher.update(&size.to_le_bytes()).update_reader(file)?;
        }
        Ok(hasher.finalize().to_string())
    }

    /// Adds the imported features of `video_id` to `features`, replacing those of the same model.
    pub fn merge_into(&self, video_id: &str, features: &mut Vec<Feature>) -> Result<()> {
        let batches =
            self.batches.get_many(self.batch_indices_by_video.get(video_id).into_iter().flatten().copied())?;
        let mut imported: Vec<_> = batches.into_iter().flatten().collect();
        let models: std::collections::HashSet<_> = imported.iter().map(|row| &row.model).collect();
        features.retain(|row| !models.contains(&row.model));
        features.append(&mut imported);
        features.sort_by(|left, right| left.time_s.total_cmp(&right.time_s).then_with(|| left.model.cmp(&right.model)));
        let duplicate =
            features.windows(2).find(|pair| (pair[0].time_s, &pair[0].model) == (pair[1].time_s, &pair[1].model));
        duplicate.map_or(Ok(()), |pair| {
            anyhow::bail!(
                "duplicate imported feature of model `{}` for video {video_id} at {} s",
                pair[0].model,
                pair[0].time_s
            )
        })
    }

    fn add_batch(&mut self, batch: &RecordBatch, dimensions: &mut HashMap<String, usize>) -> Result<()> {
        let find_column = |name: &str, data_type: DataType| {
            let column = batch.column_by_name(name).with_context(|| format!("no column `{name}`"))?;
            let column = arrow_cast::cast(column, &data_type).with_context(|| format!("column `{name}`"))?;
            ensure!(column.null_count() == 0, "column `{name}` has a null value or a value of the wrong type");
            Ok(column)
        };
        let (ids, models) = (find_column("video_id", DataType::Utf8)?, find_column("model", DataType::Utf8)?);
        let times = find_column("time_s", DataType::Float64)?;
        let vectors = find_column("embedding", DataType::new_list(DataType::Float32, true))?;
        let (ids, mut video_features) = (ids.as_string::<i32>(), Vec::new());
        for row_index in 0..batch.num_rows() {
            let (id, model) = (ids.value(row_index), models.as_string::<i32>().value(row_index));
            let (time_s, vector) =
                (times.as_primitive::<Float64Type>().value(row_index), vectors.as_list::<i32>().value(row_index));
            let values = vector.as_primitive::<Float32Type>().values();
            let norm = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
            let dimension = *dimensions.entry(model.to_owned()).or_insert(values.len());
            ensure!(
                time_s.is_finite() && time_s >= 0.0,
                "video {id} has `time_s` {time_s}; expected a finite, non-negative number"
            );
            let is_valid = vector.null_count() == 0 && norm.is_finite() && norm > 0.0;
            ensure!(is_valid, "the embedding of {id} at {time_s} s is empty, all zeros or not finite");
            ensure!(
                values.len() == dimension,
                "model `{model}` has dimension {} for video {id}; expected {dimension}",
                values.len()
            );
            // Unit vectors are kept bit for bit, so importing a copy of a lake's table gives the same results.
            let scale = if (norm - 1.0).abs() < 1e-5 { 1.0 } else { norm.recip() };
            let embedding = values.iter().map(|&value| (f64::from(value) * scale) as f32).collect();
            video_features.push(Feature { time_s, embedding, model: model.into() });
            if row_index + 1 == batch.num_rows() || ids.value(row_index + 1) != id {
                self.batch_indices_by_video.entry(id.into()).or_default().push(self.batches.len());
                self.batches.push(&std::mem::take(&mut video_features))?;
            }
        }
        Ok(())
    }
}

fn list_parquet_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let previous_count = files.len();
        for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let entry = entry.with_context(|| format!("cannot import features from {}", path.display()))?;
            let is_parquet =
                entry.path().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("parquet"));
            if entry.file_type().is_file() && (is_parquet || entry.depth() == 0) {
                files.push(entry.into_path());
            }
        }
        ensure!(files.len() > previous_count, "{} contains no Parquet file to import features from", path.display());
    }
    Ok(files)
}

/// Writes a Parquet file in the format that [`ImportedFeatures`] reads.
pub struct FeatureFileWriter {
    writer: ArrowWriter<File>,
    schema: Arc<Schema>,
}

impl FeatureFileWriter {
    /// Creates a writer for `file`.
    pub fn new(file: File) -> Result<Self> {
        let fields = Feature::columns().into_iter().map(|column| column.field);
        let schema =
            Arc::new(Schema::new(fields.chain([Field::new("video_id", DataType::Utf8, false)]).collect::<Vec<_>>()));
        Ok(Self { writer: ArrowWriter::try_new(file, schema.clone(), None)?, schema })
    }

    /// Appends the `features` of one video.
    pub fn write_features(&mut self, video_id: &str, features: &[&Feature]) -> Result<()> {
        let mut columns = Feature::to_arrays(features);
        columns.push(Arc::new(StringArray::from(vec![video_id; features.len()])) as ArrayRef);
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns)?)?;
        if self.writer.in_progress_size() > 1 << 26 {
            self.writer.flush()?;
        }
        Ok(())
    }

    /// Writes the footer and syncs the file.
    pub fn finish(self) -> Result<()> {
        Ok(self.writer.into_inner()?.sync_all()?)
    }
}
