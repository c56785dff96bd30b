"""A Python on this machine: its environment, its kernel, and what it last raised.

Unlike a snapshot these hold paths, and are never shared.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

from gpuwizard.model.versions import Version

if TYPE_CHECKING:
    from packaging.requirements import Requirement

CRASH = "Crash"  # the kind of a process that died without an exception
TIMEOUT = "Timeout"
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]+([A-Za-z_]\w*)")
# Python's own wordings for a name that is not there. Lazy modules leave the quotes out.
_MISSING = (
    r"No module named '?(?P<module>\w[\w.]*\w)",
    r"cannot import name '?(?P<name>\w+)'?(?: from (?:partially initialized module )?"
    r"'(?P<module>[\w.]+)')?",
    r"module '?(?P<module>[\w.]+)'?(?: from '[^']*')? has no attribute [`']?(?P<name>\w+)",
    r"' (?:object )?has no attribute '(?P<name>\w+)'",
    r"got an unexpected keyword argument '(?P<name>\w+)'",
)


@dataclass(frozen=True)
class Frame:
    file: str
    line: int = 0
    function: str = ""
    code: str = ""  # the line of source
    module: str = ""  # its `__name__`; unknown for pasted text

    @property
    def package(self) -> str | None:
        """The top module of the installed package that has this file, if one has."""
        found = _INSTALLED.findall(self.file)
        return found[-1] if found else None


@dataclass(frozen=True)
class Raised:
    kind: str  # such as ImportError
    message: str
    frames: tuple[Frame, ...] = ()  # the outermost first
    cause: Raised | None = None  # the exception that led to this one
    owner: str | None = None  # the module of what lacks an attribute or a keyword
    holder: str | None = None  # the class or function in `owner` that lacks it: "Client.__init__"
    attribute: str | None = None  # the one that is missing, whatever the message says

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> Raised:
        """Read what `describe` in probe/scripts/try_code.py gives."""
        frames = tuple(Frame(**frame) for frame in data["frames"])
        cause = cls.read(data["cause"]) if data["cause"] else None
        return cls(**{**data, "frames": frames, "cause": cause})

    @property
    def module(self) -> str | None:
        """The module that is missing, or that lacks `name`."""
        return self._missing.get("module") or self.owner

    @property
    def name(self) -> str | None:
        """The name, attribute or keyword that is missing."""
        return self._missing.get("name") or self.attribute

    @property
    def _missing(self) -> dict[str, str | None]:
        first_line = self.message.strip().partition("\n")[0]
        for pattern in _MISSING:
            if found := re.search(pattern, first_line):
                return found.groupdict()
        return {}

    @property
    def chain(self) -> list[Raised]:
        """This exception, and then those that led to it."""
        return [self, *self.cause.chain] if self.cause else [self]

    @property
    def packages(self) -> list[str]:
        """The installed packages that the frames pass through, the innermost last."""
        return [frame.package for frame in self.frames if frame.package]

    @property
    def headline(self) -> str:
        return f"{self.kind}: {self.message}" if self.message else self.kind

    @property
    def text(self) -> str:
        """The traceback as Python prints it, without the lines of source."""
        lines = []
        if self.cause:
            lines += [self.cause.text, "During handling of the above exception, another occurred:"]
        if self.frames:
            lines.append("Traceback (most recent call last):")
        for frame in self.frames:
            lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
        return "\n".join([*lines, self.headline])


@dataclass(frozen=True)
class Distribution:
    name: str  # canonical
    version: str
    path: Path  # its .dist-info or .egg-info
    installer: str = ""  # pip, uv, conda, …
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unmet:
    """`dependent` needs a package that is missing or in another release, now or after a change."""

    dependent: Distribution
    needs: Requirement  # under its canonical name
    found: str | None  # the version that it gets

    @property
    def requirement(self) -> str:
        """The requirement without its markers and extras, as an installer takes it."""
        return f"{self.needs.name}{self.needs.specifier}"

    @property
    def instead(self) -> str:
        return f"{self.found} is installed" if self.found else "it is missing"

    def __str__(self) -> str:
        return f"{self.dependent.name} needs {self.requirement}, and {self.instead}."


@dataclass(frozen=True)
class Environment:
    python: Path  # not resolved: a venv's interpreter is a link out of the venv
    prefix: Path
    kind: str  # venv, conda or system
    installer: str  # who manages it: pip, uv or conda
    scheme: Mapping[str, str]  # purelib, platlib, scripts, data, headers
    markers: Mapping[str, str]  # PEP 508's variables
    distributions: Mapping[str, Distribution]  # the copy that `import` finds first
    python_version: Version  # "3.11", or "3.13t" if free-threaded
    tools: Mapping[str, Path] = field(default_factory=dict)  # "uv", "conda": the one that made it
    protected: str | None = None  # why it must not be changed, as in "it is read-only"
    project: tuple[str, Path] | None = None  # uv, poetry or pixi, and the file that it syncs from
    python_bits: int | None = None
    arch: str | None = None  # the interpreter's own, which under Rosetta is not the host's
    torch_folder: Path | None = None  # where `import torch` leads
    conda_packages: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # version, build


@dataclass(frozen=True)
class Kernel:
    """What only the running kernel knows about itself."""

    imported: Mapping[str, str | None] = field(default_factory=dict)  # top module: its version
    shell_module: str = ""
    cuda_started: bool = False
    raised: Raised | None = None  # the exception that last ended a cell
    loaded_at: Mapping[str, float] = field(default_factory=dict)  # module: a time by which it was
