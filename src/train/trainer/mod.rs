//! The training loop shared by all models.
//!
//! Every random draw is derived from the seed and the step, so a resumed run produces the same weights as an
//! uninterrupted one.

mod checkpoint_directory;
mod optimizer;
mod run;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use checkpoint_directory::{CheckpointDirectory, PreviousRun, TrainingProgress};
use fastrand::Rng;
use indicatif::{ProgressBar, ProgressStyle};
pub use optimizer::{LearningRateDecay, Optimizer, OptimizerKind, TrainingConfig};
pub use run::{OutputOptions, TrainingRun};
use tch::Tensor;
use tch::nn::VarStore;

pub use crate::models::structuring::checkpoint::ValidationMetrics;
use crate::models::structuring::checkpoint::{Checkpoint, CurvePoint};

/// Validation runs at the end of an epoch if at least this many steps have passed since the last validation.
const MIN_VALIDATION_INTERVAL_STEPS: usize = 10;
const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// A training set. Batches are prefetched on a separate thread.
pub trait TrainingSet: Sync {
    /// The input of one step.
    type Batch: Send;
    /// Number of examples.
    fn example_count(&self) -> usize;
    /// Loads the examples at `indices`. Random draws must come from `rng`, not from libtorch.
    fn load_batch(&self, indices: &[usize], rng: &mut Rng) -> Result<Self::Batch>;
}

/// A model that [`train_model`] can optimize.
pub trait TrainableModel<Batch> {
    /// The model's variables.
    fn variables(&self) -> &VarStore;
    /// Computes the scalar loss of `batch`.
    fn compute_loss(&self, batch: Batch) -> Result<Tensor>;
    /// Evaluates the model on the validation set. If this returns `None`, the final weights are saved.
    fn validate(&self) -> Result<Option<ValidationMetrics>>;
    /// Non-trainable tensors that the checkpoint must contain.
    fn constant_tensors(&self) -> Vec<(String, Tensor)> {
        Vec::new()
    }
}

/// Seeds libtorch's random number generators. Call before initializing a model.
pub fn set_torch_seed(seed: u64) {
    tch::manual_seed(seed as i64);
}

/// Starts or resumes `run`, or returns its checkpoint if it is complete. The checkpoint contains the best weights,
/// while `model` is left with the final ones.
pub fn train_model<E: TrainingSet>(
    run: &TrainingRun,
    training_set: &E,
    model: &impl TrainableModel<E::Batch>,
) -> Result<Checkpoint> {
    let config = &run.config;
    ensure!(training_set.example_count() > 0, "the training set is empty");
    ensure!(config.epoch_count > 0 && config.batch_size > 0, "`epochs` and `batch_size` must be at least 1");
    ensure!(
        config.learning_rates.iter().all(|rate| rate.is_finite() && *rate >= 0.0),
        "learning rates must be finite and non-negative"
    );
    ensure!(
        (0.0..1.0).contains(&config.ema_decay),
        "`ema` must be at least 0 and less than 1, not {}",
        config.ema_decay
    );
    let directory = CheckpointDirectory::lock(run)?;
    let mut state = TrainerState::new(model.variables(), config, model.constant_tensors());
    match directory.load_previous_run()? {
        PreviousRun::Absent => {}
        PreviousRun::Finished(checkpoint) => {
            tracing::info!("{} is already trained", run.output.directory.display());
            return Ok(checkpoint);
        }
        PreviousRun::Interrupted(progress, tensors) => {
            tracing::info!("resuming {} after step {}", run.output.directory.display(), progress.step);
            state.progress = progress;
            let _no_grad = tch::no_grad_guard();
            for (name, mut tensor) in state.resume_tensors() {
                tensor
                    .f_copy_(tensors.get(&name).with_context(|| format!("the resume state has no tensor `{name}`"))?)?;
            }
        }
    }

    let steps_per_epoch = training_set.example_count().div_ceil(config.batch_size);
    let (first_step, step_count) = (state.progress.step, steps_per_epoch.saturating_mul(config.epoch_count));
    let style = ProgressStyle::with_template("{prefix} {wide_bar} step {pos}/{len}, {eta} left")?;
    let progress_bar =
        ProgressBar::new(step_count as u64).with_style(style).with_prefix(run.kind).with_position(first_step as u64);
    let (start_time, mut last_save_time, mut last_log_time) = (Instant::now(), Instant::now(), Instant::now());
    std::thread::scope(|scope| {
        let (batch_sender, batches) = crossbeam_channel::bounded(2);
        scope.spawn(move || {
            tch::set_num_threads(1);
            load_batches(training_set, config, first_step..step_count)
                .try_for_each(|batch| batch_sender.send(batch).ok())
        });
        for (step, batch) in (first_step..step_count).zip(batches) {
            set_torch_seed(derive_rng(config, "network", step).u64(..));
            let loss = model.compute_loss(batch?)?;
            state.optimizer.step(&loss, step, step / steps_per_epoch);
            let (loss, completed_steps) = (f64::try_from(loss)?, step + 1);
            ensure!(loss.is_finite(), "the loss is {loss} at step {completed_steps}: try a lower learning rate");
            state.progress.loss_sum += loss;
            state.progress.step = completed_steps;
            progress_bar.inc(1);

            let steps_since_validation = completed_steps - state.progress.curve.last().map_or(0, |point| point.step);
            if completed_steps == step_count
                || (completed_steps % steps_per_epoch == 0 && steps_since_validation >= MIN_VALIDATION_INTERVAL_STEPS)
            {
                let loss = std::mem::take(&mut state.progress.loss_sum) / steps_since_validation as f64;
                let validation = state.optimizer.with_ema_weights(|| model.validate())?;
                let point =
                    CurvePoint { epoch: completed_steps / steps_per_epoch, step: completed_steps, loss, validation };
                if completed_steps == step_count || last_log_time.elapsed() >= LOG_INTERVAL {
                    progress_bar.suspend(|| tracing::info!("{}", format_curve_point(run, &point)));
                    last_log_time = Instant::now();
                }
                state.record_point(point);
            } else if progress_bar.is_hidden() && last_log_time.elapsed() >= 15 * LOG_INTERVAL {
                tracing::info!("{} step {completed_steps}/{step_count}: loss {loss:.4}", run.kind);
                last_log_time = Instant::now();
            }
            if completed_steps < step_count && last_save_time.elapsed() >= run.output.save_interval {
                directory.save_state(&state.progress, state.resume_tensors())?;
                state.write_checkpoint(&directory, false)?;
                last_save_time = Instant::now();
            }
        }
        Ok(())
    })?;
    progress_bar.finish_and_clear();
    tracing::info!("{} steps in {:.3} s", step_count - first_step, start_time.elapsed().as_secs_f64());
    state.write_checkpoint(&directory, true)?;
    let checkpoint = Checkpoint::open(&run.output.directory, run.kind)?;
    tracing::info!(
        "saved {} in {}",
        format_curve_point(run, &checkpoint.metadata.best),
        run.output.directory.display()
    );
    Ok(checkpoint)
}

