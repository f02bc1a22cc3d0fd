"""What the clients were told about their writes, and so what a read may return."""

import threading
from collections import Counter
from collections.abc import Iterable
from enum import Enum


class Outcome(Enum):
    ACKNOWLEDGED = "acknowledged"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class WrongAnswer(Exception):
    pass


class History:
    """The writes to one table, by number.

    A read must show, once, each write that was acknowledged or seen by another read before it began. It must never
    show one that was refused. A write whose outcome is unknown may appear at any time, and must then stay.
    """

    def __init__(self, table: str) -> None:
        self.table = table
        self._lock = threading.Lock()
        self._outcomes: list[Outcome] = []
        self._visible: set[int] = set()

    def begin(self) -> int:
        with self._lock:
            self._outcomes.append(Outcome.UNKNOWN)
            return len(self._outcomes) - 1

    def end(self, number: int, outcome: Outcome) -> None:
        with self._lock:
            self._outcomes[number] = outcome
            if outcome is Outcome.ACKNOWLEDGED:
                self._visible.add(number)
            elif outcome is Outcome.REFUSED and number in self._visible:
                raise WrongAnswer(f"{self.table}: write {number} was read, and then refused")

    def owed(self) -> frozenset[int]:
        """What a read that begins now must show."""
        with self._lock:
            return frozenset(self._visible)

    def check(self, owed: frozenset[int], shown: Iterable[int]) -> None:
        counts = Counter(shown)
        with self._lock:
            made = {number for number in counts if 0 <= number < len(self._outcomes)}
            problems = {
                "lost or stale": owed - made,
                "doubled": {number for number, count in counts.items() if count > 1},
                "never written": counts.keys() - made,
                "refused, yet written": {number for number in made if self._outcomes[number] is Outcome.REFUSED},
            }
            self._visible |= made
        if found := [f"{problem}: {sorted(numbers)[:10]}" for problem, numbers in problems.items() if numbers]:
            raise WrongAnswer(f"{self.table}: {'; '.join(found)}")

    def tally(self) -> Counter[Outcome]:
        with self._lock:
            return Counter(self._outcomes)
