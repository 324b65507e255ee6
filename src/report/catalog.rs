//! The report's videos, sorted by id. A video's index in that order is its key in the site and determines its shards.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use super::site_writer::{SiteWriter, round_to_thousandths};
use crate::analysis::tags::normalization::normalize_text;
use crate::lake::rows::Video;
use crate::lake::table::Row;
use crate::lake::{ExtraValue, ExtraValues, Snapshot};

pub const VIDEOS_PER_TEXT_SHARD: usize = 4096;
pub const VIDEOS_PER_POSTER_SHARD: usize = 64;
/// A track shard is closed when it reaches this many videos or this total duration.
const MAX_TRACK_SHARD_VIDEOS: usize = 256;
const MAX_TRACK_SHARD_DURATION_S: f64 = 3600.0;
const MAX_ERROR_GROUPS: usize = 200;
const URL_PATH_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Every video of the lake, and the writer of their data files.
pub struct VideoCatalog<'a> {
    pub lake: &'a Snapshot,
    pub site_writer: &'a SiteWriter,
    pub videos: Vec<(String, Video, ExtraValues)>,
    /// Index of the first video of each track shard.
    pub track_shard_starts: Vec<usize>,
    index_by_id: HashMap<String, usize>,
}

/// Failed or partly decoded videos with the same error.
#[derive(Serialize)]
pub struct ErrorGroup<'a> {
    status: &'a str,
    cause: String,
    #[serde(rename = "example")]
    example_video_id: &'a str,
    #[serde(rename = "videos")]
    video_count: usize,
}

impl<'a> VideoCatalog<'a> {
    pub fn load(lake: &'a Snapshot, site_writer: &'a SiteWriter) -> Result<Self> {
        let mut videos = lake.scan_records().collect::<Result<Vec<_>>>()?;
        videos.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        let (mut track_shard_starts, mut shard_duration_s) = (vec![0], 0.0);
        for (video_index, (_, video, _)) in videos.iter().enumerate() {
            if video_index - track_shard_starts[track_shard_starts.len() - 1] == MAX_TRACK_SHARD_VIDEOS
                || shard_duration_s >= MAX_TRACK_SHARD_DURATION_S
            {
                track_shard_starts.push(video_index);
                shard_duration_s = 0.0;
            }
            shard_duration_s += video.duration_s;
        }
        let index_by_id = videos.iter().zip(0..).map(|((id, ..), video_index)| (id.clone(), video_index)).collect();
        Ok(Self { lake, site_writer, videos, track_shard_starts, index_by_id })
    }

    pub fn find_video_index(&self, video_id: &str) -> Option<usize> {
        self.index_by_id.get(video_id).copied()
    }

    pub fn sum_duration_s(&self) -> f64 {
        self.videos.iter().fold(0.0, |sum, (_, video, _)| sum + video.duration_s)
    }

    /// Streams table `R`, calling `visit` with each video's index and rows.
    pub fn for_each_video<R: Row>(&self, mut visit: impl FnMut(usize, &mut [R]) -> Result<()>) -> Result<()> {
        let (mut scan, mut rows) = (self.lake.scan::<R>().peekable(), Vec::new());
        while let Some((video_id, row)) = scan.next().transpose()? {
            rows.push(row);
            if !matches!(scan.peek(), Some(Ok((next_id, _))) if *next_id == video_id) {
                self.find_video_index(&video_id).map_or(Ok(()), |video_index| visit(video_index, &mut rows))?;
                rows.clear();
            }
        }
        Ok(())
    }

    /// Writes the data of one `kind` for a video's page.
    pub fn write_track(&self, kind: &str, video_index: usize, value: &impl Serialize) -> Result<()> {
        let shard = self.track_shard_starts.partition_point(|&first_index| first_index <= video_index) - 1;
        self.site_writer.write_entry(&format!("tracks-{shard}"), kind, video_index, value)
    }

