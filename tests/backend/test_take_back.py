"""A swap is killed, and the user reaches for pip or uv before any repair."""

import itertools
import shutil
import subprocess
import sys

import pytest

from gpuwizard.backend.transaction import interruption, repair
from gpuwizard.install.undo import preview_undo, undo
from gpuwizard.model.job import Job
from tests.standins.faults import killed_at, killed_when
from tests.standins.installs import CUDNN, noise, plan_for, served


def by_hand(venv, *words):
    command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", venv.python]
    subprocess.run([*command, "--link-mode=copy", *words], check=True)


def files(venv):
    """Without bytecode, which Python checks against its source."""
    paths = (path for path in venv.site.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in paths if "pip" not in path.parts[-8:]}


@pytest.fixture
def later(index):
    return index.add_torch("2.12.0", "cpu", requires=["sympy"], files={"torch/later.py": ""})


@pytest.fixture
def killed(desk, cu126, cu130):
    """CUDA 12's torch is out, and the files of CUDA 13's are in, but not their records."""
    desk.install(cu126)
    assert killed_when(
        lambda path: path.parent == desk.venv.site and path.suffix == ".dist-info",
        lambda: desk.install(cu130),
    )


def test_the_later_torch_stays_whole_wherever_the_kill_struck(desk, cu126, cu130, later, tmp_path):
    venv = desk.venv
    for part in venv.site.glob("pip*"):
        shutil.rmtree(part)
    desk.install(cu126)
    installer, environment = desk.backend, desk.environment
    shutil.copytree(venv.prefix, tmp_path / "start", symlinks=True)
    for step in itertools.count():
        if not killed_at(
            step, lambda: installer.install(plan_for(cu130), Job(), lambda _: None), venv.prefix
        ):
            break
        by_hand(venv, later)
        repair(environment, desk.job)
        assert [path.name for path in venv.site.glob("torch-*")] == ["torch-2.12.0+cpu.dist-info"]
        recorded = {
            (venv.site / line.split(",")[0]).resolve()
            for record in venv.site.glob("*.dist-info/RECORD")
            for line in record.read_text().splitlines()
        }
        assert set(files(venv)) == recorded - {venv.prefix / "bin/torchrun"}
        assert "2.12.0" in (venv.site / "torch/version.py").read_text()
        assert len(list(venv.site.glob("nvidia_cudnn*"))) == 1
        shutil.rmtree(venv.prefix)
        shutil.copytree(tmp_path / "start", venv.prefix, symlinks=True)
    assert step > 15


def test_looking_and_undo_say_what_stays(desk, killed, later):
    desk.venv.pip("install", later)
    environment = desk.environment
    assert "torch 2.12.0+cpu" in interruption(environment).fix
    assert "torch" not in preview_undo(environment).restores
    assert "torch" not in desk.undo()
    assert "torch 2.12.0+cpu" in desk.told["recovered"].summary
    assert desk.venv.torch_version() == "2.12.0+cpu"
    assert (desk.venv.site / CUDNN).read_bytes() == noise(300_000, "cudnn12")


def test_a_kill_during_that_repair_is_repaired_too(desk, killed, later):
    by_hand(desk.venv, later)
    environment = desk.environment
    for step in itertools.count():
        if not killed_at(step, lambda: repair(environment, Job()), desk.venv.prefix):
            break
    assert desk.venv.torch_version() == "2.12.0+cpu"
    assert not list(desk.venv.site.glob("torch/cu1*.py"))
    assert (desk.venv.site / CUDNN).read_bytes() == noise(300_000, "cudnn12")
    assert desk.packages["nvidia-cudnn-cu12"] == "9.10"


def test_a_later_package_inside_a_folder_that_arrived_is_kept(desk, killed, index):
    by_hand(desk.venv, index.add("nvidia-extra", "1.0", files={"nvidia/extra/x.py": "mine"}))
    undo(desk.environment, desk.job)
    assert (desk.venv.site / "nvidia/extra/x.py").read_text() == "mine"
    assert desk.venv.torch_version() == "2.14.1+cu126"
    assert not (desk.venv.site / "torch/cu130.py").exists()


def test_the_old_set_comes_back_whole_beside_an_unrelated_package(switch, index, tmp_path):
    venv = switch.desk.venv
    unrelated = index.add("unrelated", "1.0")
    for step in itertools.count(1):  # before its first rename, an install has left nothing
        if not killed_at(step, switch.install, venv.prefix):
            break
        by_hand(venv, unrelated)
        switch.undo()
        assert (venv.site / "unrelated/__init__.py").exists()
        for folder in venv.site.glob("unrelated*"):
            shutil.rmtree(folder)
        assert switch.state() == switch.old
    assert step > 15


@pytest.mark.parametrize(("need", "sympy"), [("sympy", "1.13"), ("sympy>=1.14", "1.14")])
def test_what_a_later_package_brought_gives_way_if_the_old_will_do(need, sympy, desk, index):
    def torch(release, sympy):
        index.add("sympy", sympy)
        return served(index, index.add_torch(release, "cpu", requires=[f"sympy=={sympy}"]))

    desk.install(torch("2.5.1", "1.13"))
    newer = torch("2.14.1", "1.14")
    assert killed_when(lambda path: path == desk.venv.site / "sympy", lambda: desk.install(newer))
    desk.venv.pip("install", index.add("plotter", "1.0", requires=[need]))
    desk.undo()
    assert desk.packages == {"torch": "2.5.1+cpu", "sympy": sympy, "plotter": "1.0"}
    assert sympy in (desk.venv.site / "sympy/__init__.py").read_text()
