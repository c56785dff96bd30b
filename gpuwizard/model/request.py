"""What the user asked for, and a next step: the same request with something changed.

The magics, the form and the command line make the same request. A rule knows only the change, a
`Remedy`. Applied to the request it gives a `NextStep`, of which the button, the magic and the
terminal's line are three renderings.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, fields, replace
from typing import Any, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuwizard.model.build import Build
from gpuwizard.model.versions import Version, is_too_long

NEW_ENV = "~/torch-env"
# The fields of a request that bear on each command that a remedy names. `install` takes all.
_BEARS_ON = {
    "undo": ("python",),
    "compile": ("python", "partition", "gpu", "extension", "force", "verify"),
    "guard": ("python",),
    "doctor": ("python", "gpu", "cuda", "from_file", "code", "fix", "index", "installer"),
}
_GOES_AHEAD = {"install": ["--yes"], "undo": ["--yes"], "compile": ["--yes"], "guard": ["--off"]}


@dataclass(frozen=True)
class Limit:
    """A restriction on a package's release."""

    spec: SpecifierSet
    origin: str | None = None  # such as "requirements.txt line 3"; None if the user typed it

    def admits(self, version: Version | None) -> bool:
        return admits(self.spec, version)

    def __str__(self) -> str:
        """As a value of --torch. zsh would expand a leading "=", which 2.5.1 does not need."""
        return re.sub(r"^==(?=\d+\.\d+\.[^,]+$)", "", str(self.spec))


def admits(spec: SpecifierSet, version: Version | None) -> bool:
    """A version that is not known meets only the empty specifier."""
    return spec.contains(version.pep440, prereleases=True) if version else not spec


def parse_release(text: str) -> SpecifierSet | None:
    """Read `2.5.1`, `2.5` (any 2.5.x) or a specifier such as `>=2.4,<2.8`; None if it is none."""
    spec = text.strip()
    if spec[:1].isdigit():
        spec = f"=={spec}.*" if spec.replace(".", "", 1).isdigit() else f"=={spec}"
    return parse_specifier(spec)


def parse_specifier(text: str) -> SpecifierSet | None:
    """None unless each of its clauses compares with a version."""
    try:
        SpecifierSet(text.replace("===", "=="))  # `===` would take any word
        return None if is_too_long(text) else SpecifierSet(text)
    except InvalidSpecifier:
        return None


def _option(flag: str, default: object = None, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"flag": flag})


@dataclass(frozen=True)
class Request:
    """One field for each option. It holds no results: see `FromFiles` for what files add."""

    # Where
    python: str | None = _option("--python")
    new_env: str | None = _option("--new-env")
    snapshots: tuple[str, ...] = _option("--snapshot", ())
    partition: str | None = _option("--partition")
    gpu: str | None = _option("--gpu")
    cuda: Version | None = _option("--cuda")
    # What
    from_file: str | None = _option("--from")
    with_rest: bool = _option("--rest", False)  # also the other packages in `from_file`
    editable: bool = _option("--editable", False)  # also the project itself
    torch: Limit | None = _option("--torch")
    variant: str | None = _option("--variant")
    companions: tuple[str, ...] = _option("--with", ())  # requirements, such as "xformers<0.0.30"
    upgrade: bool = _option("--upgrade", False)
    nightly: bool = _option("--nightly", False)
    require_gpu: bool = _option("--require-gpu", False)
    extension: str | None = field(default=None, repr=False)  # the SOURCE that `compile` builds
    # For the doctor
    code: str | None = _option("--try")
    here: bool = _option("--here", False)  # the pasted text is from this machine
    fix: bool = _option("--fix", False)
    # From where
    index: str | None = _option("--index", secret=True)
    offline: bool = _option("--offline", False)
    approved: tuple[str, ...] = _option("--allow-source", (), secret=True)  # a project's sources
    # How
    installer: str | None = _option("--installer")
    force: bool = _option("--force", False)
    plain: bool = _option("--plain", False)
    write: bool = _option("--write", False)
    verify: bool = _option("--no-verify", True)
    guard: bool | None = _option("--guard")  # False is --no-guard; None keeps what is there

    def words(self) -> list[str]:
        """The options that make this request again."""
        words = []
        for option in fields(self):
            flag, given = option.metadata.get("flag"), getattr(self, option.name)
            if (flag, given) == ("--guard", False):
                words.append("--no-guard")
            elif flag and given != option.default:
                for value in given if isinstance(given, tuple) else [given]:
                    words += [flag] if isinstance(value, bool) else [flag, str(value)]
        return [*words, self.extension] if self.extension else words


