"""Checks the cluster. The checks are the same whether the evidence came from a control plane or a kubeconfig."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from bootstrap.health.checks.facts import Facts
from bootstrap.health.checks.findings import CannotRun, Findings, count, fail, passed, skip, verdicts, warn
from bootstrap.health.checks.verdict import CLUSTER, Status, Verdict
from bootstrap.host.api.cluster_evidence import ClusterFacts
from bootstrap.validate.checks.nodes import Nodes, require

_DAY = 86400
_RENEW = "Run `bootstrap upgrade --renew-certificates`."


def _api(cluster: ClusterFacts) -> Findings:
    if not cluster["ready"]:
        found = f"it is not ready: {', '.join(cluster['failing']) or 'no reason given'}"
        yield fail("API", found, "every check of /readyz to pass", "Read the API server's log.")
    yield passed(f"Kubernetes {cluster['version']} answers")


def _etcd(cluster: ClusterFacts) -> Findings:
    step = "Read the log of its etcd pod. `bootstrap cluster` fixes a member whose host was reinstalled."
    if any(name.startswith("etcd") for name in cluster["failing"]):
        yield fail("etcd", "the API server cannot use it", "a quorum", step)
    for member in (members := cluster["etcd_members"]):
        part = f"member {member['name'] or member['address']}"
        if not member["healthy"]:
            yield fail(part, "it does not answer", "a healthy member", step)
        elif not member["voting"]:
            yield warn(part, "it is still a learner", "a voting member", "Run `bootstrap cluster`.")
    if members:
        yield passed(f"{count(len(members), 'member')}, all healthy")
        return
    if not (pods := cluster["etcd_pods"]):
        require(cluster, "etcd")
        raise CannotRun("This cluster hides etcd, as managed ones do")
    yield from (fail(pod["name"], "it is not ready", "Ready", step) for pod in pods if not pod["ready"])
    yield passed(f"{count(len(pods), 'etcd pod')}, all ready")


def _dns(cluster: ClusterFacts) -> Findings:
    pods, query = cluster["dns_pods"], cluster["dns_query"]
    step = "See `kubectl describe pod` for its pods, and check the pod network."
    ready = sum(pod["ready"] for pod in pods)
    if pods and not ready:
        yield fail("DNS", f"none of its {len(pods)} pods is ready", "one at least", step)
    elif query not in ("", "answered"):
        yield fail("DNS", query, "an answer to a control plane's query", step)
    elif ready < len(pods):
        yield from (warn(pod["name"], "it is not ready", "Ready", step) for pod in pods if not pod["ready"])
    if not pods and not query:
        require(cluster, "dns")
        raise CannotRun("It has no DNS pods; a cloud's own resolver may serve it")
    yield passed(f"{count(ready, 'pod')} ready" + (", and a query was answered" if query else ""))


def _expiry(ends: float, now: float, days: float, step: str) -> Findings:
    date = datetime.fromtimestamp(ends, UTC).date()
    if ends <= now:
        yield fail("certificates", f"one ended on {date}", "none that has ended", step)
    elif ends - now < days * _DAY:
        yield warn("certificates", f"one ends on {date}", f"{days:.0f} days or more", step)
    yield passed(f"the first ends on {date}")


def _served_certificate(cluster: ClusterFacts, days: int) -> Findings:
    if len(cluster["certificate"]) != 2:
        raise CannotRun("The API's certificate was not verified, so its dates are not known")
    begins, ends = cluster["certificate"]
    # Warn `days` before the expiry, but no earlier than the last fifth of the certificate's lifetime. OpenShift's
    # certificates last a month and renew automatically.
    margin = min(days, (ends - begins) / _DAY / 5)
    yield from _expiry(ends, cluster["time"], margin, "Renew the API server's certificate.")


def control_plane(facts: Facts) -> list[Verdict]:
    """Judges a control plane's API server and certificates from host evidence, which exists even if the API is down."""
    if not facts.host or not (state := facts.host["control_plane"]):
        return []
    api = [passed(f"its API server and {state['endpoint']} are ready")]
    if not state["api_ready"]:
        step = "On this host, read /var/log/containers/kube-apiserver-*.log and `journalctl -u kubelet`."
        api.append(fail("API server", "it is not ready", "Ready", step))
    elif not state["endpoint_ready"]:
        step = "Check the load balancer, or keepalived and HAProxy."
        api.append(fail("API endpoint", f"{state['endpoint']} does not answer this host", "an answer", step))
    ends, days = state["certificates_expire"], facts.settings["validate_certificate_days"]
    dates = _expiry(ends, facts.host["time"], days, _RENEW) if ends else [skip("openssl could not read them")]
    return [*verdicts(facts.name, "cluster.api", api), *verdicts(facts.name, "cluster.certificates", dates)]


def judge(cluster: ClusterFacts, hosts: Sequence[Facts], settings: Mapping[str, int]) -> list[Verdict]:
    """Judges the cluster and the nodes of `hosts`. If no host comes from an inventory, judges every node."""
    found = [
        *verdicts(CLUSTER, "cluster.api", _api(cluster)),
        *verdicts(CLUSTER, "cluster.etcd", _etcd(cluster)),
        *verdicts(CLUSTER, "cluster.dns", _dns(cluster)),
    ]
    if cluster["certificate"] or not (cluster["etcd_members"] or cluster["dns_query"]):
        dates = _served_certificate(cluster, settings["validate_certificate_days"])
        found += verdicts(CLUSTER, "cluster.certificates", dates)
    if "nodes" in cluster["errors"]:
        # This is an error and not a skip, because the run would otherwise pass whatever state the nodes are in.
        reason = f"The nodes could not be read: {cluster['errors']['nodes']}"
        step = "No node was checked. Fix that, and run this again. The credentials must be allowed to list nodes."
        return [*found, Verdict(CLUSTER, "cluster.node", Status.ERROR, reason, next_step=step)]
    nodes, by_name = Nodes(cluster), {facts.name: facts for facts in hosts}
    described = {facts.name: facts.subject.node_name for facts in hosts if facts.subject.node_name}
    for host, name in (described or {name: name for name in cluster["nodes"]}).items():
        found += nodes.judge(host, name, by_name.get(host))
    return found


def unavailable(reason: str, is_fault: bool) -> list[Verdict]:
    """Returns the verdicts for a cluster that could not be read: all skips, but a failed API check with `is_fault`."""
    names = ("api", "etcd", "certificates", "dns", "node", "gpus", "labels", "dcgm_exporter", "prometheus")
    step = "Check the control planes, and the way to them."
    first = fail("API", reason, "an answer", step) if is_fault else skip(reason)
    rest = skip("The API did not answer") if is_fault else first
    return [
        v for name in names for v in verdicts(CLUSTER, f"cluster.{name}", [first if name == "api" else rest])
    ]
