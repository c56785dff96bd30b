"""Writes the bytecode that a first `import` would. Runs in the target Python, and imports nothing.

    compile_imports.py FOLDER

It starts at each package in FOLDER and follows the imports that run at once, as far as
they stay in FOLDER. For torch that is a third of its files. It prints each file written.
"""

from __future__ import annotations

import gc
import py_compile
import re
import sys
from pathlib import Path
from typing import Iterator

# Parsing would double the time. What these patterns miss, Python compiles on import.
NOT_RUN = re.compile(r'(?m)^( *)(def |class |if \S*TYPE_CHECKING).*\n(\1[ )].*\n|\n)*|"""[^"]*"""')
IMPORT = re.compile(r"(?m)^ *(?:from (\.*)([\w.]*) )?import (\([^)]*|.*)")


def sources_of(start: Path, dotted: str) -> Iterator[Path]:
    """The files that Python runs to import `dotted` from the folder `start`."""
    for part in filter(None, dotted.split(".")):
        start = start / part
        yield from filter(Path.is_file, (start / "__init__.py", start.with_suffix(".py")))


def imported_by(source: Path, folder: Path) -> Iterator[Path]:
    code = NOT_RUN.sub("", source.read_text("utf-8", "replace"))
    for dots, module, names in IMPORT.findall(code):
        start = list(source.parents)[: len(dots)][-1] if dots else folder
        for name in ["", *re.findall(r"\w[\w.]*", names)]:
            yield from sources_of(start, f"{module}.{name}")


def main(folder: Path) -> None:
    waiting = sorted(folder.glob("*/__init__.py"))
    seen = set(waiting)
    for source in waiting:
        # Checked by its hash, because a copy of the source will have another time of change.
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        if written := py_compile.compile(str(source), invalidation_mode=mode, quiet=2):
            print(Path(written).relative_to(folder).as_posix())
        new = {found for found in imported_by(source, folder) if folder in found.parents} - seen
        seen |= new
        waiting += sorted(new)


if __name__ == "__main__":
    gc.disable()
    main(Path(sys.argv[1]))
