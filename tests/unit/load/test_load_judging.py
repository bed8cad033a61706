from dataclasses import asdict

import pytest

from bootstrap.health.checks.verdict import Measurement
from bootstrap.load.checks import any_ran, judge, slower
from bootstrap.load.checks import record as names
from bootstrap.load.checks.record import Record
from tests.unit.gpu.hardware import recording
from tests.unit.load.outputs import H100, dcgm, files, nccl, paired, statuses, verdicts, write_bw, write_lat


def only(text, name="run.log", **settings):
    [verdict] = verdicts({"a": {name: text}}, **settings)
    return verdict


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("name", "check", "value"),
    [("nccl-allreduce-a100.log", names.NCCL, 235.26), ("perftest-loopback-8M.log", names.BANDWIDTH, 201.8)],
)
def test_the_recordings_pass_under_any_name(name, check, value, saved):
    [verdict], [figure] = judge({"a": {"Tuesday.txt": saved(recording(name)), "dmesg.txt": "quiet"}}, {}, {})

    assert (verdict.check, verdict.status) == (check, "pass")
    assert figure.value == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize("name", ["nccl-allreduce-a100.log", "perftest-loopback-8M.log"])
def test_a_log_that_is_cut_short_never_gives_a_wrong_figure(name):
    text = recording(name)
    whole = {each.value for each in judge({"a": {name: text}}, {}, {})[1]}
    for end in range(0, len(text), 23):
        [verdict], figures = judge({"a": {name: text[:end]}}, {}, {})
        assert verdict.status == ("pass" if figures else "skip")
        assert {each.value for each in figures} <= whole


@pytest.mark.parametrize(
    ("text", "status", "saying"),
    [
        (nccl(478), "pass", "at least 460 GB/s"),
        (nccl(300), "fail", "300 GB/s; expected at least 460 GB/s"),
        (nccl(478, wrong=3), "fail", "wrong values"),
        (nccl(300, size=128 << 20), "warn", "ended at 128 MiB"),
        (nccl(30, "NVIDIA H200 NVL"), "pass", "no threshold"),
        (nccl(300, hosts="ab"), "pass", "no threshold"),
        (nccl(300).replace("sum", "none"), "skip", "another collective"),
        (
            nccl(1)[:900] + "\nhost: Test NCCL failure common.cu:958 'unhandled cuda error'",
            "fail",
            "cuda error",
        ),
        (write_bw(11920.93, "MiB/sec"), "pass", "100 Gb/s"),
        (write_bw("0.00"), "fail", "No data"),
        (write_lat(1.62), "pass", "1.62 us"),
    ],
)
def test_a_saved_log(text, status, saying):
    verdict = only(text, "nccl.log")

    assert (verdict.status, saying in verdict.detail) == (status, True), verdict.detail


def test_the_inventory_replaces_the_threshold_and_peers_still_count():
    hosts = {
        name: {"nccl.log": nccl(rate)} for name, rate in {"a": 400, "b": 405, "c": 340, "d": 402}.items()
    }

    assert statuses(hosts, load_nccl_busbw=300) == {"a": "pass", "b": "pass", "c": "fail", "d": "pass"}
    assert set(statuses(hosts, load_nccl_busbw=300, load_tolerance_percent=20).values()) == {"pass"}


def test_other_pools_are_no_peers():
    hosts = {"a": {"bw.log": write_bw(390)}, "b": {"bw.log": write_bw(190)}}

    assert statuses(hosts)["b"] == "fail"
    assert {each.status for each in judge(hosts, {}, {"a": ["a"], "b": ["b"]})[0]} == {"pass"}


def test_the_slower_direction_counts_and_a_lone_pair_shares_the_blame():
    found = verdicts(paired(names.BANDWIDTH, {("a", "b"): write_bw(390) + write_bw(120)}))

    assert [(each.host, each.part, each.status) for each in found] == [
        ("a", "mlx5_0", "fail"),
        ("b", "mlx5_0", "fail"),
    ]
    assert "120 Gb/s with b" in found[0].found
    assert "either end" in found[0].found


def test_a_slow_path_between_two_good_ends_warns():
    rates = {("a", "b"): 100, ("c", "d"): 390, ("a", "c"): 390, ("b", "d"): 390}

    found = statuses(paired(names.BANDWIDTH, {pair: write_bw(rate) for pair, rate in rates.items()}))

    assert found == {"a": "warn", "b": "warn", "c": "pass", "d": "pass"}


def test_latency_fails_only_against_a_stated_limit():
    evidence = paired(names.LATENCY, {("a", "b"): write_lat(9)})

    assert [statuses(evidence, load_rdma_latency_us=most)["a"] for most in (0, 8, 10)] == [
        "warn",
        "fail",
        "pass",
    ]


def test_a_node_that_drops_large_packets_is_named_by_its_two_neighbours():
    good, lossy = "small 1\nlarge 1048576\n", "small 1\nlarge 0\n"
    ring = {("a", "b"): good + lossy, ("b", "c"): lossy + good, ("c", "a"): good * 2}

    assert statuses(paired(names.POD_NETWORK, ring, {})) == {"a": "pass", "b": "fail", "c": "pass"}


