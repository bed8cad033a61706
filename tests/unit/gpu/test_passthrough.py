"""Planning a change of gpu_workload, and judging a node whose GPUs are passed through."""

import copy
import json
from collections import Counter
from types import SimpleNamespace

import pytest

from bootstrap.addons.entries.queues import quotas
from bootstrap.cluster.plan import marks, role_work
from bootstrap.health.checks.facts import Facts
from bootstrap.health.checks.verdict import CLUSTER
from bootstrap.host.api import cluster_evidence, cluster_view, gpu_resources
from bootstrap.inventory import value_checks
from bootstrap.maintenance.core import gate_rules
from bootstrap.maintenance.gate import Candidate, Gate
from bootstrap.observation import RoleEffect
from bootstrap.offline.plan import image_names, needs
from bootstrap.repair.plan import diagnosis
from bootstrap.state import gpu, hardware, passthrough
from bootstrap.state.rollout_record import UPGRADE, Record
from bootstrap.status.command import host_status
from bootstrap.upgrade.change import UpgradeChange
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.planner import make_upgrade_plan
from bootstrap.validate.evidence_folder import Evidence
from tests.unit.addons.sites import DRIVER, facts_of, gpu_site, installed, refusals, rendered
from tests.unit.builders import Site, busy
from tests.unit.gpu.hardware import board, state
from tests.unit.validate.server import Server, flaws, report
from tests.unit.validate.standin_api import StandinApi

VMS = "vm-passthrough"
REBOOTS = RoleEffect(changes=("Set them",), disturbs=("reboots",), reboots=True)
NVIDIA_ROLES = ["nvidia_driver", "nvidia_fabric_manager", "nvidia_toolkit"]


def vfio_state(is_active):
    buses = [("GPU", "10de:2330", each["bus"]) for each in board()["gpus"]]
    buses += [("NVSwitch", "10de:22a3", f"0000:0{n}:00.0") for n in range(4)]
    driver = "vfio-pci" if is_active else "nvidia"
    devices = [
        {"bus": bus, "kind": kind, "ids": ids, "driver": driver, "group": str(n)}
        for n, (kind, ids, bus) in enumerate(buses)
    ]
    return {
        "is_active": is_active,
        "is_configured": is_active,
        "devices": devices,
        "conflicts": [],
        "obstacles": [],
    }


def boot_for_vms(site):
    site.probes["w1"].update(gpu=state(board()), passthrough=vfio_state(is_active=True))


def asking_for_vms(site, **settings):
    site.set("w1", gpu_workload=VMS, **settings)
    site.probes["w1"]["passthrough"] = vfio_state(is_active=False)
    return site


def switched_site():
    """A cluster whose worker w1 has been changed from containers to virtual machines."""
    site = asking_for_vms(gpu_site(gpu_count=8).built())
    stamps = site.plan().hosts["w1"].variables["bootstrap_receipts"]
    site.probes["w1"]["receipts"]["gpu_passthrough"] = {
        **stamps["gpu_passthrough"],
        "drift": [],
        "stopped": [],
    }
    boot_for_vms(site)
    edit = site.plan().hosts["w1"].node_edit
    node = site.view["nodes"]["w1"]
    node["labels"] = {
        name: value for name, value in (node["labels"] | edit["labels"]).items() if value is not None
    }
    node["annotations"] |= edit["annotations"]
    return site


def upgrade_of(site, **options):
    survey = site.survey()
    return make_upgrade_plan(survey, site.plan_from(survey, REBOOTS), UpgradeOptions(**options)).nodes.get(
        "w1"
    )


def rollback_of(site):
    """Returns the variables with which a rollback of w1 would run the roles."""
    stamps = copy.deepcopy(site.probes["w1"]["receipts"])
    run = SimpleNamespace(fleet=SimpleNamespace(call=lambda *_: stamps))
    change = SimpleNamespace(_run=run, _planned={"w1": upgrade_of(site)})
    node = SimpleNamespace(name="w1", host=site.hosts["w1"], record=SimpleNamespace(baseline=None))
    return UpgradeChange._earlier_variables(change, node)


