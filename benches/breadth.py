"""Times every command on varied inputs, on disk and on a loopback S3 server.

make samples bench-breadth ARGS="ADVERT"

ADVERT is a real video of at least 15 s with audio. `train` fits a segmenter to synthetic scenes, after the lake is
padded to ten videos with copies. Only the broadcasts have a break for `replace` to fill; it copies the other inputs.
"""

import argparse
import json
import random
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import s3
from common import (
    SAMPLE_DIRECTORY,
    Measurement,
    format_table_header,
    format_table_row,
    report_target,
    run_adscope,
    run_ffmpeg,
)
from corpora import write_distinct_copies, write_tiny_clip

ENCODER_OPTIONS = "-t 15 -pix_fmt yuv420p -preset veryfast".split()
COMMAND_NAMES = ["index", "no-op index", "export", "eval", "search", "report", "replace", "train"]
OVERLAY_WORDS = "offer ends today price match free delivery terms apply while stocks last new season store online only"
TRAINING_VIDEO_COUNT = 10
# Stores a local corpus and returns its address.
CorpusStore = Callable[[Path], str]


def write_text_heavy_video(advert: Path, output_path: Path) -> None:
    """Overlays five pages of twenty text lines on `advert`, in 1080p."""
    rng, filters = random.Random(0), ["scale=1920:1080"]
    for page_index in range(5):
        lines = "\n".join(" ".join(rng.choices(OVERLAY_WORDS.split(), k=12)) for _ in range(20))
        style = "fontsize=36:line_spacing=16:fontcolor=white:borderw=2:x=60:y=20"
        filters.append(f"drawtext=text='{lines}':{style}:enable='eq(floor(t/3),{page_index})'")
    run_ffmpeg("-i", advert, "-vf", ",".join(filters), *ENCODER_OPTIONS, output_path)


def write_looped_broadcast(loop_count: int, output_path: Path) -> None:
    run_ffmpeg("-stream_loop", loop_count - 1, "-i", SAMPLE_DIRECTORY / "evening-news.mp4", "-c", "copy", output_path)


# Each generator takes the advert and the path of the first video of its corpus.
INPUT_GENERATORS: dict[str, Callable[[Path, Path], object]] = {
    "advert": lambda advert, path: run_ffmpeg("-i", advert, *ENCODER_OPTIONS, path),
    "tiny": lambda _, path: write_distinct_copies([write_tiny_clip(path.parent.parent)], 1000, path.parent),
    "4K": lambda advert, path: run_ffmpeg("-i", advert, "-vf", "scale=3840:2160", *ENCODER_OPTIONS, path),
    "text": write_text_heavy_video,
    "broadcast": lambda _, path: write_looped_broadcast(1, path),
    "tenfold": lambda _, path: write_looped_broadcast(10, path),
}
CORPUS_STORES: dict[str, CorpusStore] = {"disk": str, "S3": lambda corpus: s3.upload_path(corpus, corpus.parent.name)}


def measure_all_commands(corpus: Path, store_corpus: CorpusStore, scratch_directory: Path) -> list[Measurement]:
    """Returns one measurement for each of `COMMAND_NAMES`. The lake is created beside the stored corpus."""
    address = store_corpus(corpus)
    truth_path, viewer_path = scratch_directory / "truth.json", scratch_directory / "viewer.toml"
    lake = f"{address}-lake"
    index_arguments = ("index", address, "--out", lake)
    measurements = [
        run_adscope(*index_arguments),
        run_adscope(*index_arguments),
        run_adscope("export", lake, "--format", "srt", "--out", f"{address}-srt/"),
        run_adscope("eval", "--truth", lake, "--predictions", lake),
        run_adscope("search", lake, f"people at a table in {scratch_directory.name}"),
        run_adscope("report", lake, "--out", scratch_directory / "report"),
    ]
    viewer_path.write_text('interests = ["drink"]\n')
    inventory = SAMPLE_DIRECTORY / "adverts"
    replace_arguments = ("replace", "0.mp4", "--lake", lake, "--inventory", inventory, "--viewer", viewer_path)
    # Warms the cache of inventory tags.
    run_adscope(*replace_arguments, "--plan")
    measurements.append(run_adscope(*replace_arguments, "--out", f"{address}-replaced.mp4"))
    for index in range(len(list(corpus.iterdir())), TRAINING_VIDEO_COUNT):
        shutil.copy2(corpus / "0.mp4", corpus / f"{index}.mp4")
    store_corpus(corpus)
    run_adscope(*index_arguments)
    scenes = [{"segment": [start_s, start_s + 0.5], "labels": ["scene"]} for start_s in (0, 0.5)]
    truth_path.write_text(json.dumps({video.name: {"annotations": scenes} for video in corpus.iterdir()}))
    training_options = ("--lake", lake, "--truth", truth_path, "--out", scratch_directory / "segmenter")
    return [*measurements, run_adscope("train", "segmenter", *training_options)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("advert", type=Path)
    parser.add_argument("--inputs", nargs="+", choices=list(INPUT_GENERATORS), default=list(INPUT_GENERATORS))
    args = parser.parse_args()
    print(format_table_header("Input", "Storage", *COMMAND_NAMES, "Peak memory"))
    index_seconds = {}
    with s3.run_server(), tempfile.TemporaryDirectory() as work_directory:
        # Downloads the models and loads them into the page cache before anything is timed.
        warmup_video = min((SAMPLE_DIRECTORY / "adverts").glob("*.mp4"))
        run_adscope("index", warmup_video, "--out", Path(work_directory, "warmup"))
        for input_name in args.inputs:
            source_corpus = Path(work_directory, input_name, "videos")
            source_corpus.mkdir(parents=True)
            INPUT_GENERATORS[input_name](args.advert, source_corpus / "0.mp4")
            for storage_name, store_corpus in CORPUS_STORES.items():
                scratch_directory = Path(tempfile.mkdtemp(dir=work_directory))
                corpus = Path(shutil.copytree(source_corpus, scratch_directory / "videos"))
                measurements = measure_all_commands(corpus, store_corpus, scratch_directory)
                durations = (f"{measurement.wall_seconds:.1f}" for measurement in measurements)
                peak_mb = max(measurement.peak_mb for measurement in measurements)
                print(format_table_row(input_name, storage_name, *durations, f"{peak_mb:.0f} MB"), flush=True)
                index_seconds[input_name, storage_name] = measurements[0].wall_seconds
    if advert_seconds := index_seconds.get(("advert", "disk")):
        report_target(f"one advert: {advert_seconds:.1f} s", advert_seconds < 4, "under 4 s")


if __name__ == "__main__":
    main()
