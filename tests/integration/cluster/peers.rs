//! Peer rendezvous, and missing, misconfigured, killed and stopped peers. The job is `eval`, which starts quickly.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use super::process::{RunningProcess, send_signal, wait_until};
use crate::eval::{build_eval_command, write_all_cases};
use crate::support::CommandAssertions;

const SECRET: &str = "a secret for these tests";

/// Evaluation inputs, and a host file of loopback addresses that no other test uses.
struct EvalJobFixture {
    directory: TempDir,
    hosts: Vec<String>,
}

impl EvalJobFixture {
    fn new(process_count: u8) -> Self {
        static NEXT_JOB_ID: AtomicU8 = AtomicU8::new(1);
        let ([.., pid_high, pid_low], job_id) =
            (std::process::id().to_be_bytes(), NEXT_JOB_ID.fetch_add(1, Ordering::Relaxed));
        let hosts: Vec<_> = (0..process_count)
            .map(|process_index| format!("127.{}.{pid_low}.{}:2101", pid_high | 128, job_id * 4 + process_index))
            .collect();
        let directory = write_all_cases();
        std::fs::write(directory.path().join("hosts"), hosts.join("\n")).unwrap();
        Command::new("mkfifo").arg(directory.path().join("pipe")).assert_success();
        Self { directory, hosts }
    }

    fn build_command(&self, process_index: usize, predictions: &str) -> Command {
        let mut command = build_eval_command(self.directory.path(), predictions);
        command
            .args(["--json", "--hosts", "hosts", "--process", &process_index.to_string()])
            .env("ADSCOPE_SECRET", SECRET);
        command
    }

    fn run_single_process(&self) -> String {
        build_eval_command(self.directory.path(), "predictions.json").arg("--json").assert_success()
    }

    /// Waits until all peers are connected and process 0 opens the FIFO `pipe`, on which it blocks until it is written.
    fn wait_for_pipe_reader(&self) -> File {
        let open_pipe =
            || File::options().write(true).custom_flags(libc::O_NONBLOCK).open(self.directory.path().join("pipe")).ok();
        wait_until(|| "a reader of the pipe".into(), open_pipe)
    }

    fn write_predictions_to_pipe(&self) {
        self.wait_for_pipe_reader()
            .write_all(&std::fs::read(self.directory.path().join("predictions.json")).unwrap())
            .unwrap();
    }

    fn spawn_local_cluster(&self, flags: &[&str]) -> RunningProcess {
        RunningProcess::spawn(
            build_eval_command(self.directory.path(), "pipe").args(["--json", "--processes", "3"]).args(flags),
        )
    }
}

#[test]
fn unauthenticated_connections_are_rejected_without_affecting_the_job() {
    let job = EvalJobFixture::new(2);
    let leader = RunningProcess::spawn(job.build_command(0, "predictions.json").args(["--workers", "3"]));
    let connect = || wait_until(|| leader.read_log(), || TcpStream::connect(&job.hosts[0]).ok());
    let _idle_connection = connect();
    connect().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let (_, log) =
        job.build_command(1, "predictions.json").env("ADSCOPE_SECRET", "the secret of another job").assert_exit_code(1);
    assert!(
        log.contains(&format!("process 0 ({}) rejected this process: the cluster secrets differ", job.hosts[0])),
        "{log}"
    );
    leader.wait_for_log("the cluster secrets differ");

    assert_eq!(job.build_command(1, "predictions.json").args(["--workers", "2"]).assert_success(), "");
    assert_eq!(leader.wait_for_exit_code(0).0, job.run_single_process());
}

/// Forwards connections from a new loopback port to `target_address`. Returns its address and the forwarded bytes.
fn start_recording_relay(target_address: String) -> (String, Arc<Mutex<Vec<u8>>>) {
    let (listener, recorded_bytes) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<u8>>>::default());
    let relay = (listener.local_addr().unwrap().to_string(), recorded_bytes.clone());
    let spawn_forwarder = move |mut source: TcpStream, mut target: TcpStream| {
        let recorded_bytes = recorded_bytes.clone();
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                recorded_bytes.lock().unwrap().extend(&buffer[..length]);
                let _ = target.write_all(&buffer[..length]);
            }
            let _ = target.shutdown(Shutdown::Write);
        });
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // If the target is not listening yet, the client is disconnected and retries.
            if let Ok(server) = TcpStream::connect(&target_address) {
                spawn_forwarder(client.try_clone().unwrap(), server.try_clone().unwrap());
                spawn_forwarder(server, client);
            }
        }
    });
    relay
}

