import collections
import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from gpuwizard.backend import transaction as swapping
from gpuwizard.backend.inventory import Layout
from gpuwizard.backend.transaction import interruption, repair, transaction, unfinished
from gpuwizard.choose.chooser import Chooser
from gpuwizard.choose.target import backend_of, examine
from gpuwizard.install.carry_out import ensure
from gpuwizard.install.undo import preview_undo, undo
from gpuwizard.model.job import Job
from gpuwizard.model.problem import Failure
from gpuwizard.model.request import Request
from gpuwizard.system.windows import holders
from gpuwizard.wheels import cache
from tests.standins.faults import in_child, killed_at, killed_when
from tests.standins.installs import Desk
from tests.standins.switches import with_each_backend


@with_each_backend
def test_a_kill_at_any_step_is_repaired_by_the_next_run(switch):
    for step in itertools.count():
        if not killed_at(step, switch.install, switch.environment.prefix):
            break
        repair(switch.environment, switch.desk.job)
        if switch.state() == switch.new:
            switch.undo()
        assert switch.state() == switch.old
    assert step > 6
    assert "recovered" in switch.desk.told


@with_each_backend
def test_a_kill_at_any_step_of_undo_is_repaired_by_undo(switch):
    switch.install()
    rewind = switch.save()
    for step in itertools.count():
        rewind()
        if not killed_at(step, switch.undo, switch.environment.prefix):
            break
        if switch.state() != switch.old or unfinished(Layout.of(switch.environment)):
            switch.undo()
        assert switch.state() == switch.old
    assert step > 15


@with_each_backend
def test_a_kill_during_the_repair_is_repaired_too(switch):
    environment = switch.environment
    assert killed_when(lambda path: path.name == "phase-done", switch.install)
    rewind = switch.save()
    for step in itertools.count():
        rewind()
        if not killed_at(step, lambda: repair(environment, Job()), environment.prefix):
            break
        repair(environment, Job())
        assert switch.state() == switch.old
    assert step > 15


def test_undo_after_a_kill_at_a_random_moment_gives_the_old_files(switch, index):
    desk, old = switch.desk, switch.old
    install, environment, chance = switch.install, switch.environment, random.Random(5)
    index.rate = 3_000_000
    for _ in range(12):
        if chance.random() < 0.5:
            shutil.rmtree(cache.folder())
        child = in_child(install)
        time.sleep(chance.uniform(0, 0.6))
        child.kill()
        child.join()
        try:
            undo(environment, Job())
        except Failure as failure:
            assert failure.problem.code == "nothing-to-undo"
        assert switch.state() == old
        cache.folder().mkdir(exist_ok=True)
    install()
    assert desk.venv.torch_version() == "2.14.1+cu130"


@with_each_backend
def test_undo_after_a_kill_does_not_go_two_installs_back(switch):
    switch.install()
    desk, environment = switch.desk, switch.environment

    def die(*given, **named):
        os.kill(os.getpid(), signal.SIGKILL)

    def install(dying_in):
        mock.patch(dying_in, die).start()
        request = Request(python=str(environment.python), upgrade=True, variant="cpu", force=True)
        ensure(Chooser(examine(request)), Job())

    def resolve():
        with transaction(environment):
            die()

    while_choosing = partial(install, "gpuwizard.choose.chooser.Chooser.choice")
    for action, is_repaired in ((while_choosing, False), (resolve, False), (resolve, True)):
        in_child(action).join()
        if is_repaired:
            repair(environment, desk.job)
        assert "interrupted" in preview_undo(environment).summary
        assert switch.undo() == ()
        assert switch.state() == switch.new
    assert "torch" in switch.undo()
    assert switch.state() == switch.old


@with_each_backend
def test_a_failed_check_takes_all_back_and_keeps_the_earlier_undo(switch):
    environment = switch.environment
    switch.install()
    backend = backend_of(environment.distributions["torch"].installer, environment, Request())
    with pytest.raises(ZeroDivisionError), transaction(environment):
        backend.remove(["torch"], Job())
        raise ZeroDivisionError
    assert switch.state() == switch.new
    switch.undo()
    assert switch.state() == switch.old


