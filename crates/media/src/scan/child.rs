//! The main loop of the decoder process. It runs one pass at a time, and exits as soon as its parent does.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::Duration;

use super::pass::DecodePass;
use super::protocol::{DecoderCommand, DecoderReply, PassStatistics, format_handshake};
use crate::hardware;

/// Runs the commands from standard input until it closes.
pub fn serve_commands() -> anyhow::Result<()> {
    // SAFETY: ignoring signals and naming a thread access no Rust memory. A service manager signals every process of a
    // job, but the job needs its decoders until it has stopped. The default name would be that of a `/proc` link.
    unsafe {
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
        libc::prctl(libc::PR_SET_NAME, c"adscope-decoder".as_ptr());
    }
    crate::configure_allocator();
    let (sender, commands) = mpsc::channel::<DecoderCommand>();
    // A separate thread detects the parent's exit even while FFmpeg is blocked.
    std::thread::Builder::new().name("commands".into()).spawn(move || {
        while bincode::deserialize_from(std::io::stdin()).is_ok_and(|command| sender.send(command).is_ok()) {}
        exit_immediately();
    })?;
    let mut pipe = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    pipe.write_all(format_handshake().as_bytes())?;
    let mut pipe = BufWriter::with_capacity(1 << 18, pipe);
    let mut send_reply = |reply: DecoderReply| {
        let is_buffered = matches!(reply, DecoderReply::Event(_));
        if bincode::serialize_into(&mut pipe, &reply).is_err() || (!is_buffered && pipe.flush().is_err()) {
            exit_immediately();
        }
    };
    for command in commands {
        let start_cpu_time = get_process_cpu_time();
        let mut pass = DecodePass::new(&command, &mut send_reply);
        let result = pass.run();
        let statistics = PassStatistics {
            cpu_time: get_process_cpu_time() - start_cpu_time,
            used_hardware: pass.used_hardware,
            device_error: hardware::get_device_error().map(|error| error.to_string()),
        };
        send_reply(DecoderReply::Done(result, statistics));
    }
    Ok(())
}

/// Exits without running destructors, which could race with FFmpeg's threads.
fn exit_immediately() -> ! {
    // SAFETY: the process has no state to save.
    unsafe { libc::_exit(0) }
}

fn get_process_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
