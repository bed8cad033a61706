"""What the add-ons are told of the hosts."""

from bootstrap.addons.facts import Facts, HostFacts
from bootstrap.model import Host
from bootstrap.observation import RoleCatalog
from bootstrap.plan import fabric, gpu
from bootstrap.plan.survey import Survey


def host_facts(survey: Survey, host: Host) -> HostFacts:
    probe, node = survey.probes.get(host.name), survey.node(host)
    labels = node["labels"] if node else {}
    interface = survey.interface(host) if probe else None
    has_gpus = bool(probe and probe["gpu"]) or labels.get(gpu.PRESENT_LABEL) == "true"
    return HostFacts(
        name=host.name,
        node_name=host.node_name,
        control_plane=host.control_plane,
        worker=host.worker,
        pool=host.pools[0] if host.pools else "",
        address=survey.address(host),
        settings=host.settings,
        labels=labels,
        has_gpus=has_gpus and not host.settings["gpus_ignored"],
        fabric=(fabric.labels(host, probe) if probe else labels).get(fabric.LABEL, ""),
        probe=probe,
        mtu=interface["mtu"] if interface else 0,
        is_member=survey.is_member(host),
    )


def facts(survey: Survey, roles: RoleCatalog) -> Facts:
    models = roles["nvidia_driver"].data["_nvidia_rules"]["models"]
    layouts = [model["mig"] for model in models if model.get("mig")]
    return Facts(
        settings=survey.settings,
        hosts=[host_facts(survey, host) for host in survey.inventory.hosts.values()],
        kubernetes_version=survey.running_version,
        cni=survey.settings["cni"],
        mig_profiles=sorted({name for names in layouts for name in (*names, f"{names[0]}+me")}),
    )
