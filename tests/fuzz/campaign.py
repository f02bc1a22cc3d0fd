"""Tries inputs on a target, and keeps the first and shortest example of each finding."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from random import Random
from typing import Protocol

from tests.fuzz.findings import Finding

SHRINK_ATTEMPTS = 80


@dataclass(frozen=True)
class Case:
    """`setting` says how `pieces` are given to the server. Shrinking drops pieces."""

    setting: tuple[str, ...]
    pieces: tuple[bytes, ...]

    @property
    def data(self) -> bytes:
        return b"".join(self.pieces)

    def __str__(self) -> str:
        return f"{' | '.join(self.setting)} {self.data!r}".strip()


def case_of_bytes(data: bytes, *setting: str) -> Case:
    return Case(setting, tuple(data[at : at + 1] for at in range(len(data))))


@dataclass(frozen=True)
class Outcome:
    refused: bool
    finding: Finding | None = None


class Target(Protocol):
    def draw(self, random: Random) -> Case: ...
    def attempt(self, case: Case) -> Outcome: ...
    def close(self) -> None: ...


@dataclass
class Campaign:
    target: Target
    random: Random
    tried: int = 0
    refused: int = 0
    counts: Counter[str] = field(default_factory=Counter)

    def run(self, goes_on: Callable[[], bool]) -> Iterator[str]:
        """Describes each new finding."""
        while goes_on():
            case = self.target.draw(self.random)
            outcome = self.target.attempt(case)
            self.tried += 1
            self.refused += outcome.refused
            if finding := outcome.finding:
                self.counts[finding.signature] += 1
                if self.counts[finding.signature] == 1:
                    shortest = case if finding.kind == "hang" else self._shrink(case, finding)
                    yield f"{finding.kind}, at input {self.tried}: {finding.text[:600]}\n  input: {shortest}"

    def _shrink(self, case: Case, finding: Finding) -> Case:
        attempts, size = 0, len(case.pieces) // 2
        while size:
            at = 0
            while at < len(case.pieces) and attempts < SHRINK_ATTEMPTS:
                attempts += 1
                shorter = replace(case, pieces=case.pieces[:at] + case.pieces[at + size :])
                found = self.target.attempt(shorter).finding
                if found and found.signature == finding.signature:
                    case = shorter
                else:
                    at += size
            size //= 2
        return case
