//! Selects and orders the spots of one break, maximizing the sum of `score * duration_s`.
//!
//! Each spot is used at most once, and competitors are never adjacent. This ordered knapsack problem is solved by beam
//! search: sequences are bucketed by duration, and the best of each bucket are extended by every candidate.

use std::collections::{HashMap, HashSet};

use super::inventory::InventorySpot;

/// Width of a duration bucket, in seconds.
const BUCKET_WIDTH_S: f64 = 0.5;
/// Number of sequences kept per bucket.
const BEAM_WIDTH: usize = 32;
/// Candidates kept per category and rounded duration, unless more than this many fit in the break.
const MAX_EQUIVALENT_SPOTS: usize = 8;
/// Minimum spot duration. It guarantees that appending a spot moves a sequence to a later bucket.
pub const MIN_SPOT_DURATION_S: f64 = 2.0 * BUCKET_WIDTH_S;

/// A spot that is eligible for the viewer.
pub struct SpotCandidate<'a> {
    pub spot: &'a InventorySpot,
    pub duration_s: f64,
    pub score: f64,
}

#[derive(Clone, Default)]
struct SpotSequence {
    candidate_indices: Vec<usize>,
    duration_s: f64,
    total_score: f64,
}

/// Returns indices into `candidates`, in playback order, whose total duration is in `min_duration_s..=max_duration_s`.
pub fn select_spots(candidates: &[SpotCandidate], min_duration_s: f64, max_duration_s: f64) -> Option<Vec<usize>> {
    let preselected = preselect_candidates(candidates, max_duration_s);
    let mut buckets = vec![Vec::<SpotSequence>::new(); (max_duration_s / BUCKET_WIDTH_S) as usize + 1];
    let mut min_scores = vec![0.0; buckets.len()];
    buckets[0].push(SpotSequence::default());
    let mut best: Option<SpotSequence> = None;
    for bucket_index in 0..buckets.len() {
        let mut sequences = std::mem::take(&mut buckets[bucket_index]);
        prune_beam(&mut sequences);
        for sequence in &sequences {
            for &next_index in &preselected {
                let SpotCandidate { spot, duration_s, score } = candidates[next_index];
                let (total_duration_s, total_score) =
                    (sequence.duration_s + duration_s, sequence.total_score + score * duration_s);
                let next_bucket = (total_duration_s / BUCKET_WIDTH_S) as usize;
                let follows_competitor =
                    || sequence.candidate_indices.last().is_some_and(|last| candidates[*last].spot.competes_with(spot));
                if total_duration_s > max_duration_s
                    || total_score <= min_scores[next_bucket]
                    || sequence.candidate_indices.contains(&next_index)
                    || follows_competitor()
                {
                    continue;
                }
                let extended = SpotSequence {
                    candidate_indices: [&sequence.candidate_indices[..], &[next_index]].concat(),
                    duration_s: total_duration_s,
                    total_score,
                };
                if total_duration_s >= min_duration_s
                    && best.as_ref().is_none_or(|best| total_score > best.total_score + 1e-9)
                {
                    best = Some(extended.clone());
                }
                buckets[next_bucket].push(extended);
                if buckets[next_bucket].len() >= 4 * BEAM_WIDTH {
                    prune_beam(&mut buckets[next_bucket]);
                    min_scores[next_bucket] =
                        buckets[next_bucket].get(BEAM_WIDTH - 1).map_or(0.0, |worst| worst.total_score);
                }
            }
        }
    }
    best.map(|best| reorder_by_score(best.candidate_indices, candidates))
}

/// Returns the indices of the candidates to search, by descending score.
fn preselect_candidates(candidates: &[SpotCandidate], max_duration_s: f64) -> Vec<usize> {
    let mut indices: Vec<_> =
        (0..candidates.len()).filter(|index| candidates[*index].duration_s <= max_duration_s).collect();
    indices.sort_by(|left, right| candidates[*right].score.total_cmp(&candidates[*left].score));
    let mut equivalent_counts = HashMap::new();
    indices.retain(|index| {
        let SpotCandidate { spot, duration_s, .. } = candidates[*index];
        let count = equivalent_counts.entry((&spot.categories, duration_s.round() as u64)).or_insert(0);
        *count += 1;
        *count <= MAX_EQUIVALENT_SPOTS.max((max_duration_s / duration_s) as usize)
    });
    indices
}

