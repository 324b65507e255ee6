//! Wraps one FFmpeg decoder. Decoding errors are reported to the caller and do not end the stream.

use std::collections::VecDeque;
use std::rc::Rc;

use ffmpeg_next::codec::{self, threading};
use ffmpeg_next::ffi;
use ffmpeg_next::packet::Ref;

use super::packets::MICROSECONDS;
use super::streams::StreamInfo;
use super::{MediaLimits, hardware};

/// Larger frames are decoded on several threads. Smaller ones decode faster than the stages consume them.
const MAX_PIXELS_PER_THREAD: u64 = 1024 * 576;

/// Upper bound on a decoder's output delay, in frames.
const MAX_PENDING_FRAMES: usize = 64;

/// Selects the decoding optimizations that are allowed.
#[derive(Clone, Copy, PartialEq)]
pub enum DecodeMode {
    /// Frames are downscaled for models, so artifacts that are only visible at full size are acceptable.
    Analysis,
    /// Frames are decoded bit-exactly.
    Playback,
    /// Only audio is needed. Video is decoded only until the first frame, which defines time zero.
    AudioOnly,
}

/// Configures the decoders of one pass.
#[derive(Clone, Copy)]
pub struct DecoderOptions {
    pub mode: DecodeMode,
    /// Disables frame threading, for a time range that is decoded in parallel with others.
    pub is_single_threaded: bool,
    /// The CUDA device that decodes suitable video streams.
    pub gpu_index: Option<usize>,
}

impl From<DecodeMode> for DecoderOptions {
    fn from(mode: DecodeMode) -> Self {
        Self { mode, is_single_threaded: false, gpu_index: None }
    }
}

/// Decodes the packets of one stream.
pub struct StreamDecoder {
    inner: codec::decoder::Opened,
    /// The stream that it decodes.
    pub stream: Rc<StreamInfo>,
    /// Number of frame threads, and thus of packets in flight.
    pub thread_count: usize,
    /// Whether NVDEC has been used for any frame.
    pub used_hardware: bool,
    /// FFmpeg's HEVC decoder outputs invalid frames before the first keyframe, so those packets are skipped.
    awaits_keyframe: bool,
    /// PTS of the packets that have not produced their frame yet; `None` unless each packet is exactly one frame.
    pub pending_pts: Option<VecDeque<i64>>,
}

impl StreamDecoder {
    /// Opens a decoder for `stream`.
    pub fn open(
        stream: &Rc<StreamInfo>,
        limits: &MediaLimits,
        options: DecoderOptions,
    ) -> Result<Self, ffmpeg_next::Error> {
        let codec_id = stream.parameters.id();
        let mut context = codec::Context::from_parameters(stream.parameters.clone())?;
        let gpu_index = options.gpu_index.filter(|_| hardware::is_suitable(stream));
        let has_device = gpu_index.is_some_and(|gpu_index| hardware::attach_device(&mut context, gpu_index));
        let max_threads = if has_device || options.is_single_threaded { 1 } else { 8 };
        let requested_threads = stream.pixel_count.div_ceil(MAX_PIXELS_PER_THREAD).clamp(1, max_threads) as usize;
        // Frame threading costs about 50% more CPU time, and the models or the encoder need the other cores.
        let thread_count =
            requested_threads.min(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
        let mut threading = threading::Config::kind(threading::Type::Frame);
        threading.count = thread_count;
        context.set_threading(threading);
        // SAFETY: the context is not open yet.
        unsafe { (*context.as_mut_ptr()).max_pixels = limits.max_padded_pixels() };
        let mut decoder = context.decoder();
        decoder.set_packet_time_base(MICROSECONDS);
        if options.mode == DecodeMode::Analysis && codec_id == codec::Id::H264 && stream.pixel_count > 1280 * 720 {
            // Saves about 10%. No frame references these, so the error does not propagate.
            decoder.skip_loop_filter(ffmpeg_next::Discard::NonReference);
        }
        let pending_pts = matches!(codec_id, codec::Id::H264 | codec::Id::HEVC).then(VecDeque::new);
        Ok(Self {
            awaits_keyframe: codec_id == codec::Id::HEVC,
            pending_pts,
            inner: decoder.open_as(codec::decoder::find(codec_id))?,
            stream: stream.clone(),
            thread_count,
            used_hardware: false,
        })
    }

    /// Decodes `packet`; `None` drains the decoder. Returns the available frames and whether an error occurred.
    pub fn decode_packet(&mut self, packet: Option<&ffmpeg_next::Packet>) -> (Vec<ffmpeg_next::Frame>, bool) {
        self.awaits_keyframe &= packet.is_some_and(|packet| !packet.is_key());
        if self.awaits_keyframe {
            return (Vec::new(), false);
        }
        let mut error_count = usize::from(match packet {
            Some(packet) => self.inner.send_packet(packet).is_err(),
            None => self.inner.send_eof().is_err(),
        });
        let mut frames = Vec::new();
        // Each thread may return an error before the next frame.
        while error_count < 32 {
            // SAFETY: the frame is only used once the decoder has filled it.
            let mut frame = unsafe { ffmpeg_next::Frame::empty() };
            match self.inner.receive_frame(&mut frame) {
                Ok(()) if hardware::is_on_device(&frame) => match hardware::download_frame(frame) {
                    Ok(frame) => frames.push(frame),
                    Err(_) => error_count += 1,
                },
                Ok(()) => frames.push(frame),
                Err(ffmpeg_next::Error::Eof | ffmpeg_next::Error::Other { errno: libc::EAGAIN }) => break,
                Err(_) => error_count += 1,
            }
        }
        // SAFETY: the context is open.
        self.used_hardware |= unsafe { (*self.inner.as_ptr()).pix_fmt } == ffi::AVPixelFormat::AV_PIX_FMT_CUDA;
        self.update_pending_pts(packet, &frames);
        (frames, error_count > 0)
    }

    fn update_pending_pts(&mut self, packet: Option<&ffmpeg_next::Packet>, frames: &[ffmpeg_next::Frame]) {
        let Some(pending_pts) = &mut self.pending_pts else { return };
        // SAFETY: the packet is alive.
        let displayed_packet =
            packet.filter(|packet| unsafe { (*packet.as_ptr()).flags } & ffi::AV_PKT_FLAG_DISCARD == 0);
        pending_pts.extend(displayed_packet.and_then(|packet| packet.pts()));
        pending_pts.retain(|pts| frames.iter().all(|frame| frame.pts() != Some(*pts)));
    }

    /// Returns the PTS of a frame that the decoder has certainly dropped without an error.
    pub fn pop_dropped_pts(&mut self, is_drained: bool) -> Option<i64> {
        self.pending_pts
            .as_mut()
            .filter(|pending_pts| is_drained || pending_pts.len() > MAX_PENDING_FRAMES)?
            .pop_front()
    }

    /// Stops expecting one frame per packet, because an interlaced frame may be coded as two packets.
    pub fn disable_drop_detection(&mut self) {
        self.pending_pts = None;
    }
}
