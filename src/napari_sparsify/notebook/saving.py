"""The controls that save the chosen run, or copy it as code or as a paragraph."""

from collections.abc import Callable
from pathlib import Path

import ipywidgets as widgets

from ..app.saving import SaveOption
from ..app.workbench import Workbench
from ..core.errors import InputError
from .controls import WIDE, Actions, Note, checkbox, dropdown, labelled, offer, set_visible


class FileRow:
    """A name to write to. It asks before a file is replaced."""

    def __init__(self, label: str, tooltip: str) -> None:
        self.path = widgets.Text(
            **labelled(label, f"{tooltip} It is written where the kernel runs.")
        )
        self.replace = checkbox("Replace the file", "Write over the file of that name.")
        self.box = widgets.VBox([self.path, self.replace])
        self._proposed, self._kind = "", ""
        self.path.observe(lambda _: self.ask_to_replace(False), "value")
        self.ask_to_replace(False)

    def ask_to_replace(self, asked: bool) -> None:
        self.replace.value = False
        set_visible(self.replace, asked)

    def propose(self, name: str, kind: str = "") -> None:
        """A name that the user has typed stays for as long as the same `kind` of thing is saved."""
        if name != self._proposed and (self.path.value == self._proposed or kind != self._kind):
            self.path.value = name
        self._proposed, self._kind = name, kind

    def take(self, beside: Callable[[Path], list[Path]] = lambda _: []) -> Path:
        if not self.path.value.strip():
            raise InputError("Give the file a name.")
        path = Path(self.path.value.strip()).expanduser().absolute()
        there = [own for own in (path, *beside(path)) if own.exists() and not self.replace.value]
        self.ask_to_replace(bool(there))
        if there:
            raise InputError(f"{there[0]} exists. Tick Replace the file, or choose another name.")
        return path


class SavePane:
    """`code` gives the run's, and `copy` puts text on the clipboard."""

    def __init__(
        self,
        bench: Workbench,
        actions: Actions,
        code: Callable[[], str],
        copy: Callable[[str], None],
    ) -> None:
        self._bench, self._copy = bench, copy
        self.way = dropdown("Save", "What the file holds.")
        self.file = FileRow("File", "Its ending chooses the format.")
        self.save = actions.button(
            "Save", "Write the run that is shown to this file.", self._save, "primary"
        )
        self.code = actions.button(
            "Copy as code", "The Python that repeats the run.", lambda: self._show(code())
        )
        self.methods = actions.button(
            "Copy methods", "A paragraph for a paper.", lambda: self._show(bench.methods)
        )
        self.copied = widgets.Textarea(rows=5, tooltip="What was copied.", layout=WIDE)
        self._why_not, self._drawn_for = Note("warning"), object()
        copying = widgets.HBox([self.code, self.methods])
        self.box = widgets.VBox(
            [self._why_not, self.way, self.file.box, self.save, copying, self.copied]
        )
        actions.watch(self.way)

    def _way(self) -> SaveOption:
        return next(way for way in self._bench.ways if way.label == self.way.value)

    def draw(self, name: str) -> None:
        bench = self._bench
        if self._drawn_for != (state := (bench.chosen, bench.unsettled, bench.table_state)):
            self._drawn_for, self.copied.value = state, ""
            self.file.ask_to_replace(False)
            offer(self.way, {way.label: way.label for way in bench.ways}, self.way.value)
        if bench.chosen is not None:
            self.file.propose(self._way().file_name(name), self._way().file_name(""))
        for button in (self.save, self.code, self.methods):
            button.disabled = bool(bench.unsettled)
        set_visible(
            self.methods, bench.chosen is None or hasattr(bench.chosen.result, "methods_text")
        )
        self._why_not.say(bench.unsettled)
        set_visible(self.way, len(self.way.options) > 1)
        set_visible(self.copied, self.copied.value)

    def _save(self) -> None:
        if self._bench.unsettled:
            raise InputError(self._bench.unsettled)
        self._bench.save(way := self._way(), self.file.take(way.beside))

    def _show(self, text: str) -> None:
        """A browser may refuse the clipboard, so the text is shown as well."""
        self._copy(text)
        self.copied.value = text
