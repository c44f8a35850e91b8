"""New model folders: their names, and having them appear whole."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import msgspec

from offhand.errors import SetupError
from offhand.manifest import Manifest


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise SetupError(f"the name {name!r} must be made of letters, digits, dots, dashes and underscores")
    if name.startswith(("offhand-", "jev-", "tachyone-")):
        raise SetupError(f"the name {name} would pass for a released model; choose one that does not begin like that")


def derived(parent: Manifest, name: str, how: str) -> Manifest:
    return msgspec.structs.replace(
        parent, id=name, description=f"{parent.id}, {how}", release_date=date.today().isoformat()
    )


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yields a folder to fill, which takes the place of `folder` if nothing fails."""
    if folder.exists() and any(folder.iterdir()):
        raise SetupError(f"{folder} is not empty; choose another folder")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".offhand-", dir=folder.parent) as scratch:
        staging = Path(scratch) / "model"
        staging.mkdir()
        yield staging
        staging.replace(folder)


def copy_files(source: Path, destination: Path, manifest: Manifest) -> None:
    for name in manifest.sha256:
        shutil.copyfile(source / name, destination / name)
