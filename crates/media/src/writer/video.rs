//! The video stream of an output file: segments encoded by x264, interleaved with stream-copied GOPs.
//!
//! The extradata holds the parameter sets of both under different ids, so players need no reconfiguration midstream.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, Result, ensure};
use ffmpeg_next::format::context::Output;
use ffmpeg_next::{Dictionary, Packet, Rational, codec, color, encoder, ffi, frame, packet, picture};

use super::encoding::{self, EncodingOptions};
use crate::h264::H264Header;
use crate::scaler::PixelLayout;
use crate::{EncodedFrame, OutputFrame, StreamCopySource};

/// The output time base. It represents every broadcast frame duration exactly or nearly so.
const TIME_BASE: Rational = Rational(1, 90_000);
/// x264's maximum frame reordering depth.
const X264_REORDER_DEPTH: usize = 2;

fn to_ticks(time_s: f64) -> i64 {
    (time_s / f64::from(TIME_BASE)).round() as i64
}

/// The encoder settings that all segments share.
struct X264Settings {
    encoding: EncodingOptions,
    layout: PixelLayout,
    fps: f64,
    copy_source: Option<StreamCopySource>,
}

impl X264Settings {
    fn open_encoder(&self) -> Result<encoder::video::Encoder> {
        let mut video = encoding::create_encoder("libx264")?.video()?;
        video.set_width(self.layout.width);
        video.set_height(self.layout.height);
        video.set_format(self.layout.format);
        video.set_aspect_ratio((1, 1));
        video.set_color_range(color::Range::MPEG);
        let is_hd = self.layout.color.matrix == ffi::SWS_CS_ITU709;
        video.set_colorspace(if is_hd { color::Space::BT709 } else { color::Space::SMPTE170M });
        video.set_time_base(TIME_BASE);
        video.set_frame_rate(Some(Rational::from(self.fps)));
        let crf = self.encoding.crf.to_string();
        let mut options = Dictionary::from_iter([("preset", &*self.encoding.preset), ("crf", &crf)]);
        options.set("threads", "auto");
        options.set("forced-idr", "1");
        if let Some(copy_source) = &self.copy_source {
            options.set("x264-params", "sps-id=7");
            // SAFETY: both are alive, and the encoder is not open yet.
            let (encoder_context, source_parameters) =
                unsafe { (&mut *video.as_mut_ptr(), &*copy_source.stream.parameters.as_ptr()) };
            (encoder_context.colorspace, encoder_context.color_range) =
                (source_parameters.color_space, source_parameters.color_range);
            (encoder_context.color_primaries, encoder_context.color_trc) =
                (source_parameters.color_primaries, source_parameters.color_trc);
        }
        Ok(video.open_with(options)?)
    }
}

pub struct VideoOutputStream {
    settings: X264Settings,
    /// The encoder of the current segment.
    encoder: Option<encoder::video::Encoder>,
    header: H264Header,
    stream_index: usize,
    last_tick: i64,
    /// The latest PTS values. Each packet takes the smallest as its DTS, regardless of its encoder.
    pending_pts: BinaryHeap<Reverse<i64>>,
}

impl VideoOutputStream {
    pub fn add_to_output(
        output: &mut Output,
        encoding: &EncodingOptions,
        layout: PixelLayout,
        copy_source: Option<StreamCopySource>,
        fps: f64,
    ) -> Result<Self> {
        let reorder_depth =
            copy_source.as_ref().map_or(0, |copy_source| copy_source.reorder_depth).max(X264_REORDER_DEPTH);
        let settings = X264Settings { encoding: encoding.clone(), layout, fps, copy_source };
        let mut parameters = codec::Parameters::from(&settings.open_encoder()?);
        let header = H264Header::from_parameters(&parameters).context("x264 produced no parameter sets")?;
        let mut parameter_sets = [
            Some(header.to_annex_b()),
            settings.copy_source.as_ref().map(|copy_source| copy_source.header.to_annex_b()),
        ];
        // The container declares the profile and level of the first SPS, so the higher one goes first.
        parameter_sets.sort_by(|left, right| right.cmp(left));
        let parameter_sets = parameter_sets.map(Option::unwrap_or_default).concat();
        // SAFETY: the parameters own their header, which is replaced by one with the padding that FFmpeg needs.
        unsafe {
            let parameters = &mut *parameters.as_mut_ptr();
            let bytes = ffi::av_mallocz(parameter_sets.len() + ffi::AV_INPUT_BUFFER_PADDING_SIZE as usize).cast::<u8>();
            ensure!(!bytes.is_null(), "out of memory");
            bytes.copy_from(parameter_sets.as_ptr(), parameter_sets.len());
            ffi::av_free(std::mem::replace(&mut parameters.extradata, bytes).cast());
            (parameters.extradata_size, parameters.video_delay) = (parameter_sets.len() as i32, reorder_depth as i32);
        }
        let mut stream = output.add_stream(encoder::find(codec::Id::H264))?;
        stream.set_parameters(parameters);
        stream.set_time_base(TIME_BASE);
        stream.set_avg_frame_rate(Rational::from(fps));
        let pending_pts = (1..=reorder_depth).map(|frame_count| Reverse(-to_ticks(frame_count as f64 / fps))).collect();
        Ok(Self { settings, encoder: None, header, stream_index: stream.index(), last_tick: -1, pending_pts })
    }

