"""Prints a suite's queries as JSON. Runs in the environment of requirements/queries.txt."""

import json
import sys
from importlib.resources import files

import duckdb


def main(suite: str) -> None:
    package = files(f"duckdb_extension_{suite}")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.load_extension(str(package / "extensions" / f"v{duckdb.__version__}" / f"{suite}.duckdb_extension"))
    json.dump(connection.execute(f"FROM {suite}_queries() ORDER BY query_nr").fetchall(), sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
