"""playbooks/build.yml refuses the settings that only the bootstrap command can apply."""

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar, trust_as_template

from bootstrap.content_paths import PLAYBOOKS


def refusals(variables):
    """Returns the messages of the assertions that fail in the playbook's first task."""
    task = yaml.safe_load((PLAYBOOKS / "tasks/standing.yml").read_text())[0]
    assert task["ansible.builtin.assert"]["that"] == "item.condition"
    templar = Templar(DataLoader(), variables)
    return [
        item["message"] for item in task["loop"] if not templar.template(trust_as_template(item["condition"]))
    ]


@pytest.mark.parametrize(
    ("name", "value"), [("site_roles", ["motd"]), ("site_roles", "motd"), ("offline_bundle", "/srv/bundle")]
)
def test_a_setting_that_the_playbook_cannot_apply_is_refused_first(name, value):
    [message] = refusals({name: value})
    assert name in message and "`bootstrap cluster`" in message


@pytest.mark.parametrize(
    "variables", [{}, {"site_roles": [], "offline_bundle": ""}, {"site_roles": None, "offline_bundle": None}]
)
def test_empty_settings_are_accepted(variables):
    assert refusals(variables) == []
