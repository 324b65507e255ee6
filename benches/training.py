"""Times a training step of the segmenter and of the tagger against the same step in PyTorch, data loading included.

    training.py LAKE TRUTH_JSON [--copies 8] [--text-model NAME]

The lake and its ground truth (see montages.py) are replicated so that batches are full. Both sides read prepared
examples from disk, use every core, and run an Adam step and an EMA update. adscope's time includes validation.
"""

import argparse
import json
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from common import report_target, run_adscope
from reference_models import BOUNDARY_FEATURE_COUNT, EMBEDDING_SIZE, Batch, Segmenter, Tagger
from replicated_lake import create_replicated_lake, read_table
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader

TABLE_NAMES = ["videos", "shots", "frames", "ocr", "speech"]
MAX_TOKEN_COUNT = 256
Example = dict[str, np.ndarray]


@dataclass
class TrainingCase:
    """The arguments of `adscope train`, and the equivalent PyTorch model and data."""

    arguments: list[str]
    model: nn.Module
    examples: list[Example]
    copy_count: int
    batch_size: int
    epoch_count: int


def measure_pytorch_step_ms(case: TrainingCase, scratch_directory: Path) -> float:
    examples = case.examples * case.copy_count
    paths = [scratch_directory / f"{index}.npz" for index in range(len(examples))]
    for path, example in zip(paths, examples, strict=True):
        np.savez(path, allow_pickle=False, **example)

    def collate_batch(batch_paths: list[Path]) -> Batch:
        arrays = [dict(np.load(path)) for path in batch_paths]
        return {key: pad_sequence([torch.from_numpy(example[key]) for example in arrays], True) for key in arrays[0]}

    weights = list(case.model.train().parameters())
    ema_weights, update_ema = [weight.detach().clone() for weight in weights], get_ema_multi_avg_fn(0.9)
    optimizer, step_count, start_time = torch.optim.Adam(weights, 1e-4, fused=True), 0, time.perf_counter()
    for _ in range(case.epoch_count):
        for batch in DataLoader(paths, case.batch_size, shuffle=True, collate_fn=collate_batch):
            optimizer.zero_grad()
            loss_mask = batch["mask"] if isinstance(case.model, Segmenter) else None
            functional.binary_cross_entropy_with_logits(case.model(batch), batch["targets"], loss_mask).backward()
            optimizer.step()
            update_ema(ema_weights, weights, None)
            step_count += 1
    return 1000 * (time.perf_counter() - start_time) / step_count


def measure_adscope_step_ms(*arguments: object) -> float:
    log = run_adscope("train", *arguments, "--device", "cpu", "--restart").stderr
    timing = re.search(r"(\d+) steps in ([\d.]+) s", log) or sys.exit(f"no step timing in the log:\n{log}")
    return 1000 * float(timing[2]) / int(timing[1])


def build_examples(lake: Path, truth: dict, tokenize: Callable[..., Any]) -> tuple[list[Example], list[Example]]:
    """Returns one example per video and one per scene, with the shapes of adscope's examples."""
    rows: dict[str, dict[str, list[dict]]] = {name: defaultdict(list) for name in ("frames", "ocr", "speech")}
    for table_name, rows_by_video in rows.items():
        for row in read_table(lake, table_name).to_pylist():
            rows_by_video[row["video_id"]].append(row)
    labels = sorted({label for video in truth.values() for scene in video["annotations"] for label in scene["labels"]})
    video_examples, scene_examples = [], []
    for video_id, video in truth.items():
        step_count = int(2 * video["annotations"][-1]["segment"][1])
        video_examples.append({
            "steps": np.random.rand(step_count, EMBEDDING_SIZE + BOUNDARY_FEATURE_COUNT).astype("f4"),
            "mask": np.ones(step_count, "f4"),
            "targets": np.zeros(step_count, "f4"),
        })  # fmt: skip
        frame_rows, ocr_rows, speech_rows = (rows_by_video[video_id] for rows_by_video in rows.values())
        transcript = " ".join(row["text"] for row in speech_rows)
        for scene in video["annotations"]:
            start_s, end_s = scene["segment"]
            embeddings = [row["embedding"] for row in frame_rows if start_s <= row["time_s"] < end_s]
            embeddings = embeddings or [frame_rows[0]["embedding"]]
            ocr_text = " ".join(row["text"] for row in ocr_rows if row["start_s"] < end_s and start_s < row["end_s"])
            encoding = tokenize(ocr_text, transcript, truncation=True, max_length=MAX_TOKEN_COUNT)
            scene_examples.append({
                "frames": np.array(embeddings, "f4"),
                "mask": np.ones(len(embeddings), "f4"),
                "token_ids": np.array(encoding["input_ids"]),
                "targets": np.array([label in scene["labels"] for label in labels], "f4"),
            })  # fmt: skip
    return video_examples, scene_examples


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lake", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--text-model", default="sentence-transformers/all-MiniLM-L6-v2")
    args = parser.parse_args()
    truth = json.loads(args.truth.read_text())
    videos, scenes = build_examples(args.lake, truth, transformers.AutoTokenizer.from_pretrained(args.text_model))
    label_count, bert = len(scenes[0]["targets"]), transformers.AutoModel.from_pretrained(args.text_model)
    cases = [
        TrainingCase(["segmenter"], Segmenter(), videos, args.copies, 64, 15),
        TrainingCase(["tagger", "--no-ocr", "--no-speech"], Tagger(label_count, None), scenes, args.copies, 32, 4),
        TrainingCase(["tagger", "--text-model", args.text_model], Tagger(label_count, bert), scenes, 1, 32, 1),
    ]
    tables, targets_met = {table_name: read_table(args.lake, table_name) for table_name in TABLE_NAMES}, []
    for case in cases:
        replicated_truth = {
            f"{index:06}/{video_id}": video for index in range(case.copy_count) for video_id, video in truth.items()
        }
        with create_replicated_lake(args.lake, case.copy_count, tables, on_s3=False) as (lake, directory):
            (directory / "truth.json").write_text(json.dumps(replicated_truth))
            options = ["--lake", lake, "--truth", directory / "truth.json", "--out", directory / "checkpoint"]
            adscope_ms = measure_adscope_step_ms(*case.arguments, *options, "--epochs", case.epoch_count)
            pytorch_ms = measure_pytorch_step_ms(case, directory)
        result = f"{' '.join(case.arguments)}: {adscope_ms:.1f} ms per step, PyTorch {pytorch_ms:.1f} ms"
        targets_met.append(report_target(result, adscope_ms <= pytorch_ms, "at least as fast"))
    return all(targets_met)


if __name__ == "__main__":
    sys.exit(not main())
