//! Index of OCR and speech lines. Normalized lines are concatenated, so one regex pass searches a whole data file.

use std::ops::Range;

use anyhow::Result;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::store::{IndexSegment, SegmentHeader, VideoRowCounts};
use crate::analysis::tags::normalization::normalize_text;
use crate::lake::table::read_column;
use crate::lake::{DataFile, Snapshot};

/// The lines of one data file. The body holds each normalized line as ` {line} \n`, followed by all original lines.
#[derive(Default, Serialize, Deserialize)]
pub struct TextIndex {
    pub video_rows: VideoRowCounts,
    pub time_ranges_s: Vec<(f64, f64)>,
    folded_end_offsets: Vec<u32>,
    original_end_offsets: Vec<u32>,
}

impl SegmentHeader for TextIndex {
    fn build_segment(lake: &Snapshot, table: &str, file: &DataFile) -> Result<(Self, Vec<u8>)> {
        let (mut header, mut normalized_text, mut original_text) = (Self::default(), String::new(), String::new());
        for batch in lake.read_batches(table, file, &["video_id", "start_s", "end_s", "text"]) {
            let batch = batch?;
            read_column::<String>(&batch, "video_id")?.iter().for_each(|video_id| header.video_rows.add_row(video_id));
            header
                .time_ranges_s
                .extend(std::iter::zip(read_column::<f64>(&batch, "start_s")?, read_column::<f64>(&batch, "end_s")?));
            for text in read_column::<String>(&batch, "text")? {
                normalized_text.extend([" ", &normalize_text(&text), " \n"]);
                original_text.push_str(&text);
                header.folded_end_offsets.push(normalized_text.len().try_into()?);
                header.original_end_offsets.push(original_text.len().try_into()?);
            }
        }
        Ok((header, (normalized_text + &original_text).into_bytes()))
    }
}

impl IndexSegment<TextIndex> {
    /// Returns the ascending indices of the lines whose normalized text matches `pattern`.
    pub fn find_matching_lines(&self, pattern: &Regex) -> Vec<usize> {
        let (normalized_text, mut search_offset, mut line_indices) =
            (&self.body[..self.get_folded_byte_count()], 0, Vec::new());
        while let Some(end) = pattern.shortest_match_at(normalized_text, search_offset) {
            let line_index = self.folded_end_offsets.partition_point(|&line_end| (line_end as usize) < end);
            search_offset = self.folded_end_offsets[line_index] as usize;
            line_indices.push(line_index);
        }
        line_indices
    }

    /// Returns a line's text before normalization.
    pub fn get_original_text(&self, line_index: usize) -> String {
        String::from_utf8_lossy(
            &self.body[self.get_folded_byte_count()..][get_byte_range(&self.original_end_offsets, line_index)],
        )
        .into_owned()
    }

    fn get_folded_byte_count(&self) -> usize {
        self.folded_end_offsets.last().map_or(0, |&end| end as usize)
    }
}

fn get_byte_range(end_offsets: &[u32], line_index: usize) -> Range<usize> {
    line_index.checked_sub(1).map_or(0, |previous_index| end_offsets[previous_index] as usize)
        ..end_offsets[line_index] as usize
}
