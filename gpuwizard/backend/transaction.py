"""The one way in: an environment changes under a lock and a journal, and a kill is set right."""

from __future__ import annotations

import contextlib
import contextvars
import shutil
import sys
import time
from pathlib import Path
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from gpuwizard.backend import conda_meta, inventory, journal, pip_guard
from gpuwizard.backend.failures import CannotStage, explain_os_error
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.journal import Journal, Swap
from gpuwizard.backend.moves import discard, keep_copy, move, plan_moves
from gpuwizard.backend.take_back import WayBack, take_back, way_back
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Remedy
from gpuwizard.system.files import is_held, locked, rename
from gpuwizard.system.resources import device
from gpuwizard.system.windows import holders, in_use

LOCKS_LOADED_FILES = sys.platform == "win32"
PATIENCE = 30  # seconds, for a tool that has outlived a killed gpuwizard
_open: contextvars.ContextVar[Path | None] = contextvars.ContextVar("transaction", default=None)
PLAIN_WAS_KILLED = Problem(
    "interrupted-install",
    "A plain install was interrupted. It kept no copy, and may have left half of a package.",
    "Run that install again. If torch then counts as installed and does not work, uninstall it "
    "first.",
)


@contextlib.contextmanager
def exclusive(layout: Layout) -> Iterator[None]:
    """Hold the environment's lock. The system's errors come out as Failure."""

    def refuse() -> None:
        summary = f"Another install is changing {layout.environment.prefix} right now."
        raise Failure(Problem("busy", summary, "Wait until it has finished, then try again."))

    try:
        with locked(layout.lock, refuse):
            deadline = time.monotonic() + PATIENCE
            while is_held(layout.tool_lock):
                if time.monotonic() > deadline:
                    refuse()
                time.sleep(0.1)
            yield
    except OSError as error:
        raise Failure(explain_os_error(error)) from None


@contextlib.contextmanager
def transaction(environment: Environment) -> Iterator[Layout]:
    """Make all the swaps in the body one change with one undo or, if the body raises, none.

    A transaction inside another is a part of that.
    """
    layout = Layout.of(environment)
    if _open.get() == layout.pending:
        yield layout
        return
    with exclusive(layout):
        settle(layout)
        pin, conda_pins = pip_guard.read(environment), conda_meta.read_pins(environment.prefix)
        layout.pending.mkdir()
        token = _open.set(layout.pending)
        try:
            journal.write(Journal("install", pin=pin, conda_pins=conda_pins), layout.pending)
            yield layout
            if layout.pending.exists():
                journal.advance(layout.pending, "done")
        finally:
            _open.reset(token)
            settle(layout)


def settle(layout: Layout) -> WayBack | None:
    """Keep the pending transaction if it is done. Take it back if not, and return what that did.

    An undo that was stopped is finished. Each step can be repeated after a kill.
    """
    pending, way = layout.pending, None
    if journal.exists(pending):
        records = [record for _, record in journal.swaps_in(layout, pending)]
        is_plain = any(record.action == "plain" for record in records)
        if is_plain:
            forget_last_install(layout)
        if records[-1].action == "undo":
            _adopt_earlier_undo(layout, records[-1])
        elif records[-1].phase != "done":
            way = take_back(layout, pending)
        elif not is_plain and any(record.before or record.after for record in records):
            forget_last_install(layout)
            for staged in (*pending.glob("[0-9]*/new"), pending / "unpacked"):
                shutil.rmtree(staged, ignore_errors=True)
            rename(pending, layout.undo)
    discard(pending)
    if journal.phase_of(layout.undo) in ("in", "out"):
        return take_back(layout, layout.undo)
    return way


def forget_last_install(layout: Layout) -> None:
    layout.interrupted.unlink(missing_ok=True)
    layout.earlier_conda_undo.unlink(missing_ok=True)
    discard(layout.undo)


def _adopt_earlier_undo(layout: Layout, record: Journal) -> None:
    """Formats 1 and 2 undid by another swap. Go on from where that was killed."""
    if record.phase == "staging" or not journal.exists(layout.undo):
        return
    if record.phase == "out" and (layout.pending / "old").exists():
        move(layout.pending / "old", Swap(layout, layout.undo).gone.root)
    journal.advance(layout.undo, "in" if record.phase == "out" else "out")


