//! Captures FFmpeg's log, where some decoders and demuxers report corruption that they return no error for.
//!
//! The log is never printed. The counters are global, so a process decodes one file at a time.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ffmpeg_next::ffi;

/// Counts one category of log message. Valid files log errors too, so only patterns that imply data loss are listed.
pub struct MessageCounter {
    patterns: &'static [&'static str],
    count: AtomicU32,
}

/// Video decoding errors.
pub static VIDEO_ERRORS: MessageCounter = MessageCounter::new(&[
    "concealing ",
    "error while decoding MB",
    "Could not find ref with POC",
    "Error parsing NAL unit",
    "Invalid NAL unit size",
    "is outside the valid range",
    "CABAC_MAX_BIN",
    "hardware accelerator failed to decode picture",
]);

/// The container is truncated or corrupt.
pub static CONTAINER_ERRORS: MessageCounter = MessageCounter::new(&[
    "File ended prematurely",
    ": partial file",
    "invalid as first byte of an EBML number",
    "exceeds containing master element",
    "CRC mismatch!",
]);

/// A frame was rejected because it exceeds `max_pixels`.
pub static FRAME_SIZE_ERRORS: MessageCounter = MessageCounter::new(&["exceeds specified max pixel count"]);

impl MessageCounter {
    const fn new(patterns: &'static [&'static str]) -> Self {
        Self { patterns, count: AtomicU32::new(0) }
    }

    /// Returns whether a message matched since the previous call, and resets the counter.
    pub fn take_flag(&self) -> bool {
        self.count.swap(0, Relaxed) > 0
    }
}

const ALL_COUNTERS: [&MessageCounter; 3] = [&CONTAINER_ERRORS, &FRAME_SIZE_ERRORS, &VIDEO_ERRORS];

thread_local!(static IS_DEMUXING: Cell<bool> = const { Cell::new(false) });

/// Runs `read` without counting video errors: the demuxer's parsers log them early, and the decoder repeats them.
pub fn run_demuxer<T>(read: impl FnOnce() -> T) -> T {
    IS_DEMUXING.set(true);
    let result = read();
    IS_DEMUXING.set(false);
    result
}

/// Installs the log callback and resets all counters.
pub fn start_capture() {
    static INSTALL_ONCE: Once = Once::new();
    INSTALL_ONCE.call_once(|| {
        ffmpeg_next::util::error::register_all();
        type LogCallback = unsafe extern "C" fn(*mut c_void, c_int, *const c_char, *mut c_void);
        // SAFETY: the types differ only in the last argument, a `va_list` whose Rust type depends on the architecture.
        // It is passed as a pointer on all supported targets, and is never read.
        #[allow(clippy::missing_transmute_annotations)]
        unsafe {
            ffi::av_log_set_callback(Some(std::mem::transmute(handle_message as LogCallback)));
        }
    });
    for counter in ALL_COUNTERS {
        counter.take_flag();
    }
}

unsafe extern "C" fn handle_message(
    _source: *mut c_void,
    level: c_int,
    format: *const c_char,
    _arguments: *mut c_void,
) {
    if level > ffi::AV_LOG_INFO || format.is_null() {
        return;
    }
    // SAFETY: FFmpeg passes a printf format, which is a C string.
    let format = unsafe { CStr::from_ptr(format) }.to_string_lossy();
    let active_counters = if IS_DEMUXING.get() { &ALL_COUNTERS[..2] } else { &ALL_COUNTERS[..] };
    for counter in
        active_counters.iter().filter(|counter| counter.patterns.iter().any(|pattern| format.contains(pattern)))
    {
        counter.count.fetch_add(1, Relaxed);
    }
}
