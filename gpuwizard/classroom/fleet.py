"""One build for many machines, or the fewest groups that work, and a folder of their wheels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, Sequence, Tuple

from gpuwizard.backend.protocol import Backend
from gpuwizard.choose.chooser import Chooser
from gpuwizard.choose.target import Target, completed, examine
from gpuwizard.classroom.students import read_class
from gpuwizard.classroom.template import as_line
from gpuwizard.judge import facts
from gpuwizard.judge.ranking import ranked
from gpuwizard.model.build import COMPANIONS, Build
from gpuwizard.model.job import Job
from gpuwizard.model.judgement import BEST_FIRST, Judgement
from gpuwizard.model.plan import FromFiles, Offer, Plan
from gpuwizard.model.problem import BadInput, Failure, Problem
from gpuwizard.model.request import Remedy, Request
from gpuwizard.model.snapshot import Installed, Machine, Snapshot
from gpuwizard.probe.python.environment import probe_environment
from gpuwizard.system.files import write_whole
from gpuwizard.system.resources import readable_size
from gpuwizard.wheels.backend import WheelBackend
from gpuwizard.wheels.installers.commands import requirement_for
from gpuwizard.wheels.installers.pip import download
from gpuwizard.wheels.local_wheels import own_wheel

Key = Tuple[str, str]  # release and variant: one build, whatever the system and the Python
Named = Tuple[str, Snapshot]


@dataclass(frozen=True)
class Group:
    offer: Offer
    machines: tuple[str, ...]
    plans: tuple[Plan, ...]  # one for each kind of machine


@dataclass(frozen=True)
class Fleet:
    groups: tuple[Group, ...]
    unserved: tuple[tuple[tuple[str, ...], Problem], ...]  # machines on which nothing runs, and why
    offers: tuple[Offer, ...]  # each with its worst verdict, newest first
    notes: tuple[Problem, ...]
    files: FromFiles
    backend: Backend  # by which the choice was made

    @property
    def recommended(self) -> Offer | None:
        return self.groups[0].offer if len(self.groups) == 1 and not self.unserved else None

    @property
    def ok(self) -> bool:
        return self.recommended is not None

    def listed(self, all: bool = False) -> list[Offer]:
        return [offer for offer in self.offers if all or _runs(offer)]

    def to_json(self, all: bool = False) -> dict[str, Any]:
        return {
            "recommended": self.recommended and self.recommended.to_json(),
            "builds": [offer.to_json() for offer in self.listed(all)],
            "groups": [{"build": g.offer.to_json(), "machines": g.machines} for g in self.groups],
            "unserved": [{"machines": names, "error": p.to_json()} for names, p in self.unserved],
            "notes": [note.to_json() for note in self.notes],
        }


@dataclass
class _Kind:
    """Machines that are alike in all that bears on the choice."""

    chooser: Chooser
    names: list[str] = field(default_factory=list)
    offers: dict[Key, Offer] = field(default_factory=dict)
    plans: dict[Key, Plan] = field(default_factory=dict)  # of the builds confirmed to run
    refusal: Problem | None = None

    def confirm(self, key: Key) -> bool:
        """Read the build's own wheel for this system and Python, and find its companions."""
        if key not in self.plans:
            try:
                self.plans[key] = self.chooser.plan(self.offers[key])
                self.offers[key] = self.plans[key].offer
            except Failure as failure:
                self.offers[key] = Offer(
                    self.offers[key].build, Judgement(verdict="fails", reasons=(failure.problem,))
                )
        return self.runs(key)

    def runs(self, key: Key) -> bool:
        return not self.refusal and key in self.offers and _runs(self.offers[key])


def choose_for_all(request: Request) -> Fleet:
    """For the machines in `request.snapshots` or, if there are none, for this one."""
    # Other machines need not have conda, so wheels are chosen unless an installer is named.
    environment = probe_environment(request.python)
    environment = replace(environment, installer=WheelBackend(environment, Request()).name)
    machines, notes = _read(request)
    kinds = _kinds(machines, Target(Snapshot(), environment, request, request))
    for kind in kinds:
        choice = kind.chooser.choice()
        kind.offers = {_key(offer.build): offer for offer in choice.offers}
        kind.refusal = choice.refusal
        if choice.selected and not choice.recommended:
            kind.refusal = replace(choice.selected.reasons[0], severity="error")
        notes += choice.notes
    groups = _groups(kinds)
    return Fleet(
        tuple(_group(key, members) for key, members in groups),
        tuple((tuple(kind.names), kind.refusal) for kind in kinds if kind.refusal),
        tuple(_worst(key, kinds) for key in _best_first(kinds)),
        tuple(dict.fromkeys(notes)),
        replace(kinds[0].chooser.target.files, remarks=(), unapproved={}),
        kinds[0].chooser.backend,
    )


