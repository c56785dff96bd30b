"""Where an extension has no fitting wheel, compiling it is the next step."""

import json
from pathlib import Path

import pytest

from gpuwizard.backend.failures import explain_output
from gpuwizard.choose.target import examine
from gpuwizard.diagnosis.findings import diagnose
from gpuwizard.model.request import Request
from gpuwizard.terminal.face import Face
from tests.machines import chooser, planned, snapshot_file
from tests.standins.binaries import Site, library


@pytest.fixture
def machine(index, monkeypatch):
    monkeypatch.setattr("gpuwizard.judge.known_packages.pages", lambda *asked: ())
    for release in ("2.7.1", "2.9.1"):
        index.add_torch(release, "cu128")
    index.add("numpy", "2.2.0")

    def words(**packages):
        installed = {"packages": packages}
        return "--snapshot", snapshot_file(("A100", "8.0"), installed=installed, driver="570")

    return words


def line(made, problem):
    return Face(made.target.asked).line(problem.remedy)


def test_beside_a_working_torch_the_step_is_the_compile(machine):
    made = chooser(*machine(torch="2.7.1+cu128"), "--with", "flash-attn==2.8.3", "--force")
    assert line(made, made.choice().refusal) == "gpuwizard compile --yes flash-attn==2.8.3"


@pytest.mark.parametrize("name", ["torch-scatter", "mamba-ssm"])
def test_without_torch_the_step_installs_the_projects_torch_first(name, machine):
    Path("requirements.txt").write_text(f"torch==2.7.1\n{name}")
    words = *machine(), "--from", ".", "--rest"
    refusal = chooser(*words).choice().refusal
    assert f"`gpuwizard compile --yes {name}`" in refusal.fix
    assert planned(*words, remedy=refusal.remedy) == ["torch 2.7.1+cu128", "numpy"]


def test_a_projects_folders_and_repositories_are_told_apart_by_what_they_hold(machine):
    for name, script in (("ops", "from torch.utils.cpp_extension import *"), ("tool", "")):
        Path(name).mkdir()
        Path(name, "setup.py").write_text(script)
    compiled = ["./ops", "submodules/simple-knn", "git+https://git.test/fair/detectron2.git"]
    plain = ["-e ./tool", "git+https://git.test/clip"]
    Path("requirements.txt").write_text("\n".join(["torch", *compiled, *plain]))
    notes = chooser(*machine(), "--from", "requirements.txt").target.files.notes
    assert [note.remedy and note.remedy.extension for note in notes] == [None, *compiled]


def test_the_doctor_names_the_source_that_a_failing_extension_came_from(venv, driver):
    driver([("Tesla T4", "7.5")], "570.86.15", "12.8")
    Site(venv.site).add_torch().add("splat", {"splat/k.so": library("sm_90")})
    origin = {"url": "https://git.test/splat", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    (next(venv.site.glob("splat-*")) / "direct_url.json").write_text(json.dumps(origin))
    snapshot = examine(Request(python=str(venv.python))).judged_snapshot
    [finding] = [each for each in diagnose(snapshot) if each.code == "package-fails"]
    assert finding.remedy.extension == "git+https://git.test/splat@abc"
    assert "git.test" not in json.dumps(snapshot.to_json())


def test_an_installer_that_fails_to_build_against_torch_leads_to_the_compile():
    said = "Collecting ops\n  Running setup.py\n    ModuleNotFoundError: No module named 'torch'"
    assert "`gpuwizard compile NAME`" in explain_output("pip", said).fix