#[test]
fn video_ids_are_not_readable_on_the_wire() {
    let job = EvalJobFixture::new(2);
    let (relay_address, recorded_bytes) = start_recording_relay(job.hosts[0].clone());
    std::fs::write(job.directory.path().join("hosts"), format!("{relay_address}\n{}", job.hosts[1])).unwrap();
    let leader = RunningProcess::spawn(job.build_command(0, "predictions.json").args(["--listen", &job.hosts[0]]));
    RunningProcess::spawn(&mut job.build_command(1, "predictions.json")).wait_for_exit_code(0);
    assert_eq!(leader.wait_for_exit_code(0).0, job.run_single_process());

    // Videos are sharded by id, so about half of the ids were sent to process 1.
    let traffic = recorded_bytes.lock().unwrap().clone();
    assert!(traffic.len() > 5000, "the relay forwarded only {} bytes", traffic.len());
    let truth = std::fs::read(job.directory.path().join("truth.json")).unwrap();
    let videos: serde_json::Map<_, _> = serde_json::from_slice(&truth).unwrap();
    assert!(videos.len() > 20);
    for plaintext in videos.keys().map(String::as_str).chain([SECRET, "process_index"]) {
        assert!(!traffic.windows(plaintext.len()).any(|bytes| bytes == plaintext.as_bytes()), "{plaintext} was sent");
    }
}

#[test]
fn peers_of_one_user_share_the_default_secret_file() {
    let job = EvalJobFixture::new(2);
    let spawn_process = |process_index| {
        let mut command = job.build_command(process_index, "predictions.json");
        RunningProcess::spawn(command.env_remove("ADSCOPE_SECRET").env("XDG_CONFIG_HOME", job.directory.path()))
    };
    [0, 1].map(spawn_process).into_iter().for_each(|process| _ = process.wait_for_exit_code(0));
    let secret = job.directory.path().join("adscope/cluster-secret").metadata().unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&secret) & 0o777, 0o600);
}

#[test]
fn peers_with_different_configs_report_the_mismatch() {
    let job = EvalJobFixture::new(2);
    let leader = RunningProcess::spawn(&mut job.build_command(0, "predictions.json"));
    for (_, log) in [job.build_command(1, "other.json").assert_exit_code(1), leader.wait_for_exit_code(1)] {
        assert!(log.contains("runs a different job: mismatch in `predictions and options`"), "{log}");
    }
}

#[test]
fn join_timeout_names_the_missing_peer_and_restarts_are_bounded() {
    let job = EvalJobFixture::new(2);
    let flags = ["--join-timeout", "1s", "--restarts", "1", "--log-format", "json"];
    let (_, log) = job.build_command(0, "predictions.json").args(flags).assert_exit_code(1);
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let timeout_error = format!("process 1 ({}) did not join within 1s", job.hosts[1]);
    let final_error = "the job failed after 1 restarts: fix the cause and rerun the command";
    let messages: Vec<_> = lines.iter().map(|line| line["message"].as_str().unwrap()).collect();
    assert_eq!(messages, [&timeout_error, "restarting the job (1 of 1)", &timeout_error, final_error]);
    assert!(lines[0]["level"] == "ERROR" && lines[0]["timestamp"].is_string());
}

#[test]
fn killed_or_stopped_peer_is_named_and_the_job_restarts() {
    for (signal, expected_cause) in [(libc::SIGKILL, "connection closed"), (libc::SIGSTOP, "no heartbeat for 4s")] {
        let job = EvalJobFixture::new(0);
        let supervisor = job.spawn_local_cluster(&["--peer-timeout", "4s"]);
        let pipe = job.wait_for_pipe_reader();
        send_signal(supervisor.list_child_pids()[2], signal);
        supervisor.wait_for_log("restarting the job (1 of 3)");
        drop(pipe);
        job.write_predictions_to_pipe();
        let (result, log) = supervisor.wait_for_exit_code(0);
        assert_eq!(result, job.run_single_process());
        let loss_lines: Vec<_> = log.lines().filter(|line| line.contains(" lost ")).collect();
        assert!(
            !loss_lines.is_empty()
                && loss_lines.iter().all(|line| line.contains("lost process 2 (") && line.contains(expected_cause)),
            "{log}"
        );
    }
}

#[test]
fn job_serves_metrics_and_exits_on_sigterm_without_restart() {
    let job = EvalJobFixture::new(0);
    let supervisor = job.spawn_local_cluster(&["--metrics", "0"]);
    let _pipe = job.wait_for_pipe_reader();
    let log = supervisor.read_log();
    let addresses: Vec<_> = log.lines().filter_map(|line| line.split('/').nth(2)).collect();
    assert!(addresses.len() == 3 && addresses.iter().all(|address| address.starts_with("127.0.0.1:")), "{log}");
    let scrape_metrics = || {
        let (mut socket, mut response) = (TcpStream::connect(addresses[0]).unwrap(), String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut response).unwrap();
        response.contains("\nadscope_processes 3\n").then_some(())
    };
    wait_until(|| "metrics".into(), scrape_metrics);
    let children = supervisor.list_child_pids();
    send_signal(supervisor.id(), libc::SIGTERM);
    assert!(!supervisor.wait_for_exit_code(128 + libc::SIGTERM).1.contains("restarting"));
    assert!(children.iter().all(|id| !std::path::Path::new(&format!("/proc/{id}")).exists()));
}
