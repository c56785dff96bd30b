"""What the user is told of a choice.

Why nothing fits and what would have to change, why the choice is not the newest torch, and where
other packages do not go with it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuwizard.choose.releases import InstalledPackages, Member, ReleasePicker
from gpuwizard.choose.target import Target
from gpuwizard.judge import facts, known_packages
from gpuwizard.judge.advice import for_administrator, name_for_cuda, with_driver_step
from gpuwizard.judge.cards import amds_index, card_name, main_cards, with_amds_index
from gpuwizard.judge.packages import judge
from gpuwizard.judge.ranking import is_asked_for, judge_all, ranked
from gpuwizard.judge.requires import by_name, exact_pin
from gpuwizard.judge.stated import Question
from gpuwizard.model.build import COMPANIONS, Build, Package
from gpuwizard.model.judgement import BEST_FIRST, Judgement, PackageFacts
from gpuwizard.model.plan import Choice, FromFiles, Offer
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import NEW_ENV, Limit, NextStep, Remedy, Request, admits
from gpuwizard.model.snapshot import Machine
from gpuwizard.model.versions import Version
from gpuwizard.probe.python.records import source_of
from gpuwizard.system.process import show

_CPU = "To work without the GPU, ask for --variant cpu."
TRY_NIGHTLY = "No release has code for this card yet. Try the nightly builds (--nightly)."


def passed_over(best: Build, doubt: Problem) -> Problem:
    """Why the choice is not the build that it would be for torch alone."""
    summary = f"{best} was passed over, for the sake of the other packages."
    return Problem("passed-over", summary, "", "note", (doubt.summary, *doubt.evidence))


def unreadable(offers: Sequence[Offer]) -> list[Problem]:
    """The best build whose wheel could not be read, which might have been taken otherwise."""
    broken = (o.ruled_out for o in offers if o.ruled_out and o.ruled_out.code == "broken-wheel")
    return [replace(problem, severity="warning") for problem in broken][:1]


def moved_variant(choice: Choice, request: Request, files: FromFiles) -> list[Problem]:
    """Why the variant that a project pins was not taken."""
    pinned, taken = files.prefer_variant, choice.selected and choice.selected.build
    if not pinned or not taken or taken.variant == pinned or request.variant:
        return []
    same = (o for o in choice.offers if (o.build.torch, o.build.variant) == (taken.torch, pinned))
    reason = next((offer.ruled_out or offer.reasons[0] for offer in same), None)
    why = (reason.summary, *reason.evidence) if reason else ("No source has it for this machine.",)
    summary = f"{files.origins['prefer_variant']} asks for {pinned}; {taken} is taken instead."
    why = ("It is installed, and it runs.",) if choice.keep else why
    return [Problem("variant-moved", summary, "", "note", why)]


def refusal(
    asked: Sequence[Offer],
    others: Sequence[Offer],
    machine: Machine,
    request: Request,
    files: FromFiles,
) -> Problem:
    """`asked` are the builds that meet the request, best first, and `others` the rest."""
    blocked = [offer.ruled_out for offer in asked if offer.ruled_out and offer.verdict == "runs"]
    if blocked:  # a constraint is not the news where a build that meets it is ruled out as well
        why = min(blocked, key=lambda why: why.code == "constraint")
        may_help = why.code == "companion-missing" and why is not blocked[0]
        newer = (blocked[0].summary,) if may_help else ()
        return replace(why, evidence=(*why.evidence, *newer))
    # Another Python is no cure where the release cannot run here with any.
    known = facts.known_builds(replace(machine, python=None))
    listed = _useful(judge_all((b for b in known if is_asked_for(b, request)), machine), request)
    faults = ("arch-too-new", "arch-too-old", "driver-too-old")
    hopeless = listed if all(offer.reasons[0].code in faults for offer in listed) else []
    if useful := _useful(asked, request) or hopeless:
        # The refusal is about the variant that the project names, whoever lists it.
        named = [o for o in (*useful, *hopeless) if o.build.variant == files.prefer_variant]
        why = _none_runs(named or useful, others, machine, request)
        if why.code == "driver-too-old":
            cuda = min(named or useful, key=_closeness).build.cuda
            if why.fix != _CPU:
                return with_driver_step(why, machine, cuda)
            why = with_driver_step(replace(why, fix=""), machine, cuda)
            return replace(why, fix=f"{why.fix} {_CPU}")  # the last resort comes last
        return why
    return _none_exists(others, machine, request, some=bool(asked))


def or_from_amd(why: Problem, offers: Sequence[Offer], target: Target) -> Problem:
    """Add AMD's own index to a refusal, unless it is in use or the user asked for another kind."""
    machine, request = target.snapshot.machine, target.request
    if (request.index or "").rstrip("/") == amds_index() or request.offline:
        return why
    if request.variant and not facts.is_amds_own(request.variant):
        return why
    installed = facts.installed_build(target.snapshot)
    if installed and facts.is_amds_own(installed.variant):  # what goes with it is there too
        return with_amds_index(why, machine)
    has_other_build = why.remedy and why.remedy.variant
    if has_other_build or any(offer.verdict == "runs" for offer in offers):
        return why
    return with_amds_index(why, machine)


