//! Extra columns that a corpus manifest adds to the `videos` table.
//!
//! Every file of the table has the union of the extra columns of all runs, in order of first appearance. Names are
//! compared case-insensitively, as in warehouses. A column with conflicting types is widened to text.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::table::{ColumnValue, Table, read_column};

/// The extra column values of one video. When read from a lake, it has every extra column, with null for missing
/// values.
pub type ExtraValues = Vec<(String, ExtraValue)>;

/// The name and type of an extra column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtraColumn {
    name: String,
    kind: ExtraType,
}

macro_rules! extras {
    ($($variant:ident($cell:ty),)+) => {
        /// A value of an extra column. Nulls are typed, so that an all-null column still has a type.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "each variant is the type of its name")]
        pub enum ExtraValue {
            $($variant(Option<$cell>),)+
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum ExtraType {
            $($variant,)+
        }

        impl ExtraValue {
            fn kind(&self) -> ExtraType {
                match self {
                    $(Self::$variant(_) => ExtraType::$variant,)+
                }
            }
        }

        impl ExtraType {
            fn data_type(self) -> DataType {
                match self {
                    $(Self::$variant => <$cell>::data_type(),)+
                }
            }

            fn to_array<'a>(self, values: impl Iterator<Item = Option<&'a ExtraValue>>) -> ArrayRef {
                match self {
                    $(Self::$variant => <$cell>::to_array(values.map(|value| match value {
                        Some(ExtraValue::$variant(cell)) => cell.as_ref(),
                        _ => None,
                    })),)+
                }
            }

            fn read_values(self, batch: &RecordBatch, name: &str) -> Result<Vec<ExtraValue>> {
                match self {
                    $(Self::$variant => Ok(read_column(batch, name)?.into_iter().map(ExtraValue::$variant).collect()),)+
                }
            }
        }
    };
}

extras! {
    Text(String),
    Integer(i64),
    Number(f64),
    Boolean(bool),
    Time(DateTime<Utc>),
}

/// Compares column names case-insensitively.
pub fn is_same_column_name(left: &str, right: &str) -> bool {
    left == right || left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
}

/// Returns the columns of `extras`. Fails on an empty name, a duplicate, or a name that `table` already has.
pub fn infer_columns(extras: &ExtraValues, table: &Table) -> Result<Vec<ExtraColumn>> {
    let mut used_names: Vec<&str> = table.columns.iter().map(|column| column.field.name().as_str()).collect();
    for (name, _) in extras {
        ensure!(!name.is_empty(), "an extra column of `{}` has no name", table.name);
        ensure!(
            !used_names.iter().any(|other| is_same_column_name(name, other)),
            "`{}` already has a column `{name}`",
            table.name
        );
        used_names.push(name);
    }
    Ok(extras.iter().map(|(name, value)| ExtraColumn { name: name.clone(), kind: value.kind() }).collect())
}

/// Returns whether every column that is in both `columns` and `others` has the same type in both.
pub fn are_compatible(columns: &[ExtraColumn], others: &[ExtraColumn]) -> bool {
    others.iter().all(|other| {
        columns.iter().all(|existing| existing.kind == other.kind || !is_same_column_name(&existing.name, &other.name))
    })
}

/// Adds `others` to `columns`, widening columns with conflicting types to text.
pub fn widen_columns(columns: &mut Vec<ExtraColumn>, others: &[ExtraColumn]) {
    for other in others {
        match columns.iter_mut().find(|existing| is_same_column_name(&existing.name, &other.name)) {
            Some(existing) if existing.kind != other.kind => existing.kind = ExtraType::Text,
            Some(_) => {}
            None => columns.push(other.clone()),
        }
    }
}

/// Converts `columns` to nullable Arrow fields.
pub fn to_arrow_fields(columns: &[ExtraColumn]) -> impl Iterator<Item = Field> {
    columns.iter().map(|column| Field::new(&column.name, column.kind.data_type(), true))
}

/// Returns the schema of `table` with `columns` appended.
pub fn extend_schema(table: &Table, columns: &[ExtraColumn]) -> SchemaRef {
    let extra_fields = to_arrow_fields(columns).map(Arc::new);
    Arc::new(Schema::new(table.schema.fields().iter().cloned().chain(extra_fields).collect::<Vec<_>>()))
}

/// Converts `rows` to one array per entry of `columns`.
pub fn to_arrays(columns: &[ExtraColumn], rows: &[&ExtraValues]) -> Vec<ArrayRef> {
    let build_array = |column: &ExtraColumn| {
        let values = rows.iter().map(|row| row.iter().find(|(name, _)| is_same_column_name(name, &column.name)));
        column.kind.to_array(values.map(|found| found.map(|(_, value)| value)))
    };
    columns.iter().map(build_array).collect()
}

/// Reads the values of `columns` for each row of `batch`.
pub fn from_batch(columns: &[ExtraColumn], batch: &RecordBatch) -> Result<Vec<ExtraValues>> {
    let mut rows = vec![ExtraValues::new(); batch.num_rows()];
    for column in columns {
        for (row, value) in rows.iter_mut().zip(column.kind.read_values(batch, &column.name)?) {
            row.push((column.name.clone(), value));
        }
    }
    Ok(rows)
}
