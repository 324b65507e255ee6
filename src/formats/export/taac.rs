//! Streams a TAAC submission one video at a time.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use crate::formats::annotations::UNTAGGED;
use crate::lake::rows::{Tag, VideoRows};

#[derive(Serialize)]
struct SubmissionScene<'a> {
    segment: [f64; 2],
    labels: Vec<&'a str>,
    scores: Vec<f32>,
}

/// Writes each of `videos` under its key, with at most `max_label_count` labels per scene. Returns the number of videos
/// with scenes.
pub fn write_submission(
    mut writer: impl Write,
    videos: impl Iterator<Item = Result<(String, VideoRows)>>,
    max_label_count: usize,
) -> Result<usize> {
    let mut video_count = 0;
    writer.write_all(b"{")?;
    for video in videos {
        let (key, rows) = video?;
        if !rows.scenes.is_empty() {
            let (comma, key) = (if video_count == 0 { "" } else { "," }, serde_json::to_string(&key)?);
            write!(
                writer,
                "{comma}\n{key}: {{\"result\": {}}}",
                serde_json::to_string(&convert_scenes(&rows, max_label_count))?
            )?;
            video_count += 1;
        }
    }
    writer.write_all(b"\n}\n")?;
    writer.flush()?;
    Ok(video_count)
}

fn convert_scenes(rows: &VideoRows, max_label_count: usize) -> Vec<SubmissionScene<'_>> {
    let mut by_scene = HashMap::<i32, Vec<&Tag>>::new();
    rows.tags
        .iter()
        .filter(|tag| tag.label != UNTAGGED)
        .for_each(|tag| by_scene.entry(tag.scene).or_default().push(tag));
    let scenes = rows.scenes.iter().map(|scene| {
        let mut tags = by_scene.remove(&scene.scene).unwrap_or_default();
        tags.sort_by(|left, right| right.score.total_cmp(&left.score));
        let (labels, scores) = tags.iter().take(max_label_count).map(|tag| (tag.label.as_str(), tag.score)).unzip();
        SubmissionScene { segment: [scene.start_s, scene.end_s], labels, scores }
    });
    scenes.collect()
}
