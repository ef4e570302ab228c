"""Finds the files that a user's Python file depends on, without running it."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from nwdaf_ml.data.files import content_digest

# A clone may be on PYTHONPATH, but it is no more the user's code than an installed release is.
_OWN_PACKAGES = re.compile(r"nwdaf_(ml|sbi|server|client|testbed)|csi_feedback|fl_consumer")


def code_digest(code: Path, *, with_named_files: bool = False) -> str:
    """It changes with the file, and with the modules that it imports from its folder or PYTHONPATH.

    `with_named_files` adds each file whose path is a string in that code, even one that it writes.
    """
    on_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    roots = [code.parent, *map(Path, on_path)]
    found = [code]
    for file in found:
        if file.suffix == ".py":
            for candidate in _candidates(file, roots, with_named_files):
                # Unlike Path.is_file, this accepts any text, however long.
                if os.path.isfile(candidate) and candidate.resolve() not in found:  # noqa: PTH113
                    found.append(candidate.resolve())
    return "".join(map(content_digest, found))


def _candidates(file: Path, roots: list[Path], with_named_files: bool) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # The run that imports it reports that.
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)) if with_named_files:
                yield from (file.parent / text, Path(text))
            case ast.Import():
                for alias in node.names:
                    yield from _module_files(alias.name, roots)
            case ast.ImportFrom():
                bases = list(file.parents[node.level - 1 : node.level]) if node.level else roots
                for alias in node.names:
                    yield from _module_files(f"{node.module or ''}.{alias.name}", bases)


def _module_files(name: str, roots: list[Path]) -> Iterator[Path]:
    if _OWN_PACKAGES.fullmatch(name.partition(".")[0]):
        return
    for path in roots:
        for part in filter(None, name.split(".")):
            path = path / part
            yield from (path / "__init__.py", path.with_name(f"{part}.py"))
