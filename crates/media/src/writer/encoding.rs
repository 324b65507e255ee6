//! Encoder settings, and the FFmpeg calls that the video and audio streams share.

use anyhow::{Context, Result};
use ffmpeg_next::format::context::Output;
use ffmpeg_next::{Packet, Rational, codec, encoder};

/// Container and encoder settings of an output file.
#[derive(Clone, Debug)]
pub struct EncodingOptions {
    /// FFmpeg's name for the container.
    pub container: &'static str,
    /// One of x264's presets, which trade time for size.
    pub preset: String,
    /// x264's constant rate factor: lower is better and larger.
    pub crf: u8,
    /// Whether unchanged frames may be stream-copied.
    pub allows_stream_copy: bool,
}

/// Creates an unopened encoder that stores its global header in the extradata.
pub fn create_encoder(name: &str) -> Result<encoder::Encoder> {
    let codec = encoder::find_by_name(name).with_context(|| format!("this FFmpeg has no {name} encoder"))?;
    let mut context = codec::Context::new_with_codec(codec);
    context.set_flags(codec::Flags::GLOBAL_HEADER);
    Ok(context.encoder())
}

/// Encodes `frame`; `None` drains the encoder. Returns the available packets.
pub fn encode_frame(encoder: &mut encoder::Encoder, frame: Option<&ffmpeg_next::Frame>) -> Result<Vec<Packet>> {
    match frame {
        Some(frame) => encoder.send_frame(frame)?,
        None => encoder.send_eof()?,
    }
    let mut packets = Vec::new();
    loop {
        let mut packet = Packet::empty();
        match encoder.receive_packet(&mut packet) {
            Err(ffmpeg_next::Error::Eof | ffmpeg_next::Error::Other { errno: libc::EAGAIN }) => return Ok(packets),
            received => packets.push(received.map(|()| packet)?),
        }
    }
}

/// Writes `packet`, whose timestamps are in `time_base`, to the stream at `stream_index`.
pub fn write_packet(mut packet: Packet, time_base: Rational, stream_index: usize, output: &mut Output) -> Result<()> {
    packet.set_stream(stream_index);
    packet.rescale_ts(
        time_base,
        output.stream(stream_index).context("the output stream index is out of range")?.time_base(),
    );
    Ok(packet.write_interleaved(output)?)
}
