"""A cluster's GPUs, from its login node: what sinfo lists, and a short job on each kind of card."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Sequence

from gpuwizard.judge import facts
from gpuwizard.judge.cards import main_cards
from gpuwizard.model.job import Job
from gpuwizard.model.problem import BadInput, Failure, Problem
from gpuwizard.model.snapshot import Machine, Snapshot
from gpuwizard.model.snapshot_text import parse_snapshot
from gpuwizard.system import process

_IN_GPU_JOB = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_GPU = re.compile(r"(?:^|,)(?:gres[/:])?gpu(?::([^:,(]+)(?=:\d))?(?![^:,(])")  # gpu:a100:4(S:0-1)
_TAKES_NO_JOBS = re.compile(r"down|drain|fail|future|inval|maint|unknown|.*\*")
QUEUE_LIMIT = 900  # seconds to wait for a free card
JOB_LIMIT = 15  # minutes
MEMORY = "4G"  # a site's default may be too little to import torch
_KEPT = re.compile(r"SLURM_(CONF.*|ACCOUNT|QOS|RESERVATION|CLUSTERS)")  # settings, not a job's


def gpu_partitions() -> tuple[str, ...] | None:
    """None where there is no Slurm, it does not answer, or this job was given GPUs."""
    sinfo = shutil.which("sinfo")
    if not sinfo or any(os.environ.get(name) for name in _IN_GPU_JOB):
        return None
    result = process.run([sinfo, "--noheader", "--format=%R %G"], timeout=5)
    names = re.findall(r"^(\S+) +(?:\S*,)?(?:gres[/:])?gpu\b", result.out, re.MULTILINE)
    return tuple(dict.fromkeys(names)) if result.ok else None


@dataclass(frozen=True)
class NodeKind:
    partition: str
    model: str  # the site's name for the card; empty if it gives none
    node: str  # one of this kind
    others: tuple[str, ...]  # the partition's nodes that are not

    @property
    def request(self) -> list[str]:
        """The options that get a card of this kind, on whichever node is free first."""
        gres = f"gpu:{self.model}:1" if self.model else "gpu:1"
        exclude = [f"--exclude={','.join(self.others)}"] if self.others and not self.model else []
        return [f"--partition={self.partition}", f"--gres={gres}", *exclude]

    def __str__(self) -> str:
        return f"{self.partition} ({self.model or self.node})"


def node_kinds(partition: str) -> list[NodeKind]:
    """Where a site does not name its cards, nodes that differ otherwise are taken to differ."""
    rows = _nodes()
    ours = [row for row in rows if row[0] == partition]
    kinds: dict[tuple[str, ...], list[str]] = {}
    for _, node, state, gres, *traits in ours:
        for model in () if _TAKES_NO_JOBS.match(state) else _GPU.findall(gres):
            kinds.setdefault((model,) if model else ("", gres, *traits), []).append(node)
    if kinds:
        return [
            NodeKind(partition, key[0], nodes[0], tuple(r[1] for r in ours if r[1] not in nodes))
            for key, nodes in kinds.items()
        ]
    with_gpus = dict.fromkeys(row[0] for row in rows if _GPU.search(row[3]))
    if partition in with_gpus:
        summary = f"No GPU node in the partition {partition} takes jobs now."
        raise Failure(Problem("slurm", summary, "Try again later, or name the card: --gpu a100."))
    raise BadInput(
        f"The partition {partition} has no GPUs."
        if ours
        else f"There is no partition {partition}.",
        f"Those with GPUs are: {', '.join(with_gpus) or 'none'}.",
    )


def _nodes() -> list[list[str]]:
    """Partition, node, state, generic resources, features, CPUs and memory."""
    if not shutil.which("sinfo"):
        summary = "--partition needs Slurm, and its command sinfo was not found."
        raise BadInput(
            summary, "Run this on the cluster's login node, or name the card: --gpu a100."
        )
    command = ["sinfo", "--noheader", "--Node", "--format=%R|%N|%T|%G|%f|%c|%m"]
    result = process.run(command, timeout=60)
    if not result.ok:
        said = tuple(result.err.strip().splitlines()[-3:])
        raise Failure(Problem("slurm", "Slurm does not answer.", "Try again later.", evidence=said))
    return [line.strip().split("|") for line in result.out.splitlines() if line.count("|") >= 6]


def probe_partition(partition: str, job: Job) -> list[Snapshot]:
    """One snapshot for each kind of card in the partition."""
    from gpuwizard.diagnosis.obstacle import obstacle

    snapshots = []
    for kind, answer in ask_every_kind(partition, ["snapshot"], job):
        snapshot = parse_snapshot(json.dumps(answer), f"The answer from {kind}")
        cards, found = main_cards(snapshot.machine), obstacle(snapshot.machine)
        if found or not cards:
            problem = found or Problem("no-gpu", "The job was given no GPU that torch can use.")
            summary = f"On {kind}: {problem.summary}"
            raise Failure(
                replace(problem, summary=summary, fix="Tell the cluster's administrator.")
            )
        snapshots.append(snapshot)
    return snapshots


def partition_machine(partition: str, here: Machine, job: Job | None = None) -> Machine:
    """`here`, with all of the partition's cards and the oldest of its drivers."""
    nodes = [snapshot.machine for snapshot in probe_partition(partition, job or Job())]
    oldest = min(nodes, key=_driver_age)
    cards = (replace(gpu, assumed=True, visible=True) for n in nodes for gpu in main_cards(n))
    return replace(
        oldest,
        python=here.python,
        python_bits=here.python_bits,
        glibc=min(filter(None, (n.glibc for n in (here, *nodes))), default=None),
        gpus=tuple(dict.fromkeys(cards)),
        env={},
    )


