import base64
import re
import tomllib

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar, trust_as_template

from bootstrap.authoring.init import init
from bootstrap.content_paths import ROLES
from bootstrap.host.kubernetes import containerd, registries

PAUSE = "registry.k8s.io/pause:3.10.1"
ODD_FOLDER = '/data/a "b" \\c'


def rendered(version, options=None, data_dir="/var/lib/containerd", gpu=False, keeps_keys=False):
    role = ROLES / "containerd"
    variables = yaml.safe_load((role / "vars/main.yml").read_text()) | {
        "_containerd_version": version,
        "_containerd_pause_image": PAUSE,
        "containerd_present": {"keeps_deprecated_keys": keeps_keys},
        "bootstrap_gpu": gpu,
        "containerd_data_dir": data_dir,
        "containerd_cri_options": options or {},
    }
    template = trust_as_template((role / "templates/config.toml.j2").read_text())
    return Templar(DataLoader(), variables).template(template, escape_backslashes=False)


@pytest.mark.parametrize(
    ("version", "schema", "runtime", "images"),
    [
        ("1.7.24", 2, "io.containerd.grpc.v1.cri", "io.containerd.grpc.v1.cri"),
        ("2.2.1", 3, "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"),
    ],
)
def test_the_template_has_each_versions_layout(version, schema, runtime, images):
    options = {"disable_apparmor": True, "containerd": {"runtimes": {"a.b": {"pod_annotations": ["x/*"]}}}}
    config = tomllib.loads(rendered(version, options, ODD_FOLDER, gpu=True))
    assert (config["version"], config["root"]) == (schema, ODD_FOLDER)
    assert config["plugins"][images]["registry"]["config_path"] == "/etc/containerd/certs.d"
    assert config["plugins"][runtime]["disable_apparmor"] is True
    runtimes = config["plugins"][runtime]["containerd"]["runtimes"]
    assert runtimes["runc"]["options"]["SystemdCgroup"] is True
    assert runtimes["nvidia"]["options"]["SystemdCgroup"] is True
    assert runtimes["a.b"]["pod_annotations"] == ["x/*"]


@pytest.mark.parametrize("quote", "\"'", ids=["as 1.7 quotes", "as 2.x quotes"])
@pytest.mark.parametrize("version", ["1.7.24", "2.2.1"])
def test_verification_accepts_the_template_and_names_each_departure(version, quote):
    def differences(dump):
        values = containerd.parse_dump(dump.replace('"', quote).replace("\n", "\n  "))
        return containerd.differences(values, PAUSE, "/var/lib/containerd")

    assert differences(rendered(version)) == []
    wrong = rendered(version, data_dir="/other").replace("Cgroup = true", "Cgroup = false")
    assert differences(wrong.replace("3.10.1", "3.8")) == [
        "runtime runc does not use systemd cgroups",
        f"its pause image is registry.k8s.io/pause:3.8, not {PAUSE}",
        "its data is in /other, not /var/lib/containerd",
    ]


def test_an_added_runc_runtime_gets_systemd_cgroups_and_one_without_is_named():
    options = {"containerd": {"runtimes": {"own": {"runtime_type": "io.containerd.runc.v2"}}}}
    values = containerd.parse_dump(rendered("2.2.1", options))
    assert containerd.differences(values, PAUSE, "/var/lib/containerd") == []

    without = {key: value for key, value in values.items() if ".own.options" not in key}
    assert containerd.differences(without, PAUSE, "/var/lib/containerd") == [
        "runtime own does not use systemd cgroups"
    ]


@pytest.mark.parametrize(
    ("version", "keeps_keys", "has_keys"),
    [("1.7.24", False, True), ("2.0.6", False, True), ("2.3.7", False, False), ("2.3.4", True, True)],
)
def test_containerd_2_gets_no_deprecated_keys_unless_it_runs_with_them(
    monkeypatch, version, keeps_keys, has_keys
):
    config = rendered(version, keeps_keys=keeps_keys)
    assert ("enable_cdi = true" in config, 'bin_dir = "/opt/cni/bin"' in config) == (has_keys, has_keys)
    assert ('bin_dirs = ["/opt/cni/bin"]' in config) is not has_keys
    monkeypatch.setattr(containerd.files, "read", lambda path: config)
    assert containerd.has_deprecated_keys() is has_keys


def test_the_sites_own_bin_dir_is_not_joined_by_bin_dirs():
    config = rendered("2.3.7", {"cni": {"bin_dir": "/srv/cni"}})
    assert 'bin_dir = "/srv/cni"' in config and "bin_dirs" not in config


def archive_checksum(version, arch, setting=""):
    known = yaml.safe_load((ROLES / "containerd/vars/main.yml").read_text())
    variables = {name: trust_as_template(v) if isinstance(v, str) else v for name, v in known.items()}
    variables |= {
        "containerd_version": version,
        "containerd_archive_sha256": setting,
        "bootstrap_platform": {"arch": arch},
    }
    return Templar(DataLoader(), variables).template(variables["_containerd_archive_sha256"])


def test_the_version_that_init_writes_has_its_checksums_and_the_setting_overrides_them(tmp_path):
    version = re.search(r"^containerd_version=(.*)", init(tmp_path).read_text(), re.MULTILINE)[1]
    checksums = {archive_checksum(version, arch) for arch in ("amd64", "arm64")}
    assert [len(bytes.fromhex(checksum)) for checksum in checksums] == [32, 32]
    assert archive_checksum(version, "amd64", "a" * 64) == "a" * 64
    assert archive_checksum("9.9.9", "amd64") == ""


def test_mirrors_keep_their_order_login_and_ca(tmp_path):
    first = {
        "registry": "r.test",
        "url": "https://b.test/v2/r",
        "username": "u",
        "password": 'p"',
        "ca": "PEM",
    }
    wanted = registries.render(tmp_path, [first, {"registry": "r.test", "url": "https://a.test"}])
    assert registries.converge(tmp_path, wanted, dry_run=False)
    hosts = tomllib.loads((tmp_path / "r.test/hosts.toml").read_text())["host"]
    assert list(hosts) == ["https://b.test/v2/r", "https://a.test"]
    mirror = hosts["https://b.test/v2/r"]
    assert base64.b64decode(mirror["header"]["authorization"].removeprefix("Basic ")) == b'u:p"'
    assert mirror["override_path"] and (tmp_path / mirror["ca"]).read_text().endswith("PEM")
    assert {path.stat().st_mode & 0o777 for path in wanted} == {0o600}
    assert not registries.converge(tmp_path, wanted, dry_run=False)


def test_the_sites_registry_files_survive(tmp_path):
    for registry in ("theirs.test", "r.test"):
        (tmp_path / registry).mkdir()
        (tmp_path / registry / "hosts.toml").write_text("site")
    wanted = registries.render(tmp_path, [{"registry": "r.test", "url": "https://a.test"}])
    assert registries.converge(tmp_path, wanted, dry_run=True)
    assert (tmp_path / "r.test/hosts.toml").read_text() == "site"
    registries.converge(tmp_path, wanted, dry_run=False)
    registries.converge(tmp_path, {}, dry_run=False)
    assert {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.glob("*/*")} == {
        "theirs.test/hosts.toml": "site",
        "r.test/hosts.before-bootstrap": "site",
    }
