"""Times `adscope report` on a large lake, and the rendering of its pages in Chromium.

    report.py LAKE [--videos N] [--thumbnails N] [--text WORDS] [--s3]

The lake is replicated to N videos. 100,000 adverts need about 4 GB of temporary space.
"""

import argparse
import json
import math
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from chromium import new_page
from common import run_adscope
from replicated_lake import create_replicated_lake, get_directory_size_mb, read_table

TABLE_NAMES = "videos shots thumbnails ocr speech scenes tags breaks break_spots airings".split()


def limit_rows_per_video(rows: pa.Table, max_row_count: int) -> pa.Table:
    row_counts: Counter[str] = Counter()
    keep_mask = []
    for video_id in rows["video_id"].to_pylist():
        row_counts[video_id] += 1
        keep_mask.append(row_counts[video_id] <= max_row_count)
    return rows.filter(pa.array(keep_mask, pa.bool_()))


def measure_page_latencies(index_page: Path, filter_text: str) -> dict[str, float]:
    """Returns the seconds from each user action until its result is rendered."""
    with new_page() as page:
        text_input, match_count_selector = page.get_by_label("text"), "#matches:has-text(' of ')"
        actions: list[tuple[str, Callable[[], object], str]] = [
            ("open_s", lambda: page.goto(index_page.as_uri()), ".poster img"),
            ("tag_filter_s", lambda: page.get_by_label("tag").select_option(index=1), match_count_selector),
            ("no_filter_s", lambda: page.get_by_label("tag").select_option(index=0), match_count_selector),
            ("first_text_filter_s", lambda: text_input.fill(f"{filter_text}x"), match_count_selector),
            ("next_text_filter_s", lambda: text_input.fill(filter_text), match_count_selector),
            ("video_page_s", lambda: page.locator(".video-card").last.click(), ".span"),
        ]
        latencies = {}
        for metric_name, perform_action, result_selector in actions:
            start_time = time.perf_counter()
            perform_action()
            page.wait_for_selector(result_selector)
            latencies[metric_name] = round(time.perf_counter() - start_time, 2)
        return latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lake", type=Path)
    parser.add_argument("--videos", type=int, default=100_000)
    parser.add_argument("--thumbnails", type=int, default=3, help="thumbnails per video in the replicated lake")
    parser.add_argument("--text", default="the", help="words that occur in some video's OCR text or speech")
    parser.add_argument("--s3", action="store_true", help="read the lake from a loopback S3 server")
    args = parser.parse_args()
    tables = {table_name: read_table(args.lake, table_name) for table_name in TABLE_NAMES}
    tables["thumbnails"] = limit_rows_per_video(tables["thumbnails"], args.thumbnails)
    copy_count = math.ceil(args.videos / len(tables["videos"]))
    with create_replicated_lake(args.lake, copy_count, tables, args.s3) as (lake, scratch_directory):
        site_directory = scratch_directory / "site"
        generation = run_adscope("report", lake, "--out", site_directory)
        metrics = {
            "videos": copy_count * len(tables["videos"]),
            "write_s": round(generation.wall_seconds, 2),
            "peak_mb": round(generation.peak_mb),
            "site_mb": get_directory_size_mb(site_directory),
            "files": sum(path.is_file() for path in site_directory.rglob("*")),
        }
        if not args.s3:
            metrics |= measure_page_latencies(site_directory / "index.html", args.text)
        print(json.dumps(metrics))


if __name__ == "__main__":
    main()
