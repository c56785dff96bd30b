"""A form: a screen as widgets. It shows the kernel's job while there is one, or else its question.

It has two outputs. One is static HTML, which is what gets saved and exported. The other holds the
widgets, which show the same and hide the first for as long as they live.
"""

from __future__ import annotations

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Callable, Sequence

import ipywidgets as widgets

from gpuwizard.choose.target import Target
from gpuwizard.install.faults import as_problem
from gpuwizard.model.problem import Cancelled, Failure
from gpuwizard.notebook import jobs, state, views
from gpuwizard.notebook.frontend import BLANK, FrontEnd, KernelRequest, View, style
from gpuwizard.notebook.jobs import Action, Button, Screen, Task
from gpuwizard.notebook.state import KernelJob
from gpuwizard.system import threads

Ask = Callable[[Target], Screen]
TRY_AGAIN = "Try again"
_CHANGED = "The installed packages had changed since this was shown, so the click did nothing."
_LOSS = "The restart keeps your code and files. Your variables will be lost."
_RUN_AGAIN = views.message("next", "Run this cell again to open the form.")
_HIDE_SAVED = """<style>.gw-saved-{0} {{ display: none; }}
body:has(.gw-live-{0}.jupyter-widgets-disconnected) .gw-saved-{0} {{ display: block; }}</style>"""


def box(css_class: str, *children: Any) -> Any:
    made = (widgets.HBox if "gw-row" in css_class else widgets.VBox)(children)
    for name in css_class.split():
        made.add_class(name)
    return made


