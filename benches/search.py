"""Measures the recall or the latency of `adscope search`.

    search.py LAKE --queries CSV
    search.py LAKE [--frames N] [--s3]

The CSV has the columns `query` and `video` (a file name), like search_queries.csv, which is model-labelled.
For latency, the lake is replicated to N frames; a million need 4 GB of temporary space.
"""

import argparse
import csv
import json
import math
import statistics
import time
from pathlib import Path
from typing import Any

from common import run_adscope, run_ffmpeg
from replicated_lake import create_replicated_lake, get_directory_size_mb, read_table

TABLE_NAMES = ["videos", "frames", "ocr", "speech", "scenes", "tags"]


def measure_recall(lake: Path, queries_path: Path) -> dict[str, int]:
    ranks = []
    with queries_path.open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            hits = run_adscope("search", lake, "--json", row["query"]).parse_json()["results"]
            file_names = [Path(hit["video_id"]).name for hit in hits]
            ranks.append(file_names.index(row["video"]) + 1 if row["video"] in file_names else None)
            print(f"rank {ranks[-1] or '-':>2}  {row['query']}")
    return {"queries": len(ranks), **{f"top_{k}": sum(bool(rank and rank <= k) for rank in ranks) for k in (1, 3)}}


def measure_latency(source_lake: Path, frame_count: int, on_s3: bool) -> dict[str, Any]:
    tables = {table_name: read_table(source_lake, table_name) for table_name in TABLE_NAMES}
    copy_count = math.ceil(frame_count / len(tables["frames"]))
    with create_replicated_lake(source_lake, copy_count, tables, on_s3) as (lake, directory):
        env, query_image = {"XDG_CACHE_HOME": str(directory / "cache")}, directory / "query.png"
        # adscope's own cache starts empty, but the model cache is shared.
        (directory / "cache").mkdir()
        (directory / "cache/huggingface").symlink_to(Path.home() / ".cache/huggingface")
        run_ffmpeg("-f", "lavfi", "-i", "mandelbrot", "-frames", 1, query_image)
        index_build = run_adscope("search", lake, "--json", "--update-index", env=env)
        metrics = index_build.parse_json() | {
            "build_s": round(index_build.wall_seconds, 2),
            "build_peak_mb": round(index_build.peak_mb),
            "index_mb": get_directory_size_mb(directory / ("cache/adscope/search" if on_s3 else "lake/_search")),
            "frames_table_mb": get_directory_size_mb(directory / "lake/_data/frames"),
        }
        # A varying number in each query defeats the cache of text embeddings.
        for query_kind, (template, *options) in {
            "description": ["red car at night {}"],
            "chinese": ["喝啤酒的年轻人{}"],
            "with_tag": ["people in the street {}", "--tag", tables["tags"]["label"][0].as_py()],
            "image": ["--image", str(query_image)],
            "words_only": ["great ideas {}", "--words-only"],
        }.items():
            queries = (template.format(time.time_ns() % 9973) for _ in range(3))
            latencies = [run_adscope("search", lake, query, *options, env=env).wall_seconds for query in queries]
            metrics[f"{query_kind}_s"] = round(statistics.median(latencies), 2)
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lake", type=Path)
    parser.add_argument("--queries", type=Path)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--s3", action="store_true", help="read the lake from a loopback S3 server")
    args = parser.parse_args()
    if args.queries:
        print(json.dumps(measure_recall(args.lake, args.queries)))
    else:
        print(json.dumps(measure_latency(args.lake, args.frames, args.s3)))


if __name__ == "__main__":
    main()
