"""Whether a GPU is out of reach, so that no install would help.

Every choice asks this, so the causes are loaded only for a machine that shows a sign of trouble.
"""

from __future__ import annotations

from gpuwizard.judge.cards import main_cards, visible_cards
from gpuwizard.model.problem import Problem
from gpuwizard.model.snapshot import Machine, Snapshot


def obstacle(machine: Machine) -> Problem | None:
    """Return why there is a sign of a GPU that no install can make usable, if there is."""
    if _is_in_order(machine):
        return None
    from gpuwizard.diagnosis.case import Case, Occasion
    from gpuwizard.diagnosis.weighing import Weighing

    weighing = Weighing(Case(Snapshot(machine), Occasion()), ("driver", "access"))
    return weighing.problem(weighing.ranked[0]) if weighing.ranked else None


def _is_in_order(machine: Machine) -> bool:
    """Return whether its GPU is within reach, or it has none and cannot ask for one."""
    if machine.driver_fault or machine.cuda_init:
        return False
    cards = main_cards(machine)
    if not cards:
        return machine.gpus is not None and not (machine.platform or machine.gpu_partitions)
    if machine.cuda_init is None and any(name.startswith("NVIDIA_") for name in machine.env):
        return False  # a container's settings may withhold it
    return cards[0] in visible_cards(machine)
