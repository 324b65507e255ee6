//! The parent's handle to one decoder process.

use std::io::{BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use anyhow::{Context, anyhow};

use super::failure::Failure;
use super::program::DecoderProgram;
use super::protocol::{DecoderCommand, DecoderReply, PassResult, PassStatistics, format_handshake};
use super::watchdog::Watchdog;
use crate::MediaError;

/// A running `adscope-decoder`. Dropping it kills the process.
pub struct DecoderProcess {
    child: Child,
    stdin: ChildStdin,
    stdout: ChildStdout,
    handshake_done: bool,
}

impl DecoderProcess {
    pub fn spawn(program: &DecoderProgram) -> anyhow::Result<Self> {
        let (mut command, path) = program.create_command()?;
        // In its own process group, the decoder receives no SIGINT from the terminal: the job decides when it stops.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        // NVDEC uses one CUDA stream. With fewer work queues than the default 8, a context is created faster.
        command.env("CUDA_DEVICE_MAX_CONNECTIONS", "2");
        let mut child = command.spawn().with_context(|| format!("cannot start the decoder {}", path.display()))?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("the decoder has no pipes")?;
        // SAFETY: the descriptor is open. If the call fails, the pipe keeps its default capacity.
        unsafe { libc::fcntl(stdout.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) };
        Ok(Self { child, stdin, stdout, handshake_done: false })
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends `command`, passes all replies but the last to `on_reply`, and returns the last. After an outer error the
    /// process cannot be reused.
    pub fn run_command(
        &mut self,
        command: &DecoderCommand,
        watchdog: &Watchdog,
        on_reply: &mut dyn FnMut(DecoderReply) -> anyhow::Result<()>,
    ) -> Result<(Result<PassResult, MediaError>, PassStatistics), Failure> {
        // If the process has exited, the read below detects it.
        let _ = self.stdin.write_all(&bincode::serialize(command).context("cannot encode a decoder command")?);
        let mut replies = BufReader::with_capacity(1 << 16, watchdog.create_reader(&mut self.stdout));
        if !self.handshake_done {
            let expected = format_handshake();
            let mut actual = vec![0; expected.len()];
            self.handshake_done = replies.read_exact(&mut actual).is_ok() && actual == expected.as_bytes();
            if !self.handshake_done && actual.starts_with(b"adscope ") {
                let (actual, expected) = (String::from_utf8_lossy(&actual), expected.trim_end());
                return Err(anyhow!("adscope-decoder sent the handshake {actual:?}; expected {expected:?}").into());
            }
        }
        while self.handshake_done
            && watchdog.check_cancelled().is_ok()
            && let Ok(reply) = bincode::deserialize_from(&mut replies)
        {
            match reply {
                DecoderReply::Done(result, statistics) => return Ok((result, statistics)),
                reply => on_reply(reply)?,
            }
        }
        replies.get_mut().failure.take().map_or_else(|| watchdog.check_cancelled(), Err)?;
        let _ = self.child.kill();
        let status = self.child.wait().context("cannot wait for the decoder")?;
        if self.handshake_done || status.code().is_none() {
            return Err(Failure::Crashed(format!("the decoder crashed ({status})")));
        }
        Err(anyhow!("adscope-decoder exited without a version handshake ({status})").into())
    }
}

impl Drop for DecoderProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
