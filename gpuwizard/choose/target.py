"""The machine, environment and backend that a command is about, and what is asked of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Sequence

from gpuwizard.backend import journal, pip_guard, transaction
from gpuwizard.backend.failures import explain_os_error
from gpuwizard.backend.protocol import Backend
from gpuwizard.judge.cards import amds_index, assume
from gpuwizard.judge.ranking import fitting_pythons
from gpuwizard.model.environment import Distribution, Environment, Kernel
from gpuwizard.model.job import Event, Job
from gpuwizard.model.plan import FromFiles
from gpuwizard.model.problem import BadInput, Failure, Problem
from gpuwizard.model.request import Request
from gpuwizard.model.snapshot import Installed, Machine, Snapshot
from gpuwizard.model.snapshot_text import parse_snapshot
from gpuwizard.probe.machine import probe_machine
from gpuwizard.probe.python.environment import available_python, made_earlier, probe_environment
from gpuwizard.probe.python.installed import describe_installed
from gpuwizard.project.consent import with_sources
from gpuwizard.project.policy import with_policy
from gpuwizard.system import threads
from gpuwizard.system.addresses import is_same
from gpuwizard.system.files import read_text
from gpuwizard.wheels.backend import WheelBackend
from gpuwizard.wheels.installers import uv_settings


@dataclass(frozen=True)
class Target:
    snapshot: Snapshot
    environment: Environment  # with --snapshot or --new-env, only a source of settings
    asked: Request  # as the user gave it; next steps are made from this
    request: Request  # the same, with what policy and project files fill in
    files: FromFiles = FromFiles()
    kernel: Kernel | None = None
    notes: tuple[Problem, ...] = ()  # about an interrupted install, or the guard
    earlier_new_env: Environment | None = None  # the one that --new-env names, if it exists

    @property
    def preview(self) -> bool:
        """It is another machine, so nothing may be installed."""
        return bool(self.request.snapshots)

    @cached_property
    def judged_snapshot(self) -> Snapshot:
        """`snapshot` with a verdict on each GPU package, which takes up to a second."""
        from gpuwizard.probe.stack import judge_stack

        if self.preview:
            return for_assumed_card(self.snapshot, self.request)
        environment = self.earlier_new_env if self.request.new_env else self.environment
        judged = judge_stack(environment, self.snapshot.machine) if environment else ()
        return self.snapshot.with_gpu_packages(judged)

    @property
    def destination(self) -> Environment:
        """The environment that an install goes into, as far as a printed command needs it."""
        if self.request.new_env:
            prefix = Path(self.request.new_env).expanduser().absolute()
            windows = self.snapshot.machine.os == "windows"
            python = prefix / ("Scripts/python.exe" if windows else "bin/python")
            unmade = replace(self.environment, python=python, prefix=prefix, distributions={})
            return self.earlier_new_env or unmade
        if self.preview:
            versions = (self.snapshot.installed.packages or {}).items()
            theirs = {name: Distribution(name, v, Path()) for name, v in versions if v}
            return replace(
                self.environment, python=Path("python"), prefix=Path("ENV"), distributions=theirs
            )
        return self.environment


def examine(
    request: Request, kernel: Kernel | None = None, job: Job | None = None, repair: bool = False
) -> Target:
    """Only looks, unless a command that changes things asks it to `repair` a killed install."""
    return completed(look(request, kernel, job, repair), request, job)


def examine_despite_policy(
    request: Request, kernel: Kernel | None = None, job: Job | None = None
) -> Target:
    """For the commands that people turn to in trouble: a faulty policy is only a warning."""
    seen = look(request, kernel, job)
    try:
        return completed(seen, request)
    except BadInput as error:
        summary = f"The policy was left out. {error.problem.summary}"
        warning = replace(error.problem, summary=summary, severity="warning")
        return replace(seen, notes=(*seen.notes, warning))


def look(
    request: Request, kernel: Kernel | None = None, job: Job | None = None, repair: bool = False
) -> Target:
    """The machine and the environment as they are, before the request is applied to them."""
    if request.snapshots:
        snapshot = parse_snapshot(read_text(request.snapshots[0]), request.snapshots[0])
        return Target(snapshot, probe_environment(request.python), request, request, kernel=kernel)
    probing = threads.start(lambda: probe_environment(request.python))
    machine = probe_machine(kernel, job=job)  # in this thread, where Ctrl-C ends a long wait
    environment = probing.result()
    notes: list[Problem] = []
    if repair and not environment.protected:
        environment, notes = _repaired(environment)
    elif found := transaction.interruption(environment) or pip_guard.trouble(environment):
        notes = [found]
    installed = describe(environment, None if request.python else kernel)
    snapshot = Snapshot(_run_by(machine, environment), installed)
    return Target(snapshot, environment, request, request, kernel=kernel, notes=tuple(notes))


def completed(seen: Target, asked: Request, job: Job | None = None) -> Target:
    """What `look` saw, under `asked` and under the policy and project files that apply."""
    request, files = with_policy(asked, Path.cwd(), seen.environment.prefix)
    if not asked.index and any(is_same(each, amds_index()) for each in asked.approved):
        request = replace(request, index=amds_index())
    request = replace(request, approved=())  # it gets those that a file turns out to name
    request, files = _with_uvs_files(request, files, seen.environment, asked.approved)
    machine = seen.snapshot.machine
    if request.partition:
        from gpuwizard.probe.slurm import partition_machine

        machine = partition_machine(request.partition, machine, job)
    snapshot = replace(seen.snapshot, machine=assume(machine, request.gpu, request.cuda))
    target = replace(seen, snapshot=snapshot, asked=asked, request=request, files=files)
    if (request.with_rest or request.editable) and not request.from_file:
        option = "--rest" if request.with_rest else "--editable"
        raise BadInput(f"{option} needs a project.", "Name its folder, as in --from .")
    if request.new_env:
        target = _in_new_environment(target, request.new_env)
    return _with_project(target)


def _with_uvs_files(
    request: Request, files: FromFiles, environment: Environment, agreed: Sequence[str]
) -> tuple[Request, FromFiles]:
    """uv takes settings from the working folder or one above, and their sources need consent."""
    wheels = WheelBackend(environment, request)
    if wheels.name != "uv" or not (file := uv_settings.project_file()):
        return request, files
    if file.parent != Path.cwd().resolve():
        note = Problem("policy", f"uv's settings in {file} apply here.", "", "note", file=str(file))
        files = files.remarking(note)
    if not (named := uv_settings.project_sources()):
        return request, files
    return with_sources(request, files, named, agreed, wheels.installer.settings())


def for_assumed_card(snapshot: Snapshot, request: Request) -> Snapshot:
    """A snapshot's verdicts hold for its own cards and driver, and its files are not here."""
    stored = snapshot.installed.gpu_packages
    if not stored or not (request.gpu or request.cuda or request.partition):
        return snapshot
    why = Problem("not-checked", "It was not checked for the GPU that you named.", "", "warning")
    return snapshot.with_gpu_packages(replace(p, verdict="unknown", reasons=(why,)) for p in stored)


