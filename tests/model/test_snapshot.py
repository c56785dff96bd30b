import gc
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwizard.model.problem import BadInput, Problem
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.model.snapshot_text import parse_snapshot
from tests.values import Gpu, Installed, Machine


def test_a_snapshot_survives_a_round_trip():
    machine = Machine("linux", python="3.10", gpus=(Gpu("nvidia", "T4", "7.5"),), env={"A": ""})
    snapshot = Snapshot(machine, Installed(packages={"torch": None}, torch_archs=("sm_75",)), "x")
    assert parse_snapshot(json.dumps(snapshot.to_json()), "file") == snapshot


def test_none_is_not_the_same_as_unknown():
    empty = Snapshot(Machine(gpus=()), Installed(packages={}))
    assert parse_snapshot(json.dumps(empty.to_json()), "file") == empty
    assert parse_snapshot('{"machine": {}}', "file") == Snapshot()


def test_what_people_type_is_understood():
    text = '{"Machine": {"os": "Windows", "arch": "AMD64", "python": 3.10, "driver": 580, "x": 1}}'
    expected = Machine("windows", arch="x86_64", python="3.10", driver="580")
    assert parse_snapshot(text, "file").machine == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "the whole text"),
        ('{"cells": []}', '"machine"'),
        ('{"format": 2, "machine": {}}', "format 2"),
        ('{"machine": {"gpus": "T4"}}', "machine.gpus should be a list"),
        ('{"machine": {"gpus": [{"capability": "fast"}]}}', "machine.gpus[0].capability"),
        ('{"machine": {"driver_cuda": "new"}}', "machine.driver_cuda"),
    ],
    ids=range(8),
)
def test_a_malformed_snapshot_names_the_cause(text, cause, request):
    gc.disable()  # hypothesis hooks into it, and its hook has no stack left inside the brackets
    request.addfinalizer(gc.enable)
    with pytest.raises(BadInput) as raised:
        parse_snapshot(text, "file")
    assert cause in str(raised.value)


KEYS = st.sampled_from(["machine", "installed", "gpus", "packages", "env", "python", "shm_mb"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_any_json_is_read_or_refused(document):
    try:
        assert isinstance(parse_snapshot(json.dumps(document), "file"), Snapshot)
    except BadInput as error:
        assert "file" in str(error)


@pytest.mark.parametrize(
    "url",
    [
        "https://me:s3cret00@example.org/simple",
        "https://s3cret00@example.org/simple",
        "https://me:s3c@ret00@example.org/simple",
        "https://example.org/t/s3cret00-x/channel",
        "https://example.org/torch.whl?token=s3cret00",
    ],
)
def test_no_problem_holds_a_credential(url):
    shown = json.dumps(Problem("x", url, url, evidence=(url,)).to_json())
    assert "ret00" not in shown
    assert "example.org" in shown
