import pytest

from gpuwizard.choose.target import examine
from gpuwizard.install.carry_out import install_set, plan_set, resolve_set
from gpuwizard.model.request import Request
from tests.standins.installs import Desk


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_pins_restores_and_removals_are_one_plan_with_one_undo(tool, venv, index):
    wheels = [index.add(name, "2.0") for name in ("hub", "edited", "rival")]
    index.add("hub", "1.0", requires=["helper"])
    index.add("helper", "1.0")
    index.add("edited", "3.0")
    venv.pip("install", *wheels)
    (venv.site / "edited/__init__.py").write_text("overwritten")
    desk = Desk(venv, tool)
    before = desk.state()

    target = examine(Request(python=str(venv.python), installer=tool))
    plan = plan_set(target, ["hub==1.0"], reinstall=["edited"], remove=["rival"])
    plan = resolve_set(target, plan, desk.job)
    assert {wheel.name for wheel in plan.resolution.wheels} == {"hub", "helper", "edited"}
    done = install_set(target, plan, desk.job)

    said = " ".join(desk.told["plan"].evidence)
    assert "This reinstalls edited 2.0." in said and "edited===2.0" in said
    assert done.changed_packages == ("edited", "helper", "hub", "rival")
    assert desk.packages == {"hub": "1.0", "helper": "1.0", "edited": "2.0"}
    assert "2.0" in (venv.site / "edited/__init__.py").read_text()
    desk.undo()
    assert desk.state() == before
