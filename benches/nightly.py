"""Measures nightly runs: a no-op run, a run that only re-tags, a long recording, and many tiny clips.

make bench-nightly ARGS="idle retag memory tiny --clips DIRECTORY"
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import s3
from common import SAMPLE_DIRECTORY, format_disabled_stages, report_target, run_adscope, run_ffmpeg
from corpora import write_distinct_copies, write_tiny_clip

LINKS_PER_DIRECTORY = 1000


def write_duplicates(clips: list[Path], video_count: int, corpus: Path) -> None:
    """Adds `video_count` hard-linked duplicates of `clips`. They run no model, but each gets rows in every table."""
    for index in range(video_count):
        directory_index, link_index = divmod(index, LINKS_PER_DIRECTORY)
        directory, clip = corpus / f"copies-{directory_index:03}", clips[index % len(clips)]
        directory.mkdir(parents=True, exist_ok=True)
        destination = directory / f"{link_index}{clip.suffix}"
        if link_index < len(clips):
            shutil.copy2(clip, destination)
        else:
            os.link(next(directory.glob(f"{link_index % len(clips)}.*")), destination)


def measure_noop_run(args: argparse.Namespace, scratch_directory: Path) -> bool:
    corpus, lake = scratch_directory / "corpus", scratch_directory / "lake"
    write_duplicates([write_tiny_clip(scratch_directory)], args.recorded, corpus)
    first_run = run_adscope("index", corpus, "--out", lake, "--json")
    print(f"indexed {first_run.parse_json()['indexed']} duplicates in {first_run.wall_seconds:.0f} s")
    noop_run = run_adscope("index", corpus, "--out", lake, "--json")
    summary = noop_run.parse_json()
    usage = f"{noop_run.wall_seconds:.2f} s, {noop_run.core_seconds:.2f} core-seconds, {noop_run.peak_mb:.0f} MB"
    # Loading a model counts in `stage_seconds`, so an empty map shows that none was loaded.
    is_met = noop_run.wall_seconds < 5 and summary["unchanged"] == args.recorded and not summary["stage_seconds"]
    result = f"no-op run over {summary['unchanged']} videos: {usage}"
    return report_target(result, is_met, "under 5 s for 100,000, with no model loaded")


def measure_retagging(args: argparse.Namespace, scratch_directory: Path) -> bool:
    corpus, lake, job_path = (scratch_directory / name for name in ("corpus", "lake", "job.toml"))
    distinct_videos = write_distinct_copies(sorted(args.clips.glob("*.mp4")), args.decoded, corpus)
    indexing = run_adscope("index", corpus, "--out", lake, "--json")
    write_duplicates(distinct_videos, args.tagged - args.decoded, corpus)
    run_adscope("index", corpus, "--out", lake)
    job_path.write_text('tags.taxonomy = "taac"\n')
    retagging = run_adscope("index", corpus, "--out", lake, "--job", job_path, "--json")
    assert (retagging.parse_json()["indexed"], retagging.parse_json()["decoded"]) == (args.tagged, 0)
    print(f"indexed {args.decoded} videos in {indexing.wall_seconds:.1f} s, {indexing.core_seconds:.1f} core-seconds")
    print(f"re-tagged {args.tagged} in {retagging.wall_seconds:.1f} s, {retagging.core_seconds:.1f} core-seconds")
    speedup = (indexing.wall_seconds / args.decoded) / (retagging.wall_seconds / args.tagged)
    return report_target(f"re-tagging is {speedup:.0f}x as fast per video", speedup >= 50, "50x")


def measure_memory_growth(args: argparse.Namespace, scratch_directory: Path) -> bool:
    peaks_mb, job_options = [], ["--job", args.job] if args.job else []
    for minutes in (args.minutes / 10, args.minutes):
        video = scratch_directory / f"{minutes:g}.mp4"
        run_ffmpeg("-stream_loop", -1, "-i", min(args.clips.glob("*.mp4")), "-t", 60 * minutes, "-c", "copy", video)
        indexing = run_adscope("index", video, "--out", scratch_directory / f"lake-{minutes:g}", *job_options)
        print(f"{minutes:g} minutes: {indexing.peak_mb:.0f} MB, {indexing.wall_seconds:.0f} s", flush=True)
        peaks_mb.append(indexing.peak_mb)
    growth = peaks_mb[1] / peaks_mb[0] - 1
    return report_target(f"peak memory grows by {growth:.0%}", growth <= 0.2, "at most 20%")


def measure_per_video_overhead(args: argparse.Namespace, scratch_directory: Path) -> bool:
    """Indexes tiny clips with the model stages disabled, which leaves only the job's overhead per video."""
    clip, job_path, index_seconds = write_tiny_clip(scratch_directory), scratch_directory / "job.toml", {}
    job_path.write_text(format_disabled_stages(["frames", "ocr", "speech", "tags"]))
    with s3.run_server():
        for clip_count in (1, args.tiny, 10 * args.tiny):
            corpus = scratch_directory / f"corpus-{clip_count}"
            write_distinct_copies([clip], clip_count, corpus)
            addresses = {"disk": str(corpus)}
            if clip_count <= args.tiny:
                addresses["S3"] = s3.upload_path(corpus, corpus.name)
            for storage_name, address in addresses.items():
                arguments = ("index", address, "--out", f"{address}-lake", "--job", job_path, "--json")
                first_run, noop_run = run_adscope(*arguments), run_adscope(*arguments)
                assert first_run.parse_json()["decoded"] == noop_run.parse_json()["unchanged"] == clip_count
                index_seconds[storage_name, clip_count] = first_run.wall_seconds
                usage = f"{first_run.wall_seconds:.2f} s, {first_run.peak_mb:.0f} MB"
                print(f"{clip_count} clips on {storage_name}: {usage}; no-op {noop_run.wall_seconds:.2f} s", flush=True)
    time_ratio = index_seconds["disk", 10 * args.tiny] / index_seconds["disk", args.tiny]
    return report_target(f"ten times the clips take {time_ratio:.1f} times as long", time_ratio <= 11, "at most 11")


