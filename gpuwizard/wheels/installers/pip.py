"""pip: its settings, its command line and its resolver."""

from __future__ import annotations

import functools
import importlib.util
import json
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from packaging.utils import canonicalize_name

from gpuwizard.backend import pip_guard
from gpuwizard.backend.failures import CannotStage, explain_output
from gpuwizard.judge.tags import file_name, markers, tag_in
from gpuwizard.model.build import Settings
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.plan import Plan
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.versions import Version
from gpuwizard.system import process
from gpuwizard.system.process import Dialogue
from gpuwizard.wheels.installers.base import USUAL_GLIBC, USUAL_MACOS, Supplier, WheelInstaller
from gpuwizard.wheels.installers.commands import (
    Call,
    has_secret,
    repeated,
    rule_options,
    sources_for,
)
from gpuwizard.wheels.local_wheels import SourcePackage

SCRIPT = Path(__file__).with_name("scripts") / "ask_pip.py"
MESSAGE = "gpuwizard "
_OLD_MANYLINUX = {"manylinux2014": 17, "manylinux2010": 12, "manylinux1": 5}


class Pip(WheelInstaller):
    name = "pip"
    # An older pip would run `setup.py install` or `develop`.
    _APART = ("--use-pep517", "--ignore-installed", "--no-compile", "--no-warn-script-location")

    def settings(self) -> Settings:
        constraints = tuple(c for c in self._configured.constraints if not pip_guard.is_pin(c))
        return self._for_request(replace(self._configured, constraints=constraints))

    def resolve(
        self, plan: Plan, stubs: Sequence[str], supplier: Supplier, job: Job, elsewhere: bool
    ) -> list[str]:
        words = [*stubs, *self._others(plan), *(["--ignore-installed"] if elsewhere else [])]
        if not elsewhere or self._is_like(plan.machine):
            return self._wheels_for(words, plan, supplier, job)
        with tempfile.TemporaryDirectory() as unused:  # an old pip takes such flags only with it
            words += ["--target", unused, *_flags_for(plan).words]
            return self._wheels_for(words, plan, supplier, job, as_if=markers(plan.machine))

    def locate(self, plan: Plan, pins: Sequence[str], supplier: Supplier, job: Job) -> list[str]:
        return self._wheels_for([*pins, "--no-deps", "--ignore-installed"], plan, supplier, job)

    def _wheels_for(
        self,
        words: list[str],
        plan: Plan,
        supplier: Supplier,
        job: Job,
        as_if: dict[str, str] | None = None,
    ) -> list[str]:
        call = self._ask("resolve", json.dumps(as_if), "--disable-pip-version-check", *words)
        call += self._options(plan)
        output, built = [], {}
        with Dialogue(call.words, call.variables, job) as pip:
            for line in pip:
                message = json.loads(line[len(MESSAGE) :]) if line.startswith(MESSAGE) else {}
                if "want" in message:
                    link = message["want"]
                    if not message["is_wheel"]:
                        built[link] = supplier.wheel_from(_source(message), plan).as_uri()
                    pip.answer(supplier.stub_for(built.get(link, link)).as_uri())
                elif "chosen" in message:
                    return [built.get(link, link) for link in message["chosen"]]
                elif "cannot" in message:
                    raise CannotStage(message["cannot"])
                else:
                    output.append(line)
                    job.log(line)
        raise Failure(explain_output("pip", "\n".join(output)))

    def _is_changing(self, said: str) -> bool:
        """It says the same, indented, of the packages that a build needs."""
        return "\nInstalling collected packages" in f"\n{said}"

    @functools.cached_property
    def _configured(self) -> Settings:
        if self._borrowed is None:
            return Settings()
        result = process.run(self._ask("settings").words, timeout=60)
        _, answered, answer = result.out.rpartition(MESSAGE)
        if not (result.ok and answered):
            summary, fix = "pip cannot read its settings.", "Correct what this names:"
            evidence = tuple((result.out + result.err).strip().splitlines()[-3:])
            command = str(self._call("config", "debug"))
            raise Failure(Problem("pip-settings", summary, fix, evidence=evidence, command=command))
        found: dict[str, Any] = json.loads(answer)
        found.update({key: tuple(value) for key, value in found.items() if isinstance(value, list)})
        return Settings(**found)

    @functools.cached_property
    def _borrowed(self) -> str | None:
        """The folder of our own pip where the environment has none; None if neither has."""
        if "pip" in self.environment.distributions:
            return ""
        spec = importlib.util.find_spec("pip")
        return str(Path(spec.origin).parent) if spec and spec.origin else None

    def _ask(self, *words: str) -> Call:
        return Call((str(self.environment.python), str(SCRIPT), self._borrowed or "", *words))

    def _call_in(self, environment: Environment, verb: str, *words: str) -> Call:
        python = str(environment.python)
        if self._borrowed and environment.prefix == self.environment.prefix:
            return Call((sys.executable, "-m", "pip", "--python", python, verb, *words))
        return Call((python, "-m", "pip", verb, *words))

    def _options(self, plan: Plan) -> Call:
        """A flag adds to one of pip's configured lists, a variable replaces it."""
        settings = self.settings()
        sources = sources_for(plan, settings)
        indexes = (*sources.indexes, *sources.added_indexes)
        variables, flags = pip_guard.bypass(self.environment), Call()
        if sources.indexes == settings.indexes != () and not has_secret(sources.added_indexes):
            flags = repeated("--extra-index-url", sources.added_indexes)
        elif indexes:
            variables["PIP_INDEX_URL"] = indexes[0]
            variables["PIP_EXTRA_INDEX_URL"] = " ".join(indexes[1:]) or " "
            if not settings.indexes:
                variables["PIP_NO_INDEX"] = "0"
        else:
            flags = Call(("--no-index",))
        if sources.find_links != settings.find_links:
            variables["PIP_FIND_LINKS"] = " ".join(map(_one_word, sources.find_links)) or " "
        if settings != self._configured:
            variables["PIP_CONSTRAINT"] = " ".join(settings.constraints) or " "
        return Call(flags.words, variables) + rule_options(plan.rules)

    def _reinstall(self, names: Sequence[str]) -> Call:
        return Call(("--force-reinstall",))