def test_after_a_killed_plain_install_undo_claims_nothing(desk, cu126, cu130):
    desk.install(cu126)

    def install():
        mock.patch("gpuwizard.system.process.run_change", lambda *_, **__: os._exit(9)).start()
        desk.install(cu130, plain=True)

    in_child(install).join()
    with pytest.raises(Failure, match="plain install was interrupted"):
        desk.undo()
    assert "plain install" in interruption(desk.environment).summary
    repair(desk.environment, desk.job)
    with pytest.raises(Failure, match="no install to take back"):
        desk.undo()


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:40], lambda text: "[]", lambda text: text.replace("cu126", "cu128")],
)
def test_a_damaged_journal_is_told_and_nothing_is_deleted(damage, desk, cu126, cu130):
    desk.install(cu126)
    assert killed_when(lambda path: path == desk.venv.site / "torch", lambda: desk.install(cu130))
    journal = desk.venv.prefix / ".gpuwizard/pending/1/journal.json"
    journal.write_text(damage(journal.read_text()))
    files = set(desk.venv.prefix.rglob("*.so*"))
    for action in (desk.undo, lambda: desk.install(cu130)):
        with pytest.raises(Failure, match="is damaged, so nothing was moved or deleted"):
            action()
    assert set(desk.venv.prefix.rglob("*.so*")) == files


def test_folders_of_a_container_image_are_moved_file_by_file(switch):
    desk = switch.desk
    install, old, new = switch.install, switch.old, switch.new

    def like_overlayfs(event, arguments):
        if event == "os.rename" and Path(arguments[0]).is_dir() and arguments[0] in old:
            raise OSError(errno.EXDEV, "Invalid cross-device link")

    in_child(install, like_overlayfs).join()
    assert switch.state() == new
    desk.undo()
    assert switch.state() == old


def test_a_second_install_into_the_same_environment_is_turned_away(desk, cu126, cu130):
    staged, go_on = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(desk.install, cu126, approve=lambda _: (staged.set(), go_on.wait(60)))
        assert staged.wait(60)
        with pytest.raises(Failure, match="Another install"):
            desk.install(cu130)
        go_on.set()
        first.result()
    assert desk.venv.torch_version() == "2.14.1+cu126"


def test_two_environments_at_once_share_one_download(make_venv, index, cu126):
    desks = [Desk(make_venv(name)) for name in ("one", "two")]
    children = [in_child(lambda desk=desk: desk.install(cu126)) for desk in desks]
    for child in children:
        child.join()
    assert [desk.venv.torch_version() for desk in desks] == ["2.14.1+cu126"] * 2
    assert index.sent() == sum(wheel.stat().st_size for wheel in index.folder.rglob("*.whl"))


def test_a_loaded_library_stops_the_swap_and_the_download_is_kept(desk, index, cu130, monkeypatch):
    """Linux will not write to a running program, as Windows will not to a loaded DLL."""
    monkeypatch.setattr(swapping, "LOCKS_LOADED_FILES", True)
    program = Path(shutil.which("sleep")).read_bytes()
    desk.venv.pip("install", index.add_torch("2.5.1", "cpu", files={"torch/sleep.dll": program}))
    library = desk.venv.site / "torch/sleep.dll"
    library.chmod(0o755)
    before = desk.state()
    with subprocess.Popen(["sleep", "60"], executable=library) as holder:
        try:
            with pytest.raises(Failure, match=f"process {holder.pid}") as failure:
                desk.install(cu130)
        finally:
            holder.kill()
    assert failure.value.problem.code == "files-locked"
    assert desk.state() == before
    assert holders({library}) == []

    desk.install(cu130, offline=True)
    assert desk.venv.torch_version() == "2.14.1+cu130"


def test_a_scanner_that_holds_fresh_files_only_delays_the_swap_and_its_rollback(switch):
    install, old, new = switch.install, switch.old, switch.new
    site, environment = switch.desk.venv.site, switch.environment
    refusals = collections.Counter()

    def scanner(event, arguments):
        if event == "os.rename" and site in (Path(path).parent for path in arguments[:2]):
            refusals[arguments[0]] += 1
            if refusals[arguments[0]] <= 2:
                raise PermissionError(errno.EACCES, "Access is denied", arguments[0])

    assert killed_when(lambda path: path == site / "torch", install)
    in_child(lambda: repair(environment, Job()), scanner).join()
    assert switch.state() == old
    in_child(install, scanner).join()
    assert switch.state() == new
