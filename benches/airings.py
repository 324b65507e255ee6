#!/usr/bin/env python3
"""Measures the airings search for one more day of 20 channels as the lake grows, on synthetic fingerprints.

make bench-airings ARGS="--hours 1000 10000"
"""

import argparse
import math
import os
import sys
import tempfile

from common import build_example, format_table_header, format_table_row, measure_command, report_target

RECORDED_HOURS_PER_DAY = 20 * 24
MAX_GROWTH_RATIO = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hours", type=int, nargs=2, default=[1000, 10_000], help="the two lake sizes to compare")
    day_indices = [math.ceil(hours / RECORDED_HOURS_PER_DAY) for hours in parser.parse_args().hours]

    binary = os.environ.get("AIRINGS") or build_example("airings")
    measurements = []
    print(format_table_header("Hours in the lake", "Seconds", "Core-seconds", "Peak MB", "Airings", "New repeats"))
    with tempfile.TemporaryDirectory() as lake:
        for day_index in range(day_indices[1] + 1):
            measure_command(binary, "record", lake, day_index)
            search = measure_command(binary, "search", lake)
            measurements.append(search)
            summary = search.parse_json()
            usage = f"{search.wall_seconds:.1f}", f"{search.core_seconds:.1f}", f"{search.peak_mb:.0f}"
            lake_hours = day_index * RECORDED_HOURS_PER_DAY
            print(format_table_row(lake_hours, *usage, summary["airings"], summary["new_spots"]), flush=True)
    small_lake, large_lake = (measurements[day_index] for day_index in day_indices)
    ratios = {
        "time": large_lake.wall_seconds / small_lake.wall_seconds,
        "memory": large_lake.peak_mb / small_lake.peak_mb,
    }
    targets_met = [
        report_target(f"{name} ratio: {ratio:.2f}", ratio <= MAX_GROWTH_RATIO, f"at most {MAX_GROWTH_RATIO}")
        for name, ratio in ratios.items()
    ]
    sys.exit(not all(targets_met))


if __name__ == "__main__":
    main()
