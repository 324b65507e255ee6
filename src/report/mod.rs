//! Writes a lake as a static site that opens from disk.
//!
//! The pages are the static files in `site/`. Only data is generated, and it is never interpreted as markup. Data is
//! sharded, and a page loads only the shards that it displays.

mod catalog;
mod evaluation;
mod options;
mod site_writer;
mod tracks;

use std::path::{Path, PathBuf};

use anyhow::Result;
use catalog::{VIDEOS_PER_POSTER_SHARD, VIDEOS_PER_TEXT_SHARD, VideoCatalog};
use chrono::{DateTime, Utc};
pub use options::ReportOptions;
use serde_json::json;
use site_writer::{SiteWriter, round_to_thousandths};

use crate::analysis::tags::normalization::normalize_text;
use crate::lake::Snapshot;
use crate::lake::rows::{Break, Scene};
use crate::lake::table::Row;

const MAX_LISTED_RUNS: usize = 30;

adscope_lake::table! {
    /// The columns of `runs` that the report shows.
    pub struct ReportRunRow in "runs" {
        /// Final status.
        pub status: String,
        /// Error message of a failed run.
        pub error: String,
        /// Start time.
        pub started_at: DateTime<Utc>,
        /// End time.
        pub finished_at: Option<DateTime<Utc>>,
        /// Number of videos indexed.
        pub indexed: i64,
        /// Number of videos that were up to date.
        pub unchanged: i64,
        /// Number of videos that failed.
        pub failed: i64,
    }
}

/// Writes the report of `lake` to `output_directory` and returns the path of its `index.html`.
pub fn write_report(lake: &Snapshot, output_directory: &Path, options: &ReportOptions) -> Result<PathBuf> {
    let site_writer = SiteWriter::create(output_directory)?;
    let catalog = VideoCatalog::load(lake, &site_writer)?;
    let has_evaluation = evaluation::write_evaluation_data(&catalog, options)?;
    let (tag_result, break_result) = rayon::join(
        || {
            tracks::write_visual_tracks(&catalog)
                .and_then(|()| tracks::write_tag_tracks(&catalog, options.min_tag_score))
        },
        || {
            catalog.write_video_records(options.media_base_url.as_deref())?;
            tracks::write_text_tracks(&catalog)?;
            anyhow::Ok((tracks::write_break_tracks(&catalog)?, tracks::write_airing_tracks(&catalog)?))
        },
    );
    let ((labels, card_labels), (break_duration_s, spots)) = (tag_result?, break_result?);
    let mut groups: Vec<_> = labels.iter().map(|label| &label.group).collect();
    groups.sort_unstable();
    groups.dedup();
    let mut runs = lake.scan_runs::<ReportRunRow>().map(|row| Ok(row?.1)).collect::<Result<Vec<_>>>()?;
    runs.sort_by_key(|run| std::cmp::Reverse(run.started_at));
    runs.truncate(MAX_LISTED_RUNS);
    let count_videos_with_status =
        |status: &str| catalog.videos.iter().filter(|(_, video, _)| video.status == status).count();
    let summary = json!({
        "title": options.title,
        "version": lake.version(),
        "written": Utc::now(),
        "minScore": round_to_thousandths(options.min_tag_score.into()),
        "videos": catalog.videos.len(),
        "failed": count_videos_with_status("failed"),
        "partial": count_videos_with_status("partial"),
        "seconds": catalog.sum_duration_s(),
        "scenes": lake.row_count(Scene::TABLE),
        "breaks": lake.row_count(Break::TABLE),
        "breakSeconds": break_duration_s,
        "groups": groups,
        "labels": labels,
        "spots": spots,
        "problems": catalog.group_errors(),
        "runs": runs,
        "evaluated": has_evaluation,
        "trackShards": catalog.track_shard_starts,
        "videosPerText": VIDEOS_PER_TEXT_SHARD,
        "videosPerPosters": VIDEOS_PER_POSTER_SHARD,
    });
    site_writer.write_entry("summary", "summary", 0, &summary)?;
    site_writer.write_entry("videos", "videos", 0, &catalog.build_video_list(&card_labels))?;
    site_writer.write_entry("simplified", "simplified", 0, &list_simplified_pairs())?;
    drop(catalog);
    site_writer.finish()
}

/// Returns Traditional and Simplified Chinese character pairs, with which the site normalizes filter queries.
fn list_simplified_pairs() -> Vec<String> {
    let pairs = ('\u{4E00}'..='\u{9FFF}').map(|character| (character, normalize_text(&character.to_string())));
    pairs
        .filter(|(character, normalized)| !normalized.starts_with(*character))
        .map(|(traditional, simplified)| format!("{traditional}{simplified}"))
        .collect()
}
