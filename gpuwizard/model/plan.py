"""What files add to a request, the choice among builds, and the change that follows from it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from packaging.utils import canonicalize_version

from gpuwizard.model.build import Build, Package
from gpuwizard.model.judgement import Judgement, Verdict
from gpuwizard.model.problem import Problem, redact
from gpuwizard.model.request import Limit, Request
from gpuwizard.model.snapshot import Machine


@dataclass(frozen=True)
class Rules:
    """What a project's file tells its installer, beside the packages to install.

    It holds only the sources that the user has agreed to, with their credentials.
    """

    constraints: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # as pip takes them, such as "--only-binary=:all:"
    # The main index in place of the installer's; with none in it, no index at all.
    instead: tuple[str, ...] | None = field(default=None, repr=False)
    indexes: tuple[str, ...] = field(default=(), repr=False)
    find_links: tuple[str, ...] = field(default=(), repr=False)
    # By a file's name or by `release_key`, its hashes as "sha256:…".
    hashes: Mapping[str, frozenset[str]] = field(default_factory=dict, repr=False)
    needs_hashes: bool = False  # a package that has none is refused
    # The offer to allow the sources that were left out.
    consent: Problem | None = field(default=None, repr=False, compare=False)


def release_key(name: str, version: str) -> str:
    return f"{name}=={canonicalize_version(version)}"


class Unbuilt(NamedTuple):
    """A folder, a repository or an archive. Installing it runs its own build code."""

    source: str  # as pip takes it
    origin: str  # the line that names it; empty for the project itself
    editable: bool = False

    @property
    def address(self) -> str:
        """Where it is, without a name before it or extras after it."""
        return re.sub(r"^[\w.\[\], -]+@ *(?=[\w+]+:[/\\])|\[[\w, .-]*\]$", "", self.source) or "."

    @property
    def extras(self) -> list[str]:
        named = re.search(r"\[([\w, .-]+)\](?= *@|$)", self.source)
        return re.findall(r"[\w.-]+", named[1]) if named else []

    @property
    def words(self) -> list[str]:
        """What follows `pip install`."""
        source = self.source if self.origin else str(Path(self.source).absolute())
        return ["-e", source] if self.editable else [source]

    def __str__(self) -> str:
        return redact(self.source) if self.origin else "the project itself"


@dataclass(frozen=True)
class Rest:
    """A project's packages other than torch and what goes with it, as requirements."""

    wheels: tuple[str, ...] = field(default=(), repr=False)  # an address may have a login
    conda: tuple[str, ...] = ()
    rules: Rules = Rules()
    to_build: tuple[Unbuilt, ...] = field(default=(), repr=False)  # as the user has agreed

    @property
    def is_pending(self) -> bool:
        return bool(self.wheels or self.to_build)


@dataclass(frozen=True)
class FromFiles:
    prefer_variant: str | None = None  # kept if it runs, and moved if not
    python: Limit | None = None  # for a new environment
    rest: Rest = Rest()
    # The same wheels with or without --rest: they bear on the choice.
    others: tuple[str, ...] = field(default=(), repr=False)
    installable: Path | None = None  # the folder that --editable would install
    wants_guard: bool = False  # a project's policy asks for it, which is no consent
    help: str | None = None  # whom to ask
    origins: Mapping[str, str] = field(default_factory=dict)  # option or package: who set it
    # Each source that awaits the user's consent, and the warning that it was left out.
    unapproved: Mapping[str, Problem] = field(default_factory=dict, repr=False)
    remarks: tuple[Problem, ...] = ()

    @property
    def notes(self) -> tuple[Problem, ...]:
        return (*self.remarks, *self.unapproved.values())

    def remarking(self, *remarks: Problem) -> FromFiles:
        return replace(self, remarks=(*self.remarks, *remarks))


@dataclass(frozen=True)
class Offer:
    """A build, judged for one machine."""

    build: Build
    judgement: Judgement
    ruled_out: Problem | None = None  # by a constraint or a missing companion, though it may run

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict or "unknown"

    @property
    def reasons(self) -> tuple[Problem, ...]:
        return self.judgement.reasons

    def to_json(self) -> dict[str, Any]:
        reasons = (*self.reasons, *filter(None, [self.ruled_out]))
        return {
            "torch": self.build.torch or "",
            "variant": self.build.variant,
            "verdict": self.verdict,
            "reasons": [reason.to_json() for reason in reasons],
            "confirmed": self.build.confirmed,
        }


@dataclass(frozen=True)
class Choice:
    """Either `selected` or `refusal` is set."""

    offers: tuple[Offer, ...] = ()  # those that meet the request, newest first
    selected: Offer | None = None  # what --yes would take
    refusal: Problem | None = None
    installed: Offer | None = None
    keep: bool = False  # what is installed fits, and nothing needs to change
    companions: tuple[str, ...] = ()  # those asked for, by name
    notes: tuple[Problem, ...] = ()

    @property
    def usable(self) -> list[Offer]:
        """Those that run and are not ruled out, and the selected one."""
        running = (o for o in self.offers if o.verdict == "runs" and not o.ruled_out)
        return list(running) if self.recommended or not self.selected else [self.selected]

    @property
    def recommended(self) -> Offer | None:
        return self.selected if self.selected and self.selected.verdict == "runs" else None


@dataclass(frozen=True)
class PackageChange(Judgement):
    """A package that an install adds, changes or (with no `version`) removes."""

    was: str | None = None
    requires: tuple[str, ...] = field(default=(), repr=False)
    compiled: bool | None = None  # its wheel holds a library; None if no wheel was looked into

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "was": self.was}


@dataclass(frozen=True)
class Resolution:
    """All that a plan's install would do, as its installer's resolver tells."""

    changes: tuple[PackageChange, ...]
    download: int | None  # bytes; None if not checked, and then `changes` has only the plan's own
    notes: tuple[Problem, ...] = ()  # what would break, cannot be undone or was not checked
    findings: object = field(default=None, repr=False, compare=False)  # the backend's, to reuse
    wheels: tuple[Package, ...] = ()  # those that would be installed, where they are known


@dataclass(frozen=True)
class Plan:
    """All that a backend needs to know."""

    offer: Offer
    machine: Machine
    request: Request
    torch: Package | None  # None where the installed torch stays and only others change
    companions: tuple[Package, ...] = ()
    extras: tuple[str, ...] = ()  # plain requirements, such as "numpy<2"
    replaces: Mapping[str, str] = field(default_factory=dict)  # installed name: version
    index: str = field(default="", repr=False)  # PyTorch-style root, with any credentials
    unreachable: tuple[str, ...] = ()  # sources found to be down, without credentials
    notes: tuple[Problem, ...] = ()
    afterwards: tuple[str, ...] = ()  # wheels to add once conda has done its part
    held: tuple[str, ...] = ()  # what installed packages need, which the installer would not heed
    reinstall: tuple[str, ...] = ()  # installed packages whose own files are put back
    remove: tuple[str, ...] = ()
    rules: Rules = Rules()  # of the project's file
    to_build: tuple[Unbuilt, ...] = field(default=(), repr=False)
    resolution: Resolution | None = None  # until the resolver has been asked

    @property
    def build(self) -> Build:
        return self.offer.build

    @property
    def packages(self) -> tuple[Package, ...]:
        return (*filter(None, [self.torch]), *self.companions)

    def has_built(self, package: Package) -> bool:
        """Tell whether `package` is the wheel of one of `to_build`."""
        return package.source in map(str, self.to_build)

    @property
    def all_notes(self) -> tuple[Problem, ...]:
        return (*self.notes, *(self.resolution.notes if self.resolution else ()))
