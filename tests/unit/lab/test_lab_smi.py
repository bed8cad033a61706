import re
import shutil
from xml.etree import ElementTree

import pytest

from bootstrap.health.checks import link_readings
from bootstrap.lab.standins import driver, kmod, pci, readings
from bootstrap.lab.standins.hardware import fitted


def section(capture, command):
    body = capture.split(f"# $ nvidia-smi {command}", 1)[1].split("#" * 80)[1]
    return body.strip("\n").splitlines()


def shape(text):
    return re.sub(r"[\d.]+", "0", re.sub(r"(GPU|MIG)-[\da-f-]{36}", r"\1", text))


def test_every_field_has_the_recorded_name_unit_and_form(server, recording, monkeypatch):
    server.boot(8).install().load().smi("-pm 1")
    monkeypatch.setattr(driver, "fabric_manager_runs", lambda: True)
    names = readings.fields(fitted(), 0, driver.gpus()[0], 8, 0)

    def table(lines):
        return dict(zip(*(line.split(", ") for line in lines[:2]), strict=True))

    recorded = table(section(recording("nvidia-smi-h100-590.txt"), "--query-gpu="))
    simulated = table(server.smi(f"--query-gpu={','.join(names)} --format=csv")[1].splitlines())
    assert re.fullmatch(r"0{8}:[0-9A-F]{2}:00\.0", simulated.pop("pci.bus_id"))
    assert {name: shape(value) for name, value in simulated.items()} == {
        name: shape(recorded[name]) for name in simulated
    }


def test_the_xml_is_a_part_of_the_recorded_tree(server, recording):
    def paths(element, above=""):
        return {f"{above}/{element.tag}"}.union(
            *(paths(child, f"{above}/{element.tag}") for child in element)
        )

    simulated = ElementTree.fromstring(server.boot(8).install().load().smi("-q -x")[1])
    assert len(simulated.findall("gpu")) == 8
    assert paths(simulated) <= paths(ElementTree.fromstring(recording("nvidia-smi-qx-h100.xml")))


def test_listings_and_jobs_follow_the_recording(server, recording):
    capture = recording("nvidia-smi-h200-mig-590.txt")
    server.boot(1).install().load().smi("-mig 1")
    server.smi("mig -cgi 2g.20gb -C")
    assert shape(server.smi("-L")[1].splitlines()[1]) == shape(section(capture, "-L")[3])
    assert shape(server.smi("--version")[1]).splitlines() == [
        shape(row) for row in section(capture, "--version")
    ]

    server.hold(41, "nvidiactl")
    server.hold(42, "nvidia0")
    fields = "timestamp,gpu_name,gpu_bus_id,gpu_serial,gpu_uuid,pid,process_name,used_gpu_memory"
    header, job = server.smi(f"--query-compute-apps={fields} --format=csv")[1].splitlines()
    assert header == section(capture, "--query-compute-apps")[0]
    assert job.endswith(", 42, train, 1024 MiB")


def test_570_labels_the_fabric_in_csv_alone(server, monkeypatch):
    server.boot(8).install("570.172.08").load()
    monkeypatch.setattr(driver, "fabric_manager_runs", lambda: True)
    said = server.smi("-i 0 --query-gpu=fabric.state,fabric.status --format=csv,noheader")[1]
    assert said == "state  Completed, status Success\n"
    assert ElementTree.fromstring(server.smi("-q -x")[1]).findtext("gpu/fabric/state") == "Completed"


def test_a_gpu_without_a_fabric_has_no_brackets_in_the_fabric_fields(server):
    query = "--query-gpu=fabric.state,fabric.status,retired_pages.pending --format=csv,noheader"
    assert server.boot(1).install().load().smi(query) == (0, "N/A, N/A, [N/A]\n")


def test_a_gpu_without_nvlinks_is_not_listed(server):
    assert server.boot(2, "l4").install().load().smi("nvlink -s") == (0, "")


