"""Runs the code in the manual on the lake in the current directory.    manual.py REPOSITORY"""

import re
import sys
from pathlib import Path

import duckdb

repository = Path(sys.argv[1])
manual = "".join((repository / "docs" / page).read_text() for page in ("warehouses.md", "lake.md"))

EXPECTED_RESULTS = {
    "What share": [("one", "cola", 2, 30, 75), ("one", "juice", 1, 10, 25)],
    "How many minutes": [("one", 6)],
    "How soon": [("cola.mp4", 2, "shown"), ("juice.mp4", 7.5, "said")],
    "Which product": [("drink", 30, 2), ("food", 5, 1)],
    "Which videos open": [("cola.mp4", "juice.mp4", 0.8), ("juice.mp4", "news.ts", 0.6), ("cola.mp4", "news.ts", 0)],
    "The scenes in the newest": [("cola.mp4", 2), ("juice.mp4", 2), ("news.ts", 1)],
}

for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
    exec(code, {})

database = duckdb.connect()
for script in ("create.sql", "load.sql"):
    database.execute((repository / "schemas/duckdb" / script).read_text())
queries = re.findall(r"```sql\n-- (.*?)\n(.*?)```", manual, re.DOTALL)
results = {title: database.execute(sql).fetchall() for title, sql in queries}

[(_, new_files)] = results.pop("The files of each run")
assert duckdb.read_parquet([f"lake/{path}" for path in new_files["tags"]]).count("*").fetchall() == [(5,)]
for (title, rows), (title_prefix, expected_rows) in zip(results.items(), EXPECTED_RESULTS.items(), strict=True):
    assert title.startswith(title_prefix) and rows == expected_rows, f"{title} {rows}"
