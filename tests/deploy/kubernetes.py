"""A private kube-apiserver and etcd on loopback, Helm pointed at them, and a stand-in for the kubelet."""

import base64
import http.client
import json
import re
import secrets
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.processes import LOOPBACK, Service, free_ports
from tests.deploy.containers import Container, Network, output, run, tool
from tests.system.client import PATIENCE_SECONDS

NAMESPACE = "analytics"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
STATEFUL_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets"


@dataclass(frozen=True)
class Api:
    folder: Path
    port: int
    admin_token: str

    @property
    def authority(self) -> Path:
        return self.folder / "apiserver.crt"

    def request(self, method: str, path: str, body: object = None, token: str | None = None) -> tuple[int, bytes]:
        headers = {
            "Authorization": f"Bearer {token or self.admin_token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        context = ssl.create_default_context(cafile=self.authority)
        with closing(http.client.HTTPSConnection(LOOPBACK, self.port, timeout=PATIENCE_SECONDS, context=context)) as to:
            to.request(method, path, None if body is None else json.dumps(body), headers)
            response = to.getresponse()
            return response.status, response.read()

    def call(self, method: str, path: str, body: object = None, token: str | None = None) -> Any:
        status, answer = self.request(method, path, body, token)
        assert status < 300, answer
        return json.loads(answer)

    def is_ready(self) -> bool:
        try:
            return self.request("GET", "/readyz")[0] == 200
        except OSError:
            return False

    def token(self, account: str) -> str:
        return str(self.call("POST", f"{CORE}/serviceaccounts/{account}/token", {"spec": {}})["status"]["token"])

    def replicas(self, name: str) -> int:
        return int(self.call("GET", f"{STATEFUL_SETS}/{name}")["spec"]["replicas"])

    def helm(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        variables = {
            "HOME": str(self.folder),
            "HELM_KUBEAPISERVER": f"https://{LOOPBACK}:{self.port}",
            "HELM_KUBECAFILE": str(self.authority),
            "HELM_KUBETOKEN": self.admin_token,
            "HELM_NAMESPACE": NAMESPACE,
        }
        return run([tool("kubernetes-helm", "helm"), *arguments], variables)


@contextmanager
def control_plane(folder: Path) -> Iterator[Api]:
    """It has no controllers and no nodes: objects are checked and stored, and no pod is made."""
    client_port, peer_port, port = free_ports(3)
    api = Api(folder, port, secrets.token_hex(16))
    (folder / "tokens.csv").write_text(f"{api.admin_token},admin,admin,system:masters\n")
    # One key serves both ends of the connection to etcd, and signs the accounts' tokens.
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=etcd -addext subjectAltName=IP:{LOOPBACK}"
    output(run(["openssl", *request.split(), "-keyout", str(key), "-out", str(certificate)], {}))
    client_url, peer_url = f"https://{LOOPBACK}:{client_port}", f"https://{LOOPBACK}:{peer_port}"
    tls = [f"cert-file={certificate}", f"key-file={key}", f"trusted-ca-file={certificate}", "client-cert-auth"]
    etcd = [
        tool("etcd"),
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={client_url}",
        f"--advertise-client-urls={client_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
        *(f"--{side}{flag}" for side in ("", "peer-") for flag in tls),
    ]
    apiserver = [
        tool("kubernetes-server", "kube-apiserver"),
        f"--etcd-servers={client_url}",
        f"--etcd-cafile={certificate}",
        f"--etcd-certfile={certificate}",
        f"--etcd-keyfile={key}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        "--endpoint-reconciler-type=none",  # The others refuse a loopback address.
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        f"--token-auth-file={folder / 'tokens.csv'}",
        f"--service-account-issuer=https://{LOOPBACK}:{port}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.96.0.0/24",
    ]
    with ExitStack() as stack:
        for command in (etcd, apiserver):
            service = Service(command, {}, folder / f"{Path(command[0]).name}.log")
            stack.callback(service.kill)
        service.wait_until(api.is_ready)
        yield api


class Kubelet:
    """Runs the pods of the installed StatefulSets as processes, with their arguments, variables and tokens."""

    def __init__(self, binary: Path, api: Api, network: Network) -> None:
        self._binary, self._api, self._network = binary, api, network
        self.pods: dict[str, Container] = {}

    def reconcile(self) -> None:
        wanted = {
            f"{each['metadata']['name']}-{index}": each["spec"]
            for each in self._api.call("GET", STATEFUL_SETS)["items"]
            for index in range(each["spec"]["replicas"])
        }
        hosts = {name: f"{name}.{spec['serviceName']}.{NAMESPACE}.svc" for name, spec in wanted.items()}
        for name in self.pods.keys() - wanted:
            self.pods.pop(name).process.stop()
        for name in wanted.keys() - self.pods:
            pod = wanted[name]["template"]["spec"]
            paths = {mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
            mounts = {path: self._network.volume(f"{volume}-{name}") for path, volume in paths.items()}
            for volume in pod["volumes"]:
                if "secret" in volume:
                    for key, content in self._secret(volume["secret"]["secretName"]).items():
                        (self._network.volume(f"{volume['name']}-{name}") / key).write_text(content)
            self.pods[name] = Container(self._network, hosts[name], hosts.values(), mounts)
            self._start(name, pod)

    def _start(self, name: str, pod: Any) -> None:
        [container] = pod["containers"]
        variables = {variable["name"]: self._value(name, variable) for variable in container["env"]}
        arguments = [re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word) for word in container["args"]]
        variables |= {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": str(self._api.port)}
        account = pod["serviceAccountName"]
        if self._api.call("GET", f"{CORE}/serviceaccounts/{account}").get("automountServiceAccountToken", True):
            folder = self._network.volume(f"account-{name}")
            (folder / "token").write_text(self._api.token(account))
            (folder / "ca.crt").write_text(self._api.authority.read_text())
            (folder / "namespace").write_text(NAMESPACE)
            self.pods[name].mounts["/account"] = folder
            variables["STADDLE_KUBERNETES_ACCOUNT"] = "/account"
        self.pods[name].start([str(self._binary), *arguments], variables)

    def _secret(self, name: str) -> dict[str, str]:
        data = self._api.call("GET", f"{CORE}/secrets/{name}")["data"]
        return {key: base64.b64decode(content).decode() for key, content in data.items()}

    def _value(self, pod: str, variable: Any) -> str:
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                return pod
            case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                return self._secret(secret)[key]
        return str(variable["value"])