def test_the_odd_mtu_is_named():
    mtus = {"a": 9000, "b": 1500, "c": 9000}
    evidence = {host: files(Record(names.POD_MTU, output=f"mtu {mtu}\n")) for host, mtu in mtus.items()}

    assert statuses(evidence) == {"a": "pass", "b": "fail", "c": "pass"}
    assert statuses(evidence, load_pod_mtu=1500) == {"a": "fail", "b": "pass", "c": "fail"}


@pytest.mark.parametrize(
    ("root", "failed"),
    [
        ("DCGM Diagnostic", {"entity_group": "GPU", "entity_id": 3, "warnings": [{"warning": "Bad cell"}]}),
        ("DCGM GPU Diagnostic", {"gpu_ids": "3", "warnings": "Bad cell"}),
    ],
)
def test_dcgm_names_the_gpu(root, failed):
    results = [{"gpu_id": 0, "status": "Pass"}, {**failed, "status": "Fail"}]

    verdict = only(
        dcgm({"name": "memory", "results": results, "test_summary": {"status": "Fail"}}, root=root)
    )

    assert (verdict.status, verdict.part, verdict.found) == ("fail", "GPU 3", "memory: Bad cell")


BOARD = {"model": H100, "gpus": 8}


@pytest.mark.parametrize(
    ("record", "status"),
    [
        (Record(names.DCGM, output=dcgm({"name": "pcie", "results": [{"status": "Skip"}]})), "skip"),
        (Record(names.DCGM, code=226, output='{"DCGM Diagnostic": {"runtime_error": "In use"}}'), "skip"),
        (Record(names.DCGM, code=124), "fail"),
        (Record(names.NCCL, code=127, output="sh: all_reduce_perf: not found"), "skip"),
        (Record(names.NCCL, code=124, traits=BOARD), "fail"),
        (Record(names.NCCL_PAIR, partner="b", traits=BOARD, output=nccl(478)), "skip"),
        (Record(names.BANDWIDTH, partner="b", code=1, output="Couldn't connect to 10.0.0.2:18515"), "skip"),
        (Record(names.BANDWIDTH, partner="b", code=1, output="Completion with error at client"), "fail"),
        (Record(names.STORAGE, code=1, output="fio: io_u error: Input/output error"), "fail"),
        (Record(names.GPU_POD, traits={"asked": 1}, output="nvidia3\nnvidiactl\nlisted\n"), "pass"),
        (Record(names.GPU_POD, traits={"asked": 1}, output="nvidia0\nnvidia1\nlisted\n"), "fail"),
        (Record(names.GPU_POD, traits={"asked": 1}, output="listed\n"), "fail"),
        (Record(names.TOO_MANY_GPUS, traits={"scheduled": True}), "fail"),
        (Record(names.TOO_MANY_GPUS, output="1 Too many pods"), "skip"),
        (Record(names.PYTORCH, code=1, output="ncclSystemError"), "fail"),
        (Record(names.SLURM_NODE, output="NodeName=a Gres=(null) State=IDLE+NOT_RESPONDING"), "fail"),
        (Record(names.SLURM_JOB, output="CUDA_VISIBLE_DEVICES=\nGPU 0: A100 (UUID: GPU-1)"), "fail"),
        (Record(names.SLURM_JOB, code=1, output="srun: error: Invalid account or account/partition"), "skip"),
    ],
)
def test_a_broken_tool_is_a_skip_and_broken_hardware_a_failure(record, status):
    assert only(record.text, record.file_name).status == status


def test_slurms_typed_gres_is_counted_and_is_no_load():
    node = "NodeName=a\n   Gres=gpu:a100:4(S:0,1),gpu:t4:2(S:1),shard:32\n   State=IDLE ThreadsPerCore=2"

    found = verdicts({"a": files(Record(names.SLURM_NODE, traits={"gpus": 6}, output=node))})

    assert [(each.check, each.status) for each in found] == [
        (names.SLURM_NODE, "pass"),
        (names.SLURM_GRES, "pass"),
    ]
    assert not any_ran(found)


@pytest.mark.parametrize("header", ["", '{"check": "load.nc', "[]", '{"check": 1}', '{"check": "load.new"}'])
def test_a_damaged_file_is_a_skip(header):
    assert only(f"# bootstrap load 1 {header}\n", "load/nccl.txt").status == "skip"


def test_only_a_loss_beyond_noise_is_slower():
    def figures(**values):
        return [
            asdict(Measurement("a", f"load.{check}", "", value, "GB/s")) for check, value in values.items()
        ]

    before = figures(nccl=480, checkpoint_write=1000, dataset_read=1000)

    assert slower(before, figures(nccl=470, checkpoint_write=700, dataset_read=5000)) == []
    lost, missing = slower(before, figures(nccl=432, checkpoint_write=1000))
    assert (lost.check, lost.status, lost.found) == (names.NCCL, "fail", "432 GB/s, which is 10% slower")
    assert (missing.check, missing.status) == (names.READ, "warn")


def test_latency_in_gpu_memory_is_held_only_against_peers():
    figures = {
        ("a", "b"): write_lat(6.1),
        ("c", "d"): write_lat(30),
        ("c", "a"): write_lat(31),
        ("d", "b"): write_lat(6.2),
    }

    assert statuses(paired(names.GPU_LATENCY, figures)) == {
        "a": "pass",
        "b": "pass",
        "c": "warn",
        "d": "pass",
    }
