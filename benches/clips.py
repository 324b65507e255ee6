"""Training and test clips for break detectors, read from a manifest in the format of tools/splice.py."""

import csv
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import REPOSITORY_ROOT, format_disabled_stages, run_adscope

SPLICE_SCRIPT = REPOSITORY_ROOT / "tools/splice.py"
UNUSED_STAGES = ("speech", "thumbnails", "scenes", "breaks", "airings")
CLIP_KINDS = ("adverts", "programmes")
Clip = dict[str, str]


def read_manifest(manifest: Path) -> list[Clip]:
    """Returns the rows that have a category, each with the absolute `path` of its file added."""
    with manifest.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["category"]]
    return [row | {"path": str(manifest.parent.resolve() / row["file"])} for row in rows]


def is_advert(clip: Clip) -> bool:
    return clip["file"].startswith("ads/")


def get_video_id(clip: Clip) -> str:
    """Returns the path of `clip` in the output of `normalize_clips`. Ad-Net reads the category from it."""
    return f"{clip['category']}/{Path(clip['file']).stem}.mp4"


def normalize_clips(clips: list[Clip], output_directory: Path) -> None:
    """Re-encodes `clips` at one resolution, frame rate and loudness, so that a model cannot learn from these."""
    spec = importlib.util.spec_from_file_location("splice", SPLICE_SCRIPT)
    assert spec and spec.loader
    splice = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(splice)

    def normalize_clip(clip: Clip) -> None:
        path = output_directory / ("adverts" if is_advert(clip) else "programmes") / get_video_id(clip)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            frame_count = int(min(float(clip["duration_s"]), 120 if is_advert(clip) else 60) * splice.FPS)
            partial_path = output_directory / f".{path.name}"
            splice.render_segments([splice.Segment({"file": clip["path"]}, frame_count)], Path(), partial_path)
            partial_path.rename(path)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(normalize_clip, clips))


def split_into_folds(clips: list[Clip], fold_count: int) -> list[list[Clip]]:
    """Assigns `clips` to folds round-robin, stratified by kind and category."""
    sorted_clips = sorted(clips, key=lambda clip: (is_advert(clip), get_video_id(clip)))
    return [sorted_clips[fold_index::fold_count] for fold_index in range(fold_count)]


def write_split(clips: list[Clip], test_clips: list[Clip], path: Path) -> Path:
    """Writes a split file in which a sixth of the clips outside `test_clips` are for validation."""
    validation_clips = split_into_folds([clip for clip in clips if clip not in test_clips], 6)[2]
    lines = ["video_id,part\n"]
    for clip in clips:
        part = "test" if clip in test_clips else "validation" if clip in validation_clips else "train"
        lines.append(f"{get_video_id(clip)},{part}\n")
    path.write_text("".join(lines))
    return path


def write_manifest(clips: list[Clip], directory: Path) -> Path:
    """Writes a manifest of `clips` to `directory`, with symbolic links to their files."""
    for clip in clips:
        link = directory / clip["file"]
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(clip["path"])
    with (directory / "manifest.csv").open("w", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(clips[0]))
        writer.writeheader()
        writer.writerows(clips)
    return directory / "manifest.csv"


def index_clips(clips: list[Clip], work_directory: Path) -> list[object]:
    """Normalizes and indexes `clips`, and returns the options that pass their lakes to `adscope train detector`."""
    normalize_clips(clips, work_directory / "clips")
    job_path = work_directory / "clips.toml"
    job_path.write_text(format_disabled_stages(UNUSED_STAGES))
    for kind in CLIP_KINDS:
        lake = work_directory / f"lake-{kind}"
        run_adscope("index", work_directory / "clips" / kind, "--out", lake, "--job", job_path)
    return ["--adverts", work_directory / "lake-adverts", "--programmes", work_directory / "lake-programmes"]
