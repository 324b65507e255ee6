//! Converts speech windows to rows: one window per call on the CPU, or by continuous batching on a GPU.
//!
//! Both paths pass each transcript through [`Transcriber::append_utterances`], so they filter and retry identically.

use anyhow::{Result, anyhow};
use tokenizers::{DecodeOptions, Tokenizer};

use super::phrases::{self, Phrase};
use super::vad::SpeechWindow;
use crate::extract::runner::{BatchModel, BatchSession};
use crate::lake::rows::Utterance;
use crate::models::device::Placement;
use crate::models::files::ModelLocation;
use crate::models::lazy::FallibleOnceLock;
use crate::models::whisper::{self, DecodingOptions, Transcript, Whisper, WhisperBatch};

/// If decoding ends early, the remainder of the window is retried if it has at least this many voiced seconds.
const MIN_RETRY_VOICED_S: f64 = 0.6;
/// A retry must start at least this many seconds later, which bounds the number of retries.
const MIN_RETRY_PROGRESS_S: f64 = 1.0;
/// Upper bound on the mean duration of a spoken token.
const MAX_TOKEN_DURATION_S: f64 = 1.0;

/// Whisper and its tokenizer on one device.
pub struct Transcriber {
    whisper: Whisper,
    model_name: String,
    tokenizer: FallibleOnceLock<Tokenizer>,
    options: DecodingOptions,
}

impl Transcriber {
    /// Loads `model_name`, a hub name or a directory. `languages` are the candidates for language detection.
    pub fn load(model_name: &str, placement: Placement, languages: &[(String, i64)]) -> Result<Self> {
        Ok(Self {
            whisper: Whisper::load(model_name, placement)?,
            model_name: model_name.into(),
            tokenizer: FallibleOnceLock::default(),
            options: DecodingOptions { languages: languages.to_vec(), should_stop: phrases::should_stop_decoding },
        })
    }

    fn transcribe_with_retries(&self, window: &SpeechWindow) -> Result<Vec<Utterance>> {
        let mut utterances = Vec::new();
        let mut transcribe = |window: &SpeechWindow| {
            let transcript = self.whisper.transcribe_window(&window.to_normalized_samples(), &self.options)?;
            self.append_utterances(window, &transcript, &mut utterances)
        };
        let mut remainder = transcribe(window)?;
        while let Some(window) = remainder {
            remainder = transcribe(&window)?;
        }
        Ok(utterances)
    }

    /// Appends the confident phrases of `transcript` to `utterances`, and returns the part of `window` to retry.
    fn append_utterances(
        &self,
        window: &SpeechWindow,
        transcript: &Transcript,
        utterances: &mut Vec<Utterance>,
    ) -> Result<Option<SpeechWindow>> {
        if transcript.no_speech_probability.is_nan() {
            tracing::warn!("dropping a speech window: {} produced NaN logits for it", self.model_name);
        }
        let (phrases, retry_s) = phrases::select_confident_phrases(transcript, window.duration_s());
        for phrase in phrases {
            utterances.extend(self.build_utterance(&phrase, &transcript.language, window)?);
        }
        let retry_s = retry_s.filter(|start_s| *start_s >= MIN_RETRY_PROGRESS_S);
        let remainder = retry_s.map(|start_s| window.slice_from(start_s));
        Ok(remainder.filter(|remainder| remainder.voiced_duration_s() >= MIN_RETRY_VOICED_S))
    }

    /// Returns `None` if `phrase` has no alphanumeric text, describes a sound, repeats the prompt, or is unvoiced.
    fn build_utterance(&self, phrase: &Phrase, language: &str, window: &SpeechWindow) -> Result<Option<Utterance>> {
        let tokenizer = self.tokenizer.get_or_try_init(|| ModelLocation(&self.model_name).load_tokenizer())?;
        let text = tokenizer.decode(&phrase.token_ids, &DecodeOptions::default()).map_err(|error| anyhow!(error))?;
        let text = text.replace(char::REPLACEMENT_CHARACTER, "");
        let text = if matches!(language, "zh" | "yue") { fast2s::convert(text.trim()) } else { text.trim().into() };
        let is_spoken = text.contains(char::is_alphanumeric)
            && !text.starts_with(['[', '(', '（', '♪'])
            && !text.contains(whisper::CHINESE_PROMPT);
        let span = window
            .map_phrase_to_track_span(
                phrase.start_s,
                phrase.end_s,
                MAX_TOKEN_DURATION_S * (phrase.token_ids.len() + 2) as f64,
            )
            .filter(|_| is_spoken);
        let confidence = phrase.mean_log_probability.exp();
        Ok(span.map(|(start_s, end_s)| Utterance { start_s, end_s, text, language: language.into(), confidence }))
    }
}

