"""The live preview takes its inputs as the full run does."""

import numpy as np
from scenes import complex_normal, cortex, phantom, rms, shaken, shot, tremor

import napari_sparsify as nsp
from napari_sparsify.viewer import show
from napari_sparsify.viewer.layers import record_of


def preview_less_run(widget, qtbot):
    """Preview what is in view, then denoise it all, and return the difference there."""
    widget.set("Live preview", True)
    qtbot.waitUntil(lambda: widget.bench.preview.exact, timeout=60_000)
    layer = widget.front.preview.layer
    spans = zip(np.rint(layer.translate).astype(int), layer.data.shape, strict=True)
    key, values = tuple(slice(start, start + size) for start, size in spans), layer.data
    widget.set("Live preview", False)
    widget.press("Denoise")
    image = widget.result.image
    return values - (np.abs(image) if np.iscomplexobj(image) else image)[key]


def test_a_reconstruction_is_previewed_from_its_complex_values(viewer, dock, qtbot):
    scan = nsp.Scan.from_image(phantom(48, 48) + 0.2 * complex_normal((48, 48)))
    show(viewer, nsp.reconstruct(scan))
    widget = dock("Denoise")
    assert rms(preview_less_run(widget, qtbot)) < 1e-4
    assert np.iscomplexobj(widget.result.image)


def test_a_chosen_motion_is_previewed(viewer, dock, qtbot):
    movie = shot(shaken(3 * cortex(16, 64), tremor(16)))
    viewer.add_image(movie, name="movie")
    dock("Register").press("Register")
    # With another movie's motion, the preview can only match the run by taking what it is given.
    record_of(viewer.layers["movie registered"])["motion"] = nsp.register(movie[::-1])
    widget = dock("Denoise")
    widget.set("Method", "dct")
    assert rms(preview_less_run(widget, qtbot)) < 1e-4
    assert widget.result.settings["motion"] == "given"