def _driver_age(machine: Machine) -> list[tuple[int, ...]]:
    return [v.numbers if v else () for v in (facts.driver_cuda(machine), machine.driver)]


def ask_every_kind(partition: str, words: Sequence[str], job: Job) -> list[tuple[NodeKind, Any]]:
    """What `gpuwizard WORDS` prints on each. The jobs wait in the queue side by side."""
    kinds = node_kinds(partition)
    job.step(f"Waiting for Slurm to run a short job on {' and '.join(map(str, kinds))}")
    with ThreadPoolExecutor(8) as pool:
        try:
            return list(zip(kinds, pool.map(lambda kind: _srun(kind, words, job), kinds)))
        except BaseException:
            job.cancel.set()  # takes the other jobs out of the queue
            raise


def _srun(kind: NodeKind, words: Sequence[str], job: Job) -> Any:
    command = ["srun", *kind.request, "--nodes=1", "--ntasks=1", "--job-name=gpuwizard"]
    memory = None if "SLURM_JOB_ID" in os.environ else os.environ.get("SLURM_MEM_PER_NODE")
    command += [f"--time={JOB_LIMIT}", f"--immediate={QUEUE_LIMIT}", f"--mem={memory or MEMORY}"]
    # Inside a job, as a Jupyter server often is, srun would start a step of that job instead.
    ours = [name for name in os.environ if name.startswith("SLURM_") and not _KEPT.fullmatch(name)]
    result = process.run(
        [*command, sys.executable, "-m", "gpuwizard", *words],
        env=dict.fromkeys([*ours, "CUDA_VISIBLE_DEVICES"]),
        job=job,
        on_line=lambda line: job.log(line) if line.startswith("srun:") else None,
    )
    # A site's prolog may print before the answer, and its epilog after it.
    found = re.search(r"^\{.*^\}|^\{[^\n]*\}$", result.out, re.MULTILINE | re.DOTALL)
    if not found:
        fix = (
            "If Slurm wants an account, a QOS or less memory, set SLURM_ACCOUNT, SLURM_QOS or "
            "SLURM_MEM_PER_NODE. The nodes must see this Python's files. To do without a job, "
            "name the card, as in --gpu a100."
        )
        said = tuple(result.err.strip().splitlines()[-4:])
        raise Failure(Problem("slurm", f"The job on {kind} did not run.", fix, evidence=said))
    answer = json.loads(found[0])
    if isinstance(answer.get("error"), dict):
        raise Failure(read_problem(answer["error"]))
    return answer


def read_problem(found: dict[str, Any]) -> Problem:
    evidence = tuple(found["evidence"])
    return Problem(found["code"], found["summary"], found["fix"], found["severity"], evidence)
