"""A restore tries the etcd image before it stops anything."""

from unittest.mock import MagicMock, Mock

import pytest

from bootstrap.errors import Refused
from bootstrap.host.kubernetes import etcd_image
from bootstrap.recovery.restore import restore
from tests.unit.builders import Site
from tests.unit.recovery.backups import a_backup


def test_an_image_that_cannot_restore_is_refused_with_the_old_control_plane_untouched():
    site = Site().built()
    site.wipe("cp1")
    site.wipe("cp2")
    run = MagicMock(**{"inventory.blockers": [], "look_when_free.return_value": site.survey()})
    run.fleet.call.return_value = etcd_image.cannot_restore("r.test/etcd:3")

    with pytest.raises(Refused, match=r"r\.test/etcd:3 has no program.*imageTag"):
        restore(run, Mock(backup=a_backup()), False, [], Mock())

    [(method, (host, _, function, _), _)] = run.fleet.method_calls
    assert (method, host.name, function) == ("call", "cp3", etcd_image.objection)
    assert {call.args[0] for call in run.ansible.play.call_args_list} <= {"require_packages.yml"}