def common_target(request: Request) -> Target:
    """One of the machines, held to the build that runs on them all."""
    fleet = choose_for_all(request)
    if not fleet.recommended:
        fix = "`gpuwizard builds` with the same --snapshot lists the fewest groups that work."
        raise Failure(Problem("no-common-build", "No one build runs on all these machines.", fix))
    plan = fleet.groups[0].plans[0]
    held = Remedy.choosing(plan.build).applied_to(plan.request)
    snapshot = Snapshot(plan.machine, Installed(packages={}))
    environment = probe_environment(request.python)
    return Target(snapshot, environment, request, held, fleet.files, notes=fleet.notes)


def _read(request: Request) -> tuple[list[Named], list[Problem]]:
    """A hand-in that cannot be read is left out with a warning, unless it was named by itself."""
    if not (paths := request.snapshots):
        return [("this machine", examine(Request(python=request.python)).snapshot)], []
    machines, notes = [], []
    for path in (Path(given).expanduser() for given in dict.fromkeys(paths)):
        found = read_class(path)
        hand_ins = [(student.name, student.latest) for student in found.students]
        hand_ins += [(each.source, each) for each, _ in found.strays]
        if not hand_ins:
            raise BadInput(f"{path} is empty.", "Put the machines' snapshots into it.")
        notes += found.remarks
        for name, hand_in in hand_ins:
            content = hand_in.content or Problem("bad-input", "There is no hand-in.")
            if isinstance(content, Snapshot) and len(hand_ins) > 1 and content.machine.gpus is None:
                content = Problem("bad-input", "It does not say which GPU the machine has.")
            if isinstance(content, Snapshot):
                machines.append((name, content))
            elif len(hand_ins) == 1 and not path.is_dir():
                raise BadInput(content.summary, content.fix)
            else:
                summary = f"{name} was left out. {content.summary}"
                notes.append(replace(content, summary=summary, severity="warning"))
    if not machines:
        summary = f"There is no snapshot in {', '.join(paths)}."
        raise BadInput(summary, "Make one on each machine with `gpuwizard snapshot > NAME.json`.")
    return machines, notes


def _kinds(machines: Sequence[Named], base: Target) -> list[_Kind]:
    kinds: dict[str, _Kind] = {}
    backend: Backend | None = None  # one for all, so that each page is fetched once
    for name, snapshot in machines:
        fresh = _afresh(snapshot)
        if repr(fresh) not in kinds:
            chooser = Chooser(completed(replace(base, snapshot=fresh), base.asked), backend)
            backend = chooser.backend
            kinds[repr(fresh)] = _Kind(chooser)
        kinds[repr(fresh)].names.append(name)
    return list(kinds.values())


def _afresh(snapshot: Snapshot) -> Snapshot:
    """The machine without its torch. Its companions stay, as do other demands on torch."""
    machine, old = snapshot.machine, snapshot.installed
    gpus = machine.gpus and tuple(replace(gpu, memory_mb=None) for gpu in machine.gpus)
    demands = {name: spec for name, spec in old.requires_torch.items() if name not in COMPANIONS}
    packages = {name: old.version(name) for name in demands}
    packages.update(dict.fromkeys(filter(old.has, COMPANIONS)))
    return Snapshot(
        replace(machine, gpus=gpus, shm_mb=None),
        Installed(packages=packages, requires_torch=demands),
    )


def _groups(kinds: list[_Kind]) -> list[tuple[Key, list[_Kind]]]:
    """Group by the table, confirm from the wheels, and start again if one of them disagrees."""
    while True:
        served = [
            frozenset(n for n, kind in enumerate(kinds) if kind.runs(key))
            for key in _best_first(kinds)
        ]
        groups = [
            (
                next(key for key in _best_first(members) if all(m.runs(key) for m in members)),
                members,
            )
            for members in ([kinds[n] for n in sorted(group)] for group in fewest(served))
        ]
        if all(kind.confirm(key) for key, members in groups for kind in members):
            return groups


def fewest(served: Sequence[frozenset[int]]) -> list[frozenset[int]]:
    """Split the machines into as few groups as can each be served by one build.

    `served` holds each build's machines, the preferred build first; among splits that are equally
    small, the preferred builds take all they can. The search is exact, and quick because few
    builds serve a set that is not part of another's.
    """
    distinct = list(dict.fromkeys(filter(None, served)))
    widest = [one for one in distinct if not any(one < other for other in distinct)]

    @lru_cache(maxsize=None)
    def enough(machines: frozenset[int], builds: int) -> bool:
        if not machines or not builds:
            return not machines
        choices = min(([one for one in widest if machine in one] for machine in machines), key=len)
        return any(enough(machines - one, builds - 1) for one in choices)

    left, groups = frozenset(machine for one in widest for machine in one), []
    for later in reversed(range(next(n for n in count() if enough(left, n)))):
        groups.append(left & next(one for one in distinct if enough(left - one, later)))
        left -= groups[-1]
    return groups


