"""Checks and times the real job on a GPU, and prints the Markdown tables of docs/performance.md.

    make bench-gpu [VIDEOS=DIR] [ARGS="--parts index decode --corpora long"]

Three corpora are built from the MP4 adverts in VIDEOS: `adverts` (distinct copies), `recordings` and `long` (1080p).

    index    indexes each corpus with default settings, and runs `check.py tables`
    agree    runs `check.py agree` on the adverts against the Python pipeline's CPU output
    search   searches the adverts by text and by image
    train    trains each model briefly on synthetic labels, then indexes with the checkpoints
    decode   indexes each corpus with the model stages disabled, with and without NVDEC
    python   runs python_pipeline.py on the adverts, on the same device

A step that fails or times out does not stop the others, but makes the exit status 1. A missed speed target does not.
"""

import argparse
import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import corpora
from common import (
    ADSCOPE_BINARY,
    CHECK_SCRIPT,
    Measurement,
    format_disabled_stages,
    format_table_row,
    measure_command,
    report_target,
    run_ffmpeg,
)
from gpu_monitor import GpuUsage, monitor_gpus, query_gpus
from gpu_results import CORPUS_NAMES, TARGET_PYTHON_SPEEDUP, TARGET_REAL_TIME_FACTORS, BenchmarkResults, RunResult
from pipeline import PYTHON_PIPELINE_SCRIPT, convert_whisper_to_ctranslate2
from python_pipeline import SIGLIP_MODEL

PART_NAMES = ["index", "agree", "search", "train", "decode", "python"]
MODEL_STAGES = ["frames", "ocr", "speech", "scenes", "breaks", "airings"]
# The formats that allow the trailing box of `corpora.write_distinct_copy`.
MP4_SUFFIXES = {".mp4", ".m4v", ".mov"}
RECORDING_ENCODER_OPTIONS = "-preset veryfast -b:v 6M -g 60"
RECORDING_FRAME_RATE = 30
MAX_SEGMENT_COUNT = 24
TRAINING_VIDEO_COUNT = 4
GPU_MB_PER_PYTHON_WORKER = 4096
CORE_COUNT = len(os.sched_getaffinity(0))
# Runs one check or measurement, and returns its summary line.
Step = Callable[[], str]


class CheckError(RuntimeError):
    """A command succeeded, but its output is wrong."""