/// Derives the random number generator for `purpose` at the step or epoch `index`.
fn derive_rng(config: &TrainingConfig, purpose: &str, index: usize) -> Rng {
    let hash = blake3::hash(format!("{} {purpose} {index}", config.seed).as_bytes());
    Rng::with_seed(bytemuck::pod_read_unaligned(&hash.as_bytes()[..8]))
}

/// Loads the batches of `steps`. Batch sizes within an epoch differ by at most 1, so there is no small final batch.
fn load_batches<E: TrainingSet>(
    training_set: &E,
    config: &TrainingConfig,
    steps: std::ops::Range<usize>,
) -> impl Iterator<Item = Result<E::Batch>> {
    let (example_count, mut order) = (training_set.example_count(), Vec::new());
    let steps_per_epoch = example_count.div_ceil(config.batch_size);
    steps.map(move |step| {
        let batch_index = step % steps_per_epoch;
        if batch_index == 0 || order.is_empty() {
            order = (0..example_count).collect();
            derive_rng(config, "order", step / steps_per_epoch).shuffle(&mut order);
        }
        training_set.load_batch(
            &order[batch_index * example_count / steps_per_epoch..(batch_index + 1) * example_count / steps_per_epoch],
            &mut derive_rng(config, "batch", step),
        )
    })
}

fn format_curve_point(run: &TrainingRun, point: &CurvePoint) -> String {
    let validation_text =
        point.validation.as_ref().map_or(String::new(), |ValidationMetrics { score, loss, .. }| {
            format!(", validation loss {loss:.4}, {} {score:.4}", run.metric)
        });
    format!("{} epoch {}/{}: loss {:.4}{validation_text}", run.kind, point.epoch, run.config.epoch_count, point.loss)
}

/// The mutable state of a run.
struct TrainerState {
    variables: Vec<(String, Tensor)>,
    /// CPU copies of the variables at the best curve point.
    best_weights: Vec<Tensor>,
    constants: Vec<(String, Tensor)>,
    optimizer: Optimizer,
    progress: TrainingProgress,
}

impl TrainerState {
    fn new(store: &VarStore, config: &TrainingConfig, constants: Vec<(String, Tensor)>) -> Self {
        let variables: Vec<_> = store.variables().into_iter().collect();
        let best_weights = variables.iter().map(|(_, tensor)| tensor.detach().to(tch::Device::Cpu).copy()).collect();
        Self {
            variables,
            best_weights,
            constants,
            optimizer: Optimizer::new(store, config),
            progress: TrainingProgress::default(),
        }
    }

    fn record_point(&mut self, point: CurvePoint) {
        let compute_rank = |point: &CurvePoint| point.validation.as_ref().map(|metrics| (metrics.score, -metrics.loss));
        if self.progress.best.as_ref().is_none_or(|best| compute_rank(&point) >= compute_rank(best)) {
            let pairs = self.best_weights.iter_mut().zip(&self.variables);
            self.optimizer.with_ema_weights(|| pairs.for_each(|(best, (_, variable))| best.copy_(variable)));
            self.progress.best = Some(point.clone());
        }
        self.progress.curve.push(point);
    }

    fn resume_tensors(&self) -> Vec<(String, Tensor)> {
        let mut tensors = self.optimizer.state_tensors();
        for ((name, variable), best) in self.variables.iter().zip(&self.best_weights) {
            tensors.push((format!("now.{name}"), variable.shallow_clone()));
            tensors.push((format!("best.{name}"), best.shallow_clone()));
        }
        tensors
    }

    fn write_checkpoint(&self, directory: &CheckpointDirectory, finished: bool) -> Result<()> {
        let Some(point) = &self.progress.best else { return Ok(()) };
        let best = self.variables.iter().map(|(name, _)| name).zip(&self.best_weights);
        let tensors = best.chain(self.constants.iter().map(|(name, tensor)| (name, tensor)));
        let weights: Vec<_> = tensors.map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect();
        directory.write_checkpoint(point, &self.progress.curve, &weights, finished)
    }
}
