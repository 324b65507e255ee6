//! Identifier quoting, string literals and type names of each warehouse.

use std::fmt;

use arrow_schema::{DataType, Field};

/// A warehouse for which adscope generates SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant is the product of its name")]
pub enum Warehouse {
    DuckDB,
    ClickHouse,
    BigQuery,
    Snowflake,
    Athena,
}

use Warehouse::{Athena, BigQuery, ClickHouse, DuckDB, Snowflake};

impl fmt::Display for Warehouse {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl Warehouse {
    /// Every supported warehouse.
    pub const ALL: [Self; 5] = [DuckDB, ClickHouse, BigQuery, Snowflake, Athena];

    /// The lowercase name, as in `--warehouse` and `schemas/`.
    pub fn name(self) -> &'static str {
        match self {
            DuckDB => "duckdb",
            ClickHouse => "clickhouse",
            BigQuery => "bigquery",
            Snowflake => "snowflake",
            Athena => "athena",
        }
    }

    /// The URI schemes that the warehouse can read. The empty scheme is a local path.
    pub(super) fn supported_schemes(self) -> &'static [&'static str] {
        match self {
            DuckDB | ClickHouse => &["", "s3", "gs"],
            BigQuery => &["gs"],
            Snowflake => &["s3", "gcs", "azure"],
            Athena => &["s3"],
        }
    }

    /// Quotes `name` such that queries can also refer to it unquoted.
    pub(super) fn quote_identifier(self, name: &str) -> String {
        match self {
            DuckDB => format!("\"{}\"", name.replace('"', "\"\"")),
            Snowflake => format!("\"{}\"", name.to_ascii_uppercase().replace('"', "\"\"")),
            ClickHouse | BigQuery => format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`")),
            Athena => format!("`{}`", name.replace('`', "``")),
        }
    }

    /// Formats `text` as a string literal.
    pub(super) fn quote_string(self, text: &str) -> String {
        match self {
            DuckDB => format!("'{}'", text.replace('\'', "''")),
            _ => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
        }
    }

    /// Returns the SQL type for `data_type`.
    pub(super) fn format_type(self, data_type: &DataType) -> String {
        let names = match data_type {
            DataType::List(element) => {
                let element = self.format_type(element.data_type());
                return match self {
                    DuckDB => format!("{element}[]"),
                    ClickHouse => format!("Array({element})"),
                    BigQuery | Athena => format!("ARRAY<{element}>"),
                    Snowflake => "ARRAY".into(),
                };
            }
            DataType::Boolean => ["BOOLEAN", "Bool", "BOOL", "BOOLEAN", "BOOLEAN"],
            DataType::Int32 => ["INTEGER", "Int32", "INT64", "INTEGER", "INT"],
            DataType::Int64 => ["BIGINT", "Int64", "INT64", "BIGINT", "BIGINT"],
            DataType::Float32 => ["FLOAT", "Float32", "FLOAT64", "FLOAT", "FLOAT"],
            DataType::Float64 => ["DOUBLE", "Float64", "FLOAT64", "DOUBLE", "DOUBLE"],
            DataType::Timestamp(..) => {
                ["TIMESTAMPTZ", "DateTime64(6, 'UTC')", "TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMP"]
            }
            DataType::Utf8 => ["VARCHAR", "String", "STRING", "VARCHAR", "STRING"],
            other => unreachable!("no ColumnValue has the type {other}"),
        };
        names[self as usize].into()
    }

    /// Formats the name, type and nullability of `field`.
    pub(super) fn declare_column(self, field: &Field) -> String {
        let (name, sql_type) = (self.quote_identifier(field.name()), self.format_type(field.data_type()));
        match (self, field.is_nullable(), field.data_type().is_nested()) {
            (ClickHouse, true, false) => format!("{name} Nullable({sql_type})"),
            (DuckDB | Snowflake, false, _) | (BigQuery, false, false) => format!("{name} {sql_type} NOT NULL"),
            _ => format!("{name} {sql_type}"),
        }
    }
}
