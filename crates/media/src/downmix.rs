//! Downmixes any channel layout to mono while preserving dialogue.
//!
//! The center channel has full weight. Left and right are averaged unless they are out of phase, in which case only
//! the louder one is used.

use ffmpeg_next::format::Sample;
use ffmpeg_next::format::sample::Type;
use ffmpeg_next::{ChannelLayout, frame};

/// Bits of FFmpeg's channel masks.
const FRONT_PAIR_MASK: u64 = 0b11;
const CENTER_MASK: u64 = 0b100;
const LFE_MASK: u64 = 0b1000;
/// Time constant of the left/right correlation, in seconds.
const CORRELATION_WINDOW_S: f32 = 0.5;

/// The downmix state of one file.
#[derive(Default)]
pub struct Downmixer {
    /// Decaying sums of left squared, right squared, and left times right.
    stereo_moments: [f32; 3],
    /// The weights of left and right at the end of the previous block.
    weights: Option<[f32; 2]>,
}

impl Downmixer {
    /// Returns `audio` as one `f32` channel at the same sample rate.
    pub fn mix_to_mono(&mut self, audio: &frame::Audio) -> frame::Audio {
        let mut output = frame::Audio::new(Sample::F32(Type::Planar), audio.samples(), ChannelLayout::MONO);
        output.set_rate(audio.rate());
        let mix = output.plane_mut::<f32>(0);
        mix.fill(0.0);
        let channel_count = usize::from(audio.channels());
        let declared_mask =
            Some(audio.channel_layout().bits()).filter(|mask| mask.count_ones() as usize == channel_count);
        let mask = declared_mask.unwrap_or(if channel_count == 6 { 0b11_1111 } else { FRONT_PAIR_MASK });
        let has_stereo_pair = channel_count == 2 || (channel_count > 2 && mask & FRONT_PAIR_MASK == FRONT_PAIR_MASK);
        if has_stereo_pair {
            self.mix_pair(&read_channel(audio, 0), &read_channel(audio, 1), audio.rate(), mix);
        }
        let mut bits =
            (0..64).map(|bit| mask & (1 << bit)).filter(|bit| *bit != 0).skip(if has_stereo_pair { 2 } else { 0 });
        for index in if has_stereo_pair { 2 } else { 0 }..channel_count {
            let weight = match bits.next() {
                _ if !has_stereo_pair => 1.0 / channel_count as f32,
                Some(CENTER_MASK) => 1.0,
                Some(LFE_MASK) => continue,
                _ => 0.25,
            };
            mix.iter_mut().zip(read_channel(audio, index)).for_each(|(mix, sample)| *mix += weight * sample);
        }
        mix.iter_mut().for_each(|sample| *sample = sample.clamp(-1.0, 1.0));
        output
    }

    fn mix_pair(&mut self, left: &[f32], right: &[f32], sample_rate: u32, mix: &mut [f32]) {
        let decay = (-(mix.len() as f32) / (CORRELATION_WINDOW_S * sample_rate as f32)).exp();
        // Every fourth sample is enough for this estimate.
        let products = left.iter().zip(right).step_by(4).map(|(l, r)| [l * l, r * r, l * r]);
        self.stereo_moments = products
            .fold(self.stereo_moments.map(|x| x * decay), |sum, x| [0, 1, 2].map(|offset| sum[offset] + x[offset]));
        let [left_energy, right_energy, product] = self.stereo_moments;
        let target = match self.weights {
            _ if product >= -0.15 * (left_energy + right_energy) => [0.5, 0.5],
            Some([0.0, _]) if left_energy < 2.0 * right_energy => [0.0, 1.0],
            _ if right_energy > 2.0 * left_energy => [0.0, 1.0],
            _ => [1.0, 0.0],
        };
        // The weights are interpolated across the block, because a step would cause a click.
        let start = self.weights.replace(target).unwrap_or(target);
        let slope = [0, 1].map(|side| (target[side] - start[side]) / mix.len() as f32);
        for (offset, ((mix, left), right)) in (0i32..).zip(mix.iter_mut().zip(left).zip(right)) {
            *mix = (start[0] + slope[0] * offset as f32) * left + (start[1] + slope[1] * offset as f32) * right;
        }
    }
}

/// Returns channel `index` as finite `f32` samples with full scale at 1.
fn read_channel(audio: &frame::Audio, index: usize) -> Vec<f32> {
    fn convert_samples<const N: usize>(
        audio: &frame::Audio,
        index: usize,
        to_float: impl Fn([u8; N]) -> f32,
    ) -> Vec<f32> {
        if audio.is_planar() {
            return audio.data(index).as_chunks().0[..audio.samples()].iter().map(|bytes| to_float(*bytes)).collect();
        }
        let sample_frames = audio.data(0).as_chunks().0.chunks_exact(audio.channels().into()).take(audio.samples());
        sample_frames.map(|sample_frame| to_float(sample_frame[index])).collect()
    }
    let zero_if_not_finite = |sample: f32| if sample.abs() < 1e6 { sample } else { 0.0 };
    match audio.format() {
        Sample::U8(_) => convert_samples(audio, index, |[byte]| f32::from(byte) / 128.0 - 1.0),
        Sample::I16(_) => convert_samples(audio, index, |bytes| f32::from(i16::from_ne_bytes(bytes)) / 32768.0),
        Sample::I32(_) => convert_samples(audio, index, |bytes| i32::from_ne_bytes(bytes) as f32 / i32::MAX as f32),
        Sample::I64(_) => convert_samples(audio, index, |bytes| i64::from_ne_bytes(bytes) as f32 / i64::MAX as f32),
        Sample::F32(_) => convert_samples(audio, index, |bytes| zero_if_not_finite(f32::from_ne_bytes(bytes))),
        Sample::F64(_) => convert_samples(audio, index, |bytes| zero_if_not_finite(f64::from_ne_bytes(bytes) as f32)),
        Sample::None => Vec::new(),
    }
}
