import contextlib
import itertools
from pathlib import Path

import pytest

from gpuwizard.backend.transaction import repair
from gpuwizard.cli import upkeep
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure
from gpuwizard.system.files import cache_folder
from tests.standins import disks
from tests.standins.disks import fill
from tests.standins.faults import in_child, killed_when
from tests.standins.switches import make_switch, with_each_backend

ext4_disk = disks.ext4_disk


@pytest.fixture
def switch(request, ext4_disk, monkeypatch):
    """On one small disk with the cache."""
    monkeypatch.setenv("GPUWIZARD_CACHE", str(ext4_disk / "cache"))
    return make_switch(request, getattr(request, "param", "wheels"), ext4_disk)


def hog(disk, from_rename=0):
    """From that rename on, another program takes each block as soon as it is free."""
    renames = []

    def hook(event, arguments):
        if event == "os.rename" and disk / "venv" in Path(arguments[1]).parents:
            renames.append(arguments)
        writes = event in ("os.rename", "os.mkdir", "open") and "filler" not in str(arguments[0])
        if writes and len(renames) > from_rename:
            fill(disk)

    return hook


def install_if_possible(switch):
    with contextlib.suppress(Failure):
        switch.install()


@with_each_backend
def test_a_disk_that_fills_at_any_rename_leaves_one_whole_torch(switch, ext4_disk):
    for step in itertools.count():
        in_child(lambda: install_if_possible(switch), hog(ext4_disk, step)).join()
        if not (ext4_disk / "filler").exists():
            break
        if switch.state() == switch.new:
            switch.undo()  # on the disk that is still full
        assert switch.state() == switch.old
        (ext4_disk / "filler").unlink()
    assert step > 6


@with_each_backend
def test_with_any_room_that_is_too_little_the_old_torch_and_its_pins_stay(switch, ext4_disk):
    for blocks in itertools.count(0, 5):
        fill(ext4_disk, leaving=blocks * 4096)
        install_if_possible(switch)
        if switch.state() == switch.new:
            break
        assert switch.state() == switch.old
        (ext4_disk / "filler").unlink()
    assert blocks > 20


@with_each_backend
def test_a_repair_needs_no_free_block(switch, ext4_disk):
    assert killed_when(lambda path: path.name == "phase-done", switch.install)
    fill(ext4_disk)
    in_child(lambda: repair(switch.environment, Job()), hog(ext4_disk, -1)).join()
    assert switch.state() == switch.old


@pytest.mark.parametrize("killed", [False, True])
def test_clean_frees_a_full_disk(killed, switch, ext4_disk):
    desk, environment = switch.desk, switch.environment
    if killed:
        killed_when(lambda path: path == desk.venv.site / "torch", switch.install)
    copy = cache_folder("uv-settings", "1", "uv.toml")
    copy.parent.mkdir(parents=True)
    copy.write_text("proxy = 'http://ann:hunter2@proxy'")
    fill(ext4_disk)
    upkeep.free(environment, desk.job)
    assert [holding.size for holding in upkeep.usage(environment)] == [0, 0]
    assert not copy.exists()
    assert switch.state() == switch.old
    assert ("recovered" in desk.told) == killed
