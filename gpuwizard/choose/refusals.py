"""Why no build of torch was selected and what would have to change, or why not another build."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Sequence

from packaging.specifiers import SpecifierSet

from gpuwizard.choose.target import Target
from gpuwizard.judge import facts
from gpuwizard.judge.advice import for_administrator, with_driver_step
from gpuwizard.judge.cards import amds_index, card_name, main_cards, with_amds_index
from gpuwizard.judge.ranking import is_asked_for, known_offers, ranked
from gpuwizard.judge.requires import by_name
from gpuwizard.model.build import Build
from gpuwizard.model.judgement import BEST_FIRST
from gpuwizard.model.plan import Choice, Offer
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import NEW_ENV, Limit, Remedy, admits
from gpuwizard.model.snapshot import Machine
from gpuwizard.model.versions import Version

_CPU = "To work without the GPU, ask for --variant cpu."
_NIGHTLY = "No release has code for this card yet. Try the nightly builds (--nightly)."
_FIXES = {
    "unknown-driver": "Give the CUDA version that nvidia-smi shows, as in --cuda 12.4.",
    "unknown-gpu": "Name the card, as in --gpu a100 or --gpu 8.6.",
    "no-gpu": "No source offers the CPU build. To take this one, name it with --variant.",
    "jetson-build": "Install the torch that NVIDIA builds for your JetPack.",
}


def refusal(asked: Sequence[Offer], others: Sequence[Offer], target: Target) -> Problem:
    """`asked` are the listed builds that meet the request, best first, and `others` the rest."""
    machine, request = target.snapshot.machine, target.request
    why = _ruled_out(asked) or _Refusal(asked, others, target).explained()
    if (request.index or "").rstrip("/") == amds_index() or request.offline:
        return why
    if request.variant and not facts.is_amds_own(request.variant):
        return why
    installed = facts.installed_build(target.snapshot)
    is_amds_already = installed and facts.is_amds_own(installed.variant)  # the rest is there too
    has_a_build = (why.remedy and why.remedy.variant) or any(o.verdict == "runs" for o in asked)
    return with_amds_index(why, machine) if is_amds_already or not has_a_build else why


def _ruled_out(asked: Sequence[Offer]) -> Problem | None:
    """Return what keeps us from a build that runs. A constraint is the last thing to blame."""
    reasons = [offer.ruled_out for offer in asked if offer.ruled_out and offer.verdict == "runs"]
    why = min(reasons, key=lambda reason: reason.code == "constraint", default=None)
    if why and why.code == "companion-missing" and why is not reasons[0]:  # lifting it may help
        return replace(why, evidence=(*why.evidence, reasons[0].summary))
    return why


class _Refusal:
    """Where no build that was asked for runs. The table tells of those that no source lists."""

    def __init__(self, asked: Sequence[Offer], others: Sequence[Offer], target: Target) -> None:
        self.asked, self.others, self.target = asked, others, target
        self.machine, self.request = target.snapshot.machine, target.request
        self.known = known_offers(self.machine)
        self.where = "on that machine" if target.preview else "here"

    def explained(self) -> Problem:
        """Return the fault of the build that comes closest to running, with a way out."""
        known = self._useful(
            [each for each in self.known if is_asked_for(each.build, self.request)]
        )
        faults = ("arch-too-new", "arch-too-old", "driver-too-old")
        if not all(offer.reasons[0].code in faults for offer in known):
            known = []  # it is the Python or the source that stands in the way
        listed = self._useful(self.asked)
        if not (listed or known):
            return self._none_exists()
        # The refusal is about the variant that the project names, whoever lists it.
        variant = self.target.files.prefer_variant
        named = [offer for offer in (*listed, *known) if offer.build.variant == variant]
        closest = min(named or listed or known, key=_distance)
        why = self._with_way_out(closest)
        if why.code != "driver-too-old":
            return why
        if why.fix != _CPU:
            return with_driver_step(why, self.machine, closest.build.cuda)
        why = with_driver_step(replace(why, fix=""), self.machine, closest.build.cuda)
        return replace(why, fix=f"{why.fix} {_CPU}")  # the last resort comes last

    def _useful(self, offers: Sequence[Offer]) -> list[Offer]:
        pointless = () if self.request.variant else ("cpu-build", "wrong-vendor")
        return [offer for offer in offers if offer.reasons[0].code not in pointless]

    def _with_way_out(self, closest: Offer) -> Problem:
        build, request, limit = closest.build, self.request, self.request.torch
        why = replace(closest.ruled_out or closest.reasons[0], severity="error")
        fix = why.fix or _FIXES.get(why.code, "")
        if limit and limit.origin:
            asker = f"{limit.origin} asks for torch{limit.spec}."
            why = replace(why, evidence=(*why.evidence, asker))
        if instead := self._nearest_running(build.torch):
            fix = f"{fix} Or choose another build. " if fix else ""
            fix += self._describe(instead, build)
            return replace(why, fix=fix, remedy=Remedy.choosing(instead))
        if closest.verdict == "limited" and not fix:
            fix = f"To take it anyway, name it: --torch {build.torch} --variant {build.variant}."
            why = replace(why, options=("--torch", "--variant"))
        if why.code == "arch-too-new" and not request.nightly and self._card_is_too_new():
            # No nightly build meets a pin on a release, or on its variant.
            newer = Limit(SpecifierSet(f">{build.torch}")) if limit else None
            remedy = None if request.variant else Remedy(nightly=True, torch=newer)
            fix = f"{fix} {_NIGHTLY} {_CPU}".strip()
            return replace(why, fix=fix, remedy=remedy, options=("--nightly", "--variant"))
        return replace(why, fix=f"{fix} {self._not_listed()}".strip())

    def _nearest_running(self, release: Version | None) -> Build | None:
        running = [
            offer for offer in self.others if offer.verdict == "runs" and not offer.ruled_out
        ]
        return ranked(running, self.machine, near=release)[0].build if running else None

    def _describe(self, instead: Build, asked: Build) -> str:
        """Name the build that runs and, for a project, the lines whose pins would refuse it."""
        request, end = self.request, "oldest" if instead.release > asked.release else "newest"
        said = f"The {end} release that runs {self.where} is {instead}."
        if instead.torch == asked.torch:
            said = f"The same release runs {self.where} as {instead}."
        if not (request.from_file and request.torch and request.torch.origin):
            return said
        lines = [f"torch=={instead.torch}"]
        for name, requirement in by_name(request.companions).items():
            paired = facts.paired_versions(name, instead.torch)
            if name == "numpy" or any(admits(requirement.specifier, each) for each in paired):
                continue
            if any(clause.operator not in (">", ">=", "!=") for clause in requirement.specifier):
                lines.append(f"{name}=={paired[-1]}" if paired else f"{name} without a version")
        return f"{said} The smallest change to the file is {', '.join(lines)}."

    def _card_is_too_new(self) -> bool:
        """No release in the table has code for the card, whatever the Python and the driver."""
        codes = {reason.code for offer in self.known for reason in offer.reasons}
        has_code = "has-code" in codes or any(map(_lacks_only_a_driver, self.known))
        return "arch-too-new" in codes and not has_code

    def _not_listed(self) -> str:
        """Tell of the best build that the table knows, if the sources lack it."""
        machine = self.machine
        running = [o.build for o in ranked(self.known, machine) if o.verdict == "runs"]
        if not running:
            cards = main_cards(machine)
            if cards and all(gpu.gfx in facts.table("gpus")["amd_too_old"] for gpu in cards):
                return f"No build of torch supports your {card_name(cards[0])}. {_CPU}"
            return _CPU if machine.gpus else ""
        for_this_python = facts.known_builds(machine)
        build = next(filter(for_this_python.__contains__, running), running[0])
        for offer in (*self.asked, *self.others):
            if (offer.build.torch, offer.build.variant) == (build.torch, build.variant):
                return ""
        if build in for_this_python:
            return f"{build} should run on this GPU, but no source within reach has it."
        last = facts.known_pythons(build.release, machine)[-1]
        return f"{build} would run, with Python {last}: add --new-env PATH --torch {build.torch}."

    def _none_exists(self) -> Problem:
        machine, limit = self.machine, self.request.torch
        why = Problem("no-matching-wheel", self._nothing_found())
        if machine.python_bits == 32:
            return replace(why, fix="torch needs a 64-bit Python; this is 32-bit.")
        releases = sorted({offer.build.release for offer in self.known})
        admitted = list(filter(limit.admits, releases)) if limit else releases
        pythons = sorted({p for each in admitted for p in facts.known_pythons(each, machine)})
        if pythons and machine.python and machine.python.series not in pythons:
            fix = (
                f"It exists for Python {pythons[0]} to {pythons[-1]}. "
                "Make a new environment and kernel with one of those (--new-env PATH)."
            )
            return replace(why, fix=fix, remedy=Remedy(new_env=NEW_ENV), options=("--new-env",))
        bounds = (
            Version.parse(each.version.rstrip(".*")) for each in (limit.spec if limit else ())
        )
        if instead := self._nearest_running(admitted[-1] if admitted else next(bounds, None)):
            fix = f"The nearest that runs {self.where} is {instead}."
            return replace(why, fix=fix, remedy=Remedy.choosing(instead))
        fix = self._not_listed() or "Check the release, and the index given with --index."
        return replace(why, fix=fix)

    def _nothing_found(self) -> str:
        machine, limit = self.machine, self.request.torch
        asked = f"torch{limit.spec}" if limit else "torch"
        if self.request.variant:
            asked += f" {self.request.variant}"
        if limit and limit.origin:
            asked += f" ({limit.origin})"
        system = " ".join(filter(None, [machine.os, machine.arch])) or "this system"
        if machine.glibc:
            system += f", glibc {machine.glibc}"
        kind = "GPU build" if self.asked else "build"
        return f"No {kind} of {asked} was found for Python {machine.python or 3} on {system}."


def _lacks_only_a_driver(offer: Offer) -> bool:
    return {reason.code for reason in offer.reasons} == {"driver-too-old"}


def _distance(offer: Offer) -> tuple[int, bool, int]:
    """Return how far it is from running. A driver can be updated, and a card cannot."""
    if _lacks_only_a_driver(offer):
        return BEST_FIRST.index(offer.verdict), False, offer.build.cuda_major or 0
    return BEST_FIRST.index(offer.verdict), True, 0


def moved_variant(choice: Choice, taken: Build, target: Target) -> Iterator[Problem]:
    """Say why the variant that a project pins was not taken."""
    pinned = target.files.prefer_variant
    if not pinned or taken.variant == pinned or target.request.variant:
        return
    why: tuple[str, ...] = ("No source has it for this machine.",)
    for offer in choice.offers:
        if (offer.build.torch, offer.build.variant) == (taken.torch, pinned):
            reason = offer.ruled_out or offer.reasons[0]
            why = (reason.summary, *reason.evidence)
    if choice.keep:
        why = ("It is installed, and it runs.",)
    summary = (
        f"{target.files.origins['prefer_variant']} asks for {pinned}; {taken} is taken instead."
    )
    yield Problem("variant-moved", summary, "", "note", why)


def held_back_by_driver(choice: Choice, machine: Machine) -> Iterator[Problem]:
    """Name the newest release that meets the request and that only the driver rules out."""
    builds = [o.build for o in choice.offers if not o.ruled_out and _lacks_only_a_driver(o)]
    running = [offer.build.release for offer in choice.offers if offer.verdict == "runs"]
    if not builds or not running:
        return
    build = max(builds, key=lambda build: (build.release, -(build.cuda_major or 0)))
    driver = build.cuda and facts.oldest_driver(build.cuda, machine)
    if driver and build.release > max(running):
        summary = f"With NVIDIA driver {driver.major} or newer, {build} would run."
        fix = for_administrator(machine, driver.major, f"torch {build.release}")
        yield Problem("newer-with-driver", summary, fix, "note")
