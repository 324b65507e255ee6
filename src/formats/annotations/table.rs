//! Reads CSV and Parquet annotations: one row per scene and label, or per scene with `|`-separated labels, in any
//! order.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::labels::LabelSet;
use super::segments::{AnnotatedSegment, AnnotationRole, Annotations};
use crate::formats::parsing::{InputRow, TableReader};

pub const VIDEO_COLUMN_NAMES: &[&str] = &["video_id", "video", "file", "file_name", "video_name"];
const TOTAL_ROW_NAMES: [&str; 6] = ["total", "totals", "grand total", "sum", "合计", "总计"];
const NO_LABEL: u32 = u32::MAX;

struct AnnotationColumns {
    video: usize,
    start: usize,
    end: usize,
    label: usize,
    score: Option<usize>,
    scene: Option<usize>,
    group: Option<usize>,
    boundary_score: Option<usize>,
}

/// One label of one scene. Rows are grouped only after reading, because those of a scene may not be adjacent.
struct LabelRow {
    start_s: f64,
    end_s: f64,
    scene: i32,
    label: u32,
    score: f64,
    /// NaN if absent. An `Option` would enlarge the struct, of which there may be ten million.
    boundary_score: f64,
}

pub fn read_annotations(mut reader: TableReader, role: AnnotationRole) -> Result<Annotations> {
    let columns = AnnotationColumns {
        video: reader.require_column(VIDEO_COLUMN_NAMES)?,
        start: reader.require_column(&["start_s", "start", "start_time", "t_start"])?,
        end: reader.require_column(&["end_s", "end", "end_time", "t_end"])?,
        label: reader.require_column(&["label", "labels"])?,
        score: (role == AnnotationRole::Predictions)
            .then(|| reader.require_column(&["score", "scores", "confidence"]))
            .transpose()?,
        scene: reader.find_column(&["scene"]),
        group: reader.find_column(&["label_group", "group"]),
        boundary_score: reader.find_column(&["boundary_score"]),
    };
    let (mut labels, mut videos) = (LabelSet::default(), BTreeMap::<String, Vec<LabelRow>>::new());
    // The rows of a video are usually adjacent, so they are buffered to save map lookups.
    let (mut current_video, mut label_rows) = (String::new(), Vec::new());
    let mut flush_video = |video: &str, label_rows: &mut Vec<LabelRow>| match videos.get_mut(video) {
        Some(earlier) => earlier.append(label_rows),
        None if label_rows.is_empty() => {}
        None => videos.entry(video.to_owned()).or_default().append(label_rows),
    };
    while let Some(row) = reader.next_row()? {
        let video = row.require_text(columns.video)?;
        if video != current_video {
            flush_video(&current_video, &mut label_rows);
            video.clone_into(&mut current_video);
        }
        read_row(row, &columns, &mut labels, &mut label_rows)
            .map_err(|error| anyhow::anyhow!("{error} (video `{video}`)"))?;
    }
    flush_video(&current_video, &mut label_rows);
    // Spreadsheets often end with a totals row.
    if TOTAL_ROW_NAMES.contains(&current_video.to_lowercase().as_str())
        && videos.get(&current_video).is_some_and(|rows| matches!(rows[..], [LabelRow { label: NO_LABEL, .. }]))
    {
        videos.remove(&current_video);
    }
    let videos = videos.into_iter().map(|(id, label_rows)| (id, group_into_segments(label_rows))).collect();
    Ok(Annotations { labels, videos, is_from_lake: false })
}

fn read_row(
    row: InputRow,
    columns: &AnnotationColumns,
    labels: &mut LabelSet,
    label_rows: &mut Vec<LabelRow>,
) -> Result<()> {
    let (start_s, end_s) = (row.require_number(columns.start)?, row.require_number(columns.end)?);
    ensure!(end_s >= start_s, row.create_error(columns.end, format!("is {end_s}, before the start at {start_s}")));
    let scene = columns.scene.and_then(|column| row.get_number(column).ok()?).unwrap_or_default() as i32;
    let boundary_score = columns.boundary_score.map(|column| row.get_number(column)).transpose()?.flatten();
    let boundary_score = boundary_score.unwrap_or(f64::NAN);
    let mut push_label =
        |label, score| label_rows.push(LabelRow { start_s, end_s, scene, label, score, boundary_score });

    let group = columns.group.map_or("", |column| row.get_text(column));
    let names = row.get_text(columns.label).split('|').map(str::trim).filter(|name| !name.is_empty());
    let label_count = names.clone().count();
    let mut label_indices = names.map(|name| labels.insert(name, group));
    match columns.score {
        _ if label_count == 0 => push_label(NO_LABEL, 0.0),
        None => label_indices.for_each(|label| push_label(label, 1.0)),
        Some(column) if label_count == 1 => {
            push_label(label_indices.next().unwrap_or(NO_LABEL), row.require_number(column)?)
        }
        Some(column) => {
            let parse_score = |score: &str| score.trim().parse().ok().filter(|score: &f64| score.is_finite());
            let scores: Option<Vec<_>> = row.get_text(column).split('|').map(parse_score).collect();
            let create_error = || {
                row.create_error(
                    column,
                    format!("is `{}`, not {label_count} numbers joined by `|`", row.get_text(column)),
                )
            };
            let scores = scores.filter(|scores| scores.len() == label_count).ok_or_else(create_error)?;
            label_indices.zip(scores).for_each(|(label, score)| push_label(label, score));
        }
    }
    Ok(())
}

fn group_into_segments(mut label_rows: Vec<LabelRow>) -> Vec<AnnotatedSegment> {
    let compare_rows = |left: &LabelRow, right: &LabelRow| {
        left.start_s
            .total_cmp(&right.start_s)
            .then(left.end_s.total_cmp(&right.end_s))
            .then(left.scene.cmp(&right.scene))
    };
    label_rows.sort_by(compare_rows);
    let to_segment = |scene: &[LabelRow]| AnnotatedSegment {
        start_s: scene[0].start_s,
        end_s: scene[0].end_s,
        boundary_score: scene.iter().map(|row| row.boundary_score).find(|score| !score.is_nan()),
        tags: scene.iter().filter(|tag| tag.label != NO_LABEL).map(|tag| (tag.label, tag.score)).collect(),
    };
    label_rows.chunk_by(|left, right| compare_rows(left, right).is_eq()).map(to_segment).collect()
}
