//! Hardware decoding with NVDEC, through FFmpeg's CUDA hwaccel.
//!
//! Frames are downloaded in the planar format that the software decoder produces, so later code does not distinguish
//! them. If NVDEC does not support a stream's profile or size, FFmpeg itself falls back to its software decoder.

use std::ffi::CString;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use ffmpeg_next::format::Pixel;
use ffmpeg_next::{Error, codec, ffi, frame};

use super::streams::StreamInfo;

/// Up to this frame size, CPU decoding is fast enough that a CUDA context and the downloads cost more than they save.
const MAX_CPU_ONLY_PIXELS: u64 = 1280 * 720;

/// The CUDA device of this process. Creating it takes up to a second, so it is never released.
static DEVICE: OnceLock<Result<AtomicPtr<ffi::AVBufferRef>, Error>> = OnceLock::new();

/// Returns the error of creating this process's CUDA device, if that was attempted and failed.
pub fn get_device_error() -> Option<Error> {
    DEVICE.get()?.as_ref().err().copied()
}

/// Whether `stream` is large enough for NVDEC, and is 4:2:0 in a codec that it implements.
pub fn is_suitable(stream: &StreamInfo) -> bool {
    // SAFETY: the parameters are alive.
    let format = unsafe { (*stream.parameters.as_ptr()).format };
    let formats = [Pixel::YUV420P, Pixel::YUVJ420P, Pixel::YUV420P10LE];
    stream.pixel_count > MAX_CPU_ONLY_PIXELS
        && matches!(stream.parameters.id(), codec::Id::H264 | codec::Id::HEVC | codec::Id::MPEG2VIDEO | codec::Id::VP9)
        && formats.into_iter().any(|candidate| ffi::AVPixelFormat::from(candidate) as i32 == format)
}

/// Enables NVDEC on the unopened `context`, and returns whether a device is available. All calls in a process must
/// pass the same `gpu_index`, which is a CUDA device ordinal.
pub fn attach_device(context: &mut codec::Context, gpu_index: usize) -> bool {
    let Ok(device) = DEVICE.get_or_init(|| create_device(gpu_index)) else { return false };
    // SAFETY: the device is never freed, and the context owns the new reference. With a device attached, the default
    // `get_format` callback selects the CUDA pixel format.
    unsafe { (*context.as_mut_ptr()).hw_device_ctx = ffi::av_buffer_ref(device.load(Relaxed)) };
    true
}

/// FFmpeg creates the context with `CU_CTX_SCHED_BLOCKING_SYNC`, so waiting for the GPU does not spin.
fn create_device(gpu_index: usize) -> Result<AtomicPtr<ffi::AVBufferRef>, Error> {
    let (name, mut device) = (CString::new(gpu_index.to_string()).unwrap_or_default(), ptr::null_mut());
    let device_type = ffi::AVHWDeviceType::AV_HWDEVICE_TYPE_CUDA;
    // SAFETY: `name` is a C string, and the options may be null.
    check_status(unsafe { ffi::av_hwdevice_ctx_create(&mut device, device_type, name.as_ptr(), ptr::null_mut(), 0) })?;
    Ok(AtomicPtr::new(device))
}

fn check_status(status: i32) -> Result<(), Error> {
    if status < 0 { Err(Error::from(status)) } else { Ok(()) }
}

/// Whether the pixels of `frame` are in GPU memory.
pub fn is_on_device(frame: &ffmpeg_next::Frame) -> bool {
    // SAFETY: the frame is alive.
    !unsafe { (*frame.as_ptr()).hw_frames_ctx }.is_null()
}

/// Copies `frame` from the GPU. Dropping `frame` returns its surface to NVDEC, which has only a few.
pub fn download_frame(frame: ffmpeg_next::Frame) -> Result<ffmpeg_next::Frame, Error> {
    let frame = frame::Video::from(frame);
    // SAFETY: the frame is alive, and its `hw_frames_ctx` is null or refers to an `AVHWFramesContext`.
    let frames_context = unsafe {
        &*(*frame.as_ptr()).hw_frames_ctx.as_ref().ok_or(Error::InvalidData)?.data.cast::<ffi::AVHWFramesContext>()
    };
    // SAFETY: `target` has the surface's format and size. The call returns when the copy is complete.
    let mut planar = copy_to_planar(&frame, frames_context.sw_format.into(), |target| unsafe {
        ffi::av_hwframe_transfer_data(target.as_mut_ptr(), frame.as_ptr(), 0)
    })?;
    // SAFETY: the empty frame is only dropped.
    Ok(std::mem::replace(&mut *planar, unsafe { ffmpeg_next::Frame::empty() }))
}

