#!/usr/bin/env python3
"""Compares break detectors on recordings spliced from a third of a manifest's clips. All train on the other clips.

    benches/breaks.py MANIFEST WORK_DIR [--only detector adnet baselines comskip]

Also times jobs/breaks.toml and checks its airings. Requires ffmpeg and comskip.
"""

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import baselines
import clips
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from baselines import TimeRange
from common import CHECK_SCRIPT, REPOSITORY_ROOT, measure_command, report_target, run_adscope
from sklearn.metrics import balanced_accuracy_score

BREAKS_JOB_PATH = REPOSITORY_ROOT / "jobs/breaks.toml"
# The options of tools/splice.py for each test set.
TEST_SETS = {
    "60 s parts": ["--count", "2", "--seed", "1"],
    "300 s parts": ["--count", "1", "--seed", "2", "--part-seconds", "300"],
    "no adverts": ["--count", "1", "--seed", "3", "--spots", "0"],
}
# With a few hundred shots, the paper's batch size of 200 gives too few steps.
ADNET_TRAINING_OPTIONS = ["--epochs", "20", "--batch-size", "32"]
TARGET_REAL_TIME_FACTOR = 40
SMOOTHING_RADIUS_S = 10
RangesByVideo = dict[str, list[TimeRange]]


@dataclass
class BreakBenchmark:
    work_directory: Path
    all_clips: list[clips.Clip]
    test_clips: list[clips.Clip]

    def get_set_directory(self, set_name: str) -> Path:
        return self.work_directory / "recordings" / set_name.replace(" ", "-")

    def splice_recordings(self) -> None:
        manifest = clips.write_manifest(self.test_clips, self.work_directory / "held-out")
        for set_name, options in TEST_SETS.items():
            directory = self.get_set_directory(set_name)
            if not (directory / "truth.json").exists():
                arguments = ["broadcast", directory, "--manifest", manifest, *options]
                measure_command(sys.executable, clips.SPLICE_SCRIPT, *arguments)

    def write_split(self) -> Path:
        return clips.write_split(self.all_clips, self.test_clips, self.work_directory / "split.csv")

    def run_check(self, check_name: str, set_name: str, lake_name: str) -> str:
        directory = self.get_set_directory(set_name)
        arguments = [check_name, directory / lake_name, directory / "truth.json"]
        return measure_command(sys.executable, CHECK_SCRIPT, *arguments, allowed_statuses=(0, 1)).stdout.strip()

    def print_scores(self, title: str, lake_name: str, shot_accuracy: float | None = None) -> None:
        print(title + ("" if shot_accuracy is None else f": balanced accuracy on held-out shots {shot_accuracy:.3f}"))
        for set_name in TEST_SETS:
            print(f"  {set_name}: {self.run_check('breaks', set_name, lake_name)}", flush=True)

    def write_breaks(self, set_name: str, lake_name: str, breaks: RangesByVideo) -> None:
        """Writes a lake with only the `breaks` table, for tools/check.py."""
        rows = [
            {"video_id": video_id, "start_s": start_s, "end_s": end_s}
            for video_id, ranges in breaks.items()
            for start_s, end_s in ranges
        ]
        schema = pa.schema({"video_id": pa.string(), "start_s": pa.float64(), "end_s": pa.float64()})
        table_directory = self.get_set_directory(set_name) / lake_name / "breaks"
        table_directory.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows, schema), table_directory / "all.parquet")


def write_job_file(checkpoint: Path) -> Path:
    job_path = checkpoint.with_suffix(".toml")
    job_path.write_text(f"{BREAKS_JOB_PATH.read_text()}\n[breaks]\ndetector = {json.dumps(checkpoint.name)}\n")
    return job_path


def read_shots(lake: Path) -> RangesByVideo:
    table = duckdb.read_parquet(str(lake / "shots/*.parquet"))
    return dict(table.aggregate("video_id, list((start_s, end_s) order by start_s)").order("video_id").fetchall())


def evaluate_default_detector(benchmark: BreakBenchmark) -> bool:
    checkpoint = benchmark.work_directory / "held-out-detector"
    lake_options = clips.index_clips(benchmark.all_clips, benchmark.work_directory)
    split_path = benchmark.write_split()
    run_adscope("train", "detector", *lake_options, "--split", split_path, "--out", checkpoint, "--restart")
    job_path, wall_seconds, video_s = write_job_file(checkpoint), 0.0, 0.0
    for directory in map(benchmark.get_set_directory, TEST_SETS):
        shutil.rmtree(directory / "lake", ignore_errors=True)
        indexing = run_adscope("index", directory / "videos", "--out", directory / "lake", "--job", job_path, "--json")
        wall_seconds, video_s = wall_seconds + indexing.wall_seconds, video_s + indexing.parse_json()["video_s"]
    benchmark.print_scores("Default detector", "lake")
    for set_name in list(TEST_SETS)[:2]:
        directory, spots = benchmark.get_set_directory(set_name), benchmark.work_directory / "held-out/ads"
        run_adscope("index", directory / "videos", "--out", directory / "lake", "--job", job_path, "--spots", spots)
        print(f"  airings, {set_name}: {benchmark.run_check('airings', set_name, 'lake')}")
    real_time_factor = video_s / wall_seconds
    result = f"breaks only: {video_s:.0f} s of video at {real_time_factor:.1f}x"
    return report_target(result, real_time_factor >= TARGET_REAL_TIME_FACTOR, f"{TARGET_REAL_TIME_FACTOR}x")