/// Keeps the [`BEAM_WIDTH`] best sequences, deduplicated by their set of spots and their last spot.
fn prune_beam(sequences: &mut Vec<SpotSequence>) {
    sequences.sort_by(|left, right| right.total_score.total_cmp(&left.total_score));
    let mut visited = HashSet::new();
    sequences.retain(|sequence| {
        let mut sorted_indices = sequence.candidate_indices.clone();
        sorted_indices.sort_unstable();
        visited.len() < BEAM_WIDTH && visited.insert((sorted_indices, sequence.candidate_indices.last().copied()))
    });
}

/// Moves higher-scoring spots earlier, since the audience drops during a break, without making competitors adjacent.
fn reorder_by_score(mut sequence: Vec<usize>, candidates: &[SpotCandidate]) -> Vec<usize> {
    let separates_competitors = |sequence: &[usize]| {
        sequence.windows(2).all(|pair| !candidates[pair[0]].spot.competes_with(candidates[pair[1]].spot))
    };
    for earlier_index in 0..sequence.len() {
        for later_index in earlier_index + 1..sequence.len() {
            if candidates[sequence[later_index]].score > candidates[sequence[earlier_index]].score {
                sequence.swap(earlier_index, later_index);
                if !separates_competitors(&sequence) {
                    sequence.swap(earlier_index, later_index);
                }
            }
        }
    }
    sequence
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::corpus::MediaLocation;

    /// Returns the highest total score of any valid sequence with the prefix `sequence`.
    fn search_exhaustively(
        candidates: &[SpotCandidate],
        sequence: &mut Vec<usize>,
        min_duration_s: f64,
        remaining_s: f64,
    ) -> Option<f64> {
        let total_score = sequence.iter().map(|index| candidates[*index].score * candidates[*index].duration_s).sum();
        let mut best = (min_duration_s <= 0.0).then_some(total_score);
        for (next_index, SpotCandidate { spot, duration_s, .. }) in candidates.iter().enumerate() {
            let follows_competitor = sequence.last().is_some_and(|last| candidates[*last].spot.competes_with(spot));
            if !sequence.contains(&next_index) && !follows_competitor && *duration_s <= remaining_s {
                sequence.push(next_index);
                best = search_exhaustively(candidates, sequence, min_duration_s - duration_s, remaining_s - duration_s)
                    .into_iter()
                    .chain(best)
                    .reduce(f64::max);
                sequence.pop();
            }
        }
        best
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn beam_search_satisfies_constraints_and_matches_exhaustive_search(
            spot_parameters in prop::collection::vec((1..7u32, 0..3u8, 1..20u32), 1..7),
            max_duration_s in 10..90u32,
        ) {
            let build_spot = |category: u8| InventorySpot { categories: vec![category.to_string()], ..InventorySpot::new(String::new(), MediaLocation::Object(String::new())) };
            let spots: Vec<_> = spot_parameters.iter().map(|parameters| build_spot(parameters.1)).collect();
            let candidates: Vec<_> = (spots.iter().zip(&spot_parameters))
                .map(|(spot, parameters)| SpotCandidate { spot, duration_s: f64::from(5 * parameters.0), score: f64::from(parameters.2) })
                .collect();
            let (min_duration_s, max_duration_s) = (0.8 * f64::from(max_duration_s), f64::from(max_duration_s));
            let sequence = select_spots(&candidates, min_duration_s, max_duration_s);
            let selected: Vec<_> = sequence.iter().flatten().map(|index| &candidates[*index]).collect();
            let total_score = sequence.as_ref().map(|_| selected.iter().map(|candidate| candidate.score * candidate.duration_s).sum::<f64>());
            prop_assert_eq!(total_score, search_exhaustively(&candidates, &mut Vec::new(), min_duration_s, max_duration_s));
            prop_assert!(selected.iter().map(|candidate| candidate.duration_s).sum::<f64>() <= max_duration_s);
            prop_assert!(selected.windows(2).all(|pair| !pair[0].spot.competes_with(pair[1].spot)));
            prop_assert_eq!(sequence.iter().flatten().collect::<HashSet<_>>().len(), selected.len());
        }
    }
}
