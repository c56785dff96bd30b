"""Whoever asks, the answer is the same: nobody says that a package runs where another says not.

The wheels are tiny, and hold what the real releases of these names hold.
"""

import json
import random
import zipfile
from dataclasses import replace

import pytest

from gpuwizard.choose.chooser import Chooser
from gpuwizard.diagnosis.paste import parse_paste
from gpuwizard.judge import facts, known_packages
from gpuwizard.judge.packages import judge_snapshot
from gpuwizard.model.request import Remedy
from gpuwizard.model.snapshot import Snapshot
from gpuwizard.model.snapshot_text import LINE, one_line, parse_line, parse_snapshot
from gpuwizard.model.versions import Version
from gpuwizard.probe.python.installed import describe_installed
from gpuwizard.probe.stack import judge_stack
from tests.machines import chooser, snapshot_file
from tests.standins.binaries import EMPTY, WIDE, Site, library, machine

LINUX = "cp311-cp311-linux_x86_64"
TORCHES = [("2.6.0", "cu126"), ("2.9.1", "cu128"), ("2.11.0", "cu130"), ("2.14.1", "cu132")]
MACHINES = [("6.1", "12.8"), ("7.5", "12.8"), ("7.5", "13.0"), ("8.9", "13.2"), ("12.0", "13.2")]
RECENT = "sm_75 sm_80 sm_90 sm_120"
# Name, version, the targets of its code, its major CUDA if it links to one, and what it requires.
PACKAGES = [
    ("flash-attn", "2.8.3", "sm_80 sm_90 sm_120", 12, ["torch"]),
    ("torchcodec", "0.2.1", "", None, []),
    ("torchcodec", "0.9.1", "", None, []),
    ("torchtext", "0.18.0", "", None, ["torch>=2.3.0"]),
    ("torchvision", "0.24.1+cu128", WIDE, 12, ["torch==2.9.1"]),
    ("torchaudio", "2.11.0+cu130", RECENT, 13, []),
    ("cupy-cuda12x", "14.3.0", WIDE, 12, []),
    ("cupy-cuda13x", "14.3.0", RECENT, 13, []),
    ("ctranslate2", "4.9.4", WIDE, 12, []),
    ("onnxruntime-gpu", "1.30.0", RECENT, 13, []),
    ("vllm", "0.21.0", RECENT, 13, ["torch==2.11.0"]),
    ("zebra", "1.0", "sm_80", 12, []),
]


def add_wheel(index, name, version, targets, cuda, requires):
    uses_torch = "torch" in name or requires
    needs = f"libcudart.so.{cuda}" if cuda else ""
    module = library(targets, needs, EMPTY if uses_torch else "", cuda=cuda or 12)
    files = {f"{name.replace('-', '_')}/_C.so": module}
    release, _, variant = version.partition("+")
    return index.add(name, release, variant or None, files=files, requires=requires, tag=LINUX)


def unpack(wheel, site):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site.folder)


def verdict_in(judged, name):
    return next((each.verdict for each in judged or () if each.name == name), None)


def answers(seed, wheels, target, folder):
    """Return the verdict of each way of asking, on one package beside one torch."""
    pick = random.Random(seed).choice
    name, version = PACKAGES[seed % len(PACKAGES)][:2]
    (release, variant), (card, cuda) = pick(TORCHES), pick(MACHINES)
    while variant.startswith("cu13") and cuda.startswith("12"):  # torch itself must run
        (release, variant), (card, cuda) = pick(TORCHES), pick(MACHINES)
    on, wheel = machine(card, cuda=cuda), wheels[name, version]
    site, staged = Site(folder / "site").add_torch(release, variant), Site(folder / "staged")
    for major in {variant[2:4], pick([variant[2:4], "12"])}:  # CUDA 12's may be there as well
        files = [f"lib{each}.so.{major}" for each in ("cudart", "cublas", "nvrtc")]
        site.add(
            f"nvidia-cublas-cu{major}", {f"nvidia/cu{major}/lib/{f}": library() for f in files}
        )
    said = {}

    before = Snapshot(replace(on, python=Version("3.11")), describe_installed(site.environment()))
    request = replace(target.request, companions=(f"{name}=={version}",))
    request = Remedy.choosing(facts.installed_build(before)).applied_to(request)
    refusal = Chooser(replace(target, snapshot=before, request=request)).choice(False).refusal
    said["plan"] = "fails" if refusal else "unknown"

    unpack(wheel, staged)
    said["swap"] = verdict_in(judge_stack(site.environment(), on, [staged.folder]), name)

    unpack(wheel, site)
    live = Snapshot(on, describe_installed(site.environment()))
    live = live.with_gpu_packages(judge_stack(site.environment(), on))
    rows = (f"{each.name} {each.version}" for each in site.environment().distributions.values())
    listing = "\n".join(["Package Version", *rows]).replace(f"torch {release}", f"torch {release}+{variant}")  # fmt: skip
    snapshots = {
        "doctor": live,
        "snapshot": parse_snapshot(json.dumps(live.to_json()), "it"),
        "line": parse_line(LINE.search(one_line(live)), "it"),
        "paste": replace(parse_paste(listing), machine=on),
    }
    for way, snapshot in snapshots.items():
        said[way] = verdict_in(judge_snapshot(snapshot).installed.gpu_packages, name)
    return said


@pytest.mark.parametrize("seeds", [range(24), pytest.param(range(24, 72), marks=pytest.mark.slow)])
def test_no_two_ways_of_asking_contradict_each_other(seeds, index, tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(known_packages, "pages", lambda *_: ())  # no maker's page is asked
    index.add("numpy", "2.2.0")
    for release, variant in TORCHES:
        index.add_torch(release, variant, WIDE)
    wheels = {package[:2]: add_wheel(index, *package) for package in PACKAGES}
    target = chooser("--snapshot", snapshot_file()).target
    seen = set()
    for seed in seeds:
        said = answers(seed, wheels, target, tmp_path / str(seed))
        assert not {"runs", "fails"} <= set(said.values()), (seed, said)
        assert said["swap"] == said["doctor"] == said["snapshot"], (seed, said)
        assert "runs" not in (said["plan"], said["paste"]), "only the files can earn a ✓"
        if said["paste"] == "fails":
            assert said["plan"] == said["doctor"] == said["line"] == "fails", (seed, said)
        seen |= set(said.items())
    assert {("doctor", "runs"), ("paste", "fails"), ("plan", "unknown")} <= seen
