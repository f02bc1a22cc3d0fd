"""A throwaway PostgreSQL with the settings under which Staddle promises its answers."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

START_SECONDS = 60
SETTINGS = ("listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC", "fsync=off", "jit=off")


def _program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise RuntimeError(f"PostgreSQL's {name} is not on PATH")
    return path


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def _wait_for(server: subprocess.Popen[bytes], dsn: str, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            psycopg.connect(dsn).close()
        except psycopg.OperationalError:
            time.sleep(0.1)
        else:
            return
    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")


@contextmanager
def postgres() -> Iterator[str]:
    """Runs a server on the loopback address, and gives its connection string."""
    with tempfile.TemporaryDirectory(prefix="staddle-postgres-") as name:
        folder, password, port = Path(name), secrets.token_hex(16), _free_port()
        data, log, password_file = folder / "data", folder / "log", folder / "password"
        password_file.write_text(password)
        process: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL does not run as root.
            process["user"] = "nobody"
            shutil.chown(folder, "nobody")
            shutil.chown(password_file, "nobody")
        options = ["--locale=C", "--encoding=UTF8", "--username=postgres", "--auth=scram-sha-256", "--no-sync"]
        initdb = [_program("initdb"), *options, f"--pwfile={password_file}", str(data)]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **process)
        command = [_program("postgres"), "-D", str(data), "-p", str(port), *(f"--{each}" for each in SETTINGS)]
        with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, **process) as server:
            try:
                dsn = f"host=127.0.0.1 port={port} user=postgres password={password}"
                _wait_for(server, dsn, log)
                yield dsn
            finally:
                server.send_signal(signal.SIGQUIT)
