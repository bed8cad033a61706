"""Where an image is fetched from, and which parts of a multi-platform image the hosts need."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_OCI_INDEX = "application/vnd.oci.image.index.v1+json"
_OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_NO_SUCH_IMAGE = re.compile(
    r"manifest unknown|name unknown|not found|denied|unauthorized|forbidden|no such host", re.IGNORECASE
)


class Origin(NamedTuple):
    # REGISTRY/REPOSITORY, without a tag.
    repository: str
    # The entry of registry_mirrors that leads here. Empty for the image's own registry.
    mirror: Mapping[str, Any]


def split(name: str) -> tuple[str, str]:
    """Splits an image's full name into its repository, and its :TAG or @DIGEST."""
    repository = name.partition("@")[0] if "@" in name else name.rpartition(":")[0]
    return repository, name.removeprefix(repository)


def origins(repository: str, mirrors: Sequence[Mapping[str, Any]]) -> list[Origin]:
    """Returns the places to try, in the order in which containerd would try them."""
    registry, _, path = repository.partition("/")
    own = [each for each in mirrors if each["registry"] == registry]
    found = []
    for mirror in own or [each for each in mirrors if each["registry"] == "_default"]:
        url = urlsplit(mirror["url"])
        prefix = url.path.removeprefix("/v2").strip("/")
        found.append(Origin("/".join(filter(None, [url.netloc.rpartition("@")[2], prefix, path])), mirror))
    is_tried = any(each.repository == repository for each in found)
    return found if is_tried else [*found, Origin(repository, {})]


def means_no_such_image(error: str) -> bool:
    """Whether skopeo's error says that the image does not exist. Many registries say "denied" for that."""
    return bool(_NO_SUCH_IMAGE.search(error))


def media_type(document: Mapping[str, Any]) -> str:
    return str(document.get("mediaType") or (_OCI_INDEX if "manifests" in document else _OCI_MANIFEST))


def platform_manifests(index: Mapping[str, Any], architectures: Collection[str]) -> dict[str, str]:
    """Maps the digest of each Linux manifest in a manifest list, for one of the architectures, to its architecture."""
    return {
        entry["digest"]: platform["architecture"]
        for entry in index["manifests"]
        if (platform := entry.get("platform", {})).get("os") == "linux"
        and platform.get("architecture") in architectures
    }


def blobs(document: Mapping[str, Any]) -> list[str]:
    return [each["digest"].removeprefix("sha256:") for each in (document["config"], *document["layers"])]
