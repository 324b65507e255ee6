//! Locates the `adscope-decoder` executable.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result};

const PROGRAM_NAME: &str = "adscope-decoder";

static CONFIGURED_PATH: OnceLock<PathBuf> = OnceLock::new();

/// Sets the path of `adscope-decoder` for pools that are created later. Only the first call has an effect.
///
/// By default it is searched in the directory of the running executable, then in its parent, then on the `PATH`.
pub fn set_decoder_program(path: impl Into<PathBuf>) {
    CONFIGURED_PATH.get_or_init(|| path.into());
}

/// Returns the path of the decoder executable. See [`set_decoder_program`] for the search order.
pub fn find_decoder_program() -> Result<PathBuf> {
    let executable = std::env::current_exe().unwrap_or_default();
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let directories =
        executable.ancestors().skip(1).take(2).map(PathBuf::from).chain(std::env::split_paths(&search_path));
    let mut candidates =
        directories.filter(|directory| directory.is_absolute()).map(|directory| directory.join(PROGRAM_NAME));
    CONFIGURED_PATH.get().cloned().or_else(|| candidates.find(|path| path.is_file())).with_context(|| {
        format!("cannot find {PROGRAM_NAME} beside {}, in the directory above, or on the PATH", executable.display())
    })
}

/// The decoder executable. It is held open, so that a running job keeps its version if an upgrade replaces the file.
pub struct DecoderProgram {
    path: Result<PathBuf, String>,
    file: Option<File>,
}

impl DecoderProgram {
    /// Opens `path`. An error is deferred to [`Self::create_command`], because a job may have nothing to decode.
    pub fn open(path: Result<PathBuf>) -> Self {
        let file = path.as_ref().ok().and_then(|path| File::open(path).ok());
        Self { path: path.map_err(|error| error.to_string()), file }
    }

    /// Returns a command that runs the executable, and its path for error messages.
    pub fn create_command(&self) -> Result<(Command, &PathBuf)> {
        let path = self.path.as_ref().map_err(|message| anyhow::anyhow!("{message}"))?;
        // The link is resolved in this process, not in the child, whose copy of the descriptor closes on exec.
        let link = self.file.as_ref().zip(std::fs::canonicalize("/proc/self/fd").ok());
        let mut command =
            Command::new(link.map_or(path.clone(), |(file, directory)| directory.join(file.as_raw_fd().to_string())));
        command.arg0(PROGRAM_NAME);
        Ok((command, path))
    }
}