impl BatchModel for Transcriber {
    type Input = SpeechWindow;
    type Output = Vec<Utterance>;
    const STAGE: &'static str = "speech";
    const NAME: &'static str = "whisper";
    /// The slot count, unless device memory allows fewer.
    const MAX_BATCH_COST: usize = 64;
    /// A step costs the host the same for any number of windows, so a second batch would only add launches.
    const THREADS_PER_DEVICE: usize = 1;

    fn estimate_bytes_per_cost_unit(&self) -> usize {
        self.whisper.estimate_slot_bytes()
    }

    fn run_batch(&self, windows: &[&SpeechWindow]) -> Result<Vec<Vec<Utterance>>> {
        windows.iter().map(|window| self.transcribe_with_retries(window)).collect()
    }

    fn start_session(&self, slot_count: usize) -> Result<Box<dyn BatchSession<SpeechWindow, Vec<Utterance>> + '_>> {
        let batch = WhisperBatch::new(&self.whisper, &self.options, slot_count)?;
        Ok(Box::new(TranscriptionSession { transcriber: self, batch }))
    }
}

/// A window in flight, with the rows from its earlier attempts.
struct TranscriptionRequest {
    request_id: u64,
    window: SpeechWindow,
    utterances: Vec<Utterance>,
}

struct TranscriptionSession<'a> {
    transcriber: &'a Transcriber,
    batch: WhisperBatch<'a, TranscriptionRequest>,
}

impl TranscriptionSession<'_> {
    fn submit_request(&mut self, request_id: u64, window: SpeechWindow, utterances: Vec<Utterance>) {
        let samples = window.to_normalized_samples();
        self.batch.submit_window(TranscriptionRequest { request_id, window, utterances }, samples);
    }
}

impl BatchSession<SpeechWindow, Vec<Utterance>> for TranscriptionSession<'_> {
    fn step(&mut self, admitted: &[(u64, &SpeechWindow)]) -> Result<Vec<(u64, Vec<Utterance>)>> {
        for &(request_id, window) in admitted {
            self.submit_request(request_id, window.clone(), Vec::new());
        }
        let mut finished = Vec::new();
        for (TranscriptionRequest { request_id, window, mut utterances }, transcript) in self.batch.run_step()? {
            match self.transcriber.append_utterances(&window, &transcript, &mut utterances)? {
                Some(remainder) => self.submit_request(request_id, remainder, utterances),
                None => finished.push((request_id, utterances)),
            }
        }
        Ok(finished)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::Arc;

    use tch::Device;

    use super::super::vad::WindowPacker;
    use super::*;
    use crate::extract::runner::ModelRunner;
    use crate::models::whisper::{Token, WhisperConfig};

    const MODEL_NAME: &str = "openai/whisper-tiny";

    fn synthesize_window(text: &str) -> SpeechWindow {
        let script = r#"espeak-ng -v en-us -s 140 --stdout "$0" | ffmpeg -v error -i - -ar 16000 -f f32le -"#;
        let bytes = Command::new("sh").args(["-c", script, text]).output().unwrap().stdout;
        let mut packer = WindowPacker::default();
        assert!(packer.push_samples(&bytemuck::pod_collect_to_vec(&bytes)).is_empty());
        packer.flush_window().unwrap()
    }

    /// Loads a transcriber that stops after the first phrase, so every further phrase needs a retry.
    fn load_single_phrase_transcriber(device: Device) -> Result<Transcriber> {
        let languages = WhisperConfig::load(MODEL_NAME)?.list_languages(Some("en"))?;
        let mut transcriber = Transcriber::load(MODEL_NAME, Placement::full_precision(device), &languages)?;
        transcriber.options.should_stop =
            |transcript| matches!(transcript.tokens[..], [.., Token::Text(..), Token::Timestamp(_)]);
        Ok(transcriber)
    }

    #[test]
    fn batching_with_retries_gives_the_rows_of_sequential_transcription() {
        let windows = [
            "Good morning, and welcome to the news. It will be cold and windy today. \
             The president will visit the city tomorrow. Thank you very much for listening.",
            "This is the end of the program.",
        ]
        .map(synthesize_window);
        let runner =
            ModelRunner::spawn_batching(&[Device::Cpu], &Arc::default(), load_single_phrase_transcriber).unwrap();
        let pending = windows.clone().map(|window| runner.submit(window));
        let transcriber = load_single_phrase_transcriber(Device::Cpu).unwrap();
        let expected = tch::no_grad(|| transcriber.run_batch(&windows.each_ref())).unwrap();
        assert!(expected[0].len() > 1 && !expected[1].is_empty(), "no retry occurred: {expected:?}");
        let to_phrases = |rows: Vec<Utterance>| -> Vec<_> {
            rows.into_iter().map(|row| (row.start_s, row.end_s, row.text, row.language)).collect()
        };
        for (pending, expected) in pending.into_iter().zip(expected) {
            assert_eq!(to_phrases(pending.wait().unwrap()), to_phrases(expected));
        }
    }
}
