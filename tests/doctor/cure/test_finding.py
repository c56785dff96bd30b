"""`doctor --fix` as a user meets it: what it says, what it changes, and when it does not."""

import json

import pytest

from tests.doctor.cure.clinic import Clinic, hub_that_dropped_a_name
from tests.doctor.test_examine import COMPUTES
from tests.project.test_imports import write
from tests.standins.channel import distribution
from tests.standins.conda import channel, conda_env, tool  # noqa: F401
from tests.standins.wheels import torch_wheel


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_one_command_cures_and_undo_takes_it_back(clinic, installer):
    hub_that_dropped_a_name(clinic)
    clinic.installer, before = installer, clinic.files()
    done = clinic.doctor("--try", "import painter", stdin="y\n")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[:2] == [
        "✗ painter 1.0 imports fetch, which hub removed in 1.3.",
        "→ hub 1.2.1 mends it. Tried: the import works, and speedy still imports.",
    ]
    assert "run many times" in done.stderr
    clinic.venv.run("-c", "import painter")
    clinic.undo()
    assert clinic.files() == before


def test_nothing_changes_without_a_yes_and_the_printed_command_cures(clinic):
    hub_that_dropped_a_name(clinic)
    before = clinic.files()
    found = clinic.fix("import painter")
    assert found["cure"]["tried"] and not found["cure"]["changed"] and found["status"] == 1
    assert found["cure"]["packages"][0]["was"] == "2.0" and clinic.files() == before
    assert found["findings"][0]["command"].startswith("gpuwizard doctor --yes")
    assert clinic.fix("import painter", "--yes")["cure"]["changed"]
    again = clinic.fix("import painter", "--yes")
    assert (again["cure"], again["trials"], again["status"]) == (None, [], 0)


def test_looking_runs_no_other_release(clinic, tmp_path):
    mark = tmp_path / "ran"
    clinic.publish("hub", {"1.0": f"open({str(mark)!r}, 'w'); fetch = 1", "2.0": ""})
    clinic.publish("painter", {"1.0": "from hub import fetch", "2.0": ""}, ["hub"])
    clinic.install("hub==2.0", "painter==1.0")
    listed = clinic.fix("import painter", "--dry-run", "--yes")
    assert listed["candidates"][:2] == [
        "move hub down from 2.0, first to 1.0",
        "move painter up from 1.0, first to 2.0",
    ]
    assert listed["changes"] == {"hub": "1.0"} and not listed["cure"]["tried"]
    plain = clinic.cli(
        "doctor", "--try", "import painter", "--json", "--python", clinic.venv.python
    )
    assert json.loads(plain.stdout)["cure"] is None
    assert not mark.exists() and clinic.packages["hub"] == "2.0"


def test_the_users_own_code_gets_the_last_release_with_the_name_or_keyword(clinic):
    sources = {"1.0 1.1.0 1.1.1": "def train(steps=1): pass\nclass AdamW: pass"}
    clinic.publish("models", {**sources, "1.1.2 1.2": "def train(steps=1): pass"})
    clinic.publish("models", {"2.0": "def train(): pass"})
    clinic.install("models==2.0")
    gone = clinic.fix("from models import AdamW")
    assert gone["changes"] == {"models": "1.1.1"}
    assert "Your code imports AdamW, which models removed in 1.1.2." in gone["said"]
    keyword = clinic.fix("import models; models.train(steps=2)")
    assert keyword["changes"] == {"models": "1.2"} and "train(steps=…)" in keyword["said"]
    typo = clinic.fix("from models import AdmaW", "--yes")
    assert typo["cure"] is None and "typing mistake" in typo["said"] and typo["status"] == 1


def test_a_cure_that_breaks_another_package_is_named_and_not_taken_under_yes(clinic):
    clinic.publish("hub", {"1.0": "fetch = 1", "2.0": "stream = 1"})
    clinic.publish("painter", {"1.0": "from hub import fetch"}, ["hub"])
    clinic.publish("speedy", {"1.0": "from hub import stream"}, ["hub"])
    clinic.install("hub==2.0", "painter==1.0", "speedy==1.0")
    found = clinic.fix("import painter", "--yes")
    assert "This breaks speedy: `import speedy` fails" in found["said"]
    assert found["status"] == 1 and clinic.packages["hub"] == "2.0"
    assert clinic.doctor("--try", "import painter", stdin="y\n").returncode == 0
    assert clinic.packages["hub"] == "1.0"


