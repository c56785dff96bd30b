"""The message that ends a job for any exception, also for a fault of ours that nobody foresaw."""

from __future__ import annotations

import os
import platform
import tempfile
import time
import traceback
from pathlib import Path
from typing import Iterable

from gpuwizard.backend.transaction import interruption
from gpuwizard.model.problem import Cancelled, Failure, Problem, redact
from gpuwizard.model.request import Request
from gpuwizard.probe.python.environment import probe_environment
from gpuwizard.system.files import cache_folder
from gpuwizard.version import __version__


def as_problem(error: BaseException, request: Request, log: Iterable[str] = ()) -> Problem:
    """Return what to tell the user of `error`, which ended a job for `request`. Never raises.

    A fault of ours gets a log file, with the traceback and the job's own `log`.
    """
    if isinstance(error, (Failure, Cancelled)):
        return error.problem
    if isinstance(error, OSError):
        return Problem("system", f"{error}.", "Check the path, its rights and the disk.")
    details = traceback.format_exception(type(error), error, error.__traceback__)
    said = redact(f"{type(error).__name__}: {error}").splitlines()[0][:200]
    summary = f"gpuwizard stopped at a fault of its own ({said})."
    evidence = [_on_disk(request)]
    try:
        fix = f"Please report it, with the log {_write_log(details, log)}"
    except OSError:
        fix = "Please report it, with these lines. No log could be written."
        evidence += "".join(details).splitlines()[-5:]
    return Problem("internal-error", summary, fix, evidence=tuple(evidence))


def _on_disk(request: Request) -> str:
    """Say which torch the environment holds now, from a new look at it."""
    if request.snapshots:
        return "Nothing was installed."
    if request.new_env and not Path(request.new_env).expanduser().exists():
        return f"On disk: there is no environment {request.new_env}."
    try:
        environment = probe_environment(request.new_env or request.python)
        unfinished = interruption(environment)
    except Exception:  # the fault may lie in this very code
        return "Not checked: what is on disk now."
    if unfinished:
        return f"On disk: {unfinished.summary} {unfinished.fix}"
    torch = environment.distributions.get("torch")
    found = f"torch {torch.version}" if torch else "no torch"
    return f"On disk: {environment.prefix} has {found}."


def _write_log(details: list[str], log: Iterable[str]) -> str:
    """Write a new file that only this user can read, and return its path."""
    folder = cache_folder("logs")
    folder.mkdir(parents=True, exist_ok=True)
    versions = f"gpuwizard {__version__}, Python {platform.python_version()}, {platform.platform()}"
    handle, path = tempfile.mkstemp(".log", time.strftime("%Y%m%d-%H%M%S-"), folder)
    with os.fdopen(handle, "w", encoding="utf-8", errors="replace") as file:
        file.write(redact("\n".join([versions, *log, "".join(details)])))
    return path