class VmServer(Server):
    """The evidence of a healthy server that passes eight GPUs through."""

    def __init__(self, name="w1", **settings):
        super().__init__(name, gpus=0, ports=0, **{"gpu_workload": VMS, "gpu_count": 8, **settings})
        self.vfio = self.host["passthrough"] = vfio_state(is_active=True)
        self.extra["lspci.txt"] = "".join(
            f"{each['bus']} {'3D controller [0302]' if each['kind'] == 'GPU' else 'Bridge [0680]'}: "
            f"NVIDIA Corporation Device [{each['ids']}] (rev a1)\n"
            for each in self.vfio["devices"]
        )


def test_by_default_no_host_gets_a_role_that_changes_its_boot():
    for plan in gpu_site(roce_ports=["eth1"], roce_software=True).plan().hosts.values():
        assert set(plan.variables["bootstrap_receipts"]).isdisjoint(role_work.BOOT_ROLES)


def test_a_new_host_gets_vfio_in_place_of_the_driver():
    site = Site(1, 2, gpu_workload=VMS)
    site.probes["w1"].update(gpu=state(board()), passthrough=vfio_state(is_active=False))
    site.probes["w2"]["passthrough"] = {
        **vfio_state(is_active=False),
        "devices": [],
        "obstacles": [["No", "GRUB"]],
    }

    plan = site.plan(addons=True)

    assert [name for name, each in plan.hosts.items() if "gpu_passthrough" in each.roles] == ["w1"]
    worker = plan.hosts["w1"]
    assert [role for role in worker.roles if "nvidia" in role] == []
    assert (worker.variables["bootstrap_gpu"], role_work.may_reboot(worker)) == (False, True)
    assert "nvidia-device-plugin" not in plan.addons


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"pcie_acs_off": True}, "does not work with pcie_acs_off"),
        ({"gpudirect": "peermem"}, "does not work with gpudirect=peermem"),
        ({"gpu_operator_drivers": True}, "does not work with gpu_operator_drivers"),
        ({"kernel_arguments": "quiet intel_iommu=off"}, "passthrough needs the IOMMU"),
    ],
)
def test_conflicting_settings_are_refused(settings, said):
    assert said in asking_for_vms(gpu_site(), **settings).refusal()


def test_a_shared_group_is_refused_before_any_change():
    site = asking_for_vms(gpu_site().built())
    site.probes["w1"]["passthrough"]["conflicts"] = ["The GPU shares a group."]
    assert "w1: The GPU shares a group. Turn ACS on" in site.refusal()


def test_a_node_in_service_keeps_its_labels_until_the_upgrade():
    site = asking_for_vms(gpu_site().built())
    plan = site.plan_from(site.survey(), REBOOTS).hosts["w1"]
    assert (plan.changes, list(plan.held_back)) == ([], ["gpu_passthrough"])

    upgrade = upgrade_of(site, gate="load")
    assert (upgrade.roles, upgrade.reboots) == (["gpu_passthrough"], True)
    assert (upgrade.lasting, upgrade.is_load_gated) == ([], False)
    rollback = rollback_of(site)
    assert (rollback["bootstrap_roles"], rollback["gpu_workload"]) == (["gpu_passthrough"], "container")


def test_after_the_change_the_node_is_settled_and_nvidias_pods_leave_it():
    site = switched_site()
    labels = site.view["nodes"]["w1"]["labels"]
    assert busy(site.plan()) == set()
    assert (labels[passthrough.LABEL], gpu.PRESENT_LABEL in labels) == (VMS, False)
    assert rendered("nvidia-device-plugin", site).values["nodeSelector"] == {gpu.PRESENT_LABEL: "true"}
    assert "nodeSelector" not in rendered("nvidia-device-plugin", gpu_site()).values


def test_going_back_runs_nvidias_roles_after_the_reboot_and_its_rollback_does_not():
    site = switched_site()
    site.set("w1", gpu_workload="container")
    plan = site.plan_from(site.survey(), REBOOTS).hosts["w1"]
    assert (plan.changes, plan.start_units) == ([], [])

    assert upgrade_of(site).roles == ["gpu_passthrough", *NVIDIA_ROLES]
    assert upgrade_of(site, only=("driver", "runtime")) is None
    rollback = rollback_of(site)
    assert (rollback["bootstrap_roles"], rollback["gpu_workload"]) == (["gpu_passthrough"], VMS)

    back = {**site.probes["w1"], "gpu": state(board(), DRIVER), "passthrough": None}
    labels = marks.for_node(site.survey(), site.hosts["w1"], back, plan.admitted_parts).edit["labels"]
    assert (labels[gpu.PRESENT_LABEL], labels[passthrough.LABEL]) == ("true", None)


