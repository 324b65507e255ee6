"""Runs `check.py tables` and `check.py same` on many lakes in one process.    check_lakes.py REFERENCE LAKE..."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "tools"))
import check

reference_lake, *lakes = sys.argv[1:]
assert lakes
for lake in lakes:
    for passed, details in (check.check_tables(lake), check.check_same_rows(lake, reference_lake)):
        assert passed, f"{lake}: {details}"
