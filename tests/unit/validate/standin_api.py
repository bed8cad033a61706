"""A mock of a managed cluster's API, with three GPU nodes, their DCGM exporters and a Prometheus."""

import re
from urllib.parse import parse_qs, urlsplit

GKE = {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb", "cloud.google.com/gke-nodepool": "train"}
SAMPLE = 'DCGM_FI_DEV_SM_CLOCK{{gpu="{1}",UUID="GPU-{0}-{1}",device="nvidia{1}",hostname="{0}"}} 345\n'


def _conditions(ready):
    return [{"type": "Ready", "status": str(ready)}]


class StandinApi:
    def __init__(self):
        self.nodes, self.pods, self.failing, self.scraped = {}, {}, [], []
        self.events = []
        # Maps a substring of a request's path to the HTTP status to respond with.
        self.refusals = {}
        self.add_pod("kube-system/dns", "k8s-app=kube-dns")
        self.add_pod("monitoring/prometheus-0", "app.kubernetes.io/name=prometheus")
        for name in ("w1", "w2", "w3"):
            self.add_node(name)
            self.add_pod(f"monitoring/exporter-{name}", "app=nvidia-dcgm-exporter", node=name)
            self.scraped.append(name)

    def add_node(self, name, ready=True, capacity=8, advertised=8, labels=GKE):
        amounts = {"capacity": capacity, "allocatable": advertised}
        status = {kind: {"nvidia.com/gpu": str(amount)} for kind, amount in amounts.items()}
        self.nodes[name] = {
            "metadata": {"name": name, "labels": labels},
            "spec": {},
            "status": {**status, "conditions": _conditions(ready)},
        }

    def add_pod(self, path, selector, ready=True, node="w1"):
        namespace, name = path.split("/")
        self.pods[path] = {
            "selector": selector,
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"nodeName": node, "containers": [{"env": [{"name": "TOKEN", "value": "pod-secret"}]}]},
            "status": {"phase": "Running", "conditions": _conditions(ready)},
        }

    def unready(self, path):
        self.pods[path]["status"]["conditions"] = _conditions(False)

    def get(self, path):
        url = urlsplit(path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        if status := next((status for part, status in self.refusals.items() if part in path), None):
            return status, {"kind": "Status", "message": "no"}
        if url.path == "/readyz":
            return 500 if self.failing else 200, "".join(
                f"[-]{name} failed: reason withheld\n" for name in self.failing
            )
        if url.path.endswith("/deviceclasses/gpu.nvidia.com"):
            return 404, {"kind": "Status"}
        if url.path == "/version":
            return 200, {"gitVersion": "v1.36.1-gke.100"}
        if exporter := re.search(r"/pods/exporter-(\w+):9400/proxy/metrics$", url.path):
            return 200, "".join(SAMPLE.format(exporter[1], n) for n in range(8))
        if (
            url.path.endswith("/pods/prometheus-0:9090/proxy/api/v1/query")
            and "DCGM_FI_DEV" in query["query"]
        ):
            series = [{"metric": {"UUID": f"GPU-{node}-{n}"}} for node in self.scraped for n in range(8)]
            return 200, {"data": {"result": series}}
        pods = [pod for pod in self.pods.values() if pod["selector"] == query.get("labelSelector")]
        if node := query.get("fieldSelector", "").partition("spec.nodeName=")[2]:
            pods = [pod for pod in self.pods.values() if pod["spec"]["nodeName"] == node]
        items = {"nodes": list(self.nodes.values()), "pods": pods, "events": self.events}[
            url.path.removeprefix("/api/v1/")
        ]
        # A server may end a page early.
        start = int(query.get("continue", 0))
        return 200, {
            "items": items[start : start + 2],
            "metadata": {"continue": str(start + 2) if items[start + 2 :] else ""},
        }
