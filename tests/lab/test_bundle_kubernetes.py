"""Kubernetes is upgraded from a second bundle, the control plane first, while the lab's mirrors are off."""

from tests.lab.bundles import gather, go_offline
from tests.lab.driver import eventually

OLD, NEW = "1.33.4", "1.34.3"


def running_proxies(lab):
    """Maps each node on which kube-proxy runs to its version."""
    return {
        each["spec"]["nodeName"]: each["spec"]["containers"][0]["image"].rpartition(":v")[2]
        for each in lab.get("pods -n kube-system -l k8s-app=kube-proxy")["items"]
        if each["status"]["phase"] == "Running"
    }


def test_a_worker_outside_the_limit_keeps_a_running_kube_proxy(new_lab):
    lab = new_lab("--control-plane", 1, "--workers", 1)
    go_offline(lab, kubernetes_version=OLD)
    lab.run("cluster")
    lab.set(kubernetes_version=NEW)
    gather(lab)
    assert running_proxies(lab) == {"cp1": OLD, "w1": OLD}

    changes = lab.run("upgrade", "--yes", "--limit", "cp1")["hosts"]["w1"]["changes"]

    assert changes == ["offline_bundle: bring its index up to date"]
    eventually(lambda: running_proxies(lab) == {"cp1": NEW, "w1": NEW})
    assert lab.get("node w1")["status"]["nodeInfo"]["kubeletVersion"] == f"v{OLD}"
