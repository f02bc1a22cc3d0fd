"""Processes that stand in for containers: each has a loopback address and folders of its own.

Ports, commands and variables are kept. Only host names, the addresses that mean "this container"
and the paths of volumes are rewritten.
"""

import os
import re
import secrets
import subprocess
from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench import cache
from bench.processes import Service
from tests.system.client import PATIENCE_SECONDS


def tool(package: str, program: str | None = None) -> str:
    path = cache.root() / "tools" / package / "bin" / (program or package)
    assert path.exists(), f"{path} is missing: ./run test installs it"
    return str(path)


def run(command: list[str], variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """With none of the user's variables, which could name a real engine, cluster or bucket."""
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def output(result: subprocess.CompletedProcess[str]) -> str:
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Network:
    """Its processes end when `stack` closes."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        # A subnet of its own, so that two runs can use the same ports.
        subnet = f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}"
        self.addresses: dict[str, str] = defaultdict(lambda: f"{subnet}.{len(self.addresses) + 1}")

    def volume(self, name: str) -> Path:
        path = self.folder / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        return path


@dataclass
class Container:
    network: Network
    host: str
    known_hosts: Collection[str]
    mounts: dict[str, Path]

    @property
    def address(self) -> str:
        return self.network.addresses[self.host]

    def localized(self, text: str) -> str:
        def address(found: re.Match[str]) -> str:
            assert found[0] in self.known_hosts, f"{self.host} could not resolve {found[0]}"
            return self.network.addresses[found[0]]

        text = text.replace("0.0.0.0", self.address)
        text = re.sub(r"(?:(?<=http://)|(?<=--advertise=))[a-z][\w.-]*", address, text)
        for target, source in self.mounts.items():
            text, count = re.subn(rf"(?<![^=]){re.escape(target)}(?=/|$)", str(source), text)
            if count:
                break
        return text

    def start(self, command: list[str], variables: dict[str, str]) -> Service:
        home = self.network.volume(f"{self.host}-home")
        environment = {name: self.localized(value) for name, value in variables.items()}
        self.process = Service(
            [command[0], *map(self.localized, command[1:])],
            {"PATH": os.environ["PATH"], "HOME": str(home), **environment},
            home / "log",
        )
        self.network.stack.callback(self.process.kill)
        return self.process
