"""Query texts. TPC's are read at run time from DuckDB's tpch and tpcds extensions."""

import json
import re
import subprocess
from pathlib import Path

from bench import cache
from bench.errors import BenchError
from bench.suites import Suite

Queries = dict[int, str]


def read_queries(suite: Suite, numbers: list[int] | None = None) -> Queries:
    """The chosen queries by number, or all of them."""
    texts = _from_file(suite.query_file) if suite.query_file else _from_extension(suite.name)
    for number in numbers or ():
        if number not in texts:
            raise BenchError(f"{suite.name} has no query {number}; its queries are 1 to {len(texts)}")
    return {number: texts[number].strip().removesuffix(";") for number in numbers or texts}


def _from_file(path: Path) -> Queries:
    """Each query follows a comment that holds only its number."""
    _, *parts = re.split(r"^-- (\d+)$", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return dict(zip(map(int, parts[::2]), parts[1::2], strict=True))


def _from_extension(name: str) -> Queries:
    python = cache.root() / "venvs" / "queries" / "bin" / "python"
    if not python.exists():
        raise BenchError(f"{python} is missing: start this through ./run bench")
    script = Path(__file__).with_name("print_queries.py")
    return dict(json.loads(subprocess.run([python, "-I", script, name], check=True, stdout=subprocess.PIPE).stdout))
