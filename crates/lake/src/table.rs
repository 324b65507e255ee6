//! Row type declarations, from which the Arrow schema, the Parquet columns and the DDL are derived.
//!
//! Only types that every supported warehouse has implement [`ColumnValue`].

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::builder::{ListBuilder, PrimitiveBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, BooleanArray, PrimitiveArray, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use chrono::{DateTime, Utc};

/// A row of one table. The lake adds `run_id`, and `video_id` for per-video tables.
pub trait Row: Sized {
    /// The name of the table and of its directory.
    const TABLE: &'static str;
    /// What one row represents.
    const DESCRIPTION: &'static str;
    /// Returns the columns of the row type, without those that the lake adds.
    fn columns() -> Vec<Column>;
    /// Converts `rows` to one array per entry of [`Row::columns`].
    fn to_arrays(rows: &[&Self]) -> Vec<ArrayRef>;
    /// Reads the row type's columns from `batch` by name, ignoring other columns.
    fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>>;
}

/// One column of a table.
#[derive(Clone, Debug)]
pub struct Column {
    /// Name, type and nullability.
    pub field: Field,
    /// The column comment in generated DDL and documentation.
    pub description: &'static str,
}

/// The name of the column that identifies a row's video.
pub const VIDEO_ID: &str = "video_id";
/// The name of the column that identifies the run that wrote a row.
pub const RUN_ID: &str = "run_id";

/// The entity that owns a table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableScope {
    /// Rows have a `video_id` and are replaced and removed with that video.
    Video,
    /// Rows have a `video_id` and remain after that video is removed.
    History,
    /// Rows belong to the corpus or to a run.
    Corpus,
}

/// The stored form of a table.
#[derive(Debug)]
pub struct Table {
    /// The name of the table and of its directory.
    pub name: &'static str,
    /// What one row represents.
    pub description: &'static str,
    /// The entity that owns its rows.
    pub scope: TableScope,
    /// `video_id` if the table has one, the row type's columns, and `run_id`.
    pub columns: Vec<Column>,
    /// The Arrow schema of `columns`.
    pub schema: SchemaRef,
}

impl Table {
    /// Creates the table for row type `R`.
    pub fn from_row_type<R: Row>(scope: TableScope) -> Self {
        let video_id =
            create_column::<String>(VIDEO_ID, "The video's path relative to the corpus root, or its manifest ID.");
        let run_id = create_column::<String>(RUN_ID, "The run that wrote the row. Run IDs sort chronologically.");
        let key = (scope != TableScope::Corpus).then_some(video_id);
        let columns: Vec<_> = key.into_iter().chain(R::columns()).chain([run_id]).collect();
        let schema = Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>()));
        Self { name: R::TABLE, description: R::DESCRIPTION, scope, columns, schema }
    }
}

/// A Rust type that maps to a column type.
pub trait ColumnValue: Sized {
    /// Whether the column is nullable.
    const NULLABLE: bool = false;
    /// The column's Arrow type.
    fn data_type() -> DataType;
    /// Builds an array from `cells`, with null for `None`.
    fn to_array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef
    where
        Self: 'a;
    /// Returns the value at `index` in `array`, or `None` if it is null or has another type.
    fn from_array(array: &dyn Array, index: usize) -> Option<Self>;
}

fn create_element_field(data_type: DataType) -> Arc<Field> {
    Arc::new(Field::new("element", data_type, false))
}

macro_rules! impl_numeric_column_value {
    ($($rust:ty => $arrow:ty, $data_type:expr;)*) => {$(
        impl ColumnValue for $rust {
            fn data_type() -> DataType {
                $data_type
            }
            fn to_array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
                Arc::new(cells.map(|cell| cell.copied()).collect::<PrimitiveArray<$arrow>>())
            }
            fn from_array(array: &dyn Array, index: usize) -> Option<Self> {
                array.as_primitive_opt::<$arrow>().filter(|a| a.is_valid(index)).map(|a| a.value(index))
            }
        }

        impl ColumnValue for Vec<$rust> {
            fn data_type() -> DataType {
                DataType::List(create_element_field($data_type))
            }
            fn to_array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
                let mut lists = ListBuilder::new(PrimitiveBuilder::<$arrow>::new()).with_field(create_element_field($data_type));
                for cell in cells {
                    lists.values().append_slice(cell.map_or(&[], Vec::as_slice));
                    lists.append(cell.is_some());
                }
                Arc::new(lists.finish())
            }
            fn from_array(array: &dyn Array, index: usize) -> Option<Self> {
                let list = array.as_list_opt::<i32>().filter(|a| a.is_valid(index))?.value(index);
                Some(list.as_primitive_opt::<$arrow>()?.values().to_vec())
            }
        }
    )*};
}

impl_numeric_column_value! {
    i32 => Int32Type, DataType::Int32;
    i64 => Int64Type, DataType::Int64;
    f32 => Float32Type, DataType::Float32;
    f64 => Float64Type, DataType::Float64;
}

