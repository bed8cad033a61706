"""Makes the offline bundle for a lab's inventory."""

import json
import os
import subprocess

from bootstrap.lab.layout import Lab as Layout
from tests.lab.driver import IMAGE


def go_offline(lab, **settings):
    """Adds `offline_bundle` and these settings to the inventory, and makes the first bundle."""
    lab.set(
        offline_bundle=lab.folder / "bundle",
        bundle_os="debian13",
        bundle_kernels=os.uname().release,
        reimage_mirror_url=f"http://{Layout.at(lab.dir).gateway}/debian",
        load_nccl_image=IMAGE,
        load_dcgm_image=IMAGE,
        **settings,
    )
    gather(lab)


def gather(lab):
    """Runs `bootstrap bundle` in the lab's network, where the mirrors are, and then switches the mirrors off."""
    lab.lab("mirrors", "on")
    inside = ["nsenter", f"--net={Layout.at(lab.dir).namespace}"]
    # The lab has no Python package index.
    command = [lab.executable, "bundle", lab.inventory, "-o", lab.folder / "bundle", "--no-wheels", "--json"]
    done = subprocess.run(
        [*inside, *command], env=lab.environment, capture_output=True, text=True, timeout=1500
    )
    assert not done.returncode, done.stderr
    lab.lab("mirrors", "off")
    return json.loads(done.stdout)
