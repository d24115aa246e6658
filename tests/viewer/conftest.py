import os
import sys

import npe2
import pytest
from panels import Panels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

from napari_sparsify.app.settings import Choice, Factor, Flag, Text
from napari_sparsify.viewer.qt import QT


@pytest.fixture(autouse=True)
def _needs_a_screen():
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        pytest.fail("These tests need a screen or Xvfb. `python run.py test` installs Xvfb.")


@pytest.fixture(autouse=True, scope="session")
def _plugins():
    """Only a window looks for plugins by itself."""
    npe2.PluginManager.instance().discover()


@pytest.fixture
def new_viewer(qtbot):
    import napari

    viewers = []
    yield lambda: viewers.append(napari.Viewer()) or viewers[-1]
    for viewer in viewers:
        if hasattr(viewer.window, "_qt_window"):
            viewer.close()
    qtbot.waitUntil(lambda: not QT.repeating, timeout=60_000)


@pytest.fixture
def viewer(new_viewer):
    return new_viewer()


class Docked(Panels):
    """A dock, whose tab comes to the front whenever it is used."""

    groups = ("body", "foot")

    def __init__(self, viewer, name, qtbot, choose_files):
        self.dock, self.widget = viewer.window.add_plugin_dock_widget("napari-sparsify", name)
        self.renderer, self.bench, self.front = (
            self.widget.renderer,
            self.widget.bench,
            self.widget.front,
        )
        self._qtbot, self._choose_files = qtbot, choose_files

    @property
    def items(self):
        if not self.widget.isVisible():
            self.dock.raise_()
            self._qtbot.waitUntil(self.widget.isVisible)
        self._qtbot.waitUntil(lambda: not self.front.workspace.is_busy)
        return super().items

    @property
    def run(self):
        return self.bench.chosen

    def wait(self):
        self._qtbot.wait(20)
        self._qtbot.waitUntil(lambda: not self.bench.tasks, timeout=120_000)

    def until(self, condition):
        self._qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)

    def press(self, key, *paths, wait=True):
        if paths:
            self._choose_files(*paths)
        self._qtbot.wait(20)
        self._qtbot.mouseClick(self.view(key).widget, Qt.MouseButton.LeftButton)
        if wait:
            self.wait()

    def set(self, label, value, wait=True):
        control, setting = self.view(label).control, self.view(label).item.setting
        assert control.isEnabled()
        if isinstance(setting, Choice):
            control.setCurrentIndex(self.index(label, value))
        elif isinstance(setting, Text):
            control.setText(str(value))
            control.editingFinished.emit()
        elif isinstance(setting, Flag):
            control.setChecked(value)
        else:
            control.setValue(round(value / setting.step) if isinstance(setting, Factor) else value)
        if wait:
            self.wait()

    def value(self, label):
        control = self.view(label).control
        return control.currentText() if hasattr(control, "currentText") else control.text()


@pytest.fixture
def dock(viewer, qtbot, choose_files):
    return lambda name: Docked(viewer, name, qtbot, choose_files)


@pytest.fixture
def choose_files(monkeypatch):
    """Answer the next file dialogs with these paths."""

    def choose(*paths):
        queue = list(map(str, paths))
        for name in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(QFileDialog, name, lambda *_: (queue.pop(0), ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: queue.pop(0))
        monkeypatch.setattr(QFileDialog, "exec", lambda _: 1)
        monkeypatch.setattr(QFileDialog, "selectedFiles", lambda _: [queue.pop(0)])

    return choose