@dataclass(frozen=True)
class Remedy:
    """A command, and the fields of the request to change. With none, the request is repeated."""

    command: str = "install"
    torch: Limit | None = None
    variant: str | None = None
    companions: tuple[str, ...] = ()  # each replaces what was asked of the same package
    without: str | None = None  # a package that is no longer asked for
    python: str | None = None  # for pasted text, the Python that its traceback ran in
    new_env: str | None = None
    installer: str | None = None
    index: str | None = None
    with_rest: bool = False
    editable: bool = False
    from_file: str | None = None
    approved: tuple[str, ...] = ()  # beside those that the user has agreed to
    nightly: bool = False
    write: bool = False
    extension: str | None = None  # what to compile
    code: str | None = None  # what the doctor runs
    fix: bool = False
    torch_alone: bool = False  # without the project's file and the other packages

    @classmethod
    def choosing(cls, build: Build) -> Remedy:
        return cls(torch=Limit(SpecifierSet(f"=={build.release}")), variant=build.variant)

    def applied_to(self, request: Request) -> Request:
        changes = {name: value for name, value in vars(self).items() if value and name != "command"}
        if changes.pop("torch_alone", False):
            request = replace(request, from_file=None, with_rest=False, companions=())
            request = replace(request, editable=False)
        if self.approved:
            changes["approved"] = (*request.approved, *self.approved)
        if self.extension:  # an install's --force is not meant for a compile
            request = replace(request, force=False)
        if changes.pop("without", None):
            request = replace(request, companions=_except(request.companions, [self.without or ""]))
        if self.companions:
            changes["companions"] = (
                *_except(request.companions, self.companions),
                *self.companions,
            )
        return replace(request, **changes)


@dataclass(frozen=True)
class NextStep:
    command: str
    request: Request
    elsewhere: bool = False  # it is to be run on another machine

    @classmethod
    def of(cls, remedy: Remedy, asked: Request, pasted: bool = False) -> NextStep:
        """`asked` is the request as the user gave it; `pasted`, that it was about pasted text."""
        elsewhere = pasted or bool(asked.snapshots)
        if elsewhere:  # our paths mean nothing there
            asked = replace(asked, snapshots=(), python=None)
        request = remedy.applied_to(asked)
        if remedy.command in _BEARS_ON:
            request = replace(request, python=request.new_env or request.python)
            request = Request(**{name: vars(request)[name] for name in _BEARS_ON[remedy.command]})
        elif request.extension:  # a compile that needs a torch first; its --force is not for that
            request = replace(request, extension=None, force=False)
        if remedy.command != "doctor":
            fix = request.fix and request.with_rest and remedy.command == "install"
            request = replace(request, code=None, here=False, fix=fix)
        return cls(remedy.command, request, elsewhere)

    @property
    def options(self) -> list[str]:
        """With these the command asks no question."""
        return [*_GOES_AHEAD.get(self.command, ()), *self.request.words()]

    @property
    def command_line(self) -> list[str]:
        return ["gpuwizard", self.command, *self.options]

    @property
    def magic(self) -> str:
        """What takes `options` in a notebook."""
        return "%gpu_setup" if self.command == "install" else f"%gpu_{self.command}"


def _except(lines: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """Return the requirements that are not about the same package as one of `others`."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    def name(requirement: str) -> str:
        return canonicalize_name(Requirement(requirement).name)

    return tuple(line for line in lines if name(line) not in map(name, others))