    pub fn encode_frame(
        &mut self,
        source: &OutputFrame,
        time_s: f64,
        is_keyframe: bool,
        output: &mut Output,
    ) -> Result<()> {
        // The new frame shares the pixel buffer, but not the source's timestamps, picture type or side data.
        let mut frame = frame::Video::empty();
        // SAFETY: both frames are alive, and each side datum is removed by its own type.
        unsafe {
            ensure!(ffi::av_frame_ref(frame.as_mut_ptr(), source.0.as_ptr()) == 0, "out of memory");
            while (*frame.as_ptr()).nb_side_data > 0 {
                ffi::av_frame_remove_side_data(frame.as_mut_ptr(), (**(*frame.as_ptr()).side_data).type_);
            }
            (*frame.as_mut_ptr()).sample_aspect_ratio = Rational(1, 1).into();
        }
        self.last_tick = to_ticks(time_s).max(self.last_tick + 1);
        frame.set_pts(Some(self.last_tick));
        frame.set_kind(if is_keyframe { picture::Type::I } else { picture::Type::None });
        let encoder = self.encoder.take().map_or_else(|| self.settings.open_encoder(), Ok)?;
        let packets = encoding::encode_frame(self.encoder.insert(encoder), Some(&frame))?;
        self.write_encoded(&packets, output)
    }

    pub fn copy_frame(&mut self, frame: &EncodedFrame, output: &mut Output) -> Result<()> {
        self.flush(output)?;
        let copy_source = self.settings.copy_source.as_ref().context("the writer has no stream copy source")?;
        let packet = make_self_contained(&frame.packet, &copy_source.header)?;
        self.write_packet(packet, to_ticks(frame.time_s), output)
    }

    /// Ends the current encoded segment, if any.
    pub fn flush(&mut self, output: &mut Output) -> Result<()> {
        let Some(mut encoder) = self.encoder.take() else { return Ok(()) };
        self.write_encoded(&encoding::encode_frame(&mut encoder, None)?, output)
    }

    fn write_encoded(&mut self, packets: &[Packet], output: &mut Output) -> Result<()> {
        packets.iter().try_for_each(|packet| {
            self.write_packet(
                make_self_contained(packet, &self.header)?,
                packet.pts().context("an encoded packet has no PTS")?,
                output,
            )
        })
    }

    fn write_packet(&mut self, mut packet: Packet, tick: i64, output: &mut Output) -> Result<()> {
        self.pending_pts.push(Reverse(tick));
        packet.set_pts(Some(tick));
        packet.set_dts(self.pending_pts.pop().map(|earliest| earliest.0));
        packet.set_duration(to_ticks(1.0 / self.settings.fps));
        encoding::write_packet(packet, TIME_BASE, self.stream_index, output)
    }
}

/// Copies `packet` without timestamps, adding parameter sets so that it is decodable after packets of either source.
fn make_self_contained(packet: &Packet, header: &H264Header) -> Result<Packet> {
    let units = packet.data().and_then(|bytes| header.parse_packet(bytes)).context("an H.264 packet is malformed")?;
    let mut copy = Packet::copy(&header.build_packet(&units));
    copy.set_flags(if units.is_idr { packet::Flags::KEY } else { packet::Flags::empty() });
    Ok(copy)
}
