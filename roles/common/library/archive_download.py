# The roles do not use ansible.builtin.get_url, for three reasons:
# - get_url takes a proxy only from the task's `environment`. Ansible puts that on the command line, where every
#   user of the host could read the proxy's password.
# - get_url does not understand address ranges in no_proxy.
# - get_url limits each read and not the whole download, so a very slow mirror could hold a run for hours.

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, checked_download

DOCUMENTATION = """
module: archive_download
short_description: Download a release archive and verify its checksum
description:
  - Retries temporary failures, and limits the total time of each attempt.
  - Unlike M(ansible.builtin.get_url), takes the proxy as an option, so its password is on no command line.
  - Always reports a change. In check mode nothing is downloaded.
options:
  url:
    description: The archive's URL. It may contain a user name and a password.
    type: str
    required: true
  sha256:
    description: The expected SHA-256. If empty, the checksum is downloaded from the URL with C(.sha256sum) appended.
    type: str
    default: ""
  dest:
    description: The file to write. Nothing is written if the checksum differs. Missing folders are created.
    type: path
    required: true
  proxy:
    description: The site's proxy. The passwords in its URLs are never logged.
    type: dict
    default: {}
    suboptions:
      http_proxy:
        description: The proxy for http URLs.
        type: str
      https_proxy:
        description: The proxy for https URLs.
        type: str
      no_proxy:
        description: Host names, domains and CIDRs to reach without the proxy, separated by commas.
        type: str
  hint:
    description: The next step to suggest when the checksum differs.
    type: str
    required: true
"""

ARGUMENTS = {
    "url": {"required": True},
    "sha256": {"default": ""},
    "dest": {"type": "path", "required": True},
    "proxy": ansible_module.PROXY,
    "hint": {"required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        checked_download.save(
            params["url"], params["sha256"], Path(params["dest"]), params["proxy"], params["hint"]
        )
    return {"changed": True}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