    /// Writes the normalized, deduplicated `lines` that the site's text filter searches.
    pub fn write_filter_text<'t>(
        &self,
        kind: &str,
        video_index: usize,
        lines: impl Iterator<Item = &'t str>,
    ) -> Result<()> {
        let mut lines: Vec<_> = lines.map(normalize_text).collect();
        lines.sort_unstable();
        lines.dedup();
        self.site_writer.write_entry(
            &format!("text-{}", video_index / VIDEOS_PER_TEXT_SHARD),
            kind,
            video_index,
            &format!(" {}", lines.join("| ")),
        )
    }

    /// Writes the base64 JPEG shown on a video's card.
    pub fn write_poster(&self, video_index: usize, jpeg: &str) -> Result<()> {
        self.site_writer.write_entry(
            &format!("posters-{}", video_index / VIDEOS_PER_POSTER_SHARD),
            "poster",
            video_index,
            &jpeg,
        )
    }

    /// Writes each video's metadata. If `media_base_url` is set, the player's source is `{media_base_url}/{video_id}`.
    pub fn write_video_records(&self, media_base_url: Option<&str>) -> Result<()> {
        for (video_index, (id, video, extras)) in self.videos.iter().enumerate() {
            let source = match media_base_url {
                Some(media_base_url) => Some(format!(
                    "{}/{}",
                    media_base_url.trim_end_matches('/'),
                    utf8_percent_encode(id, URL_PATH_ESCAPES)
                )),
                None => video
                    .uri
                    .starts_with('/')
                    .then(|| format!("file://{}", utf8_percent_encode(&video.uri, URL_PATH_ESCAPES))),
            };
            let extras: Vec<_> =
                extras.iter().filter_map(|(name, value)| Some((name, format_extra_value(value)?))).collect();
            let properties =
                format_properties(video).chain(extras.iter().map(|(name, value)| format!("{name}: {value}")));
            let record = json!({ "source": source, "error": Some(&video.error).filter(|error| !error.is_empty()), "facts": properties.collect::<Vec<_>>() });
            self.write_track("record", video_index, &record)?;
            let metadata_values = extras.iter().map(|(_, value)| value).chain(&video.channel).chain([id]);
            self.write_filter_text("metadataText", video_index, metadata_values.map(String::as_str))?;
            if video_index.is_multiple_of(VIDEOS_PER_POSTER_SHARD) {
                // Creates the shard even if none of its videos has a thumbnail.
                self.write_poster(video_index, "")?;
            }
        }
        Ok(())
    }

    /// Returns the video list in columnar form. `card_labels` holds the label indices shown on each video's card.
    pub fn build_video_list(&self, card_labels: &[Vec<usize>]) -> Value {
        let ids: Vec<_> = self.videos.iter().map(|(id, ..)| id).collect();
        let (statuses, durations_s): (Vec<_>, Vec<_>) =
            self.videos.iter().map(|(_, video, _)| (&video.status, round_to_thousandths(video.duration_s))).unzip();
        json!({ "ids": ids, "statuses": statuses, "seconds": durations_s, "tags": card_labels })
    }

    /// Groups errors by message, ignoring file names and digits, and returns the largest groups first.
    pub fn group_errors(&self) -> Vec<ErrorGroup<'_>> {
        let mut groups_by_key = BTreeMap::new();
        for (example_video_id, video, _) in self.videos.iter().filter(|(_, video, _)| video.status != "ok") {
            let cause = video.error.trim_start_matches(&format!("{}: ", video.uri)).to_owned();
            let key = (&video.status, cause.replace(&video.uri, "").replace(char::is_numeric, ""));
            groups_by_key
                .entry(key)
                .or_insert(ErrorGroup { status: &video.status, cause, example_video_id, video_count: 0 })
                .video_count += 1;
        }
        let mut groups: Vec<_> = groups_by_key.into_values().collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.video_count));
        groups.truncate(MAX_ERROR_GROUPS);
        groups
    }
}

fn format_properties(video: &Video) -> impl Iterator<Item = String> {
    let (is_decoded, has_video) = (video.status != "failed", video.width > 0);
    let properties = [
        is_decoded.then(|| format!("{:.1} s", video.duration_s)),
        has_video.then(|| format!("{} × {}", video.width, video.height)),
        has_video.then(|| format!("{} fps", (video.fps * 100.0).round() / 100.0)),
        (is_decoded && !has_video).then(|| "audio only".into()),
        (is_decoded && !video.has_audio).then(|| "no audio".into()),
        video.channel.as_ref().map(|channel| format!("channel: {channel}")),
        video.recorded_at.map(|time| format!("recorded {time}")),
    ];
    properties.into_iter().flatten()
}

fn format_extra_value(value: &ExtraValue) -> Option<String> {
    match value {
        ExtraValue::Text(text) => text.clone(),
        ExtraValue::Integer(number) => number.map(|number| number.to_string()),
        ExtraValue::Number(number) => number.map(|number| number.to_string()),
        ExtraValue::Boolean(flag) => flag.map(|flag| flag.to_string()),
        ExtraValue::Time(time) => time.map(|time| time.to_string()),
    }
}
