"""Samples GPU utilization and memory with nvidia-smi."""

import contextlib
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

from common import measure_command

QUERY_COMMAND = ["nvidia-smi", "--format=csv,noheader,nounits"]


@dataclass
class GpuUsage:
    """Utilization is the mean over time and GPUs, and `peak_mb` the maximum of one GPU. `None` if not reported."""

    compute_percent: float | None = None
    decoder_percent: float | None = None
    peak_mb: float | None = None


def query_gpus(field_name: str) -> list[str]:
    """Returns the value of an nvidia-smi field for each GPU."""
    return measure_command(*QUERY_COMMAND, f"--query-gpu={field_name}", timeout_s=60).stdout.splitlines()


@contextlib.contextmanager
def monitor_gpus() -> Iterator[GpuUsage]:
    """Yields a `GpuUsage` that is filled in when the context exits."""
    usage, fields = GpuUsage(), "utilization.gpu,utilization.decoder,memory.used"
    with tempfile.TemporaryFile("w+") as output:
        sampler = subprocess.Popen([*QUERY_COMMAND, f"--query-gpu={fields}", "--loop-ms=250"], stdout=output)
        try:
            yield usage
        finally:
            sampler.terminate()
            sampler.wait()
        output.seek(0)
        samples = [values for line in output if len(values := line.strip().split(", ")) == 3]
    # A field that the GPU does not support is `[N/A]`.
    compute, decoder, memory = ([float(row[i]) for row in samples if row[i].isdigit()] for i in range(3))
    usage.compute_percent = statistics.fmean(compute) if compute else None
    usage.decoder_percent = statistics.fmean(decoder) if decoder else None
    usage.peak_mb = max(memory, default=None)
