//! Operations on the checkpoints and scores of an ensemble, for segmenters and taggers.

use std::path::PathBuf;

use anyhow::Result;

use crate::models::structuring::checkpoint::Checkpoint;

/// Increment when a change to the parent module changes its rows.
const VERSION: u32 = 1;

pub fn format_cache_key(checkpoints: &[Checkpoint]) -> String {
    format!("trained {VERSION} {:?}", checkpoints.iter().map(Checkpoint::compute_fingerprint).collect::<Vec<_>>())
}

pub fn open_checkpoints(directories: &[PathBuf], kind: &str) -> Result<Vec<Checkpoint>> {
    directories.iter().map(|directory| Checkpoint::open(directory, kind)).collect()
}

/// Returns the element-wise mean of `member_scores`.
pub fn average_scores(member_scores: impl IntoIterator<Item = Result<Vec<f32>>>) -> Result<Vec<f32>> {
    let (mut sums, mut member_count) = (Vec::new(), 0.0);
    for scores in member_scores {
        let scores = scores?;
        sums.resize(scores.len(), 0.0);
        sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += score);
        member_count += 1.0;
    }
    Ok(sums.into_iter().map(|sum: f32| (sum / member_count).min(1.0)).collect())
}
