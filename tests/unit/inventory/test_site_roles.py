"""Reading `site_roles` and `site_charts`."""

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from bootstrap.authoring.inventory import checked
from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions

TASKS = "- ansible.builtin.template: {src: etc/motd.j2, dest: /etc/motd}\n"
CHART = "{name: web, repository: 'https://charts.test', chart: web, version: 1.2.3, namespace: web}"


@pytest.fixture
def site(site):
    site.write("roles/motd/tasks/main.yml", TASKS)
    site.write("roles/motd/templates/etc/motd.j2", "{{ motd_text }}\n")
    return site


def motd(site, variables="", **options):
    inventory = site.cluster(f"site_roles=motd\n{variables}", **options)
    assert not inventory.blockers
    return inventory.hosts["w1"].site_roles[0]


def vaulted(text):
    return VaultLib().encrypt(text, VaultSecret(b"open sesame")).decode()


def test_a_bare_name_is_in_roles_and_a_path_starts_at_the_inventory(site):
    site.write("shared/common/tasks/main.yml", TASKS)
    site.write(
        "group_vars/workers.yml", "site_roles: [shared/common, motd]\nsite_roles_without_drain: [motd]"
    )
    hosts = site.cluster().hosts
    assert hosts["cp1"].site_roles == ()
    assert [(role.name, role.folder, role.needs_drain) for role in hosts["w1"].site_roles] == [
        ("site_common", site.directory / "shared/common", True),
        ("site_motd", site.directory / "roles/motd", False),
    ]


def test_roles_inside_an_inventory_directory_are_not_read_as_hosts(site):
    site.cluster("site_roles=motd")
    assert load(site.directory, InventoryOptions()).hosts["w1"].site_roles[0].name == "site_motd"


def test_a_role_gets_the_variables_that_it_mentions_and_only_the_rest_are_unused(site):
    site.write(
        "group_vars/all.yml", "motd_text: ['{{ greeting }} {{ inventory_hostname }}', 1.5]\ngreeting: Hi"
    )
    site.write("roles/motd/README.md", "Unlike zebra_count, ...")
    inventory = site.cluster("site_roles=motd\nzebra_count=1")
    assert inventory.hosts["w2"].site_roles[0].variables == {"motd_text": ["Hi w2", 1.5]}
    assert inventory.warnings == ("These variables are not settings and are ignored: zebra_count.",)


def test_the_digest_covers_subfolders_and_dependencies_but_no_generated_file(site):
    site.write("roles/motd/meta/main.yml", "dependencies: [{role: base}, my.collection.role]")
    site.write("roles/base/tasks/main.yml", "- debug: {var: base_level}")
    (site.directory / "roles/motd/templates/loop").symlink_to("..")
    digests = [motd(site).digest]
    for file in ("motd/files/deep/er/key", "motd/templates/etc/motd.j2", "base/defaults/main.yml"):
        site.write(f"roles/{file}", "changed")
        digests.append(motd(site).digest)
    site.write("roles/motd/library/__pycache__/module.pyc", "compiled")
    site.write("roles/other/tasks/main.yml", TASKS)
    assert len(set(digests)) == 4 and motd(site).digest == digests[-1]
    assert motd(site, "base_level=3").variables == {"base_level": 3}


@pytest.mark.parametrize("kind", ["file", "value"])
def test_vaulted_text_reaches_the_role_and_is_kept_secret(site, kind):
    inline = "token: !vault |\n  " + vaulted("hunter2").replace("\n", "\n  ")
    site.write("group_vars/all.yml", vaulted("token: hunter2") if kind == "file" else inline)
    site.write("group_vars/workers.yml", "motd_text: {user: alice, login: 'alice:{{ token }}'}")
    password = (str(site.write("password", "open sesame")),)
    inventory = site.cluster("site_roles=motd", vault_password_files=password)
    role = inventory.hosts["w1"].site_roles[0]
    assert role.variables["motd_text"]["login"] == "alice:hunter2"
    assert inventory.secrets == {"hunter2"} and "hunter2" not in repr(role)


