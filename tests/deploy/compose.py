"""What `docker compose up` would do with docker-compose.yml, done with processes."""

import json
import subprocess
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from bench.processes import free_ports
from bench.seaweedfs import ROLES
from tests.deploy.containers import Container, Network, output, run, tool

ROOT = Path(__file__).parents[2]


def configure(home: Path, variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Reads the file without an engine, and without the user's .env."""
    flags = [f"--file={ROOT / 'docker-compose.yml'}", "--env-file=/dev/null"]
    return run([tool("docker-compose"), *flags, "config", "--format=json"], {"HOME": str(home), **variables})


class Project:
    def __init__(self, binary: Path, network: Network, variables: dict[str, str]) -> None:
        self._binary, self._network = binary, network
        # The output is itself a compose file, in which a dollar sign is doubled.
        config = json.loads(output(configure(network.folder, variables)).replace("$$", "$"))
        self.services: dict[str, Any] = config["services"]
        self.containers: dict[str, list[Container]] = {name: [] for name in self.services}

    def up(self) -> None:
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            for other, need in needs[name].items():
                if need["condition"] == "service_healthy":
                    self.wait_until_healthy(other)
                else:
                    process = self.containers[other][0].process
                    assert process.exit_status() == 0, process.log_tail()
            self.scale(name, 1)
        for name, service in self.services.items():
            if "healthcheck" in service:
                self.wait_until_healthy(name)

    def kill(self, name: str) -> None:
        """Keeps the volumes."""
        while self.containers[name]:
            self.containers[name].pop().process.kill()

    def scale(self, name: str, count: int) -> None:
        containers = self.containers[name]
        while len(containers) < count:
            containers.append(self._start(name, f"{name}-{len(containers) + 1}" if containers else name))
        while len(containers) > count:
            process = containers.pop().process
            process.stop()
            assert process.exit_status() == 0, process.log_tail()

    def wait_until_healthy(self, name: str) -> None:
        kind, *check = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        for container in self.containers[name]:
            command = _inside(container, check)
            container.process.wait_until(lambda: run(command, {}).returncode == 0)  # noqa: B023

    def _start(self, name: str, host: str) -> Container:
        service = self.services[name]
        mounts = {
            volume["target"]: self._network.volume(volume.get("source", f"{host}-anonymous"))
            for volume in service.get("volumes", [])
        }
        container = Container(self._network, host, self.services, mounts)
        command = [*(service.get("entrypoint") or [str(self._binary)]), *(service.get("command") or [])]
        if command[0] == "weed":
            command += self._private_sockets()
        container.start(_inside(container, command), service.get("environment", {}))
        return container

    def _private_sockets(self) -> list[str]:
        """SeaweedFS names sockets in /tmp after its ports, and processes share /tmp as containers do not."""
        flags = ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        for role, port in zip(ROLES, free_ports(len(ROLES)), strict=True):
            flags.append(f"-{role}.port.grpc={port}")
            self._network.stack.callback(Path(f"/tmp/seaweedfs-{role}-grpc-{port}.sock").unlink, missing_ok=True)
        return flags


def _inside(container: Container, command: list[str]) -> list[str]:
    return [word.replace("127.0.0.1", container.address) for word in command]
