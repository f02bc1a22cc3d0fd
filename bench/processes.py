"""Child processes: their ports, their lifetime and their memory."""

import itertools
import multiprocessing
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self, TypeVar

from bench.errors import BenchError

LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 30
LOG_LINES_SHOWN = 30

T = TypeVar("T")


class Service:
    """A server whose output goes to a log file."""

    def __init__(self, command: list[str], environment: dict[str, str], log: Path) -> None:
        self.name = Path(command[0]).name
        self._log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command, env=environment, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not ready():
            if self._process.poll() is not None:
                raise BenchError(f"{self.name} exited with status {self._process.returncode}\n{self.log_tail()}")
            if time.monotonic() > deadline:
                raise BenchError(f"{self.name} was not ready after {START_TIMEOUT_SECONDS} s\n{self.log_tail()}")
            time.sleep(0.05)

    def exit_status(self) -> int:
        """Waits for the process to end."""
        return self._process.wait(START_TIMEOUT_SECONDS)

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def log_tail(self) -> str:
        lines = self.output().splitlines()[-LOG_LINES_SHOWN:]
        return "\n".join(f"{self.name}: {line}" for line in lines)

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"{self.name} ignored SIGTERM for {STOP_TIMEOUT_SECONDS} s; killing it", file=sys.stderr)
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


# Below the ports that the kernel hands out, and a share for each process, so that nothing takes one before its server.
_PORTS = itertools.cycle(range(10_000 + os.getpid() % 44 * 500, 10_500 + os.getpid() % 44 * 500))


def free_ports(count: int) -> list[int]:
    return list(itertools.islice(filter(_is_free, _PORTS), count))


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((LOOPBACK, port)):
        return True
    return False


def family(pid: int) -> list[int]:
    """A process, then its descendants."""
    children = defaultdict(list)
    for entry in Path("/proc").glob("[0-9]*"):
        children[_status(int(entry.name), "PPid")].append(int(entry.name))
    members = [pid]
    for member in members:
        members.extend(children[member])
    return members


def peak_memory_bytes(pid: int) -> int:
    """The high-water marks of resident memory, summed over a process and its descendants."""
    return sum(map(own_peak_bytes, family(pid)))


def own_peak_bytes(pid: int) -> int:
    return _status(pid, "VmHWM") * 1024


def _status(pid: int, field: str) -> int:
    """A number that the kernel keeps about a process, or 0 if it has ended."""
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
        if found := re.search(rf"^{field}:\s+(\d+)", status, re.MULTILINE):
            return int(found[1])
    return 0


def unwind_on_sigterm() -> None:
    """Lets `finally` blocks stop the servers when this process is told to end."""
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))


def isolated(function: Callable[[], T]) -> T:
    """Calls a function in a new process, so that its peak memory is its own and all is given back."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_reply, args=(function, sender))
    process.start()
    sender.close()
    try:
        result: T | BenchError = receiver.recv()
    except EOFError:
        process.join()
        raise BenchError(f"the process ended with status {process.exitcode}") from None
    except SystemExit:
        process.terminate()
        raise
    finally:
        process.join()
    if isinstance(result, BenchError):
        raise result
    return result


def _reply(function: Callable[[], object], sender: Connection) -> None:
    unwind_on_sigterm()
    try:
        sender.send(function())
    except BenchError as error:
        sender.send(error)
