"""A generated statement, with what is needed to judge it."""

from collections.abc import Sequence
from dataclasses import dataclass

from .shrink import unmarked


@dataclass(frozen=True)
class Statement:
    # With the marks that `shrink` reads.
    marked: str
    is_ordered: bool = False
    # The tables whose contents are compared afterwards.
    changes: Sequence[str] = ()
    # Whether it starts, ends or marks a transaction.
    is_control: bool = False
    # Two classes of error that it may deserve at once, so that the plan decides which is raised.
    rival_errors: frozenset[str] = frozenset()

    @property
    def is_query(self) -> bool:
        return not (self.changes or self.is_control)

    @property
    def sql(self) -> str:
        return unmarked(self.marked)
