"""The fault catalog, on each form that a kernel log comes in."""

import string
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bootstrap.host import evidence
from bootstrap.host.os import fault_catalog
from bootstrap.host.shell import Output
from bootstrap.validate.evidence_folder import Evidence
from tests.unit.validate.server import flaws, verdict

XID = "NVRM: Xid (PCI:0000:3b:00): "
GPU = "gpu.xid GPU at 0000:3b:00"
OTHER = "host.kernel_log"
FALLEN = ["NVRM: The NVIDIA GPU 0000:3b:00.0", "NVRM: (PCI ID: 10de:2330) installed in this system has"]
FALLEN += ["NVRM: fallen off the bus and is not responding to commands."]
ADAPTER = "mlx5_core 0000:5e:00.0: "
SERIOUS = [
    (f"{XID}79, pid=7, GPU has fallen off the bus.", GPU),
    (f"{XID}145, RLW_REMAP Fatal XC1 i0 Link 10 (0x82)", GPU),
    (f"{XID}149, NETIR_LINK_DOWN Fatal XC0 i0 Link 14 (0x26)", GPU),
    (f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", GPU),
    (f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)", GPU),
    (f"{XID}94, pid=7, Contained: SM (0x1). RST: No, D-RST: Yes", GPU),
    ("#012".join(FALLEN), GPU),
    ("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x24:0x72:1568)", GPU),
    (
        "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 3",
        "gpu.fabric NVSwitch at 0000:05:00.0",
    ),
    (
        "pcieport 0000:17:00.0: AER: Uncorrectable (Fatal) error message received from 0000:19:00.0",
        f"{OTHER} PCIe device at 0000:19:00",
    ),
    ("pcieport 0000:17:00.0: AER: device recovery failed", f"{OTHER} PCIe device at 0000:17:00"),
    ("mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 1: bd80", f"{OTHER} processor or memory"),
    ("{1}[Hardware Error]: event severity: fatal", f"{OTHER} processor or memory"),
    ("NVRM: RmInitAdapter failed! (0x26:0xffff:1113)", "gpu.xid a GPU"),
    ("EDAC MC0: 1 UE memory read error on DIMM_A1", f"{OTHER} processor or memory"),
    (f"{ADAPTER}poll_health:971:(pid 0): Fatal error 1 detected", f"{OTHER} adapter at 0000:5e:00"),
    (f"{ADAPTER}poll_health:778:(pid 0): device's health compromised", f"{OTHER} adapter at 0000:5e:00"),
]
LAYOUTS = {
    "bare": "{}\n".format,
    "dmesg": "[  812.100001] {}\n".format,
    "journal": "Mar  2 05:03:41 gpu01 kernel: {}\n".format,
    "coloured": lambda line: (
        f"\x1b[32m[  812.100001] \x1b[0m\x1b[33m{line[:6]}\x1b[0m\x1b[1m{line[6:]}\x1b[0m\n"
    ),
    "wrapped at words": lambda line: textwrap.fill(f"[  812.100001] {line}", 50) + "\n",
    "wrapped anywhere": lambda line: "\n".join(
        f"[  812.100001] {line}"[n : n + 47] for n in range(0, 235, 47)
    ),
}


def log(*lines):
    return Evidence("a", {"dmesg.txt": "".join(f"[{n}.0] {line}\n" for n, line in enumerate(lines))})


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("line", "flaw"), SERIOUS)
def test_a_serious_fault_fails_its_part_in_any_layout_and_file(line, flaw, layout):
    for name in ("dmesg.txt", "pasted"):
        assert flaws(Evidence("a", {name: LAYOUTS[layout](line)})) == [f"fail a {flaw}"]


@pytest.mark.parametrize("entry", fault_catalog.FAULTS, ids=lambda entry: entry.name)
@settings(max_examples=5, deadline=None)
@given(data=st.data())
def test_every_fault_of_the_catalog_is_found_whatever_the_file_is_called(entry, data):
    alphabet = string.ascii_letters + string.digits + " _-:.,()[]}"
    line = data.draw(st.from_regex(entry.pattern, fullmatch=True, alphabet=alphabet)) + "\n"
    in_dmesg = flaws(Evidence("a", {"dmesg.txt": line}))
    assert in_dmesg
    assert flaws(Evidence("a", {"pasted": line})) == in_dmesg


def test_collect_keeps_every_line_that_the_catalog_knows(monkeypatch):
    lines = [line for line, _ in SERIOUS] + ["pcieport 0000:17:00.0: DPC: ERR_FATAL detected"]
    monkeypatch.setattr(evidence, "_run", lambda *_: Output(0, "\n".join(lines), ""))
    assert evidence._kernel_log().out.splitlines() == lines


