//! The AAC audio stream of an output file.

use anyhow::Result;
use ffmpeg_next::format::context::Output;
use ffmpeg_next::format::{Sample, sample};
use ffmpeg_next::{ChannelLayout, Dictionary, encoder, frame};

use super::encoding;

const SAMPLE_FORMAT: Sample = Sample::F32(sample::Type::Planar);

pub struct AudioOutputStream {
    encoder: encoder::audio::Encoder,
    stream_index: usize,
    channel_count: usize,
    /// Interleaved samples that do not yet fill an encoder frame.
    buffered_samples: Vec<f32>,
    next_pts: i64,
}

impl AudioOutputStream {
    pub fn add_to_output(output: &mut Output, sample_rate: usize, channel_count: usize) -> Result<Self> {
        let mut audio = encoding::create_encoder("aac")?.audio()?;
        audio.set_rate(sample_rate as i32);
        audio.set_channel_layout(ChannelLayout::default(channel_count as i32));
        audio.set_format(SAMPLE_FORMAT);
        audio.set_bit_rate(96_000 * channel_count);
        audio.set_time_base((1, sample_rate as i32));
        let encoder = audio.open_with(Dictionary::from_iter([("aac_coder", "fast")]))?;
        let mut stream = output.add_stream_with(&encoder)?;
        stream.set_time_base(encoder.time_base());
        Ok(Self { stream_index: stream.index(), encoder, channel_count, buffered_samples: Vec::new(), next_pts: 0 })
    }

    pub fn add_samples(&mut self, samples: &[f32], output: &mut Output) -> Result<()> {
        // The encoder rejects NaN.
        self.buffered_samples
            .extend(samples.iter().map(|sample| if sample.is_nan() { 0.0 } else { sample.clamp(-2.0, 2.0) }));
        let block_size = self.encoder.frame_size() as usize * self.channel_count;
        while self.buffered_samples.len() >= block_size {
            self.encode_block(block_size, output)?;
        }
        Ok(())
    }

    pub fn finish(mut self, output: &mut Output) -> Result<()> {
        if !self.buffered_samples.is_empty() {
            self.encode_block(self.buffered_samples.len(), output)?;
        }
        self.encode_frame(None, output)
    }

    fn encode_block(&mut self, sample_count: usize, output: &mut Output) -> Result<()> {
        let samples_per_channel = sample_count / self.channel_count;
        let mut block =
            frame::Audio::new(SAMPLE_FORMAT, samples_per_channel, ChannelLayout::default(self.channel_count as i32));
        for channel in 0..self.channel_count {
            let channel_samples = self.buffered_samples.iter().skip(channel).step_by(self.channel_count);
            block
                .plane_mut(channel)
                .iter_mut()
                .zip(channel_samples)
                .for_each(|(target, source): (&mut f32, _)| *target = *source);
        }
        self.buffered_samples.drain(..sample_count);
        block.set_pts(Some(self.next_pts));
        self.next_pts += samples_per_channel as i64;
        self.encode_frame(Some(&block), output)
    }

    fn encode_frame(&mut self, block: Option<&ffmpeg_next::Frame>, output: &mut Output) -> Result<()> {
        let packets = encoding::encode_frame(&mut self.encoder, block)?;
        packets
            .into_iter()
            .try_for_each(|packet| encoding::write_packet(packet, self.encoder.time_base(), self.stream_index, output))
    }
}
