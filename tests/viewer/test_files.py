"""Opening and saving in the window, with layers that the user has copied or changed."""

import numpy as np
import pytest
from napari.layers import _layer_actions as actions
from napari.utils.notifications import notification_manager
from numpy.testing import assert_array_equal
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QComboBox, QLineEdit
from scenes import coil_kspace, noisy, phantom, picture
from vendor_files import counts, write_czi, write_dicom

import napari_sparsify as nsp
from napari_sparsify.app.panels.items import Ask
from napari_sparsify.viewer.layers import channel_layers
from napari_sparsify.viewer.widgets.dialogs import ask_for

OURS = {"plugin": "napari-sparsify"}
KINDS = {"OME-TIFF": ".ome.tif", "NIfTI": ".nii.gz", "BART": ".cfl"}


@pytest.fixture
def channels(viewer, tmp_path):
    write_czi(tmp_path / "a.czi", [counts(1, 2, 3, 32, 32)])
    return viewer.open(tmp_path / "a.czi", **OURS)


@pytest.mark.parametrize(
    ("kind", "typed", "expected"),
    [
        (1, None, "cells.nii.gz"),
        (2, None, "cells.cfl"),
        (0, "cells 1.5x", "cells 1.5x.ome.tif"),
        (0, "cells.nii", "cells.nii"),
    ],
)
def test_the_dialog_gives_a_name_that_can_be_saved(qtbot, tmp_path, kind, typed, expected):
    def answer():
        dialog = QApplication.activeModalWidget()
        kinds = dialog.findChild(QComboBox, "fileTypeCombo")
        kinds.setFocus()
        for _ in range(kind):
            qtbot.keyClick(kinds, Qt.Key.Key_Down)
        if typed:
            dialog.findChild(QLineEdit, "fileNameEdit").setText(typed)
        dialog.accept()

    QTimer.singleShot(0, answer)
    assert ask_for(None, Ask("Save", "save", KINDS, "cells", tmp_path)) == tmp_path / expected


@pytest.mark.parametrize("action", [actions._duplicate_layer, actions._project])
def test_a_copy_of_a_channel_is_not_another_channel(viewer, channels, action):
    viewer.layers.selection.active = channels[0]
    action(viewer.layers)
    (copy,) = set(viewer.layers) - set(channels)
    assert channel_layers(viewer.layers, channels[0]) == channels
    others = channels[1:] if copy.ndim == channels[0].ndim else []
    assert channel_layers(viewer.layers, copy) == [copy, *others]


def test_a_channel_is_saved_as_it_was_renamed(viewer, channels, tmp_path):
    channels[0].name, channels[0].colormap = "nuclei", "yellow"
    viewer.layers.save(str(tmp_path / "b.ome.tif"), **OURS)
    before, after = (nsp.read_image(tmp_path / n).axes.channels for n in ("a.czi", "b.ome.tif"))
    assert (after[0].name, after[0].colour, after[1]) == ("nuclei", "#FFFF00", before[1])


@pytest.mark.parametrize("stack", [False, True])
def test_dicom_files_give_each_series_once(viewer, tmp_path, stack):
    for series in (1, 2):
        write_dicom(tmp_path, counts(2 + series, 20, 20), series)
    files = sorted(str(file.rename(file.with_suffix(".dcm"))) for file in list(tmp_path.iterdir()))
    viewer.open(files, stack=stack, **OURS)
    assert [len(layer.data) for layer in viewer.layers] == [3, 4]


def test_a_complex_result_is_saved_with_its_phase(viewer, dock, choose_files, tmp_path):
    widget, image = dock("Denoise"), noisy(picture(32)) * np.exp(1j * np.linspace(0, 3, 32))
    result = nsp.submit(viewer, nsp.denoise, image, method="dct").result()
    choose_files(tmp_path / "a.nii")
    widget.press("Save")
    assert_array_equal(nsp.read_image(tmp_path / "a.nii"), result.image)
    assert viewer.open(tmp_path / "a.nii", **OURS)[0].name == "a magnitude"


def test_names_keep_their_dots_and_are_not_taken_for_html(viewer, qtbot, tmp_path):
    np.save(tmp_path / "knee_1.5T.npy", coil_kspace(phantom(32, 32))[0])
    assert viewer.open(tmp_path / "knee_1.5T.npy", **OURS)[0].name.startswith("knee_1.5T ")
    with notification_manager:
        nsp.submit(viewer, nsp.denoise, "<b>lost.tif")
        qtbot.waitUntil(lambda: any("lost.tif" in n.message for n in notification_manager.records))
        assert "<" not in notification_manager.records[-1].message
