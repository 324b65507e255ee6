"""Times adscope and the Python pipeline on the same cores, start-up included, and checks that their outputs agree.

VIDEOS is any directory. If it has the subdirectories `ads` and `programme`, the table has a row for each, and a row for
a 10-minute 1080p recording made of their clips. A CPU with AVX-512 gets one more row, with AVX-512 disabled.
"""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from common import (
    CHECK_SCRIPT,
    REPOSITORY_ROOT,
    Measurement,
    format_table_header,
    format_table_row,
    measure_command,
    run_adscope,
)
from corpora import concatenate_segments, encode_full_hd_segments, has_audio, link_videos, list_videos

# ONNX Runtime has no such variable, so the Python pipeline's OCR still uses AVX-512. adscope reads the first one.
DISABLE_AVX512_ENV = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "CT2_FORCE_CPU_ISA": "AVX2",
}
CASE_NAMES = ["adverts", "dense", "programme", "long", "older"]
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "adscope" / "bench"
PYTHON_PIPELINE_SCRIPT = REPOSITORY_ROOT / "benches/python_pipeline.py"


@dataclass
class BenchmarkCase:
    title: str
    corpus: Path
    target_speedup: float
    job_options: list[object] = field(default_factory=list)
    env: Mapping[str, str] = field(default_factory=dict)


def convert_whisper_to_ctranslate2(model: str = "openai/whisper-base") -> Path:
    """Returns the directory of an int8 CTranslate2 conversion of `model`, which is cached."""
    directory = CACHE_DIRECTORY / f"{Path(model).name}-int8"
    if not (directory / "model.bin").exists():
        converter = [sys.executable, "-c", "from ctranslate2.converters.transformers import main; main()"]
        options = "--quantization int8 --force --copy_files tokenizer.json preprocessor_config.json".split()
        measure_command(*converter, "--model", model, *options, "--output_dir", directory)
    return directory


def write_long_recording(sources: list[Path], work_directory: Path) -> Path:
    """Returns a corpus of one recording: 10 s of each of 12 clips, five times. Neither pipeline caches repeats."""
    recording = work_directory / "long/recording.mp4"
    if not recording.exists():
        candidates = list(filter(has_audio, sources))
        clips = [candidates[index * len(candidates) // 12] for index in range(12)]
        segment_directory = work_directory / "segments"
        segments = encode_full_hd_segments(clips, segment_directory, 10, "-preset veryfast -crf 21", 25, math.inf)
        concatenate_segments(segments, 10, 600, recording, math.inf)
    return recording.parent


def prepare_case(case_name: str, video_directory: Path, work_directory: Path) -> BenchmarkCase | None:
    """Returns `None` if the case does not apply to `video_directory` or to this CPU."""
    has_subdirectories = (video_directory / "ads").is_dir() and (video_directory / "programme").is_dir()
    adverts = video_directory / "ads" if has_subdirectories else video_directory
    if case_name == "adverts":
        return BenchmarkCase(adverts.name, adverts, 4)
    if case_name == "dense":
        return BenchmarkCase(f"{adverts.name}, dense", adverts, 1.4, ["--job", REPOSITORY_ROOT / "jobs/dense.toml"])
    if case_name == "older" and has_subdirectories and "avx512" in Path("/proc/cpuinfo").read_text():
        subset = link_videos(list_videos(adverts)[::3], work_directory / "subset")
        return BenchmarkCase(f"a third of {adverts.name}, no AVX-512", subset, 2.5, env=DISABLE_AVX512_ENV)
    if case_name == "programme" and has_subdirectories:
        return BenchmarkCase("programme", video_directory / "programme", 6)
    if case_name == "long" and has_subdirectories:
        sources = list_videos(adverts) + list_videos(video_directory / "programme")
        return BenchmarkCase("10 minutes of 1080p", write_long_recording(sources, work_directory), 8)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--rows", nargs="+", choices=CASE_NAMES, default=CASE_NAMES)
    parser.add_argument("--work", type=Path, help="keep the lakes and generated inputs in this directory")
    args = parser.parse_args()
    videos = list_videos(args.videos) or sys.exit(f"no video files in {args.videos}")

    with tempfile.TemporaryDirectory() as scratch_directory:
        work_directory = args.work or Path(scratch_directory)
        work_directory.mkdir(parents=True, exist_ok=True)
        lake_directory = Path(tempfile.mkdtemp(prefix="lakes-", dir=work_directory))
        # Models are downloaded and converted before anything is timed.
        python_options = ["--whisper", convert_whisper_to_ctranslate2(), "--workers", len(os.sched_getaffinity(0))]
        warmup_corpus = link_videos([min(videos, key=os.path.getsize)], work_directory / "warmup")
        python_runs: dict[Path, Measurement] = {}
        columns = "Input", "Python", "adscope", "Speed-up", "Target", "Busy cores", "Peak memory", "Agreement"
        print(format_table_header(*columns))
        for case_name in args.rows:
            if (case := prepare_case(case_name, args.videos, work_directory)) is None:
                continue
            reference_lake, lake = lake_directory / f"python-{case.corpus.name}", lake_directory / case_name
            warmup_options = ["--out", lake_directory / f"warmup-{case_name}", "--device", "cpu"]
            run_adscope("index", warmup_corpus, *warmup_options, env=case.env, allowed_statuses=(0, 3))
            if case.corpus not in python_runs:
                command = [sys.executable, PYTHON_PIPELINE_SCRIPT, case.corpus, reference_lake, *python_options]
                python_runs[case.corpus] = measure_command(*command, env=case.env)
            options = ["--out", lake, "--device", "cpu", "--json", *case.job_options]
            indexing = run_adscope("index", case.corpus, *options, env=case.env, allowed_statuses=(0, 3))
            check_arguments = [CHECK_SCRIPT, "agree", lake, reference_lake]
            agreement = measure_command(sys.executable, *check_arguments, allowed_statuses=(0, 1))
            python_seconds = python_runs[case.corpus].wall_seconds
            speedup = python_seconds / indexing.wall_seconds
            row = format_table_row(
                case.title,
                f"{python_seconds:.1f} s",
                f"{indexing.wall_seconds:.1f} s",
                f"{speedup:.1f}x",
                f"{case.target_speedup}x{'' if speedup >= case.target_speedup else ', MISSED'}",
                f"{indexing.busy_core_count:.2f}",
                f"{indexing.peak_mb:.0f} MB",
                "FAILS" if agreement.exit_status else "passes",
            )
            print(row, flush=True)
            print(f"{case_name}: {agreement.stdout.strip() or agreement.stderr}\n{indexing.stdout}", file=sys.stderr)


if __name__ == "__main__":
    main()
