//! Helpers shared by all integration tests.

mod paths;
pub mod s3;
pub mod synthetic_lake;

use std::process::{Command, Output};

pub use paths::{get_installed_path, get_repository_path};

/// Creates a command for the built binary, with the OCR models of the `rapidocr` wheel and a loopback S3 endpoint.
pub fn create_adscope_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_adscope"));
    command.env("ADSCOPE_OCR_MODEL", get_installed_path("site-packages/rapidocr/models"));
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", "http://127.0.0.1:9");
    command.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test").env("AWS_REGION", "us-east-1");
    command
}

/// Creates a command that runs the repository's `script` in the Python environment from `make setup`.
pub fn create_python_command(script: &str) -> Command {
    let mut command = Command::new(get_installed_path("python/bin/python"));
    command.arg(get_repository_path(script));
    command
}

/// Runs a command and asserts on its exit status.
pub trait CommandAssertions {
    /// Asserts that the command exits with `status`, and returns its standard output and standard error.
    fn assert_exit_code(&mut self, status: i32) -> (String, String);

    /// Asserts that the command succeeds, and returns its standard output.
    #[track_caller]
    fn assert_success(&mut self) -> String {
        self.assert_exit_code(0).0
    }
}

impl CommandAssertions for Command {
    #[track_caller]
    fn assert_exit_code(&mut self, expected: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(status.code(), Some(expected), "{self:?}\n{stdout}\n{stderr}");
        (stdout, stderr)
    }
}
