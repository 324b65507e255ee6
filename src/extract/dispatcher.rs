//! Dispatches the decoded output of one video to the consumers of all stages.

use anyhow::Result;

use super::scan::{DecodeEvent, DecodeRequest, DecodeSummary, DetectedShot, EventSink};
use super::{FrameConsumer, StageTimings};
use crate::job::{Job, Stage};
use crate::lake::rows::{Shot, Video, VideoRows};

/// Routes each [`DecodeEvent`] to the consumers that requested it.
pub struct StageDispatcher<'a> {
    consumers: Vec<(Stage, Box<dyn FrameConsumer>)>,
    /// For each sampling spec of the request, the index of its consumer.
    consumer_indices: Vec<usize>,
    timings: &'a StageTimings,
}

impl<'a> StageDispatcher<'a> {
    /// Each consumer's CPU time is added to its stage in `timings`.
    pub fn new(consumers: Vec<(Stage, Box<dyn FrameConsumer>)>, timings: &'a StageTimings) -> Self {
        let consumer_indices =
            (0..consumers.len()).filter(|&index| consumers[index].1.sampling_spec().is_some()).collect();
        Self { consumers, consumer_indices, timings }
    }

    /// Combines the requirements of all consumers.
    pub fn build_request(&self, job: &Job) -> DecodeRequest {
        DecodeRequest {
            sampling_specs: self.consumers.iter().filter_map(|(_, consumer)| consumer.sampling_spec()).collect(),
            needs_audio: self.consumers.iter().any(|(_, consumer)| consumer.needs_audio()),
            shots: job.shots.clone(),
            limits: job.limits.clone(),
        }
    }

    /// Whether the video may be split into time ranges, which delivers images and audio to different dispatchers.
    pub fn supports_ranges(&self) -> bool {
        self.consumer_indices.iter().all(|index| !self.consumers[*index].1.needs_audio())
    }

    /// Stores the media properties and the rows of all consumers in `rows`.
    pub fn finish(mut self, summary: DecodeSummary, rows: &mut VideoRows) -> Result<()> {
        self.for_each_consumer(|consumer| consumer.flush())?;
        let DecodeSummary { duration_s, width, height, fps, has_audio, shots, corruption, .. } = summary;
        let status = if corruption.is_some() { "partial" } else { "ok" }.into();
        let (error, error_kind, record) =
            (corruption.unwrap_or_default(), String::new(), std::mem::take(&mut rows.video));
        rows.video = Video { status, error, error_kind, duration_s, width, height, fps, has_audio, ..record };
        let to_row =
            |DetectedShot { start_s, end_s, transition }| Shot { start_s, end_s, transition: transition.name().into() };
        rows.shots = shots.into_iter().map(to_row).collect();
        self.consumers
            .into_iter()
            .try_for_each(|(stage, consumer)| self.timings.measure_cpu_time(stage.name(), || consumer.finish(rows)))
    }

    fn for_each_consumer(&mut self, mut callback: impl FnMut(&mut dyn FrameConsumer) -> Result<()>) -> Result<()> {
        self.consumers.iter_mut().try_for_each(|(stage, consumer)| {
            self.timings.measure_cpu_time(stage.name(), || callback(consumer.as_mut()))
        })
    }
}

impl EventSink for StageDispatcher<'_> {
    fn start_continuation(&mut self) {
        self.consumers.iter_mut().for_each(|(_, consumer)| consumer.start_continuation());
    }

    fn push_event(&mut self, event: DecodeEvent) -> Result<()> {
        match event {
            DecodeEvent::ShotStart(start_s) => self.for_each_consumer(|consumer| consumer.start_shot(start_s)),
            DecodeEvent::Audio(samples) => {
                self.for_each_consumer(
                    |consumer| if consumer.needs_audio() { consumer.push_audio(&samples) } else { Ok(()) },
                )
            }
            DecodeEvent::Image(spec_index, image) => {
                let (stage, consumer) = &mut self.consumers[self.consumer_indices[spec_index]];
                self.timings.measure_cpu_time(stage.name(), || consumer.push_image(image))
            }
        }
    }

    fn end_range(&mut self) -> Result<()> {
        self.for_each_consumer(|consumer| consumer.end_range())
    }

    fn append_range(&mut self, next: Self) -> Result<()> {
        for ((stage, consumer), (_, next)) in self.consumers.iter_mut().zip(next.consumers) {
            if consumer.sampling_spec().is_some() {
                self.timings.measure_cpu_time(stage.name(), || consumer.append_range(next))?;
            }
        }
        Ok(())
    }

    fn attach_audio(&mut self, audio: Self) {
        for ((_, consumer), (_, audio_consumer)) in self.consumers.iter_mut().zip(audio.consumers) {
            if consumer.needs_audio() {
                *consumer = audio_consumer;
            }
        }
    }
}
