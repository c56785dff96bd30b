"""The kernel that we run in, its cells' outputs, and what the page in front of it allows."""

from __future__ import annotations

import contextlib
import importlib.util
import signal
import sys
import time
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterator

from IPython.core.getipython import get_ipython

from gpuwizard.model.environment import Kernel
from gpuwizard.model.job import Event, Job, Step
from gpuwizard.model.request import Request
from gpuwizard.terminal.face import Face

LOADED_AT = "gpuwizard_loaded_at"  # in IPython's `meta`, where startup.py also writes it


@dataclass(frozen=True)
class View:
    html: str = ""
    text: str = ""

    def __add__(self, other: View) -> View:
        return View(self.html + other.html, "\n".join(filter(None, [self.text, other.text])))

    @property
    def framed(self) -> str:
        """MathJax must leave it alone: a `$` in a path or a log is not a formula."""
        return f'<div class="gw mathjax_ignore tex2jax_ignore">{self.html}</div>'


BLANK = View("<span></span>")  # with no HTML at all, a page would show an empty line of text


@lru_cache(maxsize=None)
def style() -> str:
    """An untrusted notebook drops this, so the HTML has to read well without it."""
    return f"<style>{Path(__file__).with_name('style.css').read_text('utf-8')}</style>"


@dataclass(frozen=True)
class KernelRequest:
    """A message from a page: one that runs a cell, a click, a request for completions."""

    header: dict[str, Any]
    cell: str | None  # the cell's id, where the page sends it

    @classmethod
    def latest(cls) -> KernelRequest:
        message = getattr(get_ipython(), "parent_header", None) or {}
        return cls(message.get("header", {}), message.get("metadata", {}).get("cellId"))

    @property
    def is_latest_page(self) -> bool:
        """False once the page has been reloaded, or another has come to this kernel."""
        return self.header.get("session") == self.latest().header.get("session")


@dataclass
class Output:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    view: View | None = None  # None until it is on the page
    above: View = field(default_factory=View)  # stays on top of whatever is shown
    provisional: bool = False
    origin: KernelRequest = field(default_factory=KernelRequest.latest)  # the one that ran the cell
    click: KernelRequest | None = None  # the last one on a button in this output
    mirror: Callable[[View], None] | None = None  # also shows each view
    sent: dict[str, Any] = field(default_factory=dict)  # the last view, as a notebook stores it

    def show(self, view: View, widget: str | None = None, provisional: bool = False) -> None:
        """Given a `widget`'s model id, `view` is what appears where widgets do not."""
        whole, shell = self.above + view, get_ipython()
        is_empty = not (whole.text or whole.html or self.view or widget)
        if not shell or is_empty or (view == self.view and not widget):
            return
        data: dict[str, object] = {
            "text/plain": whole.text,
            "text/html": whole.html and style() + whole.framed,
        }
        if widget:
            model = {"version_major": 2, "version_minor": 0, "model_id": widget}
            data["application/vnd.jupyter.widget-view+json"] = model
        metadata = {"gpuwizard": {"id": self.id}}  # by which our extension finds the output
        with _in_answer_to(self.click or self.origin, shell.display_pub):
            shell.display_pub.publish(
                data, metadata, transient={"display_id": self.id}, update=self.view is not None
            )
        self.view, self.provisional = view, provisional
        self.sent = {"output_type": "display_data", "data": data, "metadata": metadata}
        if self.mirror:
            self.mirror(view)

    def replaces(self, earlier: Output) -> bool:
        """Its cell has been run again, so `earlier` is gone from the page."""
        ours, theirs = self.origin, earlier.origin
        return ours.cell is not None and ours.cell == theirs.cell and ours != theirs

    def finish(self) -> None:
        """Nothing better will come, so a provisional view must not stay."""
        if self.provisional:
            self.show(BLANK)


@contextlib.contextmanager
def _in_answer_to(request: KernelRequest, publisher: Any) -> Iterator[None]:
    """VS Code drops an update unless its parent is a request that a cell owns.

    Left alone, a thread's message names the latest request, which any keystroke can be.
    """

    def readdress(message: dict[str, Any]) -> dict[str, Any]:
        return {**message, "parent_header": request.header}

    if not hasattr(publisher, "register_hook"):  # a terminal's, or that of %%capture
        yield
        return
    publisher.register_hook(readdress)  # for this thread alone
    try:
        yield
    finally:
        publisher.unregister_hook(readdress)