def check_possible(layout: Layout, names: Iterable[str] = ()) -> None:
    """Raise CannotStage unless renames can replace the packages `names`."""
    environment = layout.environment
    # Few wheels have headers, so their folder is checked only for those.
    for part in layout.scheme.keys() - {"headers"}:
        check_within_reach(layout, part)
    for old in filter(None, map(environment.distributions.get, names)):
        if not layout.holds(old.path.resolve()):
            if not layout.hides(old.path):
                raise CannotStage(f"{old.name} is installed elsewhere, in {old.path.parent}")
        elif old.path.exists() and not (old.path / "RECORD").is_file():
            raise CannotStage(f"the installed {old.name} has no list of its files")


def check_within_reach(layout: Layout, part: str) -> None:
    """Raise CannotStage unless a rename can bring files to that part of the install scheme."""
    folder = layout.scheme[part]
    if not layout.holds(folder) or (folder.exists() and device(folder) != device(layout.root)):
        raise CannotStage(f"{folder} lies outside the environment, or on another disk")


def next_swap(layout: Layout) -> Swap:
    """Make the folder of the open transaction's next swap, with those that the way back needs."""
    number = len(list(layout.pending.glob("[0-9]*"))) + 1
    swap = Swap(layout, layout.pending / str(number))
    for folder in (*swap.gone.sites, swap.gone.root / "conda-meta"):
        folder.mkdir(parents=True, exist_ok=True)
    return swap


def exchange(swap: Swap, names: Collection[str]) -> None:
    """Take the packages `names` out and bring the staged files in, by renames."""
    layout = swap.layout
    installed, coming = inventory.installed(layout), inventory.installed(swap.new)
    going = [old for old in installed if old.name in names]
    files = inventory.owned_by(going, layout)
    refuse_if_loaded(layout, files)
    libraries = [old for old in installed if inventory.is_library(old) and old not in going]
    shared = inventory.owned_by(libraries, layout)
    leaving, arriving = plan_moves(files - shared, swap.new.root, layout)
    record = Journal(
        "install",
        "out",
        before={old.name: old.version for old in going},
        after={new.name: new.version for new in coming},
        fingerprints={new.name: inventory.fingerprint(new) for new in coming},
        present=[layout.relative(found.path) for found in installed],
    )
    journal.write(record, swap.folder)
    try:
        for path in leaving:
            move(layout.root / path, swap.old.root / path)
        journal.advance(swap.folder, "in")
        for path in arriving:
            move(swap.new.root / path, layout.root / path)
    except PermissionError as error:
        if LOCKS_LOADED_FILES:
            raise _locked([Path(error.filename)]) from None
        raise


@contextlib.contextmanager
def by_conda(
    layout: Layout, going: Collection[str], coming: Mapping[str, str], arriving: Sequence[str]
) -> Iterator[Sequence[int]]:
    """Keep each file that conda will delete or write over, while the body has it do so.

    `coming` gives the new packages' versions, and `arriving` their files. Yields `tool_lock`.
    """
    swap, condas = next_swap(layout), inventory.conda_packages(layout)
    leaving = [old for old in condas if old.name in going]
    record = Journal(
        "conda",
        before={old.name: old.version for old in leaving},
        after=coming,
        fingerprints=coming,
        present=[layout.relative(found.path) for found in (*condas, *inventory.installed(layout))],
        arriving=arriving,
        history=conda_meta.history_length(layout.root),
    )
    journal.write(record, swap.folder)
    for path in {*inventory.owned_by(leaving, layout), *arriving}:
        keep_copy(layout.root / path, swap.old.root / path)
    journal.advance(swap.folder, "in")
    with tool_lock(layout) as descriptors:
        yield descriptors


@contextlib.contextmanager
def plainly(layout: Layout) -> Iterator[Sequence[int]]:
    """Note that the body runs a command which cannot be taken back. Yields `tool_lock`."""
    swap = next_swap(layout)
    journal.write(Journal("plain", "in"), swap.folder)
    try:
        with tool_lock(layout) as descriptors:
            yield descriptors
    except BaseException:
        discard(swap.folder)  # it was refused or cancelled, so the last install is still the last
        raise
    journal.write(Journal("plain"), layout.pending)  # nothing up to here can be taken back
    for earlier in sorted(layout.pending.glob("[0-9]*")):
        discard(earlier)


@contextlib.contextmanager
def tool_lock(layout: Layout) -> Iterator[Sequence[int]]:
    """Yield a lock for a tool to inherit: it works on if we are killed, and a repair must wait."""
    if sys.platform == "win32":
        yield ()
        return
    import fcntl

    with layout.tool_lock.open("wb") as file:
        with contextlib.suppress(OSError):  # the file system has no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield [file.fileno()]
        finally:
            layout.tool_lock.unlink()  # a daemon that it started may still hold it


