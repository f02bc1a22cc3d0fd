"""The pytest plugin that `dbt_suite` loads into dbt's environment, to choose the classes and record the outcomes."""

import json
import os
from pathlib import Path

import pytest

pytest_plugins = ["dbt.tests.fixtures.project"]

_passed: dict[str, bool] = {}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Leaves out a class where it is only imported, and a base class that the package runs as a `Test` class."""

    def is_wanted(item: pytest.Item) -> bool:
        if not isinstance(item, pytest.Function) or item.cls is None or item.cls.__module__ != item.module.__name__:
            return False
        name = item.cls.__name__
        return name.startswith("Test") or not any(
            each.__name__.startswith("Test") for each in item.cls.__subclasses__()
        )

    items[:] = filter(is_wanted, items)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """A test passes if its set-up, its body and its tear-down all do. One that skips itself is not counted."""
    if report.failed:
        _passed[report.nodeid] = False
    elif report.passed and report.when == "call":
        _passed[report.nodeid] = True


def pytest_sessionfinish() -> None:
    Path(os.environ["STADDLE_DBT_OUTCOMES"]).write_text(json.dumps(_passed))
