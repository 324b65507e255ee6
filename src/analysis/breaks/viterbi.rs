//! Viterbi decoding of segment and cut scores into breaks, under a semi-Markov duration model.
//!
//! A break is a sequence of spots, and each spot spans two cuts. Scores are log-odds relative to the hypothesis that
//! the whole recording is programme. Decoding is exact and linear in the recording's duration.

use crate::job::BreakSettings;

const MIN_SPOT_S: f64 = 4.0;
const MAX_SPOT_S: f64 = 150.0;
/// Log-normal prior on spot duration: the median in seconds, and the standard deviation of the logarithm.
const SPOT_LENGTH_PRIOR: (f64, f64) = (28.0, 0.75);
/// Added to every segment logit, because unseen adverts score lower than those in the training set.
const LOGIT_OFFSET: f64 = 0.5;
/// Penalty for a spot of median duration.
const SPOT_COST: f64 = 1.0;
/// Bonus for a duration that is a multiple of 5 s, the unit in which airtime is sold.
const STANDARD_LENGTH_BONUS: f64 = 1.0;
/// Errors within a spot are correlated, so its evidence saturates at this multiple of its mean logit.
const MAX_EVIDENCE_FACTOR: f64 = 2.5;
/// Spot duration in seconds at which the evidence reaches half of its maximum.
const HALF_SATURATION_S: f64 = 20.0;
/// Fixed penalty per break, and an additional penalty that falls linearly to 0 at [`TYPICAL_BREAK_S`].
const BREAK_COST: (f64, f64) = (3.0, 4.0);
const TYPICAL_BREAK_S: f64 = 45.0;
/// Of two cuts closer than this many seconds, at most one is a splice.
const SPLICE_SUPPRESSION_RADIUS_S: f64 = 3.0;

/// A cut, or the start or the end of the recording.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScoredCut {
    pub time_s: f64,
    /// Integral of the advertising logit from 0 to `time_s`.
    pub cumulative_logit: f64,
    /// Logit that the cut splices unrelated footage.
    pub splice_logit: f64,
    /// Logit that an advert ends at the cut.
    pub advert_end_logit: f64,
}

/// A spot, given by the indices of its two cuts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpotSpan {
    pub start_cut: usize,
    pub end_cut: usize,
    /// Logit that the span is an advert, given its boundaries.
    pub logit: f64,
}

/// A partial break.
#[derive(Clone, Copy)]
struct BreakHypothesis {
    score: f64,
    /// Index of the cut at which the break starts.
    break_start_cut: usize,
    spot: SpotSpan,
    /// The preceding spot, in this break or an earlier one.
    previous: Option<Backpointer>,
}

/// The index of a cut, and the index of a hypothesis that ends at that cut.
type Backpointer = (usize, usize);

struct DurationModel<'a> {
    cuts: &'a [ScoredCut],
    settings: &'a BreakSettings,
    /// Prefix sums of the splice scores that the programme hypothesis collects, which a break forfeits.
    cumulative_splice_scores: Vec<f64>,
}

impl<'a> DurationModel<'a> {
    fn new(cuts: &'a [ScoredCut], settings: &'a BreakSettings) -> Self {
        let mut model = Self { cuts, settings, cumulative_splice_scores: vec![0.0] };
        for (cut_index, cut) in cuts.iter().enumerate() {
            let is_local_maximum = model
                .find_nearby_cuts(cut_index)
                .all(|other| (model.get_splice_logit(other), other) <= (cut.splice_logit, cut_index));
            model.cumulative_splice_scores.push(
                model.cumulative_splice_scores[cut_index]
                    + if is_local_maximum { model.get_splice_logit(cut_index).max(0.0) } else { 0.0 },
            );
        }
        model
    }

    fn is_file_edge(&self, cut_index: usize) -> bool {
        cut_index == 0 || cut_index + 1 == self.cuts.len()
    }

    fn get_splice_logit(&self, cut_index: usize) -> f64 {
        if self.is_file_edge(cut_index) { 0.0 } else { self.cuts[cut_index].splice_logit }
    }

