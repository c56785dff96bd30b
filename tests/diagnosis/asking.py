"""Short ways to ask the doctor about a text, and the examples that its data files hold."""

from gpuwizard.diagnosis import causes
from gpuwizard.diagnosis.findings import hint
from gpuwizard.doctor.examine import doctor
from gpuwizard.model.problem import BadInput
from gpuwizard.model.request import Request
from gpuwizard.model.snapshot import Snapshot

FILES = (*causes.OF_THE_MACHINE, *causes.OF_A_TEXT, "harmless")
CAUSES = [cause for name in FILES for cause in causes.causes_in(name)]
OWN_EXAMPLES = [(c, example) for c in CAUSES if c.message for example in c.message.examples]
EXAMPLES = [example for signal in causes.every_signal() for example in signal.examples]
HARMLESS = [example for cause, example in OWN_EXAMPLES if cause.code == "harmless-warning"]


def findings(text):
    """Those of a paste; none if it is refused."""
    try:
        return doctor(Request(), paste=text).findings
    except BadInput:
        return []


def first(text):
    return doctor(Request(), paste=text).findings[0]


def advice(finding):
    return f"{finding.fix} {finding.command or ''}"


def hint_for(text):
    return hint(Snapshot(error=text))
