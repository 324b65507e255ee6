//! A child process whose log can be polled, and which is killed on drop.

use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// Long enough for a loaded machine. Only a failing test reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

/// Calls `poll` until it returns a value, and panics after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_until<T>(describe: impl FnOnce() -> String, mut poll: impl FnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    while started_at.elapsed() < WAIT_TIMEOUT {
        if let Some(value) = poll() {
            return value;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    panic!("timed out waiting for {}", describe());
}

pub struct RunningProcess {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl RunningProcess {
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout_file, stderr_file] = [&stdout, &stderr].map(|file| file.as_file().try_clone().unwrap());
        Self { child: command.stdout(stdout_file).stderr(stderr_file).spawn().unwrap(), stdout, stderr }
    }

    pub fn id(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(|| format!("`{text}` in:\n{}", self.read_log()), || self.read_log().contains(text).then_some(()));
    }

    /// Returns the pids of this supervisor's children in spawn order.
    pub fn list_child_pids(&self) -> Vec<i32> {
        let pid_list = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id())).unwrap();
        pid_list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Asserts `expected_code` and that no thread panicked. Returns standard output and the log.
    #[track_caller]
    pub fn wait_for_exit_code(mut self, expected_code: i32) -> (String, String) {
        let read_log = || std::fs::read_to_string(&self.stderr).unwrap();
        let status = wait_until(|| format!("process exit:\n{}", read_log()), || self.child.try_wait().unwrap());
        assert!(status.code() == Some(expected_code) && !read_log().contains("panicked"), "{status}\n{}", read_log());
        (std::fs::read_to_string(&self.stdout).unwrap(), read_log())
    }
}

impl Drop for RunningProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Sends `signal` to a process that this test started.
pub fn send_signal(pid: i32, signal: i32) {
    // SAFETY: `kill` has no preconditions.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}