BENCHMARKS = {
    "idle": measure_noop_run,
    "retag": measure_retagging,
    "memory": measure_memory_growth,
    "tiny": measure_per_video_overhead,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("benchmarks", nargs="*", default=list(BENCHMARKS), help=f"any of {list(BENCHMARKS)}")
    parser.add_argument("--clips", type=Path, default=SAMPLE_DIRECTORY / "adverts", help="a directory of MP4 files")
    parser.add_argument("--recorded", type=int, default=100_000, help="idle: number of videos in the lake")
    parser.add_argument("--tagged", type=int, default=1000, help="retag: number of videos in the lake")
    parser.add_argument("--decoded", type=int, default=1000, help="retag: number of videos that are not duplicates")
    parser.add_argument("--minutes", type=float, default=180, help="memory: duration; compared with a tenth of it")
    parser.add_argument("--job", help="memory: a job file")
    parser.add_argument("--tiny", type=int, default=1000, help="tiny: number of clips; compared with ten times as many")
    args = parser.parse_args()
    if unknown_names := set(args.benchmarks) - set(BENCHMARKS):
        parser.error(f"unknown benchmark {unknown_names.pop()}")
    if {"retag", "memory"} & set(args.benchmarks) and not any(args.clips.glob("*.mp4")):
        parser.error(f"no MP4 file in {args.clips}: pass --clips, or run `make samples`")
    targets_met = []
    for name in args.benchmarks:
        with tempfile.TemporaryDirectory() as scratch_directory:
            targets_met.append(BENCHMARKS[name](args, Path(scratch_directory)))
    sys.exit(not all(targets_met))


if __name__ == "__main__":
    main()
