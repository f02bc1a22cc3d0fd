"""A fixture is a packed folder: a server's `data`, and the `files` of its stage."""

import subprocess
import tarfile
from pathlib import Path

from bench.server import Server, environment
from bench.sizes import MIB

FIXTURES = Path(__file__).parent / "fixtures"
# Nothing else is packed, so that no key which a server generated can be.
PACKED = ["data/catalog.redb", "data/bucket", "files"]
# Every password and key in a fixture.
MADE_UP = "made-up"


def server_in(folder: Path, binary: Path) -> Server:
    server = Server(binary, folder, 256 * MIB)
    server.data_dir.mkdir(parents=True, exist_ok=True)
    (folder / "password").write_text(MADE_UP)
    (server.data_dir / "encryption-key").write_text(MADE_UP)
    return server


def start_restoring(server: Server) -> subprocess.Popen[bytes]:
    """Replaces the catalog with the bucket's copy."""
    server.catalog.unlink()
    return subprocess.Popen([server.binary, "restore", "--data-dir", server.data_dir], env=environment({}))


def pack(folder: Path, archive: Path) -> None:
    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(archive, "w:xz", format=tarfile.GNU_FORMAT) as packed:
        for name in PACKED:
            packed.add(folder / name, name, filter=anonymous)


def unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
