"""pip's requirements files, read as text: nothing in them is fetched or run."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterable, Iterator

from gpuwizard.judge.tags import markers, parse_wheel_name
from gpuwizard.model.plan import Unbuilt
from gpuwizard.model.problem import BadInput, redact
from gpuwizard.model.request import Limit
from gpuwizard.model.snapshot import Machine
from gpuwizard.project.dependencies import Project, Role
from gpuwizard.system.addresses import checked_address, local_path
from gpuwizard.system.files import read_text

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_SHORT = {
    "-i": "--index-url",
    "-f": "--find-links",
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
}
INDEX_OPTIONS: dict[str, Role] = {
    "--index-url": "main",
    "--extra-index-url": "extra",
    "--find-links": "links",
}
_PASSED_ON = (
    *("--only-binary", "--no-binary", "--prefer-binary", "--pre", "--trusted-host"),
    *("--no-index", "--require-hashes"),
)
_NOT_PASSED_ON = ("--config-settings", "--global-option", "--install-option", "--use-feature")
OPTIONS = {*_SHORT, *_SHORT.values(), *INDEX_OPTIONS, *_PASSED_ON, *_NOT_PASSED_ON, "--hash"}
_DEEPEST = 50  # includes within includes
# What pip takes for a place and not for a name: an address, a path or an archive.
_PLACE = re.compile(r"[.~]|[\w+]+:|[^;@=<>]*[/\\]|\S*\.(zip|tgz|tar\.\w+)$")


def read_requirements(
    path: Path, project: Project, constraint: bool = False, via: tuple[Path, ...] = ()
) -> None:
    for number, line in joined_lines(read_text(path)):
        read_line(line, f"{path} line {number}", (*via, path), project, constraint)


def read_line(
    line: str, origin: str, via: tuple[Path, ...], project: Project, constraint: bool = False
) -> None:
    """`via` are the files being read, the innermost last."""
    text, *written = (part.strip() for part in re.split(r"(?<!\S)(?=--?[a-z])", _expanded(line)))
    options, folder = [_option(option, origin) for option in written], via[-1].parent
    if text:
        hashes = frozenset(value.lower() for name, value in options if name == "--hash")
        if standard := _as_standard(text, origin, folder, project):
            project.add(standard, origin, constraint, hashes=hashes)
    for name, value in options:
        if name in INDEX_OPTIONS:
            add_index(value, origin, folder, project, INDEX_OPTIONS[name])
        elif name in ("--requirement", "--constraint"):
            _include(value, origin, via, project, constraint or name == "--constraint")
        elif name == "--editable":
            project.unbuilt.append(Unbuilt(place(value, folder), origin, editable=True))
        elif name in _PASSED_ON:
            project.options[f"{name}={value}" if value else name] = origin
        elif name in _NOT_PASSED_ON:
            project.skip(f"{name} {value}", origin, "it is not passed on to the installer")


def _option(text: str, origin: str) -> tuple[str, str]:
    """Return an option's full name and its value. pip takes any beginning that only one has."""
    if found := _OPTION.fullmatch(text):
        name = _SHORT.get(found[1], found[1])
        meant = [name] if name in OPTIONS else [each for each in OPTIONS if each.startswith(name)]
        if len(meant) == 1:
            return meant[0], found[2].strip("'\" ")
    summary = f"{origin} has an option that pip does not take in a file: {text[:100]}"
    raise BadInput(summary, "Remove it.")


def add_index(
    address: str, origin: str, folder: Path, project: Project, role: Role = "extra"
) -> str:
    """Take in an index or a page of links, and return its address as it is kept."""
    address = place(checked_address(address, origin), folder)
    project.indexes.setdefault(address, origin)
    project.roles.setdefault(address, role)
    return address


def place(written: str, folder: Path) -> str:
    """An address as it is, and a path as seen from `folder`, where the file that names it lies."""
    if re.match(r"[\w+]{2,}:|~|\w+@", written):
        return written
    path = folder / written
    # pip takes a single word for the name of a package.
    return str(path) if len(path.parts) != 1 else os.path.join(".", path)  # noqa: PTH118


def joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and with continued lines joined."""
    pending: list[str] = []
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        pending.append(line.rstrip("\\"))
        if not line.endswith("\\"):
            if joined := " ".join(pending).strip():
                yield number + 1 - len(pending), joined
            pending = []


def _expanded(line: str) -> str:
    """With `${NAME}` filled in, as pip does it.

    A variable stays as it is in a part of an address where its value would be shown.
    """

    def filled(variable: re.Match[str]) -> str:
        value = os.environ.get(variable[1], variable[0])
        whole = line[: variable.start()] + value + line[variable.end() :]
        is_shown = "://" in line and redact(whole).count(value) == whole.count(value)
        return variable[0] if is_shown else value

    return re.sub(r"\$\{([A-Z0-9_]+)\}", filled, line)


def _include(
    name: str, origin: str, via: tuple[Path, ...], project: Project, constraint: bool
) -> None:
    relative = local_path(name)
    if not relative:
        project.skip(name, origin, "a list is not fetched from an address")
        return
    path = via[-1].parent / relative
    if not os.path.isfile(path):  # noqa: PTH113 (Path raises for a name that is too long)
        raise BadInput(f"{origin} includes {name}, which does not exist.", "Correct that line.")
    if path.resolve() in map(Path.resolve, via) or len(via) > _DEEPEST:
        raise BadInput(f"{origin} includes {name}, which makes a circle.", "Remove that line.")
    if (path.resolve(), constraint) not in project.included:
        project.included.add((path.resolve(), constraint))
        read_requirements(path, project, constraint, via)


def _as_standard(text: str, origin: str, folder: Path, project: Project) -> str | None:
    """Return a line as a standard requirement. Code to build is set aside, and gives None."""
    where, _, marker = (part.strip() for part in re.sub(r"; ", " ;", text).partition(" ;"))
    named = re.match(r"([\w.\[\], -]+)@ *", where)
    address = where[named.end() :] if named else where
    if wheel := parse_wheel_name(address):
        if path := local_path(address):
            address = (folder / path).absolute().as_uri() + "".join(address.partition("#")[1:])
        name = named[1].strip() if named else wheel.name
        return f"{name} @ {checked_address(address, origin)}" + (f" ; {marker}" if marker else "")
    if named or not _PLACE.match(where):
        return text
    if project.applies(marker, origin):
        project.unbuilt.append(Unbuilt(place(where, folder), origin))
    return None


def read_constraints(places: Iterable[str], machine: Machine) -> dict[str, Limit]:
    project = Project(markers(machine))
    for path in filter(None, map(local_path, places)):
        read_requirements(path, project, constraint=True)
    limits: dict[str, Limit] = {}
    for dependency in project.dependencies:
        spec, earlier = dependency.requirement.specifier, limits.get(dependency.name)
        if not earlier:
            limits[dependency.name] = Limit(spec, f"the constraint in {dependency.origin}")
        elif spec != earlier.spec:
            both = f"{earlier.origin} and {dependency.origin}"
            limits[dependency.name] = Limit(earlier.spec & spec, both)
    return limits