def card(cells: dict[str, str], text: str) -> View:
    """`cells` maps a heading to HTML."""
    parts = (f"<div><small>{name}</small><br>{html}</div>" for name, html in cells.items())
    return View(f'<div class="gw-card">{"".join(parts)}</div>', text)


def first_sight(news: str = "") -> View:
    """What is known before the probes have answered."""
    python = "Python {}.{}".format(*sys.version_info)
    cells = {"GPU": f"{news or 'Looking'}…", "Environment": f"{python}, {Path(sys.prefix).name}"}
    text = news or f"Looking at the GPU, and at {python} in {sys.prefix}"
    return card({name: escape(cell) for name, cell in cells.items()}, f"{text}…")


class Stopped(Exception):
    """Ends the cell, and Run All, with a message in place of a traceback."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


class Cells:
    """Counts the cells that are running. They nest, as under `%%capture`."""

    running = 0
    finished = 0

    def wait_until_idle(self) -> None:
        """Run All leaves a short gap between cells, which is not idleness."""
        quiet = 0
        while quiet < 6:
            time.sleep(0.05)
            quiet = 0 if self.running else quiet + 1


@dataclass(frozen=True)
class FrontEnd:
    shell: Any
    cells: Cells
    attended: bool  # somebody can answer; not so under nbconvert and papermill
    card: Output = field(default_factory=Output)  # the screen, as it is saved
    body: Output = field(default_factory=Output)  # a form's widgets, or a JSON document
    face: Face = Face(Request(), notebook=True)  # once the line has been read, for its request
    in_text: bool = False  # the line wants no form: it has --yes, --menu, --dry-run or --json

    @classmethod
    def of(cls, shell: Any, cells: Cells) -> FrontEnd:
        """For the cell that is running now."""
        kernel = getattr(shell, "kernel", None)
        return cls(shell, cells, kernel._allow_stdin if kernel else True)

    @property
    def terminal(self) -> bool:
        """Plain IPython, with no kernel and no page."""
        return getattr(self.shell, "kernel", None) is None

    @property
    def widgets(self) -> bool:
        if self.in_text or self.terminal or not self.attended:
            return False
        return bool(importlib.util.find_spec("ipywidgets"))

    @property
    def draws_from_threads(self) -> bool:
        return type(self.shell).__module__ != "google.colab._shell"

    @property
    def has_variables(self) -> bool:
        """The user has made something that a restart would lose. An import is soon made again."""
        own = self.shell.user_ns_hidden
        return any(
            not name.startswith("_") and name not in own and not isinstance(value, ModuleType)
            for name, value in self.shell.user_ns.copy().items()
        )

    @property
    def looking(self) -> Job:
        """For the probes: it says on the card what keeps them waiting."""

        def show(event: Event) -> None:
            if isinstance(event, Step) and self.card.provisional:
                self.card.show(first_sight(event.text), provisional=True)

        return Job(show)

    def on_idle_interrupt(self, react: Callable[[], None]) -> None:
        """Have Jupyter's stop button call `react` while no cell runs. ipykernel would ignore it."""
        kernel = self.shell.kernel  # it puts this handler back whenever a cell has ended
        if getattr(kernel, "saved_sigint_handler", None) == signal.SIG_IGN:
            kernel.saved_sigint_handler = lambda number, frame: react()

    def kernel(self) -> Kernel:
        """Read from what is loaded already; nothing is imported to find out."""
        from gpuwizard.probe.child import raised_from

        modules = sys.modules.copy()
        versions = {name: _peek(m, "__version__") for name, m in modules.items() if "." not in name}
        error = getattr(sys, "last_value", None)
        return Kernel(
            {name: str(v) if isinstance(v, str) else None for name, v in versions.items()},
            type(self.shell).__module__,
            _peek(modules.get("torch.cuda"), "_initialized") is True,
            raised_from(error) if error and not isinstance(error, Stopped) else None,
            dict(self.shell.meta.get(LOADED_AT, {})),
        )


def _peek(module: object, name: str) -> object:
    """Unlike `getattr`, this wakes no lazy module."""
    try:
        return object.__getattribute__(module, "__dict__").get(name)
    except AttributeError:
        return None
