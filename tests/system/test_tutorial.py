"""The examples of the tutorial and the HTTP API, run in order. A `text` or `json` block is what the last one prints."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from bench.server import Server
from bench.sizes import MIB
from tests.system.client import PATIENCE_SECONDS

DOCS = Path(__file__).parents[2] / "docs"
COMMANDS = {
    "sh": "bash -e -o pipefail",
    "sql": 'psql "$STADDLE_URL" --no-psqlrc --quiet --set ON_ERROR_STOP=1 --pset footer=off',
}


def comparable(language: str, text: str) -> object:
    if language == "json":
        return json.loads(re.sub(r'"query_id": ?"[0-9a-f-]{36}"', '"query_id": ""', text), parse_float=str)
    return [line.rstrip() for line in text.rstrip().splitlines()]


@pytest.mark.parametrize("page", ["tutorial.md", "http.md"])
def test_the_examples_print_what_the_page_says(binary: Path, tmp_path: Path, page: str) -> None:
    blocks = re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "staddle").symlink_to(binary)
    with Server(binary, tmp_path, 512 * MIB).launch() as server:
        variables = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "STADDLE_URL": server.dsn,
            "STADDLE_PASSWORD": server.password,
        }
        printed = ""
        for language, code in blocks:
            if language not in COMMANDS:
                assert comparable(language, printed) == comparable(language, code)
            # The server is already started, on free ports.
            elif "staddle start" not in code:
                ran = subprocess.run(
                    COMMANDS[language],
                    shell=True,
                    input=code.replace(":8439/", f":{server.http_port}/"),
                    cwd=tmp_path,
                    env=variables,
                    capture_output=True,
                    encoding="utf-8",
                    timeout=PATIENCE_SECONDS,
                )
                assert ran.returncode == 0, f"{code}\n{ran.stderr}"
                printed = ran.stdout
