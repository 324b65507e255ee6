//! Tolerant parsing of user-provided tables, text and TOML.
//!
//! Any supported encoding or dialect of a file yields the same values. Errors name the file, the line and the cause.

mod columnar;
mod columns;
mod delimited;
mod text;
mod values;

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use columnar::ParquetRowReader;
pub use columns::InputColumnType;
use columns::is_same_column_name;
use delimited::{CsvRowReader, HEADER_SEARCH_BYTES};
use parquet::file::reader::ChunkReader;
pub use text::{decode_text, find_closest_match, parse_toml, read_text, read_toml};
pub use values::parse_time;

const PARQUET_MAGIC: &[u8] = b"PAR1";
/// A row-by-row reader of a CSV, TSV or Parquet table.
pub struct TableReader {
    name: String,
    columns: Vec<String>,
    source: RowSource,
}

enum RowSource {
    Delimited(CsvRowReader),
    Columnar(ParquetRowReader),
}

impl RowSource {
    fn open_parquet(file: impl ChunkReader + 'static) -> Result<(Vec<String>, Self)> {
        ParquetRowReader::open(file).map(|(columns, reader)| (columns, Self::Columnar(reader)))
    }

    fn open_delimited(head: Vec<u8>, rest: Box<dyn Read + Send>, keys: &[&str]) -> Result<(Vec<String>, Self)> {
        CsvRowReader::open(head, rest, keys).map(|(columns, reader)| (columns, Self::Delimited(reader)))
    }
}

impl TableReader {
    /// Opens the table at `path`. Its header is the first row that contains any of the column names in `keys`.
    pub fn open(path: &Path, keys: &[&str]) -> Result<Self> {
        Self::open_named(path.display().to_string(), || {
            let mut file = File::open(path)?;
            let mut head = Vec::new();
            file.by_ref().take(HEADER_SEARCH_BYTES as u64).read_to_end(&mut head)?;
            if head.starts_with(PARQUET_MAGIC) {
                return RowSource::open_parquet(file);
            }
            let has_utf16_bom =
                encoding_rs::Encoding::for_bom(&head).is_some_and(|(found, _)| found != encoding_rs::UTF_8);
            if has_utf16_bom {
                file.read_to_end(&mut head)?;
                head = decode_text(&head)?.into_bytes();
            }
            RowSource::open_delimited(head, Box::new(file), keys)
        })
    }

    /// Like [`TableReader::open`], for in-memory `bytes`. Errors refer to the input as `name`.
    pub fn from_bytes(name: &str, bytes: impl Into<Bytes>, keys: &[&str]) -> Result<Self> {
        let bytes = bytes.into();
        Self::open_named(name.to_owned(), || match bytes.starts_with(PARQUET_MAGIC) {
            true => RowSource::open_parquet(bytes),
            false => RowSource::open_delimited(decode_text(&bytes)?.into_bytes(), Box::new(Cursor::new([])), keys),
        })
    }

    fn open_named(name: String, open: impl FnOnce() -> Result<(Vec<String>, RowSource)>) -> Result<Self> {
        let (columns, source) = open().with_context(|| name.clone())?;
        let mut unique_names = std::collections::HashSet::new();
        match columns.iter().find(|column| !column.is_empty() && !unique_names.insert(*column)) {
            Some(duplicate) => Err(anyhow!("{name}: duplicate column `{duplicate}`")),
            None => Ok(Self { name, columns, source }),
        }
    }

    /// The name of the input in error messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The normalized column names: `Video ID` becomes `video_id`. A column without a header has an empty name.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The storage type of `column`.
    pub fn column_type(&self, column: usize) -> InputColumnType {
        match &self.source {
            RowSource::Delimited(_) => InputColumnType::Text,
            RowSource::Columnar(source) => source.column_type(column),
        }
    }

    /// Returns the index of the first of `names` that is a column.
    pub fn find_column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.columns.iter().position(|column| is_same_column_name(column, name)))
    }

    /// Like [`TableReader::find_column`], but fails with an error that lists the available columns.
    pub fn require_column(&self, names: &[&str]) -> Result<usize> {
        self.find_column(names).with_context(|| {
            format!("{}: no column `{}` among: {}", self.name, names.join("` or `"), self.columns.join(", "))
        })
    }

    /// Advances to the next row, skipping empty rows and comments.
    pub fn next_row(&mut self) -> Result<Option<InputRow<'_>>> {
        let has_row = match &mut self.source {
            RowSource::Delimited(source) => source.advance_row(),
            RowSource::Columnar(source) => source.advance_row(),
        };
        Ok(has_row.with_context(|| self.name.clone())?.then_some(InputRow(self)))
    }
}

/// The current row of a [`TableReader`].
#[derive(Clone, Copy)]
pub struct InputRow<'a>(&'a TableReader);

impl<'a> InputRow<'a> {
    /// Returns the trimmed text in `column`; empty for null. The elements of a Parquet list are joined with `|`.
    pub fn get_text(&self, column: usize) -> &'a str {
        match &self.0.source {
            RowSource::Delimited(source) => source.get_text(column),
            RowSource::Columnar(source) => source.get_text(column),
        }
    }

    /// Returns the text in `column`. Fails if it is empty.
    pub fn require_text(&self, column: usize) -> Result<&'a str> {
        Some(self.get_text(column)).filter(|text| !text.is_empty()).ok_or_else(|| self.create_error(column, "is empty"))
    }

    /// Parses `column` as a finite number. Fails if it is empty.
    pub fn require_number(&self, column: usize) -> Result<f64> {
        self.get_number(column)?.ok_or_else(|| self.create_error(column, "is empty"))
    }

    /// Parses `column` as a finite number, or returns `None` if it is empty.
    pub fn get_number(&self, column: usize) -> Result<Option<f64>> {
        let has_decimal_comma = match &self.0.source {
            RowSource::Columnar(source) => match source.get_number(column) {
                Some(number) if number.is_finite() => return Ok(Some(number)),
                _ => false,
            },
            RowSource::Delimited(source) => source.has_decimal_comma,
        };
        self.parse_cell(column, |text| values::parse_number(text, has_decimal_comma))
    }

    /// Parses `column` as a timestamp, in UTC if it has no offset, or returns `None` if it is empty.
    pub fn get_timestamp(&self, column: usize) -> Result<Option<DateTime<Utc>>> {
        self.parse_cell(column, parse_time)
    }

    /// Parses `column` as a boolean, or returns `None` if it is empty.
    pub fn get_boolean(&self, column: usize) -> Result<Option<bool>> {
        self.parse_cell(column, values::parse_boolean)
    }

    /// Formats the file name and the line or row number, for error messages.
    pub fn format_location(&self) -> String {
        match &self.0.source {
            RowSource::Delimited(source) => format!("{}, line {}", self.0.name, source.line_number()),
            RowSource::Columnar(source) => format!("{}, row {}", self.0.name, source.row_number()),
        }
    }

    /// Creates an error that names the file, the line and `column`, followed by `cause`.
    pub fn create_error(&self, column: usize, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}: `{}` {cause}", self.format_location(), self.0.columns[column])
    }

    fn parse_cell<T>(&self, column: usize, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        match self.get_text(column) {
            "" => Ok(None),
            text => parse(text).map(Some).map_err(|cause| self.create_error(column, format!("is `{text}`, {cause}"))),
        }
    }
}

#[cfg(test)]
mod tests;
