//! Splits a transcript into phrases and filters out hallucinations.
//!
//! Whisper always produces text. For music or an unsupported language, it is low-probability text, a stock phrase or a
//! repetition loop.

use crate::models::whisper::{Token, Transcript, has_repetition_loop};

/// Minimum mean log-probability of the text tokens of a transcript, and of one phrase.
const MIN_TRANSCRIPT_LOG_PROBABILITY: f32 = -0.9;
const MIN_PHRASE_LOG_PROBABILITY: f32 = -1.3;
/// Raises the transcript threshold as the no-speech probability rises.
const NO_SPEECH_RAMP: ThresholdRamp =
    ThresholdRamp { start_probability: 0.45, end_probability: 0.75, end_threshold: -0.6 };
/// Raises it as the language probability falls. That probability is low for one or two words even if they are clear.
const LANGUAGE_RAMP: ThresholdRamp =
    ThresholdRamp { start_probability: 0.75, end_probability: 0.45, end_threshold: -0.45 };
/// Languages that Whisper tokenizes by letter or byte, and their threshold. Most such tokens are easy to predict, so
/// even a hallucination has a high mean log-probability.
const BYTE_LEVEL_THRESHOLD: (&[&str], f32) = (
    &[
        "am", "as", "bn", "bo", "gu", "hi", "hy", "ka", "km", "kn", "lo", "ml", "mr", "my", "ne", "pa", "sa", "si",
        "ta", "te",
    ],
    -0.25,
);
/// The minimum number of text tokens before decoding may stop early, and the factor that relaxes the threshold then.
const EARLY_STOP_LIMITS: (usize, f32) = (24, 1.4);

/// Raises the log-probability threshold linearly with a probability. With a step function, floating-point differences
/// between CPUs would decide whether clear speech is kept.
struct ThresholdRamp {
    start_probability: f32,
    end_probability: f32,
    end_threshold: f32,
}

impl ThresholdRamp {
    fn interpolate_threshold(&self, probability: f32) -> f32 {
        let fraction =
            ((probability - self.start_probability) / (self.end_probability - self.start_probability)).clamp(0.0, 1.0);
        MIN_TRANSCRIPT_LOG_PROBABILITY + fraction * (self.end_threshold - MIN_TRANSCRIPT_LOG_PROBABILITY)
    }
}

/// The text tokens between two timestamps of a window.
#[derive(Debug, PartialEq)]
pub struct Phrase {
    pub start_s: f64,
    pub end_s: f64,
    pub token_ids: Vec<u32>,
    /// Mean log-probability of `token_ids`.
    pub mean_log_probability: f32,
}

fn collect_text_tokens(tokens: &[Token]) -> (Vec<u32>, f32) {
    let token_ids = tokens.iter().filter_map(|token| {
        if let Token::Text(id, log_probability) = *token { Some((id, log_probability)) } else { None }
    });
    let (token_ids, log_probabilities): (Vec<_>, Vec<_>) = token_ids.unzip();
    (token_ids, log_probabilities.iter().sum::<f32>() / log_probabilities.len().max(1) as f32)
}

fn compute_min_log_probability(transcript: &Transcript) -> f32 {
    let tokenization_threshold = if BYTE_LEVEL_THRESHOLD.0.contains(&transcript.language.as_str()) {
        BYTE_LEVEL_THRESHOLD.1
    } else {
        MIN_TRANSCRIPT_LOG_PROBABILITY
    };
    let no_speech_threshold = NO_SPEECH_RAMP.interpolate_threshold(transcript.no_speech_probability);
    tokenization_threshold
        .max(no_speech_threshold)
        .max(LANGUAGE_RAMP.interpolate_threshold(transcript.language_probability))
}

/// Whether `transcript` has entered a repetition loop or is too improbable to be accepted.
pub fn should_stop_decoding(transcript: &Transcript) -> bool {
    let (token_ids, mean_log_probability) = collect_text_tokens(&transcript.tokens);
    has_repetition_loop(&token_ids)
        || (token_ids.len() >= EARLY_STOP_LIMITS.0
            && mean_log_probability < compute_min_log_probability(transcript) * EARLY_STOP_LIMITS.1)
}

