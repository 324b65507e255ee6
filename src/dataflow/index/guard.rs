//! Rejects a run whose corpus looks unmounted, mistyped or like a different one, before anything is written.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};

use super::plan::VideoRecord;
use crate::corpus::CorpusListing;

/// A change to fewer videos than this is always accepted, as long as one video remains.
const MIN_GUARDED_VIDEO_COUNT: usize = 20;

/// `previous_root` is the corpus address of the lake's last run.
pub fn validate_corpus(
    listing: &CorpusListing,
    records: &[VideoRecord],
    previous_root: Option<&str>,
    is_pruning: bool,
) -> Result<()> {
    let root = &listing.root;
    let file_sizes: HashMap<_, _> = (listing.entries.iter())
        .filter_map(|entry| Some((entry.id.as_str(), entry.file_version.as_ref()?.size as i64)))
        .collect();
    if file_sizes.is_empty() {
        let hint = if records.is_empty() { "" } else { " If they were all deleted on purpose, add --force." };
        match listing.entries.first() {
            Some(entry) => bail!("none of the files that {root} lists exists, such as {}.{hint}", entry.source),
            None => bail!("no videos in {root}: check the path and that its disk is mounted.{hint}"),
        }
    }

    let present_records: Vec<_> =
        records.iter().filter(|(_, video, _)| !video.missing && video.error_kind != "storage").collect();
    let present_count = present_records.len();
    if let Some(previous_root) = previous_root.filter(|previous_root| previous_root != root) {
        // A corpus that has only moved or grown still has every video.
        let mismatch = (present_records.iter().copied())
            .find(|(video_id, video, _)| file_sizes.get(video_id.as_str()) != Some(&video.size_bytes));
        if let Some((video_id, ..)) = mismatch.or(records.first().filter(|_| present_count == 0)) {
            bail!(
                "this lake holds the corpus {previous_root}, and {root} looks like another one: it lacks {video_id} or has \
                 a different file of that name. Use a separate lake with --out, or add --force to replace the corpus."
            );
        }
    }

    let is_majority = |video_count| video_count >= MIN_GUARDED_VIDEO_COUNT && 2 * video_count > present_count;
    let resized_count = (present_records.iter())
        .filter(|(video_id, video, _)| file_sizes.get(video_id.as_str()).is_some_and(|&size| size != video.size_bytes))
        .count();
    ensure!(
        !is_majority(resized_count),
        "{resized_count} of the lake's {present_count} videos have a different size in {root}. If that is the right \
         corpus, add --force."
    );
    if !is_pruning {
        return Ok(());
    }

    // A renamed file keeps its size.
    let recorded_ids: HashSet<_> = records.iter().map(|(video_id, ..)| video_id.as_str()).collect();
    let new_file_sizes: HashSet<_> =
        file_sizes.iter().filter(|(video_id, _)| !recorded_ids.contains(*video_id)).map(|(_, size)| size).collect();
    let removed_count = (present_records.iter())
        .filter(|(video_id, video, _)| {
            !file_sizes.contains_key(video_id.as_str()) && !new_file_sizes.contains(&video.size_bytes)
        })
        .count();
    ensure!(
        removed_count == 0 || removed_count < present_count && !is_majority(removed_count),
        "--prune would remove {removed_count} of the {present_count} videos that {root} had at the last run. If that is \
         the right corpus and all of it is mounted, add --force."
    );
    Ok(())
}
