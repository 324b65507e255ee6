"""Indexes a directory with one single-core process and then with two, and compares their throughput and rows.

make bench-scaling ARGS="VIDEOS [flags for index]"
"""

import argparse
import os
import secrets
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import ADSCOPE_BINARY, CHECK_SCRIPT, Measurement, measure_command, report_target

TARGET_SPEEDUP = 1.8


def index_on_core(core_id: int, *arguments: object) -> Measurement:
    command = ["taskset", "-c", core_id, ADSCOPE_BINARY, "index", "--workers", 1, "--json", *arguments]
    return measure_command(*command, allowed_statuses=(0, 3))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", type=Path)
    args, index_flags = parser.parse_known_args()
    core_ids = sorted(os.sched_getaffinity(0))[:2]
    os.environ["ADSCOPE_SECRET"] = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as scratch_directory:
        warmup_lake, single_process_lake, cluster_lake, host_file = (
            Path(scratch_directory, name) for name in ("warmup", "single", "cluster", "hosts")
        )
        host_file.write_text("127.0.0.1:21011\n127.0.0.1:21012\n")
        smallest_video = min(args.videos.rglob("*.mp4"), key=os.path.getsize, default=args.videos)
        index_on_core(core_ids[0], smallest_video, "--out", warmup_lake, *index_flags)

        single_run = index_on_core(core_ids[0], args.videos, "--out", single_process_lake, *index_flags)
        with ThreadPoolExecutor(2) as pool:
            arguments = [args.videos, "--out", cluster_lake, *index_flags, "--hosts", host_file, "--process"]
            cluster_runs = list(pool.map(lambda index: index_on_core(core_ids[index], *arguments, index), range(2)))
        measure_command(sys.executable, CHECK_SCRIPT, "same", single_process_lake, cluster_lake)

    cluster_seconds = max(run.wall_seconds for run in cluster_runs)
    cluster_core_seconds = sum(run.core_seconds for run in cluster_runs)
    summary, speedup = single_run.parse_json(), single_run.wall_seconds / cluster_seconds
    print(f"{summary['indexed']} videos, {summary['video_s']:.0f} s in total; the rows are identical")
    print(f"one process: {single_run.wall_seconds:.1f} s, {single_run.core_seconds:.1f} core-seconds")
    print(f"two processes: {cluster_seconds:.1f} s, {cluster_core_seconds:.1f} core-seconds")
    return report_target(f"speed-up: {speedup:.2f}x", speedup >= TARGET_SPEEDUP, f"{TARGET_SPEEDUP}x")


if __name__ == "__main__":
    sys.exit(not main())
