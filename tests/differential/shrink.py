"""Cutting a failing statement down.

The generator marks each part that can go as `«part¦stand-in»`. Marks nest. A part is replaced by its stand-in, or by
a part inside it that has the same stand-in, and so the same type.
"""

import re
from collections.abc import Callable, Iterator

MAX_ATTEMPTS = 300


def optional(part: str, stand_in: str = "") -> str:
    return f"«{part}¦{stand_in}»"


def unmarked(marked: str) -> str:
    return re.sub("«|¦[^»]*»", "", marked)


def _simpler(marked: str) -> Iterator[str]:
    starts, spans = [], []
    for mark in re.finditer("«|¦([^»]*)»", marked):
        if mark[0] == "«":
            starts.append(mark.start())
        else:
            spans.append((starts.pop(), mark.end(), mark[1]))
    for start, end, stand_in in sorted(spans):
        inner = [marked[left:right] for left, right, same in spans if start < left < end and same == stand_in != ""]
        for replacement in [stand_in, *inner]:
            yield marked[:start] + replacement + marked[end:]


def shrink(marked: str, still_fails: Callable[[str], bool]) -> str:
    tried: set[str] = set()
    while True:
        for candidate in _simpler(marked):
            sql = unmarked(candidate)
            if sql not in tried and len(sql) < len(unmarked(marked)) and len(tried) < MAX_ATTEMPTS:
                tried.add(sql)
                if still_fails(sql):
                    marked = candidate
                    break
        else:
            return unmarked(marked)