/// Converts `source`, whose pixels are in the semi-planar `format`, to planar YUV. `transfer` copies those pixels into
/// a frame of that format, and returns an FFmpeg status.
fn copy_to_planar(
    source: &frame::Video,
    format: Pixel,
    transfer: impl FnOnce(&mut frame::Video) -> i32,
) -> Result<frame::Video, Error> {
    let planar_format = match format {
        Pixel::NV12 => Pixel::YUV420P,
        Pixel::P010LE => Pixel::YUV420P10LE,
        _ => return Err(Error::PatchWelcome),
    };
    let mut planar = frame::Video::new(planar_format, source.width(), source.height());
    let chroma_stride = 2 * planar.stride(1);
    let mut chroma = vec![0u16; chroma_stride / 2 * planar.plane_height(1) as usize];
    // The transfer target shares its luma plane with `planar`, which saves a second copy of two thirds of the pixels.
    let mut target = frame::Video::empty();
    // SAFETY: all frames are alive. `chroma` has the given stride for every chroma row, and outlives `target`, which
    // frees only the buffers that it references.
    unsafe {
        check_status(ffi::av_frame_ref(target.as_mut_ptr(), planar.as_ptr()))?;
        check_status(ffi::av_frame_copy_props(planar.as_mut_ptr(), source.as_ptr()))?;
        let target = &mut *target.as_mut_ptr();
        (target.data[1], target.linesize[1]) = (chroma.as_mut_ptr().cast(), chroma_stride as i32);
        (target.data[2], target.linesize[2]) = (ptr::null_mut(), 0);
    }
    target.set_format(format);
    check_status(transfer(&mut target))?;
    drop(target);
    if format == Pixel::NV12 {
        deinterleave_chroma::<u8>(bytemuck::cast_slice(&chroma), &mut planar, |sample| sample);
    } else {
        // P010 stores its 10 bits in the high bits of each sample.
        bytemuck::cast_slice_mut::<_, u16>(planar.data_mut(0)).iter_mut().for_each(|sample| *sample >>= 6);
        deinterleave_chroma::<u16>(&chroma, &mut planar, |sample| sample >> 6);
    }
    Ok(planar)
}

/// Fills the U and V planes of `planar` from `chroma`, whose stride is twice theirs.
fn deinterleave_chroma<T: bytemuck::Pod>(chroma: &[T], planar: &mut frame::Video, convert: impl Fn(T) -> T) {
    let pairs = chroma.as_chunks::<2>().0;
    let u_plane: &mut [T] = bytemuck::cast_slice_mut(planar.data_mut(1));
    u_plane.iter_mut().zip(pairs).for_each(|(sample, [u, _])| *sample = convert(*u));
    let v_plane: &mut [T] = bytemuck::cast_slice_mut(planar.data_mut(2));
    v_plane.iter_mut().zip(pairs).for_each(|(sample, [_, v])| *sample = convert(*v));
}

#[cfg(test)]
mod tests {
    use ffmpeg_next::color::TransferCharacteristic;
    use ffmpeg_next::software::scaling::{Context, Flags};

    use super::*;

    /// Returns the visible bytes of each plane.
    fn read_planes(frame: &frame::Video, sample_size: usize) -> [Vec<u8>; 3] {
        [0, 1, 2].map(|plane| {
            let rows = frame.data(plane).chunks(frame.stride(plane));
            rows.flat_map(|row| &row[..frame.plane_width(plane) as usize * sample_size]).copied().collect()
        })
    }

    #[test]
    fn semi_planar_frames_convert_to_the_software_decoder_format() {
        let (width, height) = (70, 38);
        for (planar_format, format, sample_size) in
            [(Pixel::YUV420P, Pixel::NV12, 1), (Pixel::YUV420P10LE, Pixel::P010LE, 2)]
        {
            let mut expected = frame::Video::new(planar_format, width, height);
            for plane in 0..3 {
                for (index, sample) in expected.data_mut(plane).chunks_mut(sample_size).enumerate() {
                    sample.copy_from_slice(&((index * 37 + plane * 101) % 1021).to_le_bytes()[..sample_size]);
                }
            }
            let mut scaler = Context::get(planar_format, width, height, format, width, height, Flags::POINT).unwrap();
            let mut source = frame::Video::empty();
            scaler.run(&expected, &mut source).unwrap();
            source.set_pts(Some(40_000));
            source.set_color_transfer_characteristic(TransferCharacteristic::SMPTE2084);

            // SAFETY: both frames are alive, and have the same format and size.
            let transfer =
                |target: &mut frame::Video| unsafe { ffi::av_frame_copy(target.as_mut_ptr(), source.as_ptr()) };
            let actual = copy_to_planar(&source, format, transfer).unwrap();
            assert_eq!((actual.format(), actual.pts()), (planar_format, Some(40_000)));
            assert_eq!(actual.color_transfer_characteristic(), TransferCharacteristic::SMPTE2084);
            assert_eq!(read_planes(&actual, sample_size), read_planes(&expected, sample_size), "{format:?}");
        }
    }
}
