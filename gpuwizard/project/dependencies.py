"""What a project's file asks of one machine, and the TOML and JSON that it is read from.

In another tool's file, any value may be missing or of the wrong type.
"""

from __future__ import annotations

import json
import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Mapping, NamedTuple, Sequence

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuwizard.judge.known_packages import is_known_to_need_torch
from gpuwizard.judge.tags import parse_wheel_name
from gpuwizard.model.plan import Unbuilt
from gpuwizard.model.problem import BadInput, Problem, redact
from gpuwizard.model.request import parse_specifier
from gpuwizard.model.versions import Version, is_too_long
from gpuwizard.system.files import SAVE_AS_UTF8, is_garbled, read_text

# tomlkit, which keeps comments, would take seconds over a lock file.
if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LIMIT = 100_000_000  # a notebook holds its pictures, and a lock file every wheel's hash
# How an index is used: in place of the installer's, beside it, as a page of links, or only for
# the packages that name it.
Role = Literal["main", "extra", "links", "explicit"]


class Dependency(NamedTuple):
    requirement: Requirement  # under its name on PyPI, and without a marker
    origin: str  # "requirements.txt line 3"
    constraint: bool = False  # it limits the package without asking for it
    conda: str | None = None  # the line as conda reads it, if it is conda's
    hashes: frozenset[str] = frozenset()  # as "sha256:…"
    own_index: str = ""  # the one that it must come from
    either: tuple[SpecifierSet, ...] = ()  # the parts of `1.0 || 2.0`; `requirement` has the last

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def clauses(self) -> list[tuple[str, str]]:
        """Operators and versions. A wheel's address pins the version in its name."""
        if wheel := parse_wheel_name(self.requirement.url or ""):
            return [("==", wheel.version)]
        return [(clause.operator, clause.version) for clause in self.requirement.specifier]

    @property
    def releases(self) -> SpecifierSet:
        """What it admits, whatever the label: `==2.5.1` for `==2.5.1+cu124`."""
        unlabelled = (
            operator.replace("===", "==") + version.partition("+")[0]
            for operator, version in self.clauses
        )
        try:
            return SpecifierSet(",".join(unlabelled))
        except ValueError:  # `===` takes any word
            raise unreadable(str(self.requirement), self.origin) from None

    @property
    def pin(self) -> Version | None:
        """The one version that it admits, if there is only one."""
        exact = (v for operator, v in self.clauses if operator in ("==", "===") and "*" not in v)
        return Version.parse(next(exact, None))


@dataclass
class Project:
    variables: Mapping[str, str]  # the machine, as markers see it
    dependencies: list[Dependency] = field(default_factory=list)
    elsewhere: set[str] = field(default_factory=set)  # the names that only other machines need
    found_to_need_torch: set[str] = field(default_factory=set)  # from their wheels' metadata
    unbuilt: list[Unbuilt] = field(default_factory=list)
    indexes: dict[str, str] = field(default_factory=dict)  # address: origin
    roles: dict[str, Role] = field(default_factory=dict)  # of those addresses
    options: dict[str, str] = field(default_factory=dict)  # for the installer, with their origins
    locked_files: dict[str, frozenset[str]] = field(default_factory=dict)  # name: hashes
    channels: dict[str, str] = field(default_factory=dict)
    variant: tuple[str, str] | None = None  # from a build string or torch's source; origin
    python: str | None = None  # a specifier
    notes: list[Problem] = field(default_factory=list)
    included: set[tuple[Path, bool]] = field(default_factory=set)  # file, and if as a constraint

    @property
    def asked(self) -> list[Dependency]:
        return [dependency for dependency in self.dependencies if not dependency.constraint]

    @property
    def users_of_torch(self) -> list[Dependency]:
        """torch itself, and the packages that need it."""
        return [
            dependency
            for dependency in self.asked
            if is_known_to_need_torch(dependency.name)
            or "torch" in dependency.requirement.extras
            or dependency.name in self.found_to_need_torch
        ]

    def add(self, text: str, origin: str, constraint: bool = False, **more: Any) -> None:
        """Take in one standard requirement, unless its marker is for other machines.

        `more` are further fields of the dependency.
        """
        try:
            requirement = Requirement(text)
        except (ValueError, SyntaxError, RecursionError):
            raise unreadable(text, origin) from None
        if is_too_long(str(requirement.specifier)):
            raise unreadable(text, origin)
        marker, requirement.marker = requirement.marker, None
        dependency = Dependency(requirement, origin, constraint, **more)
        if not self.applies(marker, origin):
            self.elsewhere.add(dependency.name)
        elif not requirement.url or parse_wheel_name(requirement.url):
            self.dependencies.append(dependency)
        elif re.fullmatch(r"file:.*/work", requirement.url):  # how pip freezes conda's packages
            self.add(requirement.name, origin, constraint)
        elif not constraint:
            self.unbuilt.append(Unbuilt(f"{requirement.name} @ {requirement.url}", origin))

    def applies(self, marker: Marker | str | None, origin: str, **more: Any) -> bool:
        """Whether a marker holds for the machine. `more` are further variables, such as `extra`."""
        if not marker:
            return True
        try:
            parsed = Marker(marker) if isinstance(marker, str) else marker
            return parsed.evaluate({**self.variables, **more})
        except (ValueError, LookupError, TypeError, SyntaxError, RecursionError):
            summary = f"{origin} has a marker that cannot be judged."
            raise BadInput(summary, "Write it like python_version >= '3.9'.") from None

    def skip(self, what: str, origin: str, why: str) -> None:
        summary = f"{what} ({origin}) was left out: {why}."
        fix = "If you need it, install it yourself."
        self.notes.append(Problem("line-skipped", summary, fix, "note"))


