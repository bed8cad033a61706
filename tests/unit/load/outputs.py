"""Made-up tool output, laid out by the format strings of nccl-tests, perftest and DCGM."""

import json

from bootstrap.load.checks import judge
from bootstrap.load.checks.record import Record

H100 = "NVIDIA H100 80GB HBM3"
NDR = {"rail": "infiniband rail 1", "link": "InfiniBand", "rate": 400}


def nccl(busbw, model=H100, hosts=("a",), wrong=0, size=8 << 30):
    ranks = [
        f"#  Rank {gpu:2} Group  0 Pid     71 on {host:>10} device {gpu:2} [0000:1b:00] {model}"
        for host in hosts
        for gpu in range(8)
    ]
    return "\n".join(
        [
            *ranks,
            "#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong",
            "  1024  256  float  sum  -1  35.1  0.03  0.05  0  35.2  0.03  0.05  0",
            f"  {size}  {size // 4}  float  sum  -1  31500  272.7  {busbw}  0  31500  272.7  {busbw}  {wrong}",
            f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}",
            "# Avg bus bandwidth    : 12.5\n",
        ]
    )


def write_bw(average, unit="Gb/sec"):
    return (
        f" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]\n"
        f" 1048576    139000           0.00               {average}\t\t     0.046\n"
    )


def write_lat(typical):
    return (
        " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   "
        "99% percentile[usec]   99.9% percentile[usec] \n"
        f" 2       1000          1.01           90.20        {typical}     \t   45.0  \t0.05   \t\t1.9 \t\t90.2\n"
    )


def dcgm(*tests, root="DCGM Diagnostic"):
    return json.dumps({root: {"test_categories": [{"category": "Hardware", "tests": tests}]}}, indent=1)


def files(*records):
    return {record.file_name: record.text for record in records}


def paired(check, outputs, traits=NDR):
    """Maps each host's name to its evidence files from tests between pairs of hosts."""
    found = {}
    for (one, other), output in outputs.items():
        record = Record(check, "mlx5_0", other, "mlx5_0", traits=traits, output=output)
        found.setdefault(one, {}).update(files(record))
        found.setdefault(other, {}).update(files(record.seen_from_partner(one)))
    return found


def verdicts(files_by_host, **settings):
    hosts = list(files_by_host)
    return judge(files_by_host, dict.fromkeys(hosts, settings), dict.fromkeys(hosts, hosts))[0]


def statuses(files_by_host, **settings):
    return {each.host: each.status for each in verdicts(files_by_host, **settings)}
