"""docker-compose.yml: its own commands, variables and health checks, run as processes."""

import http.client
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from bench import cache
from tests.deploy.compose import Project, configure
from tests.deploy.containers import Network, output, run
from tests.system.client import Connection, connect, copy_in, eventually, rows, value

SECRETS = {
    f"STADDLE_{name}": secrets.token_hex(16) for name in ("PASSWORD", "CLUSTER_SECRET", "ENCRYPTION_KEY", "S3_SECRET")
}
COORDINATORS = ("coordinator-1", "coordinator-2", "coordinator-3")


@pytest.fixture(scope="module")
def project(binary: Path) -> Iterator[Project]:
    # Not in /tmp, which may be a tmpfs: the synchronous attribute needs a disk.
    with tempfile.TemporaryDirectory(dir=cache.root()) as folder, ExitStack() as stack:
        project = Project(binary, Network(Path(folder), stack), SECRETS)
        project.up()
        yield project


def session(project: Project, coordinator: str, warehouse: str = "default") -> Connection:
    [container], port = project.containers[coordinator], project.services[coordinator]["ports"][0]["target"]
    # As from the host, by a published port.
    dsn = f"postgresql://staddle:{SECRETS['STADDLE_PASSWORD']}@localhost:{port}/staddle"
    root = str(container.mounts["/data"] / "tls.crt")
    db = connect(dsn, hostaddr=container.address, sslmode="verify-full", sslrootcert=root)
    db.execute(f'USE WAREHOUSE "{warehouse}"')
    db.execute("SET use_result_cache = off")
    return db


def running_workers(db: Connection, warehouse: str) -> int:
    cursor = db.execute("SHOW WAREHOUSES")
    names = [column.name for column in cursor.description or []]
    return int(next(row[names.index("running_workers")] for row in cursor if row[0] == warehouse))


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(tmp_path: Path, missing: str) -> None:
    result = configure(tmp_path, {name: secret for name, secret in SECRETS.items() if name != missing})
    assert result.returncode != 0
    assert missing in result.stderr


def test_only_client_ports_are_published_and_only_on_loopback(project: Project) -> None:
    ports = [port for service in project.services.values() for port in service.get("ports", [])]
    assert {(port["host_ip"], port["target"]) for port in ports} == {("127.0.0.1", n) for n in (5439, 8439, 9439)}
    assert len({port["published"] for port in ports}) == len(ports)


def test_the_bucket_needs_keys(project: Project) -> None:
    with closing(http.client.HTTPConnection(project.containers["seaweedfs"][0].address, 8333)) as s3:
        s3.request("GET", "/staddle/ready")
        assert s3.getresponse().status == 403


def test_objects_and_their_index_are_written_synchronously(project: Project) -> None:
    volume = project.containers["seaweedfs"][0].mounts["/objects"]
    for pattern in ("staddle_*.dat", "staddle_*.idx", "filerldb2/*/*.log"):
        files = [str(path) for path in volume.glob(pattern)]
        assert files, pattern
        assert all("S" in line.split()[0] for line in output(run(["lsattr", *files], {})).splitlines())


def test_a_load_is_read_through_every_coordinator_and_warehouse(project: Project) -> None:
    with session(project, "coordinator-2") as db:
        db.execute("CREATE TABLE loaded (n bigint)")
        copy_in(db, "COPY loaded FROM STDIN", b"".join(b"%d\n" % n for n in range(10_000)))
    for coordinator in COORDINATORS:
        for warehouse in ("default", "bi"):
            with session(project, coordinator, warehouse) as db:
                assert rows(db, "SELECT count(*), sum(n) FROM loaded WHERE n % 2 = 1") == [(5_000, 25_000_000)]


def test_every_coordinator_can_use_keys_that_another_stored(project: Project) -> None:
    with session(project, "coordinator-1") as db:
        db.execute(f"""
            CREATE STORAGE INTEGRATION lake ALLOWED_LOCATIONS = ('s3://staddle/lake/')
                ENDPOINT = 'http://{project.containers["seaweedfs"][0].address}:8333'
                CREDENTIALS = (AWS_KEY_ID = 'staddle' AWS_SECRET_KEY = '{SECRETS["STADDLE_S3_SECRET"]}');
            CREATE STAGE files URL = 's3://staddle/lake/' STORAGE_INTEGRATION = lake
        """)
        db.execute("COPY INTO @files/ FROM (SELECT 42 AS n)")
    with session(project, "coordinator-3", "bi") as db:
        assert value(db, "SELECT n FROM @files") == 42


def test_workers_join_and_leave_as_a_service_is_scaled(project: Project) -> None:
    with session(project, "coordinator-3", "bi") as db:
        db.execute("CREATE TABLE scaled AS SELECT n FROM generate_series(1, 1000) AS g (n)")
        for count in (3, 1):
            project.scale("warehouse-bi", count)
            project.wait_until_healthy("warehouse-bi")
            eventually(lambda: running_workers(db, "bi") == count, f"bi has {count} workers")  # noqa: B023
            assert value(db, "SELECT sum(n) FROM scaled") == 500_500
        assert running_workers(db, "default") == 1


def test_tables_outlive_every_coordinator_and_worker(project: Project) -> None:
    with session(project, "coordinator-1") as db:
        db.execute("CREATE TABLE kept AS SELECT n FROM generate_series(1, 100000) AS g (n)")
    # SeaweedFS stays up, because it takes no writes for 15 seconds after a start.
    for name in (*COORDINATORS, "warehouse-default", "warehouse-bi"):
        project.kill(name)
    project.up()
    with session(project, "coordinator-2", "bi") as db:
        assert value(db, "SELECT count(*) FROM kept WHERE n % 2 = 0") == 50_000
