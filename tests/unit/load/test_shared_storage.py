import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from bootstrap.load import runner
from bootstrap.load.checks import record as names
from bootstrap.load.checks.record import Record


@pytest.mark.parametrize("is_own_disk", [True, False])
def test_two_gated_nodes_run_fio_together_only_on_their_own_disks(is_own_disk):
    bench = Mock(settings={"load_storage_path": "/data"}, **{"run.fleet.call.return_value": is_own_disk})
    both_run = threading.Barrier(2)

    def run_fio(_):
        with runner._turn_at_storage(bench, Record(names.STORAGE)):
            try:
                both_run.wait(60 if is_own_disk else 0.2)
            except threading.BrokenBarrierError:
                return "alone"
            return "together"

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(run_fio, range(2))) == {"together" if is_own_disk else "alone"}
