"""What counts as a fault, whatever the input."""

import re
from dataclasses import dataclass

# Seeds hold none of these, so a message that quotes its input does not match.
INTERNALS = re.compile(
    r"""\b(
        U?Int(8|16|32|64) | (Large)?Utf8(View)? | BinaryView | FixedSizeBinary | Float(32|64) | Decimal(128|256)
        | Date32 | Time64 | Timestamp\( | IntervalMonthDayNano | [iu](8|16|32|64|128|size)\ (value|overflow)
        | expected\ [iuf](8|16|32|64|128|size) | (Some|Ok|Err)\( | (struct|enum|variant)\ [A-Z]\w+
        | [A-Z][a-z]+\w*\ \{\ [a-z_]+: | [A-Z]\w+(Error|Exec)\b | \w+\.rs:\d | [a-z_]{3,}::[a-z_]+::[A-Z][a-z]
        | [Dd]ata[Ff]usion | Error\ during\ planning | Optimizer\ rule | Invalid\ argument\ error
        | (Arrow|Internal|Execution|Schema|External|Compute|Cast|Parquet)\ error
    )""",
    re.VERBOSE,
)
PANIC = re.compile(r"(panicked at .*\n?.*|.*overflowed its stack.*|memory allocation of \d+ bytes failed)")


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str

    @property
    def signature(self) -> str:
        """The same for findings that probably have one cause."""
        place = re.search(r"[\w/.-]+\.rs:\d+", self.text)
        shape = re.sub(r"\"[^\"]*\"|'[^']*'|`[^`]*`|[0-9a-f]{16,}|\d+", "_", self.text)
        return f"{self.kind}: {place[0] if place else shape[:80]}"


def in_message(sqlstate: str | None, text: str) -> Finding | None:
    if sqlstate == "XX000":
        return Finding("internal error", text)
    return Finding("internals in a message", text) if INTERNALS.search(text) else None


def in_log(text: str) -> Finding | None:
    found = PANIC.search(text)
    return Finding("panic", found[0]) if found else None
