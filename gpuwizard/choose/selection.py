"""Going down a catalog's builds, best first, until one is confirmed and has its companions."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

from gpuwizard.backend.failures import UNREACHABLE
from gpuwizard.backend.protocol import Catalog
from gpuwizard.choose.companions import Companions
from gpuwizard.choose.refusals import refusal
from gpuwizard.judge.builds import judge_build
from gpuwizard.judge.ranking import distinct, is_asked_for, judge_all, ranked, ruled_out_by
from gpuwizard.model.judgement import Judgement
from gpuwizard.model.plan import Choice, Offer
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.model.snapshot import Machine
from gpuwizard.system.threads import side_by_side

READ_AHEAD = 12  # wheels read just to complete the list; each costs about a megabyte
GIVE_UP_AFTER = 8  # unreadable wheels


def confirmed(offer: Offer, catalog: Catalog, machine: Machine) -> Offer:
    """Return `offer` judged again, from the build's own files."""
    if offer.build.confirmed or not offer.build.package:
        return offer
    try:
        build = catalog.confirm(offer.build)
    except Failure as failure:
        unread = Judgement("torch", offer.build.torch, "unknown", (failure.problem,))
        return Offer(offer.build, unread, offer.ruled_out or failure.problem)
    return Offer(build, judge_build(build, machine), offer.ruled_out)


