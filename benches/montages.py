"""Generates training and test montages that share no source clip.

    montages.py MANIFEST OUT_DIR [--train 30] [--test 16]

The clips of each category alternate between the two sets, starting with training. Writes videos/, truth.json,
test-truth.json, labels.txt and split.csv (parts `train` and `test`) to OUT_DIR.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from clips import SPLICE_SCRIPT, Clip, read_manifest, write_manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--train", type=int, default=30, help="number of training montages")
    parser.add_argument("--test", type=int, default=16, help="number of test montages")
    args = parser.parse_args()
    output_directory = args.output_directory

    category_counts: Counter[str] = Counter()
    clips_by_part: dict[str, list[Clip]] = {"train": [], "test": []}
    for clip in read_manifest(args.manifest):
        if int(clip["width"]) > int(clip["height"]):
            clips_by_part["test" if category_counts[clip["category"]] % 2 else "train"].append(clip)
            category_counts[clip["category"]] += 1

    (output_directory / "videos").mkdir(parents=True, exist_ok=True)
    truth, split_lines = {}, ["video_id,part"]
    for part, part_clips in clips_by_part.items():
        with tempfile.TemporaryDirectory(dir=output_directory) as temporary_path:
            directory = Path(temporary_path)
            options = ["--count", str(getattr(args, part)), "--manifest", str(write_manifest(part_clips, directory))]
            subprocess.run([sys.executable, SPLICE_SCRIPT, "montage", directory, *options], check=True)
            for file_name, scenes in json.loads((directory / "truth.json").read_text()).items():
                video_id = f"{part}-{file_name}"
                (directory / "videos" / file_name).rename(output_directory / "videos" / video_id)
                truth[video_id] = scenes
                split_lines.append(f"{video_id},{part}")
    test_truth = {video_id: scenes for video_id, scenes in truth.items() if video_id.startswith("test-")}
    label_lines = (f"{label}\t{index}\n" for index, label in enumerate(sorted(category_counts)))
    (output_directory / "truth.json").write_text(json.dumps(truth, indent=1))
    (output_directory / "test-truth.json").write_text(json.dumps(test_truth, indent=1))
    (output_directory / "labels.txt").write_text("".join(label_lines))
    (output_directory / "split.csv").write_text("\n".join(split_lines) + "\n")


if __name__ == "__main__":
    main()
