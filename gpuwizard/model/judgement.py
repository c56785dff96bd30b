"""What is known of a package, and the one answer to "will it run here?"."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Mapping

from gpuwizard.model.build import Package
from gpuwizard.model.problem import Problem
from gpuwizard.model.versions import Version

Verdict = Literal["runs", "limited", "unknown", "fails"]
BEST_FIRST: tuple[Verdict, ...] = ("runs", "limited", "unknown", "fails")


@dataclass(frozen=True)
class Judgement:
    """A verdict on a package, of which torch is one, and its reasons. PACKAGE in the JSON."""

    name: str = ""  # canonical
    version: str | None = None  # None in a plan that removes it
    verdict: Verdict | None = None  # None if it has nothing to do with the GPU
    reasons: tuple[Problem, ...] = ()  # the deciding one first

    def __str__(self) -> str:
        return f"{self.name} {self.version or ''}".strip()

    @property
    def rank(self) -> int:
        """Its place among the verdicts: the lower, the better."""
        return BEST_FIRST.index(self.verdict or "runs")

    @property
    def concern(self) -> Problem | None:
        """The first reason that is more than a note."""
        return next((reason for reason in self.reasons if reason.severity != "note"), None)

    @property
    def is_fine(self) -> bool:
        """It runs, or all that it lacks is of no concern, such as an optional kernel."""
        return self.verdict in ("runs", None) or (self.verdict == "limited" and not self.concern)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.version,
            "verdict": self.verdict,
            "reasons": [reason.to_json() for reason in self.reasons],
        }


@dataclass(frozen=True)
class GpuCode:
    # Each target (sm_86, sm_90a, compute_90, gfx1100), and the number of programs built for it.
    targets: Mapping[str, int] = field(default_factory=dict)
    cuda: Version | None = None  # the oldest CUDA whose compiler can have written this code
    vendor: str | None = None  # nvidia or amd, even where the targets cannot be read


@dataclass(frozen=True)
class Binary:
    """One shared library or extension module."""

    platform: str  # such as linux-x86_64 or windows-x86_64
    needed: tuple[str, ...] = ()  # the libraries that must be found before it loads
    rpath: tuple[str, ...] = ()  # searched before LD_LIBRARY_PATH, also for what those need
    runpath: tuple[str, ...] = ()  # searched after LD_LIBRARY_PATH
    code: GpuCode = GpuCode()
    imports_torch: bool = False  # it leaves symbols for torch to supply
    soname: str | None = None  # once it is loaded, it also answers to this name


# What a package's Python code does with a file: import it outright, import it under `try`, or
# something that we did not see. A module for another Python can never be imported.
Import = Literal["always", "tried", "unseen", "never"]


@dataclass(frozen=True)
class LinkedFile:
    """A file that a package may load, together with all that the loader would load for it."""

    path: str  # within the package, with forward slashes
    unreadable: str | None = None  # why it could not be read, as in "is cut short"
    imported: Import = "unseen"
    code: tuple[GpuCode, ...] = ()  # its own and its libraries', but not torch's or NVIDIA's
    needed: tuple[str, ...] = ()  # by it and by those libraries
    missing: tuple[str, ...] = ()  # those of `needed` that the loader would not find
    off_path: tuple[str, ...] = ()  # those of `missing` that are in the environment all the same
    through_torch: tuple[str, ...] = ()  # found only because torch has loaded them
    on_request: tuple[str, ...] = ()  # found only if the package is told to look for them
    uses_torch: bool = False
    missing_symbols: tuple[str, ...] | None = ()  # None where torch's exports cannot be read

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Overwritten:
    """Two packages list one file, and the disk holds the winner's."""

    file: str
    loser: str
    winner: str


# Its makers' wheel, on PyPI or on another index; a conda package; or one built from its source.
OriginKind = Literal["pypi", "index", "conda", "source", "unknown"]


@dataclass(frozen=True)
class PackageFacts:
    """The facts are grouped by their source, and a later group outranks an earlier one.

    A name alone is enough. The judge adds what its table has under that name.
    """

    name: str  # canonical
    version: str | None = None
    origin: OriginKind = "pypi"
    extras: frozenset[str] = frozenset()  # those that it was asked for with
    beside: Mapping[str, str | None] | None = None  # the environment's versions, if they are known

    # From its metadata
    requires: tuple[str, ...] = ()  # with those of every extra
    variant: str | None = None  # the kind of torch that it says it was built for: cpu, cu126, …
    compiled: bool | None = None  # its wheel holds a library

    # From its files
    files: tuple[LinkedFile, ...] | None = None  # those that bear on the GPU or torch; None: unread
    other_files: int = 0  # how many more it has
    only_nvidia_libraries: bool = False  # cuBLAS, cuDNN and the like, with no module of its own
    source: str | None = None  # the folder or repository that it was compiled from
    overwritten: tuple[Overwritten, ...] = ()  # in it, or in a library of NVIDIA's that it names

    # From a run
    import_error: str | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version or ''}".strip()

    @property
    def from_makers(self) -> bool:
        return self.origin in ("pypi", "index")

    @classmethod
    def of(cls, package: Package) -> PackageFacts:
        """Return what an index or a channel tells of a package that is not installed yet."""
        if not package.is_wheel:  # conda spells requirements otherwise, and its solver sees to them
            return cls(package.name, package.version, "conda")
        return cls(
            package.name,
            package.version,
            "index" if package.variant else "pypi",
            requires=package.requires or (),
            variant=package.variant or package.built_for,
            compiled=not package.url.endswith("-any.whl"),
        )