@pytest.mark.parametrize(
    ("entries", "file", "content", "said"),
    [
        ("mtod", "", "", "'mtod' has no folder"),
        ("./roles", "", "", "has no tasks/main.yml"),
        ("..", "", "", "needs a folder name"),
        ("motd,old/motd", "old/motd/tasks/main.yml", TASKS, "'old/motd' has the same name"),
        ("motd", "roles/motd/handlers/main.yml", "- a: b\n c: [", "handlers/main.yml, line 2"),
        ("motd", "roles/motd/meta/main.yml", "dependencies: [absent]", "depends on absent"),
        ("motd", "roles/motd/meta/main.yml", "dependencies: [common]", "bootstrap's role of that name"),
        ("motd", "roles/motd/files/key", "$ANSIBLE_VAULT;1.1;AES256\n00", "has vaulted text"),
        ("motd", "host_vars/w1.yml", "motd_text: '{{ ansible_hostname }}'", "facts are not available"),
    ],
)
def test_a_role_that_cannot_run_blocks_the_inventory(site, entries, file, content, said):
    if file:
        site.write(file, content)
    assert said in site.blockers(f"site_roles={entries}")


def test_what_would_silently_do_something_else_is_warned_of(site):
    site.write("roles/motd/tasks/more.yml", "- {user: {groups: video}, when: \"'gpu' in group_names\"}")
    mentions, unknown = site.cluster("site_roles=motd\nsite_roles_without_drain=mtod").warnings
    assert "motd mentions group_names," in mentions and "names 'mtod'" in unknown


@pytest.mark.parametrize(
    ("charts", "said"),
    [
        (CHART.replace("1.2.3", "latest"), "an exact version"),
        (CHART.replace("1.2.3", "''"), "has an empty version"),
        (CHART.replace(", namespace: web", ""), "namespace that is missing"),
        (CHART.replace("name: web", "name: calico"), "one of bootstrap's add-ons"),
        (f"{CHART}, {CHART}", "has web 2 times"),
    ],
)
def test_a_faulty_chart_blocks_the_inventory(site, charts, said):
    site.write("group_vars/all.yml", f"site_charts: [{charts}]")
    assert said in " ".join(map(str, checked(site.cluster()).blockers))


def test_a_charts_repository_password_is_kept_secret(site):
    site.write("group_vars/all.yml", f"site_charts: [{CHART.replace('//', '//me:hunter2@')}]")
    inventory = checked(site.cluster())
    assert not inventory.blockers and inventory.secrets == {"hunter2"}


def test_a_role_needs_no_drain_only_if_its_dependencies_need_none(site):
    site.write("roles/motd/meta/main.yml", "dependencies: [lustre]")
    site.write("roles/lustre/tasks/main.yml", TASKS)
    assert "also runs its dependency lustre" in site.blockers(
        "site_roles=motd\nsite_roles_without_drain=motd"
    )
    assert not motd(site, "site_roles_without_drain=motd,lustre").needs_drain


def test_a_path_declares_only_its_own_folder_safe(site):
    site.write("shared/motd/tasks/main.yml", TASKS)
    assert motd(site, "site_roles_without_drain=shared/motd").needs_drain
    assert not motd(site, "site_roles_without_drain=./roles/motd/").needs_drain


def test_a_variable_reaches_the_role_unchanged_or_is_refused(site):
    site.write("roles/motd/templates/more.j2", "{{ bootstrap_servers }} {{ bootstrap_gpu }} {{ vlans }}")
    assert motd(site, "bootstrap_servers=kafka:9092").variables == {"bootstrap_servers": "kafka:9092"}
    assert "a variable of bootstrap's own roles" in site.blockers("site_roles=motd\nbootstrap_gpu=1")
    site.write("group_vars/all.yml", "vlans: [{10: storage}]")
    assert "has a key that is not text" in site.blockers("site_roles=motd")
