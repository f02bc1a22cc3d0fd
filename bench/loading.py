"""The statements that load a dataset into Staddle."""

from pathlib import Path

import duckdb

from bench.data import Dataset, sql_string


def create_stage(dataset: Dataset) -> str:
    return f"CREATE STAGE src URL = {sql_string(dataset.folder.as_uri() + '/')}"


def load_statements(dataset: Dataset, layout: str) -> list[str]:
    """Makes the stage and every table, in the current schema."""
    statements = [create_stage(dataset)]
    for table, path in dataset.files.items():
        if layout == "plain":
            statements.append(f"CREATE TABLE {table} AS SELECT * FROM @src/{path.name}")
            continue
        key = dataset.suite.distribution_keys.get(table)
        distribution = "" if layout == "clustered" else f" DISTRIBUTED BY ({key})" if key else " DISTRIBUTED REPLICATED"
        order = dataset.suite.cluster_keys.get(table)
        clustering = f" CLUSTER BY ({order})" if order else ""
        statements.append(f"CREATE TABLE {table} ({definitions(path)}){distribution}{clustering}")
        statements.append(f"COPY INTO {table} FROM @src/{path.name}")
    return statements


def definitions(parquet: Path) -> str:
    return ", ".join(f"{name} {sql_type}" for name, sql_type in columns(parquet).items())


def columns(parquet: Path) -> dict[str, str]:
    """Names and types. DuckDB spells every type in these files as PostgreSQL does."""
    with duckdb.connect() as connection:
        described = connection.execute(f"DESCRIBE FROM read_parquet({sql_string(parquet)})").fetchall()
    return {column[0]: column[1] for column in described}
