"""What pip and uv have in common: both install wheels, so both get our transaction."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Sequence

from gpuwizard.backend.failures import explain_output
from gpuwizard.judge.known_packages import names_an_extension
from gpuwizard.judge.tags import markers
from gpuwizard.model.build import Settings
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Plan
from gpuwizard.model.problem import Failure, Problem, redact
from gpuwizard.model.request import Request
from gpuwizard.model.snapshot import Machine
from gpuwizard.model.versions import Version, exactly
from gpuwizard.system import process
from gpuwizard.wheels.installers.commands import Call, requirement_for

if TYPE_CHECKING:
    from gpuwizard.wheels.local_wheels import SourcePackage

# An index may want a login that no keyring has. pip goes on after an empty name, and fails at none.
NO_LOGIN = "\n" * 4096
# Where a snapshot does not tell: the oldest that torch's own wheels of today run on.
USUAL_GLIBC, USUAL_MACOS = Version("2.28"), Version("14.0")


class NeedsDownload(Exception):
    """What is needed cannot be told without a whole download or a build. The argument says why."""


class Supplier(Protocol):
    """What a resolver may ask of us while it works."""

    may_build: bool

    def stub_for(self, link: str) -> Path:
        """Return a wheel with only the metadata of the one at `link`."""

    def wheel_from(self, source: SourcePackage, plan: Plan) -> Path:
        """Return the wheel built from `source` or, until the user has agreed, an empty one."""


class WheelInstaller(ABC):
    name: str
    _APART: tuple[str, ...] = ()  # what makes it build a wheel, and uninstall nothing

    def __init__(self, environment: Environment, request: Request | None = None) -> None:
        self.environment, self.request = environment, request or Request()

    @abstractmethod
    def settings(self) -> Settings: ...

    @abstractmethod
    def resolve(
        self, plan: Plan, stubs: Sequence[str], supplier: Supplier, job: Job, elsewhere: bool
    ) -> list[str]:
        """The links of the wheels that must be installed beside the plan's own `stubs`.

        With `elsewhere`, for an empty environment on the plan's machine.
        """

    @abstractmethod
    def locate(self, plan: Plan, pins: Sequence[str], supplier: Supplier, job: Job) -> list[str]:
        """The links of exactly these releases, installed or not."""

    @abstractmethod
    def _call_in(self, environment: Environment, verb: str, *words: str) -> Call:
        """`pip VERB WORDS`, aimed at `environment`."""

    @abstractmethod
    def _options(self, plan: Plan) -> Call:
        """What points the installer at the plan's sources, and past our own pin."""

    @abstractmethod
    def _reinstall(self, names: Sequence[str]) -> Call:
        """What makes it replace packages whose version does not change."""

    @abstractmethod
    def _is_changing(self, said: str) -> bool:
        """Whether it may have begun to change files, told from its output so far."""

    def plain_command(self, plan: Plan, destination: Environment) -> Call:
        installed = {name: found.version for name, found in destination.distributions.items()}
        same = [p.name for p in plan.packages if installed.get(p.name) == p.version]
        wheels = [package for package in plan.packages if not plan.has_built(package)]
        pins = [requirement_for(package, self.settings()) for package in wheels]
        pins += [word for code in plan.to_build for word in code.words]
        for name in filter(installed.__contains__, plan.reinstall):
            same.append(name)
            pins.append(exactly(name, installed[name]))
        if plan.remove and not (pins or plan.extras):
            return self._call_in(destination, "uninstall", *plan.remove)
        call = self._call_in(destination, "install", *pins, *self._others(plan, destination))
        call += self._options(plan)
        if self.request.snapshots:  # it is run there, where that machine's constraints hold
            kept = {k: v for k, v in call.variables.items() if not k.endswith("_CONSTRAINT")}
            call = replace(call, variables=kept)
        return call + self._reinstall(same) if same else call

    def add(self, requirements: Sequence[str], job: Job) -> None:
        self.change(self._call("install", *requirements, *_held(self.environment)), job)

    def install_into(self, folder: Path, requirements: Sequence[str], job: Job) -> None:
        """Put packages for this environment's Python into a folder outside of it."""
        call = self._call("install", "--target", str(folder), *requirements)
        (call + Call((), {"PIP_USER": "0"})).run(self.name, job)

    def install_under(self, prefix: Path, words: Sequence[str], plan: Plan, job: Job) -> None:
        """Build one package, and put it alone under `prefix`, outside the environment."""
        call = self._call("install", "--prefix", str(prefix), "--no-deps", *self._APART, *words)
        call += self._options(plan) + Call((), {"PIP_USER": "0"})
        try:
            call.run(self.name, job, NO_LOGIN)
        except Failure as failure:
            failure.problem = _of_a_build(failure.problem, redact(words[-1]))
            # What imports torch to be built may compile for long, so that waits for --fix.
            sees_torch = plan.request.fix and not plan.torch and not names_an_extension(words[-1])
            code = failure.problem.code
            may_help = code == "install-failed" or (code == "extension-build" and sees_torch)
            if not (may_help and self._built_the_old_way(call, job)):
                raise

    def _built_the_old_way(self, call: Call, job: Job) -> bool:
        """Build beside the installed packages, and with the tools that an old setup.py counts on.

        It may import pkg_resources, NumPy or Cython without declaring them.
        """
        job.step("Building it again, with the setuptools of its time")
        is_recent = self.environment.python_version >= (3, 12)
        tools = ["setuptools<71" if is_recent else "setuptools<66", "wheel<0.39", "cython<3"]
        tools += [] if "numpy" in self.environment.distributions else ["numpy"]
        with tempfile.TemporaryDirectory(prefix="gpuwizard-") as folder, suppress(Failure):
            self.install_into(Path(folder), tools, job)
            call += Call(("--no-build-isolation",), {"PYTHONPATH": folder})
            return call.run(self.name, job, NO_LOGIN).ok
        return False

    def uninstall(self, names: Sequence[str], job: Job, pass_fds: Sequence[int]) -> None:
        self.change(self._call("uninstall", *names), job, pass_fds, answers="y\n" * len(names))

    def change(self, call: Call, job: Job, pass_fds: Sequence[int] = (), answers: str = "") -> None:
        """Neither tool rolls back when interrupted. A removal, which has `answers`, never is."""
        said: list[str] = []

        def on_line(line: str) -> None:
            said.append(line)
            job.log(line)

        result = process.run_change(
            call.words,
            env={**call.variables, "PIP_QUIET": "0"},  # its lines must be read
            stdin=answers or NO_LOGIN,
            job=job,
            on_line=on_line,
            is_changing=lambda: bool(answers) or self._is_changing("\n".join(said)),
            pass_fds=pass_fds,
        )
        if not result.ok:
            raise Failure(explain_output(self.name, result.out + result.err))

    def _for_request(self, settings: Settings) -> Settings:
        """Add the keyring. This machine's constraints do not bind a snapshot's."""
        if self.request.snapshots:
            settings = replace(settings, constraints=())
        has_keyring = "keyring" in self.environment.distributions
        return replace(
            settings, keyring_python=str(self.environment.python) if has_keyring else None
        )

    def _is_like(self, machine: Machine) -> bool:
        """Tell whether `machine` takes the same wheels as this environment."""
        there, here = markers(machine), self.environment.markers
        names = ("sys_platform", "platform_machine", "python_version")
        return all(there.get(name) == here.get(name) for name in names)

    def _call(self, verb: str, *words: str) -> Call:
        return self._call_in(self.environment, verb, *words)

    def _others(self, plan: Plan, destination: Environment | None = None) -> list[str]:
        """The requirements beside the plan's own packages. A torch that stays is held in place."""
        torch = [] if plan.torch else _held(destination or self.environment)
        return [*plan.extras, *plan.held, *torch]


def _of_a_build(problem: Problem, source: str) -> Problem:
    """Name what was being built. What its build did not find is no fault of the user's index."""
    if problem.code not in ("install-failed", "not-found"):
        return replace(problem, file=source)
    summary = f"{source} had to be built from its source, and that failed."
    fix = "Put right what its build reports. If it is a pin, take a release that has a wheel."
    return replace(problem, summary=summary, fix=fix, file=source)


def _held(environment: Environment) -> list[str]:
    torch = environment.distributions.get("torch")
    return [exactly("torch", torch.version)] if torch else []
