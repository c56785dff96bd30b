import json
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwizard.classroom.fleet import choose_for_all, fewest
from gpuwizard.model.problem import BadInput
from gpuwizard.model.request import Request
from gpuwizard.model.snapshot_text import one_line, parse_snapshot
from gpuwizard.terminal.arguments import parse, request_from
from gpuwizard.terminal.face import Face
from gpuwizard.terminal.text import fleet_text
from tests.machines import snapshot_file

T4, PASCAL, BLACKWELL = ("Tesla T4", "7.5"), ("GTX 1080 Ti", "6.1"), ("RTX 5090", "12.0")


@pytest.fixture(autouse=True)
def folder():
    Path("class").mkdir()


def machine(name, *cards, driver="580.65", **more):
    return snapshot_file(*cards, name=f"class/{name}.json", driver=driver, **more)


def fleet(*words):
    return choose_for_all(request_from(parse("builds", words or ["--snapshot", "class"])))


def groups(found):
    return {f"{g.offer.build.torch}+{g.offer.build.variant}": g.machines for g in found.groups}


def test_the_newest_build_for_all_whatever_their_systems_and_torches(full_index):
    machine("ada", T4, installed={"packages": {"torch": "2.1.0+cu118"}})
    machine("bo", PASCAL, os="windows", glibc=None)
    found = fleet()
    assert groups(found) == {"2.14.1+cu126": ("ada", "bo")}
    assert found.recommended.build.confirmed
    assert "Recommended for all 2 machines: torch 2.14.1 (CUDA 12.6)" in fleet_text(
        found, Face(Request())
    )
    machine("cy", T4, python="3.8", driver="470.82")
    assert groups(fleet()) == {"2.4.1+cu118": ("ada", "bo", "cy")}


def test_where_no_build_runs_on_all_there_are_the_fewest_groups(full_index):
    machine("old", T4, driver="470.82")
    machine("pascal", PASCAL)
    machine("new", BLACKWELL)
    machine("none", driver=None)
    found = fleet()
    assert sorted(groups(found).values()) == [("new",), ("none",), ("old", "pascal")]
    assert groups(found)["2.7.1+cu118"] == ("old", "pascal")
    assert (found.to_json()["recommended"], found.to_json()["builds"]) == (None, [])
    worst = {(b["torch"], b["variant"]): b for b in found.to_json(all=True)["builds"]}
    assert worst["2.7.1", "cu118"]["verdict"] == "fails"
    assert "RTX 5090" in worst["2.7.1", "cu118"]["reasons"][0]["summary"]
    assert "No build runs on all" in fleet_text(found, Face(Request()))


def test_a_machine_on_which_nothing_runs_is_named_and_the_rest_are_served(full_index):
    machine("fine", T4)
    machine("broken", T4, driver_fault="driver-mismatch")
    found = fleet()
    assert not found.recommended
    assert list(groups(found).values()) == [("fine",)]
    assert [(names, why.code) for names, why in found.unserved] == [
        (("broken",), "driver-mismatch")
    ]


def test_each_systems_own_wheel_outranks_the_table(index):
    for release in ("2.6.0", "2.7.1"):
        index.add_torch(release, "cu126", tag="cp311-cp311-linux_x86_64")
    index.add_torch("2.6.0", "cu126", tag="cp311-cp311-win_amd64")
    index.add_torch("2.7.1", "cu126", "sm_90", tag="cp311-cp311-win_amd64")
    index.add_torch("2.8.0", "cu126", "sm_90", tag="cp311-cp311-linux_x86_64")
    index.add_torch("2.8.0", "cu126", tag="cp311-cp311-win_amd64")
    machine("linux", T4)
    machine("windows", T4, os="windows")
    assert groups(fleet()) == {"2.6.0+cu126": ("linux", "windows")}


def test_a_companion_that_one_machine_has_narrows_the_choice(index):
    index.add_torch("2.6.0", "cu126")
    index.add_torch("2.7.1", "cu126")
    index.add("torchvision", "0.21.0", "cu126", requires=["torch==2.6.0"])
    machine("plain", T4)
    machine("vision", T4, installed={"packages": {"torch": "2.5.1", "torchvision": "0.20.1"}})
    assert list(groups(fleet())) == ["2.6.0+cu126"]


def test_pages_are_fetched_once_for_many_machines(full_index, monkeypatch, tmp_path):
    (tmp_path / "no-cache").touch()
    monkeypatch.setenv("GPUWIZARD_CACHE", str(tmp_path / "no-cache"))
    for number in range(30):
        machine(f"pc{number}", [T4, PASCAL][number % 2], shm_mb=number)
    assert len(fleet().groups[0].plans) == 2
    assert set(Counter(h.path for h in full_index.hits if h.path.endswith("/")).values()) == {1}


def test_a_folder_may_hold_lines_and_files_that_cannot_be_read(full_index):
    line = one_line(parse_snapshot(Path(snapshot_file(PASCAL, driver="580.65")).read_text(), ""))
    Path("class/chat.txt").write_text(f"Ada: {line}\nBo: {line}")
    Path("class/notes.md").write_text("Week 1")
    found = fleet()
    assert groups(found) == {"2.14.1+cu126": ("Ada", "Bo")}
    assert "notes.md" in found.notes[-1].summary
    Path("class/cy.json").write_text('{"machine": ')
    Path("class/di.json").touch()
    Path("class/eve.txt").write_text("ModuleNotFoundError: No module named 'torch'")
    assert groups(fleet()) == groups(found)
    left_out = [note.summary.split()[0] for note in fleet().notes if note.severity == "warning"]
    assert left_out == ["cy", "di", "eve", "notes.md"]


def test_an_empty_folder_is_refused():
    with pytest.raises(BadInput, match="empty"):
        fleet()


def test_the_command_takes_repeated_snapshots(full_index, cli):
    words = ["--snapshot", machine("a", PASCAL), "--snapshot", machine("b", T4, driver="470.82")]
    done = cli("builds", "--json", *words)
    recommended = json.loads(done.stdout)["recommended"]
    assert (done.returncode, recommended["torch"], recommended["variant"]) == (0, "2.7.1", "cu118")
    assert cli("builds", *words, "--snapshot", machine("c", BLACKWELL)).returncode == 1


def test_an_export_for_many_machines_names_the_one_that_it_left_out(full_index, cli):
    machine("ada", T4)
    Path("class/bo.json").write_text('{"machine": ')
    done = cli("export", "requirements", "--snapshot", "class")
    assert "torch==" in done.stdout and done.stderr.count("bo was left out") == 1


@given(st.lists(st.frozensets(st.integers(0, 7), max_size=5), max_size=8))
def test_no_split_has_fewer_groups(served):
    groups, machines = fewest(served), set().union(*served)
    assert sorted(machine for group in groups for machine in group) == sorted(machines)
    assert all(any(group <= one for one in served) for group in groups)
    smaller = combinations(served, len(groups) - 1) if groups else ()
    assert not any(set().union(*some) == machines for some in smaller)


def test_the_widest_build_is_passed_over_where_it_would_cost_a_group():
    served = [frozenset(one) for one in ({1, 2, 3, 4}, {0, 1, 2}, {3, 4, 5})]
    assert fewest(served) == served[1:]
