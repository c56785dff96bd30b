"""Install the torch build that really runs on your GPU: `%load_ext gpuwizard`, `%gpu_setup`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuwizard.api import Error, ensure
from gpuwizard.version import __version__

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

__all__ = ["Error", "__version__", "ensure", "load_ipython_extension"]


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Register the magics. IPython calls this for `%load_ext gpuwizard`."""
    from gpuwizard.magic import register

    register(shell)
