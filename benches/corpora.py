"""Builds the input corpora of the benchmarks from a few source clips."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import measure_command, run_ffmpeg
from python_pipeline import VIDEO_SUFFIXES

FULL_HD_FILTER = "scale=1920:1080:force_original_aspect_ratio=decrease,pad=1920:1080:-1:-1,setsar=1"


def list_videos(directory: Path) -> list[Path]:
    return sorted(path.resolve() for path in directory.rglob("*") if path.suffix.lower() in VIDEO_SUFFIXES)


def has_audio(video: Path) -> bool:
    return bool(measure_command("ffprobe", "-v", "error", "-select_streams", "a", "-show_streams", video).stdout)


def probe_duration_s(video: Path) -> float:
    options = "-v error -show_entries format=duration -of csv=p=0".split()
    return float(measure_command("ffprobe", *options, video).stdout)


def reset_mtime(video: Path) -> None:
    """Backdates `video`, because `adscope index` waits for files modified within the last second."""
    os.utime(video, (0, 0))


def write_distinct_copy(source: Path, destination: Path, copy_index: int) -> Path:
    """Copies `source` and appends an MP4 `free` box with `copy_index`, so that the copy is not deduplicated."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    with destination.open("ab") as file:
        file.write(b"\0\0\0\x10free" + copy_index.to_bytes(8))
    reset_mtime(destination)
    return destination


def write_distinct_copies(clips: list[Path], video_count: int, corpus: Path) -> list[Path]:
    """Writes `video_count` distinct files to `corpus`, cycling through `clips`."""
    return [
        write_distinct_copy(clips[index % len(clips)], corpus / f"{index}.mp4", index) for index in range(video_count)
    ]


def link_videos(videos: list[Path], directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for video in videos:
        (directory / video.name).unlink(missing_ok=True)
        (directory / video.name).symlink_to(video)
    return directory


def write_tiny_clip(directory: Path) -> Path:
    clip = directory / "tiny.mp4"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=64x48:r=5:d=1", "-pix_fmt", "yuv420p", clip)
    return clip


def encode_full_hd_segments(
    clips: list[Path], directory: Path, segment_s: float, encoder_options: str, frame_rate: int, timeout_s: float
) -> list[Path]:
    """Encodes the first `segment_s` of each of `clips`, looped if shorter, as 1080p H.264 with stereo AAC."""
    directory.mkdir(parents=True, exist_ok=True)
    segments = [directory / f"{index}.mp4" for index in range(len(clips))]
    options = f"-vf {FULL_HD_FILTER},fps={frame_rate} -pix_fmt yuv420p -c:v libx264 {encoder_options} -ar 48000 -ac 2"

    def encode_segment(clip: Path, segment: Path) -> None:
        if not segment.exists():
            partial_segment = segment.with_name(f".{segment.name}")
            inputs = ["-stream_loop", -1, "-i", clip, "-t", segment_s]
            run_ffmpeg(*inputs, *options.split(), partial_segment, timeout_s=timeout_s)
            partial_segment.rename(segment)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(encode_segment, clips, segments))
    return segments


def concatenate_segments(
    segments: list[Path], segment_s: float, duration_s: float, recording: Path, timeout_s: float
) -> None:
    """Writes about `duration_s` of `segments` to `recording` by stream copy, cycling through them."""
    recording.parent.mkdir(parents=True, exist_ok=True)
    sequence = (segments[index % len(segments)] for index in range(max(1, round(duration_s / segment_s))))
    with tempfile.TemporaryDirectory(dir=segments[0].parent) as directory:
        playlist, partial_recording = Path(directory, "playlist"), Path(directory, recording.name)
        playlist.write_text("".join(f"file ../{segment.name}\n" for segment in sequence))
        run_ffmpeg("-f", "concat", "-safe", 0, "-i", playlist, "-c", "copy", partial_recording, timeout_s=timeout_s)
        partial_recording.rename(recording)
    reset_mtime(recording)
