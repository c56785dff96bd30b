"""The form's controls: they turn clicks into a selection, and show a proposal's options."""

from __future__ import annotations

import contextlib
import re
import time
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, Callable, Sequence

import ipywidgets as widgets

from gpuwizard.choose.target import Target
from gpuwizard.install import guard
from gpuwizard.judge.known_packages import is_known_to_need_torch
from gpuwizard.model.build import COMPANIONS, Build, describe_variant, platform_version
from gpuwizard.model.plan import Offer
from gpuwizard.model.problem import BadInput, redact
from gpuwizard.model.request import Remedy
from gpuwizard.model.versions import Version
from gpuwizard.notebook import state, views
from gpuwizard.notebook.form import box, close, on_change, reveal
from gpuwizard.notebook.proposal import CONTROLS, Proposal, Selection
from gpuwizard.project.reading import project_files
from gpuwizard.system.files import read_text
from gpuwizard.terminal.text import VERDICTS

_CHOOSE_ANEW = {"installer", "from_file", "upgrade"}  # a change to these drops the pick
_CLICK = 0.4  # seconds from pressing a mouse button to letting it go
_ROWS = 8  # of the picture
_CAUSES = {
    "driver-too-old": "driver too old",
    "arch-too-old": "GPU too old",
    "arch-too-new": "GPU too new",
    "jetson-build": "not for Jetson",
    "cpu-build": "CPU only",
}


@dataclass(frozen=True)
class Switch:
    """A tick-box for a field of `Request` that is off by default."""

    field: str
    label: str
    asked_if: Callable[[Target], object] | None = None  # then it is in the open, not an option


def _can_write(target: Target) -> object:
    elsewhere = target.preview or target.request.new_env
    return target.request.write or (target.environment.project and not elsewhere)


_EDITABLE = "Install the project itself too. This runs its setup script, so only if you trust it"
_GUARD = "Stop other pip installs from replacing torch"
SWITCHES = (
    Switch("with_rest", "Install the project's other packages too", lambda t: t.request.from_file),
    Switch("editable", _EDITABLE, lambda t: t.request.editable or t.files.installable),
    Switch("guard", f"{_GUARD}, as this project asks", lambda t: t.files.wants_guard),
    Switch("write", "Write the choice into the project's file", _can_write),
    Switch("upgrade", CONTROLS["--upgrade"]),
    Switch("nightly", CONTROLS["--nightly"]),
    Switch("guard", _GUARD),
)


def _files_to_follow() -> list[str]:
    """Those that name torch, or what needs it. A kernel starts in its notebook's folder."""
    found = []
    for file in project_files(Path(), in_conda=False):
        with contextlib.suppress(BadInput):
            text = "" if file.suffix == ".ipynb" else read_text(file).lower()
            words = set(re.findall(r"\b[a-z][\w-]{2,40}\b", text))
            found += [str(file)] if any(map(is_known_to_need_torch, words)) else []
    return found


