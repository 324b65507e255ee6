//! Selects the default video and audio streams, as a player would.

use std::cmp::Reverse;

use ffmpeg_next::format::context::Input;
use ffmpeg_next::format::stream::{Disposition, Stream};
use ffmpeg_next::media::Type;
use ffmpeg_next::{Rational, codec, ffi};

use super::clock::SECOND;
use super::frame::DisplayTransform;

/// The media type of a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StreamKind {
    /// Video, excluding cover art.
    Video,
    /// Audio.
    Audio,
}

/// A copy of the stream properties that decoding needs. It remains valid after its demuxer is closed.
pub struct StreamInfo {
    /// The media type.
    pub kind: StreamKind,
    /// The stream index within its segment.
    pub index: usize,
    /// The codec parameters.
    pub parameters: codec::Parameters,
    /// Pixels per frame according to the header; 0 if unknown.
    pub pixel_count: u64,
    /// The display transform of its frames.
    pub transform: DisplayTransform,
    /// Frame duration at the nominal frame rate, in microseconds.
    pub frame_period: i64,
}

impl StreamInfo {
    /// Copies the properties of `stream`; `None` for cover art, subtitles and data.
    pub fn from_stream(input: &Input, stream: &Stream) -> Option<Self> {
        // SAFETY: the call only reads the context and one of its streams.
        let rate = unsafe {
            ffi::av_guess_frame_rate(input.as_ptr().cast_mut(), stream.as_ptr().cast_mut(), std::ptr::null_mut())
        };
        let rate = Some(f64::from(Rational::from(rate))).filter(|rate| (0.01..500.0).contains(rate)).unwrap_or(25.0);
        Some(Self {
            kind: get_stream_kind(stream)?,
            index: stream.index(),
            parameters: stream.parameters().clone(),
            pixel_count: get_pixel_count(stream),
            transform: DisplayTransform::from_stream(stream),
            frame_period: (SECOND as f64 / rate).round() as i64,
        })
    }
}

fn get_stream_kind(stream: &Stream) -> Option<StreamKind> {
    match stream.parameters().medium() {
        Type::Video if !stream.disposition().contains(Disposition::ATTACHED_PIC) => Some(StreamKind::Video),
        Type::Audio => Some(StreamKind::Audio),
        _ => None,
    }
}

fn get_pixel_count(stream: &Stream) -> u64 {
    // SAFETY: every stream has parameters.
    let parameters = unsafe { &*(*stream.as_ptr()).codecpar };
    u64::from(parameters.width.unsigned_abs()) * u64::from(parameters.height.unsigned_abs())
}

fn is_decodable(stream: &Stream) -> bool {
    // SAFETY: every stream has parameters.
    let rate = unsafe { (*(*stream.as_ptr()).codecpar).sample_rate };
    codec::decoder::find(stream.parameters().id()).is_some() && (get_pixel_count(stream) > 0 || rate > 0)
}

/// Returns the program of a multiplex that contains `stream_index`.
fn find_program(input: &Input, stream_index: usize) -> *mut ffi::AVProgram {
    // SAFETY: the call only reads the context.
    unsafe { ffi::av_find_program_from_stream(input.as_ptr().cast_mut(), std::ptr::null_mut(), stream_index as i32) }
}

/// Returns the indices of the selected video and audio streams.
pub fn select_streams(input: &Input) -> [Option<usize>; 2] {
    let list_streams =
        |requested_kind| input.streams().filter(move |stream| get_stream_kind(stream) == Some(requested_kind));
    let is_default = |stream: &Stream| stream.disposition().contains(Disposition::DEFAULT);
    let video = list_streams(StreamKind::Video).max_by_key(|stream| {
        let is_moving_image =
            stream.frames() != 1 && !matches!(stream.parameters().id(), codec::Id::PNG | codec::Id::BMP);
        (is_decodable(stream), is_moving_image, is_default(stream), get_pixel_count(stream), Reverse(stream.index()))
    });
    let video = video.map(|stream| stream.index());
    let audio = list_streams(StreamKind::Audio).max_by_key(|stream| {
        let is_same_program =
            video.is_none_or(|video| find_program(input, video) == find_program(input, stream.index()));
        let is_main_track = !stream.disposition().intersects(Disposition::COMMENT | Disposition::VISUAL_IMPAIRED);
        (is_decodable(stream), is_same_program, is_default(stream), is_main_track, Reverse(stream.index()))
    });
    [video, audio.map(|stream| stream.index())]
}
