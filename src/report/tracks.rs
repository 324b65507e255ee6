//! Streams the per-video tables into the report's data files, and aggregates the overview's totals in the same pass.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::Serialize;

use super::catalog::VideoCatalog;
use super::site_writer::round_to_thousandths;
use crate::formats::annotations::UNTAGGED;
use crate::lake::rows::{Airing, Break, BreakSpot, Scene, Shot, Tag, Thumbnail};

/// Total number of thumbnails, divided between the videos in proportion to duration.
const THUMBNAIL_BUDGET: f64 = 200_000.0;
const MIN_THUMBNAILS_PER_VIDEO: usize = 2;
const MAX_TAGS_PER_SCENE: usize = 12;
const MAX_TAGS_PER_CARD: usize = 3;

/// Converts each row to the tuple that is serialized for the site.
fn map_rows<'r, R, C>(rows: &'r [R], convert_row: impl Fn(&'r R) -> C) -> Vec<C> {
    rows.iter().map(convert_row).collect()
}

macro_rules! define_text_rows {
    ($($row:ident in $table:literal),+) => {$(
        adscope_lake::table! {
            /// The columns of a text table that the report shows.
            pub struct $row in $table {
                /// Start, in seconds.
                pub start_s: f64,
                /// End, in seconds.
                pub end_s: f64,
                /// The recognized text.
                pub text: String,
            }
        }
    )+};
}
define_text_rows!(ReportOcrRow in "ocr", ReportSpeechRow in "speech");

/// Writes the OCR and speech tracks, and their text for the filter.
pub fn write_text_tracks(catalog: &VideoCatalog) -> Result<()> {
    let write_lines = |track_kind, text_kind, video_index, lines: Vec<(f64, f64, &str)>| {
        catalog.write_track(track_kind, video_index, &lines)?;
        catalog.write_filter_text(text_kind, video_index, lines.iter().map(|line| line.2))
    };
    catalog.for_each_video::<ReportOcrRow>(|video_index, rows| {
        write_lines(
            "ocr",
            "ocrText",
            video_index,
            map_rows(rows, |row| (round_to_thousandths(row.start_s), round_to_thousandths(row.end_s), &*row.text)),
        )
    })?;
    catalog.for_each_video::<ReportSpeechRow>(|video_index, rows| {
        write_lines(
            "speech",
            "speechText",
            video_index,
            map_rows(rows, |row| (round_to_thousandths(row.start_s), round_to_thousandths(row.end_s), &*row.text)),
        )
    })
}

/// Writes the shot, scene and thumbnail tracks, and the posters.
pub fn write_visual_tracks(catalog: &VideoCatalog) -> Result<()> {
    catalog.for_each_video::<Shot>(|video_index, rows| {
        catalog.write_track("cuts", video_index, &map_rows(rows, |row| round_to_thousandths(row.start_s)))
    })?;
    catalog.for_each_video::<Scene>(|video_index, rows| {
        catalog.write_track(
            "scenes",
            video_index,
            &map_rows(rows, |row| (round_to_thousandths(row.start_s), round_to_thousandths(row.end_s), row.scene)),
        )
    })?;
    let thumbnails_per_second = THUMBNAIL_BUDGET / catalog.sum_duration_s();
    catalog.for_each_video::<Thumbnail>(|video_index, rows| {
        let max_count =
            ((thumbnails_per_second * catalog.videos[video_index].1.duration_s) as usize).max(MIN_THUMBNAILS_PER_VIDEO);
        let thumbnails = rows
            .iter()
            .step_by(rows.len().div_ceil(max_count))
            .map(|row| (round_to_thousandths(row.time_s), &row.jpeg));
        catalog.write_track("thumbnails", video_index, &thumbnails.collect::<Vec<_>>())?;
        // The largest JPEG has the most detail, which avoids black frames and fades.
        let poster = rows.iter().map(|row| row.jpeg.as_str()).max_by_key(|jpeg| jpeg.len());
        catalog.write_poster(video_index, poster.unwrap_or_default())
    })
}

/// The numbers of videos and scenes in which a label reaches the minimum score.
#[derive(Default, Serialize)]
pub struct LabelCounts {
    name: String,
    pub group: String,
    #[serde(rename = "videos")]
    video_count: usize,
    #[serde(rename = "scenes")]
    scene_count: usize,
}

