//! Multi-process `adscope index` writes the same rows as a single process, also after faults.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use adscope::lake::Snapshot;
use tempfile::TempDir;

use super::process::{RunningProcess, send_signal, wait_until};
use crate::support::s3::S3Server;
use crate::support::{CommandAssertions, create_adscope_command, create_python_command};

pub const VIDEO_COUNT: u64 = 9;
/// Disables every stage that loads a model, so that processes start quickly.
pub const JOB_TOML: &str = "frames.enabled = false\nocr.enabled = false\nspeech.enabled = false\ntags.enabled = false\n\
                   breaks.enabled = false\n";

/// Creates `job.toml` and a `corpus` directory of videos with different durations, each with a cut and audio.
pub fn create_test_corpus() -> TempDir {
    let directory = TempDir::new().unwrap();
    std::fs::create_dir(directory.path().join("corpus")).unwrap();
    std::fs::write(directory.path().join("job.toml"), JOB_TOML).unwrap();
    let filter_graph = "testsrc2=s=160x90:d=1[a];smptebars=s=160x90[b];[a][b]concat[out0];sine=beep_factor=3[out1]";
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.current_dir(&directory).args(["-v", "error", "-f", "lavfi", "-i", filter_graph]);
    for video_index in 0..VIDEO_COUNT {
        ffmpeg.args(["-t", &(2 + video_index).to_string(), "-c:v", "mpeg4", &format!("corpus/{video_index}.mp4")]);
    }
    ffmpeg.assert_success();
    directory
}

fn build_index_command(directory: &Path, corpus: &str, lake: &str) -> Command {
    let mut command = create_adscope_command();
    command.current_dir(directory).args([
        "index",
        corpus,
        "--out",
        lake,
        "--job",
        "job.toml",
        "--workers",
        "1",
        "--json",
    ]);
    command
}

fn assert_same_rows(directory: &Path, expected_lake: &str, actual_lake: &str) {
    create_python_command("tools/check.py")
        .current_dir(directory)
        .args(["same", expected_lake, actual_lake])
        .assert_success();
}

#[test]
fn three_processes_write_the_same_rows_as_one() {
    let directory = create_test_corpus();
    let root = directory.path();
    build_index_command(root, "corpus", "one").assert_success();
    let summary = build_index_command(root, "corpus", "three").args(["--processes", "3"]).assert_success();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&summary).unwrap()["indexed"], VIDEO_COUNT);
    assert_same_rows(root, "one", "three");
}

/// Three hosts, each a network namespace, that reach the S3 server through their own loopback interface.
struct NamespaceNetwork {
    setup_process: Child,
    /// One pid in the bridge's namespace, followed by one in each host's.
    namespace_pids: Vec<String>,
}

impl NamespaceNetwork {
    fn new(server: &S3Server, directory: &Path) -> Self {
        let mut setup_process = create_python_command("tests/integration/cluster/network.py");
        let endpoint =
            server.configure_command(&mut setup_process).get_envs().find(|(name, _)| *name == "AWS_ENDPOINT_URL");
        let port = endpoint.unwrap().1.unwrap().to_str().unwrap().rsplit(':').next().unwrap().to_owned();
        let mut setup_process = setup_process
            .current_dir(directory)
            .args(["3", &port])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(setup_process.stdout.take().unwrap()).lines().next().expect("a network").unwrap();
        Self { setup_process, namespace_pids: line.split(' ').map(String::from).collect() }
    }

    fn enter_namespace(&self, namespace_index: usize) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--target", &self.namespace_pids[namespace_index], "--user", "--net", "--preserve-credentials"]);
        nsenter
    }

    fn spawn_on_host(&self, host: usize, command: &Command) -> RunningProcess {
        let mut nsenter = self.enter_namespace(1 + host);
        nsenter.arg(command.get_program()).args(command.get_args()).current_dir(command.get_current_dir().unwrap());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => nsenter.env(name, value),
                None => nsenter.env_remove(name),
            };
        }
        RunningProcess::spawn(&mut nsenter)
    }

    /// Returns the HTTP response for `path` from `port` on the loopback interface of `host`.
    fn fetch_http(&self, host: usize, port: u16, path: &str) -> String {
        let request = format!(r"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET {path} HTTP/1.0\r\n\r\n' >&3; cat <&3");
        self.enter_namespace(1 + host).args(["bash", "-c", &request]).assert_success()
    }

    /// While disconnected, the bridge drops the host's packets without notifying either end.
    fn set_link_connected(&self, host: usize, is_connected: bool) {
        let state: &[_] = if is_connected { &["master", "switch"] } else { &["nomaster"] };
        self.enter_namespace(0).args(["ip", "link", "set", "dev", &format!("veth{host}")]).args(state).assert_success();
    }
}

