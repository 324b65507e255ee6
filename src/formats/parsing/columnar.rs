//! Row-wise access to a Parquet file. Columns are converted lazily, one batch at a time.

use std::cell::OnceCell;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Float64Array, RecordBatchReader, StringArray};
use arrow_cast::cast;
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::reader::ChunkReader;

use super::columns::{InputColumnType, normalize_column_name};

pub(super) struct ParquetRowReader {
    batches: ParquetRecordBatchReader,
    columns: Vec<LazyColumn>,
    /// Index of the current row in its batch.
    row_index: usize,
    row_number: u64,
}

struct LazyColumn {
    array: ArrayRef,
    texts: OnceCell<Option<StringArray>>,
    numbers: OnceCell<Option<Float64Array>>,
}

impl ParquetRowReader {
    pub fn open(file: impl ChunkReader + 'static) -> Result<(Vec<String>, Self)> {
        let reader_options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, reader_options)?;
        let batches = builder.with_batch_size(8192).build()?;
        let names = batches.schema().fields().iter().map(|field| normalize_column_name(field.name())).collect();
        Ok((names, Self { batches, columns: Vec::new(), row_index: 0, row_number: 0 }))
    }

    pub fn advance_row(&mut self) -> Result<bool> {
        self.row_index += 1;
        self.row_number += 1;
        while self.columns.first().is_none_or(|column| self.row_index >= column.array.len()) {
            let Some(batch) = self.batches.next().transpose()? else { return Ok(false) };
            let to_lazy_column = |array: &ArrayRef| LazyColumn {
                array: array.clone(),
                texts: OnceCell::new(),
                numbers: OnceCell::new(),
            };
            (self.columns, self.row_index) = (batch.columns().iter().map(to_lazy_column).collect(), 0);
        }
        Ok(true)
    }

    pub fn get_text(&self, column: usize) -> &str {
        let LazyColumn { array, texts: cached, .. } = &self.columns[column];
        let texts = cached.get_or_init(|| cast_to_strings(array)).as_ref();
        texts.filter(|texts| texts.is_valid(self.row_index)).map_or("", |texts| texts.value(self.row_index).trim())
    }

    /// Returns the value in `column` if it has a numeric type and is not null.
    pub fn get_number(&self, column: usize) -> Option<f64> {
        let LazyColumn { array, numbers, .. } = &self.columns[column];
        let cast_to_f64 = || Some(cast(array, &DataType::Float64).ok()?.as_primitive().clone());
        let numbers = numbers.get_or_init(|| array.data_type().is_numeric().then(cast_to_f64)?).as_ref()?;
        numbers.is_valid(self.row_index).then(|| numbers.value(self.row_index))
    }

    pub fn column_type(&self, column: usize) -> InputColumnType {
        match self.batches.schema().field(column).data_type() {
            DataType::Boolean => InputColumnType::Boolean,
            DataType::Timestamp(..) => InputColumnType::Timestamp,
            // These would lose precision in any numeric type that all warehouses support.
            DataType::UInt64 | DataType::Decimal128(..) | DataType::Decimal256(..) => InputColumnType::Text,
            data_type if data_type.is_integer() => InputColumnType::Integer,
            data_type if data_type.is_floating() => InputColumnType::Number,
            _ => InputColumnType::Text,
        }
    }

    pub fn row_number(&self) -> u64 {
        self.row_number
    }
}

fn cast_to_strings(array: &dyn Array) -> Option<StringArray> {
    match array.data_type() {
        DataType::List(_) => {
            let join_list =
                |list: ArrayRef| Some(cast_to_strings(&list)?.iter().flatten().collect::<Vec<_>>().join("|"));
            Some(array.as_list::<i32>().iter().map(|list| join_list(list?)).collect())
        }
        // Parquet's zoned timestamps are UTC, which is also how a time without an offset is parsed.
        DataType::Timestamp(unit, Some(_)) => {
            cast_to_strings(&cast(&cast(array, &DataType::Int64).ok()?, &DataType::Timestamp(*unit, None)).ok()?)
        }
        _ => Some(cast(array, &DataType::Utf8).ok()?.as_string().clone()),
    }
}
