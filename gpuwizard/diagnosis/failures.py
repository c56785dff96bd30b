"""What an exception shows by its structure: what is missing, who wanted it, and where it rose.

No message is looked up here, so this serves packages that the doctor has never heard of.
"""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from functools import cached_property

from packaging.utils import canonicalize_name

from gpuwizard.diagnosis.case import Case
from gpuwizard.diagnosis.causes import Clue, added_in, names
from gpuwizard.diagnosis.clues import Found, fact, flags
from gpuwizard.diagnosis.transcript import Part
from gpuwizard.judge import facts
from gpuwizard.judge.known_packages import module_of
from gpuwizard.model.build import COMPANIONS
from gpuwizard.model.environment import Raised, Unmet

_PASSES_ON = re.compile(
    r"ChildFailedError|ProcessExited|CalledProcessError|Engine\w* \w* ?\w* ?failed"
)
_OF_THE_LOADER = re.compile(r"\.(so|dll|dylib)\b|undefined ?symbol|DLL load|WinError 1\d\d")
_PYTHONS_WORDS = re.compile(r"cannot import name|No module named|has no attribute")
_TORCHS_OWN = re.compile(r"torch|c10|cudnn|cuda|iJIT|zlibwapi|fbgemm|libomp140|MKL_THREADING")
_ONLY_TORCH_LOADS = r"lib(cupti|cusparse|cufile|cublas|nv(Jit|shm|rtc)|nccl)"
_EVERYDAY = ("Runtime", "Value", "Index", "Type", "Assertion", "Key", "NotImplemented", "Attribute")
_ABOUT_TENSORS = re.compile(
    r"(?i)\btensors?\b|\bdtype|scalar type|\bchannels?\b|torch\.(Size|(cuda\.)?\w+Tensor)"
    r"|dimension out of range|Target \d+ is out of bounds|index out of range in self"
    r"|empty parameter list|(padded input|Output) size|not implemented for '"
    r"|object has no attribute '(cuda|cpu|detach|dim|backward|unsqueeze|permute)'"
)
_ONLY_TORCH_SAYS = (
    r"RuntimeError.*(?i:tensor|scalar)|'cuda'|Dimension out of|Target \d|in self|'Tensor'"
)
_ABOUT_THE_INSTALL = re.compile(
    r"(?i)(cuda|hip|xpu) (\w+ )?error|cu(dnn|blas|fft|solver|sparse)|nccl|nv(ml|rtc)|miopen|driver"
    r"|kernel image|triton|compil|version|install|librar|symbol|\.(so|dll)\b|internal assert"
    r"|backend|available|support|operator|memory|numpy"
)
_OTHER_INTERFACE = re.compile(
    r"TypeError: .*(unexpected keyword argument|required positional argument|positional arguments? "
    r"but)|AttributeError: .*'(?!NoneType|list|tuple|str|int|float"
    r"|dict)[\w.]+' (object )?has no attr"
)
_OFTEN_RENAMED = r"TrainingArguments|Trainer\.|SFTConfig|Accelerator|LoraConfig|Cache'|Tokenizer"
_RUNS_A_MODEL = re.compile(r"torch[/\\]+(nn|autograd|optim|utils.+data|_?tensor)\b")
_LAUNCHER = re.compile(r"launch|[/\\]run\.py|__main__")
_MOST_UNMET = 5


