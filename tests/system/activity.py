"""What the kernel says that a server's processes are doing."""

import time
from pathlib import Path

from bench.processes import family

SAMPLE_SECONDS = 0.5
# Ticks are hundredths of a second. Timers and heartbeats use a few.
IDLE_TICKS = 3


def _stat(pid: int) -> list[str]:
    """The fields after the program's name, starting with the state."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def has_ended(pid: int) -> bool:
    try:
        return _stat(pid)[0] == "Z"
    except OSError:
        return True


def cpu_ticks(pid: int) -> int:
    """Of a process and its descendants."""
    return sum(int(ticks) for member in family(pid) for ticks in _stat(member)[11:13])


def is_idle(pid: int) -> bool:
    before = cpu_ticks(pid)
    time.sleep(SAMPLE_SECONDS)
    return cpu_ticks(pid) - before <= IDLE_TICKS


def bytes_read(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().partition("rchar:")[2].split()[0])
