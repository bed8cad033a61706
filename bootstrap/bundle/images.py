"""Copies container images into one OCI layout with skopeo. Every digest stays as the registry served it."""

import base64
import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bootstrap.bundle.gathering import Gathering, NotFound, ProgramFailed, run_program
from bootstrap.bundle.plan import image_sources
from bootstrap.bundle.plan.image_sources import Origin
from bootstrap.errors import Failed, Problem
from bootstrap.host import files
from bootstrap.offline.plan import manifest, needs
from bootstrap.offline.plan.manifest import IMAGE_BLOBS, Image


class Images:
    def __init__(self, gathering: Gathering, mirrors: Sequence[Mapping[str, Any]]) -> None:
        self._gathering, self._draft, self._mirrors = gathering, gathering.draft, mirrors

    def _access(self, origin: Origin) -> list[str]:
        """Returns skopeo's options for a mirror, without the leading dashes. A login goes into a private file."""
        mirror, folder = origin.mirror, Path(tempfile.mkdtemp(dir=self._gathering.private))
        options = ["tls-verify=false"] if mirror.get("url", "").startswith("http://") else []
        if mirror.get("ca"):
            files.write(folder / "ca.crt", mirror["ca"])
            options.append(f"cert-dir={folder}")
        if mirror.get("username"):
            login = base64.b64encode(f"{mirror['username']}:{mirror.get('password') or ''}".encode()).decode()
            logins = {origin.repository.partition("/")[0]: {"auth": login}}
            files.write(folder / "auth.json", json.dumps({"auths": logins}))
            options.append(f"authfile={folder / 'auth.json'}")
        return options

    def _read_manifest(self, origin: Origin, version: str) -> bytes:
        options = [f"--{option}" for option in self._access(origin)]
        source = f"docker://{origin.repository}{version}"
        return run_program(f"read {source}", ["skopeo", "inspect", "--raw", *options, source])

    def _find(self, name: str) -> tuple[Origin, bytes]:
        repository, version = image_sources.split(name)
        # A tag keeps the content that an earlier run found, so that a node never runs another build than its peers.
        if earlier := self._draft.manifest["images"].get(name):
            version = f"@sha256:{earlier['sha256']}"
        errors = []
        for origin in image_sources.origins(repository, self._mirrors):
            try:
                return origin, self._read_manifest(origin, version)
            except ProgramFailed as error:
                errors.append(error)
        is_missing = all(image_sources.means_no_such_image(error.output) for error in errors)
        raise (NotFound if is_missing else Failed)(f"Cannot fetch the image {name}. {errors[0]}")

    def _copy(self, origin: Origin, sha256: str) -> None:
        """Copies the image of one platform. skopeo skips the layers that the bundle has."""
        source = f"docker://{origin.repository}@sha256:{sha256}"
        with self._draft.temporary_folder() as layout:
            # skopeo takes the first colon in its destination for the end of the folder's name, so it gets a link.
            link = Path(tempfile.mkdtemp(dir=self._gathering.private)) / "layout"
            link.symlink_to(layout)
            command = [
                *(
                    "skopeo",
                    "copy",
                    "--quiet",
                    "--preserve-digests",
                    "--retry-times=3",
                    "--remove-signatures",
                ),
                *(f"--src-{option}" for option in self._access(origin)),
                f"--dest-shared-blob-dir={self._draft.folder / Path(IMAGE_BLOBS).parent}",
                "--dest-oci-accept-uncompressed-layers",
            ]
            run_program(f"copy {source}", [*command, source, f"oci:{link}"])

    def _adopt(self, origin: Origin, sha256: str, image: Image) -> None:
        """Adds the manifest of one platform and its blobs to `image`, and copies those that the bundle lacks."""
        if not self._whole_manifest(sha256):
            self._copy(origin, sha256)
        if not (document := self._whole_manifest(sha256)):
            raise Failed(
                Problem(f"skopeo did not copy all of {origin.repository}@sha256:{sha256}.", "Run this again.")
            )
        image["manifests"][sha256] = image_sources.media_type(document)
        image["blobs"] = sorted({*image["blobs"], *image_sources.blobs(document)})

    def _whole_manifest(self, sha256: str) -> Any:
        """Returns the parsed manifest if the bundle has it and all of its blobs, and otherwise None."""
        if not self._has_blob(sha256):
            return None
        document = json.loads(self._draft.locate(f"{IMAGE_BLOBS}/{sha256}").read_bytes())
        missing = [blob for blob in image_sources.blobs(document) if not self._has_blob(blob)]
        return None if missing else document

    def _has_blob(self, sha256: str) -> bool:
        """Whether the blob is whole. A damaged one is deleted, since skopeo would not replace it."""
        path = f"{IMAGE_BLOBS}/{sha256}"
        if self._draft.has(path, sha256):
            return True
        (self._draft.folder / path).unlink(missing_ok=True)
        return False

    def include(self, name: str, architectures: set[str]) -> None:
        """Lists the image, and copies it unless this run only lists. Raises `NotFound` if no registry has it."""
        listed = self._draft.manifest["images"]
        if not (self._gathering.only_lists or needs.has_image(self._draft.manifest, name, architectures)):
            listed[name] = self._fetch(
                name, architectures.union(listed[name]["architectures"] if name in listed else ())
            )
        self._gathering.note("image", name)

    def _fetch(self, name: str, architectures: set[str]) -> Image:
        origin, text = self._find(name)
        sha256, document = hashlib.sha256(text).hexdigest(), json.loads(text)
        if "@" in name and not name.endswith(sha256):
            raise Failed(f"{origin.repository} served other content than {name}.")
        image = Image(sha256=sha256, architectures=sorted(architectures), manifests={}, blobs=[])
        if "manifests" not in document:
            self._adopt(origin, sha256, image)
            return image
        # skopeo would have to convert Docker's manifest list for an OCI layout, which would change the digest that a
        # chart may name. So the list is stored as it is, and skopeo copies the images in it one by one.
        platforms = image_sources.platform_manifests(document, architectures)
        if not platforms:
            raise NotFound(f"The image {name} has no build for {' or '.join(sorted(architectures))}.")
        for arch in sorted(architectures.difference(platforms.values())):
            self._gathering.warnings.append(f"The image {name} has no build for {arch}.")
        for platform_digest in platforms:
            self._adopt(origin, platform_digest.removeprefix("sha256:"), image)
        self._draft.add_bytes(f"{IMAGE_BLOBS}/{sha256}", text)
        image["manifests"][sha256] = image_sources.media_type(document)
        return image

    def write_layout(self) -> None:
        """Writes the OCI layout's index. An earlier image that has lost a file is dropped from the bundle."""
        listed, sizes = self._draft.manifest["images"], self._draft.manifest["files"]
        for name in [
            name for name in listed if not all(path in sizes for path in manifest.paths_of(listed[name]))
        ]:
            del listed[name]
        entries = [
            {
                "mediaType": image["manifests"][image["sha256"]],
                "digest": f"sha256:{image['sha256']}",
                "size": sizes[f"{IMAGE_BLOBS}/{image['sha256']}"]["size"],
                "annotations": {"org.opencontainers.image.ref.name": name},
            }
            for name, image in sorted(listed.items())
        ]
        self._draft.add_bytes("images/oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
        index = {"schemaVersion": 2, "manifests": entries}
        self._draft.add_bytes("images/index.json", json.dumps(index, indent=1).encode())
