//! Starting the `adscope-decoder` executable.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicBool;

use adscope_media::scan::{DecodeRequest, DecoderPool, Failure};

const DECODER_PATH: &str = env!("CARGO_BIN_EXE_adscope-decoder");

/// Decodes a directory. A working decoder process rejects it as [`Failure::Unreadable`].
fn decode_directory(pool: &DecoderPool, directory: &Path) -> Failure {
    let request = DecodeRequest {
        sampling_specs: Vec::new(),
        needs_audio: false,
        shots: Default::default(),
        limits: Default::default(),
    };
    pool.decode_file(directory, &request, &AtomicBool::new(false), &mut |_| Ok(())).unwrap_err()
}

#[test]
fn decoder_links_ffmpeg_but_not_libtorch() {
    let libraries = String::from_utf8(Command::new("ldd").arg(DECODER_PATH).output().unwrap().stdout).unwrap();
    assert!(libraries.contains("libavcodec") && !libraries.contains("torch"), "{libraries}");
}

#[test]
fn pool_keeps_its_executable_when_the_file_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("adscope-decoder");
    symlink(DECODER_PATH, &program).unwrap();
    let old_pool = DecoderPool::with_program(&program);
    std::fs::remove_file(&program).unwrap();
    symlink("/bin/true", &program).unwrap();

    let failure = decode_directory(&old_pool, directory.path());
    assert!(matches!(&failure, Failure::Unreadable(cause) if cause == "not a regular file"), "{failure:?}");
    let failure = decode_directory(&DecoderPool::with_program(&program), directory.path());
    assert!(matches!(&failure, Failure::Fatal(error) if error.to_string().contains("handshake")), "{failure:?}");
}
