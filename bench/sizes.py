"""Byte counts: parsed, printed and measured."""

import re
from pathlib import Path

MIB = 2**20
UNITS = {"mib": MIB, "gib": 2**30, "mb": 10**6, "gb": 10**9}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", text.lower())
    if not match or match[2] not in UNITS:
        raise ValueError(f'"{text}" is not a size such as 512MiB or 10GiB')
    return int(float(match[1]) * UNITS[match[2]])


def format_size(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:.2f} GiB" if size_bytes >= 2**30 else f"{size_bytes / MIB:.1f} MiB"


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
