import pytest

from gpuwizard.system import process, windows

SPACED = r"C:\Users\Ann Lee\python.exe"
GUARD_OFF = {"PIP_CONSTRAINT": " "}


@pytest.mark.parametrize(
    ("words", "variables", "in_powershell", "in_cmd"),
    [
        ([r"C:\Zoë\python.exe", "numpy<2", "a[b]==1+cpu"], {}, r'C:\Zoë\python.exe "numpy<2" a[b]==1+cpu', None),
        (["gpuwizard", "--python", r"C:\O'Neil", "==2.4,!=2.4.1"], {}, 'gpuwizard --python "C:\\O\'Neil" "==2.4,!=2.4.1"', None),
        (["python", "torch"], GUARD_OFF, 'cmd /c "set PIP_CONSTRAINT= && python torch"', None),
        ([SPACED, "-m"], {}, f'& "{SPACED}" -m', f'"{SPACED}" -m'),
        (["pip", r"C:\$O'Neil"], {}, r"pip 'C:\$O''Neil'", 'pip "C:\\$O\'Neil"'),
        ([SPACED], GUARD_OFF, f"""cmd /c 'set PIP_CONSTRAINT= && "{SPACED}"'""", f'cmd /c set "PIP_CONSTRAINT= " ^&^& "{SPACED}"'),
    ],
)  # fmt: skip
def test_one_line_serves_both_shells_where_it_can(words, variables, in_powershell, in_cmd):
    assert windows.command_line(words, variables, for_cmd=False) == in_powershell
    assert windows.command_line(words, variables, for_cmd=True) == (in_cmd or in_powershell)


@pytest.mark.parametrize(
    ("variables", "start"),
    [
        ({}, "&"),
        ({"PROMPT": "$P$G", "PSMODULEPATH": r"C:\Windows\Modules"}, '"'),
        ({"PROMPT": "$P$G", "PSMODULEPATH": r"C:\Users\ann\Documents\PowerShell\Modules"}, "&"),
    ],
)
def test_the_line_is_for_powershell_unless_cmd_started_us(monkeypatch, variables, start):
    monkeypatch.setattr("sys.platform", "win32")
    monkeypatch.setattr("os.environ", {"USERPROFILE": r"C:\Users\Ann", **variables})
    assert process.show([SPACED], {})[0] == start
