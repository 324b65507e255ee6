//! The result of decoding one window.

/// One token of a transcript.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token {
    /// A text token's ID and log-probability.
    Text(u32, f32),
    /// The start or end of a phrase, in seconds from the start of the window.
    Timestamp(f64),
}

/// The decoded tokens and the detected language of one window.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    /// Whisper's language code.
    pub language: String,
    /// The probability of `language` among the candidate languages.
    pub language_probability: f32,
    /// The probability that the window contains no speech.
    pub no_speech_probability: f32,
    /// The text tokens of each phrase, between its start and end timestamps.
    pub tokens: Vec<Token>,
    /// Whether the model produced the end-of-sequence token.
    pub is_complete: bool,
}

/// Whether `token_ids` ends with at least three repetitions of a pattern, of which at least 16 tokens are repeats.
pub fn has_repetition_loop(token_ids: &[u32]) -> bool {
    (1..=token_ids.len() / 3).any(|period| {
        let pairs = token_ids.iter().rev().zip(token_ids.iter().rev().skip(period));
        pairs.take_while(|(left, right)| left == right).count() >= (2 * period).max(16)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repetition_loop_is_distinguished_from_natural_repetition() {
        assert!(has_repetition_loop(&[[1, 2].as_slice(), &[7; 17]].concat()));
        assert!(has_repetition_loop(&[3, 4, 5, 6, 7, 8, 9, 10].repeat(3)));
        assert!(!has_repetition_loop(&[7, 8].repeat(5)), "a word repeated five times");
        assert!(!has_repetition_loop(&(0..20).collect::<Vec<_>>().repeat(2)), "a slogan repeated twice");
    }
}
