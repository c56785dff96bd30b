"""Why an install failed, or would for want of space, as one message with the next step."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Iterable

from gpuwizard.model.codes import Code
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.system import windows
from gpuwizard.system.files import NO_SPACE, cache_folder, read_data
from gpuwizard.system.resources import device, free_space, over_quota, readable_size, size_of

UNREACHABLE: Code = "unreachable"  # the network failed, and nothing else is known
MARGIN = 1.05  # a home folder with no byte left cannot even save a notebook
FREE_SPACE = "Free some space (`gpuwizard clean` empties our cache), then try again."

_TELLING = re.compile(r"(?i)error|×|because|cause|depends on|user requested|expected|got ")


class CannotStage(Exception):
    """Only the installer itself can do this job. The argument says why."""


def cause_in(output: str, kind: str, **blanks: object) -> Problem:
    """Return the first cause in failures.toml that this kind of tool's `output` shows."""
    blanks.update(free_space=FREE_SPACE, long_paths=windows.LONG_PATHS_FIX)
    for row in read_data(Path(__file__).with_name("failures.toml"))[kind]:
        if found := re.search(row["pattern"], output):
            named = next(filter(None, found.groups()), "")
            summary, fix = (row[key].format(named, **blanks) for key in ("summary", "fix"))
            return Problem(row["code"], summary, fix)
    raise AssertionError("the last row of each kind fits any output")


def explain_output(tool: str, output: str) -> Problem:
    """The cause in what a failed pip or uv printed. The lines that name packages are evidence."""
    # uv wraps one sentence over several indented lines.
    output = re.sub(r"\n {6}(?=\S)", " ", output) if tool == "uv" else output
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    telling = [line[:600] for line in lines if _TELLING.search(line) and "for help" not in line]
    evidence = tuple(dict.fromkeys(telling or lines))[-8:]
    return replace(cause_in(output, "wheels", tool=tool), evidence=evidence)


def explain_os_error(error: OSError) -> Problem:
    where = f" at {error.filename}" if error.filename else ""
    if error.errno in NO_SPACE:
        return Problem("no-space", f"The disk or your quota is full{where}.", FREE_SPACE)
    summary = f"Cannot change the files{where}: {error.strerror or error}."
    return Problem("cannot-write", summary, "Check that you may write there, then try again.")


def require_space(needs: Iterable[tuple[Path, int]], undo_copy: Path | None = None) -> None:
    """Raise unless each folder can take its bytes. Those on one disk are added up."""
    disks: dict[int, dict[Path, int]] = {}
    for folder, size in needs:
        disk = disks.setdefault(device(folder), {})
        disk[folder] = disk.get(folder, 0) + size
    for disk in disks.values():
        folder, needed = max(disk, key=disk.__getitem__), int(sum(disk.values()) * MARGIN)
        if needed > (free := free_space(folder)):
            raise _shortage(folder, needed, f"only {readable_size(free)} is free", undo_copy)
        if over_quota(folder, needed):
            raise _shortage(folder, needed, "your quota does not allow that", undo_copy)


def _shortage(folder: Path, needed: int, why: str, undo_copy: Path | None) -> Failure:
    ours = [cache_folder(), *filter(None, [undo_copy])]
    held = sum(
        size_of(place) for place in ours if place.exists() and device(place) == device(folder)
    )
    summary = f"The install needs {readable_size(needed)} of space for {folder}, and {why}."
    fix = (
        f"`gpuwizard clean` frees up to {readable_size(held)} there, and `pip cache purge` may "
        "free more. Or use another disk: set GPUWIZARD_CACHE for the downloads, and add "
        "--new-env PATH."
    )
    return Failure(Problem("no-space", summary, fix))
