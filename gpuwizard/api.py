"""gpuwizard for Python code. It imports on use, so that `import gpuwizard` stays quick."""

from __future__ import annotations

import os
import sys
from typing import Any, Iterator


class Error(Exception):
    """What `ensure` raises. `problem` is the JSON of the cause, and `result` what was done."""

    def __init__(self, text: str, problem: dict[str, Any], result: dict[str, Any] | None) -> None:
        super().__init__(text)
        self.problem, self.result = problem, result

    def __reduce__(self) -> tuple[Any, ...]:  # so that it can leave a worker process
        return Error, (str(self), self.problem, self.result)


def ensure(**options: Any) -> dict[str, Any]:
    """`gpuwizard install --yes` for Python code. Call it before importing torch.

    The keywords are the options with underscores: `ensure(torch=">=2.4", with_="torchvision")`.
    It returns the document of `install --json`. It raises `Error` where the command would fail,
    and where it has replaced a package that is already imported, for it never restarts Python.
    """
    from gpuwizard.install import carry_out
    from gpuwizard.install.faults import as_problem
    from gpuwizard.model.problem import Cancelled, Failure, Problem
    from gpuwizard.probe.python.kernel import is_this_environment, loaded_packages
    from gpuwizard.terminal.arguments import parse
    from gpuwizard.terminal.face import Invocation, problem_text

    run, result = Invocation(parse("install", [])), None
    try:
        run = Invocation(parse("install", list(_words(options))))
        chooser = run.chooser(repair=not run.arguments.dry_run)
        is_ours = is_this_environment(chooser.target.environment.prefix)
        modules = set(sys.modules) if is_ours else set()
        outcome = carry_out.ensure(chooser, run.job, run.arguments.dry_run)
        result = dict(run.face.with_commands(outcome.to_json()))
        if outcome.smoke and not outcome.smoke.ok:
            causes = (finding for finding in outcome.smoke.findings if finding.severity == "error")
            otherwise = Problem("smoke-failed", outcome.smoke.summary, "Run `gpuwizard doctor`.")
            raise Failure(next(causes, otherwise))
        if stale := ", ".join(loaded_packages(outcome.changed_packages, modules)):
            summary = f"{outcome.summary} This process still has the earlier {stale} loaded."
            fix = "Restart it, and call ensure() before you import torch."
            raise Failure(Problem("stale-kernel", summary, fix))
        return result
    except Cancelled:  # Ctrl-C, held back until it was safe to stop
        raise KeyboardInterrupt from None
    except Exception as error:
        problem = as_problem(error, run.request)
    text = problem_text(problem, run.face)[len("✗ ") :]
    raise Error(text, run.face.with_commands(problem.to_json()), result)


def _words(options: dict[str, Any]) -> Iterator[str]:
    """`with_=["a", "b"], no_verify=True` is `--with=a --with=b --no-verify`."""
    from gpuwizard.model.problem import BadInput

    for keyword, given in options.items():
        flag = "--" + keyword.rstrip("_").replace("_", "-")
        for value in given if isinstance(given, (list, tuple, set)) else [given]:
            if flag == "--help" or isinstance(value, float):  # 2.10 would be read as 2.1
                fix = 'Give versions as text, as in torch="2.10". The options are in the reference.'
                raise BadInput(f"ensure() cannot take {keyword}={value!r}.", fix)
            if value is True:
                yield flag
            elif value is not None and value is not False:
                yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