def evaluate_adnet(benchmark: BreakBenchmark, streams: str) -> None:
    checkpoint, clip_directory = benchmark.work_directory / f"adnet-{streams}", benchmark.work_directory / "clips"
    options = ["--adverts", clip_directory / "adverts", "--programmes", clip_directory / "programmes"]
    options += ["--split", benchmark.write_split(), "--streams", streams, *ADNET_TRAINING_OPTIONS]
    training = run_adscope("train", "adnet", *options, "--out", checkpoint, "--json")
    for directory in map(benchmark.get_set_directory, TEST_SETS):
        lake = directory / checkpoint.name
        shutil.rmtree(lake, ignore_errors=True)
        shutil.copytree(directory / "lake", lake)
        run_adscope("index", directory / "videos", "--out", lake, "--job", write_job_file(checkpoint))
    title = f"Ad-Net, {streams} (trained in {training.wall_seconds:.0f} s)"
    benchmark.print_scores(title, checkpoint.name, training.parse_json()["test"]["balanced_accuracy"])
    print(f"  {training.stdout.strip()}")


def smooth_margins_to_breaks(shots: list[TimeRange], margins: np.ndarray) -> list[TimeRange]:
    """Merges the shots whose time-weighted mean of `margins` within `SMOOTHING_RADIUS_S` is positive."""
    start_times, end_times = np.transpose(shots)
    breaks: list[TimeRange] = []
    for start_s, end_s in shots:
        window_start_s, window_end_s = (start_s + end_s) / 2 + np.array([-SMOOTHING_RADIUS_S, SMOOTHING_RADIUS_S])
        overlaps = (np.minimum(end_times, window_end_s) - np.maximum(start_times, window_start_s)).clip(0)
        if overlaps @ margins > 0:
            breaks.append((breaks.pop()[0] if breaks and breaks[-1][1] == start_s else start_s, end_s))
    return breaks


def evaluate_svm_baselines(benchmark: BreakBenchmark) -> None:
    clip_key_frames, is_advert, is_held_out = [], [], []
    for kind in clips.CLIP_KINDS:
        for video_id, shots in read_shots(benchmark.work_directory / f"lake-{kind}").items():
            video = benchmark.work_directory / "clips" / kind / video_id
            clip_key_frames.append(baselines.extract_key_frames(video, shots))
            is_advert += [kind == "adverts"] * len(shots)
            is_held_out += [video_id in map(clips.get_video_id, benchmark.test_clips)] * len(shots)
    key_frames, labels, test_mask = np.concatenate(clip_key_frames), np.array(is_advert), np.array(is_held_out)
    recordings = [
        (set_name, video_id, shots, baselines.extract_key_frames(directory / "videos" / video_id, shots))
        for set_name, directory in zip(TEST_SETS, map(benchmark.get_set_directory, TEST_SETS), strict=True)
        for video_id, shots in read_shots(directory / "lake").items()
    ]
    print(f"{labels[test_mask].mean():.3f} of the {test_mask.sum()} held-out shots are from adverts")
    for baseline_name in baselines.FEATURE_EXTRACTORS:
        classifier = baselines.fit_classifier(baseline_name, key_frames[~test_mask], labels[~test_mask])
        breaks_by_set: dict[str, RangesByVideo] = {set_name: {} for set_name in TEST_SETS}
        for set_name, video_id, shots, recording_key_frames in recordings:
            margins = classifier.decision_function(baselines.compute_shot_features(baseline_name, recording_key_frames))
            breaks_by_set[set_name][video_id] = smooth_margins_to_breaks(shots, margins)
        for set_name, breaks in breaks_by_set.items():
            benchmark.write_breaks(set_name, baseline_name, breaks)
        predictions = classifier.predict(baselines.compute_shot_features(baseline_name, key_frames[test_mask]))
        benchmark.print_scores(baseline_name, baseline_name, balanced_accuracy_score(labels[test_mask], predictions))


def evaluate_comskip(benchmark: BreakBenchmark) -> None:
    config_path = benchmark.work_directory / "comskip.ini"
    config_path.write_text("output_edl=1\n")
    for set_name in TEST_SETS:
        output_directory, breaks = benchmark.get_set_directory(set_name) / "comskip", {}
        output_directory.mkdir(exist_ok=True)
        for video in (benchmark.get_set_directory(set_name) / "videos").iterdir():
            # Comskip's exit status reports whether it found a break, not whether it failed.
            command = ["comskip", f"--ini={config_path}", f"--output={output_directory}", str(video)]
            subprocess.run(command, capture_output=True, check=False)
            edl_lines = (output_directory / video.name).with_suffix(".edl").read_text().splitlines()
            breaks[video.name] = [(float(start_s), float(end_s)) for start_s, end_s, _ in map(str.split, edl_lines)]
        benchmark.write_breaks(set_name, "comskip", breaks)
    benchmark.print_scores("Comskip", "comskip")


def main() -> None:
    methods = ["detector", "adnet", "baselines", "comskip"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("work_directory", type=Path, help="caches recordings, lakes and checkpoints between runs")
    parser.add_argument(
        "--only", nargs="*", choices=methods, default=methods, help="`detector` must have run before the others"
    )
    args = parser.parse_args()

    all_clips = clips.read_manifest(args.manifest)
    benchmark = BreakBenchmark(args.work_directory.resolve(), all_clips, clips.split_into_folds(all_clips, 3)[0])
    benchmark.splice_recordings()
    meets_speed_target = "detector" not in args.only or evaluate_default_detector(benchmark)
    for streams in ("picture", "sound", "both") if "adnet" in args.only else ():
        evaluate_adnet(benchmark, streams)
    if "baselines" in args.only:
        evaluate_svm_baselines(benchmark)
    if "comskip" in args.only:
        evaluate_comskip(benchmark)
    sys.exit(not meets_speed_target)


if __name__ == "__main__":
    main()
