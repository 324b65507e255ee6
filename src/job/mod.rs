//! The job file and its defaults. A loaded job is validated, and its paths are absolute.
//!
//! Field names are job-file keys, and stage fingerprints hash their JSON form, so renaming one invalidates lakes.

mod broadcast;
mod corpus;
mod extraction;
mod paths;
mod scenes;
mod stage;
mod tags;

use std::path::Path;

use anyhow::{Context, Result};
pub use broadcast::*;
pub use corpus::*;
pub use extraction::*;
pub use paths::resolve_model_path;
pub use scenes::*;
use serde::{Deserialize, Serialize};
pub use stage::Stage;
pub use tags::*;

use crate::formats::parsing;
pub use crate::media::scan::{LimitSettings, ShotSettings};

/// Stages, models and settings. The default runs every stage on pretrained models.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "each field is the section of its name")]
pub struct Job {
    pub corpus: CorpusSettings,
    pub limits: LimitSettings,
    pub shots: ShotSettings,
    pub frames: FrameSettings,
    pub ocr: OcrSettings,
    pub speech: SpeechSettings,
    pub features: FeatureSettings,
    pub thumbnails: ThumbnailSettings,
    pub signals: SignalSettings,
    pub scenes: SceneSettings,
    pub tags: TagSettings,
    pub breaks: BreakSettings,
    pub airings: AiringSettings,
}

/// Provides a no-op `resolve_and_validate` for sections without paths or constraints.
trait DefaultValidation {
    fn resolve_and_validate(&mut self, _directory: &Path) -> Result<()> {
        Ok(())
    }
}

impl<T> DefaultValidation for T {}

impl Job {
    /// Loads the job file at `path`. Paths in it are relative to its directory.
    pub fn load(path: &Path) -> Result<Self> {
        let mut job: Self = parsing::read_toml(path)?;
        let absolute = std::path::absolute(path)?;
        let directory = absolute.parent().unwrap_or(&absolute);
        macro_rules! resolve_sections {
            ($($section:ident),+) => {$(
                job.$section.resolve_and_validate(directory).with_context(|| format!("{}, [{}]", path.display(), stringify!($section)))?;
            )+};
        }
        job.limits.validate().with_context(|| format!("{}, [limits]", path.display()))?;
        job.shots.validate().with_context(|| format!("{}, [shots]", path.display()))?;
        resolve_sections!(corpus, frames, ocr, speech, features, thumbnails, signals, scenes, tags, breaks, airings);
        Ok(job)
    }

    /// Loads the job file at `path`, or returns the default job if `path` is `None`.
    pub fn load_or_default(path: Option<&Path>) -> Result<Self> {
        path.map_or_else(|| Ok(Self::default()), Self::load)
    }

    /// Returns whether `stage` is enabled. Tags require scenes, so disabling scenes also disables tags.
    pub fn is_stage_enabled(&self, stage: Stage) -> bool {
        match stage {
            Stage::Shots => true,
            Stage::Frames => self.frames.enabled,
            Stage::Ocr => self.ocr.enabled,
            Stage::Speech => self.speech.enabled,
            Stage::Features => self.features.enabled,
            Stage::Thumbnails => self.thumbnails.enabled,
            Stage::Signals => self.signals.enabled,
            Stage::Scenes => self.scenes.enabled,
            Stage::Tags => self.tags.enabled && self.scenes.enabled,
            Stage::Breaks => self.breaks.enabled,
        }
    }
}
