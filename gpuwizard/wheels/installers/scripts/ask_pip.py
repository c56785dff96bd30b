"""Asks pip what its command line cannot tell. It changes no environment.

    ask_pip.py PIP settings
    ask_pip.py PIP resolve MARKERS ARGUMENTS...
    ask_pip.py PIP download MARKERS ARGUMENTS...

PIP is the folder of a pip to borrow, or empty for the environment's own. MARKERS is JSON: the
markers of another machine to resolve for, or null. Each message is a line of JSON after
the word "gpuwizard", among whatever pip prints.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import importlib.machinery
import importlib.util
import json
import optparse
import os
import runpy
import sys
from pathlib import Path
from typing import Any

REFUSED = 1  # pip's status for an error that it has explained; a crash has another
UNKNOWN = "this version of pip works in a way that gpuwizard does not know"


def say(**message: Any) -> None:
    print("gpuwizard", json.dumps(message), file=sys.__stdout__, flush=True)


def borrow(folder: str) -> None:
    """Import pip from `folder`, without showing it the packages that lie beside it."""
    spec: Any = importlib.machinery.PathFinder.find_spec("pip", [os.path.dirname(folder)])  # noqa: PTH120
    sys.modules["pip"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])


def settings() -> None:
    """Start `pip install`, and stop it once optparse has its options.

    That needs none of pip's own names. `pip config list` does not say which file's value wins.
    """

    def report(parser: optparse.OptionParser, found: Any, arguments: list[str]) -> Any:
        if not parser.has_option("--index-url"):  # pip's main parser comes first
            return found, arguments
        say(
            indexes=[] if found.no_index else [found.index_url, *found.extra_index_urls],
            built_in_index=getattr(parser.get_option("--index-url"), "default", None),
            find_links=found.find_links,
            constraints=found.constraints,
            proxy=found.proxy or None,
            cert=found.cert,
            client_cert=found.client_cert,
            trusted_hosts=found.trusted_hosts,
        )
        os._exit(0)

    setattr(optparse.OptionParser, "check_values", report)  # noqa: B010
    os.environ["_PIP_RUNNING_IN_SUBPROCESS"] = "1"  # or its setting `python` would start another
    sys.argv = ["pip", "install"]
    runpy.run_module("pip", run_name="__main__")


def give_up(why: str) -> None:
    say(cannot=why)
    sys.exit()


def pretend(values: dict[str, str]) -> None:
    """pip evaluates markers for this machine, whatever --platform says (pypa/pip#11664)."""
    markers = importlib.import_module("pip._vendor.packaging.markers")
    here = markers.default_environment()
    vars(markers)["default_environment"] = lambda: {**here, **values}


def download(as_if: dict[str, str], arguments: list[str]) -> None:
    if not importlib.util.find_spec("pip"):  # as in uv's environments; Python brings one along
        import ensurepip

        sys.path += map(str, Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))
    pretend(as_if)
    sys.argv = ["pip", "download", *arguments]
    runpy.run_module("pip", run_name="__main__")


def hasten() -> None:
    """Older pips spend half of their time parsing the same things again; newer ones remember."""
    for place, name in [
        ("metadata.importlib._dists", "Requirement"),
        ("resolution.resolvelib.factory", "get_supported"),
    ]:
        with contextlib.suppress(ImportError, KeyError):
            names = vars(importlib.import_module(f"pip._internal.{place}"))
            names[name] = functools.lru_cache(maxsize=None)(names[name])


def resolve(as_if: dict[str, str] | None, arguments: list[str]) -> int:
    """Run `pip install` up to the end of its resolver, and name the wheels that it chose.

    `--dry-run` would download every wheel: always before pip 25.3, and since then wherever the
    index has no metadata files. So for each wheel that pip considers we ask our parent, which
    answers with a wheel that holds only the metadata. It returns only if pip stopped short of that.
    """
    from pip._internal.commands import create_command
    from pip._internal.models.link import Link
    from pip._internal.operations.prepare import RequirementPreparer

    command = create_command("install")
    make_resolver = command.make_resolver
    prepare = RequirementPreparer.prepare_linked_requirement

    vars(builtins)["input"] = lambda prompt="": ""  # --no-input would switch the keyring off too
    hasten()
    if as_if:
        pretend(as_if)
    if command.parser.has_option("--dry-run"):  # should a later pip pass our hooks by
        arguments = [*arguments, "--dry-run"]

    def prepare_from_metadata(preparer: Any, requirement: Any, *more: Any, **named: Any) -> Any:
        link = requirement.link
        is_direct = bool(requirement.req and requirement.req.url)
        say(want=link.url, is_wheel=link.is_wheel, name=requirement.name, is_direct=is_direct)
        requirement.link = Link(sys.stdin.readline().strip() or sys.exit())
        try:
            return prepare(preparer, requirement, *more, **named)
        finally:
            requirement.link = link

    def resolve_and_stop(**named: Any) -> Any:
        named["wheel_cache"] = None  # our parent must see which packages come as source
        options, resolver = named["options"], make_resolver(**named)
        target = options.target_dir and not as_if
        if options.use_user_site or target or options.prefix_path or options.root_path:
            give_up("pip is set to install outside the environment")
        if options.require_hashes or "resolvelib" not in type(resolver).__module__:
            give_up("this pip is too old, or is set to require hashes")
        original = resolver.resolve

        def report(*given: Any, **more: Any) -> None:
            say(chosen=[found.link.url for found in original(*given, **more).requirements.values()])
            sys.exit()

        resolver.resolve = report
        return resolver

    RequirementPreparer.prepare_linked_requirement = prepare_from_metadata
    command.make_resolver = resolve_and_stop
    return int(command.main(arguments))


if __name__ == "__main__":
    gc.disable()  # a short run that frees little
    pip_folder, question, *rest = sys.argv[1:]
    if pip_folder:
        borrow(pip_folder)
    if question == "settings":
        settings()
    elif question == "download":
        download(json.loads(rest[0]), rest[1:])
    else:
        importlib.import_module("pip")  # if there is none, the plain command is no cure
        try:
            if resolve(json.loads(rest[0]), rest[1:]) != REFUSED:
                say(cannot=UNKNOWN)
        except SystemExit as end:
            if end.code is None:  # our own: pip has tidied up, and Python's exit is slow
                os._exit(0)
        except Exception:
            say(cannot=UNKNOWN)
