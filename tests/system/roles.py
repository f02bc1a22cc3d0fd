"""A coordinator and workers started one by one, as compose and Kubernetes start them."""

import secrets
from contextlib import ExitStack
from pathlib import Path

from bench.processes import LOOPBACK, Service, free_ports
from bench.seaweedfs import Bucket
from bench.server import Running, environment, healthy
from tests.system.client import Connection, connect


class Cluster:
    """Its processes end when `stack` closes."""

    def __init__(self, binary: Path, folder: Path, stack: ExitStack) -> None:
        self._binary, self._folder, self._stack = binary, folder, stack
        self._secret, self._password = secrets.token_hex(16), secrets.token_hex(16)
        self._ports = free_ports(4)
        self.http_port = self._ports[1]

    def start_coordinator(self, bucket: Bucket | None = None) -> Running:
        port, http_port, cluster_port, flight_port = self._ports
        flags = [f"--port={port}", f"--http-port={http_port}", f"--cluster-port={cluster_port}"]
        flags.append(f"--flight-port={flight_port}")
        settings = {"STADDLE_CLUSTER_SECRET": self._secret, "STADDLE_PASSWORD": self._password}
        self.coordinator = Running(
            self._start("coordinator", "coordinator", flags, settings, bucket), port, http_port, self._password
        )
        return self.coordinator

    def start_worker(self, name: str, bucket: Bucket | None = None, secret: str | None = None) -> Service:
        flags = [f"--coordinator=http://{LOOPBACK}:{self._ports[2]}", "--warehouse=default", f"--name={name}"]
        settings = {"STADDLE_CLUSTER_SECRET": secret or self._secret}
        return self._start("worker", name, [*flags, "--memory-limit=512MiB"], settings, bucket)

    def connect(self) -> Connection:
        """Waits until queries can run, which takes a worker."""
        self.coordinator.service.wait_until(lambda: healthy(self.http_port))
        return self._stack.enter_context(connect(self.coordinator.dsn))

    def _start(
        self, role: str, name: str, flags: list[str], settings: dict[str, str], bucket: Bucket | None
    ) -> Service:
        storage = bucket.url if bucket else self._folder / "bucket"
        command = [str(self._binary), role, f"--data-dir={self._folder / name}", f"--storage={storage}", *flags]
        variables = environment({**(bucket.environment if bucket else {}), **settings})
        return self._stack.enter_context(Service(command, variables, self._folder / f"{name}.log"))