def test_kernel_arguments_wait_for_the_upgrade_and_are_rolled_back():
    site = gpu_site().built()
    site.set("w1", kernel_arguments="iommu=pt")
    upgrade = upgrade_of(site, only=("os",))
    assert (upgrade.roles, upgrade.reboots, upgrade.lasting) == (["kernel_arguments"], True, [])
    rollback = rollback_of(site)
    assert (rollback["bootstrap_roles"], rollback["kernel_arguments"]) == (["kernel_arguments"], "")


def test_the_inventory_takes_commas_in_kernel_arguments_but_no_shell_syntax():
    assert value_checks.faults("kernel_arguments", "isolcpus=0,1 iommu=pt") == []
    assert "separated by spaces" in value_checks.faults("kernel_arguments", "iommu=$(id)")[0]


def test_the_gate_passes_both_changes_and_fails_an_unbound_gpu():
    site = asking_for_vms(gpu_site().built())
    host, probe, node = site.hosts["w1"], site.probes["w1"], site.view["nodes"]["w1"]
    for_containers, server = copy.deepcopy(probe), VmServer()

    def faults(before, probe, server):
        found = gate_rules.host_faults(host, before, probe, server.files(), ["gpu_passthrough"])
        return " ".join([*found, *gate_rules.node_faults(before, probe, node, "")])

    before = gate_rules.baseline(host, probe, {**node, "gpus": 8}, Server().files())
    boot_for_vms(site)
    assert faults(before, probe, server) == ""
    assert hardware.shortfalls(host, probe, site.survey().admitted_parts(host)) == []
    assert faults(gate_rules.baseline(host, probe, node, server.files()), for_containers, Server()) == ""

    server.vfio["devices"][0]["driver"] = probe["passthrough"]["devices"][0]["driver"] = ""
    assert "gpu.passthrough fails for GPU at 0000:10:00.0" in faults(before, probe, server)


def gate_faults_after_upgrade(site, offered_before, offered_after):
    """Returns the faults of w1's Node, after an upgrade from which the host has come back with passthrough."""
    host, probe, api = site.hosts["w1"], site.probes["w1"], {cluster_view.node: site.view["nodes"]["w1"]}
    seen = SimpleNamespace(absent={}, probes=site.probes)
    run = SimpleNamespace(fleet=SimpleNamespace(call=lambda *_: {}, observe=lambda *_: seen))
    gate = Gate(run, SimpleNamespace(call=lambda function, *_: api[function]))
    node = SimpleNamespace(name="w1", host=host, record=Record(UPGRADE))
    planned = {"w1": SimpleNamespace(parts={})}
    change = SimpleNamespace(_run=run, _survey=site.survey(), _planned=planned, _gate=gate)
    api[gpu_resources.passed_through] = offered_before
    assert UpgradeChange.before_cordon(change, node) is None

    api[gpu_resources.passed_through] = offered_after
    after = {**probe, "gpu": state(board()), "passthrough": vfio_state(is_active=True)}
    return " ".join(gate._ask_cluster(Candidate(node, "", []), after).faults)


def test_the_gate_waits_for_kubevirt_once_the_add_on_permits_the_gpus():
    site = asking_for_vms(installed(gpu_site(kubevirt=True)))
    assert gate_faults_after_upgrade(site, 0, 0) == ""
    site = installed(asking_for_vms(gpu_site(kubevirt=True)))
    assert "KubeVirt offers 7 of its 8 GPUs" in gate_faults_after_upgrade(site, 0, 7)
    assert gate_faults_after_upgrade(site, 0, 8) == ""


def test_the_gate_waits_for_the_gpus_that_kubevirt_offered_before():
    assert "KubeVirt offers 0 of its 8 GPUs" in gate_faults_after_upgrade(switched_site(), 8, 0)
    assert gate_faults_after_upgrade(switched_site(), 0, 0) == ""


def test_add_ons_and_queues_count_the_gpus_for_as_long_as_containers_can_have_them():
    def counted(site):
        facts = facts_of(site)
        return [host.name for host in facts.gpu_hosts], sum(quotas.capacity(facts).values(), Counter())

    assert counted(asking_for_vms(gpu_site().built())) == (["w1", "w2"], {"nvidia.com/gpu": 16})
    assert counted(switched_site()) == counted(asking_for_vms(gpu_site())) == (["w2"], {"nvidia.com/gpu": 8})