def test_where_there_is_no_cure_it_lists_what_was_tried(clinic):
    clinic.publish("painter", {"1.0 2.0 3.0": "raise RuntimeError('no brush')"})
    clinic.install("painter==2.0")
    before = clinic.files()
    done = clinic.doctor("--try", "import painter", "--yes")
    assert done.returncode == 1 and clinic.files() == before
    for version in ("1.0", "3.0"):
        assert f"Tried painter {version}: RuntimeError: no brush" in done.stdout


@pytest.mark.parametrize(
    "code", ["import painter; 1 / 0", "import painter; oops", "import painter +"]
)
def test_a_mistake_in_the_program_starts_no_trial(clinic, code):
    clinic.publish("painter", {"1.0 2.0": ""})
    clinic.install("painter==2.0")
    found = clinic.fix(code, "--yes")
    assert (found["cure"], found["trials"], found["status"]) == (None, [], 1)


def test_a_package_is_never_guessed_from_a_modules_name(clinic):
    clinic.publish("brush", {"1.0": ""})
    clinic.publish("painter", {"1.0": "import brush"})
    clinic.publish("plotter", {"1.0": "import brush"}, ["brush; extra == 'all'"])
    clinic.install("painter==1.0", "plotter==1.0")
    assert "may be anybody's" in clinic.fix("import brush", "--yes")["said"]
    assert clinic.fix("import painter", "--yes")["cure"] is None
    assert not any("brush" in hit.path for hit in clinic.index.hits)
    assert clinic.fix("import plotter")["changes"] == {"brush": "1.0"}


def test_the_install_is_taken_back_if_the_code_then_still_fails(clinic):
    only_in_a_trial = "import sys; assert 'trials-' in sys.prefix, 'not here'"
    clinic.publish("painter", {"1.0": "raise RuntimeError", "2.0": only_in_a_trial})
    clinic.install("painter==1.0")
    before = clinic.files()
    done = clinic.doctor("--try", "import painter", "--yes")
    assert done.returncode == 1 and "taken back" in done.stderr and "not here" in done.stderr
    assert clinic.files() == before


def test_a_projects_pin_moves_last_and_with_a_word(clinic, tmp_path):
    hub_that_dropped_a_name(clinic)
    project = tmp_path / "project"
    project.mkdir()
    (project / "train.py").write_text("import os, nowhere\nimport painter\nopen('ran', 'w')")
    (project / "requirements.txt").write_text("painter\nhub==2.0\n")
    found = clinic.fix(None, "--from", project)
    assert found["changes"] == {"hub": "1.2.1"}
    assert "line 2 asks for hub==2.0" in found["said"] and "has nowhere" in found["said"]
    clinic.publish("painter", {"2.0": ""}, ["hub"])
    clinic.cli("clean", "--yes", "--python", clinic.venv.python)  # the index's pages are cached
    assert clinic.fix(None, "--from", project, "--yes")["changes"] == {"painter": "2.0"}
    assert not list(tmp_path.rglob("ran"))
    left = clinic.doctor("--from", project)
    assert left.returncode == 1 and "has nowhere" in left.stdout and "✓" not in left.stdout


def test_a_project_gets_every_cure_there_is_and_the_rest_is_named(clinic, tmp_path):
    hub_that_dropped_a_name(clinic)
    clinic.publish("hopeless", {"1.0": "raise OSError('no libmpi')"})
    clinic.install("hopeless==1.0")
    for name in ("tqdm", "extra", "namesake", "stranger"):
        clinic.publish(name, {"1.0": ""})
    clinic.index.add("ipython", "1.0", files={"IPython/__init__.py": ""})
    files = {
        "train.py": "import hopeless, painter, speedy, tqdm, IPython, extra, namesake, stranger",
        "requirements.txt": "painter\nhopeless",
        "README.md": "For the demo: `pip install extra`",
        "environment.yml": "dependencies: [namesake]",
    }
    write(tmp_path / "project", files)
    found = clinic.fix(None, "--from", tmp_path / "project", "--yes")
    added = dict.fromkeys(["tqdm", "ipython", "extra"], "1.0")
    assert found["changes"] == {"hub": "1.2.1", **added}, found["said"]
    assert "No cure was found for `import hopeless`" in found["said"] and found["status"] == 1
    assert "has namesake, stranger." in found["said"]
    clinic.venv.run("-c", "import painter, speedy, tqdm, extra")


