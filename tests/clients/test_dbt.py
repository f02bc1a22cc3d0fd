"""Stock dbt-postgres with the macros in `dbt/`: a model's configs become its table's layout."""

import json
import subprocess
from pathlib import Path

import pytest

from bench import dbt
from tests.clients.conftest import Warehouse
from tests.system.client import Connection

PACKAGE = Path(__file__).resolve().parents[2] / "dbt"
ROWS = "select g as id, g % 3 as region, date '2030-01-01' + g * 10 as day from generate_series(1, 9) g"
# Each model's configs, and the options that its table must have.
MODELS = {
    "plain": ("materialized='table'", None),
    "keyed": (
        "materialized='table', dist='id', partition_by='region % 2', cluster_by=['day', 'id']",
        ["distributed_by=(id)", "partition_by=(region % 2)", "cluster_by=(day, id)"],
    ),
    "replicated": ("materialized='table', dist='all'", ["distributed=replicated"]),
    "ranged": (
        "materialized='table', dist='even', partition_by={'field': 'id', 'range': {'start': 0, 'interval': 5}}",
        ["partition_by=(floor((id - (0))::numeric / 5))"],
    ),
    "growing": (
        "materialized='incremental', unique_key='id', dist=['region', 'id'],"
        " partition_by={'field': 'day', 'granularity': 'month'}",
        ["distributed_by=(region, id)", "partition_by=(date_trunc('month', day))"],
    ),
    "promised": ("materialized='table', dist='id', cluster_by='day'", ["distributed_by=(id)", "cluster_by=(day)"]),
}
CONTRACT = {
    "name": "promised",
    "config": {"contract": {"enforced": True}},
    "columns": [
        {"name": "id", "data_type": "integer", "constraints": [{"type": "primary_key"}]},
        {"name": "day", "data_type": "date"},
        {"name": "region", "data_type": "integer"},
    ],
}


def run_dbt(project: Path, *words: str) -> None:
    command: list[str | Path] = [dbt.program("dbt"), "--no-use-colors", *words, "--profiles-dir", project]
    run = subprocess.run(command, cwd=project, env=dbt.environment({}), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.fixture(scope="module")
def project(warehouse: Warehouse, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("dbt")
    target = {
        "type": "postgres",
        "host": warehouse.host,
        "port": warehouse.port,
        "user": warehouse.user,
        "password": warehouse.password,
        "dbname": warehouse.database,
        "schema": "tiny",
        "threads": 4,
    }
    dispatch = [{"macro_namespace": "dbt", "search_order": ["tiny", "staddle", "dbt"]}]
    settings = {
        "dbt_project.yml": {"name": "tiny", "profile": "tiny", "dispatch": dispatch},
        "packages.yml": {"packages": [{"local": str(PACKAGE)}]},
        "profiles.yml": {"tiny": {"target": "test", "outputs": {"test": target}}},
        "models/contracts.yml": {"models": [CONTRACT]},
    }
    (folder / "models").mkdir()
    for name, content in settings.items():
        # JSON is YAML too.
        (folder / name).write_text(json.dumps(content))
    for name, (configs, _) in MODELS.items():
        (folder / "models" / f"{name}.sql").write_text(f"{{{{ config({configs}) }}}}\n{ROWS}\n")
    run_dbt(folder, "deps")
    run_dbt(folder, "run")
    return folder


def layout(db: Connection, model: str) -> object:
    [(options,)] = db.execute(f"SELECT reloptions FROM pg_class WHERE oid = 'tiny.{model}'::regclass").fetchall()
    return options


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("model", MODELS)
def test_a_table_gets_its_models_layout_and_rows(db: Connection, model: str) -> None:
    assert layout(db, model) == MODELS[model][1]
    found = db.execute(f"SELECT id, region, day FROM tiny.{model} ORDER BY id").fetchall()
    assert found == db.execute(f"{ROWS} order by id").fetchall()


@pytest.mark.usefixtures("project")
def test_a_contract_keeps_its_constraints(db: Connection) -> None:
    keys = "SELECT count(*) FROM pg_constraint WHERE conrelid = 'tiny.promised'::regclass AND contype = 'p'"
    assert db.execute(keys).fetchall() == [(1,)]


def test_an_increment_keeps_the_layout_and_its_temporary_table_has_none(db: Connection, project: Path) -> None:
    db.execute("DELETE FROM tiny.growing WHERE id > 5")
    run_dbt(project, "run", "--select", "growing", "--log-path", "increment")
    assert db.execute("SELECT count(*) FROM tiny.growing").fetchall() == [(9,)]
    assert layout(db, "growing") == MODELS["growing"][1]
    log = (project / "increment" / "dbt.log").read_text()
    assert "create temporary table" in log
    assert "distributed by" not in log
