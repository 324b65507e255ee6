//! Writes command results to standard output.

use std::io::{self, ErrorKind, Read, Write};

use anyhow::Result;

/// Copies `content` to standard output. A broken pipe, as when piping to `head`, is not an error.
pub fn write_stdout(mut content: impl Read) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match io::copy(&mut content, &mut stdout).and_then(|_| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}
