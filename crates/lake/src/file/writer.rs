//! Writes one data file. It is buffered in an unnamed temporary file, so a crash leaves no partial file.

use std::io::Seek;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use tempfile::SpooledTempFile;

use crate::manifest::DataFile;
use crate::table::{VIDEO_ID, group_rows_by_video};
use crate::{Address, layout};

/// Exceeds the 16 MiB that warehouses recommend even if the size is overestimated. Bounds reader and writer memory.
const ROW_GROUP_BYTES: usize = 24 << 20;
/// A page is the unit of reading, so small pages make single-video lookups cheap.
const PAGE_BYTES: usize = 256 << 10;
/// Files up to this size are buffered in memory.
const SPOOL_BYTES: usize = 1 << 20;

/// Hashes the names, types and nullability of the columns of `schema`. The result is stored in manifests.
pub fn hash_schema(schema: &Schema) -> String {
    fn format_type(data_type: &DataType) -> String {
        match data_type {
            DataType::List(element) => format!("[{}]", format_type(element.data_type())),
            DataType::Timestamp(..) => "timestamp".into(),
            other => other.to_string(),
        }
    }
    let columns =
        schema.fields().iter().map(|f| format!("{}\0{}\0{}\0", f.name(), format_type(f.data_type()), f.is_nullable()));
    blake3::hash(columns.collect::<String>().as_bytes()).to_hex()[..16].to_owned()
}

fn build_writer_properties(schema: &Schema) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_max_row_group_row_count(Some(8 << 20))
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(PAGE_BYTES)
        .set_statistics_enabled(EnabledStatistics::Chunk);
    // Embeddings and hashes do not repeat, and queries do not filter on their range.
    for field in schema.fields().iter().filter(|field| matches!(field.data_type(), DataType::List(_))) {
        let elements = ColumnPath::new(vec![field.name().clone(), "list".into(), "element".into()]);
        properties = properties
            .set_column_dictionary_enabled(elements.clone(), false)
            .set_column_statistics_enabled(elements, EnabledStatistics::None);
    }
    properties.build()
}

/// The writer of one data file.
pub struct DataFileWriter {
    parquet: ArrowWriter<SpooledTempFile>,
    schema: SchemaRef,
    row_count: u64,
    video_id_range: Option<(String, String)>,
}

impl DataFileWriter {
    /// Creates a writer for an empty file with `schema`.
    pub fn new(schema: SchemaRef) -> Result<Self> {
        // Parquet's logical types fully describe the columns, so the embedded Arrow schema is omitted.
        let options =
            ArrowWriterOptions::new().with_properties(build_writer_properties(&schema)).with_skip_arrow_metadata(true);
        let parquet = ArrowWriter::try_new_with_options(SpooledTempFile::new(SPOOL_BYTES), schema.clone(), options)?;
        Ok(Self { parquet, schema, row_count: 0, video_id_range: None })
    }

    /// Appends `batch` to the file.
    pub fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.column_by_name(VIDEO_ID).is_some() {
            for (id, _) in group_rows_by_video(batch)? {
                let (min_id, max_id) = self.video_id_range.get_or_insert_with(|| (id.into(), id.into()));
                if id < min_id.as_str() {
                    id.clone_into(min_id);
                } else if id > max_id.as_str() {
                    id.clone_into(max_id);
                }
            }
        }
        self.row_count += batch.num_rows() as u64;
        self.parquet.write(batch).with_context(format_spool_error)
    }

    /// Estimates the size of the file if it were finished now.
    pub fn estimate_size_bytes(&self) -> u64 {
        (self.parquet.bytes_written() + self.parquet.in_progress_size()) as u64
    }

    /// Finishes the file and uploads it to the staging directory of `root`, as new rows of run `run_id`.
    pub fn finish_and_stage(self, root: &Address, run_id: &str) -> Result<DataFile> {
        let mut content = self.parquet.into_inner().with_context(format_spool_error)?;
        let size_bytes = content.stream_position()?;
        content.rewind()?;
        let name = layout::generate_file_name(run_id, "parquet")?;
        root.join(&layout::format_staged_path(run_id, &name)).put_from(&mut content)?;
        let (run_id, schema_hash) = (Some(run_id.to_owned()), hash_schema(&self.schema));
        Ok(DataFile {
            name,
            row_count: self.row_count,
            size_bytes,
            run_id,
            video_id_range: self.video_id_range,
            schema_hash,
        })
    }
}

fn format_spool_error() -> String {
    format!("cannot write Parquet in the temporary directory {}", std::env::temp_dir().display())
}
