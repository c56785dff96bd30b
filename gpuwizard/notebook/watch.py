"""What happens around the user's own cells: a hint under a failure, a word on a replaced torch.

This runs for every cell, so it reads very little, and imports the rest only when there is news.
"""

from __future__ import annotations

import contextlib
import importlib.machinery
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from gpuwizard.model.problem import Failure
from gpuwizard.notebook.frontend import LOADED_AT, Cells, FrontEnd, Output, View

_TELLING_FILES = ("version.py", "include/ATen/cuda/CUDAConfig.h")  # of which torch it is
_OF_PACKAGES = ("package-versions", "package-missing", "package-library", "torch-fails")


class Watch:
    """Follows a shell's cells, and calls `explain` with the result of each."""

    def __init__(self, shell: Any, explain: Callable[[Any], None]) -> None:
        self.cells = Cells()
        self._shell, self._explain = shell, explain
        self._torch = _torch_files()  # it outlasts an uninstall, which may have a cell of its own
        self._note_loaded_modules()
        shell.events.register("pre_run_cell", self._cell_starts)
        shell.events.register("post_run_cell", self._cell_ended)

    def _cell_starts(self, info: Any) -> None:
        self.cells.running += 1
        if "load_ext gpuwizard" in info.raw_cell:  # or Run All says that it is "already loaded"
            self._shell.extension_manager.loaded.discard("gpuwizard")
        if self.cells.running == 1:
            self._torch = _torch_files() or self._torch

    def _cell_ended(self, result: Any) -> None:
        self.cells.running = max(0, self.cells.running - 1)
        self.cells.finished += 1
        self._explain(result)
        self._note_loaded_modules()
        if self.cells.running:  # what is shown inside %%capture is lost
            return
        before, self._torch = self._torch, _torch_files() or self._torch
        if before and before != self._torch:
            from gpuwizard.notebook.commands import offer_way_back

            with contextlib.suppress(Failure):  # the cell is the user's, and asked us nothing
                offer_way_back(FrontEnd.of(self._shell, self.cells), *before)

    def _note_loaded_modules(self) -> None:
        """Record that the modules in memory were loaded by now, to tell if a file is newer."""
        loaded_at, now = self._shell.meta.setdefault(LOADED_AT, {}), time.time()
        for name in list(sys.modules):
            loaded_at.setdefault(name, now)


def _torch_files() -> list[str]:
    """Return the texts in which the torch that a new kernel would import says what it is."""
    found = importlib.machinery.PathFinder.find_spec("torch")
    if not (found and found.origin):
        return []
    return [_text(Path(found.origin).parent / name) for name in _TELLING_FILES]


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_bytes().decode(errors="replace")
    return ""


def show_hint(front: FrontEnd, error: BaseException) -> None:
    """Show the likely cause of the error that ended a cell, and a button where a trial may help."""
    from gpuwizard.doctor.cure.cell import rebuilt
    from gpuwizard.doctor.examine import explain_error
    from gpuwizard.notebook import views
    from gpuwizard.probe.child import raised_from

    raised = raised_from(error)
    found = explain_error(replace(front.kernel(), raised=raised))
    wants_a_trial = not found or found.code in _OF_PACKAGES or (found.remedy and found.remedy.fix)
    has_its_step = found and found.remedy and not found.remedy.fix
    code = rebuilt(raised) if wants_a_trial and not has_its_step else None
    if code:
        from gpuwizard.notebook import cure

        cure.offer(
            front, raised, code, views.message("warning", found.summary) if found else View()
        )
    elif found:
        Output().show(views.hint(found, front.face))