/// Writes the tag tracks and each label's video list. Returns all labels, and per video the indices of the labels on
/// its card: the top label of each group.
pub fn write_tag_tracks(catalog: &VideoCatalog, min_score: f32) -> Result<(Vec<LabelCounts>, Vec<Vec<usize>>)> {
    let (mut labels, mut index_by_label) = (Vec::<LabelCounts>::new(), HashMap::<String, usize>::new());
    let (mut videos_by_label, mut card_labels) =
        (BTreeMap::<usize, Vec<_>>::new(), vec![Vec::new(); catalog.videos.len()]);
    catalog.for_each_video::<Tag>(|video_index, rows| {
        rows.sort_by(|left, right| left.scene.cmp(&right.scene).then(right.score.total_cmp(&left.score)));
        let (mut track_entries, mut label_scores) = (Vec::new(), BTreeMap::<usize, (f32, f32)>::new());
        for (rank, tag) in
            rows.chunk_by(|left, right| left.scene == right.scene).flat_map(|scene| scene.iter().enumerate())
        {
            if tag.label == UNTAGGED || rank > 0 && tag.score < min_score {
                continue;
            }
            let label_index = index_by_label.get(&tag.label).copied().unwrap_or_else(|| {
                labels.push(LabelCounts {
                    name: tag.label.clone(),
                    group: tag.label_group.clone(),
                    ..LabelCounts::default()
                });
                *index_by_label.entry(tag.label.clone()).or_insert(labels.len() - 1)
            });
            if rank < MAX_TAGS_PER_SCENE {
                track_entries.push((tag.scene, label_index, round_to_thousandths(tag.score.into())));
            }
            if tag.score >= min_score {
                labels[label_index].scene_count += 1;
                let (sum, max_score) = label_scores.entry(label_index).or_default();
                (*sum, *max_score) = (*sum + tag.score, max_score.max(tag.score));
            }
        }
        let mut label_scores: Vec<_> = label_scores.into_iter().collect();
        label_scores.sort_by(|left, right| right.1.0.total_cmp(&left.1.0));
        for (label_index, (_, max_score)) in label_scores {
            labels[label_index].video_count += 1;
            videos_by_label.entry(label_index).or_default().push((max_score, video_index));
            let group = &labels[label_index].group;
            let has_group = !group.is_empty()
                && card_labels[video_index].iter().any(|&other_index: &usize| labels[other_index].group == *group);
            if !has_group && card_labels[video_index].len() < MAX_TAGS_PER_CARD {
                card_labels[video_index].push(label_index);
            }
        }
        card_labels[video_index].sort_by_key(|&label_index| &labels[label_index].group);
        catalog.write_track("tags", video_index, &track_entries)
    })?;
    for (label_index, mut videos) in videos_by_label {
        videos.sort_by(|left, right| right.0.total_cmp(&left.0).then(left.1.cmp(&right.1)));
        catalog.site_writer.write_entry(
            &format!("tag-{label_index}"),
            "videosByLabel",
            label_index,
            &map_rows(&videos, |&(_, video_index)| video_index),
        )?;
    }
    Ok((labels, card_labels))
}

/// Writes the break and advert tracks. Returns the total duration of all breaks in seconds.
pub fn write_break_tracks(catalog: &VideoCatalog) -> Result<f64> {
    let mut total_duration_s = 0.0;
    catalog.for_each_video::<Break>(|video_index, rows| {
        total_duration_s += rows.iter().map(|row| row.end_s - row.start_s).sum::<f64>();
        let to_span = |row: &Break| {
            (
                round_to_thousandths(row.start_s),
                round_to_thousandths(row.end_s),
                "break",
                format!("score {:.2}", row.score),
            )
        };
        catalog.write_track("breaks", video_index, &map_rows(rows, to_span))
    })?;
    catalog.for_each_video::<BreakSpot>(|video_index, rows| {
        let spans = map_rows(rows, |row| {
            (
                round_to_thousandths(row.start_s),
                round_to_thousandths(row.end_s),
                row.category.as_deref().unwrap_or("advert"),
            )
        });
        catalog.write_track("adverts", video_index, &spans)
    })?;
    Ok(total_duration_s)
}

/// The totals of one spot's airings.
#[derive(Default, Serialize)]
pub struct SpotAirTime {
    #[serde(rename = "id")]
    spot_id: String,
    #[serde(rename = "known")]
    is_known: bool,
    #[serde(rename = "airings")]
    airing_count: usize,
    #[serde(rename = "seconds")]
    duration_s: f64,
    #[serde(skip)]
    video_indices: Vec<usize>,
}

/// Writes the airing tracks and each spot's video list. Returns the spots by descending air time.
pub fn write_airing_tracks(catalog: &VideoCatalog) -> Result<Vec<SpotAirTime>> {
    let mut spots = BTreeMap::new();
    catalog.for_each_video::<Airing>(|video_index, rows| {
        for Airing { spot_id, known, start_s, end_s, .. } in rows.iter() {
            let create_air_time =
                || SpotAirTime { spot_id: spot_id.clone(), is_known: *known, ..SpotAirTime::default() };
            let spot = spots.entry(spot_id.clone()).or_insert_with(create_air_time);
            (spot.airing_count, spot.duration_s) =
                (spot.airing_count + 1, round_to_thousandths(spot.duration_s + end_s - start_s));
            spot.video_indices.push(video_index);
        }
        let spans = map_rows(rows, |row| {
            (round_to_thousandths(row.start_s), round_to_thousandths(row.end_s), &row.spot_id, &row.version)
        });
        catalog.write_track("airings", video_index, &spans)
    })?;
    let mut spots: Vec<_> = spots.into_values().collect();
    spots.sort_by(|left, right| right.duration_s.total_cmp(&left.duration_s));
    for (spot_index, spot) in spots.iter_mut().enumerate() {
        spot.video_indices.dedup();
        catalog.site_writer.write_entry("spots", "videosBySpot", spot_index, &spot.video_indices)?;
    }
    Ok(spots)
}
