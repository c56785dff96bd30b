"""What the user is told where another package does not go with a build of torch."""

from __future__ import annotations

from dataclasses import replace

from packaging.requirements import Requirement

from gpuwizard.choose.picking import InstalledPackages, Picker, Wanted
from gpuwizard.judge import facts, known_packages
from gpuwizard.judge.advice import name_for_cuda
from gpuwizard.judge.packages import judge
from gpuwizard.judge.requires import exact_pin
from gpuwizard.judge.stated import Question
from gpuwizard.model.build import COMPANIONS, Build
from gpuwizard.model.judgement import Judgement, PackageFacts
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import NextStep, Remedy
from gpuwizard.model.snapshot import Machine
from gpuwizard.probe.python.records import source_of
from gpuwizard.system.process import show


def refuse_if_card_is_too_old(requirement: Requirement, machine: Machine) -> None:
    """Raise Failure if the package's code checks for a newer card: no wheel is worth a look."""
    name, spec = requirement.name, requirement.specifier
    version = exact_pin(spec) or next(spec.filter(known_packages.known(name).versions), None)
    found = judge(PackageFacts(name, version, "source", files=()), None, machine)
    if found.verdict == "fails" and found.reasons[0].code == "arch-too-old":
        raise Failure(replace(found.reasons[0], fix=f"Use a newer card, or do without {name}."))


def will_not_run(wanted: Wanted, objection: Judgement, picker: Picker, build: Build) -> Problem:
    """Refuse a package that would not run in any release that the request allows."""
    why = _traced(objection.reasons[0], wanted)
    if pinned := _with_release_that_works(why, wanted, picker, build):
        return pinned
    name, machine = wanted.needed_by or wanted.name, picker.machine
    fix = f"Do without {name}."
    if why.code == "driver-too-old":
        fix = f"Update the NVIDIA driver, or do without {name}."
        package = picker.pick(wanted.requirement, build).facts or PackageFacts(wanted.name)
        if other := name_for_cuda(Question(package, build, machine), facts.driver_cuda(machine)):
            fix = f"Ask for {other} instead."
    elif why.code in ("cuda-libs-mismatch", "companion-mismatch"):
        fix = f"No release of {name} is known to fit. Name its torch with --torch, or compile it."
        why = replace(why, options=("--torch",))
    elif why.code == "no-kernels":
        fix = "Try again where PyTorch's own index can be reached."
    return replace(why, fix=f"{fix} To install it all the same, add --force.", remedy=None)


def may_not_run(wanted: Wanted, objection: Judgement) -> Problem:
    """Warn of a package that is installed all the same."""
    why = _traced(objection.reasons[0], wanted)
    if why.code == "torch-too-old":
        return why
    return replace(why, severity="warning", fix="", remedy=None)


def missing(wanted: Wanted, picker: Picker, build: Build) -> Problem:
    """Refuse a package of which no wheel goes with `build`."""
    name, target = wanted.name, picker.existing.target
    evidence = []
    if origin := target.files.origins.get(name):
        evidence.append(f"{origin} asks for {wanted.requirement}.")
    if caveat := known_packages.known(name, None, picker.machine.os).caveat:
        evidence.append(caveat)
    why = _no_wheel(wanted, build, *evidence)
    if pinned := _with_release_that_works(why, wanted, picker, build):
        return pinned
    source = _source(wanted, picker)
    if not source:
        fix = f"Check the name, choose another torch, or do without {name} (and uninstall it)."
        if name not in COMPANIONS:
            fix += " If you have its source, `gpuwizard compile SOURCE` builds it."
        return replace(why, fix=fix)
    compiling = Remedy("compile", extension=source)
    if picker.existing.torch.fits:
        fix = f"Do without {name}, or compile it for the installed torch. That can take hours."
        return replace(why, fix=fix, remedy=compiling)
    line = show(NextStep.of(compiling, target.asked).command_line)
    fix = (
        f"Do without {name}, or compile it. For that, install torch alone with the line below, "
        f"run `{line}`, and then repeat this request."
    )
    return replace(why, fix=fix, remedy=replace(Remedy.choosing(build), torch_alone=True))


def unserved(wanted: Wanted, picker: Picker, build: Build) -> Problem:
    """Warn of the same, for a package that was not asked for by name."""
    warning = replace(_no_wheel(wanted, build), severity="warning")
    return _compiled_afterwards(warning, _source(wanted, picker))


def left_behind(
    name: str, objection: Judgement | None, existing: InstalledPackages, build: Build
) -> Problem:
    """Warn of an installed package that goes with the torch that goes, and cannot move."""
    package, record = existing.facts(name), existing.distributions.get(name)
    summary = (
        f"{build} will most likely break the installed {package}, and no wheel of it for this "
        "torch was found."
    )
    if objection and objection.verdict != "fails":
        summary = f"{build} may break the installed {package}."
    fix = f"Afterwards, uninstall {name}, or build it again with `gpuwizard compile SOURCE`."
    warning = Problem("breaks-extension", summary, fix, "warning", package=name)
    source = source_of(record) if record else None
    warning = _compiled_afterwards(warning, source or known_packages.on_index(name))
    if not objection:
        return warning
    why = objection.reasons[0]
    if why.fix and (not why.remedy or why.code == "torch-too-old"):
        warning = replace(warning, fix=why.fix, remedy=None)
    return replace(warning, evidence=(why.summary, *why.evidence))


def _no_wheel(wanted: Wanted, build: Build, *evidence: str) -> Problem:
    summary = f"No ready-made build of {wanted.requirement} that works with {build} was found."
    why = Problem("companion-missing", summary, evidence=evidence, package=wanted.name)
    return _traced(why, wanted)


def _source(wanted: Wanted, picker: Picker) -> str | None:
    """Return what to compile in place of the wheel that is missing."""
    if wanted.name in COMPANIONS:
        return None
    if known_packages.on_index(wanted.name) or picker.catalog.has_source(wanted.requirement):
        return str(wanted.requirement)
    return None


def _compiled_afterwards(problem: Problem, source: str | None) -> Problem:
    if not source:
        return problem
    fix = "If you need it, compile it once this torch is installed:"
    return replace(problem, fix=fix, remedy=Remedy("compile", extension=source))


def _traced(problem: Problem, wanted: Wanted) -> Problem:
    if not wanted.needed_by:
        return problem
    why = f"{wanted.needed_by} needs {wanted.name}."
    return replace(problem, evidence=(*problem.evidence, why))


def _with_release_that_works(
    problem: Problem, wanted: Wanted, picker: Picker, build: Build
) -> Problem | None:
    """Offer another pin, if only the version that the user named stands in the way."""
    asked = wanted.requirement
    if wanted.needed_by or not asked.specifier:
        return None
    unpinned = Requirement(wanted.name)
    unpinned.extras = asked.extras
    other = picker.pick(unpinned, build)
    if not other.package or other.objection or other.package.version.pep440 in asked.specifier:
        return None
    pin = f"{unpinned}=={other.package.version.release}"
    fix = f"The smallest change that works: {pin}."
    return replace(problem, fix=fix, remedy=Remedy(companions=(pin,)))