def _best_first(kinds: Sequence[_Kind]) -> list[Key]:
    """Ranked as for the oldest driver, each build by its best showing."""
    cudas = filter(None, (facts.driver_cuda(kind.chooser.machine) for kind in kinds))
    oldest = Machine(driver_cuda=min(cudas, default=None))
    offers: dict[Key, Offer] = {}
    for kind in kinds:
        offers.update(
            (key, offer) for key, offer in kind.offers.items() if key not in offers or _runs(offer)
        )
    preferred = kinds[0].chooser.target.files.prefer_variant
    return [_key(offer.build) for offer in ranked(offers.values(), oldest, variant=preferred)]


def _worst(key: Key, kinds: Sequence[_Kind]) -> Offer:
    """The build's worst verdict, with the reasons of the machines that give it."""
    build = next(kind.offers[key].build for kind in kinds if key in kind.offers)
    offers = [_on(kind, build) for kind in kinds]
    verdict = max((offer.verdict for offer in offers), key=BEST_FIRST.index)
    reasons = (reason for offer in offers if offer.verdict == verdict for reason in offer.reasons)
    return Offer(
        replace(build, confirmed=all(offer.build.confirmed for offer in offers)),
        Judgement(verdict=verdict, reasons=tuple(dict.fromkeys(reasons))),
        next(filter(None, (offer.ruled_out for offer in offers)), None),
    )


def _on(kind: _Kind, build: Build) -> Offer:
    if offer := kind.offers.get(_key(build)):
        return replace(offer, ruled_out=offer.ruled_out or kind.refusal) if _runs(offer) else offer
    machine = kind.chooser.machine
    summary = f"{build} has no wheel for Python {machine.python or 3} on {machine.os or 'linux'}."
    return Offer(
        build, Judgement(verdict="fails", reasons=(Problem("no-matching-wheel", summary),))
    )


def _group(key: Key, members: Sequence[_Kind]) -> Group:
    names = sorted((name for kind in members for name in kind.names), key=str.casefold)
    return Group(_worst(key, members), tuple(names), tuple(kind.plans[key] for kind in members))


def _key(build: Build) -> Key:
    return build.release, build.variant


def _runs(offer: Offer) -> bool:
    return offer.verdict == "runs" and not offer.ruled_out


_INSTRUCTIONS = """\
With the Python of your notebooks, in this folder:

    python -m pip install --no-index --find-links . {wheel}
    python -m gpuwizard install --yes --offline --index . {options}
"""


def fill(folder: str | Path, request: Request, job: Job) -> str:
    """Download what the machines in `request.snapshots`, or this one, need. Says what it did."""
    folder = Path(folder).expanduser().absolute()
    if folder.is_file():
        raise BadInput(f"{folder} is a file.", "Name a folder for the wheels.")
    job.step("Choosing the builds")
    fleet = choose_for_all(request)
    for note in fleet.notes:
        job.emit(note)
    every = (plan for group in fleet.groups for plan in group.plans)
    plans = {(_system(plan), plan.packages, plan.extras): plan for plan in every}
    if not plans:
        raise Failure(fleet.unserved[0][1])
    if not isinstance(fleet.backend, WheelBackend):
        raise BadInput("A wheelhouse holds wheels, not conda's packages.", "Add --installer pip.")
    if any(not plan.machine.python for plan in plans.values()):
        summary = "One of the snapshots does not say which Python its machine has."
        raise BadInput(summary, "Make it again with `gpuwizard snapshot`.")

    settings = fleet.backend.installer.settings()
    for plan in plans.values():
        job.step(f"Downloading {plan.build} for {_system(plan)}")
        pins = [requirement_for(package, settings) for package in plan.packages]
        download([*pins, *plan.extras], plan, settings, folder, job)
    wheel = own_wheel(folder)
    for system, plan in {_system(plan): plan for plan in plans.values()}.items():
        job.step(f"Downloading what gpuwizard needs on {system}")
        download([str(wheel)], plan, settings, folder, job)
    asked = next(iter(plans.values())).request
    wishes = Request(torch=asked.torch, variant=asked.variant, companions=asked.companions)
    options = as_line(wishes.words())
    instructions = _INSTRUCTIONS.format(wheel=wheel.name, options=options).rstrip() + "\n"
    write_whole(folder / "INSTALL.txt", instructions)

    wheels = list(folder.glob("*.whl"))
    size = readable_size(sum(file.stat().st_size for file in wheels))
    lines = [f"{folder} holds {len(wheels)} wheels, {size}."]
    lines += [f"  {group.offer.build} for {', '.join(group.machines)}" for group in fleet.groups]
    if fleet.unserved:
        left_out = tuple(f"{', '.join(names)}: {why.summary}" for names, why in fleet.unserved)
        fix = "`gpuwizard builds --snapshot FILE` says what one of them needs."
        summary = "The wheelhouse is ready for some of the machines, but not for all."
        raise Failure(Problem("unserved", summary, fix, evidence=(*lines, *left_out)))
    return "\n".join([*lines, instructions.replace("this folder", "that folder").rstrip()])


def _system(plan: Plan) -> str:
    machine = plan.machine
    system = (machine.os or "linux", machine.os_version, machine.arch)
    glibc = f", glibc {machine.glibc}" if machine.glibc else ""
    return f"{' '.join(filter(None, system))}{glibc}, Python {machine.python}"
