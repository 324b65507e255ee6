"""Times `adscope eval` on synthetic predictions in each format. With --known, also checks a set with known scores.

    make bench-evaluation ARGS="--known DIR"

DIR contains truth.json, predictions.json, labels.txt and expected.json (average_map, boundary_f1, score).
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import report_target, run_adscope

LABEL_COUNT, SCENES_PER_VIDEO, PREDICTIONS_PER_SCENE, TRUE_LABELS_PER_SCENE = 82, 12, 20, 4
PARALLELISM_OPTIONS = [("--workers", 1), ("--workers", 4), ("--processes", 3)]


def check_known_scores(directory: Path) -> list[bool]:
    arguments = ["eval", "--truth", directory / "truth.json", "--predictions", directory / "predictions.json"]
    arguments += ["--labels", directory / "labels.txt", "--json"]
    results = [run_adscope(*arguments, *options).parse_json() for options in PARALLELISM_OPTIONS]
    expected = json.loads((directory / "expected.json").read_text())
    expected_keys = {"map": "average_map", "f1": "boundary_f1", "score": "score"}
    max_error = max(abs(results[0][key] - expected[expected_key]) for key, expected_key in expected_keys.items())
    is_deterministic = all(result == results[0] for result in results)
    total_s, startup_s = (
        statistics.median(run_adscope(*command).core_seconds for _ in range(9))
        for command in (arguments, ["--version"])
    )
    cpu_time = f"{total_s:.3f} core-seconds, including {startup_s:.3f} for start-up"
    return [
        report_target(f"{directory.name}: maximum error {max_error:.0e}", max_error < 1e-6, "under 1e-6"),
        report_target(f"{directory.name}: results with {PARALLELISM_OPTIONS}", is_deterministic, "identical"),
        report_target(f"{directory.name}: {cpu_time}", total_s < 0.3, "under 0.3"),
    ]


def generate_predictions(directory: Path, prediction_count: int) -> None:
    """Simulates a mediocre model: boundaries have Gaussian noise, and true labels score higher on average."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    rng = np.random.default_rng(4)
    video_count = math.ceil(prediction_count / (SCENES_PER_VIDEO * PREDICTIONS_PER_SCENE))
    scene_shape = (video_count, SCENES_PER_VIDEO)
    true_boundaries = np.pad(rng.uniform(1.5, 6, scene_shape).cumsum(1), ((0, 0), (1, 0))).round(3)
    predicted_boundaries = np.sort((true_boundaries + rng.normal(0, 0.3, true_boundaries.shape)).clip(0), 1).round(3)
    label_ranks = rng.random((*scene_shape, LABEL_COUNT)) * np.linspace(1, 6, LABEL_COUNT)
    label_indices = label_ranks.argsort(2)[..., :PREDICTIONS_PER_SCENE]
    is_true_label = np.arange(PREDICTIONS_PER_SCENE) < TRUE_LABELS_PER_SCENE
    scores = (rng.random(label_indices.shape) * 0.7 + 0.3 * is_true_label).round(6)
    boundary_scores = rng.random(scene_shape).round(3)
    label_names = np.array([f"label-{index}" for index in range(LABEL_COUNT)])
    video_ids = np.array([f"{index:032x}.mp4" for index in range(video_count)])
    (directory / "labels.txt").write_text("\n".join(label_names))

    def build_scenes(boundaries: np.ndarray, video_index: int, label_count: int) -> list[dict]:
        return [
            {
                "segment": boundaries[video_index, scene_index : scene_index + 2].tolist(),
                "labels": label_names[label_indices[video_index, scene_index, :label_count]].tolist(),
            }
            for scene_index in range(SCENES_PER_VIDEO)
        ]

    with open(directory / "truth.json", "w") as truth, open(directory / "predictions.json", "w") as submission:
        for video_index in range(video_count):
            true_scenes = build_scenes(true_boundaries, video_index, TRUE_LABELS_PER_SCENE)
            predicted_scenes = build_scenes(predicted_boundaries, video_index, PREDICTIONS_PER_SCENE)
            for scene, scene_scores in zip(predicted_scenes, scores[video_index], strict=True):
                scene["scores"] = scene_scores.tolist()
            for file, entry in ((truth, {"annotations": true_scenes}), (submission, {"result": predicted_scenes})):
                file.write(f'{"," if video_index else "{"}"{video_ids[video_index]}": {json.dumps(entry)}')
                file.write("}" if video_index == video_count - 1 else "")
    table = pa.table({
        "video_id": pa.array(video_ids).take(np.arange(video_count).repeat(SCENES_PER_VIDEO * PREDICTIONS_PER_SCENE)),
        "start_s": predicted_boundaries[:, :-1].repeat(PREDICTIONS_PER_SCENE),
        "end_s": predicted_boundaries[:, 1:].repeat(PREDICTIONS_PER_SCENE),
        "label": pa.array(label_names).take(label_indices.ravel()),
        "score": scores.ravel(),
        "boundary_score": boundary_scores.repeat(PREDICTIONS_PER_SCENE),
    })  # fmt: skip
    pyarrow.parquet.write_table(table, directory / "predictions.parquet", compression="zstd")
    pyarrow.csv.write_csv(table, directory / "predictions.csv")


def measure_synthetic_predictions(directory: Path, prediction_count: int) -> list[bool]:
    if not (directory / "predictions.csv").exists():
        # Runs in a subprocess, because a child's peak memory starts at that of its parent.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(generate_predictions, directory, prediction_count).result()
    arguments = ["eval", "--truth", directory / "truth.json", "--labels", directory / "labels.txt", "--json"]
    targets_met, scores = [], set()
    for suffix, flags in [("json", []), ("csv", []), ("parquet", []), ("parquet", ["--bootstrap=0", "--sweep"])]:
        run = run_adscope(*arguments, "--predictions", directory / f"predictions.{suffix}", *flags)
        scores.add(run.parse_json()["score"])
        usage = f"{run.wall_seconds:.1f} s, {run.core_seconds:.1f} core-seconds, {run.peak_mb:.0f} MB"
        result = f"{prediction_count:,} in {' '.join([suffix, *flags])}: {usage}"
        targets_met.append(report_target(result, run.wall_seconds < 30 and run.peak_mb < 4000, "30 s and 4 GB"))
    return [*targets_met, report_target(f"scores: {scores}", len(scores) == 1, "the same score in every format")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--known", type=Path, metavar="DIR")
    parser.add_argument("--predictions", type=int, default=10_000_000, help="0 skips the synthetic run")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="cache the synthetic files in DIR")
    args = parser.parse_args()
    targets_met = check_known_scores(args.known) if args.known else []
    if args.predictions:
        with tempfile.TemporaryDirectory() as scratch_directory:
            targets_met += measure_synthetic_predictions(args.keep or Path(scratch_directory), args.predictions)
    sys.exit(not all(targets_met))


if __name__ == "__main__":
    main()
