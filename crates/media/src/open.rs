//! Opens a file so that its name and contents cannot make FFmpeg access anything else.
//!
//! FFmpeg receives a file handle instead of the path, no protocol is allowed, and only self-contained formats are
//! demuxed. A file name is therefore never a pattern or URL, and playlists and external references are not followed.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use ffmpeg_next::format::context::{Input, StreamIo};
use ffmpeg_next::{Dictionary, ffi};

use super::mpegts::ProgramTableScanner;
use super::{MediaError, MediaLimits, ffmpeg_log};

const ALLOWED_DEMUXERS: &str = "\
    aac,ac3,aiff,amr,ape,apng,asf,au,av1,avi,caf,dirac,dnxhd,dts,dv,eac3,flac,flv,gif,gxf,h261,\
    h263,h264,hevc,ivf,live_flv,loas,m4v,matroska,mjpeg,mov,mp3,mpc,mpc8,mpeg,mpegts,mpegvideo,mxf,nsv,nut,nuv,obu,ogg,\
    rm,swf,truehd,tta,ty,vc1,vvc,w64,wav,wtv,wv,yuv4mpegpipe";

/// An open file.
pub struct InputFile {
    /// The file handle.
    pub file: File,
    /// The file size at the time of opening.
    pub byte_count: u64,
    /// A dummy name with the file's extension, which FFmpeg uses to identify raw streams.
    format_hint: CString,
    limits: MediaLimits,
    /// The first I/O error. FFmpeg reports a failed read as end of file.
    read_error: OnceLock<String>,
}

/// A byte range that one FFmpeg demuxer can read: the whole file, unless an MPEG-TS program table changes.
pub struct InputSegment {
    /// The demuxer context.
    pub input: Input,
    /// Byte offset of the segment in the file.
    pub start: u64,
    /// Byte offset of the next segment, once it has been found.
    pub end: Arc<OnceLock<u64>>,
    /// Byte offset in the file at which the scan for the segment's end resumes after a seek.
    pub table_scan_start: Arc<AtomicU64>,
}

impl InputFile {
    /// Opens `path`, which must be a regular file.
    pub fn open(path: &Path, limits: MediaLimits) -> Result<Arc<Self>, MediaError> {
        let to_storage_error = |error: io::Error| MediaError::Storage(format!("cannot be opened: {error}"));
        // Without `O_NONBLOCK`, opening a named pipe would block until it has a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(to_storage_error)?;
        let metadata = file.metadata().map_err(to_storage_error)?;
        if !metadata.is_file() {
            return Err(MediaError::Unreadable("not a regular file".into()));
        }
        if metadata.len() == 0 {
            return Err(MediaError::Unreadable("the file is empty".into()));
        }
        let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        let extension: String = extension.chars().filter(char::is_ascii_alphanumeric).collect();
        let format_hint = CString::new(format!("media.{extension}")).unwrap_or_default();
        ffmpeg_log::start_capture();
        Ok(Arc::new(Self { file, byte_count: metadata.len(), format_hint, limits, read_error: OnceLock::new() }))
    }

    /// Opens the segment at byte offset `start` and probes its streams.
    pub fn open_segment(self: &Arc<Self>, start: u64) -> Result<InputSegment, MediaError> {
        let (end, table_scan_start) = (Arc::default(), Arc::default());
        let cursor = SegmentCursor {
            source: self.clone(),
            start,
            position: start,
            tables: ProgramTableScanner::new(start),
            table_scan_start: Arc::clone(&table_scan_start),
            end: Arc::clone(&end),
        };
        let input = read_header(StreamIo::from_read_seek(cursor)?, &self.format_hint)
            .and_then(|mut input| ffmpeg_log::run_demuxer(|| probe_streams(&mut input, &self.limits)).map(|()| input));
        self.check_read_error()?;
        Ok(InputSegment { input: input?, start, end, table_scan_start })
    }

    /// Returns an error if any read has failed.
    pub fn check_read_error(&self) -> Result<(), MediaError> {
        self.read_error.get().map_or(Ok(()), |error| Err(MediaError::Storage(format!("cannot be read: {error}"))))
    }
}

/// Presents one segment to FFmpeg as a complete file.
struct SegmentCursor {
    source: Arc<InputFile>,
    start: u64,
    position: u64,
    tables: ProgramTableScanner,
    table_scan_start: Arc<AtomicU64>,
    end: Arc<OnceLock<u64>>,
}

impl Read for SegmentCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.tables.skip_to(self.table_scan_start.load(Relaxed));
        self.tables.scan_ahead(&self.source.file, self.position, buffer.len());
        let end = self.tables.segment_end.map_or(u64::MAX, |end| *self.end.get_or_init(|| end));
        let length = end.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let length = self.source.file.read_at(&mut buffer[..length], self.position).inspect_err(|error| {
            // An invalid offset is caused by the file's contents, not by the storage.
            if !matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::InvalidInput) {
                self.source.read_error.get_or_init(|| error.to_string());
            }
        })?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for SegmentCursor {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(offset) => self.start.checked_add(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.source.file.metadata()?.len().checked_add_signed(offset),
        };
        let position = position.filter(|position| (self.start..i64::MAX as u64).contains(position));
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position - self.start)
    }
}

fn read_header(mut io: StreamIo, format_hint: &CStr) -> Result<Input, MediaError> {
    let mut options = Dictionary::new();
    options.set("format_whitelist", ALLOWED_DEMUXERS);
    options.set("protocol_whitelist", "none");
    // SAFETY: FFmpeg frees the context if opening fails; otherwise `Input` owns it, and keeps `io` alive.
    let opened = unsafe {
        let mut context = ffi::avformat_alloc_context();
        assert!(!context.is_null(), "out of memory");
        (*context).pb = io.as_mut_ptr();
        let mut options = options.disown();
        let status = ffi::avformat_open_input(&mut context, format_hint.as_ptr(), ptr::null_mut(), &mut options);
        Dictionary::own(options);
        if status < 0 { Err(ffmpeg_next::Error::from(status)) } else { Ok(Input::wrap_with_custom_io(context, io)) }
    };
    opened.map_err(|error| {
        MediaError::Unreadable(match error {
            ffmpeg_next::Error::Other { errno: libc::EINVAL } => {
                "not a video or audio file (playlists, references and still images are not supported)".into()
            }
            error => format!("not a video or audio file, or its header is missing or corrupt ({error})"),
        })
    })
}

/// Probes the stream parameters. Probing decodes frames, so the frame size limit applies.
fn probe_streams(input: &mut Input, limits: &MediaLimits) -> Result<(), MediaError> {
    let limit = limits.max_padded_pixels().to_string();
    // SAFETY: there is one dictionary for each stream, and each is freed again.
    let status = unsafe {
        let create_options = |_| Dictionary::from_iter([("max_pixels", limit.as_str())]).disown();
        let mut options: Vec<_> = (0..input.nb_streams()).map(create_options).collect();
        let options_pointer = if options.is_empty() { ptr::null_mut() } else { options.as_mut_ptr() };
        let status = ffi::avformat_find_stream_info(input.as_mut_ptr(), options_pointer);
        options.into_iter().for_each(|options| drop(Dictionary::own(options)));
        status
    };
    if status < 0 { Err(ffmpeg_next::Error::from(status).into()) } else { Ok(()) }
}
