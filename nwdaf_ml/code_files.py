"""Finds the files that a user's Python file depends on, without running it."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from nwdaf_ml.data.files import content_digest

# A clone may be on PYTHONPATH, but it is no more the user's code than an installed release is.
_OWN_PACKAGES = re.compile(r"nwdaf_(ml|sbi|server|client|testbed)|csi_feedback|fl_consumer")


def code_digest(code: Path) -> str:
    """It changes with the file, and with any file that it depends on."""
    return "".join(map(content_digest, [code, *_dependencies(code)]))


def _dependencies(code: Path) -> list[Path]:
    """The modules that it imports from its folder or PYTHONPATH, and the files that they name."""
    on_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    roots = [code.parent, *map(Path, on_path)]
    found = [code]
    for file in found:
        if file.suffix == ".py":
            for candidate in _candidates(file, roots):
                # Unlike Path.is_file, this accepts any text, however long.
                if os.path.isfile(candidate) and candidate.resolve() not in found:  # noqa: PTH113
                    found.append(candidate.resolve())
    return found[1:]


def _candidates(file: Path, roots: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # The run that imports it reports that.
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)):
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