def test_a_busy_gpu_runs_at_its_power_cap(server):
    reasons = ",".join(f"clocks_event_reasons.{name}" for name in ("active", "sw_power_cap", "hw_slowdown"))
    query = f"--query-gpu={reasons} --format=csv,noheader"
    assert server.boot(1).install().load().smi(query)[1] == "0x0000000000000001, Not Active, Not Active\n"
    server.hold(42, "nvidia0")
    assert server.smi(query)[1] == "0x0000000000000004, Active, Not Active\n"
    xml = ElementTree.fromstring(server.smi("-q -x")[1])
    assert xml.findtext("gpu/clocks_event_reasons/clocks_event_reason_sw_power_cap") == "Active"


def test_the_topology_of_one_gpu_follows_the_recording(server, recording):
    recorded = section(recording("nvidia-smi-h100-590.txt"), "topo -m")[:2]
    simulated = server.boot(1).install().load().smi("topo -m")[1].splitlines()
    assert list(map(shape, simulated)) == list(map(shape, recorded))


def test_the_topology_lists_every_gpu_and_no_adapter(server):
    said = server.boot(8).install().load().smi("topo -m")[1]
    assert link_readings.topology(said) == {index: {} for index in range(8)}
    assert said.count("NV18") == 8 * 7


def test_620_names_its_version_differently(server):
    said = server.boot(1).install("620.70.06").load().smi("--version")[1]
    assert "DRIVER version      : Deprecated" in said
    assert "KMD version         : 620.70.06" in said


def test_it_fails_with_the_real_exit_codes(server):
    assert server.boot(2).install().smi("-L")[0] == 9
    assert server.load().smi("--query-gpu=kmd_version --format=csv")[0] == 2
    assert server.smi("-q -x -i 5")[0] == 6
    assert server.smi("-L -i 0")[0] == 2
    assert server.smi("mig -lgi") == (0, "No MIG-enabled devices found.\n")
    shutil.rmtree(pci.device(fitted().gpu_addresses[1]))
    assert (server.smi("-L")[0], server.smi("-q -x -i 0")[0]) == (15, 0)
    assert server.install("595.91.07").smi("-L")[0] == 18


@pytest.mark.parametrize(
    ("profiles", "code", "made"),
    [
        ("19,19,19,19,19,19,19", 0, 7),
        ("19,19,19,19,19,19,19,19", 23, 7),
        ("3g.40gb,2g.20gb,1g.10gb,1g.10gb", 0, 4),
        ("4g.40gb,3g.40gb", 0, 2),
        ("1g.20gb,1g.20gb,1g.20gb,1g.20gb", 0, 4),
        ("1g.10gb+me,1g.10gb+me", 23, 1),
        ("1g.5gb", 2, 0),
    ],
)
def test_mig_instances_have_to_fit(server, profiles, code, made):
    server.boot(1).install().load().smi("-mig 1")
    assert server.smi(f"mig -cgi {profiles} -C")[0] == code
    assert server.smi("-L")[1].count("MIG-") == server.smi("mig -lgi")[1].count(" MIG ") == made


def test_mig_is_taken_apart_in_order(server):
    server.boot(1).install().load().smi("-mig 1")
    server.smi("mig -cgi 9,9 -C")
    steps = ("-mig 0", "mig -dgi", "mig -dci", "mig -dgi", "mig -dgi", "-mig 0")
    assert [server.smi(step)[0] for step in steps] == [255, 19, 0, 0, 6, 0]


@pytest.mark.parametrize(("model", "mode"), [("h100", "Disabled"), ("a100", "Enabled"), ("l4", "[N/A]")])
def test_a_reload_drops_mig_instances_and_only_ampere_keeps_the_mode(server, model, mode):
    server.boot(1, model).install().load().smi("-mig 1")
    server.smi("mig -cgi 0 -C")
    kmod.rmmod(["nvidia"])
    assert server.load().smi("--query-gpu=mig.mode.current --format=csv,noheader") == (0, f"{mode}\n")
    assert "MIG" not in server.smi("-L")[1]