impl ColumnValue for bool {
    fn data_type() -> DataType {
        DataType::Boolean
    }
    fn to_array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        Arc::new(cells.map(|cell| cell.copied()).collect::<BooleanArray>())
    }
    fn from_array(array: &dyn Array, index: usize) -> Option<Self> {
        array.as_boolean_opt().filter(|a| a.is_valid(index)).map(|a| a.value(index))
    }
}

impl ColumnValue for String {
    fn data_type() -> DataType {
        DataType::Utf8
    }
    fn to_array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        Arc::new(cells.collect::<StringArray>())
    }
    fn from_array(array: &dyn Array, index: usize) -> Option<Self> {
        array.as_string_opt::<i32>().filter(|a| a.is_valid(index)).map(|a| a.value(index).to_owned())
    }
}

impl ColumnValue for DateTime<Utc> {
    fn data_type() -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
    }
    fn to_array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        let micros = cells.map(|cell| cell.map(DateTime::timestamp_micros));
        Arc::new(micros.collect::<PrimitiveArray<TimestampMicrosecondType>>().with_timezone("UTC"))
    }
    fn from_array(array: &dyn Array, index: usize) -> Option<Self> {
        let micros = array.as_primitive_opt::<TimestampMicrosecondType>().filter(|a| a.is_valid(index))?;
        DateTime::from_timestamp_micros(micros.value(index))
    }
}

impl<T: ColumnValue> ColumnValue for Option<T> {
    const NULLABLE: bool = true;
    fn data_type() -> DataType {
        T::data_type()
    }
    fn to_array<'a>(cells: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef
    where
        Self: 'a,
    {
        T::to_array(cells.map(|cell| cell.and_then(Option::as_ref)))
    }
    fn from_array(array: &dyn Array, index: usize) -> Option<Self> {
        if array.is_null(index) { Some(None) } else { T::from_array(array, index).map(Some) }
    }
}

/// Creates the column for the field `name`, which may be a raw identifier.
pub fn create_column<T: ColumnValue>(name: &str, description: &'static str) -> Column {
    let field = Field::new(name.trim_start_matches("r#"), T::data_type(), T::NULLABLE);
    Column { field, description: description.trim() }
}

/// Reads all values of the column `name` from `batch`.
pub fn read_column<T: ColumnValue>(batch: &RecordBatch, name: &str) -> Result<Vec<T>> {
    let array = batch.column_by_name(name).with_context(|| format!("no column `{name}`"))?;
    let values = (0..array.len()).map(|index| T::from_array(array, index)).collect::<Option<_>>();
    values.with_context(|| format!("column `{name}` contains a null or is not of type {}", T::data_type()))
}

/// Returns the `video_id` and row range of each run of consecutive rows of one video in `batch`.
pub fn group_rows_by_video(batch: &RecordBatch) -> Result<Vec<(&str, Range<usize>)>> {
    let ids = batch.column_by_name(VIDEO_ID).and_then(|ids| ids.as_string_opt::<i32>());
    let ids = ids.with_context(|| format!("no column `{VIDEO_ID}`"))?;
    let mut groups: Vec<(&str, Range<usize>)> = Vec::new();
    for row in 0..ids.len() {
        match groups.last_mut() {
            Some((id, rows)) if *id == ids.value(row) => rows.end += 1,
            _ => groups.push((ids.value(row), row..row + 1)),
        }
    }
    Ok(groups)
}

/// Declares a row type. Doc comments become the table's and the columns' descriptions.
#[macro_export]
macro_rules! table {
    ($(#[doc = $doc:literal])+ pub struct $row:ident in $table:literal {
        $($(#[doc = $field_doc:literal])+ pub $field:ident: $cell:ty,)+
    }) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        pub struct $row {
            $($(#[doc = $field_doc])+ pub $field: $cell,)+
        }

        impl $crate::table::Row for $row {
            const TABLE: &'static str = $table;
            const DESCRIPTION: &'static str = concat!($($doc),+).trim_ascii();

            fn columns() -> Vec<$crate::table::Column> {
                vec![$($crate::table::create_column::<$cell>(stringify!($field), concat!($($field_doc),+))),+]
            }

            fn to_arrays(rows: &[&Self]) -> Vec<arrow_array::ArrayRef> {
                vec![$(<$cell as $crate::table::ColumnValue>::to_array(rows.iter().map(|row| Some(&row.$field)))),+]
            }

            fn from_batch(batch: &arrow_array::RecordBatch) -> anyhow::Result<Vec<Self>> {
                $(let mut $field = $crate::table::read_column::<$cell>(
                    batch,
                    stringify!($field).trim_start_matches("r#"),
                )?.into_iter();)+
                Ok(std::iter::from_fn(|| Some(Self { $($field: $field.next()?),+ })).collect())
            }
        }
    };
}
