"""Helpers shared by the benchmarks: running commands and measuring their time and memory."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
ADSCOPE_BINARY = Path(os.environ.get("ADSCOPE", REPOSITORY_ROOT / "target/release/adscope"))
CHECK_SCRIPT = REPOSITORY_ROOT / "tools/check.py"
SAMPLE_DIRECTORY = REPOSITORY_ROOT / "samples/videos"
MIN_SAMPLING_INTERVAL_S = 0.25
ERROR_LINE_COUNT = 30


class CommandError(RuntimeError):
    """A command timed out or exited with an unexpected status."""


@dataclass
class Measurement:
    """Resource usage and output of a finished command. `peak_mb` is the peak of the sum over its process tree."""

    wall_seconds: float
    core_seconds: float
    peak_mb: float
    exit_status: int
    stdout: str
    stderr: str

    @property
    def busy_core_count(self) -> float:
        return self.core_seconds / self.wall_seconds

    def parse_json(self) -> Any:  # noqa: ANN401
        return json.loads(self.stdout)


def read_process_tree_mb(pid: int) -> float:
    """Returns the proportional set size of `pid` and its descendants, so shared pages count once."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        process_mb = sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024
        child_pids = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    except OSError:
        return 0.0
    return process_mb + sum(read_process_tree_mb(int(child_pid)) for child_pid in child_pids)


def kill_process_group(group_id: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group_id, signal.SIGKILL)


def measure_command(
    *command: object,
    env: Mapping[str, str] | None = None,
    allowed_statuses: tuple[int, ...] = (0,),
    timeout_s: float = float("inf"),
) -> Measurement:
    """Runs `command` to completion. Raises `CommandError` after `timeout_s` or for another exit status."""
    arguments = list(map(str, command))
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+", errors="replace") as stderr:
        start_time, peak_mb, exited = time.perf_counter(), 0.0, threading.Event()
        environment = os.environ | dict(env or {})
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=environment, process_group=0
        )

        def monitor_process() -> None:
            nonlocal peak_mb
            interval_s = MIN_SAMPLING_INTERVAL_S
            while not exited.wait(interval_s):
                sample_time = time.perf_counter()
                if sample_time - start_time > timeout_s:
                    kill_process_group(process.pid)
                peak_mb = max(peak_mb, read_process_tree_mb(process.pid))
                # Reading smaps walks the page tables under the process's mmap lock; limit that to 5% of the time.
                interval_s = max(MIN_SAMPLING_INTERVAL_S, 20 * (time.perf_counter() - sample_time))

        threading.Thread(target=monitor_process, daemon=True).start()
        try:
            _, wait_status, usage = os.wait4(process.pid, 0)
        finally:
            exited.set()
            kill_process_group(process.pid)
        wall_seconds, process.returncode = time.perf_counter() - start_time, os.waitstatus_to_exitcode(wait_status)
        stdout.seek(0)
        stderr.seek(0)
        core_seconds, peak_mb = usage.ru_utime + usage.ru_stime, max(peak_mb, usage.ru_maxrss / 1024)
        result = Measurement(wall_seconds, core_seconds, peak_mb, process.returncode, stdout.read(), stderr.read())
    if result.exit_status not in allowed_statuses:
        timed_out = wall_seconds > timeout_s
        cause = f"timed out after {timeout_s:.0f} s" if timed_out else f"exited with status {result.exit_status}"
        log_tail = "\n".join(result.stderr.splitlines()[-ERROR_LINE_COUNT:])
        raise CommandError(f"`{' '.join(arguments)}` {cause}:\n{log_tail}")
    return result


def run_adscope(
    *arguments: object, env: Mapping[str, str] | None = None, allowed_statuses: tuple[int, ...] = (0,)
) -> Measurement:
    return measure_command(ADSCOPE_BINARY, *arguments, env=env, allowed_statuses=allowed_statuses)


def run_ffmpeg(*arguments: object, timeout_s: float = float("inf")) -> None:
    measure_command("ffmpeg", "-v", "error", "-y", *arguments, timeout_s=timeout_s)


def build_example(name: str) -> Path:
    """Builds the Cargo example `name` in release mode and returns the path of its binary."""
    subprocess.run(["cargo", "build", "--release", "--locked", "--example", name], cwd=REPOSITORY_ROOT, check=True)
    return ADSCOPE_BINARY.parent / "examples" / name


def format_disabled_stages(stages: Iterable[str]) -> str:
    """Returns job-file lines that disable `stages`."""
    return "".join(f"{stage}.enabled = false\n" for stage in stages)


def format_table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_table_header(*columns: str) -> str:
    return f"{format_table_row(*columns)}\n{'|---' * len(columns)}|"


def report_target(result: str, is_met: bool, target: str) -> bool:
    """Prints `result` beside `target` and returns `is_met`."""
    print(f"{result} ({'meets' if is_met else 'MISSES'} the target: {target})", flush=True)
    return is_met
