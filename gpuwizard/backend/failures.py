"""Why an install failed, or would for want of space, as one message with the next step."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable

from gpuwizard.model.codes import Code
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.system import windows
from gpuwizard.system.files import NO_SPACE, cache_folder
from gpuwizard.system.resources import device, free_space, over_quota, readable_size, size_of

UNREACHABLE: Code = "unreachable"  # the network failed, and nothing else is known
MARGIN = 1.05  # a home folder with no byte left cannot even save a notebook
FREE_SPACE = "Free some space (`gpuwizard clean` empties our cache), then try again."

# What pip or uv prints, the code, the cause and the next step. The first match decides.
_CAUSES: tuple[tuple[str, Code, str, str], ...] = (
    (
        r"No module named '?pip\b",
        "no-installer",
        "the environment has neither pip nor uv",
        "Add pip with `python -m ensurepip`, or install uv.",
    ),
    (
        r"No space left|quota exceeded|not enough space",
        "no-space",
        "the disk or your quota is full",
        FREE_SPACE,
    ),
    (
        r"WinError 206|Long Path support",
        "long-paths",
        "a path is longer than Windows allows",
        windows.LONG_PATHS_FIX,
    ),
    (
        r"DO NOT MATCH THE HASHES|Hash mismatch",
        "wrong-hash",
        "a download does not match the hash that its index gives",
        "Try again. If it happens again, tell whoever runs the index.",
    ),
    (
        r"Permission denied|Read-only file system|Access is denied|externally.managed",
        "read-only",
        "it may not write to this environment",
        "Install into an environment of your own, with --new-env PATH.",
    ),
    (
        r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate",
        "unreachable",
        "an index has a certificate that it does not trust",
        "Point PIP_CERT (for uv, SSL_CERT_FILE) at your site's certificates.",
    ),
    (
        r"No module named 'torch'|torch.utils.cpp_extension",
        "extension-build",
        "a package has no wheel, and has to be compiled against torch",
        "Install torch without that package, run `gpuwizard compile NAME`, and then try again.",
    ),
    (
        r"ResolutionImpossible|conflicting dependencies",
        "conflict",
        "the packages' requirements conflict",
        "Choose another release with --torch, or loosen the requirement in the way.",
    ),
    (
        r"connection broken by|ConnectionError|timed out|error sending request|Failed to fetch",
        "unreachable",
        "it could not reach an index",
        "Check the network and the proxy, then try again.",
    ),
    (
        r"No matching distribution|was not found in the",
        "not-found",
        "none of its sources has a package that is needed",
        "Check the installer's index settings, or choose another release with --torch.",
    ),
    (
        r"No solution found",
        "conflict",
        "the packages' requirements conflict",
        "Choose another release with --torch, or loosen the requirement in the way.",
    ),
)
_TELLING = re.compile(r"(?i)error|×|because|cause|depends on|user requested|expected|got ")


class CannotStage(Exception):
    """Only the installer itself can do this job. The argument says why."""


def explain_output(tool: str, output: str) -> Problem:
    """The cause in what a failed pip or uv printed. The lines that name packages are evidence."""
    # uv wraps one sentence over several indented lines.
    output = re.sub(r"\n {6}(?=\S)", " ", output) if tool == "uv" else output
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    telling = [line[:600] for line in lines if _TELLING.search(line) and "for help" not in line]
    evidence = tuple(dict.fromkeys(telling or lines))[-8:]
    for pattern, code, cause, fix in _CAUSES:
        if re.search(pattern, output, re.IGNORECASE):
            return Problem(code, f"{tool} could not install it: {cause}.", fix, evidence=evidence)
    fix = f"Put right what {tool} reports, then try again."
    return Problem("install-failed", f"{tool} failed.", fix, evidence=evidence)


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