impl Drop for NamespaceNetwork {
    fn drop(&mut self) {
        drop(self.setup_process.stdin.take());
        let _ = self.setup_process.wait();
    }
}

#[test]
#[cfg_attr(not(has_network_namespaces), ignore = "requires unprivileged network namespaces and iproute2")]
fn three_hosts_on_s3_recover_from_sigkill_sigstop_and_network_partition() {
    let (directory, server) = (create_test_corpus(), S3Server::start());
    let (root, network) = (directory.path(), NamespaceNetwork::new(&server, directory.path()));
    build_index_command(root, "corpus", "one").assert_success();
    server.upload_directory(&root.join("corpus"), "corpus");
    std::fs::write(root.join("hosts"), "10.0.0.1\n10.0.0.2\n10.0.0.3\n").unwrap();
    // Downloads of three videos block until each fault has been detected, so that every fault occurs mid-job.
    let get_block_path = |video_index: u64| root.join(format!("blocked/{video_index}.mp4"));
    std::fs::create_dir(root.join("blocked")).unwrap();
    (0..3).for_each(|video_index| std::fs::write(get_block_path(video_index), "").unwrap());
    let spawn_host = |host: usize, secret: &str| {
        let mut command = build_index_command(root, &server.url("corpus"), &server.url("lake"));
        command.args(["--hosts", "hosts", "--process", &host.to_string(), "--peer-timeout", "5s", "--restarts", "9"]);
        command.args(["--metrics", "9464"]);
        network.spawn_on_host(
            host,
            server.configure_command(&mut command).env("ADSCOPE_SECRET", secret).env("TMPDIR", root),
        )
    };
    let secret = "the secret of three hosts";
    let [first, second] = [0, 1].map(|host| spawn_host(host, secret));
    assert!(spawn_host(2, "the secret of an intruder").wait_for_exit_code(1).1.contains("the cluster secrets differ"));
    let third = spawn_host(2, secret);
    let wait_for_remaining = |remaining_count: u64| {
        let count_committed =
            || Snapshot::open_if_exists(&server.address("lake")).unwrap().map(|lake| lake.row_count("videos"));
        wait_until(
            || format!("all but {remaining_count} videos:\n{}", first.read_log()),
            || count_committed().filter(|&count_committed| count_committed == VIDEO_COUNT - remaining_count),
        );
    };

    wait_for_remaining(3);
    let metrics = network.fetch_http(0, 9464, "/metrics");
    for line in
        ["videos_total{status=\"indexed\"} 6\n", "queue_depth{queue=\"in_hand\"} 3\n", "total{stage=\"writing\"}"]
    {
        assert!(metrics.contains(line), "{metrics}");
    }
    send_signal(first.list_child_pids()[0], libc::SIGKILL);
    third.wait_for_log("lost process 0 (10.0.0.1:2101): connection closed before the job finished");
    std::fs::remove_file(get_block_path(2)).unwrap();

    wait_for_remaining(2);
    send_signal(second.list_child_pids()[0], libc::SIGSTOP);
    first.wait_for_log("lost process 1 (10.0.0.2:2101): no heartbeat for 5s");
    std::fs::remove_file(get_block_path(1)).unwrap();

    wait_for_remaining(1);
    network.set_link_connected(2, false);
    first.wait_for_log("lost process 2 (10.0.0.3:2101): no heartbeat for 5s");
    network.set_link_connected(2, true);
    std::fs::remove_file(get_block_path(0)).unwrap();

    let [(summary, _), ..] = [first, second, third].map(|process| process.wait_for_exit_code(0));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&summary).unwrap()["indexed"],
        1,
        "committed videos were reindexed"
    );
    server.download_directory("lake", &root.join("three"));
    assert_same_rows(root, "one", "three");
}
