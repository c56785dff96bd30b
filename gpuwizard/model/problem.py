"""What a user must be told: problems, and the exceptions that carry them.

Credentials are taken out of each as it is made.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any, Dict, Iterable, Literal

from gpuwizard.model.codes import Code
from gpuwizard.model.request import Remedy

# What stands between "://" and "@". A password as people paste it may hold a slash, while
# `host.org:8080/repo.git@main` is no login.
_HOST_AND_PORT = r"(?:localhost|\[[\w:]*\]|[\w-]*\.[\w.-]*):\d+/"
_WITH_A_SLASH = rf"(?!{_HOST_AND_PORT})[^/\s:@]*:[^/\s@]*/(?:(?!://)\S)*"
# With an @ before the slash as well, the host is the first name after an @ that looks like one.
_AT_HOST = r"@(?:localhost|\[[\w:]+\]|[\w.-]+\.[a-z]{2,}|[\d.]{7,15})(?::\d+)?(?:[/\s]|$)"
_WITH_BOTH = rf"(?![^/\s]*{_AT_HOST})(?=[^/\s]*@)[^/\s:@]*:(?:(?!://)\S)*?(?={_AT_HOST})"
LOGIN = rf"(?<=://)(?:{_WITH_A_SLASH}|{_WITH_BOTH}|[^/\s]+)(?=@)"
_LOGIN = re.compile(LOGIN)
_PARAMETER = re.compile(
    r"(?i)((?:token|signature|sig|key|password|secret|credential|[?&]auth)=)[^&#\s'\"]+"
)
# An address's host, and its folders. conda leaves the scheme out where it names a channel.
_FOLDERS = re.compile(
    r"(https?://[^/\s]*|(?<![^\s'\"(])[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}(?=/t/))"
    r"(/[^\s'\"?#<>(),]*)"
)
# Where the services that put a token into the path have it: conda's, packagecloud and Cloudsmith.
_TOKENS_PLACE = re.compile(
    r"/(?:t|tokens?|auth|priv)/([\w.=-]+)(?=/)"
    r"|cloudsmith[^/]*/(?!(?:public|basic)/)([\w.=-]+)(?=/[^/]+/[^/]+/(?:python|conda|raw)\b)"
)
_SECRET_VARIABLE = re.compile(r"(?i)(token|secret|passw(or)?d|key)$")
# What follows these is a digest or a commit, which is no secret: PyPI, devpi, git hosts.
_BEFORE_A_DIGEST = re.compile(r"[0-9a-f]{2,3}|\+f|blob|commit|raw|resolve|tree|archive|download")
HIDDEN = "****"


def redact(text: str) -> str:
    """Hide the credentials in every address in `text`: logins, parameters and tokens in paths."""
    text = _LOGIN.sub(HIDDEN, text)
    text = _PARAMETER.sub(rf"\1{HIDDEN}", text)
    if not _FOLDERS.search(text):
        return text
    secrets = _secret_variables()
    return _FOLDERS.sub(lambda address: _without_tokens(address, secrets), text)


def tokens_in_path(text: str) -> list[str]:
    """Return the folders of the addresses in `text` that are tokens."""
    secrets = _secret_variables()
    return [token for address in _FOLDERS.finditer(text) for token in _tokens(address, secrets)]


def _secret_variables() -> list[str]:
    return [os.environ[name] for name in os.environ if _SECRET_VARIABLE.search(name)]


def _without_tokens(address: re.Match[str], secrets: list[str]) -> str:
    tokens = _tokens(address, secrets)
    folders = address[2].split("/")
    return address[1] + "/".join(HIDDEN if folder in tokens else folder for folder in folders)


def _tokens(address: re.Match[str], secrets: list[str]) -> list[str]:
    """Know a token by its place, by the variable that it came from, or else by its looks."""
    known = [place[1] or place[2] for place in _TOKENS_PLACE.finditer(address[0])]
    known += secrets
    folders = address[2].split("/")
    tokens = []
    for before, folder in zip(folders, folders[1:]):
        if (folder and folder in known) or _looks_random(folder, before):
            tokens.append(folder)
    return tokens


def _looks_random(word: str, before: str) -> bool:
    """Tell `k3Xp9QzL2mWv` from `manylinux2014`, `cu121torch2.4` and `StyleGAN2-ADA`."""
    if not re.fullmatch(r"[\w=-]{8,500}", word) or _BEFORE_A_DIGEST.fullmatch(before):
        return False
    if re.fullmatch(r"[0-9a-f-]{16,}|(?i:.*(token|secret)(?![a-z]).*\d.*)", word):
        return True
    for part in re.findall(r"[A-Za-z0-9]{10,}", word):
        pieces = re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        if len(pieces) >= 5 and len(part) < 3 * len(pieces):
            return True
        few_vowels = len(re.findall(r"(?i)[aeiou]", part)) * 4 < len(part)
        if len(part) >= 16 and (few_vowels or re.search(r"\d{5}|\d\D+\d", part)):
            return True
    return False


Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Problem:
    """What happened (`summary`), how we know (`evidence`) and what to do (`fix`).

    The sentences are for people. What a program needs is in the other fields, so that nothing
    reads our own prose again. Credentials are removed here, so that no caller can forget.
    """

    code: Code
    summary: str
    fix: str = ""
    severity: Severity = "error"
    evidence: tuple[str, ...] = ()
    remedy: Remedy | None = None  # the next step, where it is a change to the user's request
    package: str | None = None  # the one that it is about, by its canonical name
    file: str | None = None  # the one that it is about
    command: str | None = None  # the next step, where it is another program's: a line for a shell
    options: tuple[str, ...] = ()  # ours that `fix` names, so that a form can point at its controls
    is_guess: bool = False  # the likeliest cause, which the evidence does not settle

    def __post_init__(self) -> None:
        object.__setattr__(self, "summary", redact(self.summary))
        object.__setattr__(self, "fix", redact(self.fix))
        object.__setattr__(self, "evidence", tuple(map(redact, self.evidence)))
        if self.command:
            object.__setattr__(self, "command", redact(self.command))

    def to_json(self) -> ProblemJson:
        document = ProblemJson(
            code=self.code,
            severity=self.severity,
            summary=self.summary,
            fix=self.fix,
            evidence=list(self.evidence),
            command=self.command,
        )
        document.remedy = self.remedy
        return document


class ProblemJson(Dict[str, Any]):
    """A PROBLEM. Its remedy becomes its "command" once it is known what the user asked for."""

    remedy: Remedy | None = None


def all_clear(findings: Iterable[Problem]) -> bool:
    """Nothing is wrong, and nothing is left open."""
    return all(each.severity == "note" and each.code != "unsettled" for each in findings)


class Failure(Exception):
    """The job cannot be done. Shown as one message, never as a traceback."""

    status = 1

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.summary)
        self.problem = problem


class BadInput(Failure):
    """Wrong usage, or input that cannot be read."""

    status = 2

    def __init__(self, summary: str, fix: str) -> None:
        super().__init__(Problem("bad-input", summary, fix))


class Cancelled(Exception):
    """The user stopped the job. It is no Failure, so nothing tries another way instead."""

    status = 1
    problem = Problem("cancelled", "Cancelled.", severity="warning")
