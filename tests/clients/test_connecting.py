"""The examples in docs/connecting.md, run as written except for the ports."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench import cache
from bench.server import Running

PAGE = Path(__file__).parents[2] / "docs" / "connecting.md"
EXAMPLES = {
    section.partition("\n")[0]: block.groups()
    for section in PAGE.read_text().split("\n## ")[1:]
    if (block := re.search(r"```(\w+)\n(.*?)```", section, re.DOTALL))
}
FILES = {"sh": "example.sh", "python": "example.py", "java": "Example.java", "yaml": "profiles.yml"}
COMMANDS = {
    "sh": ["sh", FILES["sh"]],
    "python": [sys.executable, FILES["python"]],
    "java": ["java", "-cp", "/usr/share/java/postgresql.jar", FILES["java"]],
    "yaml": [str(cache.root() / "venvs/dbt/bin/dbt"), "debug", "--connection"],
}
PRINTED = {
    "psql": "42",
    "dbt": "OK connection ok",
    "JDBC": "42",
    "ODBC": "42",
    "SQLAlchemy and pandas": "{'total': [42]}",
    "psycopg": "(42,)",
    "asyncpg": "42",
    "ADBC": "{'answer': [42]}",
    "Arrow Flight SQL": "{'answer': [42]}",
}


def test_every_example_is_run() -> None:
    assert list(EXAMPLES) == list(PRINTED)


@pytest.mark.parametrize("client", PRINTED)
def test_an_example_works(embedded: Running, tmp_path: Path, client: str) -> None:
    language, code = EXAMPLES[client]
    ports = {"5439": embedded.port, "9439": embedded.flight_port}
    (tmp_path / FILES[language]).write_text(re.sub("|".join(ports), lambda port: str(ports[port[0]]), code))
    (tmp_path / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "STADDLE_PASSWORD": embedded.password,
        "DO_NOT_TRACK": "1",
    }
    example = subprocess.run(COMMANDS[language], cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
    assert example.returncode == 0, example.stdout + example.stderr
    assert PRINTED[client] in example.stdout
