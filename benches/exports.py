"""Times `adscope export`, and `adscope eval` of a lake against itself, on disk and on a loopback S3 server.

make bench-exports ARGS="LAKE..."
"""

import argparse
import tempfile
from pathlib import Path

import s3
from common import Measurement, run_adscope

EXPORT_FORMATS = ["taac", "edl", "comskip", "ffmeta", "hls", "vmap", "srt", "vtt"]


def measure_exports(lake: str, output_prefix: str, formats: list[str]) -> dict[str, Measurement]:
    def run_export(format_name: str) -> Measurement:
        return run_adscope("export", lake, "--format", format_name, "--out", f"{output_prefix}/{format_name}/")

    measurements = {f"export {format_name}": run_export(format_name) for format_name in formats}
    measurements[f"export {formats[-1]}, up to date"] = run_export(formats[-1])
    return measurements | {"eval": run_adscope("eval", "--truth", lake, "--predictions", lake, "--json")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lakes", nargs="+", type=Path)
    parser.add_argument("--formats", nargs="+", default=EXPORT_FORMATS, choices=EXPORT_FORMATS)
    args = parser.parse_args()
    with s3.run_server() as bucket_url, tempfile.TemporaryDirectory() as scratch_directory:
        for index, lake in enumerate(args.lakes):
            print(f"{lake}: {run_adscope('status', lake, '--json').parse_json()['videos']} videos")
            disk_runs = measure_exports(str(lake), f"{scratch_directory}/{index}", args.formats)
            s3_runs = measure_exports(s3.upload_path(lake, f"lake-{index}"), f"{bucket_url}/out-{index}", args.formats)
            for command_name, disk_run in disk_runs.items():
                s3_run = s3_runs[command_name]
                durations = f"{disk_run.wall_seconds:6.2f} s on disk, {s3_run.wall_seconds:6.2f} s on S3"
                print(f"  {command_name:24} {durations}, {max(disk_run.peak_mb, s3_run.peak_mb):.0f} MB", flush=True)


if __name__ == "__main__":
    main()
