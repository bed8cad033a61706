"""manifest.json: the digest of every file in a bundle, and what the bundle was made for."""

import hashlib
import json
from pathlib import PurePosixPath
from typing import Any, TypedDict, cast

from bootstrap.host.bundle.bundle_service import Index
from bootstrap.host.packages.manager import PackageSet

FORMAT = 1
IMAGE_BLOBS = "images/blobs/sha256"
# Hosts never download from these folders, or read the OCI layout's own index.
_NOT_FOR_HOSTS = ("installers/", "wheels/", "images/index.json", "images/oci-layout")


class File(TypedDict):
    sha256: str
    size: int


class Image(TypedDict):
    # The SHA-256 of the image's manifest or manifest list, as the registry served it.
    sha256: str
    # The architectures that the image was fetched for.
    architectures: list[str]
    # Maps the SHA-256 of each manifest to its media type.
    manifests: dict[str, str]
    # The SHA-256 of each layer and image configuration.
    blobs: list[str]


class Profile(TypedDict):
    """The packages of one kind of host."""

    # An OS and an architecture, such as debian13-amd64.
    system: str
    # Maps each role or setting to its package sets. There are several sets if the choice depends on the hardware.
    sets: dict[str, list[PackageSet]]
    # Whether the OS installer's packages are needed too.
    installer: bool


class Manifest(TypedDict):
    format: int
    # Maps each file's path in the bundle to its digest and size.
    files: dict[str, File]
    # The keys are REGISTRY/REPOSITORY:TAG, or REGISTRY/REPOSITORY@DIGEST.
    images: dict[str, Image]
    # Maps each configuration of kubeadm or of an add-on to the images that it runs.
    image_lists: dict[str, list[str]]
    profiles: list[Profile]
    # Maps each installer image's path to the system that it installs.
    installers: dict[str, str]


def empty() -> Manifest:
    return Manifest(format=FORMAT, files={}, images={}, image_lists={}, profiles=[], installers={})


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def dump(manifest: Manifest) -> str:
    return json.dumps({**manifest, "sha256": digest(manifest)}, indent=1, sort_keys=True) + "\n"


def is_plain_path(path: str) -> bool:
    """Whether the path stays inside the folder that it is relative to."""
    parsed = PurePosixPath(path)
    return (
        bool(parsed.parts) and str(parsed) == path and not parsed.is_absolute() and ".." not in parsed.parts
    )


def parse(text: bytes) -> Manifest:
    """Raises ValueError, with the rest of a sentence that starts with the file's name, if the text is unusable."""
    try:
        found = json.loads(text)
    except ValueError:
        raise ValueError("is damaged: it is not JSON") from None
    if not isinstance(found, dict) or not isinstance(found.get("format"), int):
        raise ValueError("is not the manifest of a bundle")
    if found["format"] > FORMAT:
        raise ValueError(f"has format {found['format']}, and this bootstrap reads up to {FORMAT}")
    if found.pop("sha256", "") != digest(found) or found.keys() != empty().keys():
        raise ValueError("is damaged: its content does not match its own digest")
    if not all(map(is_plain_path, found["files"])):
        raise ValueError("names a file outside the bundle")
    return cast(Manifest, found)


def paths_of(image: Image) -> list[str]:
    return [f"{IMAGE_BLOBS}/{sha256}" for sha256 in (*image["manifests"], *image["blobs"])]


def index_for_hosts(manifest: Manifest) -> Index:
    served = {path: file for path, file in manifest["files"].items() if not path.startswith(_NOT_FOR_HOSTS)}
    images = manifest["images"]
    return Index(
        files={path: file["sha256"] for path, file in served.items() if not path.startswith(IMAGE_BLOBS)},
        images={name: image["sha256"] for name, image in images.items()},
        media_types={
            sha256: kind for image in images.values() for sha256, kind in image["manifests"].items()
        },
        sizes={file["sha256"]: file["size"] for file in served.values()},
        servers=[],
    )
