"""What Windows does differently: its limit on paths, its loaded libraries, and its two shells."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
from pathlib import Path
from typing import Collection, Iterable, Mapping, Sequence

LONGEST_PATH = 259  # unless an administrator has switched long paths on
ALLOW_LONG_PATHS = (
    r"As administrator, run `reg add HKLM\SYSTEM\CurrentControlSet\Control\FileSystem "
    "/v LongPathsEnabled /t REG_DWORD /d 1 /f`, then restart Windows"
)
LONG_PATHS_FIX = (
    rf"{ALLOW_LONG_PATHS}. Or use an environment with a short path, such as --new-env C:\torch-env."
)
_PLAIN = re.compile(r"(?!@)[\w@%+=:./\\*!~\[\]-]+")  # in PowerShell and cmd alike
_LIVE_IN_DOUBLE_QUOTES = re.compile('[$`"\u201c-\u201e]')  # in PowerShell
_SINGLE_QUOTES = re.compile("['\u2018-\u201b]")  # it takes the typeset ones too


def is_too_long(path: Path) -> bool:
    return len(str(path)) > LONGEST_PATH and _is_limited()


def _is_limited() -> bool:
    if sys.platform == "win32":  # the function came with long paths themselves
        enabled = getattr(ctypes.windll.ntdll, "RtlAreLongPathsEnabled", None)
        return not (enabled and enabled() & 0xFF)
    return False


def in_use(files: Iterable[Path]) -> list[Path]:
    """The writable files that cannot be opened for writing, as a loaded DLL cannot."""
    busy = []
    for file in files:
        try:
            file.open("r+b").close()
        except OSError:
            busy += [file] if os.access(file, os.W_OK) else []
    return busy


def holders(files: Collection[Path]) -> list[str]:
    """The processes that have loaded any of `files`, as far as we may look."""
    try:
        import psutil  # type: ignore[import-untyped, unused-ignore]
    except ImportError:  # it comes with ipykernel 6.9.2 and later
        return []
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError, AttributeError):  # macOS has no such maps
            if any(Path(mapped.path) in files for mapped in process.memory_maps()):
                ours = process.pid == os.getpid()
                found.append("this kernel" if ours else f"{process.name()} (process {process.pid})")
    return found


def command_line(words: Sequence[str], variables: Mapping[str, str], for_cmd: bool) -> str:
    """One line for both shells where there is one; if not, `for_cmd` decides.

    They differ on a program in quotes, and on quotes within quotes.
    """
    in_cmd = " ".join(map(_cmd_word, words))
    if variables and for_cmd and '"' in in_cmd:
        settings = "".join(f'set "{name}={value}" ^&^& ' for name, value in variables.items())
        return f"cmd /c {settings}{in_cmd}"
    if variables:  # PowerShell's own way would keep them for the rest of the session
        settings = "".join(f"set {name}={value}&& " for name, value in variables.items())
        return f"cmd /c {_powershell_word(settings + in_cmd)}"
    if for_cmd:
        return in_cmd
    call = "& " if words and not _PLAIN.fullmatch(words[0]) else ""
    return call + " ".join(map(_powershell_word, words))


def was_started_from_cmd() -> bool:
    """cmd sets PROMPT. So does a batch file run from PowerShell, which adds the user's modules."""
    modules, home = os.environ.get("PSMODULEPATH", ""), os.environ.get("USERPROFILE")
    return "PROMPT" in os.environ and not (home and home.lower() in modules.lower())


def _cmd_word(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    doubled = re.sub(r'(\\+)(?="|$)', r"\1\1", word)  # a backslash would escape the quote after it
    return '"' + doubled.replace('"', '""') + '"'


def _powershell_word(word: str) -> str:
    if _LIVE_IN_DOUBLE_QUOTES.search(word):
        return "'" + _SINGLE_QUOTES.sub(r"\g<0>\g<0>", word) + "'"
    return word if _PLAIN.fullmatch(word) else f'"{word}"'