def test_each_line_of_a_longer_message_may_have_a_time_stamp():
    assert flaws(log(*FALLEN)) == [f"fail a {GPU}"]


@pytest.mark.parametrize(
    ("line", "flaw"),
    [
        (f"{XID}149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 07 (0x13)", GPU),
        (f"{XID}94, pid=7, Contained: SM (0x1). RST: No, D-RST: No", GPU),
        ("mce: [Hardware Error]: Machine check events logged", f"{OTHER} processor or memory"),
        ("pcieport 0000:18:00.0: PCIe Bus Error: severity=Corrected, type=Data Link Layer", None),
        (f"{ADAPTER}mlx5_pcie_event:299:(pid 11): Detected insufficient power on the PCIe slot (27W).", None),
        ("EDAC MC0: 1 CE memory read error on DIMM_A1", None),
    ],
)
def test_what_sound_hardware_logs_fails_nothing(line, flaw):
    assert flaws(log(line)) == ([f"warn a {flaw}"] if flaw else [])


def test_a_mild_report_does_not_replace_a_serious_one_of_the_same_code():
    assert f"fail a {GPU}" in flaws(log(f"{XID}145, X Fatal XC1", f"{XID}145, X Nonfatal XC0"))


BOOT, LOAD = "Linux version 6.8.0-90-generic", "NVRM: loading NVIDIA UNIX Open Kernel Module 580.178.04"
RECOVERED = "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"


@pytest.mark.parametrize(
    ("fault", "later", "is_history"),
    [
        (f"{XID}119, timeout", LOAD, True),
        (f"{XID}119, timeout", XID + RECOVERED, True),
        (f"{XID}119, timeout", XID.replace("3b", "4c") + RECOVERED, False),
        (f"{XID}79, gone", LOAD, False),
        (f"{XID}79, gone", BOOT, True),
        (SERIOUS[-1][0], LOAD, False),
        (SERIOUS[-1][0], f"{ADAPTER}mlx5_health_try_recover:339:(pid 9): health recovery succeeded", True),
    ],
)
def test_a_fault_is_history_only_after_a_reset_that_cures_it(fault, later, is_history):
    def fails(*lines):
        return any(flaw.startswith("fail") for flaw in flaws(log(*lines)))

    assert fails(fault, later) is not is_history
    assert fails(fault, later, fault)


def test_history_is_mentioned():
    assert "1 fault from before the last reset" in verdict("gpu.xid", log(f"{XID}79, gone", BOOT)).found


@pytest.mark.parametrize("layout", ["fault first", "boot first", "two files"])
@pytest.mark.parametrize(
    ("fault", "boot", "fails"),
    [
        ("2026-03-10T12:00:00", "2026-03-02T08:00:00", True),
        ("2026-03-10T12:00:00", "2026-11-02T08:00:00", False),
        ("Mar  2 09:00:00", "Mar  2 05:00:00", True),
        ("Feb 27 09:00:00", "Mar  2 05:00:00", False),
        ("Jan  2 09:00:00", "Dec 20 05:00:00", True),
        ("Jan  2 09:00:00", "Jun 20 05:00:00", True),
        ("Dec 20 09:00:00", "Jan  2 05:00:00", False),
        ("[812.1]", "Mar  2 05:00:00", True),
    ],
)
def test_dates_decide_whether_a_boot_came_later(fault, boot, fails, layout):
    lines = [f"{fault} a kernel: {XID}79, gone\n", f"{boot} a kernel: {BOOT}\n"]
    joined = "".join(lines if layout == "fault first" else reversed(lines))
    files = dict(zip("xy", lines, strict=True)) if layout == "two files" else {"kern.log": joined}
    assert bool(flaws(Evidence("a", files))) is fails


def test_a_boot_without_a_date_cures_nothing_in_another_log():
    assert flaws(Evidence("a", {"kern.log.1": f"[9.0] {XID}79, gone\n", "kern.log": f"[0.0] {BOOT}\n"}))


@pytest.mark.parametrize("between", range(7))
def test_proc_version_is_no_boot(between):
    text = f"[9.0] {XID}79, gone\n" + "ext4 1 0 - Live\n" * between + f"{BOOT}\n"
    assert flaws(Evidence("a", {"nvidia-bug-report.log": text})) == [f"fail a {GPU}"]


def test_no_xid_has_two_actions():
    codes = [
        code for each in (fault_catalog.HARMLESS_XIDS | fault_catalog.SERIOUS_XIDS).values() for code in each
    ]
    assert len(codes) == len(set(codes))