class LastError:
    """The error that stopped the program, or an empty one if the text has none."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.number = _last_failure(case)
        self.part = Part("error", [""]) if self.number is None else case.parts[self.number]
        last = self.part.raised or Raised("", " ".join(self.part.lines))
        # A wrapper such as "Failed to import …" hides the exception that says what is missing.
        root = next((each for each in last.chain[::-1] if _is_about_a_name(each)), None)
        wraps = last.kind in ("RuntimeError", "ImportError", "ModuleNotFoundError", "")
        self.raised = root if root and (wraps or root is last) else last
        self.packages = self.raised.packages or last.packages
        self.innermost = self.packages[-1] if self.packages else None
        self.owner = (self.raised.module or "").partition(".")[0] or None

    @cached_property
    def caller(self) -> str | None:
        """The innermost package other than torch, and than the one that lacks a name."""
        others = (name for name in self.packages[::-1] if name not in ("torch", self.owner))
        return next(others, None)

    @cached_property
    def failing_import(self) -> str | None:
        return failing_import(self.part.raised or self.raised)

    def clues(self) -> dict[str, Clue]:
        of_imports = (self._place, self._missing_name, self._extension, self._loading)
        areas = (*of_imports, self._interface, self._program, self._measured)
        return {name: clue for area in areas for name, clue in area()}

    def _said(self, **values: object) -> Clue:
        """Return a clue that quotes this error."""
        headline = self.raised.headline.lstrip(": ").partition("\n")[0][:240]
        parts = frozenset() if self.number is None else frozenset({self.number})
        return replace(fact(headline, **values), parts=parts)

    def _place(self) -> Found:
        case, frames = self.case, self.raised.frames
        installed = [frame for frame in frames if frame.package]
        on_import = bool(installed) and installed[-1].function == "<module>"
        is_a_launcher = on_import and _LAUNCHER.search(installed[-1].file)
        if on_import and not is_a_launcher:
            name = "failed-in-torch" if self.innermost == "torch" else "package-import-failed"
            yield name, self._said(owner=self.innermost)
        own_cuda = self.innermost in names("frameworks")
        yield from flags(
            {
                "in-torch": self._is_torchs(),
                "own-cuda": own_cuda,
                "by-package": self.caller or (self.innermost and self.innermost != self.owner),
                "failed-import": self.failing_import,
                "numpy-changed": case.finder.has(r"numpy\.\w+ size changed"),
            }
        )

    def _is_torchs(self) -> bool:
        """For a failure that any package can have, return whether it is torch's."""
        if self.innermost:
            return self.innermost in ("torch", "nvidia", "triton", *names("extensions"))
        if re.search(r"while importing (?!_C\b)", self.part.headline):
            return False
        is_named = self.case.finder.has(f"{_TORCHS_OWN.pattern}|{_ONLY_TORCH_LOADS}")
        return is_named or bool(self.case.build)

    def _missing_name(self) -> Found:
        raised, owner = self.raised, self.owner
        if not owner or not _is_about_a_name(raised):
            return
        said = self._said(owner=owner, distribution=canonicalize_name(owner))
        is_attribute = raised.kind == "AttributeError"
        yield from flags(
            {"known-module": owner in names("on-the-index"), "plain-attribute": is_attribute}
        )
        if raised.module == owner and not raised.name:
            if owner != "torch":
                yield "missing-module", said
        elif owner in ("torch", *COMPANIONS) and self.innermost != owner:
            yield "lacks-in-torch", said
            release = added_in(raised.name or (raised.module or "").rpartition(".")[2])
            if release and owner == "torch":
                yield "added-later", self._said(release=release)
        elif name := self._whose_name_is_missing():
            yield name, said

    def _whose_name_is_missing(self) -> str | None:
        """Tell a file of the user's own from a package that is mixed, or of another release."""
        found = re.search(r"' \(((?:/|\w:\\)[^)]*\.py)\)", self.raised.message)
        file = found[1] if found else ""
        if file and not re.search(r"-packages|(?i:lib)[/\\]", file):
            return "hidden-by-own-file" if self.innermost else None
        if self.innermost == self.owner:
            return "mixed-package"
        is_a_package = self.innermost or _is_well_known(self.owner) or "-packages" in file
        return "lacks-in-package" if is_a_package or self.case.occasion.origin == "tried" else None

    def _extension(self) -> Found:
        """Yield which of the packages that are compiled for one torch the failure is about."""
        case, extension = self.case, self._extension_named()
        for name, error in case.evidence.companion_errors.items():
            if name in COMPANIONS:
                extension = extension or name
                yield "companion-fails", fact(error.strip().rpartition("\n")[2])
        named = fact(extension=extension or self.caller or "A package")
        yield "extension", named
        yield from flags(
            {"by-extension": extension, "by-companion": extension in (*COMPANIONS, "xformers")}
        )
        version = case.installed.version(extension or "")
        paired = facts.paired_versions(extension or "", case.build.torch if case.build else None)
        judged = (each for each in case.installed.gpu_packages or () if each.name == extension)
        if version and version.release in paired and not any(each.concern for each in judged):
            yield "companion-is-paired", Clue()

    def _loading(self) -> Found:
        """Yield the signs that an extension's compiled part did not load."""
        case = self.case
        failing = (name for name in case.evidence.companion_errors if name in COMPANIONS)
        extension = self._extension_named() or next(failing, None)
        is_a_dlls = re.search(r"WinError 12[67]|DLL load failed", " ".join(self.part.lines))
        if extension and is_a_dlls and self.innermost != "torch":
            yield "extension-failed", self._said()
        library = case.signals.get("missing-library", Clue())
        wanted = re.match(r"lib(?:cudart|nvrtc)\.so\.(\d{1,2})", library.values.get("library", ""))
        if wanted and (int(wanted[1]) != case.cuda.major if case.cuda else extension):
            yield "for-another-cuda", library

    def _extension_named(self) -> str | None:
        extensions = names("extensions")
        if self.raised.module and _is_about_a_name(self.raised):
            wanted = self.caller if self.raised.name or "." in self.raised.module else self.owner
            return wanted if wanted in extensions else None
        pattern = re.compile("|".join(extensions).replace("_", "[_-]"), re.IGNORECASE)
        messages = [
            part for part in self.case.telling.values() if part.kind in ("error", "warning")
        ]
        others = (line for part in messages[::-1] for line in part.lines if not self.innermost)
        for line in [self.part.headline, *self.part.lines[::-1], *others]:
            if found := pattern.search(line):
                return found[0].lower().replace("-", "_")
        return None

    def _interface(self) -> Found:
        """Yield the sign that a call was written for another release of what it calls."""
        headline, origin = self.raised.headline.partition("\n")[0], self.case.occasion.origin
        is_between_packages = len(set(self.packages) - {"torch"}) > 1
        is_typed = origin == "kernel" and not is_between_packages
        if is_typed or not _OTHER_INTERFACE.search(headline):
            return
        is_suspect = _is_well_known(self.innermost) or re.search(_OFTEN_RENAMED, headline)
        if is_suspect or is_between_packages or (origin == "tried" and self.raised.owner):
            yield "other-interface", self._said(owner=self.owner or self.innermost or "a package")

    def _program(self) -> Found:
        """Yield the signs that torch ran, and that the program's own values or calls failed."""
        raised, headline = self.raised, self.raised.headline.partition("\n")[0]
        if raised.kind[: -len("Error")] not in (*_EVERYDAY, "FileNotFound"):
            return
        files = [frame.file for frame in raised.frames if frame.package]
        # Every model's own code runs beneath module.py, so that frame alone proves nothing.
        in_an_operation = files and _RUNS_A_MODEL.search(files[-1]) and "module.py" not in files[-1]
        is_torchs = self.case.finder.has("torch") or re.search(_ONLY_TORCH_SAYS, headline)
        in_a_dataset = self.case.finder.has(r"in DataLoader worker process|data[/\\]+_utils")
        if _ABOUT_THE_INSTALL.search(headline) or _is_about_a_name(raised):
            return
        if (in_an_operation and not in_a_dataset) or (
            _ABOUT_TENSORS.search(headline) and is_torchs
        ):
            yield "refused-by-torch", self._said()
        elif in_a_dataset or any(_RUNS_A_MODEL.search(file) for file in files):
            yield "beneath-torch", self._said()
            yield from flags({"in-a-dataset": in_a_dataset})

    def _measured(self) -> Found:
        """Yield what the look at this machine says of the failure."""
        evidence, occasion = self.case.evidence, self.case.occasion
        involved = {canonicalize_name(name) for name in (*self.packages, self.owner or "")}
        is_about_loading = _is_about_a_name(self.raised) or self.failing_import
        words = {*self.packages, *re.findall(r"\w+", self.raised.message)}
        if evidence.stale and (occasion.passes_afresh or evidence.stale.keys() & words):
            said = self._said(stale=", ".join(evidence.stale))
            yield "stale-failure", replace(said, evidence=tuple(evidence.stale.values()))
        if evidence.installed_late:
            yield "installed-late", self._said(stale=", ".join(evidence.installed_late))
        if occasion.passes_afresh:
            yield "passes-afresh", self._said()

        def is_involved(name: str) -> bool:
            return bool({name, canonicalize_name(module_of(name))} & involved)

        def is_the_cause(each: Unmet) -> bool:
            name = each.needs.name
            is_quoted = re.search(rf"(?i)(?<![\w-]){re.escape(name)}\b", self.part.headline)
            is_loaded = is_involved(name) and bool(is_about_loading or each.found)
            return is_loaded or (bool(is_quoted) and is_involved(each.dependent.name))

        unmet = sorted(evidence.requirements or (), key=lambda each: each.dependent.name != "torch")
        cause = next(filter(is_the_cause, unmet), None) if self.number is not None else None
        if cause:
            said = self._said()
            yield (
                "unmet-in-failure",
                replace(_unmet(cause), evidence=said.evidence, parts=said.parts),
            )
        elif unmet:
            others, more = map(str, unmet[1:_MOST_UNMET]), len(unmet) - _MOST_UNMET
            rest = (f"`pip check` lists {more} more.",) if more > 0 else ()
            yield "unmet", replace(_unmet(unmet[0]), evidence=(*others, *rest))
        yield from flags({"unmet-is-missing": unmet and not (cause or unmet[0]).found})


