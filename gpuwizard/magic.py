"""The IPython magics. Their code is imported on first use, so that loading stays quick."""

from __future__ import annotations

import argparse
import contextlib
import shlex
from dataclasses import replace
from typing import Any

from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class
from traitlets import Bool

from gpuwizard.model.problem import BadInput, Cancelled
from gpuwizard.notebook.frontend import Cells, FrontEnd, Output, Stopped, View, first_sight
from gpuwizard.notebook.watch import Watch, show_hint
from gpuwizard.terminal.arguments import parser_for, request_from
from gpuwizard.terminal.face import Face

_TYPESET = str.maketrans("“”\u2018’\u00a0", "\"\"'' ")  # as slides and chat programs write them


def split(line: str) -> list[str]:
    """Return a magic's line as words. It is no shell's: `>`, `<` and backslashes are plain."""
    lexer = shlex.shlex(line.translate(_TYPESET), posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    words = []
    try:
        for word in lexer:
            if word.startswith("#"):
                break
            words.append(word)
    except ValueError:
        raise BadInput(
            "A quotation mark on this line is never closed.",
            "Close it. Put a path that contains an apostrophe in double quotes.",
        ) from None
    return words


def _parser(command: str) -> argparse.ArgumentParser:
    """The command line's options, with the two that only a notebook needs."""
    parser = parser_for(command)
    parser.prog = f"%gpu_{command}"
    if command == "setup":
        parser.description = "Choose the torch build that runs on this machine, and install it."
    if command in ("setup", "undo", "compile"):
        parser.add_argument("--menu", action="store_true", help="ask in text, without widgets")
    for action in parser._actions:
        if action.dest == "paste":
            action.nargs, action.const = "?", "-"
            action.help = f"{action.help}; with no FILE, from a text box; or use %%%%gpu_doctor"
    return parser


def _magic(command: str) -> Any:
    def magic(self: GpuWizard, line: str, cell: str | None = None) -> None:
        self.watch.cells.running = 1  # we may have been loaded after this cell started
        _run(FrontEnd.of(self.shell, self.watch.cells), command, line, cell)

    magic.__name__, magic.__doc__ = f"gpu_{command}", _parser(command).format_help()
    return line_cell_magic(magic) if command == "doctor" else line_magic(magic)


def _run(
    front: FrontEnd, command: str, line: str, cell: str | None = None, resumed: bool = False
) -> None:
    try:
        arguments = _parser(command).parse_args(split(line))
        arguments.cell = cell
        pasted = bool(cell or getattr(arguments, "paste", None))
        face = Face(request_from(arguments), notebook=True, pasted=pasted)
        in_text = any(vars(arguments).get(name) for name in ("yes", "menu", "dry_run", "json"))
        front = replace(front, face=face, in_text=in_text)
        if not front.terminal and not resumed:
            front.card.show(first_sight(), provisional=True)
        from gpuwizard.notebook import commands

        if command in ("setup", "smoke") and not resumed:
            commands.say_what_was_missed(front)
        getattr(commands, command)(front, arguments)
    except SystemExit:  # argparse, after --help
        return
    except Stopped:
        raise
    except (Exception, KeyboardInterrupt) as error:
        from gpuwizard.install.faults import as_problem
        from gpuwizard.notebook import views

        front.card.finish()
        cause = error if isinstance(error, Exception) else Cancelled()
        problem = as_problem(cause, front.face.asked)
        if resumed:
            front.body.show(views.problem(problem, front.face))
        raise Stopped(views.problem(problem, front.face).text) from None


@magics_class
class GpuWizard(Magics):
    hints = Bool(True, help="Explain a known GPU error under its traceback.").tag(config=True)

    gpu_setup = _magic("setup")
    gpu_doctor = _magic("doctor")
    gpu_smoke = _magic("smoke")
    gpu_undo = _magic("undo")
    gpu_compile = _magic("compile")
    gpu_guard = _magic("guard")

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.watch = Watch(shell, self.explain)

    def explain(self, result: Any) -> None:
        """Called after every cell, and does nothing unless that cell failed."""
        error = result and result.error_in_exec
        if self.hints and isinstance(error, Exception) and not isinstance(error, Stopped):
            show_hint(FrontEnd.of(self.shell, self.watch.cells), error)


def register(shell: Any) -> None:
    if type(shell.magics_manager.registry.get("GpuWizard")) is not GpuWizard:
        shell.register_magics(GpuWizard(shell))


def resume(output_id: str, html: str, text: str, then: str) -> None:
    """Carry on in the output of the cell that asked the server for a restart."""
    from IPython.core.getipython import get_ipython

    above = View(html, text)
    output = Output(output_id, above, above)
    output.show(View())
    if then:
        name, _, line = then.partition(" ")
        front = FrontEnd(get_ipython(), Cells(), attended=False, card=output, body=output)
        with contextlib.suppress(Stopped):
            _run(front, name.replace("%gpu_", ""), line, resumed=True)
