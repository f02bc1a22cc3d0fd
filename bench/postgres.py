"""A throwaway PostgreSQL with the settings under which Staddle promises its answers."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from bench import cache
from bench.processes import free_ports

START_SECONDS = 60
SETTINGS = ("listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC", "jit=off")


def _installation() -> Path:
    prefix = cache.root() / "tools" / "postgresql"
    if not (prefix / "bin" / "postgres").exists():
        raise RuntimeError(f"PostgreSQL is not in {prefix}: ./run test installs it")
    return prefix


def _clone(prefix: Path, to: Path) -> Path:
    """A plain copy would not do: the path of the time zones is written into the programs."""
    places = ["--root-prefix", str(prefix.with_name("mamba")), "--clone", str(prefix), "--prefix", str(to)]
    command = ["micromamba", "create", "--quiet", "--yes", "--offline", *places]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, umask=0o022)
    return to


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
def postgres(*, durable: bool = False) -> Iterator[str]:
    """Runs a server on the loopback address, and gives its connection string. A `durable` one syncs its commits."""
    with tempfile.TemporaryDirectory(prefix="staddle-postgres-") as name:
        folder, password, port = Path(name), secrets.token_hex(16), free_ports(1)[0]
        data, log, password_file = folder / "data", folder / "log", folder / "password"
        password_file.write_text(password)
        process: dict[str, Any] = {"cwd": folder}
        prefix = _installation()
        if os.geteuid() == 0:
            # PostgreSQL does not run as root, and no other user can read root's cache.
            prefix = _clone(prefix, folder / "programs")
            process["user"] = "nobody"
            shutil.chown(folder, "nobody")
            shutil.chown(password_file, "nobody")
        options = ["--locale=C", "--encoding=UTF8", "--username=postgres", "--auth=scram-sha-256", "--no-sync"]
        initdb = [f"{prefix}/bin/initdb", *options, f"--pwfile={password_file}", str(data)]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **process)
        settings = SETTINGS if durable else (*SETTINGS, "fsync=off")
        command = [f"{prefix}/bin/postgres", "-D", str(data), "-p", str(port), *(f"--{each}" for each in settings)]
        with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, **process) as server:
            try:
                dsn = f"host=127.0.0.1 port={port} user=postgres password={password}"
                _wait_for(server, dsn, log)
                yield dsn
            finally:
                server.send_signal(signal.SIGQUIT)
