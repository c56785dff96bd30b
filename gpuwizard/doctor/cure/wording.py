"""What a cure says: the cause, the change, what was tried, and what was not."""

from __future__ import annotations

from typing import Collection, Iterable, Mapping, Sequence

from gpuwizard.doctor.cure.releases import Change
from gpuwizard.doctor.cure.search import Mend, Success, Trial
from gpuwizard.doctor.cure.suspects import Fault, Owners, first_line, is_only_imports
from gpuwizard.doctor.cure.trials import Effects
from gpuwizard.judge.naming import is_nvidia_package
from gpuwizard.model.environment import Raised
from gpuwizard.model.plan import PackageChange
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import Limit
from gpuwizard.model.versions import Version

MOST_NAMED = 4
MOST_LINES = 15


def repeating(code: str) -> Problem:
    summary = "This code is run many times, with other releases, in an empty folder:"
    return Problem("trials", summary, severity="note", evidence=_cut(code.splitlines()))


def cause(fault: Fault, owners: Owners, mends: Sequence[Mend] = ()) -> Problem:
    """Say who needs what from whom, as far as the trials have shown it."""

    def release(name: str) -> str:
        return f"{name} {owners.distributions[name].version}"

    lack, provider = fault.lack, fault.provider
    first = mends[0] if mends else None
    users = [name for name in fault.callers if name != provider]
    user = release(users[0]) if users else "Your code"
    if first and first.package in owners.distributions and owners.record(first.package).damaged:
        damaged = _some(owners.record(first.package).damaged)
        summary = f"Files of {release(first.package)} are gone or were overwritten: {damaged}."
    elif not (lack and provider):
        who = release(fault.callers[-1]) if fault.callers else "The code"
        summary = f"{who} fails: {first_line(fault.raised)}"
    elif provider not in owners.distributions:
        summary = f"{user} imports {lack.module}, but {provider} is not installed."
    else:
        verb = "uses" if lack.kind in ("AttributeError", "TypeError") else "imports"
        ending = f"{release(provider)} does not have"
        if first and first.package == provider and first.edge:
            edge = first.edge.series if first.edge.numbers[2:] == (0,) else first.edge
            is_gone = first.edge <= Version(owners.distributions[provider].version)
            ending = f"{provider} removed in {edge}"
            if not is_gone:
                ending = f"{release(provider)} does not have yet. It is there in {edge}"
        summary = f"{user} {verb} {_lacking(lack)}, which {ending}."
    later = [f"After that: {first_line(mend.fault.raised)}" for mend in mends[1:]]
    return Problem("package-versions", summary, evidence=tuple(later), package=provider)


def mended(packages: Sequence[PackageChange], success: Success | None, code: str) -> str:
    """Say what the cure is, and how we know."""
    changes = _changes(packages, success.trial.change.asked if success else ())
    others = f", with {_some(changes[1:])}," if changes[1:] else ""
    subject = changes[0].replace("putting", "Putting").replace("taking", "Taking")
    if not success or not success.trial.ran:
        return f"{subject}{others} should mend it. That is judged from its files, not tried."
    proof = "the import works" if is_only_imports(code) else "the code runs"
    if not code:
        proof = "it imports"
    elif "ctypes.CDLL" in code:
        proof = "the library loads"
    effects = success.effects
    dependents = [each for each in effects.dependents if f"import {each}" not in code]
    if dependents:
        proof += f", and {_some(dependents)} still {'import' if dependents[1:] else 'imports'}"
    summary = f"{subject}{others} mends it. Tried: {proof}."
    if effects.untried:
        summary += f" {effects.untried} more packages use it, and were not tried."
    return summary


def first_lines(code: str, asked: str) -> list[Problem]:
    """Say what the trials had to put before the code, so that it finds a library."""
    lines = code.partition(asked)[0].splitlines() if asked else []
    summary = "The library is found only after this line, so put it first in your code:"
    return [Problem("import-order", summary, "", "warning", tuple(lines))] if lines else []


def left_unmet(change: Change) -> Problem:
    summary = f"These requirements cannot all be met, and stay: {_some([*change.asked.values()])}."
    return Problem("no-cure", summary, "Give their packages environments of their own.", "warning")


def breaks(effects: Effects) -> list[Problem]:
    fix = "No cure was found that spares it. A separate environment for each would."
    return [
        Problem("breaks-package", f"This breaks {name}: {why}.", fix, "warning", package=name)
        for name, why in effects.broken.items()
    ]


def moved_pins(packages: Sequence[PackageChange], pins: Mapping[str, Limit]) -> list[Problem]:
    notes = []
    for each in packages:
        pin = pins.get(each.name)
        if pin and each.version and not pin.spec.contains(each.version, prereleases=True):
            summary = f"{pin.origin} asks for {each.name}{pin.spec}, and this takes {each.version}."
            fix = "No cure was found within that. Change the line, or the next install undoes this."
            notes.append(Problem("pin-dropped", summary, fix, "warning", package=each.name))
    return notes


