#!/usr/bin/env python3
"""Generates three adverts for fictional brands, and a short newscast that airs them. Requires ffmpeg and espeak-ng.

    generate.py OUT_DIR
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

SCENE_DIRECTORY = Path(__file__).parent / "scenes"
FPS = 25


@dataclass
class Shot:
    """An SVG image from scenes/ with a caption and synthesized narration."""

    scene: str
    duration_s: int
    caption: str
    narration: str


ADVERTS = {
    "aurora-car": [
        Shot("car", 5, "THE NEW AURORA", "The night is yours. Meet the new Aurora electric car."),
        Shot("road", 5, "BOOK A TEST DRIVE TODAY", "Go further on every charge. Book a test drive today."),
    ],
    "sunrise-coffee": [
        Shot("beans", 5, "FRESHLY ROASTED BEANS", "We roast our coffee beans every morning."),
        Shot("cup", 5, "SUNRISE COFFEE 20% OFF", "Sunrise coffee. Buy now and save twenty percent."),
    ],
    "nimbus-phone": [
        Shot("phone", 5, "NIMBUS ONE", "Say hello to the Nimbus One smart phone."),
        Shot("lenses", 5, "ORDER NOW FROM $299", "Three cameras, and power for two days. Order yours now."),
    ],
}
NEWS_BEFORE = [
    Shot("studio", 10, "EVENING NEWS",
         "Good evening, and welcome to the news. The city council has voted to open the old bridge again."),
    Shot("harbour", 12, "Harbour bridge to reopen in May",
         "The bridge has been closed for two years. Engineers say that the work will be finished in May, "
         "and that buses will cross it first."),
    Shot("studio", 8, "EVENING NEWS", "The mayor welcomed the decision. We will have the weather after the break."),
]
NEWS_AFTER = [
    Shot("studio", 8, "EVENING NEWS", "Welcome back. It is time to look at the weather for the weekend."),
    Shot("weather", 14, "Sunny in the west, showers in the east",
         "Saturday will be sunny in the west, with a light wind. In the east there will be showers in the morning, "
         "but they should clear by the afternoon."),
    Shot("studio", 8, "EVENING NEWS", "That is all from us this evening. Thank you for watching, and good night."),
]
# A looping arpeggio of a major chord, four notes per second.
JINGLE_EXPRESSION = "0.07*exp(-6*mod(t,0.25))*sin(2*PI*t*330*(1+0.25*mod(floor(4*t),3)))"


def run_ffmpeg(*arguments: str | Path) -> None:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *arguments], check=True)


def render_shot(shot: Shot, is_advert: bool, output_path: Path) -> Path:
    """Renders an advert shot with a zoom and a jingle, or a static news shot with a lower third."""
    if is_advert:
        caption = '<rect y="292" width="640" height="68" opacity=".55"/><text x="320" y="327" font-size="26" '
        caption += f'text-anchor="middle" fill="#fff">{shot.caption}</text>'
    else:
        caption = '<rect x="40" y="292" width="560" height="40" fill="#b3202a"/><text x="56" y="319" font-size="20" '
        caption += f'fill="#fff">{shot.caption}</text>'
    svg_path, speech_path = output_path.with_suffix(".svg"), output_path.with_suffix(".wav")
    svg_path.write_text((SCENE_DIRECTORY / f"{shot.scene}.svg").read_text().replace("</svg>", f"{caption}</svg>"))
    subprocess.run(["espeak-ng", "-v", "en-us+f5", "-s", "150", "-w", speech_path, shot.narration], check=True)
    frame_count = shot.duration_s * FPS
    zoom = f"1+{0.06 if is_advert else 0}*on/{frame_count}"
    graph = (f"[0]format=yuv444p,zoompan=z={zoom}:x=(iw-iw/zoom)/2:y=(ih-ih/zoom)/2:d={frame_count}:s=640x360:"
             f"fps={FPS},setsar=1,format=yuv420p[v];"
             f"aevalsrc='{JINGLE_EXPRESSION if is_advert else 0}':s=48000:d={shot.duration_s}[music];"
             "[1]aresample=48000,adelay=300,apad[voice];[music][voice]amix=duration=first:normalize=0[a]")
    run_ffmpeg("-i", svg_path, "-i", speech_path, "-filter_complex", graph, "-map", "[v]", "-map", "[a]",
               "-c:v", "libx264", "-preset", "ultrafast", "-crf", "12", "-c:a", "pcm_s16le", output_path)
    return output_path


def concatenate_shots(shot_paths: list[Path], output_path: Path) -> None:
    inputs = [argument for path in shot_paths for argument in ("-i", str(path))]
    run_ffmpeg(*inputs, "-filter_complex", f"concat={len(shot_paths)}:v=1:a=1", "-r", str(FPS), "-c:v", "libx264",
               "-preset", "veryfast", "-c:a", "aac", "-movflags", "faststart", output_path)


def main(output_directory: Path) -> None:
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    # The directory is renamed into place atomically, so make never treats a partial result as up to date.
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as scratch_directory:
        staging_directory = Path(scratch_directory, "videos")
        (staging_directory / "adverts").mkdir(parents=True)

        def render_shots(name: str, shots: list[Shot]) -> list[Path]:
            return [render_shot(shot, name in ADVERTS, Path(scratch_directory, f"{name}{index}.nut"))
                    for index, shot in enumerate(shots)]

        break_shots = []
        for name, shots in ADVERTS.items():
            break_shots += (advert_shots := render_shots(name, shots))
            concatenate_shots(advert_shots, staging_directory / f"adverts/{name}.mp4")
        newscast_shots = render_shots("before", NEWS_BEFORE) + break_shots + render_shots("after", NEWS_AFTER)
        concatenate_shots(newscast_shots, staging_directory / "evening-news.mp4")
        staging_directory.rename(output_directory)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
