//! The description of a training run.

use std::path::PathBuf;
use std::time::Duration;

use super::optimizer::TrainingConfig;

/// Where and how often a run is saved.
#[derive(Clone, Debug)]
pub struct OutputOptions {
    /// The checkpoint directory.
    pub directory: PathBuf,
    /// Whether to discard a previous run in `directory` instead of resuming it.
    pub restart: bool,
    /// Interval between saves of the resume state.
    pub save_interval: Duration,
}

/// One training run. A run can resume another if `model_config`, `provenance` and `config` are equal.
pub struct TrainingRun {
    /// Where and how often it is saved.
    pub output: OutputOptions,
    /// The subcommand of `adscope train`.
    pub kind: &'static str,
    /// Name of the validation metric.
    pub metric: &'static str,
    /// Configuration needed for inference, which is stored as `model` in the checkpoint.
    pub model_config: serde_json::Value,
    /// Identifies the examples and the loss, for example by a hash of the examples.
    pub provenance: serde_json::Value,
    /// The optimizer and schedule.
    pub config: TrainingConfig,
}