/// Returns the confident phrases of a window of `duration_s`, and the time to retry from if decoding ended early.
pub fn select_confident_phrases(transcript: &Transcript, duration_s: f64) -> (Vec<Phrase>, Option<f64>) {
    let (mut phrases, mut open_phrase) = (Vec::new(), None);
    for (index, token) in transcript.tokens.iter().enumerate() {
        let Token::Timestamp(time_s) = *token else { continue };
        match open_phrase.take() {
            None => open_phrase = Some((index, time_s)),
            Some((start_index, start_s)) => {
                phrases.push(build_phrase(start_s, time_s, &transcript.tokens[start_index..index]))
            }
        }
    }
    if let Some((start_index, start_s)) =
        open_phrase.filter(|(start_index, _)| transcript.is_complete && start_index + 1 < transcript.tokens.len())
    {
        phrases.push(build_phrase(start_s, duration_s, &transcript.tokens[start_index..]));
        open_phrase = None;
    }
    let all_token_ids: Vec<_> = phrases.iter().flat_map(|phrase| phrase.token_ids.iter().copied()).collect();
    if has_repetition_loop(&all_token_ids) {
        // Each repetition is more probable than the previous one, so all of them are dropped.
        let repetitions: Vec<_> = phrases.iter().map(|phrase| phrase.token_ids.clone()).collect();
        phrases.retain(|phrase| {
            !has_repetition_loop(&phrase.token_ids)
                && repetitions.iter().filter(|token_ids| **token_ids == phrase.token_ids).count() < 2
        });
    }
    let sum_over_tokens = |get_value: fn(&Phrase) -> f32| {
        phrases.iter().map(|phrase| get_value(phrase) * phrase.token_ids.len() as f32).sum::<f32>()
    };
    if phrases.is_empty()
        || sum_over_tokens(|phrase| phrase.mean_log_probability)
            < compute_min_log_probability(transcript) * sum_over_tokens(|_| 1.0)
    {
        return (Vec::new(), None);
    }
    let retry_s = phrases.last().map(|last| last.end_s).filter(|_| open_phrase.is_some() || !transcript.is_complete);
    phrases.retain(|phrase| phrase.mean_log_probability >= MIN_PHRASE_LOG_PROBABILITY);
    (phrases, retry_s)
}

fn build_phrase(start_s: f64, end_s: f64, tokens: &[Token]) -> Phrase {
    let (token_ids, mean_log_probability) = collect_text_tokens(tokens);
    Phrase { start_s, end_s, token_ids, mean_log_probability }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds consecutive two-second phrases from token IDs and their log-probability.
    fn build_transcript(phrases: &[(&[u32], f32)]) -> Transcript {
        let tokens = phrases.iter().enumerate().flat_map(|(index, (token_ids, log_probability))| {
            let token_ids = token_ids.iter().map(|id| Token::Text(*id, *log_probability));
            [Token::Timestamp(2.0 * index as f64)]
                .into_iter()
                .chain(token_ids)
                .chain([Token::Timestamp(2.0 * index as f64 + 2.0)])
        });
        Transcript { tokens: tokens.collect(), language_probability: 1.0, is_complete: true, ..Transcript::default() }
    }

    fn select_token_ids(transcript: &Transcript) -> (Vec<Vec<u32>>, Option<f64>) {
        let (phrases, retry_s) = select_confident_phrases(transcript, 10.0);
        (phrases.into_iter().map(|phrase| phrase.token_ids).collect(), retry_s)
    }

    #[test]
    fn low_probability_phrases_are_dropped() {
        assert_eq!(
            select_token_ids(&build_transcript(&[(&[1, 2, 3, 4], -0.1), (&[5], -2.0)])),
            (vec![vec![1, 2, 3, 4]], None)
        );
        assert_eq!(select_token_ids(&build_transcript(&[(&[1, 2], -1.2)])), (vec![], None));
        assert_eq!(
            select_token_ids(&Transcript { no_speech_probability: 0.8, ..build_transcript(&[(&[1, 2], -0.7)]) }),
            (vec![], None)
        );
        let build_in_language =
            |language: &str| Transcript { language: language.into(), ..build_transcript(&[(&[1, 2], -0.45)]) };
        assert_eq!(
            (select_token_ids(&build_in_language("ko")).0.len(), select_token_ids(&build_in_language("ta")).0.len()),
            (1, 0)
        );
    }

    #[test]
    fn moderate_language_probability_keeps_confident_phrases() {
        let build_with_probability =
            |language_probability| Transcript { language_probability, ..build_transcript(&[(&[1, 2, 3], -0.7)]) };
        assert_eq!(
            [0.9, 0.79, 0.65, 0.4].map(|probability| select_token_ids(&build_with_probability(probability)).0.len()),
            [1, 1, 1, 0]
        );
    }

    #[test]
    fn repetition_loop_is_dropped_and_its_audio_is_retried() {
        let repetition: (&[u32], f32) = (&[4, 5, 6, 7, 8, 9], -0.01);
        let repeating_transcript = Transcript {
            is_complete: false,
            ..build_transcript(&[(&[1, 2], -0.2), repetition, repetition, repetition, repetition])
        };
        assert!(should_stop_decoding(&repeating_transcript));
        assert_eq!(select_token_ids(&repeating_transcript), (vec![vec![1, 2]], Some(2.0)));
    }

    #[test]
    fn phrase_without_end_timestamp_extends_to_window_end() {
        let mut unterminated = build_transcript(&[(&[1], -0.1)]);
        unterminated.tokens.pop();
        assert_eq!(
            select_confident_phrases(&unterminated, 10.0),
            (vec![Phrase { start_s: 0.0, end_s: 10.0, token_ids: vec![1], mean_log_probability: -0.1 }], None)
        );
    }
}