class Controls:
    """`changed` is called with each new `selection`, and with the build that was just picked."""

    def __init__(self, selection: Selection, changed: Callable[[Build | None], None]) -> None:
        self.selection, self._changed = selection, changed
        self.still_until = 0.0  # the form should not move before this time
        self._files = list(
            dict.fromkeys(filter(None, [selection.request.from_file, *_files_to_follow()]))
        )
        self._offers: Sequence[Offer] = ()
        self._consents: dict[str, Any] = {}

        self.unfold = on_change(widgets.ToggleButton(description="Options"), self._toggled)
        self._release = _list(CONTROLS["--torch"], self._pick_release)
        self._variant = _list(CONTROLS["--variant"], self._pick_variant)
        self._installer = _list(CONTROLS["--installer"], lambda x: self._ask(installer=x))
        self._project = _list("Take the versions from", self._follow_project)
        self._companions = {name: _tick(name, partial(self._add, name)) for name in COMPANIONS}
        self._failing = _tick("Show builds that fail", lambda _: changed(None))
        self._switches = {s: _tick(s.label, partial(self._switch, s)) for s in SWITCHES}
        folder = widgets.Text(
            description=CONTROLS["--new-env"],
            placeholder="a folder, such as ~/torch-env",
            continuous_update=False,
        )
        self._new_env = on_change(folder, self._name_folder)
        self._picture = Picture(self.pick)
        legend = "Click a build to choose it, or point at it for the reason."

        asked = [tick for switch, tick in self._switches.items() if switch.asked_if]
        others = [tick for switch, tick in self._switches.items() if not switch.asked_if]
        self._questions = box("gw-row gw-questions", self._project, *asked)
        self._options = box(
            "gw-options",
            box("gw-row", self._release, self._variant, self._installer),
            box("gw-row", *self._companions.values(), *others, self._failing),
            self._picture.widget,
            widgets.HTML(views.soft([legend]).framed),
            box("gw-row gw-path", self._new_env),
        )
        reveal(self._questions, False)
        reveal(self._options, False)
        self.questions, self.options = box("", self._questions), box("", self._options)

    # From clicks to a selection

    def _select(self, selection: Selection, picked: Build | None = None) -> None:
        self.selection = selection
        self._changed(picked)

    def follow(self, remedy: Remedy) -> None:
        self._select(self.selection.following(remedy))

    def _ask(self, **changes: Any) -> None:
        pick = self.selection.pick
        is_nightly = pick and pick.torch and pick.torch.spec.prereleases
        if changes.keys() & _CHOOSE_ANEW or (is_nightly and "nightly" in changes):
            pick = None
        request = replace(self.selection.request, **changes)
        self._select(replace(self.selection, request=request, pick=pick))

    def _toggled(self, is_open: bool) -> None:
        reveal(self._options, is_open)
        if is_open:
            self._changed(None)

    def pick(self, build: Build) -> None:
        self._select(replace(self.selection, pick=Remedy.choosing(build)), build)

    def _pick_release(self, release: str) -> None:
        self.pick(next(offer.build for offer in self._offers if offer.build.torch == release))

    def _pick_variant(self, variant: str) -> None:
        release = (offer for offer in self._offers if offer.build.torch == self._release.value)
        if build := next((o.build for o in release if o.build.variant == variant), None):
            self.pick(build)

    def _add(self, companion: str, on: bool) -> None:
        others = tuple(name for name in self.selection.request.companions if name != companion)
        self._ask(companions=(*others, companion) if on else others)

    def _switch(self, switch: Switch, on: bool) -> None:
        self._ask(**{switch.field: on})

    def _follow_project(self, name: str) -> None:
        with_rest = bool(name) and self.selection.request.with_rest
        self._ask(from_file=name or None, with_rest=with_rest, editable=False)

    def _name_folder(self, path: str) -> None:
        """This comes as the box is left, often by a click that must not find its button moved."""
        self.still_until = time.monotonic() + _CLICK
        self._ask(new_env=path.strip() or None)

    def _consent(self, _: bool) -> None:
        self._ask(approved=tuple(url for url, tick in self._consents.items() if tick.value))

    # From a proposal to the page

    def draw(self, proposal: Proposal) -> None:
        """Show the proposal's options, unless the user has changed one since it was made."""
        with state.lock:
            if proposal.selection != self.selection:
                return
            self._draw_builds(proposal)
            self._draw_environment(proposal)
            self._draw_questions(proposal)
        if self.unfold.value:
            self._picture.draw(proposal.choice.offers, proposal.offer, self._failing.value)

    def _draw_builds(self, proposal: Proposal) -> None:
        chosen, offers = proposal.offer, proposal.choice.offers
        if not self._failing.value:
            sound = [o for o in offers if o.verdict != "fails" and not o.ruled_out]
            running = {offer.build.torch for offer in sound if offer.verdict == "runs"}
            offers = tuple(offer for offer in sound if offer.build.torch in running or not running)
        self._offers = offers = (*offers, *filter(None, [chosen]))
        release, variant = (chosen.build.torch, chosen.build.variant) if chosen else (None, None)
        releases = sorted({offer.build.release for offer in offers}, reverse=True)
        variants = {
            o.build.variant: f"{describe_variant(o.build.variant)}  {_label(o)}"
            for o in offers
            if o.build.torch == release
        }
        _fill(self._release, dict(zip(releases, releases)), release)
        _fill(self._variant, variants, variant)
        for name, tick in self._companions.items():
            tick.value = name in proposal.choice.companions
            tick.disabled = tick.value and name not in self.selection.request.companions

    def _draw_environment(self, proposal: Proposal) -> None:
        target = proposal.chooser.target
        environment = target.environment
        current = target.request.installer or environment.installer
        usable = {"pip", environment.installer, current, *environment.tools}
        if environment.kind != "conda" and not target.request.new_env:
            usable -= {"conda"} - {current}
        _fill(self._installer, {name: name for name in sorted(usable)}, current)
        self._new_env.value = target.request.new_env or ""
        reveal(self._new_env, not target.preview)

    def _draw_questions(self, proposal: Proposal) -> None:
        request, target = self.selection.request, proposal.chooser.target
        files = {
            name: "the project in this folder" if name == "." else name for name in self._files
        }
        _fill(self._project, {"": "no file", **files}, request.from_file or "")
        reveal(self._project, self._files)
        for switch, tick in self._switches.items():
            tick.value = bool(getattr(target.request, switch.field))
            if switch.field == "guard" and not target.preview:  # %gpu_guard --off lifts a pin
                tick.disabled = "pip" in guard.in_force(target.destination)
                tick.value = tick.value or tick.disabled
            if switch.asked_if:
                reveal(tick, switch.asked_if(target))
        for url in target.files.unapproved:
            if url not in self._consents:
                label = f"Allow packages from {redact(url)}, which could run any code here"
                self._consents[url] = _tick(label, self._consent)
                self._questions.children += (self._consents[url],)
        reveal(self._questions, any(c.layout.display != "none" for c in self._questions.children))