def failing_import(raised: Raised) -> str | None:
    """Return a statement that fails in this way, if the failure came during an import."""
    for frame in raised.frames:
        path = re.search(r"-packages[/\\]+([\w/\\]+?)([/\\]+__init__)?\.py", frame.file)
        if path and frame.function == "<module>" and not _LAUNCHER.search(frame.file):
            return "import " + re.sub(r"[/\\]+", ".", path[1])
    if raised.module and raised.kind in ("ImportError", "ModuleNotFoundError"):
        return (
            f"from {raised.module} import {raised.name}"
            if raised.name
            else f"import {raised.module}"
        )
    return None


def _unmet(unmet: Unmet) -> Clue:
    return fact(
        subject=unmet.dependent.name,
        dependent=unmet.dependent.name,
        requirement=unmet.requirement,
        quoted_requirement=shlex.quote(unmet.requirement).replace("'", '"'),
        found=unmet.instead,
    )


def _is_well_known(package: str | None) -> bool:
    return package in names("on-the-index") or package in names("extensions")


def _is_about_a_name(raised: Raised) -> bool:
    """Return whether a module, or a name in one, is missing."""
    return bool(
        re.search(r"cannot import name|No module named|module \S+ .*has no attr", raised.message)
    )


def _last_failure(case: Case) -> int | None:
    """Return the last error that is one in its own right, in its fullest copy."""
    failures = []
    for number, part in case.telling.items():
        text = " ".join(part.lines)
        is_own = part.raised or _OF_THE_LOADER.search(text) or _PYTHONS_WORDS.search(text)
        if is_own and part.kind != "command" and not _PASSES_ON.search(part.headline):
            failures.append(number)
    failures = [number for number in failures if number in case.errors] or failures
    if not failures:
        return None
    wording = case.parts[failures[-1]].headline[:60]
    copies = (number for number in failures[::-1] if case.parts[number].headline[:60] == wording)
    return max(copies, key=lambda number: len(case.parts[number].lines))
