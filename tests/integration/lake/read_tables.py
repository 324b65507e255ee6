"""Prints every table of a lake as JSON, read with pyarrow and sorted by video.    read_tables.py LAKE"""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow.dataset


def read_rows(table_directory: Path) -> list[dict[str, Any]]:
    rows = pyarrow.dataset.dataset(table_directory).to_table().to_pylist()
    return sorted(rows, key=lambda row: row.get("video_id", ""))


def format_timestamp(timestamp: datetime) -> str:
    """Formats `timestamp` as chrono serializes it: with 0, 3 or 6 fractional digits."""
    precision = "microseconds" if timestamp.microsecond % 1000 else "milliseconds"
    return timestamp.isoformat(timespec=precision if timestamp.microsecond else "seconds").replace("+00:00", "Z")


print(json.dumps({path.name: read_rows(path) for path in Path(sys.argv[1]).glob("[!_]*")}, default=format_timestamp))
