"""A group of coordinators and their workers, each a process that can be killed and started again."""

import os
import secrets
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import psycopg

from bench.compare import Row
from bench.errors import BenchError
from bench.processes import LOOPBACK, Service
from bench.seaweedfs import Bucket
from bench.server import Session, environment, healthy, open_session
from bench.sizes import MIB
from bench.uncached import OPTIONS

CONNECT_TIMEOUT_SECONDS = 20


class Node:
    """Keeps its folder and its ports from one start to the next. Each start has a log of its own."""

    service: Service

    def __init__(self, folder: Path, advertised_port: int, command: list[str], variables: dict[str, str]) -> None:
        self.name, self.folder, self.command = folder.name, folder, command
        self.address = f"http://{LOOPBACK}:{advertised_port}"
        self._variables = variables
        self._starts = 0

    @property
    def is_running(self) -> bool:
        if not self._starts:
            return False
        try:
            return os.waitid(os.P_PID, self.service.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
        except ChildProcessError:
            return False

    def start(self, *flags: str) -> None:
        assert not self.is_running, f"{self.name} is running already"
        self._starts += 1
        log = self.folder.with_name(f"{self.name}.{self._starts}.log")
        self.service = Service([*self.command, *flags], self._variables, log)

    def kill(self) -> None:
        if self._starts:
            self.service.kill()

    def freeze(self) -> None:
        os.kill(self.service.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.kill(self.service.pid, signal.SIGCONT)


class Coordinator(Node):
    dsn: str
    http_port: int

    def connect(self) -> psycopg.Connection[Row]:
        return psycopg.connect(self.dsn, options=OPTIONS, autocommit=True, connect_timeout=CONNECT_TIMEOUT_SECONDS)

    def session(self) -> AbstractContextManager[Session]:
        self.await_health()
        return open_session(self.service, self.dsn)

    def await_health(self) -> None:
        """Waits until queries can run, which takes a majority and a worker."""
        self.service.wait_until(lambda: healthy(self.http_port))


class Group:
    """Its processes are killed when `stack` closes.

    `front` is given each node's name and cluster port, and returns the port by which the others are to reach it.
    """

    def __init__(
        self,
        binary: Path,
        folder: Path,
        stack: ExitStack,
        bucket: Bucket | None = None,
        front: Callable[[str, int], int] = lambda _name, port: port,
        password: str | None = None,
    ) -> None:
        self._binary, self._folder, self._stack, self._front = binary, folder, stack, front
        self.storage = bucket.url if bucket else str(folder / "bucket")
        self._password = password or secrets.token_hex(16)
        settings = {"STADDLE_CLUSTER_SECRET": secrets.token_hex(16), "STADDLE_PASSWORD": self._password}
        self.variables = environment({**(bucket.environment if bucket else {}), **settings})
        self.coordinators: list[Coordinator] = []
        self.workers: list[Node] = []

    def new_coordinator(self, name: str) -> Coordinator:
        """One that has not been started."""
        ports = {flag: self._reserve_port() for flag in ("port", "http-port", "flight-port", "cluster-port")}
        advertised = self._front(name, ports["cluster-port"])
        command = self._command("coordinator", name, advertised, ports)
        node = Coordinator(self._folder / name, advertised, command, self.variables)
        node.dsn = f"postgresql://staddle:{self._password}@{LOOPBACK}:{ports['port']}/staddle"
        node.http_port = ports["http-port"]
        self._stack.callback(node.kill)
        self.coordinators.append(node)
        return node

    def found(self, size: int) -> list[Coordinator]:
        members = [self.new_coordinator(f"coordinator-{number}") for number in range(1, size + 1)]
        for member in members:
            member.command.append(f"--peers={addresses(members)}")
            member.start()
        return members

    def start_worker(
        self, name: str, warehouse: str = "default", memory_bytes: int = 512 * MIB, launcher: Sequence[str] = ()
    ) -> Node:
        """`launcher` is a command to run it under."""
        port = self._reserve_port()
        advertised = self._front(name, port)
        command = [
            *launcher,
            *self._command("worker", name, advertised, {"port": port}),
            f"--coordinator={addresses(self.coordinators)}",
            f"--warehouse={warehouse}",
            f"--name={name}",
            f"--memory-limit={memory_bytes // MIB}MiB",
        ]
        node = Node(self._folder / name, advertised, command, self.variables)
        self._stack.callback(node.kill)
        self.workers.append(node)
        node.start()
        return node

    def leader(self, asked: Coordinator) -> Coordinator | None:
        with asked.connect() as db:
            leaders = [address for _, address, is_leader in db.execute("SHOW COORDINATORS") if is_leader]
        return next((node for node in self.coordinators if node.address in leaders), None)

    def _command(self, role: str, name: str, advertised_port: int, ports: dict[str, int]) -> list[str]:
        return [
            str(self._binary),
            role,
            f"--data-dir={self._folder / name}",
            f"--storage={self.storage}",
            f"--advertise={LOOPBACK}:{advertised_port}",
            *(f"--{flag}={port}" for flag, port in ports.items()),
        ]

    def _reserve_port(self) -> int:
        """Bound but not listened on: the node can take it, and no stranger is given it while the node is down."""
        holder = self._stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        return int(holder.getsockname()[1])


def one_core_each(count: int) -> list[list[str]]:
    """Launchers that confine as many workers to different cores."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < count:
        raise BenchError(f"this needs {count} cores")
    return [["taskset", "--cpu-list", str(core)] for core in cores[:count]]


def addresses(nodes: Sequence[Node]) -> str:
    return ",".join(node.address for node in nodes)
