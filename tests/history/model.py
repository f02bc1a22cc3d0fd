"""What a warehouse must remember, in plain Python.

Time is counted in whole days. A run's real minutes only ever add to an age, so an age in days says whether it is
within a retention.
"""

from dataclasses import dataclass, field
from datetime import datetime

from tests.history.writes import State

DEFAULT_DAYS = 7


@dataclass(frozen=True)
class Version:
    number: int
    day: int
    committed: datetime
    state: State


@dataclass
class Table:
    days: int = DEFAULT_DAYS
    versions: list[Version] = field(default_factory=list)
    # Versions before this have been out of retention at some time, so the collector may have taken them.
    promised: int = 1

    @property
    def state(self) -> State:
        return self.versions[-1].state

    def oldest(self, today: int) -> int:
        """The version that it had at the start of its retention."""
        return max((each.number for each in self.versions if today - each.day >= self.days), default=1)

    def kept(self, today: int) -> list[Version]:
        self.promised = max(self.promised, self.oldest(today))
        return self.versions[self.promised - 1 :]


@dataclass
class Schema:
    tables: dict[str, Table] = field(default_factory=dict)
    # Each with its name and the day on which it was dropped, the latest last.
    dropped: list[tuple[str, int, Table]] = field(default_factory=list)

    @property
    def days(self) -> int:
        return max([DEFAULT_DAYS, *(table.days for table in self.tables.values())])
