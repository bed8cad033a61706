"""The command line of each load tool, for a host's shell or a container's."""

import shlex
from collections.abc import Mapping, Sequence

from bootstrap.health.checks.fabric import traffic_class
from bootstrap.host.fabric.rdma_sysfs import Port
from bootstrap.host.load.load_holds import reservation
from bootstrap.host.load.load_tools import EXTRA_PATH, Rail
from bootstrap.load.checks.limits import Settings

NCCL_SECONDS = 600
PULL_SECONDS = 1800
PERFTEST_PORT = 18515
LAUNCH = "bootstrap-launch"
_DCGM_SECONDS = {1: 300, 2: 1200, 3: 3600, 4: 14400}
_FIO_JOBS = 4
_PATH = f'export PATH="$PATH:{EXTRA_PATH}"; '


def full_name(image: str) -> str:
    """As the kubelet would complete it, which ctr does not."""
    first, slash, _ = image.partition("/")
    if not slash:
        image = f"docker.io/library/{image}"
    elif not {".", ":"} & set(first) and first != "localhost":
        image = f"docker.io/{image}"
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def pull(image: str) -> str:
    words = [
        "ctr",
        "--namespace",
        "k8s.io",
        "images",
        "pull",
        "--hosts-dir",
        "/etc/containerd/certs.d",
        image,
    ]
    return f"exec {shlex.join(words)} >/dev/null"


def dcgm(settings: Settings, in_image: bool) -> tuple[str, int]:
    level = settings["load_dcgm_level"]
    start_engine = "nv-hostengine && " if in_image else ""
    return f"{start_engine}exec dcgmi diag -r {level} -j", _DCGM_SECONDS[level]


def _all_reduce(gpus: int) -> str:
    # It lowers the largest size to what the GPUs' memory holds.
    return f"-b 1G -e 8G -f 2 -g {gpus} -w 2 -n 10"


def nccl(gpus: int) -> str:
    return f"{_PATH}exec all_reduce_perf {_all_reduce(gpus)}"


def nccl_leader(gpus: int, partner: str, subnets: Sequence[str], env: Mapping[str, str]) -> str:
    """Hosts cannot log in to each other. So mpirun's `ssh` is `echo`, and the controller starts what it prints."""
    networks = ",".join(dict.fromkeys(subnets))
    variables = {
        "OMPI_MCA_plm_rsh_agent": f"echo {LAUNCH}",
        "OMPI_MCA_oob_tcp_if_include": networks,
        # The same two, from Open MPI 5 on.
        "PRTE_MCA_plm_ssh_agent": f"echo {LAUNCH}",
        "PRTE_MCA_prte_if_include": networks,
    }
    mpirun = [
        *("env", *(f"{name}={value}" for name, value in variables.items())),
        *("mpirun", "--allow-run-as-root", "--leave-session-attached", "--bind-to", "none"),
        *("-np", "2", "--host", f"localhost,{partner}"),
        # MPI carries only NCCL's introductions.
        *("--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", networks),
        *(word for name, value in env.items() for word in ("-x", f"{name}={value}")),
    ]
    return f"{_PATH}exec {shlex.join(mpirun)} all_reduce_perf {_all_reduce(gpus)}"


def nccl_follower(printed: str) -> str:
    """What mpirun wanted to run on the partner, once it has said so."""
    for line in printed.split("\n")[:-1]:
        if line.startswith(f"{LAUNCH} "):
            return _PATH + line.split(maxsplit=2)[2]
    return ""


def perftest(program: str, port: Port, rail: Rail, settings: Settings, gpu_memory: Sequence[str] = ()) -> str:
    """The server's. A client adds the server's address."""
    words = [program, f"--ib-dev={port['device']}", f"--ib-port={port['number']}"]
    words += [f"--port={PERFTEST_PORT}", "--CPU-freq", *gpu_memory]
    if rail["gid"] is not None:
        words += [f"--gid-index={rail['gid']}", f"--tclass={traffic_class(settings)}"]
    if program == "ib_write_bw":
        # Soft-RoCE would take minutes to empty the queues that fill a real link.
        depth = ["--size=16384", "--tx-depth=8"] if port["software"] else ["--size=1048576", "--qp=4"]
        words += ["--report_gbits", f"--duration={settings['load_seconds']}", *depth]
    # From the other socket, a 400 Gb/s link cannot be filled.
    pin = f"taskset -cp {shlex.quote(rail['cpus'])} $$ >/dev/null 2>&1; " if rail["cpus"] else ""
    return f"{pin}exec {shlex.join(words)}"


def fio(settings: Settings) -> tuple[str, int]:
    """In the current folder. Writes count once they are synced, and reads start with the cache dropped."""
    megabytes = settings["load_storage_mb"]
    shared = [
        f"--size={megabytes // _FIO_JOBS}M",
        f"--numjobs={_FIO_JOBS}",
        "--filename_format=scratch.$jobnum",
    ]
    # Laid out in advance, the files would be written twice.
    shared += ["--group_reporting", "--create_serialize=0", "--ioengine=psync", "--refill_buffers"]
    checkpoint = ["--name=checkpoint", "--rw=write", "--bs=4M", "--end_fsync=1"]
    dataset = ["--name=dataset", "--stonewall", "--rw=randread", "--bs=1M", "--invalidate=1", "--unlink=1"]
    words = ["fio", "--output-format=json", *shared, *checkpoint, *dataset]
    return f"exec {shlex.join(words)}", 120 + megabytes // 5


def slurm_job(node: str, partition: str) -> str:
    words = ["srun", "--job-name=bootstrap-load", f"--nodelist={node}", f"--reservation={reservation(node)}"]
    words += [f"--partition={partition}", "--gres=gpu:1", "--ntasks=1", "--time=2", "--immediate=90"]
    return "exec " + shlex.join(
        [*words, "sh", "-c", 'echo "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"; nvidia-smi -L']
    )
