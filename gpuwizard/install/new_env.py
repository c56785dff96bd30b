"""A new environment with a kernel of its own, for when this one must not or cannot change."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from gpuwizard.backend import pip_guard
from gpuwizard.conda.tool import Tool
from gpuwizard.conda.transaction import transact
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput, Failure, Problem
from gpuwizard.model.request import Request
from gpuwizard.model.versions import Version
from gpuwizard.probe.python.environment import (
    NEW_ENV_MARK,
    find_python,
    made_earlier,
    probe_environment,
)
from gpuwizard.system.files import write_whole
from gpuwizard.wheels.backend import WheelBackend
from gpuwizard.wheels.installers.commands import Call
from gpuwizard.wheels.local_wheels import own_wheel


def register(environment: Environment) -> str:
    """Add a kernel for `environment` unless it has one, and return the name that menus show."""
    from ipykernel.kernelspec import RESOURCES
    from jupyter_client.kernelspec import KernelSpecManager

    kernels = KernelSpecManager()
    known = kernels.find_kernel_specs()
    for folder in known.values():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            spec = json.loads(Path(folder, "kernel.json").read_bytes())
            if spec["argv"][0] == str(environment.python):
                return str(spec["display_name"])

    stem = re.sub(r"[^a-z0-9._-]+", "-", environment.prefix.name.lower()).strip(".-") or "torch"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    places = (Path(kernels.user_kernel_dir, name) for name in names if name not in known)
    place = next(place for place in places if not place.exists())
    shown = f"Python {environment.python_version} ({place.name})"
    spec = {
        "argv": [str(environment.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": shown,
        "language": "python",
        # Nothing activates the environment, so `!pip` would otherwise be the server's.
        "env": {"PATH": environment.scheme["scripts"] + os.pathsep + "${PATH}"},
    }
    try:
        place.mkdir(parents=True)
        for logo in Path(RESOURCES).glob("logo*"):
            shutil.copyfile(logo, place / logo.name)
        (place / "kernel.json").write_text(json.dumps(spec, indent=1), encoding="utf-8")
    except OSError as error:
        shutil.rmtree(place, ignore_errors=True)
        summary = f"Cannot register the kernel in {place.parent}: {error.strerror}."
        fix = "Set JUPYTER_DATA_DIR to a folder of your own, for Jupyter too, and try again."
        raise Failure(Problem("kernel", summary, fix)) from None
    return shown


@contextlib.contextmanager
def create(
    path: str | Path, python: Version | None, like: Environment, installer: str | None, job: Job
) -> Iterator[Environment]:
    """Yield the environment for torch to go in; then make it a kernel. All of it, or nothing.

    ipykernel and gpuwizard go in last: conda would write its own packages over those of pip's.
    """
    prefix, environment = Path(path).expanduser().resolve(), made_earlier(path)
    if environment and python and python.series != environment.python_version.series:
        summary = f"{prefix} has Python {environment.python_version}, and {python} is needed."
        raise BadInput(summary, "Give --new-env another folder.")
    with contextlib.ExitStack() as stack:
        if not environment:
            stack.enter_context(_removed_on_failure(prefix))
            job.step(f"Making an environment in {prefix}")
            environment = _make(prefix, python, like, installer or like.installer, job)
        yield replace(environment, tools={**environment.tools, **like.tools})
        _equip(probe_environment(str(prefix)), job)
        job.check()
        shown = register(environment)
    fix = f'To use it, reload the page, then choose Kernel > Change Kernel > "{shown}".'
    job.emit(Problem("new-kernel", f"{prefix} is ready, with a kernel of its own.", fix, "note"))


@contextlib.contextmanager
def _removed_on_failure(prefix: Path) -> Iterator[None]:
    missing = [folder for folder in (prefix, *prefix.parents) if not folder.exists()]
    try:
        try:
            prefix.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            summary = f"Cannot make an environment at {prefix}: {error.strerror}."
            raise BadInput(summary, "Give --new-env a folder that you may write to.") from None
        yield
    except BaseException:
        _empty(prefix)
        for folder in missing:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def _equip(environment: Environment, job: Job) -> None:
    supported = environment.python_version >= (3, 8)
    needed = {"ipykernel", "gpuwizard"} if supported else {"ipykernel"}
    if needed <= environment.distributions.keys():
        return
    job.step(f"Installing {' and '.join(sorted(needed))}")
    installer = WheelBackend(environment, Request()).installer
    with tempfile.TemporaryDirectory() as folder:
        installer.add(["ipykernel", *([str(own_wheel(Path(folder)))] if supported else [])], job)


def _make(
    prefix: Path, python: Version | None, like: Environment, installer: str, job: Job
) -> Environment:
    version = (python or like.python_version).series
    same = version == like.python_version.series
    if installer == "conda":
        _with_conda(prefix, version, like, job)
    elif found := like.python if same else find_python(version, like.tools.get("uv")):
        _from_interpreter(prefix, found, like.tools.get("uv") if installer == "uv" else None, job)
    else:
        _with_fetched_python(prefix, version, like, job)
    write_whole(prefix / NEW_ENV_MARK, json.dumps({"format": 1}))
    environment = probe_environment(str(prefix))
    pip_guard.copy_settings(like, environment)  # a mirror may be set for that environment alone
    return environment


def _from_interpreter(prefix: Path, python: Path, uv: Path | None, job: Job) -> None:
    if uv:
        Call((str(uv), "venv", "--no-project", "-p", str(python), str(prefix))).run("uv", job)
        return
    venv = Call((str(python), "-m", "venv", str(prefix)))
    try:
        venv.run("venv", job, quiet=True)
    except Failure:  # Debian keeps ensurepip in a package of its own; our pip serves instead
        (venv + Call(("--without-pip",))).run("venv", job)


def _with_fetched_python(prefix: Path, version: Version, like: Environment, job: Job) -> None:
    said: tuple[str, ...] = ()
    for tool in ("conda", "uv") if like.kind == "conda" else ("uv", "conda"):
        try:
            if tool in like.tools and tool == "uv":
                return _from_interpreter(prefix, Path(version), like.tools["uv"], job)
            if tool in like.tools:
                return _with_conda(prefix, version, like, job)
        except Failure as failure:
            said += failure.problem.evidence[-3:]
            _empty(prefix)
    summary = f"Python {version} is not on this machine, and neither uv nor conda could fetch it."
    fix = f"Install Python {version}, or uv, then try again."
    raise Failure(Problem("no-python", summary, fix, evidence=said))


def _with_conda(prefix: Path, version: Version, like: Environment, job: Job) -> None:
    """The environment's own .condarc goes along: the builds were listed from its channels."""
    old, settings = Tool.of(like), like.prefix / ".condarc"
    channels = old.channel_options(Request())
    command = replace(old, prefix=prefix).command("create", *channels, f"python={version}", "pip")
    prefix.rmdir()  # mamba takes no folder that exists, not even an empty one
    try:
        transact(old, command, job, {"CONDARC": str(settings)} if settings.exists() else {})
    finally:
        prefix.mkdir(exist_ok=True)
    if settings.exists():
        shutil.copy(settings, prefix)


def _empty(folder: Path) -> None:
    for entry in folder.glob("*"):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink()
