"""The commands that look after what gpuwizard has put in place."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from gpuwizard.backend import transaction
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.transaction import repair
from gpuwizard.choose import refresh as table
from gpuwizard.compile import bundles
from gpuwizard.install import guard as pin
from gpuwizard.install import undo as way_back
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.probe.python.environment import probe_environment
from gpuwizard.system.files import cache_folder, write_whole
from gpuwizard.system.resources import readable_size, statuses
from gpuwizard.terminal.face import Invocation, confirmed, problem_text, say
from gpuwizard.wheels import cache
from gpuwizard.wheels.backend import WheelBackend

# By name, because GPUWIZARD_CACHE may point at a folder that holds other things too.
_CACHES = "wheels-[0-9] index-[0-9] uv-settings settings-[0-9] compile-[0-9] binaries-[0-9]"
_HEADING = "# Written by `gpuwizard enable`. `gpuwizard enable --off` removes it.\n"


def undo(run: Invocation) -> int:
    environment = probe_environment(run.request.python)
    preview = way_back.preview_undo(environment)
    run.tell(*preview.warnings)
    say(preview.summary)
    if not (run.arguments.yes or confirmed("Go ahead?")):
        return run.answer("Nothing was changed. To go ahead, add --yes.", ok=False)
    if not way_back.undo(environment, run.job):
        return run.answer("No package was changed.")
    return run.answer("✓ The install was taken back. Restart any kernel that uses it.")


def guard(run: Invocation) -> int:
    state = pin.switch(run.request, run.arguments.on, run.arguments.off, run.job)
    return run.answer(problem_text(state, run.face), ok=state.severity != "error")


def refresh(run: Invocation) -> int:
    out, target = run.arguments.out, run.target()
    sources = WheelBackend(target.environment, target.request).sources
    difference = table.refresh(sources, run.job, out and Path(out))
    return run.answer(difference or "The table agrees with every wheel that was read.")


def enable(run: Invocation) -> int:
    """Write the startup file into the user's IPython profile, or remove it."""
    from IPython.paths import get_ipython_dir

    path = Path(get_ipython_dir(), "profile_default", "startup", "50-gpuwizard.py")
    if path.exists() and not path.read_bytes().startswith(_HEADING.strip().encode()):
        summary = f"{path} was not written by gpuwizard, so it was left alone."
        raise Failure(Problem("file-exists", summary, "Rename or delete it, and try again."))
    if not run.arguments.off:
        startup = Path(__file__).parents[1] / "notebook" / "startup.py"
        write_whole(path, _HEADING + startup.read_text("utf-8"))
        return run.answer(
            f"Wrote {path}.\nKernels started from now on know %gpu_setup without %load_ext. "
            "`gpuwizard enable --off` reverses this."
        )
    if not path.exists():
        return run.answer("It was not enabled, so nothing was changed.")
    path.unlink()
    return run.answer(f"Removed {path}.")


def clean(run: Invocation) -> int:
    environment, arguments = probe_environment(run.request.python), run.arguments
    held = usage(environment)
    say("\n".join(map(str, held)))
    if arguments.dry_run or not any(holding.size for holding in held):
        return 0
    if not (arguments.yes or confirmed("Free all this? The last install can then not be undone.")):
        return run.answer("Nothing was removed. To free it, add --yes.")
    if left := free(environment, run.job):
        lines = ["This is in use or may not be changed, and was not freed:", *map(str, left)]
        return run.answer("\n".join(lines), ok=False)
    return run.answer("✓ Freed.")


@dataclass(frozen=True)
class Holding:
    """Something that we keep on disk."""

    title: str
    folder: Path
    size: int  # in bytes
    shared: int  # the part that is hard-linked elsewhere, and so stays on the disk

    def __str__(self) -> str:
        size = readable_size(self.size)
        if self.shared:
            size += f", of which {readable_size(self.shared)} is shared by links"
        return f"{self.title}: {size}, in {self.folder}"


def usage(environment: Environment) -> tuple[Holding, ...]:
    copy = Layout.of(environment).undo
    return _holding("Cache", cache_folder(), _caches()), _holding("Undo copy", copy, [copy])


def free(environment: Environment, job: Job) -> tuple[Holding, ...]:
    """Empty the cache and drop the undo copy, on a full disk too. Returns what is left of them."""
    layout = Layout.of(environment)
    if folders := _caches():
        with bundles.lock(job), cache.lock(job):
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
    if layout.own_folder.exists() and not environment.protected:
        repair(environment, job)  # an interrupted install holds the only copy of the old files
        with transaction.exclusive(layout):
            transaction.settle(layout)
            transaction.forget_last_install(layout)
    return tuple(holding for holding in usage(environment) if holding.size)


def _caches() -> list[Path]:
    return [folder for name in _CACHES.split() for folder in cache_folder().glob(name)]


def _holding(title: str, folder: Path, parts: list[Path]) -> Holding:
    files = [status for part in parts for status in statuses(part)]
    shared = sum(file.st_size for file in files if file.st_nlink > 1)
    return Holding(title, folder, sum(file.st_size for file in files), shared)