    fn find_nearby_cuts(&self, cut_index: usize) -> std::ops::Range<usize> {
        let count_cuts_before = |time_s: f64| self.cuts.partition_point(|cut| cut.time_s < time_s);
        count_cuts_before(self.cuts[cut_index].time_s - SPLICE_SUPPRESSION_RADIUS_S)
            ..count_cuts_before(self.cuts[cut_index].time_s + SPLICE_SUPPRESSION_RADIUS_S)
    }

    fn length_s(&self, start_cut: usize, end_cut: usize) -> f64 {
        self.cuts[end_cut].time_s - self.cuts[start_cut].time_s
    }

    /// Scores a spot between two cuts; `None` if it is too short. The prior allows for truncation at a file boundary.
    fn score_spot(&self, start_cut: usize, end_cut: usize) -> Option<(SpotSpan, f64)> {
        let (length_s, is_truncated) =
            (self.length_s(start_cut, end_cut), self.is_file_edge(start_cut) || self.is_file_edge(end_cut));
        if length_s < if is_truncated { 1.0 } else { MIN_SPOT_S } {
            return None;
        }
        let mean_logit = (self.cuts[end_cut].cumulative_logit - self.cuts[start_cut].cumulative_logit) / length_s;
        let evidence = (mean_logit + LOGIT_OFFSET + f64::from(self.settings.bias)) * MAX_EVIDENCE_FACTOR * length_s
            / (length_s + HALF_SATURATION_S);
        let advert_end_logit = self.cuts[end_cut].advert_end_logit;
        let logit = evidence + if self.is_file_edge(end_cut) { advert_end_logit.max(0.0) } else { advert_end_logit };
        let duration_z_score = (length_s / SPOT_LENGTH_PRIOR.0).ln() / SPOT_LENGTH_PRIOR.1;
        let duration_z_score = if is_truncated { duration_z_score.max(0.0) } else { duration_z_score };
        let is_standard_length = (length_s + 0.15) % 5.0 < 0.6;
        let prior = STANDARD_LENGTH_BONUS * f64::from(is_standard_length)
            - SPOT_COST
            - duration_z_score * duration_z_score / 2.0;
        Some((SpotSpan { start_cut, end_cut, logit }, logit + prior + self.get_splice_logit(end_cut)))
    }

    fn score_break_start(&self, start_cut: usize) -> f64 {
        self.get_splice_logit(start_cut) + self.cumulative_splice_scores[self.find_nearby_cuts(start_cut).start]
            - BREAK_COST.0
    }

    fn score_break_end(&self, break_start_cut: usize, end_cut: usize) -> Option<f64> {
        let (length_s, splice_penalty) = (
            self.length_s(break_start_cut, end_cut),
            self.cumulative_splice_scores[self.find_nearby_cuts(end_cut).end],
        );
        if self.is_file_edge(break_start_cut) || self.is_file_edge(end_cut) {
            return Some(-splice_penalty);
        }
        let missing_fraction = (1.0 - length_s / TYPICAL_BREAK_S).max(0.0);
        (length_s >= self.settings.min_break_s).then_some(-splice_penalty - BREAK_COST.1 * missing_fraction)
    }
}

