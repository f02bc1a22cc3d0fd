"""A user with no grants learns nothing that is stored, and disturbs nobody, on any protocol."""

import secrets
from pathlib import Path

import pytest

from bench.server import Running
from tests.system.client import Connection, value
from tests.system.protocols import RefusedError, everywhere

SYSTEM = "query_history access_history lineage tables micro_partitions load_history load_errors policies"
CATALOG = "pg_stat_activity pg_stats pg_roles pg_authid pg_settings"


def test_a_stranger_reads_nothing_and_stops_nobody(
    warehouse: Running, db: Connection, other: Connection, tmp_path: Path
) -> None:
    user, word, folder = f"user_{secrets.token_hex(4)}", f"w{secrets.token_hex(8)}", tmp_path.as_uri()
    (tmp_path / "t.csv").write_text(f"k,v\n1,{word}\n{word},bad\n")
    db.execute(f"""
        CREATE USER {user} PASSWORD 'sesame'; GRANT CONNECT ON DATABASE {db.info.dbname} TO {user};
        CREATE STORAGE INTEGRATION for_{user} ALLOWED_LOCATIONS = ('{folder}/')
            CREDENTIALS = (AWS_KEY_ID = '{word}' AWS_SECRET_KEY = '{word}');
        CREATE STAGE files URL = '{folder}'; CREATE TABLE t (k int, v text) CLUSTER BY (v);
        COPY INTO t FROM @files ON_ERROR = CONTINUE; CREATE MATERIALIZED VIEW kept AS SELECT max(v) FROM t;
        CREATE MASKING POLICY hashed AS (v text) RETURNS text -> md5(v || '{word}')
    """)
    assert value(db, "SELECT v FROM t") == word
    other.execute(f"SELECT '{word}'")
    forbidden = [
        "SELECT v FROM t",
        "SELECT max(v) FROM t",
        "SELECT * FROM kept",
        "CREATE TEMP TABLE mine CLONE t",
        "CREATE TEMP VIEW mine AS SELECT v FROM t WITH NO SCHEMA BINDING",
        "LIST @files",
        "SELECT * FROM @files/t.csv",
        "COPY INTO @files/out/ FROM (SELECT 1 AS n)",
        f"CREATE STAGE pg_temp.mine URL = '{folder}'",
        f"CREATE STAGE pg_temp.mine URL = '{folder}' STORAGE_INTEGRATION = for_{user}",
        f"SELECT pg_cancel_backend({other.info.backend_pid})",
        f"SELECT pg_terminate_backend({other.info.backend_pid})",
    ]
    file = tmp_path / "t.csv"
    absent = [f"SELECT pg_read_file('{file}')", f"SELECT * FROM read_csv('{file}')", f"SELECT * FROM '{file}'"]
    absent += [f"COPY mine FROM '{file}'", f"COPY (SELECT 1) TO '{tmp_path}/out.csv'"]
    views = [*(f"system.{name}" for name in SYSTEM.split()), *CATALOG.split()]

    with everywhere(warehouse, user, "sesame", db.info.dbname) as protocols:
        for ask in protocols.values():
            for statement in forbidden:
                with pytest.raises(RefusedError, match=r"^42501"):
                    ask(statement)
            ask("CREATE TEMP TABLE mine (k text, v text)")
            for statement in absent:
                with pytest.raises(RefusedError, match=r"^(42|0A)"):
                    ask(statement)
        ask = protocols["wire"]
        assert [view for view in views if word in str(ask(f"TABLE {view}"))] == []
    # The same views do hold the word.
    assert word in str(db.execute("TABLE system.query_history").fetchall())
    assert word in str(db.execute("TABLE pg_stat_activity").fetchall())
    assert value(other, "SELECT 1") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
