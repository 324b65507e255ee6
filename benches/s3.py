"""Runs a real S3 server (SeaweedFS) on loopback for benchmarks."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from pyarrow import fs

DATA_HOME = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
SEAWEEDFS_BINARY = DATA_HOME / "adscope/seaweedfs/bin/weed"
BUCKET = "bucket"
SERVICES = ["s3", "master", "volume", "filer"]


def find_free_ports(port_count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(port_count)]
        return [listener.getsockname()[1] for listener in sockets]


def configure_aws_environment(port: int) -> None:
    """Replaces all AWS variables, so that this process and its children use only the loopback `port`."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}")
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_REGION="us-east-1")


def create_client() -> fs.S3FileSystem:
    return fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        access_key="dummy",
        secret_key="dummy",
        region="us-east-1",
        allow_bucket_creation=True,
        allow_delayed_open=True,
        request_timeout=60,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def upload_path(local_path: Path, key: str) -> str:
    """Uploads the file or directory `local_path` to `key`, and returns its URL."""
    client = create_client()
    for file in [local_path] if local_path.is_file() else filter(Path.is_file, local_path.rglob("*")):
        object_path = Path(BUCKET, key, file.relative_to(local_path))
        with client.open_output_stream(str(object_path), compression=None) as stream:
            stream.write(file.read_bytes())
    return f"s3://{BUCKET}/{key}"


def wait_until_ready(process: subprocess.Popen) -> None:
    start_time = time.monotonic()
    while process.poll() is None and time.monotonic() - start_time < 120:
        with contextlib.suppress(OSError):
            create_client().create_dir(BUCKET)
            upload_path(Path(__file__), "probe")
            return
        time.sleep(0.2)
    sys.exit(f"{SEAWEEDFS_BINARY} did not start")


@contextlib.contextmanager
def run_server() -> Iterator[str]:
    """Runs SeaweedFS, points the AWS variables at it, and yields the URL of its one bucket."""
    ports = find_free_ports(2 * len(SERVICES))
    configure_aws_environment(ports[0])
    flags = "-s3 -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -s3.port.iceberg=0"
    flags += " -s3.iam=false -master.volumeSizeLimitMB=256 -volume.max=64 -volume.minFreeSpace=0"
    flags += " -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    for service, port, grpc_port in zip(SERVICES, ports[::2], ports[1::2], strict=True):
        flags += f" -{service}.port={port} -{service}.port.grpc={grpc_port}"
    with tempfile.TemporaryDirectory() as data_directory:
        command = [str(SEAWEEDFS_BINARY), "server", *flags.split()]
        process = subprocess.Popen(command, cwd=data_directory, stderr=subprocess.DEVNULL)
        try:
            wait_until_ready(process)
            yield f"s3://{BUCKET}"
        finally:
            process.kill()
            process.wait()
            for service, grpc_port in zip(SERVICES, ports[1::2], strict=True):
                Path(f"/tmp/seaweedfs-{service}-grpc-{grpc_port}.sock").unlink(missing_ok=True)
