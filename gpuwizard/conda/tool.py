"""conda, mamba and micromamba behind one face, bound to one environment."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Mapping, Sequence

from gpuwizard.backend.failures import cause_in
from gpuwizard.conda.records import Record
from gpuwizard.judge.naming import DEFAULT_CHANNEL
from gpuwizard.model.environment import Environment
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure, Problem
from gpuwizard.model.request import Request
from gpuwizard.system import process


@dataclass(frozen=True)
class Tool:
    path: Path
    prefix: Path

    @classmethod
    def of(cls, environment: Environment) -> Tool:
        path = environment.tools.get("conda")
        if not path or not path.exists():
            raise Failure(
                Problem(
                    "no-conda",
                    f"Cannot find conda, mamba or micromamba for {environment.prefix}.",
                    "Start Jupyter from a terminal in which conda works, or add --installer pip.",
                )
            )
        if path.stem == "mamba" and any(path.parent.parent.glob("conda-meta/mamba-[01].*")):
            path = path.with_name(path.name.replace("mamba", "conda"))  # it only wraps this one
        return cls(path, environment.prefix)

    @property
    def is_mamba(self) -> bool:
        return "mamba" in self.path.name

    @property
    def variables(self) -> dict[str, str | None]:
        return {
            "CONDA_PREFIX": str(self.prefix),  # whose .condarc counts, in place of the shell's
            "CONDA_DEFAULT_ENV": None,
            "CONDA_NOTIFY_OUTDATED_CONDA": "false",
            "CONDA_NUMBER_CHANNEL_NOTICES": "0",
            "MAMBA_LOCK_TIMEOUT": os.environ.get("MAMBA_LOCK_TIMEOUT", "10"),  # else, for ever
            "PYTHONUNBUFFERED": "1",
        }

    def command(self, verb: str, *words: str | Path) -> list[str | Path]:
        return [self.path, verb, "-y", "-p", self.prefix, *words]

    def ask(
        self, command: process.Command, env: process.Variables | None = None, job: Job | None = None
    ) -> dict[str, Any]:
        """The command's answer as JSON."""
        result = process.run([*command, "--json"], env={**self.variables, **(env or {})}, job=job)
        try:  # a wrapper or a plug-in may print around the document
            start = result.out.index("{")
            answer: dict[str, Any] = json.JSONDecoder().raw_decode(result.out, start)[0]
        except ValueError:
            raise self.failure(result.err + result.out) from None
        if result.ok:
            return answer
        logged = answer.get("log_history") or ()
        said = [entry["message"] for entry in logged if entry["level"] in ("error", "critical")]
        said = said or [answer.get("message", ""), *answer.get("solver_problems", ()), result.err]
        raise self.failure("\n".join(said))

    def failure(self, output: str) -> Failure:
        """The tool's complaint, with its cause named where it is a common one."""
        lines = [
            re.sub(r"^\w+\s+libmamba ", "", line.rstrip())
            for line in output.splitlines()
            if line.strip() and not line.startswith(("trace ", "debug ", "info "))
        ]
        cause = cause_in("\n".join(lines), "conda", tool=self.path.stem, prefix=self.prefix)
        return Failure(replace(cause, evidence=tuple(lines[-20:])))

    @cached_property
    def config(self) -> Mapping[str, Any]:
        verb = "list" if self.is_mamba else "--show"
        return self.ask([self.path, "config", verb, "channels", "pkgs_dirs"])

    @property
    def caches(self) -> list[Path]:
        return [Path(folder) for folder in self.config.get("pkgs_dirs") or ()]

    def channel_options(self, request: Request) -> list[str]:
        """What to add to the configured channels, and whether to go online."""
        channels = approved_channels(request)
        if not self.config.get("channels"):
            channels.append(DEFAULT_CHANNEL)
        named = [word for channel in dict.fromkeys(channels) for word in ("-c", channel)]
        return named + ["--offline"] * request.offline

    def public_channels(self, request: Request) -> list[str]:
        configured = self.config.get("channels") or [DEFAULT_CHANNEL]
        return [_public(channel) for channel in (*approved_channels(request), *configured)]

    def search(self, names: Sequence[str], subdir: str, more: Sequence[str]) -> list[Record]:
        """The packages with the first name and, unless the tool is old, with the others too."""
        more = ["--platform", subdir, *more]
        verb = ["search"] if self.is_mamba else ["repoquery", "search"]
        try:
            entries = self.ask([self.path, *verb, *names, *more])["result"].get("pkgs")
        except Failure as failure:
            if self.is_mamba or failure.problem.code != "conda-failed":
                raise
            # repoquery came with conda 23.10. Its own search takes one name, or is slow.
            entries = self.ask([self.path, "search", names[0], *more]).get(names[0])
        return [read_record(entry) for entry in entries or ()]


def approved_channels(request: Request) -> list[str]:
    """Of the sources that the user agreed to, those that are not indexes of wheels."""
    wheels = re.compile(r"/(simple|whl)(/|$)|\.(html|whl)($|[#?])")
    return [source for source in request.approved if not wheels.search(source)]


def _public(address: str) -> str:
    """Without its login or token."""
    secrets = r"(?<=://)[^/]*@|/t/[^/]{8,}(?=/)"
    return re.sub(secrets, "", address) if address.startswith("http") else address


def read_record(entry: Mapping[str, Any]) -> Record:
    return Record(
        entry["name"],
        entry["version"],
        entry.get("build") or entry["build_string"],
        entry.get("build_number") or 0,
        tuple(entry.get("depends") or ()),
        _public(entry.get("url") or ""),
        entry.get("size") or 0,
    )


def installed(prefix: Path) -> dict[str, Path]:
    """The file in which conda keeps each package's record, by the package's name."""
    return {file.name.rsplit("-", 2)[0]: file for file in prefix.glob("conda-meta/*-*-*.json")}


def installed_record(prefix: Path, name: str) -> Record | None:
    file = installed(prefix).get(name)
    return load_record(file) if file else None


def load_record(file: Path) -> Record:
    try:
        return read_record(json.loads(file.read_bytes()))
    except (ValueError, KeyError):
        fix = "Install that package again with conda, or start afresh with --new-env PATH."
        raise Failure(Problem("conda-failed", f"conda's record {file} is damaged.", fix)) from None
