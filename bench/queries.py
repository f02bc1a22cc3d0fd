"""Query texts, read at run time from DuckDB's tpch and tpcds extensions."""

import json
import subprocess
from pathlib import Path

from bench import cache
from bench.errors import BenchError
from bench.suites import Suite

Queries = dict[int, str]


def read_queries(suite: Suite, numbers: list[int] | None = None) -> Queries:
    """The chosen queries by number, or all of them."""
    python = cache.root() / "venvs" / "queries" / "bin" / "python"
    if not python.exists():
        raise BenchError(f"{python} is missing: start this through ./run bench")
    script = Path(__file__).with_name("print_queries.py")
    output = subprocess.run([python, "-I", script, suite.name], check=True, stdout=subprocess.PIPE).stdout
    texts: Queries = dict(json.loads(output))
    for number in numbers or ():
        if number not in texts:
            raise BenchError(f"{suite.name} has no query {number}; its queries are 1 to {len(texts)}")
    return {number: texts[number].strip().removesuffix(";") for number in numbers or texts}
