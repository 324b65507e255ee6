"""Trains a scene tagger in PyTorch on a lake's frame embeddings, and scores it with `adscope eval`.

    train_on_lake.py LAKE TRUTH_JSON OUT_DIR

TRUTH_JSON is in the TAAC format. The last quarter of its videos, sorted by id, is held out: the tagger labels their
scenes from the lake, and predictions.json and held-out.json are written to OUT_DIR. No video is decoded.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

import pyarrow.dataset as ds
import torch

FrameEmbeddings = tuple[torch.Tensor, torch.Tensor]


def read_frames(lake: Path, videos: list[str]) -> dict[str, FrameEmbeddings]:
    """Returns the frame times and embeddings of each of `videos`."""
    table = ds.dataset(lake / "frames").to_table(["video_id", "time_s", "embedding"], ds.field("video_id").isin(videos))
    row_indices: dict[str, list[int]] = {}
    for row_index, video in enumerate(table["video_id"].to_pylist()):
        row_indices.setdefault(video, []).append(row_index)
    if missing := sorted(set(videos) - set(row_indices)):
        raise SystemExit(f"{lake} has no frames of {len(missing)} videos in the truth, such as {missing[0]}")
    times = torch.tensor(table["time_s"].to_numpy())
    embeddings = torch.tensor(table["embedding"].combine_chunks().flatten().to_numpy()).view(len(table), -1)
    return {video: (times[indices], embeddings[indices]) for video, indices in row_indices.items()}


def pool_embeddings(frames: FrameEmbeddings, start: float, end: float) -> torch.Tensor:
    """Returns the mean embedding in [`start`, `end`), or the nearest embedding if that range has none."""
    times, embeddings = frames
    in_range = (times >= start) & (times < end)
    return embeddings[in_range].mean(0) if in_range.any() else embeddings[(times - (start + end) / 2).abs().argmin()]


def train_tagger(features: torch.Tensor, targets: torch.Tensor) -> torch.nn.Module:
    norm = torch.nn.BatchNorm1d(features.shape[1], affine=False, momentum=None)
    model = torch.nn.Sequential(norm, torch.nn.Dropout(0.5), torch.nn.Linear(features.shape[1], targets.shape[1]))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.1)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(features), targets).backward()
        optimizer.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("lake", "truth", "out"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)

    truth = json.loads(args.truth.read_text(encoding="utf-8"))
    videos = sorted(truth)
    training_videos, held_out = videos[: len(videos) * 3 // 4], videos[len(videos) * 3 // 4 :]
    frames = read_frames(args.lake, videos)

    examples = [(video, scene) for video in training_videos for scene in truth[video]["annotations"]]
    labels = sorted({label for _, scene in examples for label in scene["labels"]})
    features = torch.stack([pool_embeddings(frames[video], *scene["segment"]) for video, scene in examples])
    targets = torch.tensor([[float(label in scene["labels"]) for label in labels] for _, scene in examples])
    model = train_tagger(features, targets)

    predictions: dict[str, dict] = {video: {"result": []} for video in held_out}
    for scene in ds.dataset(args.lake / "scenes").to_table(filter=ds.field("video_id").isin(held_out)).to_pylist():
        segment = [scene["start_s"], scene["end_s"]]
        scores = model(pool_embeddings(frames[scene["video_id"]], *segment)[None])[0].sigmoid().tolist()
        predictions[scene["video_id"]]["result"].append({"segment": segment, "labels": labels, "scores": scores})

    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "predictions.json").write_text(json.dumps(predictions))
    (args.out / "held-out.json").write_text(json.dumps({video: truth[video] for video in held_out}))
    file_options = ["--truth", args.out / "held-out.json", "--predictions", args.out / "predictions.json"]
    subprocess.run([os.environ.get("ADSCOPE", "adscope"), "eval", *file_options, "--json"], check=True)


if __name__ == "__main__":
    main()