class Selection:
    """From one catalog. What it learns of each build on the way is kept in `offers`."""

    def __init__(self, catalog: Catalog, companions: Companions) -> None:
        self.catalog, self.companions, self.target = catalog, companions, companions.target
        self.request, self.machine = companions.request, companions.machine
        self.installed = companions.torch
        self.offers: list[Offer] = []  # those that meet the request, best first
        self.others: list[Offer] = []
        self._passed_over: Problem | None = None

        limits = list(companions.limits())
        if constraint := catalog.constraints.get("torch"):
            limits.append(constraint)
        for offer in judge_all(catalog.builds(beside=companions.asked_for), self.machine):
            kept_in = self.offers if is_asked_for(offer.build, self.request) else self.others
            kept_in.append(replace(offer, ruled_out=ruled_out_by(offer.build, limits)))
        self._rank()
        self._read_ahead(_is_unsettled)

    def listed(self) -> Choice:
        """Return the builds, with none selected."""
        return Choice(distinct(self.offers, self.machine), notes=tuple(self.catalog.notes))

    def chosen(self) -> Choice:
        """Return the builds, with the best one selected or with the reason why none is."""
        try:
            selected, notes = self._select()
        except Failure as failure:  # the answer lies behind a network that failed
            why = replace(failure.problem, severity="error", remedy=Remedy())
            others = tuple(note for note in self.catalog.notes if note.code != UNREACHABLE)
            return replace(self.listed(), refusal=why, notes=others)
        if not selected:
            listed = [offer for offer in self.offers if offer.build.package]
            return replace(self.listed(), refusal=refusal(listed, self.others, self.target))
        for offer in self.offers:  # the best that could not be read might have been taken
            if offer.ruled_out and offer.ruled_out.code == "broken-wheel":
                notes.insert(0, replace(offer.ruled_out, severity="warning"))
                break
        offers = distinct([selected, *self.offers], self.machine)
        return Choice(offers, selected, notes=(*self.catalog.notes, *notes))

    def _select(self) -> tuple[Offer | None, list[Problem]]:
        """Return the best build that suits every package, or else the best that will do."""
        if self.installed.offer and self.installed.fits:
            self.offers.append(self.installed.offer)  # only what is beside it may have to change
        self.offers.sort(key=self._is_preferred, reverse=True)
        if selected := self._first(self._runs, must_suit_all=True):
            return selected, [self._passed_over] if self._passed_over else []
        if selected := self._first(self._runs):
            return selected, []
        self._read_ahead(_may_differ_from_table)
        return self._first(self._will_do), []

    def _first(self, will_do: Callable[[Offer], bool], must_suit_all: bool = False) -> Offer | None:
        """Return the first offer that will do and has its companions, and update those looked at.

        An offer that only the network keeps us from judging may be the right one. So that raises
        Failure, and no worse one is taken.
        """
        unreadable = 0
        for n, offer in enumerate(self.offers):
            if offer.build.package or self.request.upgrade:
                _stop_if_unreachable(*self.catalog.notes, offer.ruled_out)
            if offer.ruled_out or (unreadable >= GIVE_UP_AFTER and offer.build.package):
                continue
            if _is_unsettled(offer):
                offer = self.offers[n] = self._confirmed(offer)
            if will_do(offer) and not offer.ruled_out:
                try:
                    if not self._has_its_companions(offer, must_suit_all):
                        continue
                except Failure as failure:
                    self.offers[n] = replace(offer, ruled_out=failure.problem)
                    _stop_if_unreachable(failure.problem)
                    continue
                offer = self.offers[n] = self._confirmed(offer)
                if will_do(offer) and not offer.ruled_out:
                    return offer
            _stop_if_unreachable(offer.ruled_out)
            unreadable += bool(offer.ruled_out)
        _stop_if_unreachable(*self.catalog.notes)
        return None

    def _has_its_companions(self, offer: Offer, must_suit_all: bool) -> bool:
        """Raises Failure if a package that was asked for cannot go with it."""
        chosen = self.companions.beside(self.catalog, offer.build)
        objection = must_suit_all and (chosen.objection or self.companions.clash(chosen))
        if not objection:
            self.companions.complete(chosen)
            objection = must_suit_all and chosen.objection
        if objection and not self._passed_over:
            summary = f"{offer.build} was passed over, for the sake of the other packages."
            evidence = (objection.summary, *objection.evidence)
            self._passed_over = Problem("passed-over", summary, "", "note", evidence)
        return not objection

    def _is_preferred(self, offer: Offer) -> tuple[bool, bool, bool]:
        """Before all others come an upgrade, the installed build and, offline, one at hand."""
        package = offer.build.package
        is_at_hand = self.request.offline and package and self.catalog.is_at_hand(package)
        return self._is_upgrade(offer), not package, bool(is_at_hand)

    def _is_upgrade(self, offer: Offer) -> bool:
        old, new = self.installed.offer and self.installed.offer.build.torch, offer.build.torch
        return bool(self.request.upgrade and self.installed.fits and old and new and new > old)

    def _runs(self, offer: Offer) -> bool:
        if offer.verdict == "runs" or not offer.build.package:
            return True
        return bool(self.request.variant and self._is_upgrade(offer) and offer.verdict != "fails")

    def _will_do(self, offer: Offer) -> bool:
        """What does not simply run must be named or forced, and a CPU build must be named."""
        if self.request.variant:
            return self.request.force or offer.verdict != "fails"
        is_pointless = offer.reasons[0].code in ("cpu-build", "wrong-vendor")
        return offer.verdict == "runs" or (self.request.force and not is_pointless)

    def _confirmed(self, offer: Offer) -> Offer:
        return confirmed(offer, self.catalog, self.machine)

    def _read_ahead(self, needs_reading: Callable[[Offer], bool]) -> None:
        """Read, side by side, the wheels of the first few such offers."""
        places = [n for n, offer in enumerate(self.offers) if needs_reading(offer)][:READ_AHEAD]
        read = side_by_side(self._confirmed, [self.offers[n] for n in places])
        for n, offer in zip(places, read):
            self.offers[n] = offer
        self._rank()

    def _rank(self) -> None:
        near, variant = self.installed.preferred_release, self.target.files.prefer_variant
        self.offers = ranked(self.offers, self.machine, near, variant)


def _stop_if_unreachable(*problems: Problem | None) -> None:
    for problem in problems:
        if problem and problem.code == UNREACHABLE:
            raise Failure(problem)


def _is_unsettled(offer: Offer) -> bool:
    """Its wheel could say what the table cannot."""
    return not offer.build.confirmed and offer.reasons[0].code in ("unknown-build", "unknown-code")


def _may_differ_from_table(offer: Offer) -> bool:
    is_for_these_cards = offer.build.archs and offer.reasons[0].code != "wrong-vendor"
    return _is_unsettled(offer) or bool(is_for_these_cards)
