import shutil
from dataclasses import replace

import pytest

from gpuwizard.cli.upkeep import free, usage
from gpuwizard.install.undo import preview_undo
from gpuwizard.model.problem import Failure
from gpuwizard.model.snapshot import Machine
from gpuwizard.probe.stack import judge_stack
from gpuwizard.system.files import cache_folder
from tests.standins.installs import Desk, add_stack, served


@pytest.fixture
def desk(venv):
    return Desk(venv, "uv")


@pytest.fixture
def builds(index):
    return [served(index, add_stack(index, variant)) for variant in ("cu126", "cu130")]


def test_what_pip_installed_comes_back_byte_for_byte_with_no_network(venv, index, builds):
    old, new = builds
    venv.pip("install", f"torch=={old.version}", "--extra-index-url", old.source)
    (venv.site / "torch/version.py").write_text("__version__ = 'patched by hand'\n")
    (venv.site / "torch/notes.txt").write_text("in no RECORD")
    desk = Desk(venv)
    before = desk.state()
    desk.install(new)
    assert venv.torch_version() == "2.14.1+cu130"
    shutil.rmtree(cache_folder())
    index.hits.clear()

    preview = preview_undo(desk.environment)
    assert preview.summary == (
        "Undo brings back torch 2.14.1+cu126, nvidia-cublas-cu12 12, nvidia-cudnn-cu12 9.10, "
        "and removes nvidia-cublas 13, nvidia-cudnn-cu13 9.10."
    )
    assert preview.warnings == ()
    assert "torch" in desk.undo()
    assert desk.state() == before
    assert index.hits == []


def test_a_first_install_is_undone_once_and_leaves_nothing(desk, builds):
    bare = desk.state()
    desk.install(builds[0])
    desk.venv.run("-c", "import torch, isympy")
    desk.undo()
    assert desk.state() == bare
    with pytest.raises(Failure, match="no install to take back"):
        desk.undo()


def test_later_installs_are_told_first_and_other_packages_stay(desk, index, builds):
    desk.install(builds[0])
    index.add("sympy", "2.0")
    index.add("nvidia-dali", "1.0", files={"nvidia/dali.py": ""}, requires=["sympy>=2"])
    desk.venv.pip("install", "nvidia-dali")
    assert [warning.summary for warning in preview_undo(desk.environment).warnings] == [
        "A later install has changed sympy; that is undone too.",
        "nvidia-dali needs sympy, which will be removed.",
    ]
    desk.undo()
    assert desk.packages == {"nvidia-dali": "1.0"}
    assert (desk.venv.site / "nvidia/dali.py").exists()


def test_a_removal_can_be_undone(desk, builds):
    desk.install(builds[0])
    before = desk.state()
    desk.backend.remove(["torch"], desk.job)
    assert "torch" not in desk.packages
    assert str(preview_undo(desk.environment).torch) == "torch 2.14.1 (CUDA 12.6)"
    desk.undo()
    assert desk.state() == before


def test_an_undo_copy_that_has_lost_its_files_changes_nothing(desk, builds):
    for torch in builds:
        desk.install(torch)
    shutil.rmtree(desk.venv.prefix / ".gpuwizard/undo/1/old")
    with pytest.raises(Failure, match="has lost"):
        desk.undo()
    assert desk.venv.torch_version() == "2.14.1+cu130"


def test_clean_frees_what_it_shows_and_no_more(desk, builds):
    for torch in builds:
        desk.install(torch)
    (cache_folder() / "thesis.txt").write_text("not ours")
    before, (cache, copy) = desk.state(), usage(desk.environment)
    assert cache.size > 2_400_000 and 600_000 < copy.size < 700_000
    judge_stack(desk.environment, Machine())
    (left,) = free(replace(desk.environment, protected="it is shared"), desk.job)
    assert (left.folder, left.size) == (copy.folder, copy.size)
    assert free(desk.environment, desk.job) == ()
    assert not [entry for entry in cache_folder().iterdir() if entry.is_dir()]
    assert [holding.size for holding in usage(desk.environment)] == [0, 0]
    assert desk.state() == before
    assert (cache_folder() / "thesis.txt").exists()