/// Returns the spots of each break. `cuts` must be in time order and include the recording's start and end.
pub fn decode_breaks(cuts: &[ScoredCut], settings: &BreakSettings) -> Vec<Vec<SpotSpan>> {
    let model = DurationModel::new(cuts, settings);
    // Beyond this duration the score no longer depends on the break's start, so such hypotheses are merged.
    let merge_after_s = TYPICAL_BREAK_S.max(settings.min_break_s);
    let mut open_hypotheses: Vec<Vec<BreakHypothesis>> = Vec::new();
    // Per cut: the best score, and the last spot, over completed breaks.
    let mut completed: Vec<(f64, Option<Backpointer>)> = Vec::new();
    for end_cut in 0..cuts.len() {
        let first_unmerged_cut = cuts.partition_point(|cut| cut.time_s <= cuts[end_cut].time_s - merge_after_s).max(1);
        let mut best_hypotheses: Vec<Option<BreakHypothesis>> =
            vec![None; (end_cut + 1).saturating_sub(first_unmerged_cut).max(1)];
        let start_cuts = (0..end_cut).rev().take_while(|&start_cut| model.length_s(start_cut, end_cut) <= MAX_SPOT_S);
        for (spot, score) in start_cuts.filter_map(|start_cut| model.score_spot(start_cut, end_cut)) {
            let eligible_cut_count =
                cuts.partition_point(|cut| cut.time_s < cuts[spot.start_cut].time_s - settings.min_programme_s);
            let (previous_score, previous) =
                eligible_cut_count.checked_sub(1).map_or((0.0, None), |cut| completed[cut]);
            let new_break = BreakHypothesis {
                score: previous_score + model.score_break_start(spot.start_cut) + score,
                break_start_cut: spot.start_cut,
                spot,
                previous,
            };
            let extensions =
                open_hypotheses[spot.start_cut].iter().enumerate().map(|(hypothesis_index, hypothesis)| {
                    BreakHypothesis {
                        score: hypothesis.score + score,
                        spot,
                        previous: Some((spot.start_cut, hypothesis_index)),
                        ..*hypothesis
                    }
                });
            for hypothesis in extensions.chain([new_break]) {
                let slot = &mut best_hypotheses[(hypothesis.break_start_cut + 1).saturating_sub(first_unmerged_cut)];
                if slot.is_none_or(|other| hypothesis.score > other.score) {
                    *slot = Some(hypothesis);
                }
            }
        }
        open_hypotheses.push(best_hypotheses.into_iter().flatten().collect());
        let completions = open_hypotheses[end_cut].iter().enumerate().filter_map(|(hypothesis_index, hypothesis)| {
            Some((
                hypothesis.score + model.score_break_end(hypothesis.break_start_cut, end_cut)?,
                Some((end_cut, hypothesis_index)),
            ))
        });
        let previous_best = completed.last().copied().unwrap_or((0.0, None));
        completed.push(completions.fold(previous_best, |top, other| if other.0 > top.0 { other } else { top }));
    }
    let get_hypothesis = |(cut, hypothesis_index): Backpointer| open_hypotheses[cut][hypothesis_index];
    let last_hypothesis = completed.last().and_then(|&(_, backpointer)| backpointer).map(get_hypothesis);
    let mut hypotheses: Vec<BreakHypothesis> =
        std::iter::successors(last_hypothesis, |successor| successor.previous.map(get_hypothesis)).collect();
    hypotheses.reverse();
    hypotheses
        .chunk_by(|left, right| left.break_start_cut == right.break_start_cut)
        .map(|hypotheses| hypotheses.iter().map(|hypothesis| hypothesis.spot).collect())
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Concatenates `clips`, each a duration in seconds and a logit, with a cut every 2 s.
    fn generate_cuts(clips: &[(u32, f64)]) -> Vec<ScoredCut> {
        let mut cuts = vec![ScoredCut::default()];
        for &(duration_s, logit) in clips {
            for step in (0..duration_s / 2).rev() {
                let ScoredCut { time_s, cumulative_logit, .. } = cuts[cuts.len() - 1];
                let splice_logit = if step == 0 { 3.0 } else { -5.0 };
                cuts.push(ScoredCut {
                    time_s: time_s + 2.0,
                    cumulative_logit: cumulative_logit + 2.0 * logit,
                    splice_logit,
                    advert_end_logit: 0.0,
                });
            }
        }
        cuts
    }

    fn decode_boundaries(clips: &[(u32, f64)], settings: &BreakSettings) -> Vec<Vec<f64>> {
        let cuts = generate_cuts(clips);
        let list_cut_indices =
            |spots: Vec<SpotSpan>| [spots[0].start_cut].into_iter().chain(spots.into_iter().map(|spot| spot.end_cut));
        decode_breaks(&cuts, settings)
            .into_iter()
            .map(|spots| list_cut_indices(spots).map(|cut_index| cuts[cut_index].time_s).collect())
            .collect()
    }

    #[test]
    fn zero_logit_clip_is_an_advert_only_between_adverts() {
        let (programme, advert, neutral) = ((100, -3.0), (30, 4.0), (20, 0.0));
        let actual = decode_boundaries(
            &[programme, neutral, programme, advert, neutral, advert, programme],
            &BreakSettings::default(),
        );
        assert_eq!(actual, [[220.0, 250.0, 270.0, 300.0]]);
    }

    #[test]
    fn short_break_is_accepted_only_at_file_boundaries() {
        let settings = BreakSettings { min_break_s: 40.0, ..Default::default() };
        let (programme, advert) = ((200, -6.0), (20, 5.0));
        assert_eq!(
            decode_boundaries(&[advert, programme, advert, programme, advert], &settings),
            [[0.0, 20.0], [440.0, 460.0]]
        );
        assert_eq!(decode_boundaries(&[], &settings), [[0.0]; 0]);
    }

    #[test]
    fn break_length_is_unbounded() {
        let actual = decode_boundaries(&[(30, 3.0); 120], &BreakSettings::default());
        assert_eq!((actual.len(), actual[0].len()), (1, 121));
    }

    /// Returns the maximum score over all sets of breaks that start at or after `from_cut`.
    fn search_exhaustively(model: &DurationModel, from_cut: usize, break_start_cut: Option<usize>) -> f64 {
        let end_cuts = from_cut + 1..model.cuts.len();
        let Some(break_start_cut) = break_start_cut else {
            let score_new_break = |start_cut: usize| {
                model.score_break_start(start_cut) + search_exhaustively(model, start_cut, Some(start_cut))
            };
            return (from_cut..model.cuts.len()).map(score_new_break).fold(0.0, f64::max);
        };
        let score_remainder = |end_cut: usize| {
            let next_start_cut = model.cuts.partition_point(|cut| cut.time_s <= model.cuts[end_cut].time_s + 30.0);
            let completed = model
                .score_break_end(break_start_cut, end_cut)
                .map(|score| score + search_exhaustively(model, next_start_cut, None));
            search_exhaustively(model, end_cut, Some(break_start_cut)).max(completed.unwrap_or(f64::MIN))
        };
        end_cuts
            .filter_map(|end_cut| Some(model.score_spot(from_cut, end_cut)?.1 + score_remainder(end_cut)))
            .fold(f64::MIN, f64::max)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn viterbi_score_equals_exhaustive_search(shots in prop::collection::vec((1.0..16.0, -4.0..6.0, -4.0..4.0), 1..10)) {
            let (mut cuts, settings) = (vec![ScoredCut::default()], BreakSettings::default());
            for (duration_s, logit, splice_logit) in shots {
                let ScoredCut { time_s, cumulative_logit, .. } = cuts[cuts.len() - 1];
                cuts.push(ScoredCut { time_s: time_s + duration_s, cumulative_logit: cumulative_logit + logit * duration_s, splice_logit, advert_end_logit: 0.0 });
            }
            let model = DurationModel::new(&cuts, &settings);
            let score_break = |spots: &Vec<SpotSpan>| {
                let (break_start_cut, end_cut) = (spots[0].start_cut, spots[spots.len() - 1].end_cut);
                let spot_score: f64 = spots.iter().map(|spot| model.score_spot(spot.start_cut, spot.end_cut).unwrap().1).sum();
                model.score_break_start(break_start_cut) + spot_score + model.score_break_end(break_start_cut, end_cut).unwrap()
            };
            let actual: f64 = decode_breaks(&cuts, &settings).iter().map(score_break).sum();
            prop_assert!((actual - search_exhaustively(&model, 0, None)).abs() < 1e-9);
        }
    }
}
