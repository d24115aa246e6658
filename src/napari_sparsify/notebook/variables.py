"""The names that a notebook has for its objects, and noticing when a cell runs again."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from IPython import get_ipython


def _namespace() -> dict[str, Any]:
    return {} if (shell := get_ipython()) is None else dict(shell.user_ns)


def name_of(value: object) -> str | None:
    """Return the name of a notebook variable that holds `value` now, or None.

    Private names are skipped, and so are ``result`` and ``table``, which copied code assigns.
    """
    names = (name for name, held in _namespace().items() if held is value)
    return next(
        (name for name in names if name[0] != "_" and name not in ("result", "table")), None
    )


def with_import(code: str) -> str:
    """Return `code`, after a line that imports ``nsp`` if the notebook has not done so."""
    is_imported = _namespace().get("nsp") is sys.modules["napari_sparsify"]
    return code if is_imported else f"import napari_sparsify as nsp\n{code}"


def when_this_cell_runs_again(method: Callable[[], None]) -> None:
    """Call a bound `method` once, just before the cell that is running now runs again.

    The method's object is held weakly. Nothing happens outside a kernel that identifies its cells.
    """
    if not hasattr(shell := get_ipython(), "kernel"):
        return
    cell, reference = shell.get_parent()["metadata"].get("cellId"), weakref.WeakMethod(method)

    def before_cell(about: Any) -> None:
        if about.cell_id == cell:
            shell.events.unregister("pre_run_cell", before_cell)
            if alive := reference():
                alive()

    if cell is not None:
        shell.events.register("pre_run_cell", before_cell)