def _useful(offers: Sequence[Offer], request: Request) -> list[Offer]:
    pointless = () if request.variant else ("cpu-build", "wrong-vendor")
    return [offer for offer in offers if offer.reasons[0].code not in pointless]


def _closeness(offer: Offer) -> tuple[int, bool, int]:
    """A driver can be updated, and a card cannot."""
    only_driver = {reason.code for reason in offer.reasons} == {"driver-too-old"}
    cuda = offer.build.cuda_major if only_driver else None
    return BEST_FIRST.index(offer.verdict), not only_driver, cuda or 0


def _none_runs(
    asked: Sequence[Offer], others: Sequence[Offer], machine: Machine, request: Request
) -> Problem:
    closest = min(asked, key=_closeness)
    build, reason = closest.build, closest.ruled_out or closest.reasons[0]
    fixes = {
        "unknown-driver": "Give the CUDA version that nvidia-smi shows, as in --cuda 12.4.",
        "unknown-gpu": "Name the card, as in --gpu a100 or --gpu 8.6.",
        "no-gpu": "No source offers the CPU build. To take this one, name it with --variant.",
        "jetson-build": "Install the torch that NVIDIA builds for your JetPack.",
    }
    fix = reason.fix or fixes.get(reason.code, "")
    if request.torch and request.torch.origin:
        asker = f"{request.torch.origin} asks for torch{request.torch.spec}."
        reason = replace(reason, evidence=(*reason.evidence, asker))
    if instead := _instead(closest.build.torch, others, machine):
        fix = f"{fix} Or choose another build. " if fix else ""
        fix += _describe(instead, build, _where(request))
        if request.from_file and request.torch and request.torch.origin:
            fix += f" The smallest change to the file is {_new_lines(instead, request)}."
        return replace(reason, severity="error", fix=fix, remedy=Remedy.choosing(instead))
    if closest.verdict == "limited" and not fix:
        fix = f"To take it anyway, name it: --torch {build.torch} --variant {build.variant}."
        reason = replace(reason, options=("--torch", "--variant"))
    if reason.code == "arch-too-new" and not request.nightly and is_too_new_for_all(machine):
        # No nightly build meets a pin on a release, or on its variant.
        newer = Limit(SpecifierSet(f">{build.torch}")) if request.torch else None
        remedy = None if request.variant else Remedy(nightly=True, torch=newer)
        fix = f"{fix} {TRY_NIGHTLY} {_CPU}".strip()
        options = ("--nightly", "--variant")
        return replace(reason, severity="error", fix=fix, remedy=remedy, options=options)
    fix = f"{fix} {_elsewhere(machine, others, asked)}".strip()
    return replace(reason, severity="error", fix=fix)


