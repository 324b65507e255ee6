"""Measures worker utilization and peak throughput of the indexing dataflow, with extraction replaced by sleeps.

make bench-scheduling
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from common import Measurement, build_example, measure_command, report_target
from corpora import reset_mtime

PROCESS_COUNT = 4
MEDIAN_BYTES_PER_SECOND = 4000


def run_simulation(binary: Path, sleep_durations: list[float], worker_count: int, process_count: int) -> Measurement:
    """Indexes one file per duration. File sizes, which the scheduler sorts by, have a log-normal bit rate."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        corpus, lake = Path(scratch_directory, "corpus"), Path(scratch_directory, "lake")
        corpus.mkdir()
        for index, sleep_s in enumerate(sleep_durations):
            path = corpus / f"{index}.mp4"
            file_size = int(sleep_s * MEDIAN_BYTES_PER_SECOND * random.lognormvariate(0, 0.5))
            path.write_text(f"{sleep_s}\n{index}".ljust(file_size))
            reset_mtime(path)
        options = ["--workers", worker_count // process_count, "--processes", process_count]
        run = measure_command(binary, corpus, lake, *options)
    if run.parse_json()["indexed"] != len(sleep_durations):
        sys.exit(f"expected {len(sleep_durations)} indexed videos: {run.stdout}")
    return run


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--videos", type=int, default=2000)
    parser.add_argument("--flood", type=int, default=20_000, help="number of videos in the run without sleeps")
    parser.add_argument("--program", type=Path, help="an existing build of examples/sleepers.rs")
    args = parser.parse_args()
    binary = args.program or build_example("sleepers")

    random.seed(4)
    # Mostly adverts, and a few recordings that take a hundred times as long as the shortest.
    sleep_durations = [min(max(random.lognormvariate(0, 1.1), 0.2), 30) for _ in range(args.videos)]
    run = run_simulation(binary, sleep_durations, args.workers, PROCESS_COUNT)
    utilization = sum(sleep_durations) / (args.workers * run.wall_seconds)
    duration_range = f"{min(sleep_durations):.1f} to {max(sleep_durations):.0f} s"
    print(f"{args.videos} videos of {duration_range} took {run.wall_seconds:.1f} s, start-up included")
    result = f"{args.workers} workers in {PROCESS_COUNT} processes: {utilization:.1%} utilization"
    is_met = report_target(result, utilization > 0.9, "over 90%")

    run = run_simulation(binary, [0.0] * args.flood, 2, 2)
    throughput, core_ms = args.flood / run.wall_seconds, 1000 * run.core_seconds / args.flood
    print(f"without extraction: {throughput:.0f} videos per second, {core_ms:.2f} core-ms each, {run.peak_mb:.0f} MB")
    return is_met


if __name__ == "__main__":
    sys.exit(not main())
