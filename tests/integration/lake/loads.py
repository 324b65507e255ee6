"""Loads the lake versions that warehouses.rs saved into DuckDB and ClickHouse.    loads.py DIRECTORY LAKE"""

import io
import shutil
import sys
from pathlib import Path

import duckdb
import polars
import pyarrow.dataset
import pyarrow.parquet
from chdb.session import Session

directory, lake = map(Path, sys.argv[1:])


class DuckDB:
    name = "duckdb"
    update_sql = "update {} set end_s = -1 where video_id in ('kept', 'retagged')"
    comments_sql = "select comment from duckdb_columns() where table_name = 'shots'"

    def __init__(self):
        self.database = duckdb.connect(str(directory / "ads.duckdb"))

    def execute(self, sql):
        with self.database.cursor() as session:
            session.execute(sql)

    def select(self, sql):
        return self.database.sql(sql).to_arrow_table().to_pylist()


class ClickHouse:
    name = "clickhouse"
    update_sql = "alter table {} update end_s = -1 where video_id in ('kept', 'retagged') settings mutations_sync = 1"
    comments_sql = "select comment from system.columns where table = 'shots'"

    def __init__(self):
        self.session = Session(str(directory / "clickhouse"))

    def execute(self, sql):
        self.session.query(sql)

    def select(self, sql):
        parquet_bytes = self.session.query(sql, "Parquet").bytes()
        return pyarrow.parquet.read_table(io.BytesIO(parquet_bytes)).to_pylist() if parquet_bytes else []


def load_version(warehouse, version_name):
    shutil.rmtree(lake)
    shutil.copytree(directory / version_name / "lake", lake)
    warehouse.execute((directory / version_name / f"{warehouse.name}.sql").read_text())


def sort_rows(rows):
    keys = ("video_id", "run_id", "start_s", "time_s", "scene")
    return sorted(rows, key=lambda row: [str(row.get(key)) for key in keys])


def read_tables(version_name):
    """Reads every table with pyarrow, and asserts that Polars returns the same rows."""
    paths = list((directory / version_name / "lake").glob("[!_]*"))
    tables = {path.name: sort_rows(pyarrow.dataset.dataset(path).to_table().to_pylist()) for path in paths}
    for path in paths:
        assert sort_rows(polars.read_parquet(path / "*.parquet").to_dicts()) == tables[path.name], path
    return tables


def assert_tables_equal(warehouse, tables):
    for table, rows in tables.items():
        loaded = sort_rows(warehouse.select(f"select * from {table}"))
        assert loaded == rows, f"{warehouse.name}.{table}: {loaded} != {rows}"


def assert_load_fails(warehouse, version_name, message):
    try:
        load_version(warehouse, version_name)
    except Exception as error:
        assert message in str(error), error
    else:
        raise AssertionError(f"{warehouse.name} loaded {version_name}")


first, later = read_tables("first"), read_tables("later")
assert [row["video_id"] for row in later["videos"]] == ["edited", "kept", "retagged", "广告 'x'"]
assert later["videos"][0]["order"] == 7 and len(later["airings"]) == 3 and len(later["runs"]) == 3
for row in later["shots"]:
    row["end_s"] = -1 if row["video_id"] in ("kept", "retagged") else row["end_s"]

for warehouse in (DuckDB(), ClickHouse()):
    load_version(warehouse, "first")
    assert_tables_equal(warehouse, first)
    assert {"comment": "End, in seconds from the first displayed frame."} in warehouse.select(warehouse.comments_sql)
    # Rows that did not change in the lake are not reloaded, so this modification must persist.
    warehouse.execute(warehouse.update_sql.format("shots"))
    load_version(warehouse, "later")
    assert_tables_equal(warehouse, later)
    load_version(warehouse, "later")
    assert_load_fails(warehouse, "busy", "a job is writing to the lake")
    assert_load_fails(warehouse, "another", "these tables contain another lake")
    assert_tables_equal(warehouse, later)
