"""The commands for those who set up other people's machines."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from gpuwizard.cli.invocation import Invocation
from gpuwizard.model.problem import Problem
from gpuwizard.system.files import read_text


def snapshot(run: Invocation) -> int:
    """Describe this machine, or the pasted one, with the time and the name that was typed."""
    from gpuwizard.choose.target import examine_despite_policy
    from gpuwizard.classroom.readiness import to_hand_in
    from gpuwizard.doctor.examine import read_paste, unused_beside_paste
    from gpuwizard.model.snapshot_text import checked_name, one_line

    name = checked_name(run.arguments.name or "")
    if run.arguments.paste:
        run.tell(*unused_beside_paste(run.request))
        found = read_paste(read_text(run.arguments.paste))
    else:
        target = examine_despite_policy(run.request, job=run.job)
        run.tell(*target.notes)
        found = to_hand_in(target)
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    found = replace(found, name=name or found.name, time=found.time or now)
    if not run.arguments.line:
        return run.answer(json.dumps(found.to_json(), indent=1), found.to_json())
    if _in_a_notebook() and not run.arguments.json:
        from gpuwizard.notebook import frontend, views

        frontend.Output().show(views.hand_in(found))
        return 0
    return run.answer(one_line(found), found.to_json())


def _in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and getattr(ipython.get_ipython(), "kernel", None))


def template(run: Invocation) -> int:
    from gpuwizard.classroom.template import write_template

    arguments = run.arguments
    kind = "lab" if arguments.lab else "onboarding"
    if arguments.out and arguments.file:
        summary = f"{arguments.file} is not written, because --out names another file."
        run.tell(Problem("bad-input", summary, severity="warning"))
    path = arguments.out or arguments.file or f"{kind}.ipynb"
    said, warnings = write_template(kind, path, run.request, arguments.source)
    run.tell(*warnings)
    return run.answer(said)


def report(run: Invocation) -> int:
    from gpuwizard.classroom.report import write_report

    arguments = run.arguments
    out = Path(arguments.out) if arguments.out else None
    written = write_report(arguments.folder, out, run.request)
    return run.answer(written.summary, ok=written.table is not None)


def wheelhouse(run: Invocation) -> int:
    from gpuwizard.classroom.fleet import fill

    return run.answer(fill(run.arguments.folder, run.request, run.job))
