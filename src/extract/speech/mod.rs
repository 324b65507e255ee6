//! The speech stage: sends voiced audio to Whisper, and keeps only the phrases that it transcribes confidently.

mod phrases;
mod transcriber;
mod vad;

use std::sync::Arc;

use anyhow::Result;

use self::transcriber::Transcriber;
use self::vad::WindowPacker;
use super::{ExtractionContext, FrameConsumer, ModelRunner, PendingResult, scan};
use crate::job::Job;
use crate::lake::rows::{Utterance, VideoRows};
use crate::models::device::Placement;
use crate::models::files::ModelLocation;
use crate::models::whisper::{self, WhisperConfig};

/// Incremented whenever a change to this stage changes its rows.
const VERSION: u32 = 1;

/// The speech stage's state that all videos share.
pub struct SpeechStage(Arc<ModelRunner<Transcriber>>);

impl SpeechStage {
    /// Starts loading the job's Whisper model. Called once per process.
    pub fn load(context: &ExtractionContext) -> Result<Self> {
        let (model_name, language) = (context.job.speech.model.clone(), context.job.speech.language.as_deref());
        let languages = WhisperConfig::load(&model_name)?.list_languages(language)?;
        let load_transcriber = move |device| Transcriber::load(&model_name, Placement::fastest(device), &languages);
        Ok(Self(Arc::new(ModelRunner::new(context, load_transcriber)?)))
    }

    /// Returns the version, settings and weight hash that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let (model, language) = (&job.speech.model, job.speech.language.as_deref());
        WhisperConfig::load(model)?.list_languages(language)?;
        let (weights, language) = (ModelLocation(model).hash_files(&whisper::MODEL_FILES)?, language.unwrap_or("any"));
        Ok(format!("speech {VERSION} decoder {} {weights} language {language}", scan::VERSION))
    }

    /// Creates the consumers for one video.
    pub fn create_consumers(&self) -> Vec<Box<dyn FrameConsumer>> {
        vec![Box::new(SpeechConsumer {
            transcriber: self.0.clone(),
            packer: WindowPacker::default(),
            pending_windows: Vec::new(),
        })]
    }
}

struct SpeechConsumer {
    transcriber: Arc<ModelRunner<Transcriber>>,
    packer: WindowPacker,
    pending_windows: Vec<PendingResult<Vec<Utterance>>>,
}

impl FrameConsumer for SpeechConsumer {
    fn needs_audio(&self) -> bool {
        true
    }

    fn push_audio(&mut self, samples: &[f32]) -> Result<()> {
        self.pending_windows
            .extend(self.packer.push_samples(samples).into_iter().map(|window| self.transcriber.submit(window)));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.pending_windows.extend(self.packer.flush_window().map(|window| self.transcriber.submit(window)));
        Ok(())
    }

    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        for window in self.pending_windows {
            let clipped =
                window.wait()?.into_iter().map(|row| Utterance { end_s: row.end_s.min(rows.video.duration_s), ..row });
            rows.speech.extend(clipped.filter(|row| row.start_s < row.end_s));
        }
        Ok(())
    }
}
