"""The last scored model of each FL process, kept in the run folder from round to round.

A consumer saves its model only when training ends. These files are there if it never does.
"""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

SCORED_FOLDER = "last-scored"

_NAME = re.compile(r"(.+)-round-(\d+)\.safetensors")


@dataclass(frozen=True, order=True)
class KeptModel:
    process: str
    round: int
    path: Path


def keep_model(folder: Path, process: str, round: int, source: Path) -> None:
    """The file's name says what it is, since a full disk may take no line of the record."""
    path = folder / SCORED_FOLDER / f"{process}-round-{round}.safetensors"
    if not path.exists():
        link_or_copy(source, path)
    for earlier in kept_models(folder):
        if earlier.process == process and earlier.path != path:
            earlier.path.unlink()


def kept_models(folder: Path) -> list[KeptModel]:
    """In the order of process and round."""
    paths = (folder / SCORED_FOLDER).glob("*.safetensors")
    named = ((_NAME.fullmatch(path.name), path) for path in paths)
    return sorted(KeptModel(name[1], int(name[2]), path) for name, path in named if name)


def link_or_copy(source: Path, target: Path) -> None:
    """A hard link takes neither time nor space. exFAT and some shared folders have none."""
    try:
        os.link(source, target)
    except OSError:
        partial = target.with_suffix(".partial")
        shutil.copyfile(source, partial)
        partial.replace(target)
