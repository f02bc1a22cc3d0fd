"""The two servers that are compared, and how a comparison is printed."""

from dataclasses import dataclass

import psycopg

from bench.compare import Row
from bench.server import Running
from bench.uncached import without_result_cache

STADDLE, POSTGRESQL = "Staddle", "PostgreSQL"


@dataclass(frozen=True)
class Pair:
    staddle: Running
    postgres_dsn: str

    @property
    def dsns(self) -> dict[str, str]:
        return {POSTGRESQL: self.postgres_dsn, STADDLE: without_result_cache(self.staddle.dsn)}


def connect(dsn: str) -> psycopg.Connection[Row]:
    return psycopg.connect(dsn, autocommit=True)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3f} ms"


def judge_speedup(what: str, seconds: dict[str, float], *, at_least: float) -> bool:
    speedup = seconds[POSTGRESQL] / seconds[STADDLE]
    return _report(what, seconds, f"{speedup:.2f}x as fast, goal {at_least:g}x", speedup >= at_least)


def judge_time(what: str, seconds: dict[str, float], *, under: float) -> bool:
    return _report(what, seconds, f"goal under {under * 1000:g} ms", seconds[STADDLE] < under)


def _report(what: str, seconds: dict[str, float], goal: str, is_met: bool) -> bool:
    times = ", ".join(f"{system} {duration(seconds[system])}" for system in (STADDLE, POSTGRESQL))
    print(f"{what}: {times} ({goal}: {'met' if is_met else 'MISSED'})", flush=True)
    return is_met