def test_a_cure_for_one_import_of_a_project_does_not_break_another(clinic, tmp_path):
    clinic.publish("hub", {"1.0": "old = 1", "2.0": "new = 1"})
    clinic.publish("painter", {"1.0": "from hub import old"}, ["hub"])
    clinic.install("hub==2.0", "painter==1.0")
    write(tmp_path / "project", {"train.py": "import painter\nfrom hub import new"})
    found = clinic.fix(None, "--from", tmp_path / "project", "--yes")
    assert not found["changes"] and "No cure was found for `import painter`" in found["said"]


def test_for_a_project_torch_moves_and_takes_along_what_that_would_break(clinic, tmp_path):
    for release, files in {"2.5.1": {"torch/_six.py": ""}, "2.6.0": {}}.items():
        clinic.wheels[release] = clinic.index.add_torch(release, "cpu", files=files)
    clinic.publish("numpy", {"2.0": ""})
    clinic.publish("tqdm", {"1.0": ""})
    clinic.publish("modern", {"1.0": ""}, ["torch"])
    clinic.publish("modern", {"2.0": ""}, ["torch>=2.6"])
    clinic.publish("ancient", {"1.0": "import torch._six"}, ["torch"])
    clinic.install("2.6.0", "numpy==2.0", "modern==2.0", "ancient==1.0")
    write(tmp_path / "project", {"train.py": "import modern, ancient, tqdm"})
    found = clinic.fix(None, "--from", tmp_path / "project")
    assert found["changes"] == {"torch": "2.5.1+cpu", "modern": "1.0", "tqdm": "1.0"}, found["said"]


def test_for_a_paste_it_says_what_to_run_there(cli):
    error = "ImportError: cannot import name 'fetch' from 'hub' (/a/site-packages/hub/__init__.py)"
    done = cli("doctor", "--fix", "--paste", "-", stdin=f"import torch\n{error}")
    assert done.returncode == 1 and "Nothing can be tried from here" in done.stdout
    assert "On that machine, run:" in done.stdout and "gpuwizard doctor" in done.stdout


def test_torch_moves_only_when_no_other_package_will_do(clinic):
    for release, files in {"2.5.1": {"torch/_six.py": ""}, "2.6.0": {}}.items():
        wheel = clinic.index.add_torch(release, "cpu", files=files)
        clinic.wheels[f"torch=={release}"] = wheel
    clinic.publish("numpy", {"2.0": ""})
    clinic.publish("speedy", {"1.0": "import torch._six", "2.0": "import torch"}, ["torch"])
    clinic.publish("ancient", {"1.0": "import torch._six"}, ["torch"])
    clinic.install("torch==2.6.0", "speedy==1.0", "ancient==1.0")
    assert clinic.fix("import speedy")["changes"] == {"speedy": "2.0"}
    assert clinic.fix("import ancient")["changes"]["torch"] == "2.5.1+cpu"


def test_a_caller_that_is_ahead_of_torch_goes_back_before_torch_moves(clinic):
    for release, files in {"2.5.1": {}, "2.6.0": {"torch/xpu.py": ""}}.items():
        wheel = torch_wheel(clinic.index.folder / "pypi", release, "cpu", label="", files=files)
        clinic.wheels[release] = wheel
    clinic.publish("numpy", {"2.0": ""})
    sources = {"0.1": "raise OSError", "1.0": "import torch", "2.0": "import torch.xpu"}
    clinic.publish("painter", sources, ["torch"])
    clinic.index.uploads = {wheel.name: "2025-01-01" for wheel in clinic.wheels.values()}
    clinic.index.uploads[clinic.wheels["2.5.1"].name] = "2022-01-01"
    clinic.install("2.5.1", "numpy==2.0", "painter==2.0")
    assert clinic.fix("import painter")["changes"] == {"painter": "1.0"}


def test_torch_moves_along_with_a_companion_that_alone_has_the_module(clinic):
    for torch, vision, module in (("2.5.1", "0.20.1", "old"), ("2.6.0", "0.21.0", "new")):
        files = {"torchvision/__init__.py": "", f"torchvision/{module}.py": ""}
        clinic.wheels[torch] = clinic.index.add_torch(torch, "cpu")
        needs = [f"torch=={torch}"]
        clinic.wheels[vision] = clinic.index.add(
            "torchvision", vision, "cpu", files=files, requires=needs
        )
    clinic.publish("numpy", {"1.0 2.0": ""})
    clinic.publish("ancient", {"1.0": "import torchvision.old"}, ["torchvision", "numpy"])
    clinic.install("2.6.0", "0.21.0", "numpy==2.0", "ancient==1.0")
    found = clinic.fix("import ancient")
    assert found["changes"] == {"torch": "2.5.1+cpu", "torchvision": "0.20.1+cpu"}, found["said"]
    assert len(found["trials"]) == 1


