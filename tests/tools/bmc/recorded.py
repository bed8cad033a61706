"""A stand-in that answers reads from the recorded Redfish tree of a real BMC.

The recordings hold no writes. A write must go to a resource or an action that the tree has, with values that it
allows, and then has the effect that DMTF's schemas describe. So this tests the choice of request, not the firmware.
"""

import json
import tarfile
from pathlib import Path

import pytest

from tests.tools.bmc.redfish_standin import ENABLED, ROOT, SESSIONS, TARGET, Refusal, Standard, link

RECORDINGS = Path(__file__).parents[4] / "shared/recordings/redfish"


def read_tree(name):
    archive = RECORDINGS / f"{name}.tar.xz"
    if not archive.exists():
        pytest.skip(f"{archive.name} is not here")
    with tarfile.open(archive) as files:
        return {
            _key(f"/{Path(file.name).parent}"): files.extractfile(file).read()
            for file in files
            if file.name.endswith("/index.json")
        }


def _key(path):
    """An iLO's links differ in case, and some end in a slash."""
    return path.rstrip("/").lower()


class Recorded(Standard):
    def __init__(self, tree):
        super().__init__()
        self.tree, self.resources = tree, {}
        # Each as (path, body).
        self.writes = []

    def read(self, path):
        key = _key(path)
        if key not in self.resources:
            if key not in self.tree:
                raise Refusal(404)
            self.resources[key] = json.loads(self.tree[key])
        return self.resources[key]

    def answer(self, method, path, body, headers):
        if path == ROOT:
            return 200, self.read(ROOT)
        if method != "GET" and SESSIONS not in path:
            self.writes.append((path, body))
        return super().answer(method, path, body, headers)

    def patch(self, path, body, etag):
        resource = self.read(path)
        if set(body) - set(resource):
            raise Refusal(400, "Base.1.8.PropertyUnknown")
        for name, value in body.get("Boot", {}).items():
            _require_allowed(value, resource["Boot"].get(f"{name}@Redfish.AllowableValues"))
            resource["Boot"][name] = value
        if "Boot" in body:
            self.boot = resource["Boot"]

    def post(self, path, body):
        resource, verb, action = self._action(path)
        allowed = {
            name.partition("@")[0]: values for name, values in action.items() if "@Redfish.Allow" in name
        }
        if info := action.get("@Redfish.ActionInfo"):
            allowed |= {each["Name"]: each.get("AllowableValues") for each in self.read(info)["Parameters"]}
        for name, value in (body or {}).items():
            _require_allowed(value, allowed.get(name))
        if verb == "Reset":
            resource["PowerState"] = "On" if body["ResetType"].endswith("On") else "Off"
            if resource["PowerState"] == "On" and self.boot[ENABLED] == "Once":
                self.booted.append(self.boot[TARGET])
        elif verb == "InsertMedia":
            resource.update(Image=body["Image"], Inserted=True)
            # A Supermicro lists this action only while the drive holds an image.
            resource["Actions"].setdefault(
                "#VirtualMedia.EjectMedia", {"target": path.replace("Insert", "Eject")}
            )
        elif verb == "EjectMedia":
            resource.update(Image=None, Inserted=False)
        elif verb == "EnableRMedia":
            self._add_drive(resource)

    def _action(self, target):
        for resource in self.resources.values():
            actions = resource.get("Actions") or {}
            for name, action in {**actions, **actions.get("Oem", {})}.items():
                if name.startswith("#") and _key(action["target"]) == _key(target):
                    return resource, name.rpartition(".")[2], action
        raise Refusal(404)

    def _add_drive(self, manager):
        """The recording was made with remote media off, so this drive is a standard one."""
        manager["Oem"]["Ami"]["VirtualMedia"]["RMediaStatus"] = "Enabled"
        drives = self.read(manager["VirtualMedia"]["@odata.id"])
        path = f"{drives['@odata.id']}/CD1"
        drives["Members"].append(link(path))
        self.resources[_key(path)] = self.slot(path, "Cd") | link(path)

    @property
    def inserted(self):
        return {each["@odata.id"]: each["Image"] for each in self.resources.values() if each.get("Inserted")}


def _require_allowed(value, allowed):
    if allowed and value not in allowed:
        raise Refusal(400, "Base.1.8.PropertyValueNotInList")
