"""The Helm chart, installed on a real API server, and the coordinators that scale its warehouses."""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from bench.seaweedfs import seaweedfs
from tests.deploy.containers import Network, output, run
from tests.deploy.kubernetes import CORE, NAMESPACE, STATEFUL_SETS, Api, Kubelet, control_plane
from tests.system.client import connect, eventually, value

CHART = str(Path(__file__).parents[2] / "deploy" / "helm" / "staddle")
PASSWORD = secrets.token_hex(16)
REQUIRED = "--set=image.repository=staddle,secret=keys,storage.url=s3://shop/warehouse"
SERVICE = f"shop.{NAMESPACE}.svc"
COORDINATORS, DEFAULT, BI = "shop-coordinator", "shop-warehouse-default", "shop-warehouse-bi-team"


@pytest.fixture(scope="module")
def api(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Api]:
    """With the chart installed as `shop`, in a namespace that admits only restricted pods."""
    folder = tmp_path_factory.mktemp("kubernetes")
    with seaweedfs(folder / "seaweedfs") as bucket, control_plane(folder) as api:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
        keys = {
            "password": PASSWORD,
            "cluster-secret": secrets.token_hex(16),
            "encryption-key": secrets.token_hex(16),
            "access-key-id": bucket.access_key,
            "secret-access-key": bucket.secret_key,
        }
        api.call("POST", f"{CORE}/secrets", {"metadata": {"name": "keys"}, "stringData": keys})
        certificate = folder / "clients.crt"
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -addext subjectAltName=DNS:{SERVICE}"
        key = output(run(["openssl", *request.split(), "-keyout", "-", "-out", str(certificate)], {}))
        pair = {"type": "kubernetes.io/tls", "stringData": {"tls.crt": certificate.read_text(), "tls.key": key}}
        api.call("POST", f"{CORE}/secrets", {"metadata": {"name": "clients"}, **pair})
        storage = f"--set=storage.url={bucket.url},storage.endpoint={bucket.environment['AWS_ENDPOINT_URL']}"
        options = "--set=tls.secret=clients,warehouses.bi_team.memoryLimit=512MiB"
        output(api.helm("install", "shop", CHART, REQUIRED, storage, options))
        yield api


def template(api: Api, name: str) -> Any:
    return api.call("GET", f"{STATEFUL_SETS}/{name}")["spec"]["template"]


def test_the_chart_lints(api: Api) -> None:
    output(api.helm("lint", "--strict", CHART, REQUIRED))
    options = "--set=storage.cloudIdentity=true,coordinators.storageClass=fast,env.STADDLE_LOG=debug"
    output(api.helm("lint", "--strict", CHART, REQUIRED, options))


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("secret=", "/secret"),
        ("storage.url=/data", "/storage/url"),
        ("coordinators.replicas=2", "/coordinators/replicas"),
        ("warehouses.default=null", "default"),
        ("warehouses.bi-team.diskCache=0", "bi-team"),
        ("warehouses.bi.replicas=2", "replicas"),
        (f"warehouses.{'w' * 40}.diskCache=0", "longer than 52"),
    ],
)
def test_bad_values_are_refused(api: Api, setting: str, complaint: str) -> None:
    result = api.helm("template", "shop", CHART, REQUIRED, f"--set={setting}")
    assert result.returncode != 0
    assert complaint in result.stderr


@pytest.mark.parametrize("name", [COORDINATORS, DEFAULT, BI])
def test_pods_meet_the_restricted_standard(api: Api, name: str) -> None:
    spec = template(api, name)["spec"]
    assert spec["enableServiceLinks"] is False
    if name == COORDINATORS:  # The StatefulSet's controller would add this.
        spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    api.call("POST", f"{CORE}/pods?dryRun=All", {"metadata": {"name": name}, "spec": spec})


def test_a_warehouse_overrides_only_its_own_settings(api: Api) -> None:
    assert "--memory-limit=512MiB" in template(api, BI)["spec"]["containers"][0]["args"]
    assert "--memory-limit=6GiB" in template(api, DEFAULT)["spec"]["containers"][0]["args"]


