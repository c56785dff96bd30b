"""The command line: it finds a command's function, and turns any failure into a message."""

from __future__ import annotations

import importlib
import io
import json
import sys
from argparse import Namespace
from itertools import groupby
from typing import Sequence

from gpuwizard.model.problem import BadInput, Cancelled, Failure
from gpuwizard.terminal.arguments import COMMANDS, parse
from gpuwizard.terminal.face import IN_ASCII, Invocation
from gpuwizard.version import __version__


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=IN_ASCII)
    if words[:1] in (["-h"], ["--help"], ["--version"]):
        print(f"gpuwizard {__version__}" if words[0] == "--version" else _overview())
        return 0
    command = words.pop(0) if words and not words[0].startswith("-") else "setup"
    run = Invocation(Namespace())
    try:
        if command not in COMMANDS:
            fix = f"Use one of: {', '.join(COMMANDS)}."
            raise BadInput(f"There is no command {command!r}.", fix)
        run = Invocation(parse(command, words))
        is_upkeep = COMMANDS[command]["group"] == "Upkeep" or command == "undo"
        module = importlib.import_module(".upkeep" if is_upkeep else ".commands", __name__)
        return int(getattr(module, command)(run))
    except KeyboardInterrupt:
        failure: Failure | Cancelled = Cancelled()
    except (Failure, Cancelled) as raised:
        failure = raised
    except BrokenPipeError:  # as in `gpuwizard builds | head`
        sys.stdout = io.StringIO()
        return 1
    except Exception as error:
        from gpuwizard.install.faults import as_problem

        failure = Failure(as_problem(error, run.request))
    run.tell(failure.problem)
    if "--json" in words:
        document = json.loads(COMMANDS.get(command, {}).get("on_failure", "{}"))
        document["error"] = failure.problem.to_json()
        print(json.dumps(run.face.with_commands(document)))
    return failure.status


def _overview() -> str:
    rows = ""
    for group, names in groupby(COMMANDS, lambda name: COMMANDS[name]["group"]):
        rows += f"\n{group}:\n" + "".join(f"  {n:<11}{COMMANDS[n]['help']}\n" for n in names)
    return (
        "usage: gpuwizard [COMMAND] [OPTIONS]\n\n"
        f"Install the torch build that really runs on your GPU.\n{rows}\n"
        "`gpuwizard COMMAND --help` lists a command's options. Exit status: 0 fine; 1 a problem "
        "was\nfound, nothing fits or the job failed; 2 wrong usage or unreadable input."
    )
