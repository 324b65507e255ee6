"""Builds a large read-only lake for benchmarks by replicating the rows of a real one under new video ids.

Embeddings get random noise, so that they compress no better than real ones.
"""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import s3

TARGET_FILE_BYTES = 200 << 20
TARGET_ROW_GROUP_BYTES = 16 << 20


def read_table(lake: Path, table_name: str) -> pa.Table:
    return pa.concat_tables(pq.read_table(path) for path in sorted((lake / table_name).glob("*.parquet")))


def replicate_rows(rows: pa.Table, copy_indices: range) -> pa.Table:
    """Returns one copy of `rows` for each of `copy_indices`, with the index as a prefix of `video_id`."""
    copies = pa.concat_tables([rows] * len(copy_indices)).combine_chunks()
    prefixes = pa.array(np.repeat([f"{index:06}" for index in copy_indices], len(rows)))
    new_columns = {"video_id": pc.binary_join_element_wise(prefixes, copies["video_id"], "/")}
    if "embedding" in copies.column_names:
        embeddings = copies["embedding"].chunk(0)
        values = embeddings.values.to_numpy()
        noise = (np.random.default_rng(copy_indices.start).random(len(values), dtype=np.float32) - 0.5) * 0.002
        noisy_values = pa.array(values + noise)
        new_columns["embedding"] = pa.ListArray.from_arrays(embeddings.offsets, noisy_values, type=embeddings.type)
    return pa.table([new_columns.get(name, copies[name]) for name in copies.column_names], schema=copies.schema)


def write_replicated_lake(source_lake: Path, lake: Path, copy_count: int, tables: Mapping[str, pa.Table]) -> None:
    """Writes `copy_count` copies of `tables`, which were read from `source_lake`, to `lake`."""
    manifest_path = max((source_lake / "_log").glob("*.json"))
    manifest = json.loads(manifest_path.read_text())
    source_entries, manifest["tables"] = manifest["tables"], {}
    for table_name, rows in tables.items():
        if not len(rows):
            continue
        (lake / "_data" / table_name).mkdir(parents=True)
        copies_per_file = max(1, TARGET_FILE_BYTES // rows.nbytes)
        row_group_size = max(1, TARGET_ROW_GROUP_BYTES // rows.nbytes) * len(rows)
        for first_index in range(0, copy_count, copies_per_file):
            file_rows = replicate_rows(rows, range(first_index, min(first_index + copies_per_file, copy_count)))
            path = lake / "_data" / table_name / f"part-replicated-{first_index}.parquet"
            dictionary_columns = [name for name in file_rows.column_names if name not in ("embedding", "jpeg", "text")]
            pq.write_table(file_rows, path, row_group_size, compression="zstd", use_dictionary=dictionary_columns)
            id_range = list(pc.min_max(file_rows["video_id"]).as_py().values())
            entry = {"name": path.name, "rows": len(file_rows), "bytes": path.stat().st_size, "videos": id_range}
            manifest["tables"].setdefault(table_name, []).append(source_entries[table_name][0] | entry)
    (lake / "_log").mkdir()
    (lake / "_log" / manifest_path.name).write_text(json.dumps(manifest))


@contextlib.contextmanager
def create_replicated_lake(
    source_lake: Path, copy_count: int, tables: Mapping[str, pa.Table], on_s3: bool
) -> Iterator[tuple[str, Path]]:
    """Yields the address of a temporary replicated lake, and a scratch directory with its local copy in `lake`."""
    with tempfile.TemporaryDirectory() as directory, s3.run_server() if on_s3 else contextlib.nullcontext():
        lake = Path(directory, "lake")
        write_replicated_lake(source_lake, lake, copy_count, tables)
        yield s3.upload_path(lake, "lake") if on_s3 else str(lake), Path(directory)


def get_directory_size_mb(directory: Path) -> float:
    return round(sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6, 1)
