"""Gathers everything that an installer needs to know about one host, or the problems that prevent an install."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from bootstrap.errors import Problem
from bootstrap.host.os.install_facts import InstallFacts, Login
from bootstrap.host.os.site_network import SiteNetwork
from bootstrap.model import Host
from bootstrap.offline.plan.systems import UPSTREAMS, System
from bootstrap.os_install.installer.erasure import Erasure, choose_disk
from bootstrap.os_install.installer.login import choose_login
from bootstrap.os_install.installer.network import choose_network

_HOSTNAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,63}")


@dataclass(frozen=True)
class Installation:
    hostname: str
    # The host's CPU architecture. Empty if the host is unreachable.
    arch: str
    erasure: Erasure
    network: SiteNetwork
    login: Login
    mirror: str = field(repr=False)
    # The URL of the mirror of security updates. Used only for Debian. Empty if reimage_mirror_url is not set, or if
    # reimage_security_mirror_url is `none`.
    security_mirror: str = field(repr=False)
    proxy: str = field(repr=False)
    kernel_arguments: tuple[str, ...]
    # If this is false, the installer changes nothing when a disk that it would erase holds data.
    erases_data: bool = True
    # Maps each mirror that exists only during the install to the mirror that the new OS gets in its place.
    lasting_mirrors: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Secrets:
    """The private and public host key in OpenSSH's formats, and the login's password hash for /etc/shadow."""

    private_key: str = field(repr=False)
    public_key: str
    password_hash: str = field(default="*", repr=False)


@dataclass(frozen=True)
class Answers:
    # Maps each path on the installer image to that file's text.
    files: Mapping[str, str] = field(repr=False)
    kernel_arguments: tuple[str, ...]


def _security_mirror(mirror: str, stated: str) -> str:
    if not mirror or stated == "none":
        return ""
    usual = urlsplit(mirror)
    return (
        stated.rstrip("/") or usual._replace(path=f"{usual.path.rstrip('/') or '/debian'}-security").geturl()
    )


def plan_installation(
    host: Host, facts: InstallFacts | None, offered_keys: Collection[str] = ()
) -> Installation | list[Problem]:
    """Returns the host's installation, or all of its problems. `facts` is None for an unreachable host."""
    erasure = choose_disk(host, facts)
    network = choose_network(host, facts["network"] if facts else None)
    login = choose_login(host, facts["login"] if facts else None, offered_keys)
    hostname = facts["hostname"] if facts else host.node_name
    problems = [erasure] if isinstance(erasure, Problem) else []
    problems += [problem for part in (network, login) if isinstance(part, list) for problem in part]
    if not _HOSTNAME.fullmatch(hostname):
        step = "Give it one of at most 64 letters, digits, dots and hyphens."
        problems.append(
            Problem(f"An installer does not take the host name {hostname!r}.", step, (host.name,))
        )
    if problems or isinstance(erasure, Problem) or isinstance(network, list) or isinstance(login, list):
        return problems
    mirror = host.settings["reimage_mirror_url"]
    return Installation(
        hostname=hostname,
        arch=facts["arch"] if facts else "",
        erasure=erasure,
        network=network,
        login=login,
        mirror=mirror,
        security_mirror=_security_mirror(mirror, host.settings["reimage_security_mirror_url"]),
        proxy=host.settings["https_proxy" if mirror.startswith("https:") else "http_proxy"],
        kernel_arguments=tuple(host.settings["reimage_kernel_arguments"]),
    )


def from_bundle(installation: Installation, system: System, base_url: str) -> Installation:
    """Returns the installation with its mirrors pointed at a copy of the offline bundle under `base_url`.

    The new OS gets the usual mirrors. `cluster` replaces those with the bundle's, and puts them back if offline_bundle
    is removed.
    """
    mirror, security = f"{base_url}/{system.archive_path}", f"{base_url}/{system.security_archive_path}"
    lasting = {
        security: installation.security_mirror or UPSTREAMS[system.security_archive_path],
        mirror: installation.mirror or UPSTREAMS[system.archive_path],
    }
    if installation.mirror and not installation.security_mirror:
        # The operator has set reimage_security_mirror_url to none.
        security = ""
    return replace(installation, mirror=mirror, security_mirror=security, proxy="", lasting_mirrors=lasting)
