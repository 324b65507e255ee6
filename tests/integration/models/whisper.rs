//! Compares Whisper with transformers, and continuous batching with decoding one window at a time.

use std::collections::BTreeMap;
use std::path::Path;

use adscope::models::device::Placement;
use adscope::models::whisper::{DecodingOptions, Token, Transcript, Whisper, WhisperBatch, WhisperConfig};
use serde::Deserialize;
use tch::Device;

use super::{compute_cosine_similarity, run_ffmpeg, run_reference_model, synthesize_speech};

const REFERENCE_MODEL_NAME: &str = "openai/whisper-base";
const BATCHING_MODEL_NAME: &str = "openai/whisper-tiny";
const EOS_TOKEN: u32 = 50_257;
const FIRST_TIMESTAMP: u32 = 50_364;
const MAX_STEP_COUNT: usize = 100;
const ENGLISH_TEXT: &str = "Good morning, and welcome to the news. It will be cold and windy today.";

#[derive(Deserialize)]
struct WhisperReference {
    /// The encoder output at every 50th position.
    encoded: Vec<f32>,
    tokens: Vec<u32>,
}

fn to_token_ids(transcript: &Transcript) -> Vec<u32> {
    let to_token_id = |token: &Token| match *token {
        Token::Text(id, _) => id,
        Token::Timestamp(time_s) => FIRST_TIMESTAMP + (time_s * 50.0).round() as u32,
    };
    transcript.tokens.iter().map(to_token_id).collect()
}

/// Removes timestamps and punctuation (IDs below 256), which a lower precision may change.
fn select_word_ids(token_ids: Vec<u32>) -> Vec<u32> {
    token_ids.into_iter().filter(|id| (256..EOS_TOKEN).contains(id)).collect()
}

/// Resamples `NAME.wav` in `directory` to `NAME.f32` at 16 kHz, and returns the samples.
fn resample_audio(directory: &Path, name: &str) -> Vec<f32> {
    run_ffmpeg(directory, &format!("-i {name}.wav"), "aresample=16000", &format!("-f f32le {name}.f32"));
    bytemuck::pod_collect_to_vec(&std::fs::read(directory.join(format!("{name}.f32"))).unwrap())
}

#[test]
fn encoding_and_tokens_match_transformers() {
    let directory = tempfile::tempdir().unwrap();
    synthesize_speech(directory.path(), "voice.wav", ENGLISH_TEXT);
    let samples = resample_audio(directory.path(), "voice");
    let mut reference: WhisperReference = run_reference_model("whisper", directory.path(), &[]);
    reference.tokens.retain(|token| !(EOS_TOKEN..FIRST_TIMESTAMP).contains(token));

    let languages = WhisperConfig::load(REFERENCE_MODEL_NAME).unwrap().list_languages(None).unwrap();
    let options = DecodingOptions { languages, should_stop: |_| false };
    let run_model = |placement| {
        let (_no_grad, whisper) = (tch::no_grad_guard(), Whisper::load(REFERENCE_MODEL_NAME, placement).unwrap());
        let encoded = whisper.encode_windows(&[&samples]).unwrap().slice(1, 0, None, 50).flatten(0, -1);
        (Vec::<f32>::try_from(encoded).unwrap(), whisper.transcribe_window(&samples, &options).unwrap())
    };
    let (encoded, transcript) = run_model(Placement::full_precision(Device::Cpu));
    let max_error =
        encoded.iter().zip(&reference.encoded).map(|(left, right)| (left - right).abs()).fold(0.0, f32::max);
    assert!(max_error < 2e-3, "{max_error}");
    assert_eq!((transcript.language.as_str(), to_token_ids(&transcript)), ("en", reference.tokens.clone()));

    let (encoded, transcript) = run_model(Placement::fastest(Device::Cpu));
    let similarity = compute_cosine_similarity(&encoded, &reference.encoded);
    assert!(similarity > 0.995, "{similarity}");
    assert_eq!(select_word_ids(to_token_ids(&transcript)), select_word_ids(reference.tokens));
}

/// Runs `batch` until `window_count` windows have finished.
fn run_until_finished<K: Ord>(batch: &mut WhisperBatch<K>, window_count: usize) -> BTreeMap<K, Transcript> {
    let finished = (0..MAX_STEP_COUNT).flat_map(|_| batch.run_step().unwrap());
    let transcripts: BTreeMap<_, _> = finished.take(window_count).collect();
    assert_eq!(transcripts.len(), window_count, "windows finished within {MAX_STEP_COUNT} steps");
    transcripts
}

#[track_caller]
fn assert_same_transcript(actual: &Transcript, expected: &Transcript) {
    assert_eq!(
        (&actual.language, to_token_ids(actual), actual.is_complete),
        (&expected.language, to_token_ids(expected), expected.is_complete)
    );
    let list_probabilities = |transcript: &Transcript| -> Vec<_> {
        let text_probabilities = transcript.tokens.iter().filter_map(|token| match token {
            Token::Text(_, log_probability) => Some(log_probability.exp()),
            Token::Timestamp(_) => None,
        });
        text_probabilities.chain([transcript.language_probability, transcript.no_speech_probability]).collect()
    };
    let (actual, expected) = (list_probabilities(actual), list_probabilities(expected));
    assert!(
        actual.iter().zip(&expected).all(|(left, right)| (left - right).abs() < 1e-3),
        "{actual:?} differs from {expected:?}"
    );
}

#[test]
fn continuous_batching_matches_sequential_decoding() {
    let directory = tempfile::tempdir().unwrap();
    synthesize_speech(directory.path(), "voice.wav", ENGLISH_TEXT);
    let (samples, _no_grad) = (resample_audio(directory.path(), "voice"), tch::no_grad_guard());
    let (first_half, second_half) = samples.split_at(samples.len() / 2);
    let windows = [&samples[..], first_half, second_half, &samples[samples.len() / 4..]];
    let whisper = Whisper::load(BATCHING_MODEL_NAME, Placement::full_precision(Device::Cpu)).unwrap();
    // Chinese has the longest prompt, so a slot that generates one token in the same step needs the most padding.
    let languages = WhisperConfig::load(BATCHING_MODEL_NAME).unwrap().list_languages(Some("zh")).unwrap();
    let options = DecodingOptions { languages, should_stop: |transcript| transcript.tokens.len() == 30 };

    // The NaN window leaves NaNs in the cache of slot 0, which window 0 then uses. Windows 1 and 2 process their
    // prompts while window 0 generates tokens, and window 3 waits for a free slot.
    let mut batch = WhisperBatch::new(&whisper, &options, 3).unwrap();
    batch.submit_window(None, vec![f32::NAN; 1000]);
    assert!(run_until_finished(&mut batch, 1)[&None].no_speech_probability.is_nan());
    batch.submit_window(Some(0), windows[0].to_vec());
    for _ in 0..2 {
        assert!(batch.run_step().unwrap().is_empty());
    }
    (1..4).for_each(|index| batch.submit_window(Some(index), windows[index].to_vec()));
    let transcripts = run_until_finished(&mut batch, windows.len());
    for (index, samples) in windows.iter().enumerate() {
        assert_same_transcript(&transcripts[&Some(index)], &whisper.transcribe_window(samples, &options).unwrap());
    }
}
