//! Reads delimited text. The separator is detected as the one that yields a row with the expected header.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};

use super::columns::{is_same_column_name, normalize_column_name};
use super::{text, values};

/// Number of leading bytes that are searched for the header.
pub(super) const HEADER_SEARCH_BYTES: usize = 64 << 10;
const SEPARATORS: [u8; 4] = *b",;\t|";

pub(super) struct CsvRowReader {
    reader: Reader<Box<dyn Read + Send>>,
    record: StringRecord,
    header: StringRecord,
    /// Whether a comma is known to be the decimal separator, as in `1,234` for 1.234.
    pub has_decimal_comma: bool,
}

fn build_reader<R: Read>(input: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(input)
}

impl CsvRowReader {
    /// Reads `head` followed by `rest`, up to and including the header row, which contains one of `keys`.
    pub fn open(head: Vec<u8>, rest: Box<dyn Read + Send>, keys: &[&str]) -> Result<(Vec<String>, Self)> {
        ensure!(!head.starts_with(b"PK\x03\x04"), "this is a workbook or an archive: save the table as CSV");
        let sample = String::from_utf8_lossy(&head[..head.len().min(HEADER_SEARCH_BYTES)]).into_owned();
        let first_line = sample.lines().map(|line| line.trim_start_matches('\u{feff}').trim()).find(|l| !l.is_empty());
        let first_line: String = first_line.context("the file is empty")?.chars().take(80).collect();
        let parse_rows = |separator| build_reader(sample.as_bytes(), separator).into_records().map_while(Result::ok);
        let is_key = |cell: &str| keys.iter().any(|key| is_same_column_name(&normalize_column_name(cell), key));
        // A title row may also match a key, so the candidate with the most non-empty cells is the header.
        let headers = SEPARATORS.into_iter().flat_map(|separator| {
            let candidate_rows = parse_rows(separator).enumerate().filter(|(_, row)| row.iter().any(is_key));
            let first = candidate_rows.map(move |(row_index, row)| {
                (separator, row_index, row.iter().filter(|c| !c.is_empty()).count(), row.len())
            });
            let first: Vec<_> = first.take(2).collect();
            let is_title = first.first().is_some_and(|&(_, _, non_empty_count, _)| non_empty_count == 1);
            first.into_iter().take(if is_title { 2 } else { 1 })
        });
        let (separator, row_index, ..) = headers
            .min_by_key(|&(_, _, non_empty_count, cell_count)| std::cmp::Reverse((non_empty_count, cell_count)))
            .with_context(|| format!("no header with a column `{}`; it begins: {first_line}", keys.join("` or `")))?;
        let has_decimal_comma = separator == b';'
            || parse_rows(separator)
                .skip(row_index + 1)
                .any(|row| row.iter().any(values::has_unambiguous_decimal_comma));

        let input: Box<dyn Read + Send> = Box::new(Cursor::new(head).chain(rest));
        let mut reader = build_reader(input, separator);
        let mut header = StringRecord::new();
        for _ in 0..=row_index {
            read_record(&mut reader, &mut header)?;
        }
        let columns = header.iter().map(normalize_column_name).collect();
        Ok((columns, Self { reader, record: StringRecord::new(), header, has_decimal_comma }))
    }

    pub fn advance_row(&mut self) -> Result<bool> {
        while read_record(&mut self.reader, &mut self.record)? {
            let first = self.get_text(0);
            let is_empty_from = |column| self.record.iter().skip(column).all(|cell| cell.trim().is_empty());
            let is_comment =
                first.starts_with('#') && (first.starts_with("# ") || self.record.len() < self.header.len());
            let is_code_fence = first == "```" && is_empty_from(1);
            if is_comment
                || is_code_fence
                || first.is_empty() && is_empty_from(1)
                || self.record.as_slice() == self.header.as_slice()
            {
                continue;
            }
            if self.record.len() > self.header.len() && !is_empty_from(self.header.len()) {
                let (line, cell_count, column_count) = (self.line_number(), self.record.len(), self.header.len());
                bail!(
                    "line {line} has {cell_count} cells, but the header has {column_count}: quote any cell that contains the separator"
                );
            }
            return Ok(true);
        }
        Ok(false)
    }

    pub fn get_text(&self, column: usize) -> &str {
        let cell = self.record.get(column).unwrap_or_default();
        let trimmed = cell.trim();
        // The CSV parser keeps the quotes of a cell that starts with a space.
        let strip_quotes = || trimmed.strip_prefix('"')?.strip_suffix('"');
        if cell.starts_with(' ') { strip_quotes().unwrap_or(trimmed) } else { trimmed }
    }

    pub fn line_number(&self) -> u64 {
        self.record.position().map_or(0, csv::Position::line)
    }
}

fn read_record(reader: &mut Reader<impl Read>, record: &mut StringRecord) -> Result<bool> {
    reader.read_record(record).map_err(|error| match error.kind() {
        csv::ErrorKind::Utf8 { pos: Some(position), .. } => {
            anyhow!("line {}: {}", position.line(), text::INVALID_UTF8_MESSAGE)
        }
        _ => error.into(),
    })
}