def test_workers_get_no_password_or_key(api: Api) -> None:
    worker = str(template(api, BI))
    assert [name for name in ("STADDLE_PASSWORD", "STADDLE_ENCRYPTION_KEY", "clients") if name in worker] == []


def test_the_account_may_scale_the_warehouses_and_nothing_else(api: Api) -> None:
    def rules(token: str) -> list[Any]:
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        status = api.call("POST", path, {"spec": {"namespace": NAMESPACE}}, token)["status"]
        return [*status["resourceRules"], *status["nonResourceRules"]]

    api.call("POST", f"{CORE}/serviceaccounts", {"metadata": {"name": "nobody"}})
    token, everybody = api.token(COORDINATORS), rules(api.token("nobody"))
    assert [rule for rule in rules(api.token("shop-worker")) if rule not in everybody] == []
    assert [rule for rule in rules(token) if rule not in everybody] == [
        {"verbs": ["patch"], "apiGroups": ["apps"], "resources": ["statefulsets/scale"], "resourceNames": [BI, DEFAULT]}
    ]
    change = {"spec": {"replicas": 1}}
    assert api.request("PATCH", f"{STATEFUL_SETS}/{BI}/scale?dryRun=All", change, token)[0] == 200
    for method, path in [
        ("PATCH", f"{STATEFUL_SETS}/{COORDINATORS}/scale"),
        ("PATCH", f"{STATEFUL_SETS}/{BI}"),
        ("PATCH", f"/apis/apps/v1/namespaces/default/statefulsets/{BI}/scale"),
        ("DELETE", f"{STATEFUL_SETS}/{BI}"),
        ("GET", f"{CORE}/secrets/keys"),
        ("POST", f"{CORE}/pods"),
    ]:
        assert api.request(method, path, change if method == "PATCH" else None, token)[0] == 403, path


def test_an_upgrade_keeps_the_number_of_workers(api: Api) -> None:
    for count in (0, 4):
        api.call("PATCH", f"{STATEFUL_SETS}/{BI}/scale", {"spec": {"replicas": count}}, api.token(COORDINATORS))
        output(api.helm("upgrade", "shop", CHART, "--reuse-values", f"--set=image.tag=v{count}"))
        assert template(api, BI)["spec"]["containers"][0]["image"] == f"staddle:v{count}"
        assert api.replicas(BI) == count
    api.call("PATCH", f"{STATEFUL_SETS}/{BI}/scale", {"spec": {"replicas": 1}})


def test_coordinators_resize_suspend_and_resume_a_warehouse(api: Api, binary: Path, tmp_path: Path) -> None:
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        kubelet = Kubelet(binary, api, Network(tmp_path, stack))

        def scaled_to(count: int) -> None:
            eventually(lambda: api.replicas(BI) == count, f"{BI} has {count} replicas")
            kubelet.reconcile()

        kubelet.reconcile()
        pod = kubelet.pods[f"{COORDINATORS}-1"]
        probe = ["curl", "--fail", f"http://{pod.address}:8439/health"]
        pod.process.wait_until(lambda: run(probe, {}).returncode == 0)
        verified = {"hostaddr": pod.address, "sslmode": "verify-full", "sslrootcert": str(api.folder / "clients.crt")}
        db = stack.enter_context(connect(f"postgresql://staddle:{PASSWORD}@{SERVICE}:5439/staddle", **verified))
        eventually(lambda: any(row[0] == "bi_team" for row in db.execute("SHOW WAREHOUSES")), "a worker made bi_team")
        db.execute("USE WAREHOUSE bi_team")
        db.execute("CREATE TABLE t AS SELECT n FROM generate_series(1, 100000) AS g (n)")

        db.execute("ALTER WAREHOUSE bi_team SET WORKERS = 2")
        scaled_to(2)
        db.execute("ALTER WAREHOUSE bi_team SUSPEND")
        scaled_to(0)
        answer = pool.submit(value, db, "SELECT count(*) FROM t WHERE n % 2 = 0")
        scaled_to(2)
        assert answer.result() == 50_000
        assert (api.replicas(DEFAULT), api.replicas(COORDINATORS)) == (1, 3)