def is_too_new_for_all(machine: Machine) -> bool:
    """No release in the table has code for the card, whatever the Python and the driver."""
    known = judge_all(facts.known_builds(replace(machine, python=None)), machine)
    codes = {reason.code for offer in known for reason in offer.reasons}
    only_driver = any({r.code for r in offer.reasons} == {"driver-too-old"} for offer in known)
    return "arch-too-new" in codes and "has-code" not in codes and not only_driver


def _new_lines(instead: Build, request: Request) -> str:
    """torch's line, and those of the packages whose pins would refuse that torch."""
    lines = [f"torch=={instead.torch}"]
    for name, requirement in by_name(request.companions).items():
        paired = facts.paired_versions(name, instead.torch)
        if name == "numpy" or any(admits(requirement.specifier, version) for version in paired):
            continue
        if any(clause.operator not in (">", ">=", "!=") for clause in requirement.specifier):
            lines.append(f"{name}=={paired[-1]}" if paired else f"{name} without a version")
    return ", ".join(lines)


def _instead(release: Version | None, others: Sequence[Offer], machine: Machine) -> Build | None:
    running = (offer for offer in others if offer.verdict == "runs" and not offer.ruled_out)
    return next((offer.build for offer in ranked(running, machine, near=release)), None)


def _where(request: Request) -> str:
    return "on that machine" if request.snapshots else "here"


def _describe(instead: Build, asked: Build, where: str) -> str:
    if instead.torch == asked.torch:
        return f"The same release runs {where} as {instead}."
    end = "oldest" if instead.release > asked.release else "newest"
    return f"The {end} release that runs {where} is {instead}."


def _elsewhere(machine: Machine, *listed: Sequence[Offer]) -> str:
    """What the table knows and the sources lack."""
    seen = {(offer.build.torch, offer.build.variant) for offers in listed for offer in offers}
    for python in (machine.python, None):
        known = judge_all(facts.known_builds(replace(machine, python=python)), machine)
        running = [offer for offer in known if offer.verdict == "runs"]
        if not running:
            continue
        build = ranked(running, machine)[0].build
        if (build.torch, build.variant) in seen:
            return ""
        if python == machine.python:
            return f"{build} should run on this GPU, but no source within reach has it."
        last = facts.known_pythons(build.release, machine)[-1]
        return f"{build} would run, with Python {last}: add --new-env PATH --torch {build.torch}."
    cards = main_cards(machine)
    if cards and all(gpu.gfx in facts.table("gpus")["amd_too_old"] for gpu in cards):
        return f"No build of torch supports your {card_name(cards[0])}. {_CPU}"
    return _CPU if machine.gpus else ""


def _none_exists(
    others: Sequence[Offer], machine: Machine, request: Request, some: bool
) -> Problem:
    limit = request.torch
    asked = f"torch{limit.spec if limit else ''}" + (
        f" {request.variant}" if request.variant else ""
    )
    if limit and limit.origin:
        asked += f" ({limit.origin})"
    system = " ".join(filter(None, [machine.os, machine.arch]))
    system += f", glibc {machine.glibc}" if machine.glibc else ""
    here = f"Python {machine.python or 3} on {system or 'this system'}"
    summary = f"No {'GPU ' if some else ''}build of {asked} was found for {here}."
    if machine.python_bits == 32:
        return Problem("no-matching-wheel", summary, "torch needs a 64-bit Python; this is 32-bit.")

    known = {build.release for build in facts.known_builds(replace(machine, python=None))}
    admitted = sorted(r for r in known if not limit or limit.admits(r))
    pythons = sorted({p for r in admitted for p in facts.known_pythons(r, machine)})
    if pythons and machine.python and machine.python.series not in pythons:
        fix = (
            f"It exists for Python {pythons[0]} to {pythons[-1]}. "
            "Make a new environment and kernel with one of those (--new-env PATH)."
        )
        remedy = Remedy(new_env=NEW_ENV)
        return Problem("no-matching-wheel", summary, fix, remedy=remedy, options=("--new-env",))
    named = (Version.parse(clause.version.rstrip(".*")) for clause in (limit.spec if limit else ()))
    near = admitted[-1] if admitted else next(named, None)
    if instead := _instead(near, others, machine):
        fix = f"The nearest that runs {_where(request)} is {instead}."
        return Problem("no-matching-wheel", summary, fix, remedy=Remedy.choosing(instead))
    fix = _elsewhere(machine, others) or "Check the release, and the index given with --index."
    return Problem("no-matching-wheel", summary, fix)


