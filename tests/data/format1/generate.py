"""Writes the format 1 fixtures next to this script, with a given adscope binary. See README.md.

    generate.py ADSCOPE MAKE_SAMPLES_SCRIPT WORK_DIRECTORY
"""

import gzip
import json
import os
import shutil
import string
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.dataset
import pyarrow.parquet
import safetensors.torch
import timm.models.resnet
import torch
import transformers

ADSCOPE, MAKE_SAMPLES_SCRIPT, WORK_DIRECTORY = (Path(path).resolve() for path in sys.argv[1:])
FIXTURE_DIRECTORY = Path(__file__).resolve().parent
ADVERT_LABELS = {"aurora-car": "car", "nimbus-phone": "phone", "sunrise-coffee": "coffee"}
ADVERT_IDS = [f"adverts/{name}.mp4" for name in ADVERT_LABELS]
RECORDING_ID = "evening-news.mp4"


def run_adscope(arguments: str, expected_exit_code: int = 0) -> None:
    exit_code = subprocess.run([ADSCOPE, *arguments.split()], check=False).returncode
    assert exit_code == expected_exit_code, f"`adscope {arguments}` exited with {exit_code}"


def write_corpus_manifest(video_ids: list[str]) -> None:
    """Writes a corpus manifest with one extra column of each supported type."""
    rows = [
        {
            "uri": f"videos/{video_id}",
            "video_id": video_id,
            "channel": "one" if video_id == RECORDING_ID else None,
            "recorded_at": datetime(2026, 1, 31, 20, 15, tzinfo=UTC) if video_id == RECORDING_ID else None,
            "campaign": Path(video_id).stem,
            "priority": index,
            "spend": 1.5 * index if index else None,
            "is_approved": index % 2 == 0,
            "booked_at": datetime(2026, 1, 1 + index, tzinfo=UTC),
        }
        for index, video_id in enumerate(video_ids)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "corpus.parquet")


def write_inputs() -> None:
    subprocess.run([sys.executable, MAKE_SAMPLES_SCRIPT, "videos"], check=True)
    Path("videos/corrupt.mp4").write_text("not a video")
    for video_id in ADVERT_IDS:
        Path("videos", video_id).with_suffix(".edl").write_text("0.00\t10.00\t3\n")
    Path("videos", RECORDING_ID).with_suffix(".edl").write_text("30.00\t60.00\t3\n")
    ground_truth = {
        video_id: {"annotations": [{"segment": [0, 5], "labels": [label]}, {"segment": [5, 10], "labels": ["offer"]}]}
        for video_id, label in zip(ADVERT_IDS, ADVERT_LABELS.values(), strict=True)
    }
    Path("truth.json").write_text(json.dumps(ground_truth))
    Path("clips").mkdir()
    clip_options = "-t 2 -vf scale=96:54,fps=10 -c:v libx264 -ac 1 -ar 16000 -c:a aac -b:a 16k clips/clip.mp4"
    subprocess.run(f"ffmpeg -v error -ss 4 -i videos/{ADVERT_IDS[0]} {clip_options}".split(), check=True)