def refuse_if_loaded(layout: Layout, files: Collection[str]) -> None:
    programs = [layout.root / path for path in files if path.endswith((".dll", ".pyd", ".exe"))]
    if LOCKS_LOADED_FILES and (busy := in_use(programs)):
        raise _locked(busy)


def _locked(files: Sequence[Path]) -> Failure:
    users = ", ".join(holders(set(files))) or "another program"
    summary = f"Windows cannot replace {files[0].name} while it is in use by {users}."
    fix = (
        "Restart this kernel, shut down any other that has imported torch, and run the same "
        "command again. The download is kept, so it will be quick."
    )
    return Failure(Problem("files-locked", summary, fix))


@contextlib.contextmanager
def attempt(environment: Environment) -> Iterator[None]:
    """Leave a mark if the body is killed, so that undo does not take the install before it back."""
    layout = Layout.of(environment)
    has_undo = layout.undo.exists() or layout.earlier_conda_undo.exists()
    is_marking = has_undo and not layout.interrupted.exists()
    if is_marking:
        with contextlib.suppress(OSError):
            layout.interrupted.touch()
    try:
        yield
    finally:
        if is_marking:
            with contextlib.suppress(OSError):
                layout.interrupted.unlink()


def unfinished(layout: Layout) -> Path | None:
    """Return the folder of a transaction or an undo that has not come to its end."""
    if journal.exists(layout.pending):
        record = journal.read(layout.pending)
        if record.action != "undo":
            return None if record.phase == "done" else layout.pending
        if record.phase != "staging" and journal.exists(layout.undo):
            return layout.undo
    return layout.undo if journal.phase_of(layout.undo) in ("in", "out") else None


def was_plain(layout: Layout) -> bool:
    """Tell whether the plain command was at work when the pending transaction was killed."""
    swaps = journal.swaps_in(layout, layout.pending) if journal.exists(layout.pending) else []
    return any(record.action == "plain" and record.is_half_way for _, record in swaps)


def interruption(environment: Environment) -> Problem | None:
    """Return what to tell a user who only looks. Nothing is written."""
    layout = Layout.of(environment)
    try:
        if not (folder := unfinished(layout)):
            return None
        if is_held(layout.lock) or is_held(layout.tool_lock):
            summary = f"Another install is changing {environment.prefix} right now."
            return Problem("busy", summary, "Look again when it has finished.", "warning")
        if was_plain(layout):
            return PLAIN_WAS_KILLED
        way = way_back(layout, folder)
        has_begun = any(record.is_half_way for _, record in journal.swaps_in(layout, folder))
    except Failure as failure:
        return failure.problem
    if folder == layout.pending and not has_begun:
        return None
    fix = "The next install or undo first puts the earlier packages back. Nothing is lost."
    if way.later:
        fix += f" What you have installed since stays: {listed(way.later)}."
    action = "undo" if folder == layout.undo else "install"
    summary = f"An earlier {action} was interrupted, and left its packages half replaced."
    return Problem("interrupted-install", summary, fix, remedy=Remedy())


def repair(environment: Environment, job: Job) -> bool:
    """Set right what a kill has left. If True, the environment must be probed again."""
    layout = Layout.of(environment)
    if not (layout.pending.exists() or unfinished(layout)) or is_held(layout.lock):
        return False
    with exclusive(layout):
        if unfinished(layout) == layout.pending:
            layout.interrupted.touch()
        if was_plain(layout):
            job.emit(PLAIN_WAS_KILLED)
        way = settle(layout)
    if way and (way.restores or way.removes or way.later):
        job.emit(recovered(way))
    return True


def recovered(way: WayBack) -> Problem:
    summary = "An interrupted install was taken back: the packages are as before it."
    if way.later:
        summary = (
            "An interrupted install was taken back. What you have installed since, and what that "
            f"needs, was kept: {listed(way.later)}."
        )
    done = (("Put back", way.restores), ("Taken out", way.removes))
    evidence = tuple(f"{verb}: {listed(packages)}." for verb, packages in done if packages)
    return Problem("recovered", summary, severity="note", evidence=evidence)


def listed(packages: Mapping[str, str]) -> str:
    """torch and its companions first; of the many libraries, only their number."""
    names = sorted(packages, key=lambda name: (not name.startswith("torch"), name))
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return ", ".join(f"{name} {packages[name]}" for name in names[:6]) + more