def held_back_by_driver(choice: Choice, machine: Machine) -> list[Problem]:
    """The newest release that meets the request and that only the driver rules out."""
    builds = [
        offer.build
        for offer in choice.offers
        if not offer.ruled_out and {r.code for r in offer.reasons} == {"driver-too-old"}
    ]
    running = [offer.build.release for offer in choice.offers if offer.verdict == "runs"]
    if not builds or not running:
        return []
    build = max(builds, key=lambda build: (build.release, -(build.cuda_major or 0)))
    driver = build.cuda and facts.oldest_driver(build.cuda, machine)
    if not driver or build.release <= max(running):
        return []
    summary = f"With NVIDIA driver {driver.major} or newer, {build} would run."
    fix = for_administrator(machine, driver.major, f"torch {build.release}")
    return [Problem("newer-with-driver", summary, fix, "note")]


def will_not_run(
    member: Member, package: Package, misfit: Judgement, releases: ReleasePicker, build: Build
) -> Problem:
    """A package that was asked for would not run, in any release that the request allows."""
    reason = _traced(misfit.reasons[0], member)
    if pin := _release_that_works(member, releases, build):
        return _with_pin(reason, pin)
    name = member.needed_by or member.name
    fix = f"Do without {name}."
    if reason.code == "driver-too-old":
        asked = replace(PackageFacts.of(package), extras=frozenset(member.requirement.extras))
        question = Question(asked, build, releases.machine)
        fix = f"Update the NVIDIA driver, or do without {name}."
        if other := name_for_cuda(question, facts.driver_cuda(releases.machine)):
            fix = f"Ask for {other} instead."
    elif reason.code in ("cuda-libs-mismatch", "companion-mismatch"):
        fix = f"No release of {name} is known to fit. Name its torch with --torch, or compile it."
        reason = replace(reason, options=("--torch",))
    elif reason.code == "no-kernels":
        fix = "Try again where PyTorch's own index can be reached."
    return replace(reason, fix=f"{fix} To install it all the same, add --force.", remedy=None)


def misfit_warning(member: Member, misfit: Judgement) -> Problem:
    reason = _traced(misfit.reasons[0], member)
    if reason.code == "torch-too-old":
        return reason
    return replace(reason, severity="warning", fix="", remedy=None)


def hopeless(requirement: Requirement, machine: Machine) -> Problem | None:
    """The package checks in its code for a newer card than this, so no wheel is worth a look."""
    name = requirement.name
    usual = known_packages.known(name).versions
    version = exact_pin(requirement.specifier) or next(requirement.specifier.filter(usual), None)
    found = judge(PackageFacts(name, version, "source", files=()), None, machine)
    if found.verdict != "fails" or found.reasons[0].code != "arch-too-old":
        return None
    return replace(found.reasons[0], fix=f"Use a newer card, or do without {name}.")


def missing(member: Member, releases: ReleasePicker, build: Build) -> Problem:
    """No wheel of a package that was asked for goes with `build`."""
    name, existing = member.name, releases.existing
    evidence = []
    if origin := existing.target.files.origins.get(name):
        evidence.append(f"{origin} asks for {member.requirement}.")
    if caveat := known_packages.known(name, None, releases.machine.os).caveat:
        evidence.append(caveat)
    problem = _traced(replace(_no_wheel(member, build), evidence=tuple(evidence)), member)
    if pin := _release_that_works(member, releases, build):
        return _with_pin(problem, pin)
    source = _source(member, releases)
    if not source:
        fix = f"Check the name, choose another torch, or do without {name} (and uninstall it)."
        if name not in COMPANIONS:
            fix += " If you have its source, `gpuwizard compile SOURCE` builds it."
        return replace(problem, fix=fix)
    compiling = Remedy("compile", extension=source)
    if existing.torch.fits:
        fix = f"Do without {name}, or compile it for the installed torch. That can take hours."
        return replace(problem, fix=fix, remedy=compiling)
    line = show(NextStep.of(compiling, existing.target.asked).command_line)
    fix = (
        f"Do without {name}, or compile it. For that, install torch alone with the line below, "
        f"run `{line}`, and then repeat this request."
    )
    return replace(problem, fix=fix, remedy=replace(Remedy.choosing(build), torch_alone=True))


