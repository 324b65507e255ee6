//! Standardizes model inputs. The components of unit vectors are too small for the paper's learning rates.

use tch::{Tensor, nn};

/// Per-component sums and sums of squares of fixed-length vectors.
pub struct RunningMoments {
    vector_count: f64,
    sums: Vec<f64>,
    squared_sums: Vec<f64>,
}

impl RunningMoments {
    /// Creates zeroed sums for vectors of length `dimension`.
    pub fn new(dimension: usize) -> Self {
        Self { vector_count: 0.0, sums: vec![0.0; dimension], squared_sums: vec![0.0; dimension] }
    }

    /// Accumulates the vectors concatenated in `values`.
    pub fn add_vectors(&mut self, values: &[f32]) {
        for vector in values.chunks_exact(self.sums.len().max(1)) {
            self.vector_count += 1.0;
            for ((sum, squared_sum), &value) in self.sums.iter_mut().zip(&mut self.squared_sums).zip(vector) {
                *sum += f64::from(value);
                *squared_sum += f64::from(value).powi(2);
            }
        }
    }
}

/// A per-component shift and scale, stored in the checkpoint.
pub struct Standardizer {
    mean: Tensor,
    scale: Tensor,
}

impl Standardizer {
    /// Creates an identity transform with non-trainable variables under `path`.
    pub fn new(path: &nn::Path, dimension: i64) -> Self {
        Self { mean: path.zeros_no_train("mean", &[dimension]), scale: path.ones_no_train("scale", &[dimension]) }
    }

    /// Sets the transform so that the vectors in `moments` get zero mean and unit variance.
    pub fn fit(&mut self, moments: &RunningMoments) {
        let [mean, mean_square] =
            [&moments.sums, &moments.squared_sums].map(|sums| Tensor::from_slice(sums) / moments.vector_count.max(1.0));
        let variance = (mean_square - mean.square()).clamp_min(0.0);
        // Bounds the scale of components that are nearly constant in the training set.
        let variance_floor = variance.mean(None) / 100.0 + 1e-8;
        self.scale.copy_(&(variance + variance_floor).rsqrt());
        self.mean.copy_(&mean);
    }

    /// Shifts and scales the rows of `vectors`.
    pub fn apply(&self, vectors: &Tensor) -> Tensor {
        (vectors - &self.mean) * &self.scale
    }

    /// Multiplies the output by `factor`.
    pub fn scale_output(&mut self, factor: f64) {
        self.scale *= factor;
    }
}
