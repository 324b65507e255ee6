//! The scripts in `cluster/`, with stubs for the scheduler commands.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::indexing::{JOB_TOML, VIDEO_COUNT, create_test_corpus};
use crate::support::{CommandAssertions, get_repository_path};

/// Builds a command that runs script `name` in `directory`. `PATH` starts with `directory`, then the built `adscope`.
fn build_script_command(directory: &Path, name: &str) -> Command {
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_adscope")).parent().unwrap();
    let mut command = Command::new(get_repository_path("cluster").join(name));
    command.current_dir(directory).env("TMPDIR", directory);
    command.env(
        "PATH",
        format!("{}:{}:{}", directory.display(), binary_directory.display(), std::env::var("PATH").unwrap()),
    );
    command
}

fn write_stub_executable(directory: &Path, name: &str, body: &str) {
    std::fs::write(directory.join(name), format!("#!/usr/bin/env bash\n{body}\n")).unwrap();
    std::fs::set_permissions(directory.join(name), std::fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn index_script_fails_only_above_the_failed_video_threshold() {
    let directory = TempDir::new().unwrap();
    let root = directory.path();
    std::fs::write(root.join("job.toml"), JOB_TOML).unwrap();
    std::fs::create_dir(root.join("corpus")).unwrap();
    for (unreadable_count, exit_code) in [(2, 0), (3, 3)] {
        (0..unreadable_count)
            .for_each(|index| std::fs::write(root.join(format!("corpus/{index}.mp4")), [index; 99]).unwrap());
        let flags = ["corpus", "--job", "job.toml", "--out", &format!("lake{exit_code}")];
        build_script_command(root, "index.sh")
            .env("ADSCOPE_FAILED_VIDEOS", "2")
            .args(flags)
            .assert_exit_code(exit_code);
    }
}

#[test]
fn pod_script_builds_the_host_file_from_the_job_name() {
    let directory = TempDir::new().unwrap();
    write_stub_executable(directory.path(), "adscope", r#"echo "${@:1:4}" "${@:6}"; cat "$5""#);
    let pod_environment =
        [("JOB_NAME", "nightly-7"), ("SERVICE", "adscope"), ("PODS", "2"), ("JOB_COMPLETION_INDEX", "1")];
    assert_eq!(
        build_script_command(directory.path(), "pod.sh")
            .envs(pod_environment)
            .args(["corpus", "--out=lake"])
            .assert_success(),
        "index corpus --out=lake --hosts --process 1 --listen 0.0.0.0:2101 --join-timeout 10min --json\n\
         nightly-7-0.adscope:2101\nnightly-7-1.adscope:2101\n"
    );
}

#[test]
fn slurm_script_runs_one_job_on_two_nodes() {
    let directory = create_test_corpus();
    let root = directory.path();
    std::os::unix::fs::symlink(get_repository_path("cluster/index.sh"), root.join("index.sh")).unwrap();
    write_stub_executable(root, "scontrol", r"printf '127.77.0.1\n127.77.0.2\n'");
    write_stub_executable(root, "srun", r#"shift 2; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!"#);
    let mut command = build_script_command(root, "slurm.sh");
    command.env("SLURM_JOB_NODELIST", "node[1-2]").env("SLURM_JOB_ID", std::process::id().to_string());
    command.env("ADSCOPE_SECRET", "the secret of two nodes");
    let summary = command.args(["corpus", "--out", "lake", "--job", "job.toml", "--workers", "1"]).assert_success();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&summary).unwrap()["indexed"], VIDEO_COUNT);
}