def reveal(widget: Any, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def on_change(control: Any, react: Callable[[Any], None]) -> Any:
    """Call `react` with each value that the user gives `control`, and none that we draw.

    The page's message arrives in the kernel's thread, so it waits here until a drawing is whole.
    """
    apply = control.set_state

    def set_state(message: dict[str, Any]) -> None:
        with state.lock:
            before = control.value
            apply(message)
            if control.value != before:
                react(control.value)

    control.set_state = set_state
    control.tooltip = control.description  # or ipywidgets 8 says "null"
    return control


def close(widget: Any) -> None:
    parts = [getattr(widget, name, None) for name in ("layout", "style")]
    widget.close()
    for part in filter(None, [*parts, *getattr(widget, "children", ())]):
        close(part)


class Form:
    """A form that can `ask` its question anew follows the disk, and the jobs of other forms.

    `line` does the same without widgets. The controls `above`, `beside` and `below` the buttons
    are hidden during a job.
    """

    def __init__(
        self,
        front: FrontEnd,
        question: Screen,
        ask: Ask | None = None,
        line: str = "",
        above: Sequence[Any] = (),
        beside: Sequence[Any] = (),
        below: Sequence[Any] = (),
    ) -> None:
        self.front, self.question = front, question
        self.notice = ""  # a line above the question
        self.last_job: KernelJob | None = None  # one that changed nothing: it takes the headline
        self._ask = ask if question.target and not question.target.preview else None
        self._closed = threading.Event()
        self._turns = ThreadPoolExecutor(1, "gpuwizard")
        self._buttons: dict[str, Any] = {}  # by label, so that a click tells what the button said
        self._controls = [*above, *beside, *below]
        self._top, self._folds, self._button_row = widgets.HTML(), widgets.HTML(), box("gw-row")
        self._show_log = on_change(widgets.ToggleButton(description="Log"), lambda _: self.draw())
        self._loss = widgets.HTML(views.aside(_LOSS).framed)
        styles = widgets.HTML(style() + _HIDE_SAVED.format(front.card.id))
        reveal(styles, False)
        row = box("gw-row gw-buttons", self._button_row, *beside, self._show_log)
        parts = (styles, self._top, *above, self._loss, row, *below, self._folds)
        self._root = box(f"gw-form gw-live-{front.card.id}", *parts)
        with state.lock:
            self._take_over()
            state.watchers.append(self)
            self.draw()
        fallback = views.line_to_run("If no form appears here, run:", line) if line else View()
        front.body.show(fallback, self._root.model_id)
        front.on_idle_interrupt(state.cancel)
        if self._ask and front.draws_from_threads:
            threads.start(self._watch_disk)

    def _take_over(self) -> None:
        """Close the forms that this one replaces on the page, and inherit their job."""
        card, run = self.front.card, state.current
        for earlier in list(state.watchers):
            theirs = earlier.front.card
            if isinstance(earlier, Form) and (card is theirs or card.replaces(theirs)):
                earlier._close(_RUN_AGAIN)
                if run and run.owner is earlier:
                    run.owner = self

    # Drawing

    def _follows(self, run: KernelJob) -> bool:
        return run.owner is self or bool(self._ask and run.task.target)

    @property
    def job(self) -> KernelJob | None:
        """The open job that this form shows in place of its question."""
        run = state.current
        return run if run and run.is_open and self._follows(run) else None

    @property
    def screen(self) -> Screen:
        if run := self.job:
            return run.screen
        if not (last := self.last_job):
            return self.question
        return replace(last.screen, buttons=self.buttons_after(last), target=self.question.target)

    def buttons_after(self, run: KernelJob) -> tuple[Button, ...]:
        """After a failure, the one button tries again: the same task, if that is still on offer."""
        problem, buttons = run.done.problem, self.question.buttons
        if not problem or problem.severity != "error":
            return buttons
        failed = (button for button in buttons if isinstance(button, Task))
        again = [replace(task, label=TRY_AGAIN) for task in failed if task.doing == run.task.doing]
        return tuple(again) or (Action(TRY_AGAIN, self.look_again),)

    def show(self, question: Screen) -> None:
        self.question = question
        self.draw()

    def draw(self) -> None:
        with state.lock:
            if self._closed.is_set():
                return
            run, screen = self.job, self.screen
            work = run.work if run and run.phase == "running" else None
            if self.notice and not run:
                screen = replace(screen, headline=views.aside(self.notice) + screen.headline)
            self.front.card.show(self._saved(screen.whole))
            log = views.log(work.log.copy()) if work and self._show_log.value else View()
            self._top.value = (screen.top + work.meter if work else screen.top).framed
            self._folds.value = (screen.folds + log).framed
            self._draw_buttons(screen.buttons)
            reveal(self._show_log, work)
            for control in self._controls:
                reveal(control, not run)

    def _saved(self, view: View) -> View:
        return View(f'<div class="gw-saved-{self.front.card.id}">{view.html}</div>', view.text)

    def _draw_buttons(self, buttons: Sequence[Button]) -> None:
        for button in buttons:
            if button.label not in self._buttons:
                made = self._buttons[button.label] = widgets.Button(description=button.label)
                made.on_click(lambda widget: self.clicked(widget.description))
            is_main = button is buttons[0] and button.label != state.CANCEL
            self._buttons[button.label].button_style = "primary" if is_main else ""
        self._button_row.children = [self._buttons[button.label] for button in buttons]
        reveal(self._button_row, buttons)
        reveal(self._loss, any(button.restarts for button in buttons) and self.front.has_variables)

    # Clicks

    def later(self, step: Callable[[], None]) -> None:
        """Run `step` after those before it, and off the kernel's thread where that can draw."""

        def guarded() -> None:
            try:
                step()
            except Exception as error:
                self.last_job = None
                problem, face = as_problem(error, self.front.face.asked), self.front.face
                again = Action(TRY_AGAIN, self.look_again)
                buttons = (again,) if self._ask else self.question.buttons
                self.show(Screen.of(problem, face, buttons, self.question.target))

        if self.front.draws_from_threads:
            self._turns.submit(guarded)
        else:
            guarded()

    def clicked(self, label: str) -> None:
        """This runs in the kernel's own thread, so it must be quick."""
        self.front.card.click = self.front.body.click = KernelRequest.latest()
        if label == state.CANCEL:
            state.cancel()
        else:
            self.later(lambda: self.serve(label))

    def serve(self, label: str) -> None:
        """Do what the button `label` does, if it is still on offer and the disk is as shown."""
        run, button = self.job, self.screen.button(label)
        if not button or self._closed.is_set():
            return
        if not self._disk_is_as_shown(run, button):
            self.notice = _CHANGED
            self.draw()
            return
        self.notice, self.last_job = "", None
        if run:
            run.owner = self
        if not isinstance(button, Task):
            self.show(button.act() or self.question)
        elif self.front.draws_from_threads:
            begun = state.begin(button, self, from_a_form=True)
            threads.start(lambda: state.carry_out(begun))
        else:
            state.carry_out(state.begin(button, self, from_a_form=True))

    def _disk_is_as_shown(self, run: KernelJob | None, button: Button) -> bool:
        if run:
            return state.look_again(run)
        target = button.target if isinstance(button, Task) else None
        if not target or jobs.as_it_is_now(target) is target:
            return True
        self.last_job = None
        self.look_again()
        return False

    # Following the disk and the job

    def look_again(self) -> None:
        """Ask the question anew, for the disk as it is now."""
        if not (self._ask and self.question.target):
            self.show(Screen(_RUN_AGAIN, views.fold("What it said before", self.question.whole)))
            return
        target = jobs.as_it_is_now(self.question.target)
        try:
            self.show(self._ask(target))
        except Failure as failure:
            self.show(Screen.of(failure.problem, self.front.face, target=target))

    def _watch_disk(self) -> None:
        """Another installer is given a second of quiet before its work is looked at."""
        latest = examined = None
        while not self._closed.wait(1):
            self.draw()  # a cell may have made the first variable
            target = self.screen.target
            if not target:
                continue
            earlier, latest = latest, jobs.stamp(target)
            if latest == earlier and latest != examined:
                examined = latest
                self.later(self._follow_disk)

    def _follow_disk(self) -> None:
        run, target = self.job, self.question.target
        with contextlib.suppress(Failure):  # the next click will meet it too, and say so
            if run and run.phase == "asking":
                state.look_again(run)
            elif not run and target and jobs.as_it_is_now(target) is not target:
                self.notice, self.last_job = "", None
                self.look_again()

    def job_ended(self, run: KernelJob) -> None:
        has_result = run.phase != "overtaken" and (run.done.changed or run.needs_restart)
        if run.owner is self and has_result:
            self._close(run.screen.whole)
        elif run.phase == "restarting":
            self._close(_RUN_AGAIN if self._follows(run) else self.screen.whole)
        elif run.owner is self and run.question:
            self.show(run.question)
        elif self._follows(run):
            came_to_nothing = not run.done.changed
            is_news = run.owner is self and run.done.problem is not Cancelled.problem
            self.last_job = run if came_to_nothing and is_news else None
            is_worth_a_line = came_to_nothing and run.from_a_form and not is_news
            self.notice = run.done.summary if is_worth_a_line else ""
            if self._ask or run.done.changed:
                waiting = views.message("next", "Looking again…")
                self.question = Screen(waiting, target=self.question.target)
                self.later(self.look_again)
            self.draw()

    def _close(self, view: View) -> None:
        """Leave only static HTML: a saved notebook would show a live widget as a dead one."""
        self._closed.set()
        state.watchers.remove(self)
        card = self.front.card
        if card.origin.is_latest_page:
            card.show(view)
            self.front.body.show(BLANK)
            for widget in (self._root, *self._buttons.values()):
                close(widget)
            return
        # A reloaded page may no longer know our outputs' ids. It still follows the widgets.
        self._root.children = self._root.children[:2]
        card.mirror = lambda shown: setattr(self._top, "value", shown.framed)
        card.show(view)
