"""--upgrade, --nightly, and the torch of a project's own time."""

import json
from pathlib import Path

import pytest

from gpuwizard.terminal.text import builds_text
from tests.machines import chooser, chosen, planned, snapshot_file
from tests.standins.wheels import make_wheel, torch_wheel

NIGHTLY = "2.17.0.dev20261220"


@pytest.fixture(autouse=True)
def stocked(index):
    for build in [
        "1.13.1+cu117",
        "2.0.1+cu118",
        "2.5.1+cu124",
        "2.7.1+cu128",
        "2.9.1+cu128",
        "2.14.1+cu130",
    ]:
        index.add_torch(*build.split("+"))
    for version in ("1.26.4", "2.2.0"):
        index.add("numpy", version)


def machine(capability="8.6", torch=None, driver="570"):
    installed = {"packages": {"torch": torch, "numpy": "2.2.0"} if torch else {}}
    return "--snapshot", snapshot_file(("card", capability), installed=installed, driver=driver)


def test_upgrade_takes_the_newest_that_runs_and_names_what_a_newer_driver_allows():
    words = machine(torch="2.5.1+cu124")
    assert chooser(*words).choice().keep
    choice = chooser(*words, "--upgrade").choice()
    assert (chosen(choice), choice.keep) == ("2.9.1+cu128", False)
    [note] = choice.notes
    assert note.summary == "With NVIDIA driver 580 or newer, torch 2.14.1 (CUDA 13.0) would run."


@pytest.mark.parametrize("torch", ["2.9.1+cu128", "2.9.1+cu126", "2.10.0+cu128"])
def test_upgrade_changes_nothing_where_no_newer_release_runs(torch):
    assert chooser(*machine(torch=torch), "--upgrade").choice(ask_index=False).keep


def test_a_nightly_is_offered_for_a_card_that_no_release_has_code_for(index):
    folder = index.folder / "whl/nightly/cu132"
    torch_wheel(folder, NIGHTLY, "cu132", "sm_120 sm_150", requires=["triton==3.9.0+git1"])
    make_wheel(folder, "torchvision", "0.30.0.dev20261220+cu132", requires=[f"torch=={NIGHTLY}"])
    words = *machine("15.0", driver="595"), "--with", "torchvision"
    remedy = chooser(*words).choice().refusal.remedy
    assert remedy.nightly
    assert planned(*words, remedy=remedy)[:2] == [
        f"torch {NIGHTLY}+cu132",
        "torchvision 0.30.0.dev20261220+cu132",
    ]
    made = chooser(*words, remedy=remedy)
    command = made.command(made.plan(made.choice().selected))
    assert f"{index.url}/nightly/cu132" in command
    assert chosen(chooser(*machine("12.0", driver="595")).choice()) == "2.14.1+cu130"


@pytest.fixture
def old_pins(index):
    files = [{"filename": "timm-0.9.2-py3-none-any.whl", "upload-time": "2023-05-14T10:00:00Z"}]
    index.pages["/pypi/simple/timm/"] = json.dumps({"files": files}).encode()
    link = '<a href="/x" data-upload-time="2022-01-01T00:00:00Z">tqdm-4.0.tar.gz</a>'
    index.pages["/pypi/simple/tqdm/"] = link.encode()
    Path("requirements.txt").write_text("torch\ntqdm==4.0.0\ntimm==0.9.2")
    return "--from", "."


def test_old_pins_do_not_date_torch(old_pins):
    assert planned(*machine(), *old_pins)[0] == "torch 2.9.1+cu128"


def test_the_rest_gives_way_only_to_what_the_chosen_torch_requires(index):
    requires = ["nvidia-cudnn-cu13==9.1", "sympy>=1.13", "triton==3.0; os_name == 'nt'"]
    index.add_torch("2.10.0", "cu128", requires=requires)
    Path("r.txt").write_text("torch>=2\nnvidia-cudnn-cu12\nsympy==1.12\ntriton\ncuda-bindings")
    words = *machine(), "--from", "r.txt", "--rest"
    assert planned(*words)[2:] == ["triton", "cuda-bindings"]
    made = chooser(*words)
    [note] = made.plan(made.choice().selected).notes
    assert "nvidia-cudnn-cu12, sympy==1.12" in note.summary


def test_the_list_of_builds_is_short_and_says_each_thing_once():
    choice = chooser(*machine(driver="580")).choice()
    heading, *rows, more = builds_text(choice, everything=False).splitlines()
    assert heading.startswith("✓")
    assert [row.split() for row in rows] == [["2.14.1", "cu130"], ["2.9.1", "cu128"], ["2.7.1", "cu128"], ["2.5.1", "cu124"]]  # fmt: skip
    assert more.startswith("2 older builds")
