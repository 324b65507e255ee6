//! Video and audio levels and fingerprints, for break detection and airing search.
//!
//! The input is reduced to per-tick values as it arrives, so no pixels or samples are retained.

mod adnet;
mod audio;
mod shots;
mod spectrum;
mod spot;
mod ticks;
mod video;

use anyhow::Result;
pub use shots::{ShotSegment, ShotSegmenter};
pub use spot::fingerprint_spot;

use self::audio::AudioSignalExtractor;
use self::ticks::{count_ticks, list_row_ticks, slice_row};
use self::video::{CropWindow, VideoSignalExtractor};
use super::scan::SamplingSpec;
use super::{ExtractionContext, FrameConsumer, downcast_consumer};
use crate::analysis::breaks::open_adnet_checkpoint;
use crate::job::Job;
use crate::lake::rows::{Fingerprint, STEPS_PER_TICK, Signal, TICKS_PER_S, VideoRows};
use crate::media::RgbImage;

/// Incremented whenever a change to this stage changes its rows.
pub const VERSION: u32 = 1;

/// The stage's state that all videos share.
pub struct SignalStage {
    adnet: Option<adnet::AdNetScorer>,
}

impl SignalStage {
    /// Loads Ad-Net if the job uses it, once per process.
    pub fn load(context: &ExtractionContext) -> Result<Self> {
        let adnet =
            open_adnet_checkpoint(&context.job)?.map(|checkpoint| adnet::AdNetScorer::load(&checkpoint, context));
        Ok(Self { adnet: adnet.transpose()? })
    }

    /// Returns the version, settings and weight hashes that determine the stage's rows.
    pub fn compute_cache_key(job: &Job) -> Result<String> {
        let adnet =
            open_adnet_checkpoint(job)?.map(|checkpoint| format!(", adnet {}", checkpoint.compute_fingerprint()));
        Ok(format!("signals {VERSION}{}", adnet.unwrap_or_default()))
    }

    /// Creates the consumers for one video. The first adds the rows, and the others fill in their columns.
    pub fn create_consumers(&self) -> Vec<Box<dyn FrameConsumer>> {
        let mut consumers: Vec<Box<dyn FrameConsumer>> =
            vec![Box::new(VideoSignalExtractor::new(&[CropWindow::FULL_FRAME])), Box::new(AudioSignalExtractor::new())];
        if let Some(scorer) = &self.adnet {
            consumers.push(Box::new(adnet::AdNetConsumer::new(scorer.clone())));
        }
        consumers
    }
}

impl FrameConsumer for VideoSignalExtractor {
    fn sampling_spec(&self) -> Option<SamplingSpec> {
        Some(video::SAMPLING_SPEC)
    }

    fn push_image(&mut self, image: RgbImage) -> Result<()> {
        self.push(image);
        Ok(())
    }

    fn start_continuation(&mut self) {
        self.retain_leading_images();
    }

    fn append_range(&mut self, next: Box<dyn FrameConsumer>) -> Result<()> {
        self.append_ticks(*downcast_consumer::<Self>(next)?);
        Ok(())
    }

    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        let tick_count = count_ticks(rows.video.duration_s);
        let signals = self.into_signals(tick_count);
        for ticks in list_row_ticks(tick_count) {
            let start_s = ticks.start as f64 / TICKS_PER_S;
            let end_s = if ticks.end == tick_count { rows.video.duration_s } else { ticks.end as f64 / TICKS_PER_S };
            rows.signals.push(Signal {
                start_s,
                end_s,
                highlight: slice_row(&signals.highlight, &ticks),
                brightness: slice_row(&signals.brightness, &ticks),
                saturation: slice_row(&signals.saturation, &ticks),
                motion: slice_row(&signals.motion, &ticks),
                ..Signal::default()
            });
            let picture = slice_row(&signals.hashes[0], &ticks);
            rows.fingerprints.push(Fingerprint { start_s, end_s, picture, ..Fingerprint::default() });
        }
        Ok(())
    }
}

impl FrameConsumer for AudioSignalExtractor {
    fn needs_audio(&self) -> bool {
        true
    }

    fn push_audio(&mut self, samples: &[f32]) -> Result<()> {
        self.push(samples);
        Ok(())
    }

    fn finish(self: Box<Self>, rows: &mut VideoRows) -> Result<()> {
        let tick_count = count_ticks(rows.video.duration_s);
        let signals = self.into_signals(tick_count);
        let count_landmarks_before = |tick: usize| {
            signals.landmarks.partition_point(|landmark| ((landmark >> 32) as usize) < tick * STEPS_PER_TICK)
        };
        for ((row, fingerprint), ticks) in
            rows.signals.iter_mut().zip(&mut rows.fingerprints).zip(list_row_ticks(tick_count))
        {
            row.loudness = slice_row(&signals.loudness, &ticks);
            row.quietest = slice_row(&signals.quietest, &ticks);
            row.bass = slice_row(&signals.bass, &ticks);
            row.treble = slice_row(&signals.treble, &ticks);
            row.tonality = slice_row(&signals.tonality, &ticks);
            fingerprint.sound = slice_row(&signals.hashes, &ticks);
            fingerprint.landmarks =
                signals.landmarks[count_landmarks_before(ticks.start)..count_landmarks_before(ticks.end)].to_vec();
        }
        Ok(())
    }
}
