#!/usr/bin/env python3
"""Cross-validates the default break detector on a manifest's clips, then trains it on all of them.

    benches/detector.py MANIFEST WORK_DIR [--folds 5] [--install]
"""

import argparse
import shutil
from pathlib import Path

import clips
from common import REPOSITORY_ROOT, format_table_header, format_table_row, run_adscope

BUILTIN_CHECKPOINT = REPOSITORY_ROOT / "src/analysis/breaks/builtin"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("work_directory", type=Path, help="caches normalized clips and lakes between runs")
    parser.add_argument("--folds", dest="fold_count", type=int, default=5)
    parser.add_argument("--install", action="store_true", help="replace the built-in detector with the result")
    args = parser.parse_args()

    all_clips, checkpoint = clips.read_manifest(args.manifest), args.work_directory / "detector"
    lake_options = clips.index_clips(all_clips, args.work_directory)
    train_arguments = ["train", "detector", *lake_options, "--out", checkpoint, "--restart", "--json"]
    print(format_table_header("Fold", "Seconds evaluated", "Accuracy", "Precision", "Recall"))
    correct_s = evaluated_s = 0.0
    for fold_index, test_clips in enumerate(clips.split_into_folds(all_clips, args.fold_count)):
        split_path = clips.write_split(all_clips, test_clips, args.work_directory / "split.csv")
        metrics = run_adscope(*train_arguments, "--split", split_path).parse_json()["test"]
        scores = (f"{metrics[key] or 0:.3f}" for key in ("accuracy", "precision", "recall"))
        print(format_table_row(fold_index, f"{metrics['count']:.0f}", *scores), flush=True)
        correct_s += metrics["accuracy"] * metrics["count"]
        evaluated_s += metrics["count"]
    if evaluated_s:
        print(f"accuracy on held-out clips: {correct_s / evaluated_s:.3f}")
    training = run_adscope(*train_arguments)
    print(f"trained on all {len(all_clips)} clips in {training.wall_seconds:.1f} s: {checkpoint}")
    if args.install:
        for file_name in ("checkpoint.json", "model.safetensors"):
            shutil.copy(checkpoint / file_name, BUILTIN_CHECKPOINT / file_name)


if __name__ == "__main__":
    main()