def tried(trial: Trial) -> str:
    return f"Tried {trial.change}: {first_line(trial.raised) if trial.raised else 'it works'}"


def no_cure(trials: Iterable[Trial], refusals: Mapping[str, str], stopped_early: bool) -> Problem:
    lines = [tried(trial) for trial in trials]
    lines += [f"Not tried: {what} ({why})." for what, why in refusals.items()]
    summary = "No cure was found, and nothing was changed."
    if stopped_early:
        summary = "No cure was found within the limit on trials and time. Nothing was changed."
    if not lines:
        lines = ["The failure points at no package of which another release could be tried."]
    fix = (
        "The fault may be in the code or in this machine. `gpuwizard doctor --report` helps to ask."
    )
    return Problem("no-cure", summary, fix, evidence=_cut(lines))


def left_failing(trial: Trial) -> Problem:
    assert trial.raised
    summary = f"No cure was found for `{trial.code.splitlines()[0][:100]}`."
    fix = "The project's files without this import are not affected."
    return Problem("no-cure", summary, fix, evidence=(first_line(trial.raised),))


def typing_mistake(lack: Raised, provider: str, failed: Problem) -> Problem:
    summary = (
        f"None of the releases of {provider} that were read or tried has {_lacking(lack)}, "
        "so it is probably a typing mistake. Nothing was changed."
    )
    fix = f"Check its spelling in the documentation of {provider}."
    return Problem("program-error", summary, fix, evidence=failed.evidence)


def mistyped_code(raised: Raised) -> Problem:
    summary = "The mistake is in the code itself, so no package has to change."
    return Problem("program-error", summary, "Correct it.", evidence=(first_line(raised),))


def passed_over(name: str, versions: Sequence[Version]) -> Problem:
    newest_first = [str(version) for version in reversed(versions)]
    summary = f"Not tried, for lack of a wheel for this Python: {name} {_some(newest_first)}."
    return Problem("not-checked", summary, severity="note", package=name)


def undeclared(modules: Sequence[str]) -> Problem:
    names = ", ".join(modules)
    summary = f"No installed package or file of the project says which package has {names}."
    fix = "Find it in the program's instructions: a package of the same name may be anybody's."
    return Problem("no-cure", summary, fix)


def not_reproduced(fresh: Raised | None) -> Problem:
    if fresh is None:
        summary = "The code runs in a new Python in an empty folder, so no package has to change."
        fix = (
            "In a notebook, restart the kernel. If it still fails, look for a file of yours that "
            "has a package's name, or at what ran before it."
        )
        return Problem("restart-needed", summary, fix, "warning")
    summary = (
        "Nothing can be tried: in an empty folder, without your tokens, the code fails otherwise."
    )
    fix = "Give --try just the lines that fail, such as the imports, with whole paths for files."
    return Problem("no-cure", summary, fix, evidence=(first_line(fresh),))


def taken_back(raised: Raised) -> Problem:
    summary = "The cure did not work in the real environment, so the install was taken back."
    fix = "`gpuwizard doctor --report` gives a text to ask for help with."
    return Problem("no-cure", summary, fix, evidence=(first_line(raised),))


def installed(packages: Sequence[PackageChange], code: str) -> str:
    done = f"Done: {_some(_changes(packages))}."
    if not code:
        return done
    return f"{done} {'The import works' if is_only_imports(code) else 'The code runs'} now."


def repairs(change: Change) -> str:
    parts = [f"put the files of {name} back" for name in change.reinstall]
    parts += [f"remove {name}" for name in change.remove]
    return ", ".join([*parts, *(f"install {line}" for line in change.asked.values())])


def _changes(packages: Sequence[PackageChange], chosen: Collection[str] = ()) -> list[str]:
    """Name torch first, then what the search chose, and NVIDIA's libraries last."""

    def rank(package: PackageChange) -> tuple[bool, ...]:
        name = package.name
        return name != "torch", name not in chosen, not package.version, is_nvidia_package(name)

    return [_change(each) for each in sorted(packages, key=rank)]


def _change(package: PackageChange) -> str:
    if not package.version:
        return f"taking {package.name} away"
    if package.version == package.was:
        return f"putting {package.name} {package.version} back"
    return f"{package.name} {package.version}"


def _lacking(lack: Raised) -> str:
    if not lack.name:
        return str(lack.module)
    if lack.kind == "TypeError":
        return f"{(lack.holder or '').replace('.__init__', '')}({lack.name}=…)"
    return f"{lack.holder}.{lack.name}" if lack.holder else lack.name


def _some(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED + 1:
        names = [*names[:MOST_NAMED], f"{len(names) - MOST_NAMED} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _cut(lines: Sequence[str]) -> tuple[str, ...]:
    if len(lines) <= MOST_LINES + 1:
        return tuple(lines)
    return (*lines[:MOST_LINES], f"… and {len(lines) - MOST_LINES} more lines.")
