"""Windows' limit on paths, applied to this machine's."""

import pytest

from gpuwizard.backend.failures import explain_output
from gpuwizard.model.problem import Failure
from gpuwizard.system import windows
from tests.standins.installs import Desk, served


@pytest.fixture
def torch_with_room(venv, index, monkeypatch):
    """Makes a torch whose longest path, once installed, leaves that many characters."""
    monkeypatch.setattr(windows, "_is_limited", lambda: True)

    def make(room):
        name = "torch/".ljust(windows.LONGEST_PATH - len(f"{venv.site}/") - room, "x")
        return served(index, index.add_torch("2.14.1", "cpu", files={name: ""}))

    return make


def test_what_pip_would_fail_at_is_refused_beforehand_with_the_cure(venv, torch_with_room):
    desk = Desk(venv, "pip")
    before = desk.state()
    with pytest.raises(Failure, match="260 characters") as failure:
        desk.install(torch_with_room(-1))
    assert failure.value.problem.code == "long-paths"
    assert "LongPathsEnabled" in failure.value.problem.fix
    assert desk.state() == before


@pytest.mark.parametrize(("tool", "room"), [("pip", 0), ("uv", -1)])  # uv is not bound by it
def test_what_only_our_copies_would_fail_at_is_left_to_the_tool(venv, torch_with_room, tool, room):
    desk = Desk(venv, tool)
    desk.install(torch_with_room(room))
    assert "LongPathsEnabled" in desk.told["not-staged"].summary
    assert venv.torch_version() == "2.14.1+cpu"


def test_a_deep_cache_does_not_cost_the_undo(desk, torch_with_room, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWIZARD_CACHE", str(tmp_path / ("deep" * 20)))
    desk.install(torch_with_room(25))
    assert desk.packages == {"torch": "2.14.1+cpu"}
    desk.undo()
    assert desk.packages == {}


def test_pips_own_error_gets_the_cure():
    said = "ERROR: Could not install packages due to an OSError: [WinError 206] The filename or"
    assert "LongPathsEnabled" in explain_output("pip", said).fix
