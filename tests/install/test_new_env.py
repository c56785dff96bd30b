# ruff: noqa: F811 (the imported fixtures are named again as arguments)
import json
import os
import sys
import threading
import zipfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import packaging
import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from gpuwizard.backend import pip_guard
from gpuwizard.install.new_env import create
from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput, Cancelled, Failure, Problem
from gpuwizard.model.versions import Version
from gpuwizard.probe.python.environment import (
    available_python,
    find_python,
    made_earlier,
    probe_environment,
)
from gpuwizard.wheels.local_wheels import own_wheel
from tests.conftest import OUTSIDE, Venv
from tests.standins.channel import PYTHON
from tests.standins.conda import CondaEnv, channel, conda_env, from_conda_forge, tool  # noqa: F401


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    return tmp_path / "jupyter" / "kernels"


@pytest.fixture
def like(venv, index, kernels):
    """The environment that we start from. The index has empty stand-ins for what we need."""
    for needed in map(Requirement, metadata.requires("gpuwizard")):
        index.add(needed.name, "99")
    return replace(probe_environment(str(venv.python)), tools={"uv": Path(find_uv_bin())})


def make(path, like, installer="uv", python=None, job=None):
    with create(path, python, like, installer, job or Job()) as environment:
        return environment


def stamps(*folders):
    return {file: file.lstat().st_mtime_ns for folder in folders for file in folder.rglob("*")}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_it_gets_gpuwizard_and_a_kernel_and_is_reused_unchanged(like, kernels, tmp_path, installer):
    events, path = [], tmp_path / "My env"
    environment = make(path, like, installer, job=Job(events.append))
    assert environment.installer == installer
    assert made_earlier(path).distributions.keys() >= {"gpuwizard", "ipykernel"}
    spec = json.loads((kernels / "my-env/kernel.json").read_text())
    assert spec["argv"][0] == str(path / "bin/python")
    assert spec["display_name"] in next(e for e in events if isinstance(e, Problem)).fix

    before = stamps(path, kernels)
    make(path, like, installer)
    assert stamps(path, kernels) == before


@pytest.mark.slow
def test_a_conda_environment_keeps_the_channels_of_the_old_one(like, conda_env, tmp_path):
    (Path.home() / ".condarc").rename(conda_env.prefix / ".condarc")
    assert make(tmp_path / "new", conda_env.environment, None).kind == "conda"
    made = CondaEnv(tmp_path / "new", conda_env.tool)
    made.has("pytorch=2.8.0=cpu*")
    assert made.run("-c", "import gpuwizard; print(gpuwizard.__file__)").startswith(str(made.site))


def test_pips_settings_go_along_and_its_guard_does_not(like, tmp_path):
    (like.prefix / "pip.conf").write_text(mine := "[global]\ntimeout = 99\n")
    pip_guard.write(like, "torch==1.0\n")
    assert (make(tmp_path / "new", like).prefix / "pip.conf").read_text() == mine


def test_anothers_kernel_of_the_same_name_is_kept(like, kernels, tmp_path):
    (kernels / "course").mkdir(parents=True)
    (kernels / "course/kernel.json").write_text(theirs := '{"argv": ["python"]}')
    make(tmp_path / "course", like)
    assert (kernels / "course/kernel.json").read_text() == theirs
    assert (kernels / "course-2/kernel.json").exists()


def test_a_path_with_other_files_is_refused(like, tmp_path):
    (tmp_path / "thesis").mkdir()
    (file := tmp_path / "thesis/.draft").write_text("mine")
    for path in (file.parent, file, file / "below", like.prefix):
        with pytest.raises(BadInput):
            make(path, like)
    assert file.read_text() == "mine"


def test_failure_or_cancel_leaves_nothing_half_made(like, kernels, tmp_path, index):
    with pytest.raises(KeyboardInterrupt), create(tmp_path / "a/b", None, like, "uv", Job()):
        raise KeyboardInterrupt
    (empty := tmp_path / "empty").mkdir()
    cancel = threading.Event()
    with pytest.raises(Cancelled), create(empty, None, like, "uv", Job(cancel=cancel)):
        cancel.set()
    next(index.folder.glob("pypi/ipykernel*")).unlink()
    with pytest.raises(Failure):
        make(tmp_path / "a", like)
    assert not ((tmp_path / "a").exists() or any(empty.iterdir()) or kernels.exists())


def test_a_later_failure_does_not_remove_an_environment_in_use(like, tmp_path):
    make(tmp_path / "new", like)
    with pytest.raises(Cancelled), create(tmp_path / "new", None, like, "uv", Job()):
        raise Cancelled
    with pytest.raises(BadInput, match=r"3\.99 is needed"):
        make(tmp_path / "new", like, python=Version("3.99"))
    assert made_earlier(tmp_path / "new")


def test_another_python_is_found_on_the_machine(like, tmp_path, monkeypatch):
    others = (Version.of(3, n) for n in range(8, 15) if n != sys.version_info[1])
    if not (other := next(filter(find_python, others), None)):
        other, fetched = Version("3.9"), from_conda_forge("python=3.9", tmp_path / "python")
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{fetched.parent}")
    assert available_python([other, Version("3.99")], like) == other
    assert make(tmp_path / "new", like, python=other).python_version == other


def test_a_python_that_cannot_be_had_is_a_clear_error(like, tmp_path):
    bare = replace(like, tools={})
    assert available_python([Version("3.99")], bare) is None
    assert available_python([Version("3.99"), Version(PYTHON)], like) == PYTHON
    with pytest.raises(Failure, match=r"Python 3\.99 is not on this machine"):
        make(tmp_path / "new", bare, python=Version("3.99"))
    assert not (tmp_path / "new").exists()


def test_our_own_wheel_can_be_made_again_from_its_installed_files(venv, tmp_path):
    wheel = own_wheel(tmp_path / "first")
    venv.pip("install", "--no-deps", wheel)
    assert (venv.prefix / "bin/gpuwizard").exists()
    assert (venv.prefix / "share/jupyter/labextensions/gpuwizard/package.json").exists()
    (venv.site / "dependencies.pth").write_text(str(Path(packaging.__file__).parents[1]))
    again = "from gpuwizard.wheels.local_wheels import *; print(own_wheel(Path('second')))"
    with zipfile.ZipFile(wheel) as first, zipfile.ZipFile(venv.run("-c", again)) as second:
        assert first.namelist() == second.namelist()


@pytest.mark.slow
def test_the_real_kernel_starts_and_loads_the_magics(venv, kernels, tmp_path, monkeypatch):
    from jupyter_client.manager import run_kernel

    monkeypatch.setattr(os, "environ", {**OUTSIDE, "JUPYTER_DATA_DIR": str(kernels.parent)})
    made = Venv(make(tmp_path / "real", probe_environment(str(venv.python)), "pip").prefix)
    code = f"%load_ext gpuwizard\nimport sys; assert sys.prefix == {str(made.prefix)!r}"
    with run_kernel(kernel_name="real") as client:
        assert client.execute_interactive(code, timeout=60)["content"]["status"] == "ok"
