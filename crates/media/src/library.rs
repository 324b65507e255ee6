//! Capabilities of the loaded FFmpeg libraries.

use std::ffi::CStr;

use ffmpeg_next::codec::{Id, decoder, encoder};
use ffmpeg_next::ffi;

/// Returns FFmpeg's version string.
pub fn get_version() -> String {
    // SAFETY: the string is static.
    unsafe { CStr::from_ptr(ffi::av_version_info()) }.to_string_lossy().into_owned()
}

/// Lists the common codecs that have no decoder. Some distributions omit patented ones.
pub fn list_missing_decoders() -> Vec<&'static str> {
    let common_codecs = [Id::H264, Id::HEVC, Id::MPEG2VIDEO, Id::VP9, Id::AV1, Id::AAC, Id::AC3, Id::MP3, Id::OPUS];
    common_codecs.into_iter().filter(|id| decoder::find(*id).is_none()).map(|id| id.name()).collect()
}

/// Whether the encoders that [`VideoWriter`](super::VideoWriter) needs are available.
pub fn has_encoders() -> bool {
    ["libx264", "aac"].iter().all(|name| encoder::find_by_name(name).is_some())
}
