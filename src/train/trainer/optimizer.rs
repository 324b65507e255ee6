//! Adam and SGD with an exponential moving average (EMA) of the weights, matching PyTorch. tch's optimizers cannot
//! save their state.

use serde::{Deserialize, Serialize};
use tch::Tensor;
use tch::nn::VarStore;

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

/// The update rule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerKind {
    /// Adam, with betas of 0.9 and 0.999.
    Adam,
    /// Stochastic gradient descent.
    Sgd {
        /// Momentum factor; 0 disables momentum.
        momentum: f64,
    },
}

/// Exponential learning rate decay per epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LearningRateDecay {
    /// Number of epochs at the base rate.
    pub after_epoch: usize,
    /// Multiplier applied in each later epoch.
    pub factor: f64,
    /// Lower bound on the learning rate.
    #[serde(rename = "floor")]
    pub min_rate: f64,
}

/// The optimizer and schedule of a run. Stored in checkpoints as `training.plan`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainingConfig {
    /// Number of passes over the training set.
    #[serde(rename = "epochs")]
    pub epoch_count: usize,
    /// Number of examples per step.
    pub batch_size: usize,
    /// Seed for the example order and all other random draws.
    pub seed: u64,
    /// The update rule.
    #[serde(rename = "method")]
    pub optimizer: OptimizerKind,
    /// Base learning rate of each parameter group (see [`tch::nn::Path::set_group`]).
    #[serde(rename = "rates")]
    pub learning_rates: Vec<f64>,
    /// Learning rate decay, if any.
    pub decay: Option<LearningRateDecay>,
    /// L2 coefficient: `weight * weight_decay` is added to the gradient.
    pub weight_decay: f64,
    /// Decay of the EMA weights, which are the ones validated and saved; 0 disables averaging.
    #[serde(rename = "ema")]
    pub ema_decay: f64,
}

impl TrainingConfig {
    /// Adam with constant learning rates and no weight decay.
    pub fn with_adam(
        epoch_count: usize,
        batch_size: usize,
        seed: u64,
        learning_rates: Vec<f64>,
        ema_decay: f64,
    ) -> Self {
        let optimizer = OptimizerKind::Adam;
        Self { epoch_count, batch_size, seed, optimizer, learning_rates, decay: None, weight_decay: 0.0, ema_decay }
    }

    /// Returns the learning rate of `group` in the zero-based `epoch`.
    pub fn compute_learning_rate(&self, group: usize, epoch: usize) -> f64 {
        let base_rate = self.learning_rates[group];
        self.decay.map_or(base_rate, |LearningRateDecay { after_epoch, factor, min_rate }| {
            (base_rate * factor.powi((epoch + 1).saturating_sub(after_epoch) as i32)).max(min_rate.min(base_rate))
        })
    }
}

struct ParameterState {
    weight: Tensor,
    group: usize,
    ema_weight: Tensor,
    /// The first moment of the gradient and, for Adam, the second.
    moments: Vec<Tensor>,
}

/// Updates the trainable variables of a model.
pub struct Optimizer {
    config: TrainingConfig,
    parameters: Vec<ParameterState>,
}

impl Optimizer {
    /// Creates an optimizer with zero moments, and EMA weights equal to `variables`.
    pub fn new(variables: &VarStore, config: &TrainingConfig) -> Self {
        let moment_count = if config.optimizer == OptimizerKind::Adam { 2 } else { 1 };
        let variables = variables.variables_.lock().expect("the VarStore mutex is not poisoned");
        let parameters = variables.trainable_variables.iter().map(|variable| ParameterState {
            weight: variable.tensor.shallow_clone(),
            group: variable.group,
            ema_weight: variable.tensor.detach().copy(),
            moments: (0..moment_count).map(|_| variable.tensor.detach().zeros_like()).collect(),
        });
        Self { config: config.clone(), parameters: parameters.collect() }
    }

    /// Backpropagates `loss` and updates the weights. `step` and `epoch` are zero-based.
    pub fn step(&mut self, loss: &Tensor, step: usize, epoch: usize) {
        loss.backward();
        let _no_grad = tch::no_grad_guard();
        let config = &self.config;
        for ParameterState { weight, group, ema_weight, moments } in &mut self.parameters {
            let mut gradient = weight.grad();
            if !gradient.defined() {
                continue;
            }
            if config.weight_decay != 0.0 {
                gradient += &*weight * config.weight_decay;
            }
            let learning_rate = config.compute_learning_rate(*group, epoch);
            // Reuses the gradient's storage for intermediate values, to avoid an allocation.
            match config.optimizer {
                OptimizerKind::Adam => {
                    let [first_correction, second_correction] =
                        [BETA_1, BETA_2].map(|beta| 1.0 - beta.powi(step as i32 + 1));
                    let _ = moments[0].lerp_(&gradient, 1.0 - BETA_1);
                    let _ = moments[1].lerp_(&gradient.square_(), 1.0 - BETA_2);
                    let mut divisor = moments[1].sqrt_out(&gradient);
                    divisor += EPSILON * second_correction.sqrt();
                    divisor *= -first_correction / (learning_rate * second_correction.sqrt());
                    let _ = weight.addcdiv_(&moments[0], &divisor);
                }
                OptimizerKind::Sgd { momentum } => {
                    moments[0] *= momentum;
                    moments[0] += &gradient;
                    *weight -= &moments[0] * learning_rate;
                }
            }
            let _ = gradient.zero_();
            let _ = ema_weight.lerp_(weight, 1.0 - config.ema_decay);
        }
    }

    /// Runs `action` without gradient tracking, with the EMA weights swapped into the variables.
    pub fn with_ema_weights<T>(&mut self, action: impl FnOnce() -> T) -> T {
        let _no_grad = tch::no_grad_guard();
        self.swap_ema_weights();
        let result = action();
        self.swap_ema_weights();
        result
    }

    fn swap_ema_weights(&mut self) {
        for ParameterState { weight, ema_weight, .. } in &mut self.parameters {
            let original = weight.copy();
            weight.copy_(ema_weight);
            ema_weight.copy_(&original);
        }
    }

    /// Returns views of the optimizer's state, to save it or to restore it in place.
    pub fn state_tensors(&self) -> Vec<(String, Tensor)> {
        let tensors =
            self.parameters.iter().flat_map(|parameter| parameter.moments.iter().chain([&parameter.ema_weight]));
        tensors.enumerate().map(|(index, tensor)| (format!("optimiser.{index}"), tensor.shallow_clone())).collect()
    }
}
