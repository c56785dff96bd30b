"""Folders as people publish them, from the files to the plan."""

import json
from pathlib import Path

import pytest

from gpuwizard.model.problem import BadInput
from tests.machines import chooser, planned, snapshot_file
from tests.project.test_imports import write
from tests.project.test_reading import asked, read


def folder(files, *more, python="3.11"):
    write(Path("clone"), files)
    machine = snapshot_file(("card", "8.6"), driver="580", python=python)
    return "--snapshot", machine, "--from", "clone", *more


def notes(words):
    return {note.code: note for note in chooser(*words).target.files.notes}


SETUP_PY = """
import sys
from setuptools import setup
open("ran", "w")
BASE = ["torch>=2.5.1", "tqdm"]
REQUIRED = BASE + ["hydra-core"]
REQUIRED += ("pillow",)
REQUIRED.append(f"x=={sys.argv}")
if sys.platform == "win32":
    REQUIRED.append("pywin32")
EXTRAS = {"dev": ["black"]}
setup(install_requires=[*REQUIRED, "iopath"], extras_require=EXTRAS, python_requires=">=3.10")
"""


@pytest.mark.parametrize("named", [".", "setup.py"])
def test_setup_py_is_read_and_not_run(named):
    write(Path(), {"setup.py": SETUP_PY, "pyproject.toml": "[build-system]\nrequires = []"})
    project = read(named)
    assert asked(project) == ["hydra-core", "iopath", "pillow", "torch>=2.5.1", "tqdm"]
    assert project.python == ">=3.10"
    skipped = sorted(note.summary for note in project.notes if note.code == "line-skipped")
    assert ["line 10)" in skipped[0], "line 8)" in skipped[1]] == [True, True]
    assert not Path("ran").exists()
    with pytest.raises(BadInput) as raised:
        read("pyproject.toml")
    assert raised.value.problem.remedy.from_file == "setup.py"


def test_a_readme_is_offered_and_its_lines_are_shown(full_index):
    readme = "# GPT\nYou may pip install anything.\n```sh\n$ pip install torch==2.5.1 \\\n  tqdm\n```\nOr `pip install -U tiktoken`."  # fmt: skip
    cells = [{"cell_type": "code", "source": "import torch"}]
    words = folder({"README.md": readme, "sizing.ipynb": json.dumps({"cells": cells})}, "--rest")
    with pytest.raises(BadInput) as raised:
        chooser(*words)
    words = *words, "--from", raised.value.problem.remedy.from_file
    assert planned(*words) == ["torch 2.5.1+cu124", "numpy", "tqdm", "tiktoken"]
    assert notes(words)["project-file"].evidence == (
        "clone/README.md line 4: pip install torch==2.5.1 tqdm",
        "clone/README.md line 7: pip install -U tiktoken",
    )


def test_a_readmes_bullets_and_its_cd_are_followed_and_a_sentence_is_named(full_index):
    readme = "1. pip install torch\n- pip install tqdm\nThen run: pip install toml and relax\n`cd sub && pip install -r r.txt`"  # fmt: skip
    words = folder({"README.md": readme, "sub/r.txt": "tiktoken"}, "--rest")
    words = *words, "--from", "clone/README.md"
    assert planned(*words)[1:] == ["numpy", "tqdm", "tiktoken"]
    assert "pip install toml" in notes(words)["line-skipped"].summary


def test_the_likeliest_file_is_taken_and_the_others_are_named():
    files = {
        "environment.yaml": "dependencies: [python=3.10, pip=23.0, packaging]",
        "requirements_docker.txt": "torch==2.1.0",
        "requirements_versions.txt": "transformers==4.42.4",
    }
    write(Path(), files)
    note = read(".").notes[0]
    assert note.summary == "Reading requirements_versions.txt."
    assert all(name in " ".join(note.evidence) for name in list(files)[:2])


@pytest.mark.parametrize(
    ("code", "taken"),
    [("import torch, tqdm", "setup.py"), ("import torch, tqdm, kornia", "environment.yml")],
)
def test_a_setup_py_that_is_only_a_stub_gives_way_to_the_environment_file(code, taken):
    files = {
        "setup.py": "setup(install_requires=['torch'])",
        "environment.yml": "dependencies: [pytorch, tqdm, kornia, black, pytest]",
    }
    write(Path(), {**files, "train.py": code})
    assert read(".").notes[0].summary == f"Reading {taken}."


def test_torch_that_only_the_code_names_is_installed(full_index):
    files = {"requirements.txt": "numpy", "train.py": "import torch\nfrom torchvision import io"}
    assert [line.split()[0] for line in planned(*folder(files))][:2] == ["torch", "torchvision"]


def test_a_folder_with_no_sign_of_torch_is_an_error():
    with pytest.raises(BadInput, match="no code that imports torch"):
        chooser(*folder({"app.py": "import json"}))


def test_pip_installs_those_of_condas_packages_that_the_table_knows(full_index):
    text = "dependencies: [pytorch=2.5.1, pip, tqdm=4.66, py-opencv=4.5.5, graphviz, ffmpeg=4.3]"
    words = folder({"environment.yml": text}, "--rest")
    assert planned(*words)[2:] == ["tqdm==4.66.*", "opencv-python==4.5.5.*"]
    assert notes(words)["line-skipped"].summary.endswith(": graphviz, ffmpeg=4.3.")


def test_another_python_than_the_projects_is_said(full_index):
    words = folder({"environment.yml": "dependencies: [python=3.7.13, pytorch]"}, python="3.8")
    assert "asks for Python 3.7, and Python 3.8 is used" in notes(words)["other-python"].summary


@pytest.mark.parametrize(
    ("name", "text", "release"),
    [
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "2.4.0 || 2.5.1"', "2.5.1"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "99.0 || ~2.4"', "2.4.1"),
        ("environment.yml", "dependencies: [pytorch 2.6|2.4]", "2.6.0"),
    ],
)
def test_or_admits_each_part_and_nothing_between(full_index, name, text, release):
    words = folder({name: text})
    assert planned(*words)[0].startswith(f"torch {release}+")
    assert "2.5.0" not in {offer.build.torch for offer in chooser(*words).choice().offers}


def test_the_project_itself_is_offered_or_sent_to_compile():
    words = folder({"requirements.txt": "torch\n-e .", "setup.py": "setup()"})
    assert notes(words)["project-itself"].remedy.editable
    assert "line-skipped" not in notes(words)
    words = folder({"setup.py": "from torch.utils.cpp_extension import X"}, "--editable")
    assert notes(words)["project-itself"].remedy.command == "compile"
    assert not chooser(*words).target.files.rest.to_build


def test_a_line_for_a_project_that_cannot_be_installed_gets_a_word():
    words = folder({"README.md": "`pip install torch`\n`pip install -e .`"}, "--rest")
    note = notes((*words, "--from", "clone/README.md"))["line-skipped"]
    assert note.summary.startswith("clone/README.md line 2 was left out: clone has no setup.py")


@pytest.mark.parametrize(("has", "severity"), [("version", "note"), ("other", "warning")])
def test_a_project_whose_build_writes_a_module_expects_to_be_installed(has, severity):
    package = {"paper/__init__.py": "from .version import *", f"paper/{has}.py": ""}
    words = folder({"requirements.txt": "torch", "setup.py": "", **package}, "--rest")
    assert notes(words)["project-itself"].severity == severity
