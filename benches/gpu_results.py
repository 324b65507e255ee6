"""The results of benches/gpu.py, their JSON file, and their Markdown tables."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from common import format_table_header, format_table_row

CORPUS_NAMES = ["adverts", "recordings", "long"]
TARGET_REAL_TIME_FACTORS = {"adverts": 300, "recordings": 150, "long": 100}
TARGET_PYTHON_SPEEDUP = 4


@dataclass
class RunResult:
    """One timed run over a corpus, start-up included."""

    video_count: int
    video_s: float
    wall_s: float
    busy_core_count: float
    peak_mb: float
    gpu_percent: float | None
    nvdec_percent: float | None
    gpu_peak_mb: float | None
    # The fields of adscope's "model statistics" log events.
    model_statistics: list[dict[str, Any]] = field(default_factory=list)

    @property
    def real_time_factor(self) -> float:
        return self.video_s / self.wall_s

    def format_cells(self) -> list[str]:
        return [
            f"{self.video_count} videos, {self.video_s / 60:.0f} min",
            f"{self.wall_s:.1f} s",
            f"{self.real_time_factor:.1f}x",
            f"{self.busy_core_count:.1f}",
            *("" if percent is None else f"{percent:.0f}%" for percent in (self.gpu_percent, self.nvdec_percent)),
            *("" if mb is None else f"{mb / 1024:.1f} GB" for mb in (self.peak_mb, self.gpu_peak_mb)),
        ]


@dataclass
class BenchmarkResults:
    """Accumulates over invocations that share a work directory."""

    # Keyed by "CORPUS: CONFIGURATION".
    runs: dict[str, RunResult] = field(default_factory=dict)
    # The summary line of each check or step, by name.
    checks: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "BenchmarkResults":
        if not path.exists():
            return cls()
        stored = json.loads(path.read_text())
        return cls({name: RunResult(**run) for name, run in stored["runs"].items()}, stored["checks"])

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    def format_markdown(self) -> str:
        return "\n\n".join(filter(None, [self.format_runs(), self.format_model_limits(), self.format_checks()]))

    def format_runs(self) -> str:
        names = sorted(self.runs, key=lambda name: CORPUS_NAMES.index(name.split(":")[0]))
        rows = [[name, *self.runs[name].format_cells()] for name in names]
        columns = "Run", "Input", "Time", "Real time", "Busy cores", "GPU", "NVDEC", "Host memory", "GPU memory"
        return format_table(columns, rows)

    def format_model_limits(self) -> str:
        """`busy_s` includes packing and post-processing and is summed over threads, so limits are lower bounds."""
        rows = [
            [
                name.split(":")[0],
                f"{model['model']} on {model['device']}",
                model["input_count"],
                f"{model['input_count'] / model['batch_count']:.1f}",
                f"{1000 * model['queue_s'] / model['input_count']:.0f} ms",
                f"{model['input_count'] / model['busy_s']:.1f}",
                f"{run.video_s / model['busy_s']:.1f}x",
            ]
            for name, run in self.runs.items()
            for model in run.model_statistics
            if model["input_count"] and model["busy_s"]
        ]
        columns = "Input", "Model", "Inputs", "Mean batch size", "Mean queue time", "Inputs per second", "Limit"
        return format_table(columns, rows)

    def format_checks(self) -> str:
        return format_table(("Check", "Result"), [[name, summary] for name, summary in self.checks.items()])


def format_table(columns: tuple[str, ...], rows: list[list[Any]]) -> str:
    """Returns an empty string if there are no `rows`."""
    return "\n".join([format_table_header(*columns), *(format_table_row(*row) for row in rows)]) if rows else ""