def _list(label: str, react: Callable[[Any], None]) -> Any:
    return on_change(widgets.Dropdown(description=label), react)


def _tick(label: str, react: Callable[[Any], None]) -> Any:
    return on_change(widgets.Checkbox(description=label, indent=False), react)


def _fill(dropdown: Any, labels: dict[str, str], value: str | None) -> None:
    options = tuple((label, key) for key, label in labels.items())
    with dropdown.hold_sync():  # so that the page gets the labels and the choice together
        if tuple(dropdown.options) != options:
            dropdown.options = options
        dropdown.value = value
        dropdown.disabled = not options


class Picture:
    """Releases by variants, marked for one machine, in place of compatibility tables.

    It is a grid of buttons, since core widgets have no other way to hear a click on a picture.
    """

    def __init__(self, pick: Callable[[Build], None]) -> None:
        self.widget = box("gw-scroll")
        self.buttons: dict[tuple[Version, str], Any] = {}  # by release and variant
        self._pick = pick

    def draw(self, offers: Sequence[Offer], chosen: Offer | None, whole: bool) -> None:
        """Show the newest releases, down to the chosen one; or with `whole`, all of them."""
        ours = [offer for offer in offers if offer.reasons[0].code != "wrong-vendor"]
        rows = _rows(ours, chosen.build.torch if chosen else None, whole)
        cells = {_place(offer): offer for offer in reversed(ours) if offer.build.release in rows}
        if cells.keys() != self.buttons.keys():
            earlier, self.buttons = self.widget.children, {}
            self.widget.children = [self._lay_out(rows, cells)] if cells else []
            for widget in earlier:
                close(widget)
        answer = _place(chosen) if chosen and chosen.build.torch else None
        for place, offer in cells.items():
            _mark(self.buttons[place], offer, place == answer)

    def _lay_out(self, releases: Sequence[Version], cells: dict[tuple[Version, str], Offer]) -> Any:
        """Every widget costs a message, so a column shares one layout and a gap has no widget."""
        variants = sorted({variant for _, variant in cells}, key=_age, reverse=True)
        first, *others = (_column(number + 1) for number in range(len(variants) + 1))
        columns, style = dict(zip(variants, others)), widgets.ButtonStyle()
        parts = [widgets.HTML("torch", layout=first)]
        for variant in variants:
            heading = escape(describe_variant(variant)).replace(" ", "<br>")
            parts.append(widgets.HTML(heading, layout=columns[variant]))
        for release in releases:
            parts.append(widgets.HTML(escape(release), layout=first))
            for variant in variants:
                if offer := cells.get((release, variant)):
                    button = widgets.Button(layout=columns[variant], style=style)
                    button.on_click(lambda _, build=offer.build: self._pick(build))
                    self.buttons[release, variant] = button
                    parts.append(button)
        widths = f"max-content repeat({len(columns)}, minmax(min-content, 1fr))"
        made = widgets.GridBox(parts, layout=widgets.Layout(grid_template_columns=widths))
        return made.add_class("gw-grid")


def _label(offer: Offer) -> str:
    """Return a mark and a word, so that no meaning rests on colour."""
    if offer.ruled_out and offer.verdict != "fails":
        return "– excluded"
    return f"{VERDICTS[offer.verdict]} {_CAUSES.get(offer.reasons[0].code, offer.verdict)}"


def _mark(button: Any, offer: Offer, chosen: bool) -> None:
    verdict = "unknown" if offer.ruled_out and offer.verdict != "fails" else offer.verdict
    button.description = "✓ chosen" if chosen and verdict == "runs" else _label(offer)
    reasons = [*filter(None, [offer.ruled_out]), *offer.reasons]
    button.tooltip = " ".join(part for why in reasons for part in (why.summary, *why.evidence))
    for each, tone in views.TONES.items():
        (button.add_class if each == verdict else button.remove_class)(f"gw-{tone}")
    (button.add_class if chosen else button.remove_class)("gw-chosen")


def _place(offer: Offer) -> tuple[Version, str]:
    return offer.build.release, offer.build.variant


def _rows(offers: Sequence[Offer], chosen: Version | None, whole: bool) -> list[Version]:
    """Each minor release is shown by its last patch."""
    oldest_first = sorted({offer.build.release for offer in offers})
    last = {release.series: release for release in oldest_first}.values()
    rows = [release for release in reversed(oldest_first) if release in last or release == chosen]
    past_the_chosen = rows.index(chosen) + 2 if chosen and chosen in rows else 0
    return rows if whole else rows[: max(_ROWS, past_the_chosen)]


def _age(variant: str) -> tuple[bool, tuple[int, ...]]:
    return variant != "cpu", platform_version(variant)


def _column(number: int) -> Any:
    """Said twice: ipywidgets clears a property that is not set, and these two overlap."""
    return widgets.Layout(grid_column=str(number), grid_area=f"auto / {number}")
