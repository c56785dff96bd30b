"""Which builds a request leaves to choose from, and the order in which they are preferred."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Iterable

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuwizard.judge import facts
from gpuwizard.judge.builds import judge_for
from gpuwizard.judge.cards import main_cards
from gpuwizard.judge.tags import last_patch, parse_wheel_name
from gpuwizard.model.build import Build, platform_version, variant_of
from gpuwizard.model.judgement import BEST_FIRST
from gpuwizard.model.plan import Offer
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import Limit, Request
from gpuwizard.model.snapshot import Installed, Machine, Snapshot
from gpuwizard.model.versions import Version


def is_asked_for(build: Build, request: Request) -> bool:
    """It has the release and the variant that the options name, if they name any."""
    label = build.package.version.label if build.package else None
    if request.variant not in (None, build.variant, label):
        return False
    limit = request.torch
    wants_previews = request.nightly or (limit and limit.spec.prereleases)
    if build.package and build.release.pep440.is_prerelease and not wants_previews:
        return False
    spellings = (Version.parse(f"{build.torch}+{v}") for v in {build.variant, label} if v)
    return not limit or any(map(limit.admits, spellings))


def demand_of(name: str, installed: Installed) -> Limit:
    """What an installed package requires of torch."""
    try:
        spec = SpecifierSet(installed.requires_torch.get(name, ""))
    except InvalidSpecifier:
        spec = SpecifierSet()
    return Limit(spec, f"the installed {name} {installed.version(name) or ''}".strip())


def ruled_out_by(build: Build, limits: Iterable[Limit]) -> Problem | None:
    for limit in limits:
        if build.package and not limit.admits(build.package.version):
            summary = f"{build} is ruled out by {limit.origin}, which needs torch{limit.spec}."
            fix = "Change or remove that, or add --new-env PATH to start afresh."
            return Problem("constraint", summary, fix, options=("--new-env",))
    return None


def judge_all(builds: Iterable[Build], machine: Machine) -> list[Offer]:
    cards = main_cards(machine)
    return [Offer(build, judge_for(build, machine, cards)) for build in builds]


def known_offers(machine: Machine) -> list[Offer]:
    """Judge every build that the table has for this system, whatever its Python."""
    return judge_all(facts.known_builds(replace(machine, python=None)), machine)


def ranked(
    offers: Iterable[Offer],
    machine: Machine,
    near: Version | None = None,
    variant: str | None = None,
) -> list[Offer]:
    """The newest release first or, given `near`, the nearest; then the best variant first."""
    offers = list(offers)
    releases = sorted({r.pep440 for r in (*(o.build.torch for o in offers), near) if r})
    place = {release: n for n, release in enumerate(releases)}
    preferred = place[near.pep440] if near else len(releases)
    supported = facts.driver_cuda(machine)

    def merit(offer: Offer) -> tuple[object, ...]:
        build, package = offer.build, offer.build.package
        at = place[build.torch.pep440] if build.torch else 0
        return (
            build.variant == variant and (offer.verdict == "runs" or not _settled(offer)),
            -abs(at - preferred),
            at,
            -BEST_FIRST.index(offer.verdict) if _settled(offer) else 0,
            not any(reason.code == "runtime-compiler" for reason in offer.reasons),
            bool(supported and build.cuda_major == supported.major),
            not (build.cuda and supported and build.cuda.series > supported.series),
            build.on_pypi,
            # From 7.14 PyTorch's builds bring ROCm's code for every card, gigabytes more.
            not (build.vendor == "amd" and platform_version(build.variant) >= (7, 14)),
            platform_version(build.variant),
            # The same build from several sources: one on disk, then one whose name pins it.
            bool(package and package.url.startswith("file:")),
            bool(package and package.version.label),
        )

    return sorted(offers, key=merit, reverse=True)


def distinct(offers: Iterable[Offer], machine: Machine) -> tuple[Offer, ...]:
    """The first offer of each release and variant, for a list: newest first."""
    first: dict[tuple[str, str], Offer] = {}
    for offer in offers:
        if offer.build.package:
            first.setdefault((offer.build.release, offer.build.variant), offer)
    return tuple(ranked(first.values(), machine))


def _settled(offer: Offer) -> bool:
    """A build that only its wheel can settle keeps its place among those that run."""
    return offer.verdict != "unknown" or offer.build.confirmed


def best_known(snapshot: Snapshot) -> Build | None:
    """The smallest change that runs, going by the table alone."""
    machine, installed = snapshot.machine, facts.installed_build(snapshot)
    builds, near = facts.known_builds(machine), installed.torch if installed else None
    newer = [b for b in builds if near and b.release >= near]
    older = builds[: len(builds) - len(newer)]
    # In the order of `ranked`, and a release at a time: a class report asks this for hundreds.
    for _, release in groupby([*newer, *reversed(older)], lambda build: build.torch):
        if running := [o for o in judge_all(release, machine) if o.verdict == "runs"]:
            return ranked(running, machine)[0].build
    return None


@dataclass(frozen=True)
class InstalledTorch:
    snapshot: Snapshot
    request: Request

    @cached_property
    def offer(self) -> Offer | None:
        build = facts.installed_build(self.snapshot)
        return judge_all([build], self.snapshot.machine)[0] if build else None

    @property
    def by_conda(self) -> bool:
        return self.snapshot.installed.manager == "conda"

    @property
    def is_vendors(self) -> bool:
        """It works, and has a label of its own, as in NVIDIA's containers and on clusters."""
        version = self.snapshot.installed.version("torch")
        own_label = version and version.label and not variant_of(version)
        if not self.offer or self.by_conda or not own_label:
            return False
        return self.offer.verdict in ("runs", "unknown") or self.offer.reasons[0].code == "no-gpu"

    @cached_property
    def fits(self) -> bool:
        offer, request = self.offer, self.request
        if not offer or not is_asked_for(offer.build, request):
            return False
        if request.installer and (request.installer == "conda") != self.by_conda:
            return False
        for wheel in filter(None, map(parse_wheel_name, request.approved)):
            if wheel.name == "torch":  # a project names this very file
                return wheel.version == self.snapshot.installed.version("torch")
        if self.is_vendors:
            return not request.force
        # With no GPU any build works, and a variant that was named is taken as it is.
        tolerated = request.variant or offer.reasons[0].code == "no-gpu"
        return offer.verdict == "runs" or bool(tolerated and offer.verdict != "fails")

    @property
    def preferred_release(self) -> Version | None:
        """The release to stay near, unless another one was asked for."""
        if self.request.upgrade or self.request.nightly:
            return None
        any_variant = replace(self.request, variant=None)
        if self.offer and is_asked_for(self.offer.build, any_variant):
            return self.offer.build.torch
        return None

    def stays(self, build: Build) -> bool:
        """`build` is the torch that is already there."""
        if not self.offer or not build.package:
            return bool(self.offer)
        same = (self.offer.build.torch, self.offer.build.variant) == (build.torch, build.variant)
        same_tool = build.package.is_wheel != self.by_conda
        return same and same_tool and self.fits and not self.is_vendors


def fitting_pythons(
    machine: Machine, request: Request, python_limit: Limit | None
) -> list[Version]:
    """Those, oldest first, for which the table has a requested build that does not fail here."""
    offers = [offer for offer in known_offers(machine) if is_asked_for(offer.build, request)]
    running = [offer for offer in offers if offer.verdict == "runs"] or offers
    known = {python for o in running for python in facts.known_pythons(o.build.release, machine)}
    pythons = sorted(known)
    allowed = [p for p in pythons if not python_limit or python_limit.admits(last_patch(p))]
    with_us = [python for python in allowed if python >= (3, 8)]
    return with_us or [python for python in pythons if python >= (3, 8)][:1] or pythons
