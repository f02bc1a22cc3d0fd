"""Debian's PostgreSQL JDBC driver. The cases are in Jdbc.java, and share one JVM because it is slow to start."""

import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.clients.conftest import Warehouse
from tests.clients.shop import ENDLESS

SOURCE = Path(__file__).with_name("Jdbc.java")
CASES = re.findall(r"static void (\w+)\(Connection db\)", SOURCE.read_text())


@pytest.fixture(scope="module")
def verdicts(warehouse: Warehouse, shop: None) -> dict[str, str]:
    login = urlencode({"user": warehouse.user, "password": warehouse.password})
    url = f"jdbc:postgresql://{warehouse.host}:{warehouse.port}/{warehouse.database}?{login}"
    # The driver makes the JVM's zone the session's.
    command = ["java", "-Duser.timezone=America/St_Johns", "-cp", "/usr/share/java/postgresql.jar", str(SOURCE), *CASES]
    environment = {**os.environ, "URL": url, "ENDLESS": ENDLESS}
    java = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert java.returncode == 0, java.stderr
    return dict(line.split(" ", 1) for line in java.stdout.splitlines())


@pytest.mark.parametrize("case", CASES)
def test_the_driver(verdicts: dict[str, str], case: str) -> None:
    assert verdicts[case] == "ok", verdicts[case]
