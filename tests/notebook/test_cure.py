"""From a failing cell to the cure, in a real kernel."""

from pathlib import Path

import pytest

from tests.doctor.cure.clinic import Clinic, hub_that_dropped_a_name
from tests.notebook.kernels import write_project


@pytest.fixture
def clinic(index, kernel_venv, cli):
    clinic = Clinic(index, kernel_venv, cli)
    hub_that_dropped_a_name(clinic)
    return clinic


def test_two_clicks_cure_a_cell_that_is_not_run_again(clinic, start, tmp_path):
    page = start()
    assert page.run("print(file=open('runs', 'a'))\nimport speedy, painter") == "error"
    page.control("Find a fix")
    assert "import speedy\nimport painter" in page.text and not clinic.index.hits
    page.click("Find a fix")
    page.wait("hub 1.2.1 mends it")
    assert "which hub removed in 1.3" in page.text and clinic.packages["hub"] == "2.0"
    page.click("Install it")
    page.wait("The import works now")
    assert clinic.packages["hub"] == "1.2.1" and (tmp_path / "runs").read_text() == "\n"


def test_a_keyword_is_tried_without_a_call_and_the_magic_cures_too(clinic, start, tmp_path):
    calls = f"open({str(tmp_path / 'called')!r}, 'w')"
    clinic.publish("models", {"1.0": f"def train(steps=1): {calls}", "2.0": "def train(): pass"})
    clinic.install("models==2.0")
    page = start()
    page.run("import models\nmodels.train(steps=2)")
    page.click("Find a fix")
    page.wait("Your code uses train(steps=…), which models removed in 2.0.")
    assert not (tmp_path / "called").exists()
    assert page.run('%gpu_doctor --try "import painter" --fix --dry-run') == "ok"
    assert "move hub down from 2.0, first to 1.2.1" in page.text
    page.run('%gpu_doctor --try "import painter" --fix --yes')
    assert clinic.packages["hub"] == "1.2.1"


@pytest.mark.slow
def test_a_project_is_installed_by_its_tick_and_its_failing_import_leads_to_the_cure(
    clinic, start, kernel_venv, real_torch
):
    (kernel_venv.site / "real.pth").write_text(str(real_torch.site))
    write_project(Path.cwd(), "import painter", ["torch", "painter"])
    page = start()
    page.run("%gpu_setup")
    page.set("Take the versions", "pyproject.toml")
    page.set("Install the project itself", True)
    page.wait(lambda: page.buttons == ["Install", "Options"])
    assert not Path("built").exists()
    page.press(next(key for key, state in page.shown() if state.get("description") == "Install"))
    page.wait(lambda: page.buttons == ["Find a fix", "Later"])
    assert "paper" in clinic.packages and "import painter" in page.unfolded
    page.click("Find a fix")
    page.wait("hub 1.2.1 mends it")
    page.click("Install it")
    page.wait(lambda: not page.widgets)
    assert start().run("%cd /\nimport paper") == "ok"
