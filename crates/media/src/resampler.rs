//! Resamples audio blocks to one format and aligns them to the timeline.
//!
//! Sample `n` is at `n / sample_rate` seconds. Gaps are filled with silence; overlaps and negative times are dropped.

use ffmpeg_next::format::Sample;
use ffmpeg_next::format::sample::Type;
use ffmpeg_next::software::resampling::Context;
use ffmpeg_next::{ChannelLayout, ffi, frame};

use super::MediaError;

/// Containers round timestamps, so a block that deviates by less than this is contiguous with the previous one.
const MAX_JITTER_S: f64 = 0.03;

/// Converts one file's audio to interleaved `f32` samples.
pub struct AudioResampler {
    sample_rate: usize,
    channel_count: usize,
    context: Option<(Context, (Sample, u16, u32))>,
    /// Expected start time of the next block, in seconds.
    expected_start_s: Option<f64>,
    /// Samples per channel output so far, including silence.
    output_count: i64,
    /// Timeline index of the next sample that swresample produces.
    next_index: i64,
}

impl AudioResampler {
    /// Creates a resampler with this output format.
    pub fn new(sample_rate: usize, channel_count: usize) -> Self {
        Self { sample_rate, channel_count, context: None, expected_start_s: None, output_count: 0, next_index: 0 }
    }

    /// Adds a block at `start_s`, or after the previous block if that is `None`. `sink` receives bounded chunks.
    pub fn push_block(
        &mut self,
        start_s: Option<f64>,
        block: &frame::Audio,
        sink: &mut impl FnMut(&[f32]),
    ) -> Result<(), MediaError> {
        let format = (block.format(), block.channels(), block.rate());
        let contiguous_start_s = self
            .expected_start_s
            .filter(|expected_start_s| start_s.is_none_or(|start_s| (start_s - expected_start_s).abs() < MAX_JITTER_S));
        let start_s = contiguous_start_s.or(start_s).unwrap_or(0.0);
        if contiguous_start_s.is_none() || self.context.as_ref().is_none_or(|(_, current)| *current != format) {
            self.finish(sink);
            let declared_layout =
                Some(block.channel_layout()).filter(|layout| layout.bits().count_ones() == u32::from(format.1));
            let input_layout = declared_layout.unwrap_or_else(|| ChannelLayout::default(format.1.into()));
            let output_layout = ChannelLayout::default(self.channel_count as i32);
            let context = Context::get(
                format.0,
                input_layout,
                format.2,
                Sample::F32(Type::Packed),
                output_layout,
                self.sample_rate as u32,
            )?;
            self.context = Some((context, format));
            self.next_index = (start_s * self.sample_rate as f64).round() as i64;
        }
        self.expected_start_s = Some(start_s + block.samples() as f64 / f64::from(block.rate()));
        self.resample_block(Some(block), sink);
        Ok(())
    }

    /// Flushes the samples that swresample has buffered to `sink`.
    pub fn finish(&mut self, sink: &mut impl FnMut(&[f32])) {
        self.resample_block(None, sink);
        self.context = None;
    }

    fn resample_block(&mut self, block: Option<&frame::Audio>, sink: &mut impl FnMut(&[f32])) {
        let Some((context, _)) = &mut self.context else { return };
        let input_count = block.map_or(0, |block| block.samples() as i32);
        // SAFETY: the resampler was created for this block's format, and the output has the capacity that it requires.
        let samples = unsafe {
            let capacity = ffi::swr_get_out_samples(context.as_mut_ptr(), input_count).max(0);
            let mut samples = vec![0f32; capacity as usize * self.channel_count];
            let input = block.map_or(std::ptr::null_mut(), |block| (*block.as_ptr()).extended_data);
            let mut output = samples.as_mut_ptr().cast::<u8>();
            let output_count =
                ffi::swr_convert(context.as_mut_ptr(), &raw mut output, capacity, input.cast(), input_count);
            samples.truncate(output_count.max(0) as usize * self.channel_count);
            samples
        };
        while self.output_count < self.next_index {
            let silence_count = (self.next_index - self.output_count).min(self.sample_rate as i64);
            sink(&vec![0.0; silence_count as usize * self.channel_count]);
            self.output_count += silence_count;
        }
        let overlap = (self.output_count - self.next_index) as usize * self.channel_count;
        sink(samples.get(overlap..).unwrap_or_default());
        self.next_index += (samples.len() / self.channel_count) as i64;
        self.output_count = self.output_count.max(self.next_index);
    }
}
