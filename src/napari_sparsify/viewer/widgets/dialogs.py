"""Asking for the paths that a button needs."""

import re
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from ...app.panels.items import Ask
from ...core.errors import InputError
from ...io.formats import ENDINGS


def ask_for(parent: QWidget, ask: Ask) -> Path | None:
    """Show a file dialog for `ask`, and return the chosen path, or None if the user cancels.

    A dialog enters a zarr store as a folder, so a file in a store stands for the store, except when
    saving. It raises `InputError` if a file that would be written beside a new one exists.
    """
    if ask.kind == "folder":
        name = QFileDialog.getExistingDirectory(parent, ask.label, str(ask.folder or ""))
    elif ask.kind == "open":
        # Qt's filters: the endings ".tif .png" become "Images (*.tif *.png)".
        kinds = [
            f"{kind} ({endings.replace(' .', ' *.').replace('.', '*.', 1)})"
            for kind, endings in ask.endings.items()
        ]
        start, filters = ask.proposal or str(ask.folder or ""), ";;".join([*kinds, "All files (*)"])
        name = QFileDialog.getOpenFileName(parent, ask.label, start, filters)[0]
    else:
        name = _name_to_write(parent, ask)
    if not name:
        return None
    path = Path(name)
    # The dialog confirms overwriting only the chosen name, and not the files written beside it.
    if not path.exists() and (existing := [file for file in ask.beside(path) if file.exists()]):
        raise InputError(f"{existing[0].name} already exists. Choose another name.")
    return path.parent if path.parent.suffix == ".zarr" and ask.kind != "save" else path


def _name_to_write(parent: QWidget, ask: Ask) -> str:
    """Show a save dialog, and return the name, or "" if the user cancels.

    The chosen format's ending is added to a name that has no known one. If the name that results
    exists, the dialog opens again on it, so that the user is asked before it is replaced.
    """
    filters = {f"{kind} (*{ending})": ending for kind, ending in ask.endings.items()}
    endings, start = tuple(ask.endings.values()), (ask.folder or Path()) / ask.proposal
    dialog = QFileDialog(parent, ask.label, str(start), ";;".join(filters))
    dialog.setOption(QFileDialog.Option.DontConfirmOverwrite, ask.kind == "resume")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    # With a default suffix, the dialog asks about overwriting the name that is really written.
    dialog.setDefaultSuffix(endings[0])

    def completed(path: str) -> str:
        """Return `path` with the chosen format's ending in place of any offered one.

        Qt replaces only the last part of an ending such as ".ome.tif", and takes the ".5x" of
        "1.5x" for an ending.
        """
        parts = "|".join("".join(endings).split(".")[1:])
        return re.sub(rf"(\.({parts}))+$", "", path) + filters[dialog.selectedNameFilter()]

    def follow(chosen: str) -> None:
        """Give the typed name the ending of the format whose filter has just been `chosen`."""
        dialog.setDefaultSuffix(filters[chosen])
        for path in dialog.selectedFiles():
            dialog.selectFile(path if Path(path).is_dir() else completed(path))

    dialog.filterSelected.connect(follow)
    while dialog.exec():
        typed = dialog.selectedFiles()[0]
        path = typed if typed.lower().endswith((*endings, *ENDINGS)) else completed(typed)
        if path == typed or not Path(path).exists():
            return path
        dialog.selectFile(path)
    return ""