def test_alone_it_cures_a_wrong_build_and_an_unmet_requirement_with_one_undo(clinic, driver):
    driver()
    for variant in ("cpu", "cu124"):
        files = {"torch/__init__.py": COMPUTES}
        clinic.wheels[variant] = clinic.index.add_torch("2.5.1", variant, files=files)
    clinic.publish("numpy", {"2.0": ""})
    clinic.publish("words", {"1.0 2.0": ""})
    clinic.publish("reader", {"1.0": ""}, ["words<2"])
    clinic.install("cpu", "numpy==2.0", "words==2.0", "reader==1.0")
    before = clinic.packages
    found = clinic.fix(None, "--yes")
    assert found["changes"] == {"torch": "2.5.1+cu124", "words": "1.0"}, found["said"]
    assert found["cure"]["changed"] and not found["cure"]["tried"]
    clinic.undo()
    assert clinic.packages == before


def test_conda_changes_its_own_package_to_a_release_that_it_has(conda_env, channel, index, cli):  # noqa: F811
    clinic = Clinic(index, conda_env, cli, "conda")
    clinic.publish("hub", {"1.0 1.1": "fetch = 1", "2.0": ""})
    for version, source in {"1.0": "fetch = 1", "2.0": ""}.items():
        channel.add(
            "py-hub", version, files=distribution("hub", version, {"hub/__init__.py": source})
        )
    conda_env.has("py-hub=2.0")
    found = clinic.fix("from hub import fetch", "--yes")
    assert found["changes"] == {"hub": "1.0"} and found["status"] == 0, found["said"]
    assert "cannot be staged" not in found["said"] and conda_env.packages["py-hub"].startswith(
        "1.0"
    )
    clinic.undo()
    assert conda_env.packages["py-hub"].startswith("2.0")


def test_alone_it_cures_the_rest_where_no_torch_can_be_installed(clinic):
    clinic.publish("words", {"1.0 2.0": ""})
    clinic.publish("reader", {"1.0": ""}, ["words<2"])
    clinic.install("words==2.0", "reader==1.0")
    found = clinic.fix(None, "--yes")
    assert found["changes"] == {"words": "1.0"}, found["said"]
    assert "no-torch" in [each["code"] for each in found["findings"]] and found["status"] == 1


@pytest.mark.parametrize("code", ["import json(", "oops + 1"])
def test_a_mistake_in_the_code_itself_is_called_one(clinic, code):
    found = clinic.fix(code)
    assert "The mistake is in the code itself" in found["said"] and not found["trials"]


def test_a_nearer_release_that_has_no_wheel_is_named(clinic):
    clinic.publish("hub", {"1.0": "fetch = 1", "2.0": ""})
    clinic.install("hub==2.0")
    page = clinic.index.answer("/pypi/simple/hub/")
    sources = b'<a href="/hub-0.5.tar.gz">.</a><a href="/hub-1.5.tar.gz">.</a>'
    clinic.index.pages["/pypi/simple/hub/"] = page.replace(b"</body>", sources + b"</body>")
    found = clinic.fix("from hub import fetch")
    assert found["changes"] == {"hub": "1.0"}
    assert "for lack of a wheel for this Python: hub 1.5." in found["said"]


def test_a_name_is_found_in_releases_that_need_an_older_library(clinic):
    """As with `DataFrame.append`: every pandas that has it fails beside NumPy 2."""
    clinic.publish("arrays", {"1.0": "OLD_LAYOUT = 1", "2.0": ""})
    old = "from arrays import OLD_LAYOUT\nfrom frames.core import Frame"
    for release in ("1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "3.0"):
        body = "append = 1" if release < "2" else "pass"
        files = {
            "frames/__init__.py": old if release < "2.2" else "from frames.core import Frame",
            "frames/core.py": f"class Frame: {body}",
        }
        wheel = clinic.index.add("frames", release, files=files, requires=["arrays"])
    clinic.wheels["frames==3.0"] = wheel
    clinic.install("arrays==2.0", "frames==3.0")
    found = clinic.fix("import frames; frames.Frame.append")
    assert found["changes"] == {"frames": "1.2", "arrays": "1.0"}, found["said"]