def describe(environment: Environment, kernel: Kernel | None = None) -> Installed:
    installed = describe_installed(environment, kernel)
    previous = journal.recall_torch(environment)
    replaced = previous != installed.version("torch")
    return replace(installed, previous_torch=previous) if replaced else installed


def _repaired(environment: Environment) -> tuple[Environment, list[Problem]]:
    """A killed install, or a guard that breaks pip, is set right before anything is judged."""
    events: list[Event] = []
    try:
        if transaction.repair(environment, Job(events.append)):
            environment = probe_environment(str(environment.python))
        if not transaction.interruption(environment):  # no other install is running
            events += filter(None, [pip_guard.mend(environment) or pip_guard.trouble(environment)])
    except OSError as error:
        events.append(replace(explain_os_error(error), severity="warning"))
    except Failure as failure:  # choosing does no harm, and the install will stop at it
        events.append(replace(failure.problem, severity="warning"))
    return environment, [event for event in events if isinstance(event, Problem)]


def _run_by(machine: Machine, environment: Environment) -> Machine:
    return replace(
        machine,
        python=environment.python_version,
        python_bits=environment.python_bits,
        arch=environment.arch or machine.arch,
    )


def _with_project(target: Target) -> Target:
    request = target.request
    if not request.from_file:
        return target
    from gpuwizard.choose.from_project import from_project

    request, files = from_project(
        request,
        target.files,
        target.snapshot,
        target.environment,
        target.destination,
        target.asked.approved,
        in_conda=installer_name(target.environment, request) == "conda",
    )
    return replace(target, request=request, files=files)


def _in_new_environment(target: Target, path: str) -> Target:
    """The one that we made there earlier, or an empty one with a Python that the request allows."""
    machine = target.snapshot.machine
    if not target.preview and (earlier := made_earlier(path)):
        snapshot = Snapshot(_run_by(machine, earlier), describe(earlier))
        return replace(target, snapshot=snapshot, earlier_new_env=earlier)
    project = _with_project(target)
    pythons = fitting_pythons(machine, project.request, project.files.python)
    if pythons and not (machine.python and machine.python.series in pythons):
        python = available_python(pythons, target.environment) or pythons[-1]
        machine = replace(machine, python=python)
    return replace(target, snapshot=Snapshot(machine, Installed(packages={})))


def installer_name(environment: Environment, request: Request) -> str:
    """The one that was asked for, or else the one that manages the environment."""
    if not request.installer and request.snapshots and environment.installer == "conda":
        return "pip"  # another machine need not have conda
    return request.installer or environment.installer


def backend_for(environment: Environment, request: Request) -> Backend:
    if installer_name(environment, request) == "conda":
        return _conda(environment, request)
    return WheelBackend(environment, request)


def backend_of(installer: str, environment: Environment, request: Request) -> Backend:
    """The one that handles the packages which `installer` put there."""
    return (_conda if installer == "conda" else WheelBackend)(environment, request)


def _conda(environment: Environment, request: Request) -> Backend:
    from gpuwizard.conda.backend import CondaBackend

    return CondaBackend(environment, request)
