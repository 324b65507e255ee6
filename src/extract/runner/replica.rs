//! One model on one device.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use tch::Device;

use super::metrics::ModelMetrics;
use super::model::BatchModel;
use crate::models::device::SharedModel;
use crate::models::lazy::FallibleOnceLock;

pub type ModelLoader<M> = Arc<dyn Fn(Device) -> Result<M> + Send + Sync>;

pub struct Replica<M> {
    pub device: Device,
    pub metrics: ModelMetrics,
    load: ModelLoader<M>,
    model: FallibleOnceLock<SharedModel<M>>,
}

impl<M: BatchModel> Replica<M> {
    pub fn new(device: Device, load: ModelLoader<M>) -> Self {
        Self { device, metrics: ModelMetrics::new(M::NAME, device), load, model: FallibleOnceLock::new() }
    }

    /// Returns the model, loading it on first use. A load error is returned to every caller.
    pub fn get_or_load_model(&self) -> Result<&M> {
        let load_model = || {
            let start_time = Instant::now();
            let model = (self.load)(self.device)?;
            if let Device::Cuda(index) = self.device {
                // Other threads read the weights on other streams.
                tch::Cuda::synchronize(index as i64);
            }
            self.metrics.record_load_time(start_time.elapsed());
            Ok(SharedModel::new(model))
        };
        Ok(self.model.get_or_try_init(load_model)?)
    }
}