def alternatives(specifiers: Sequence[str], origin: str) -> tuple[SpecifierSet, ...]:
    """Parse the parts of an "or", and put the one that names the newest release last."""
    parsed = [parse_specifier(specifier) for specifier in specifiers]
    if None in parsed:
        raise unreadable(" or ".join(specifiers), origin)

    def newest(specifier: SpecifierSet) -> tuple[int, ...]:
        versions = filter(None, (Version.parse(clause.version) for clause in specifier))
        return max((version.numbers for version in versions), default=())

    return tuple(sorted((each for each in parsed if each is not None), key=newest))


def unreadable(text: str, origin: str, example: str = "torch==2.5.1") -> BadInput:
    fix = f"Write it like {example}, or put # in front of it."
    if unset := re.search(r"\$\{(\w+)\}", text):
        fix = f"Set the variable {unset[1]}."
    if is_garbled(text):
        fix = SAVE_AS_UTF8
    return BadInput(f"{origin} cannot be read: {redact(text[:5000])[:100]}", fix)


class Document:
    def __init__(self, path: Path, language: str = "TOML") -> None:
        self.path, self.text = path, read_text(path, LIMIT).replace("\xa0", " ")
        try:
            parsed = json.loads(self.text) if language == "JSON" else tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            summary = f"{path} cannot be read as {language}: {error}."
            raise BadInput(summary, "Correct it there.") from None
        self.data = table(parsed)

    def origin(self, text: str) -> str:
        """Where `text` first stands as a quoted value, as `key =`, or as a whole line."""
        return f"{self.path} line {self._lines[text]}" if text in self._lines else str(self.path)

    @cached_property
    def _lines(self) -> dict[str, int]:
        """The parsers keep no line numbers, so the text is indexed."""
        lines: dict[str, int] = {}
        for number, raw in enumerate(self.text.split("\n"), 1):
            line = raw.strip()
            if not line.startswith(("#", "keywords")):
                key = line.partition("=")[0].strip(" \"'")
                quoted = (one or other for one, other in re.findall(r"\"(.*?)\"|'(.*?)'", line))
                for text in (line, f"{key} =", *quoted):
                    lines.setdefault(text, number)
        return lines


def at(data: Any, *keys: str) -> Any:
    """The value under these keys, one within the other; None if there is none."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def table(data: Any, *keys: str) -> dict[str, Any]:
    value = at(data, *keys)
    return value if isinstance(value, dict) else {}


def text(data: Any, *keys: str) -> str:
    value = at(data, *keys)
    return value if isinstance(value, str) else ""


def tables(data: Any, *keys: str) -> list[dict[str, Any]]:
    """One table counts as a list of one."""
    return [item for item in _list(at(data, *keys)) if isinstance(item, dict)]


def texts(data: Any, *keys: str) -> list[str]:
    """One text counts as a list of one."""
    return [item for item in _list(at(data, *keys)) if isinstance(item, str)]


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