def _source(message: dict[str, Any]) -> SourcePackage:
    """The name of an archive on an index ends in its version."""
    link = message["want"]
    named = re.search(r"-(\d[^-]*)\.(tar\.\w+|tgz|zip)$", file_name(link))
    version = named[1] if named and not message["is_direct"] else None
    return SourcePackage(canonicalize_name(message["name"]), version, link)


def download(
    requirements: Sequence[str], plan: Plan, settings: Settings, folder: Path, job: Job
) -> None:
    """Fetch wheels for the plan's machine, from its sources. Those in `folder` are kept."""
    words = [sys.executable, str(SCRIPT), "", "download", json.dumps(markers(plan.machine))]
    call = Call((*words, "--dest", str(folder), *requirements), _variables(plan, settings))
    (call + rule_options(plan.rules) + _flags_for(plan)).run("pip", job)


def _variables(plan: Plan, settings: Settings) -> dict[str, str]:
    """The settings may be uv's, or another environment's. A blank empties one of pip's lists."""
    sources = sources_for(plan, settings)
    indexes = (*sources.indexes, *sources.added_indexes)
    folders = (package.source for package in plan.packages if package.origin == "find-links")
    optional = {
        "PIP_INDEX_URL": indexes[0] if indexes else None,
        "PIP_PROXY": settings.proxy,
        "PIP_CERT": settings.cert,
        "PIP_CLIENT_CERT": settings.client_cert,
    }
    return {
        **{name: value for name, value in optional.items() if value},
        "PIP_NO_INDEX": "0" if indexes else "1",
        "PIP_EXTRA_INDEX_URL": " ".join(indexes[1:]) or " ",
        "PIP_FIND_LINKS": " ".join(map(_one_word, (*sources.find_links, *folders))) or " ",
        "PIP_TRUSTED_HOST": " ".join(settings.trusted_hosts) or " ",
        "PIP_CONSTRAINT": " ".join(map(_one_word, settings.constraints)) or " ",
    }


def _one_word(place: str) -> str:
    """pip splits these variables at spaces."""
    return place if "://" in place else Path(place).expanduser().absolute().as_uri()


def _flags_for(plan: Plan) -> Call:
    """What makes pip choose wheels for the plan's machine."""
    words = ["--only-binary=:all:", "--implementation=cp"]
    if python := plan.machine.python:
        words += [f"--python-version={python.series}", f"--abi={_abi(python)}"]
    return Call(tuple(words)) + repeated("--platform", _platforms(plan))


def _abi(python: Version) -> str:
    suffix = "t" if python.endswith("t") else "m" if python < (3, 8) else ""
    return f"cp{python.major}{python.minor}{suffix}"


def _platforms(plan: Plan) -> list[str]:
    """pip adds the older macOS tags by itself, and the older manylinux tags it does not."""
    machine = plan.machine
    arm = machine.arch in ("aarch64", "arm64")
    if machine.os == "windows":
        return ["win_arm64" if arm else "win_amd64"]
    if machine.os == "macos":
        version = machine.os_version or USUAL_MACOS
        tags = [f"macosx_{version.major}_{version.minor}_" + ("arm64" if arm else "x86_64")]
    else:
        glibc = (machine.glibc or USUAL_GLIBC).minor
        systems = [f"manylinux_2_{n}" for n in range(min(glibc, 99), 4, -1)]
        systems += [name for name, needed in _OLD_MANYLINUX.items() if needed <= glibc]
        arch = "aarch64" if arm else machine.arch or "x86_64"
        tags = [f"{system}_{arch}" for system in (*systems, "linux")]
    chosen = (tag_in(package.url).rpartition("-")[2] for package in plan.packages)
    return list(dict.fromkeys([*tags, *(tag for tags in chosen for tag in tags.split("."))]))
