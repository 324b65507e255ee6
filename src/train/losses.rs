//! Binary classification losses, computed from logits.

use serde::{Deserialize, Serialize};
use tch::{Reduction, Tensor};

/// The focusing parameter of focal loss, as recommended by Lin et al.
const FOCAL_GAMMA: i64 = 2;

/// A loss for binary targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    /// Binary cross-entropy.
    #[default]
    Bce,
    /// Focal loss with a gamma of 2.
    Focal,
}

impl Loss {
    /// Computes the loss of each element.
    pub fn compute_elementwise(self, logits: &Tensor, targets: &Tensor) -> Tensor {
        let cross_entropy = logits.binary_cross_entropy_with_logits::<Tensor>(targets, None, None, Reduction::None);
        match self {
            Self::Bce => cross_entropy,
            Self::Focal => (logits.sigmoid() - targets).pow_tensor_scalar(FOCAL_GAMMA) * cross_entropy,
        }
    }

    /// Computes the loss summed over classes and averaged over the batch.
    pub fn compute_batch_mean(self, logits: &Tensor, targets: &Tensor) -> Tensor {
        self.compute_elementwise(logits, targets).sum(None) / logits.size()[0] as f64
    }
}