def unserved(member: Member, releases: ReleasePicker, build: Build) -> Problem:
    """The same of a package that was not asked for by name."""
    problem = _traced(replace(_no_wheel(member, build), severity="warning"), member)
    return _compiled_afterwards(problem, _source(member, releases))


def left_behind(name: str, existing: InstalledPackages, build: Build) -> Problem:
    """An installed package is compiled against the torch that goes."""
    summary = (
        f"{build} will most likely break the installed {existing.facts(name)}, and no wheel of it "
        "for this torch was found."
    )
    fix = f"Afterwards, uninstall {name}, or build it again with `gpuwizard compile SOURCE`."
    problem = Problem("breaks-extension", summary, fix, "warning", package=name)
    record = existing.distributions.get(name)
    source = source_of(record) if record else None
    return _compiled_afterwards(problem, source or known_packages.on_index(name))


def misfit_after_switch(
    name: str, misfit: Judgement, existing: InstalledPackages, build: Build
) -> Problem:
    reason = misfit.reasons[0]
    problem = left_behind(name, existing, build)
    if misfit.verdict != "fails":
        problem = replace(problem, summary=f"{build} may break the installed {misfit}.")
    if reason.fix and (not reason.remedy or reason.code == "torch-too-old"):
        problem = replace(problem, fix=reason.fix, remedy=None)
    return replace(problem, evidence=(reason.summary, *reason.evidence))


def library_added(wheel: str, package: PackageFacts, build: Build) -> Problem:
    summary = f"{wheel} is added: {package} needs it, and {build} does not bring it."
    return Problem("library-added", summary, severity="note", package=wheel)


def clash(name: str, need: Requirement, torchs: Requirement, build: Build) -> Problem:
    summary = (
        f"{name} needs {need.name}{need.specifier}, "
        f"and {build} needs {torchs.name}{torchs.specifier}."
    )
    return Problem("breaks-package", summary, severity="warning", package=name)


def _no_wheel(member: Member, build: Build) -> Problem:
    summary = f"No ready-made build of {member.requirement} that works with {build} was found."
    return Problem("companion-missing", summary, package=member.name)


def _with_pin(problem: Problem, pin: str) -> Problem:
    fix = f"The smallest change that works: {pin}."
    return replace(problem, fix=fix, remedy=Remedy(companions=(pin,)))


def _source(member: Member, releases: ReleasePicker) -> str | None:
    """Return what to compile in place of the wheel that is missing."""
    if member.name in COMPANIONS:
        return None
    if known_packages.on_index(member.name) or releases.catalog.has_source(member.requirement):
        return str(member.requirement)
    return None


def _compiled_afterwards(problem: Problem, source: str | None) -> Problem:
    if not source:
        return problem
    fix = "If you need it, compile it once this torch is installed:"
    return replace(problem, fix=fix, remedy=Remedy("compile", extension=source))


def _traced(problem: Problem, member: Member) -> Problem:
    if not member.needed_by:
        return problem
    why = f"{member.needed_by} needs {member.name}."
    return replace(problem, evidence=(*problem.evidence, why))


def _release_that_works(member: Member, releases: ReleasePicker, build: Build) -> str | None:
    """Return a pin for the package, if only the version that the user named stands in the way."""
    asked = member.requirement
    if member.depth > 1 or not asked.specifier:
        return None
    unpinned = Requirement(member.name)
    unpinned.extras = asked.extras
    other = releases.beside(unpinned, build)
    if not other.package or other.misfit or asked.specifier.contains(other.package.version.pep440):
        return None
    return f"{unpinned}=={other.package.version.release}"
