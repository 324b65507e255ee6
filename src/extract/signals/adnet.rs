//! Runs Ad-Net on each shot during decoding, and stores its scores in `signals` for the breaks stage.

use std::sync::Arc;

use anyhow::Result;
use tch::nn::VarStore;
use tch::{Device, Kind};

use super::shots::{ShotSegment, ShotSegmenter};
use super::ticks::{TICKS_PER_ROW, count_ticks};
use crate::extract::scan::SamplingSpec;
use crate::extract::{ComputePool, ExtractionContext, FrameConsumer, PendingResult};
use crate::lake::rows::VideoRows;
use crate::media::RgbImage;
use crate::models::adnet::AdNet;
use crate::models::device::SharedModel;
use crate::models::structuring::checkpoint::Checkpoint;
use crate::models::structuring::replicas::DeviceReplicas;

/// Shots per task. It is constant because floating-point results depend on the batch size.
const BATCH_SIZE: usize = 16;

/// The model's replicas and the pool that runs them.
#[derive(Clone)]
pub struct AdNetScorer {
    checkpoint: Arc<Checkpoint>,
    replicas: Arc<DeviceReplicas<SharedModel<AdNet>>>,
    pool: Arc<ComputePool>,
}

fn load_replica(checkpoint: &Checkpoint, device: Device) -> Result<SharedModel<AdNet>> {
    let variables = VarStore::new(device);
    let model = AdNet::new(&variables.root(), &checkpoint.parse_model_config()?);
    checkpoint.load_into(&variables)?;
    Ok(SharedModel::new(model))
}

impl AdNetScorer {
    pub fn load(checkpoint: &Checkpoint, context: &ExtractionContext) -> Result<Self> {
        let replicas = Arc::new(DeviceReplicas::new(context.devices.as_slice()));
        // Load the first replica now, so that a corrupt checkpoint is reported before decoding starts.
        replicas.with_replica(|device| load_replica(checkpoint, device), |_| Ok(()))?;
        Ok(Self { checkpoint: Arc::new(checkpoint.clone()), replicas, pool: context.pool.clone() })
    }

    /// Computes each shot's end time, advert logit and category.
    fn score_shots(&self, shots: Vec<ShotSegment>) -> PendingResult<Vec<(f64, f32, i64)>> {
        let (checkpoint, replicas) = (self.checkpoint.clone(), self.replicas.clone());
        self.pool.spawn("adnet", move || {
            let inputs: Vec<_> = shots.iter().map(|shot| &shot.input).collect();
            let outputs = replicas.with_replica(
                |device| load_replica(&checkpoint, device),
                |model| Ok(tch::no_grad(|| model.forward(&inputs, false))),
            )?;
            let logits = outputs.detection.to(Device::Cpu).to_kind(Kind::Float);
            let advert_logit = Vec::<f32>::try_from(logits.select(1, 1) - logits.select(1, 0))?;
            let categories =
                outputs.category.map(|logits| Vec::<i64>::try_from(logits.argmax(1, false).to(Device::Cpu)));
            let categories = categories.transpose()?.unwrap_or_else(|| vec![0; shots.len()]);
            Ok(shots
                .iter()
                .zip(advert_logit)
                .zip(categories)
                .map(|((shot, advert_logit), category)| (shot.end_s, advert_logit, category))
                .collect())
        })
    }
}

/// Ad-Net's state for one video.
pub struct AdNetConsumer {
    scorer: AdNetScorer,
    segmenter: ShotSegmenter,
    batch: Vec<ShotSegment>,
    pending: Vec<PendingResult<Vec<(f64, f32, i64)>>>,
}

impl AdNetConsumer {
    pub fn new(scorer: AdNetScorer) -> Self {
        Self { scorer, segmenter: ShotSegmenter::default(), batch: Vec::new(), pending: Vec::new() }
    }

    /// Submits the complete shots in full batches.
    fn submit_complete_shots(&mut self, at_end: bool) {
        while let Some(shot) = self.segmenter.pop_segment(at_end) {
            self.batch.push(shot);
            if self.batch.len() == BATCH_SIZE {
                self.pending.push(self.scorer.score_shots(std::mem::take(&mut self.batch)));
            }
        }
    }
}

impl FrameConsumer for AdNetConsumer {
    fn sampling_spec(&self) -> Option<SamplingSpec> {
        Some(ShotSegmenter::SAMPLING_SPEC)
    }

    fn needs_audio(&self) -> bool {
        true
    }

    fn start_shot(&mut self, start_s: f64) -> Result<()> {
        self.segmenter.end_segment(start_s);
        Ok(())
    }

    fn push_image(&mut self, image: RgbImage) -> Result<()> {
        self.segmenter.push_image(image);
        self.submit_complete_shots(false);
        Ok(())
    }

    fn push_audio(&mut self, samples: &[f32]) -> Result<()> {
        self.segmenter.push_audio(samples);
        Ok(())
    }

    /// Fills the Ad-Net columns of the rows that the stage's first consumer has added.
    fn finish(mut self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        self.segmenter.end_segment(rows.video.duration_s);
        self.submit_complete_shots(true);
        let Self { scorer, batch, mut pending, .. } = *self;
        pending.extend((!batch.is_empty()).then(|| scorer.score_shots(batch)));
        let mut ticks = Vec::new();
        for batch in pending {
            for (end_s, advert_logit, category) in batch.wait()? {
                ticks.resize(count_ticks(end_s), ((100.0 * advert_logit).round() as i32, category as i32));
            }
        }
        for (row, ticks) in rows.signals.iter_mut().zip(ticks.chunks(TICKS_PER_ROW)) {
            (row.adnet_odds, row.adnet_category) = ticks.iter().copied().unzip();
        }
        Ok(())
    }
}