def test_status_counts_the_gpus_that_vfio_has():
    site = switched_site()
    site.probes["w1"]["passthrough"]["devices"][0]["driver"] = ""
    gpus = host_status(site.survey(), site.hosts["w1"]).gpus
    assert (gpus.answering, gpus.count, gpus.driver) == (7, 8, "vfio-pci")


def test_the_missing_driver_is_no_fault_and_starts_no_repair():
    server = VmServer(nvidia_driver_version=DRIVER)
    found = report(server, Server("w2")).verdicts
    assert {each.status for each in found} == {"pass", "skip"}
    passed = {each.check for each in found if each.host == "w1" and each.status == "pass"}
    assert passed >= {"gpu.count", "gpu.workload", "gpu.passthrough"}
    examined = diagnosis.of_live_node(Facts(server.subject, server.files(), {}), False, None, True, {})
    assert (examined.faults, examined.others) == ([], [])


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda vfio: vfio["devices"].pop(0), "gpu.count GPUs"),
        (lambda vfio: vfio["devices"][8].update(driver=""), "gpu.passthrough NVSwitch at 0000:00:00.0"),
        (lambda vfio: vfio["devices"][0].update(group=""), "gpu.passthrough GPU at 0000:10:00.0"),
        (lambda vfio: vfio["conflicts"].append("A group is shared."), "gpu.passthrough IOMMU groups"),
    ],
)
def test_validate_names_a_fault_of_the_binding(damage, expected):
    server = VmServer()
    damage(server.vfio)
    assert flaws(server) == [f"fail w1 {expected}"]


@pytest.mark.parametrize("server", [VmServer(gpu_workload="container"), Server(gpu_workload=VMS)])
def test_a_pending_change_fails_validate_but_is_no_fault_of_the_node(server):
    assert flaws(server) == ["fail w1 gpu.workload GPUs"]
    assert (
        diagnosis.of_live_node(Facts(server.subject, server.files(), {}), False, None, True, {}).others == []
    )


@pytest.mark.parametrize(
    ("advertised", "kubevirt", "status"), [(8, True, "pass"), (0, True, "fail"), (0, False, "skip")]
)
def test_kubevirt_must_advertise_the_gpus(advertised, kubevirt, status):
    api = StandinApi()
    api.add_node("vm1", advertised=0, labels=passthrough.LABELS)
    for kind in ("capacity", "allocatable"):
        api.nodes["vm1"]["status"][kind][gpu_resources.PASSTHROUGH] = str(advertised)
    cluster = Evidence(CLUSTER, {"cluster.json": json.dumps(cluster_evidence.gather(api.get))})
    found = report(VmServer("vm1", kubevirt=kubevirt), cluster).verdicts
    assert [each.status for each in found if (each.host, each.check) == ("vm1", "cluster.gpus")] == [status]


def test_kubevirt_permits_the_gpus_and_switches():
    site = asking_for_vms(gpu_site(kubevirt=True))
    [configuration] = [each["spec"]["configuration"] for each in rendered("kubevirt", site).objects]
    assert configuration["permittedHostDevices"]["pciHostDevices"] == [
        {"pciVendorSelector": "10de:22a3", "resourceName": gpu_resources.PASSTHROUGH_NVSWITCH},
        {"pciVendorSelector": "10de:2330", "resourceName": gpu_resources.PASSTHROUGH},
    ]
    site.set("w2", kubelet_data_dir="/data/kubelet")
    assert "w2: KubeVirt's manifests need" in refusals("kubevirt", site)[0]


def test_a_bundle_holds_kubevirts_manifests_and_the_images_that_its_operator_runs():
    [path] = needs.paths_of_chart(rendered("kubevirt-operator", Site(kubevirt=True)))
    assert path.endswith("/kubevirt-operator/v1.9.0/kubevirt-operator.yaml")
    pod = {"spec": {"containers": [{"image": "quay.io/kubevirt/virt-operator:v1.9.0"}]}}
    operator = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "virt-operator"}}
    images = image_names.in_objects([{**operator, "spec": {"template": pod}}], "v1.9.0", [])
    assert images.keys() >= {f"quay.io/kubevirt/virt-{name}:v1.9.0" for name in ("operator", "launcher")}
