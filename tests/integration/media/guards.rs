//! An input cannot reference other resources, is rejected if it exceeds a limit, and can only crash its own decoder.

use std::io::ErrorKind;
use std::net::TcpListener;

use tempfile::TempDir;

use super::*;

#[test]
fn playlists_and_references_open_no_other_file_or_url() {
    let (directory, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    std::fs::copy(INPUT_DIRECTORY.join("awkward/timestamp_wrap.ts"), directory.path().join("private.ts")).unwrap();
    let address = format!("http://{}/private.ts", listener.local_addr().unwrap());
    let format_playlist =
        |target: &str| format!("#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{target}\n#EXT-X-ENDLIST\n");
    for (name, text) in [
        ("local.mp4", format_playlist("private.ts")),
        ("local.m3u8", format_playlist("private.ts")),
        ("remote.m3u8", format_playlist(&address)),
        ("concat.avi", "ffconcat version 1.0\nfile private.ts\n".into()),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
        let result = decode_with_pool(&DECODER_POOL, &directory.path().join(name), &default_request());
        assert!(matches!(result, Err(Failure::Unreadable(_))), "{name}: {result:?}");
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn file_over_a_limit_is_rejected_before_decoding() {
    let duration_limit = LimitSettings { max_duration_s: 3.0, ..LimitSettings::default() };
    let size_limit = LimitSettings { max_frame_pixels: 1000, ..LimitSettings::default() };
    for (name, limits, cause) in [
        ("plain.mp4", &duration_limit, "duration exceeds 3 s (limits.max_duration_s)"),
        ("timestamp_wrap.ts", &duration_limit, "duration exceeds 3 s (limits.max_duration_s)"),
        ("plain.mp4", &size_limit, "frame size exceeds 1000 pixels (limits.max_frame_pixels)"),
        ("no_timestamps.h264", &size_limit, "frame size exceeds 1000 pixels (limits.max_frame_pixels)"),
    ] {
        let (file, request) =
            (INPUT_DIRECTORY.join("awkward").join(name), DecodeRequest { limits: limits.clone(), ..default_request() });
        let result =
            DECODER_POOL.decode_file(&file, &request, &AtomicBool::new(false), &mut |_| panic!("{name} was decoded"));
        assert!(matches!(&result, Err(Failure::OverLimit(message)) if message == cause), "{name}: {result:?}");
    }
    // This file's timestamps jump forward by 80 minutes, which must not count toward its duration.
    let request = DecodeRequest {
        limits: LimitSettings { max_duration_s: 5.0, ..LimitSettings::default() },
        ..default_request()
    };
    decode_with_pool(&DECODER_POOL, &INPUT_DIRECTORY.join("ok/leap_forward.ts"), &request).unwrap();
}

#[test]
fn decoder_crash_or_stall_fails_only_one_attempt() {
    let directory = TempDir::new().unwrap();
    let file = INPUT_DIRECTORY.join("awkward/plain.mp4");
    let setup = "mkdir crashed 2>/dev/null && kill -KILL $$; mkdir stalled 2>/dev/null && exec sleep 60";
    let decoder_pool = DecoderPool::with_program(write_decoder_script(directory.path(), setup));
    let short_timeout_request =
        DecodeRequest { limits: LimitSettings { max_stall_s: 2.0, ..LimitSettings::default() }, ..default_request() };
    for (request, cause) in
        [(&default_request(), "the decoder crashed"), (&short_timeout_request, "the decoder stalled for 2 s")]
    {
        let result = decode_with_pool(&decoder_pool, &file, request);
        assert!(matches!(&result, Err(Failure::Crashed(message)) if message.starts_with(cause)), "{result:?}");
    }
    assert_eq!(decode_with_pool(&decoder_pool, &file, &default_request()).unwrap().cut_times_s(), [2.0]);
}
