//! A checkpoint directory during training: a writer lock, and the state from which an interrupted run resumes.
//!
//! The resume state is one atomically replaced file that includes the best weights, so the checkpoint can always be
//! rewritten from it.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tch::Tensor;

use super::run::TrainingRun;
use crate::models::structuring::checkpoint::{
    self, CURVE_FILE, Checkpoint, CheckpointMetadata, CurvePoint, METADATA_FILE, WEIGHTS_FILE,
};

const RESUME_FILE: &str = "resume.safetensors";
const LOCK_FILE: &str = ".lock";
const PROGRESS_KEY: &str = "progress";

/// The trainer's position and training curve.
#[derive(Default, Serialize, Deserialize)]
pub struct TrainingProgress {
    pub step: usize,
    /// Sum of the losses since the last curve point.
    #[serde(rename = "losses")]
    pub loss_sum: f64,
    pub curve: Vec<CurvePoint>,
    pub best: Option<CurvePoint>,
}

/// The state that a previous run left in the directory.
pub enum PreviousRun {
    Absent,
    Interrupted(TrainingProgress, HashMap<String, Tensor>),
    Finished(Checkpoint),
}

/// The output directory of a run, locked until this value is dropped.
pub struct CheckpointDirectory<'a> {
    run: &'a TrainingRun,
    _lock: File,
}

impl<'a> CheckpointDirectory<'a> {
    pub fn lock(run: &'a TrainingRun) -> Result<Self> {
        let path = &run.output.directory;
        let lock = std::fs::create_dir_all(path).and_then(|()| File::create(path.join(LOCK_FILE)));
        let lock = lock.with_context(|| format!("cannot write to directory {}", path.display()))?;
        lock.try_lock().with_context(|| format!("another training run is writing to {}", path.display()))?;
        Ok(Self { run, _lock: lock })
    }

    /// Reads the previous run's state. A run with a different configuration is an error unless `restart` is set.
    pub fn load_previous_run(&self) -> Result<PreviousRun> {
        let path = &self.run.output.directory;
        let [has_metadata, has_resume_state, has_weights] =
            [METADATA_FILE, RESUME_FILE, WEIGHTS_FILE].map(|name| path.join(name).exists());
        ensure!(
            has_metadata || has_resume_state || !has_weights,
            "{} contains a model that is not a checkpoint: pass another directory to --out",
            path.display()
        );
        if self.run.output.restart {
            [WEIGHTS_FILE, METADATA_FILE, CURVE_FILE, RESUME_FILE]
                .into_iter()
                .try_for_each(|name| self.remove_file(name))?;
            return Ok(PreviousRun::Absent);
        }
        if has_resume_state {
            let read_state = || {
                let mut tensors: HashMap<_, _> =
                    Tensor::read_safetensors(path.join(RESUME_FILE))?.into_iter().collect();
                let json = Vec::<u8>::try_from(
                    tensors.remove(PROGRESS_KEY).with_context(|| format!("missing tensor `{PROGRESS_KEY}`"))?,
                )?;
                anyhow::Ok((serde_json::from_slice::<(Value, TrainingProgress)>(&json)?, tensors))
            };
            let ((run, progress), tensors) = read_state().with_context(|| {
                format!("cannot resume from {}; pass --restart to train from scratch", path.join(RESUME_FILE).display())
            })?;
            self.ensure_same_run(&run)?;
            return Ok(PreviousRun::Interrupted(progress, tensors));
        }
        if has_metadata {
            let checkpoint = Checkpoint::open(path, self.run.kind)?;
            let CheckpointMetadata { model, training, finished, .. } = &checkpoint.metadata;
            self.ensure_same_run(&json!({ "model": model, "training": training }))?;
            if *finished {
                return Ok(PreviousRun::Finished(checkpoint));
            }
        }
        Ok(PreviousRun::Absent)
    }

    fn describe_training(&self) -> Value {
        json!({ "plan": self.run.config, "data": self.run.provenance })
    }

    fn describe_run(&self) -> Value {
        json!({ "model": self.run.model_config, "training": self.describe_training() })
    }

    fn ensure_same_run(&self, previous: &Value) -> Result<()> {
        if let Some(key) = find_differing_key(previous, &self.describe_run()) {
            bail!(
                "{} contains a run that differs from this one in `{}`: pass another directory to --out, or --restart",
                self.run.output.directory.display(),
                key.trim_start_matches('.')
            );
        }
        Ok(())
    }

    pub fn save_state(&self, progress: &TrainingProgress, mut tensors: Vec<(String, Tensor)>) -> Result<()> {
        tensors.push((PROGRESS_KEY.into(), Tensor::from_slice(&serde_json::to_vec(&(self.describe_run(), progress))?)));
        checkpoint::write_tensors(&self.run.output.directory.join(RESUME_FILE), &tensors)
    }

    /// Writes the checkpoint with `weights`, which were recorded at the curve point `best`.
    pub fn write_checkpoint(
        &self,
        best: &CurvePoint,
        curve: &[CurvePoint],
        weights: &[(String, Tensor)],
        finished: bool,
    ) -> Result<()> {
        let path = &self.run.output.directory;
        checkpoint::write_tensors(&path.join(WEIGHTS_FILE), weights)?;
        let metadata = CheckpointMetadata {
            format: checkpoint::FORMAT_VERSION,
            kind: self.run.kind.into(),
            model: self.run.model_config.clone(),
            training: self.describe_training(),
            metric: self.run.metric.into(),
            best: best.clone(),
            finished,
            weights: checkpoint::hash_file(&path.join(WEIGHTS_FILE))?,
        };
        checkpoint::write_json(&path.join(CURVE_FILE), &curve)?;
        checkpoint::write_json(&path.join(METADATA_FILE), &metadata)?;
        if finished { self.remove_file(RESUME_FILE) } else { Ok(()) }
    }

    fn remove_file(&self, name: &str) -> Result<()> {
        let path = self.run.output.directory.join(name);
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}

/// Returns the dotted path of the first key at which `a` and `b` differ.
fn find_differing_key(a: &Value, b: &Value) -> Option<String> {
    match (a.as_object(), b.as_object()) {
        (Some(left), Some(right)) => left
            .keys()
            .chain(right.keys())
            .find_map(|key| Some(format!(".{key}{}", find_differing_key(&a[key], &b[key])?))),
        _ => (a != b).then(String::new),
    }
}
