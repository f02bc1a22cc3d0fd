"""A folder of files to load."""

from pathlib import Path

from tests.system.client import Connection


def stage(db: Connection, folder: Path, files: dict[str, str | bytes], options: str = "") -> None:
    """Writes the files, and makes `@files` their folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    db.execute(f"CREATE OR REPLACE STAGE files URL = 'file://{folder}/' FILE_FORMAT = ({options})")
