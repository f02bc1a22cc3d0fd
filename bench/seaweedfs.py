"""A private S3 server on the loopback interface."""

import json
import os
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs

from bench.errors import BenchError
from bench.processes import LOOPBACK, Service, free_ports

BUCKET = "staddle"
REGION = "us-east-1"
ROLES = ("master", "volume", "filer", "s3")


@dataclass(frozen=True)
class Bucket:
    port: int
    access_key: str
    secret_key: str
    prefix: str = "warehouse"

    @property
    def url(self) -> str:
        return f"s3://{BUCKET}/{self.prefix}"

    @property
    def environment(self) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self.port}",
            "AWS_ALLOW_HTTP": "true",
        }

    def client(self) -> fs.S3FileSystem:
        # The AWS SDK may ask the cloud's metadata address for defaults even when it is given keys.
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        return fs.S3FileSystem(
            access_key=self.access_key,
            secret_key=self.secret_key,
            region=REGION,
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )

    def files(self) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.url.removeprefix("s3://"), recursive=True, allow_not_found=True)
        return [entry for entry in self.client().get_file_info(selector) if entry.is_file]

    def stored_bytes(self) -> int:
        return sum(entry.size for entry in self.files())


@contextmanager
def seaweedfs(folder: Path) -> Iterator[Bucket]:
    """Runs SeaweedFS in `folder` with one empty bucket, whose contents are disposable."""
    weed = shutil.which("weed")
    if weed is None:
        raise BenchError("SeaweedFS's weed program is not on PATH: ./run bench check installs it")
    flags = [f"{role}.port{kind}" for role in ROLES for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    bucket = Bucket(ports["s3.port"], secrets.token_hex(10), secrets.token_hex(20))
    identity = {
        "name": "staddle",
        "credentials": [{"accessKey": bucket.access_key, "secretKey": bucket.secret_key}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    folder.mkdir()
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        weed,
        "server",
        f"-dir={folder}",
        f"-ip={LOOPBACK}",
        f"-ip.bind={LOOPBACK}",
        *(f"-{flag}={port}" for flag, port in ports.items()),
        "-master.telemetry=false",
        # Volumes take disk only as they fill. A bucket claims seven at a time.
        "-master.volumeSizeLimitMB=1024",
        "-volume.max=100",
        "-filer",
        "-filer.localSocket=filer.sock",
        "-s3",
        "-s3.config=s3.json",
        "-s3.localSocket=s3.sock",
        "-s3.port.iceberg=0",
    ]
    # An empty environment keeps the user's AWS keys and SeaweedFS settings out of it.
    service = Service(command, {"HOME": str(folder)}, folder / "weed.log")
    try:
        service.wait_until(lambda: _accepts_writes(bucket))
        yield bucket
    finally:
        service.kill()  # A graceful stop takes many seconds, to save data that nobody will read.
        for role in ROLES:  # No flag moves these sockets.
            Path(f"/tmp/seaweedfs-{role}-grpc-{ports[f'{role}.port.grpc']}.sock").unlink(missing_ok=True)


def _accepts_writes(bucket: Bucket) -> bool:
    """Creates the bucket and writes to it: the port opens before there is a volume to write to."""
    try:
        socket.create_connection((LOOPBACK, bucket.port)).close()
        client = bucket.client()
        client.create_dir(BUCKET)
        with client.open_output_stream(f"{BUCKET}/probe") as probe:
            probe.write(bytes(2**16))
        client.delete_file(f"{BUCKET}/probe")
    except OSError:
        return False
    return True
