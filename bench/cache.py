"""The folder that holds everything generated. `./run` chooses the same one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("STADDLE_CACHE") or base / "staddle").resolve()


def folder(*names: str) -> Path:
    path = root().joinpath(*names)
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def scratch() -> Iterator[Path]:
    """A new folder, which is removed afterwards."""
    with tempfile.TemporaryDirectory(dir=folder("scratch")) as name:
        yield Path(name)


def binary(profile: str) -> Path:
    return Path(os.environ.get("CARGO_TARGET_DIR") or root() / "target") / profile / "staddle"


def warm(path: Path) -> None:
    """Reads a file into the page cache. Otherwise the first of two loads alone might wait for the disk."""
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(2**20)
        while file.readinto(buffer):
            pass