class GpuBenchmark:
    def __init__(self, args: argparse.Namespace, adverts: list[Path], work_directory: Path) -> None:
        self.args, self.adverts, self.work_directory = args, adverts, work_directory
        self.results = BenchmarkResults.load(work_directory / "results.json")
        (work_directory / "logs").mkdir(parents=True, exist_ok=True)

    def list_steps(self) -> Iterator[tuple[str, Step]]:
        parts, corpus_names = self.args.parts, self.args.corpora
        if "index" in parts:
            yield "warm-up", self.warm_up_caches
            for corpus_name in corpus_names:
                yield f"index {corpus_name}", partial(self.measure_default_job, corpus_name)
                yield f"tables {corpus_name}", partial(self.run_check, "tables", self.get_lake_path(corpus_name))
        if "agree" in parts:
            yield "agree", self.check_agreement
        if "search" in parts:
            yield "search", self.check_search
        if "train" in parts:
            yield "train", self.check_training
        for corpus_name in corpus_names if "decode" in parts else []:
            for use_nvdec in [False, True] if self.args.device == "cuda" and corpus_name != "adverts" else [False]:
                name = f"decode {corpus_name}{' with NVDEC' if use_nvdec else ''}"
                yield name, partial(self.measure_decoders, corpus_name, use_nvdec)
        if "python" in parts:
            yield "python", self.measure_python_pipeline

    def run_steps(self) -> bool:
        """Returns whether every step succeeded."""
        failure_count = 0
        for name, run_step in self.list_steps():
            start_time = time.monotonic()
            try:
                summary = details = run_step()
            except Exception as error:
                failure_count += 1
                summary, details = "FAILED", f"FAILED: {type(error).__name__}: {error}"
            print(f"[{time.monotonic() - start_time:5.1f} s] {name}: {details}", flush=True)
            self.results.checks[name] = summary
            self.results.save(self.work_directory / "results.json")
        return failure_count == 0

    def run_command(self, *command: object, env: Mapping[str, str] | None = None) -> Measurement:
        return measure_command(*command, env=env, timeout_s=self.args.timeout)

    def run_adscope(self, *arguments: object, env: Mapping[str, str] | None = None) -> Measurement:
        return self.run_command(self.args.binary, *arguments, "--device", self.args.device, "--json", env=env)

    def run_check(self, *arguments: object) -> str:
        command = [sys.executable, CHECK_SCRIPT, *arguments]
        check = measure_command(*command, allowed_statuses=(0, 1), timeout_s=self.args.timeout)
        if check.exit_status:
            raise CheckError(check.stdout + check.stderr)
        return check.stdout.splitlines()[-1]

    def get_lake_path(self, name: str) -> Path:
        return self.work_directory / "lakes" / name

    def create_empty_lake_path(self, name: str) -> Path:
        shutil.rmtree(self.get_lake_path(name), ignore_errors=True)
        return self.get_lake_path(name)

    def write_job_file(self, name: str, settings: str = "") -> Path:
        models = {"frames": self.args.frames_model, "speech": self.args.speech_model}
        path = self.work_directory / f"{name}.toml"
        path.write_text("".join(f"{stage}.model = {json.dumps(model)}\n" for stage, model in models.items()) + settings)
        return path

    def copy_adverts(self, copy_count: int) -> Path:
        """The first copy keeps the file names, by which `check.py agree` matches videos with the reference."""
        corpus = self.work_directory / f"corpora/adverts-{copy_count}"
        for copy_index in range(copy_count):
            for advert in self.adverts:
                path = corpus / (f"copy{copy_index}-{advert.name}" if copy_index else advert.name)
                if not path.exists():
                    corpora.write_distinct_copy(advert, path, copy_index)
        return corpus

    def build_recordings(self, recording_count: int, duration_s: int) -> Path:
        """Encodes `--recording-s` of the adverts once, and builds every recording from that by stream copy."""
        corpus = self.work_directory / f"corpora/recordings-{recording_count}x{duration_s}"
        if (corpus / f"{recording_count - 1}.mp4").exists():
            return corpus
        clips = list(filter(corpora.has_audio, self.adverts[:MAX_SEGMENT_COUNT]))
        if not clips:
            raise CheckError(f"no advert in {self.args.videos} has audio")
        segment_s = self.args.recording_s / len(clips)
        segment_directory = self.work_directory / f"corpora/segments-{self.args.recording_s}"
        segments = corpora.encode_full_hd_segments(
            clips, segment_directory, segment_s, RECORDING_ENCODER_OPTIONS, RECORDING_FRAME_RATE, self.args.timeout
        )
        corpora.concatenate_segments(segments, segment_s, duration_s, corpus / "0.mp4", self.args.timeout)
        for index in range(1, recording_count):
            corpora.write_distinct_copy(corpus / "0.mp4", corpus / f"{index}.mp4", index)
        return corpus

    def build_corpus(self, corpus_name: str) -> Path:
        if corpus_name == "adverts":
            return self.copy_adverts(self.args.copies)
        if corpus_name == "recordings":
            return self.build_recordings(self.args.recordings, self.args.recording_s)
        return self.build_recordings(1, self.args.long_s)

    def monitor_device(self) -> contextlib.AbstractContextManager[GpuUsage]:
        return monitor_gpus() if self.args.device == "cuda" else contextlib.nullcontext(GpuUsage())

    def record_run(self, name: str, video_count: int, video_s: float, run: Measurement, gpu: GpuUsage) -> RunResult:
        host_usage = run.wall_seconds, run.busy_core_count, run.peak_mb
        result = RunResult(video_count, video_s, *host_usage, gpu.compute_percent, gpu.decoder_percent, gpu.peak_mb)
        self.results.runs[name] = result
        print(format_table_row(name, *result.format_cells()), flush=True)
        return result

    def measure_indexing(
        self, run_name: str, corpus: Path, lake_name: str, job_path: Path, env: Mapping[str, str] | None = None
    ) -> tuple[RunResult, Counter[str]]:
        """Indexes `corpus` into an empty lake. Returns the result and the number of passes by decoder."""
        options = ["--out", self.create_empty_lake_path(lake_name), "--job", job_path]
        with self.monitor_device() as gpu_usage:
            run = self.run_adscope("index", corpus, *options, "--log-level=debug", "--log-format=json", env=env)
        (self.work_directory / f"logs/{lake_name}.jsonl").write_text(run.stderr + run.stdout)
        summary, video_count = run.parse_json(), len(list(corpus.iterdir()))
        if summary["decoded"] != video_count or summary["partial"]:
            raise CheckError(f"expected {video_count} completely decoded videos: {run.stdout}")
        result = self.record_run(run_name, video_count, summary["video_s"], run, gpu_usage)
        print(f"  stage seconds: {json.dumps({name: round(s, 1) for name, s in summary['stage_seconds'].items()})}")
        events = [json.loads(line) for line in run.stderr.splitlines() if line.startswith("{")]
        result.model_statistics = [event for event in events if event.get("message") == "model statistics"]
        for warning, count in Counter(event["message"] for event in events if event["level"] == "WARN").most_common(5):
            print(f"  {count} x warning: {warning}")
        return result, Counter(event["decoder"] for event in events if event.get("message") == "decoded")

    def warm_up_caches(self) -> str:
        """Downloads and hashes the models, so that the timed runs start as a nightly run does."""
        options = ["--out", self.create_empty_lake_path("warmup"), "--job", self.write_job_file("default")]
        run = self.run_adscope("index", min(self.adverts, key=os.path.getsize), *options)
        return f"one advert in {run.wall_seconds:.1f} s"

    def measure_default_job(self, corpus_name: str) -> str:
        corpus, job_path = self.build_corpus(corpus_name), self.write_job_file("default")
        result, pass_counts = self.measure_indexing(f"{corpus_name}: adscope", corpus, corpus_name, job_path)
        summary, target = f"{result.real_time_factor:.1f}x real time", TARGET_REAL_TIME_FACTORS[corpus_name]
        if self.args.device == "cuda":
            report_target(f"  {summary}", result.real_time_factor >= target, f"{target}x on an H100 with 16 cores")
        return f"{summary}; passes by decoder: {dict(pass_counts)}"

    def measure_decoders(self, corpus_name: str, use_nvdec: bool) -> str:
        job_path = self.write_job_file("decode", format_disabled_stages(MODEL_STAGES))
        run_name = f"{corpus_name}: decoding only, {'CPU and NVDEC' if use_nvdec else 'CPU'}"
        lake_name, env = f"decode-{corpus_name}", {"ADSCOPE_HARDWARE_DECODERS": "0"}
        if use_nvdec:
            lake_name, env = f"{lake_name}-nvdec", {}
        result, pass_counts = self.measure_indexing(run_name, self.build_corpus(corpus_name), lake_name, job_path, env)
        if use_nvdec and not pass_counts["nvdec"]:
            raise CheckError(f"NVDEC was not used: see logs/{lake_name}.jsonl in the work directory")
        return f"{result.real_time_factor:.1f}x real time; passes by decoder: {dict(pass_counts)}"

    def get_advert_lake(self) -> Path:
        if not self.get_lake_path("adverts").exists():
            self.measure_default_job("adverts")
        return self.get_lake_path("adverts")

    def build_python_command(self, corpus: Path, lake: Path, device: str, worker_count: int) -> list[object]:
        speech_model = self.args.speech_model
        whisper = speech_model if device == "cuda" else convert_whisper_to_ctranslate2(speech_model)
        options = ["--whisper", whisper, "--siglip", self.args.frames_model, "--device", device]
        return [sys.executable, PYTHON_PIPELINE_SCRIPT, corpus, lake, *options, "--workers", worker_count]

    def check_agreement(self) -> str:
        reference_lake = self.args.reference_lake or self.get_lake_path("reference")
        if not self.args.reference_lake and not reference_lake.exists():
            worker_count = min(CORE_COUNT, len(self.adverts))
            self.run_command(*self.build_python_command(self.copy_adverts(1), reference_lake, "cpu", worker_count))
        return self.run_check("agree", self.get_advert_lake(), reference_lake)

    def measure_python_pipeline(self) -> str:
        """Uses one worker per core, as far as GPU memory allows. With fewer copies, the time is extrapolated."""
        copy_count = self.args.python_copies or self.args.copies
        worker_count = self.args.python_workers or min(CORE_COUNT, copy_count * len(self.adverts))
        if self.args.device == "cuda" and not self.args.python_workers:
            worker_count = max(1, min(worker_count, int(query_gpus("memory.total")[0]) // GPU_MB_PER_PYTHON_WORKER))
        corpus, lake = self.copy_adverts(copy_count), self.create_empty_lake_path("python")
        command = self.build_python_command(corpus, lake, self.args.device, worker_count)
        with self.monitor_device() as gpu_usage:
            run = self.run_command(*command)
        (self.work_directory / "logs/python.log").write_text(run.stderr + run.stdout)
        summary = json.loads(run.stdout.splitlines()[-1])
        if summary["failed"]:
            raise CheckError(f"{summary['failed']} videos failed: see the `error` column in {lake}/videos")
        run_name = f"adverts: Python, {worker_count} workers"
        python_s = self.record_run(run_name, summary["videos"], summary["video_s"], run, gpu_usage).wall_s
        print(f"  stage seconds: {json.dumps(summary['core_s'])}")
        self.get_advert_lake()
        adscope = self.results.runs["adverts: adscope"]
        is_extrapolated = adscope.video_count != summary["videos"]
        if is_extrapolated:
            python_s += (adscope.video_s - summary["video_s"]) / summary["x_realtime_after_startup"]
        speedup = python_s / adscope.wall_s
        result = f"adscope is {speedup:.1f}x as fast"
        result += f" (Python extrapolated to {python_s:.0f} s for {adscope.video_count} videos)" * is_extrapolated
        report_target(f"  {result}", speedup >= TARGET_PYTHON_SPEEDUP, f"{TARGET_PYTHON_SPEEDUP}x")
        return result

    def build_model_option(self, flag: str) -> list[str]:
        """A lake stores only the name of a local SigLIP directory, so commands that read it need the path."""
        return [flag, self.args.frames_model] if Path(self.args.frames_model).is_dir() else []

    def check_search(self) -> str:
        """A frame of the first advert, as an image query, must rank a copy of that advert first."""
        lake, advert, image = self.get_advert_lake(), self.adverts[0], self.work_directory / "query.png"
        run_ffmpeg("-ss", corpora.probe_duration_s(advert) / 3, "-i", advert, "-frames:v", 1, image)
        options = self.build_model_option("--model")
        text_search = self.run_adscope("search", lake, "a car on a road", *options)
        image_search = self.run_adscope("search", lake, "--image", image, *options)
        text_hits, image_hits = (search.parse_json()["results"] for search in (text_search, image_search))
        if not text_hits or not image_hits or not image_hits[0]["video_id"].endswith(advert.name):
            raise CheckError(f"expected text hits, and {advert.name} first:\n{text_search.stdout}{image_search.stdout}")
        return f"{text_search.wall_seconds:.1f} s by text, {image_search.wall_seconds:.1f} s by image"

    def write_training_data(self, directory: Path) -> None:
        """Writes videos in two categories, with each half labelled as a scene. The last video is for validation."""
        truth, split_lines = {}, ["video_id,part\n"]
        for index in range(TRAINING_VIDEO_COUNT):
            video_id, advert = f"category{index % 2}/{index}.mp4", self.adverts[index % len(self.adverts)]
            duration_s = corpora.probe_duration_s(corpora.write_distinct_copy(advert, directory / video_id, index))
            halves = {"first half": [0, duration_s / 2], "second half": [duration_s / 2, duration_s]}
            truth[video_id] = {"annotations": [{"segment": half, "labels": [name]} for name, half in halves.items()]}
            split_lines.append(f"{video_id},{'validation' if index == TRAINING_VIDEO_COUNT - 1 else 'train'}\n")
        (directory / "truth.json").write_text(json.dumps(truth))
        (directory / "split.csv").write_text("".join(split_lines))

    def check_training(self) -> str:
        directory, lake = self.work_directory / "training", self.create_empty_lake_path("training")
        self.write_training_data(directory)
        self.run_adscope("index", directory, "--out", lake, "--job", self.write_job_file("default"))
        scene_options = ["--lake", lake, "--truth", directory / "truth.json", "--epochs", 2]
        scene_options += self.build_model_option("--frames-model")
        options_by_model = {
            "segmenter": scene_options,
            "tagger": [*scene_options, "--text-model", self.args.text_model],
            "backbone": [*scene_options, "--model", self.args.backbone],
            # The same videos stand for both classes, since only the training step is under test.
            "detector": ["--adverts", lake, "--programmes", lake, *self.build_model_option("--model")],
            "adnet": ["--adverts", directory, "--programmes", directory, "--epochs", 2],
        }

        def train_model(model: str) -> str:
            options = ["--split", directory / "split.csv", "--out", directory / model, "--restart"]
            run = self.run_adscope("train", model, *options_by_model[model], *options)
            return f"{model} {run.wall_seconds:.1f} s"

        with ThreadPoolExecutor(CORE_COUNT) as pool:
            futures = [pool.submit(train_model, model) for model in options_by_model]
        if any(future.exception() for future in futures):
            raise CheckError("\n".join(str(future.exception() or future.result()) for future in futures))
        settings = (
            'scenes.checkpoints = ["training/segmenter"]\ntags.checkpoints = ["training/tagger"]\n'
            'features.models = ["training/backbone"]\nbreaks.detector = "training/adnet"\n'
        )
        run = self.run_adscope("index", directory, "--out", lake, "--job", self.write_job_file("trained", settings))
        return f"{', '.join(future.result() for future in futures)}; indexing with them {run.wall_seconds:.1f} s"


def resolve_model(model: str) -> str:
    """Makes a directory absolute, because paths in a job file are relative to that file."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", type=Path, help="a directory of MP4 adverts")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--parts", nargs="+", choices=PART_NAMES, default=PART_NAMES)
    parser.add_argument("--corpora", nargs="+", choices=CORPUS_NAMES, default=CORPUS_NAMES, help="for index and decode")
    parser.add_argument("--timeout", type=float, default=1800, metavar="SECONDS", help="per command (default: 1800)")
    parser.add_argument("--work", type=Path, help="keep corpora, lakes, logs and results here; later runs add to them")
    sizes = parser.add_argument_group("sizes")
    sizes.add_argument("--copies", type=int, default=20, help="copies of each advert (default: 20)")
    sizes.add_argument("--recordings", type=int, default=16, help="number of recordings (default: 16)")
    sizes.add_argument("--recording-s", type=int, default=180, help="duration of each recording (default: 180)")
    sizes.add_argument("--long-s", type=int, default=3600, help="duration of the long recording (default: 3600)")
    sizes.add_argument("--python-copies", type=int, help="copies for the Python pipeline (default: --copies)")
    sizes.add_argument("--python-workers", type=int, help="default: one per core, at most one per 4 GB of GPU memory")
    paths = parser.add_argument_group("paths", "A model is a hub name or a directory. ADSCOPE_OCR_MODEL applies too.")
    paths.add_argument("--binary", type=Path, default=ADSCOPE_BINARY)
    paths.add_argument("--frames-model", type=resolve_model, default=SIGLIP_MODEL)
    paths.add_argument("--speech-model", type=resolve_model, default="openai/whisper-base")
    paths.add_argument("--text-model", type=resolve_model, default="sentence-transformers/all-MiniLM-L6-v2")
    paths.add_argument("--backbone", type=resolve_model, default="timm/resnet18.a1_in1k")
    paths.add_argument("--reference-lake", type=Path, help="existing CPU output of python_pipeline.py for VIDEOS")
    return parser.parse_args()


def main() -> bool:
    args = parse_arguments()
    adverts = [video for video in corpora.list_videos(args.videos) if video.suffix.lower() in MP4_SUFFIXES]
    if not adverts:
        sys.exit(f"no MP4 files in {args.videos}")
    if len({advert.name for advert in adverts}) < len(adverts):
        sys.exit(f"the file names in {args.videos} must be unique")
    if args.device == "cuda" and not shutil.which("nvidia-smi"):
        sys.exit("nvidia-smi is not on PATH; pass --device cpu and small sizes to run without a GPU")
    host = f"{', '.join(query_gpus('name')) if args.device == 'cuda' else 'No GPU'}, {CORE_COUNT} cores"
    print(host, flush=True)
    with contextlib.nullcontext(args.work) if args.work else tempfile.TemporaryDirectory() as work_directory:
        benchmark = GpuBenchmark(args, adverts, Path(work_directory).resolve())
        succeeded = benchmark.run_steps()
    print(f"\n{host}\n\n{benchmark.results.format_markdown()}")
    return succeeded


if __name__ == "__main__":
    sys.exit(not main())
