import re
import threading
from html import escape

import ipywidgets

from gpuwizard.judge import facts
from gpuwizard.judge.ranking import judge_all
from gpuwizard.model.problem import Problem
from gpuwizard.model.request import Remedy, Request
from gpuwizard.notebook import state, views
from gpuwizard.notebook.controls import Picture
from gpuwizard.notebook.form import on_change
from gpuwizard.smoke.report import Check, SmokeReport
from gpuwizard.terminal.face import Face
from tests.values import Gpu, Machine

FACE = Face(Request(), notebook=True)
HOSTILE = '"><img src=x>`<img src=y>`\x1b[2J'


def test_text_from_outside_stays_text():
    problem = Problem("x", HOSTILE, HOSTILE, evidence=(HOSTILE,), remedy=Remedy(new_env=HOSTILE))
    report = SmokeReport(False, "cpu", (Check(HOSTILE, False, HOSTILE),), (problem,), HOSTILE)
    for view in (
        views.findings([problem, problem], FACE, False)[0],
        views.checks(report),
        views.hint(problem, FACE),
    ):
        assert "&lt;img" in view.html and "<img" not in view.html
        assert "<img" in view.text and "\x1b" not in view.text


def test_a_command_is_copied_whole_whatever_the_words_around_it():
    command = r'"C:\Program Files\py.exe" -m pip install "a<b"'
    html = views.problem(Problem("x", "No.", "Do this:\nthen run:", command=command), FACE).html
    assert f'<pre class="gw-copy">{escape(command)}</pre><button' in html


def test_a_term_of_art_is_explained_on_hover_but_not_in_code_or_paths():
    html = views.prose("Your glibc is old: see /srv/index/x, --index or `the index`.")
    assert re.findall(r'<abbr title="[^"]+">(\w+)', html) == ["glibc"]


def test_what_follows_from_the_root_cause_is_folded():
    found = [Problem("a", "The root."), Problem("b", "Its result.")]
    first, rest = views.findings(found, FACE, False)
    shown, _, folded = (first + rest).html.partition("<details>")
    assert "The root." in shown and "Its result." in folded


def test_the_picture_gives_every_build_a_word_and_a_reason():
    gpus = (Gpu("nvidia", "Tesla T4", "7.5"),)
    machine = Machine(os="linux", arch="x86_64", python="3.11", driver="470.57", gpus=gpus)
    offers = judge_all(facts.known_builds(machine), machine)
    chosen = next(o for o in offers if (o.build.torch, o.build.variant) == ("2.7.1", "cu118"))
    picture = Picture(print)
    picture.draw(offers, chosen, whole=False)
    cells = [(button.tooltip, button.description) for button in picture.buttons.values()]
    assert {word for _, word in cells} == {"✓ chosen", "✓ runs", "✗ driver too old", "! CPU only"}
    assert all("newer NVIDIA driver" in why for why, word in cells if word == "✗ driver too old")
    assert not any("rocm" in variant or release == "2.0.1" for release, variant in picture.buttons)
    picture.draw(offers, chosen, whole=True)
    assert any(release == "2.0.1" for release, _ in picture.buttons)


def test_a_pick_that_arrives_during_a_drawing_is_heard_after_it_and_the_drawing_is_not():
    heard = []
    dropdown = on_change(ipywidgets.Dropdown(), heard.append)
    page = threading.Thread(target=dropdown.set_state, args=[{"index": 1}])
    with state.lock:
        page.start()  # it has the labels, and their values are not in place yet
        dropdown.options = ["2.7.1", "2.6.0", "2.5.1"]
        dropdown.value = "2.5.1"
    page.join()
    assert heard == [dropdown.value] == ["2.6.0"]