def write_initial_weights() -> None:
    """Writes a tiny ResNet and a tiny BERT with seeded random weights, from which training starts."""
    torch.manual_seed(0)
    resnet = timm.models.resnet.ResNet(timm.models.resnet.BasicBlock, (1, 1, 1, 1), channels=(8, 8, 8, 16))
    Path("resnet").mkdir()
    weights = {name: tensor for name, tensor in resnet.state_dict().items() if not name.startswith("fc.")}
    safetensors.torch.save_file(weights, "resnet/model.safetensors")
    preprocessing = {"input_size": [3, 64, 64], "mean": [0.5] * 3, "std": [0.25] * 3}
    Path("resnet/config.json").write_text(json.dumps({"architecture": "resnet10", "pretrained_cfg": preprocessing}))

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens += [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained("bert")
    config = transformers.BertConfig(vocab_size=len(tokens), hidden_size=16, intermediate_size=32, num_hidden_layers=1,
                                     num_attention_heads=2, max_position_embeddings=64, initializer_range=0.2)
    transformers.BertModel(config).save_pretrained("bert")


def index_with_default_job() -> None:
    write_corpus_manifest(ADVERT_IDS[:2])
    run_adscope("index corpus.parquet --out lake")
    write_corpus_manifest([*ADVERT_IDS, RECORDING_ID])
    run_adscope("index corpus.parquet --out lake --spots videos/adverts --truth truth.json --annotated-only")


def train_checkpoints() -> None:
    run_adscope("train detector --recordings lake --out checkpoints/detector")
    options = "--lake lake --truth truth.json --epochs 20 --ema 0 --rate 0.003"
    run_adscope(f"train backbone {options} --model ./resnet --out checkpoints/backbone")
    write_corpus_manifest([*ADVERT_IDS, RECORDING_ID, "corrupt.mp4"])
    run_adscope("index corpus.parquet --out lake --spots videos/adverts --job features.toml", expected_exit_code=3)
    run_adscope(f"train segmenter {options} --width 4 --out checkpoints/segmenter")
    options += " --classifier-rate 0.01 --text-model ./bert --tokens 64"
    run_adscope(f"train tagger {options} --no-picture --freeze-text --out checkpoints/tagger-text")
    options += " --expansion 1 --groups 2 --clusters 4"
    run_adscope(f"train tagger {options} --features ./checkpoints/backbone --out checkpoints/tagger-features")
    for video_id, category in zip(ADVERT_IDS, ADVERT_LABELS.values(), strict=True):
        Path("categories", category).mkdir(parents=True)
        shutil.copy(Path("videos", video_id), Path("categories", category))
    # Ad-Net has no size flags. One SGD step with 2 * rate * l2 = 1 zeroes its two large matrices, so they compress.
    adnet_data = f"--adverts categories --recordings videos/{RECORDING_ID}"
    run_adscope(f"train adnet {adnet_data} --epochs 1 --rate 0.5 --l2 1 --momentum 0 --out checkpoints/adnet")


def read_columns(lake: str, table: str, columns: list[str]) -> list[dict[str, Any]]:
    rows = pyarrow.dataset.dataset(f"{lake}/{table}").to_table(["video_id", *columns]).to_pylist()
    return sorted(rows, key=lambda row: row["video_id"])


def write_expected_rows() -> None:
    """Records the rows that this binary computes with the checkpoints."""
    shutil.copytree("lake", "analyzed")
    run_adscope("index corpus.parquet --out analyzed --job analysis.toml")
    run_adscope("index clips --out decoded --job decoding.toml")
    expected_rows = {
        "analysis.toml": {
            "scenes": read_columns("analyzed", "scenes", ["start_s", "end_s", "boundary_score"]),
            "tags": read_columns("analyzed", "tags", ["scene", "label", "score"]),
            "break_spots": read_columns("analyzed", "break_spots", ["start_s", "end_s", "score"]),
        },
        "decoding.toml": {
            "features": read_columns("decoded", "features", ["time_s", "model", "embedding"]),
            "signals": read_columns("decoded", "signals", ["adnet_odds"]),
        },
    }
    Path("expected.json").write_text(json.dumps(expected_rows) + "\n")


def copy_fixtures() -> None:
    weights_path = Path("checkpoints/adnet/model.safetensors")
    Path(f"{weights_path}.gz").write_bytes(gzip.compress(weights_path.read_bytes(), mtime=0))
    weights_path.unlink()
    for name in ("lake", "checkpoints", "clips"):
        shutil.copytree(name, FIXTURE_DIRECTORY / name)
    for name in ("corpus.parquet", "expected.json"):
        shutil.copy(name, FIXTURE_DIRECTORY)


if __name__ == "__main__":
    os.chdir(WORK_DIRECTORY)
    for job_file in FIXTURE_DIRECTORY.glob("*.toml"):
        shutil.copy(job_file, ".")
    write_inputs()
    write_initial_weights()
    index_with_default_job()
    train_checkpoints()
    write_expected_rows()
    copy_fixtures()
