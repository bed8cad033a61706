"""`bootstrap init`: writes an inventory to start from."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from bootstrap.errors import Problem, Refused
from bootstrap.inventory.settings import catalog

# Only containerd's own release archive offers the same version on every distribution, so the template uses that source.
# The containerd role must have the checksums of this containerd version.
_VERSIONS = {"kubernetes_version": "1.36.7", "containerd_version": "2.3.7"}


def _render(template: str, **values: object) -> str:
    templates = Environment(
        loader=PackageLoader("bootstrap.authoring"), undefined=StrictUndefined, keep_trailing_newline=True
    )
    return templates.get_template(template).render(settings=catalog(), **_VERSIONS, **values)


def cluster_settings() -> str:
    """Returns the lines of [all:vars] that choose the versions and the network. api_vip is commented out."""
    return _render("cluster_settings.ini.j2", has_example_addresses=False)


def init(directory: Path) -> Path:
    path = directory / "inventory.ini"
    text = _render("inventory.ini.j2", path=path.name, has_example_addresses=True)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        found = f"{error.filename} exists, and init never overwrites."
        raise Refused(Problem(found, "Name another directory.")) from None
    except OSError as error:
        raise Refused(Problem(f"Cannot write {path}: {error.strerror}.", "Name another directory.")) from None
    return path
