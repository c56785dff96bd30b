"""From a clone to its imports, with one command and the one step that it prints."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from packaging.tags import sys_tags

from tests.doctor.cure.test_real_packages import use_real_index
from tests.project.test_imports import write
from tests.standins.installs import Desk
from tests.standins.wheels import make_wheel

BACKEND = """
import glob, os, shutil
def build_wheel(folder, *more, **named):
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], folder))
build_editable = build_wheel
"""
SETTINGS = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'


def source(name, version, first="", requires=()):
    """Write a project whose build runs the code `first`."""
    make_wheel(f"{name}-source", name, version, requires=requires)
    write(Path(f"{name}-source"), {"pyproject.toml": SETTINGS, "backend.py": first + BACKEND})
    return Path(f"{name}-source").resolve()


@pytest.fixture
def install(index, venv, cli):
    index.add_torch("2.14.1", "cu130")
    index.add("numpy", "2.2.0")
    where = "--python", venv.python, "--gpu", "t4", "--cuda", "13.0"
    return lambda *more: cli("install", "--yes", "--from", "clone", "--rest", *where, *more)


@pytest.fixture
def follow(cli):
    def run(done):
        lines = (done.stderr + done.stdout).splitlines()
        steps = [line for line in lines if line.strip().startswith("gpuwizard ")]
        return cli(*shlex.split(steps[-1])[1:])

    return run


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_one_step_brings_a_repository_and_an_undeclared_package(install, follow, index, venv, tool):
    index.add("tqdm", "1.0")
    index.add("helper", "1.0")
    folder = source("clip", "1.0", f"open({str(Path('ran').resolve())!r}, 'w')", ["helper"])
    git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    listed = f"torch\nclip @ git+file://localhost{folder}"
    write(Path("clone"), {"requirements.txt": listed, "train.py": "import clip, tqdm"})
    first = install("--installer", tool)
    assert "line 2 was left out" in first.stderr and not Path("ran").exists()
    second = follow(first)
    assert second.returncode == 0, second.stdout + second.stderr
    assert Desk(venv).packages.keys() >= {"clip", "helper", "tqdm"}
    assert "left out" not in install("--installer", tool).stderr


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_the_project_is_installed_with_the_extras_that_its_list_names(install, index, venv, tool):
    index.add("einops", "1.0")
    source("paper", "1.0", requires=["einops; extra == 'train'"]).rename("clone")
    write(Path("clone"), {"requirements.txt": "torch\n-e .[train]"})
    done = install("--installer", tool, "--editable")
    assert Desk(venv).packages.keys() >= {"paper", "einops"}, done.stderr


def test_a_conflict_between_the_projects_lines_names_them_and_not_torch(install, index):
    index.add("reader", "1.0", requires=["words<2"])
    index.add("words", "2.0")
    write(Path("clone"), {"requirements.txt": "torch\nreader==1.0\nwords==2.0"})
    said = install("--dry-run").stderr
    assert "the project's lines: reader==1.0, words==2.0." in said and "--torch" not in said


def test_a_pin_that_cannot_be_built_gives_way_only_with_fix(install, follow, index, venv):
    index.add("words", "2.0")
    index.add_source("words", "1.0", source("words", "1.0", "raise SystemExit('no Rust')"))
    index.add("reader", "1.0", requires=["words<2"])
    index.add("reader", "2.0", requires=["words"])
    index.add("small", "1.0")
    index.add("small", "2.0")
    files = {"requirements.txt": "torch\nreader==1.0\nsmall==1.0", "train.py": "import reader"}
    write(Path("clone"), files)
    first = install()
    assert first.returncode == 1 and not Desk(venv).packages
    assert "words===1.0 had to be built from its source" in first.stderr
    second = follow(first)
    assert second.returncode == 0 and "reader==1.0 loses its pin" in second.stderr, second.stderr
    assert "words===1.0 could not be built" in second.stderr and "error:" in second.stderr
    assert Desk(venv).packages.items() >= {("reader", "2.0"), ("words", "2.0"), ("small", "1.0")}


def test_a_pin_without_a_wheel_becomes_the_next_that_has_one(install, index, venv):
    for version in ("1.5", "2.0"):
        index.add("fast", version, tag=next(iter(map(str, sys_tags()))))
    index.add_source("fast", "1.0", source("fast", "1.0", "raise SystemExit('it was built')"))
    write(Path("clone"), {"requirements.txt": "torch\nfast==1.0"})
    done = install("--fix")
    assert "fast==1.0 becomes ==1.5" in done.stderr and "Building" not in done.stderr
    assert Desk(venv).packages["fast"] == "1.5"


def test_an_old_archive_is_built_with_the_tools_of_its_time(install, index, venv):
    index.add("setuptools", "65.0", files={"pkg_resources/__init__.py": ""})
    index.add("setuptools", "84.0")
    index.add("wheel", "0.38")
    index.add("cython", "0.29")
    index.add_source("old", "1.0", source("old", "1.0", "import pkg_resources"))
    write(Path("clone"), {"requirements.txt": "torch\nold"})
    done = install()
    assert Desk(venv).packages.get("old") == "1.0", done.stderr
    assert "cython" not in Desk(venv).packages


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize(
    ("requires", "backend"),
    [
        ("setuptools", "setuptools.build_meta"),
        ("hatchling", "hatchling.build"),
        ("flit_core", "flit_core.buildapi"),
    ],
)
def test_each_real_backend_installs_in_place_and_is_undone(
    install, cli, venv, monkeypatch, tool, requires, backend
):
    settings = (
        f'[build-system]\nrequires = ["{requires}"]\nbuild-backend = "{backend}"\n'
        '[project]\nname = "paper"\nversion = "1.0"\ndescription = "A paper"\n'
        'dependencies = ["torch"]\nscripts = {paper = "paper:main"}\n'
    )
    write(Path("clone"), {"pyproject.toml": settings, "src/paper/__init__.py": ""})
    assert "it expects to be" in install("--installer", tool).stderr
    before = Desk(venv).packages
    use_real_index(monkeypatch)
    done = install("--installer", tool, "--editable", "--json")
    assert [each["name"] for each in json.loads(done.stdout)["packages"]] == ["paper"], done.stderr
    Path("clone/src/paper/__init__.py").write_text("def main(): print('edited')")
    assert subprocess.check_output([venv.prefix / "bin/paper"]) == b"edited\n"
    assert "paper" in venv.pip("list", "--editable")
    assert cli("undo", "--yes", "--python", venv.python).returncode == 0
    assert Desk(venv).packages == before
    assert not [*venv.site.glob("*paper*"), *venv.prefix.glob("bin/paper")]
